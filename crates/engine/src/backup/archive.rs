//! The format of a backup: tar, in zstd, in age. Neither writing nor reading holds the snapshot in memory.

use std::io::{self, BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skeg_spec::Version;
use skeg_state::encryption::{Identity, encryptor};

use crate::record::Record;

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const RECORD: &str = "record.json";
/// For people: the file to restore with, if theirs is lost too.
const CLUSTER: &str = "cluster.yaml";
const SNAPSHOT: &str = "etcd.db";
const LARGEST_DOCUMENT: u64 = 64 << 20;
pub(super) const BUFFER: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    format: u32,
    /// Tells this backup from every other.
    pub id: String,
    pub cluster: String,
    pub created: Timestamp,
    /// The newest Kubernetes that may have written to the snapshot.
    pub version: Version,
    pub snapshot_bytes: u64,
}

/// All of a backup but its snapshot.
#[derive(Clone)]
pub(super) struct Contents {
    pub manifest: Manifest,
    pub record: Record,
}

impl Contents {
    pub fn new(record: Record, version: Version, snapshot_bytes: u64) -> Result<Self> {
        let (id, cluster) = (skeg_pki::random_hex::<8>()?, record.name().into());
        let created = Timestamp::from_second(Timestamp::now().as_second())?;
        Ok(Self { manifest: Manifest { format: FORMAT, id, cluster, created, version, snapshot_bytes }, record })
    }

    pub fn write(&self, snapshot: impl Read, recipients: &[String], output: impl Write) -> Result<()> {
        let mut archive = tar::Builder::new(zstd::Encoder::new(encryptor(recipients)?.wrap_output(output)?, 1)?);
        let mut append = |name, size, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o600);
            header.set_mtime(self.manifest.created.as_second().unsigned_abs());
            let mut content = content.take(size);
            archive.append_data(&mut header, name, &mut content)?;
            ensure!(content.limit() == 0, "{name} ended early");
            Ok(())
        };
        let mut cluster = self.record.cluster.clone();
        cluster.spec.version = Some(self.manifest.version.into());
        let documents = [
            (MANIFEST, serde_json::to_vec_pretty(&self.manifest)?),
            (RECORD, serde_json::to_vec_pretty(&self.record)?),
            (CLUSTER, serde_json::to_vec_pretty(&cluster)?),
        ];
        for (name, document) in documents {
            append(name, document.len() as u64, &mut &document[..])?;
        }
        append(SNAPSHOT, self.manifest.snapshot_bytes, &mut BufReader::with_capacity(BUFFER, snapshot))?;
        archive.into_inner()?.finish()?.finish()?;
        Ok(())
    }

    /// Reads to the very end, so that success means that nothing was cut or altered.
    pub fn read(input: impl Read, identity: &Identity, mut snapshot: impl Write) -> Result<Self> {
        const DAMAGED: &str = "it was cut short or altered, or is no skeg backup";
        let plain = identity.decrypt(BufReader::with_capacity(BUFFER, input))?;
        let mut archive = tar::Archive::new(zstd::Decoder::new(plain)?);
        let mut entries = archive.entries()?;
        let mut next = |name: &str| {
            let entry = entries.next().with_context(|| format!("it has no {name}"))??;
            ensure!(*entry.path_bytes() == *name.as_bytes(), "it has no {name}");
            Ok(entry)
        };
        let mut document = |name| -> Result<serde_json::Value> {
            Ok(serde_json::from_reader(BufReader::new(next(name)?.take(LARGEST_DOCUMENT)))?)
        };
        let manifest = document(MANIFEST).context(DAMAGED)?;
        let format = manifest["format"].as_u64().context(DAMAGED)?;
        ensure!(format <= FORMAT.into(), "it has format {format}, which needs a newer skeg");
        let manifest: Manifest = serde_json::from_value(manifest).context(DAMAGED)?;
        let record = Record::parse(document(RECORD).context(DAMAGED)?)?;
        document(CLUSTER).context(DAMAGED)?;
        let mut database = BufReader::with_capacity(BUFFER, next(SNAPSHOT).context(DAMAGED)?);
        let size = io::copy(&mut database, &mut snapshot).context(DAMAGED)?;
        ensure!(size == manifest.snapshot_bytes, DAMAGED);
        io::copy(&mut archive.into_inner(), &mut io::sink()).context(DAMAGED)?;
        Ok(Self { manifest, record })
    }
}
