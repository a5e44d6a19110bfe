//! What a restore starts from: a backup, or the one etcd member that is left.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use skeg_protocol::Connection;
use skeg_protocol::calls::{SalvageEtcd, SeedEtcd};
use skeg_providers::Machine;
use skeg_render::Member;
use skeg_spec::{Cluster, bad_input};
use skeg_state::encryption::Identity;
use tokio_util::io::SyncIoBridge;

use super::archive::{BUFFER, Contents};
use super::blocking;
use super::place::Place;
use crate::machines::key;
use crate::record::Record;
use crate::refuse;

/// More revisions than a cluster makes in a second, and than any clock's error could hide.
const REVISIONS_A_SECOND: u64 = 10_000;
const LEAST_BUMP: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub enum RestoreFrom<'a> {
    Backup { location: &'a str, identity: &'a Path },
    Member(&'a str),
}

pub(super) enum Source<'a> {
    Archive(Box<Archive>),
    Member(&'a str),
}

/// A backup that has been read through once.
pub(super) struct Archive {
    place: Place,
    identity: Arc<Identity>,
    pub contents: Contents,
}

impl Archive {
    pub async fn open(location: &str, identity: &Path) -> Result<Self> {
        let identity = Arc::new(Identity::read(identity).map_err(bad_input)?);
        let place = Place::parse(location)?;
        Ok(Self { contents: read(place.clone(), identity.clone(), io::sink()).await?, place, identity })
    }

    /// Makes `record` able to read this backup's Secrets. Authorities that were retired since stay retired.
    pub fn lend_keys(&self, record: &mut Record) -> Result<()> {
        let theirs = &self.contents.record;
        if theirs.id != record.id && !record.keys.descend_from(&theirs.keys) {
            let name = record.name();
            refuse!(
                "{} is a backup of another cluster than the `{name}` that exists now; \
                 delete that one first, or give the file another name",
                self.place.name
            );
        }
        crate::intent::refuse_fixed_changes(
            &skeg_spec::Spec { provider: record.spec().provider.clone(), ..theirs.spec().clone() },
            record.spec(),
        )?;
        for key in &theirs.keys.encryption {
            if !record.keys.encryption.contains(key) {
                record.keys.encryption.push(key.clone());
            }
        }
        Ok(())
    }
}

/// The record to begin with where the state has none.
pub(super) fn record_for(backed_up: &Record, cluster: &Cluster) -> Result<Record> {
    let mut record = backed_up.clone();
    let (provider, is_namesake) = (&cluster.spec.provider, record.name() == cluster.metadata.name);
    // Whatever virtual machines are left carry the ID, and only with it can they be used again or deleted.
    record.estate.take_if(|_| !is_namesake || provider.name() != backed_up.spec().provider.name());
    if record.estate.is_none() {
        // Local machines are filed under the ID, and a copy must not pass for the original.
        if !is_namesake || provider.ssh.is_none() {
            record.id = skeg_pki::random_hex::<16>()?;
        }
        // Hosts that are not in the file may be alive and in use, so they are not so much as looked at.
        let address = |host| key(&Machine::for_host(host));
        let listed: Vec<_> = cluster.spec.pools().flat_map(|pool| pool.hosts).map(address).collect();
        let is_listed =
            |member: &Member| member.host.iter().any(|host| listed.contains(&key(&Machine::for_host(host))));
        record.members.retain(is_listed);
    }
    record.cluster.spec.provider = provider.clone();
    (record.site, record.published, record.restoring, record.adoption) = (None, None, None, None);
    record.founded = true;
    record.api_names.clear();
    Ok(record)
}

async fn read(place: Place, identity: Arc<Identity>, snapshot: impl Write + Send + 'static) -> Result<Contents> {
    blocking(move || {
        let contents = place.open().and_then(|input| Contents::read(input, &identity, snapshot));
        contents.with_context(|| format!("cannot use the backup {}", place.name))
    })
    .await
}

impl Source<'_> {
    /// The same exactly when a restore is the same one again.
    pub fn id(&self) -> String {
        match self {
            Self::Archive(archive) => format!("backup {}", archive.contents.manifest.id),
            Self::Member(node) => format!("member {node}"),
        }
    }

    /// Grows with the backup's age, so that restoring one backup twice raises the revision twice.
    pub fn revision_bump(&self) -> u64 {
        let Self::Archive(archive) = self else { return LEAST_BUMP };
        let age = jiff::Timestamp::now().as_second() - archive.contents.manifest.created.as_second();
        LEAST_BUMP + REVISIONS_A_SECOND * age.max(0).unsigned_abs()
    }

    /// Streams the snapshot to one founder. `reach` connects to a surviving member, and `call` is given the size.
    pub async fn send(
        &self,
        reach: impl AsyncFnOnce(&str) -> Result<Connection>,
        id: &str,
        to: &Connection,
        call: impl FnOnce(u64) -> SeedEtcd,
    ) -> Result<()> {
        match self {
            Self::Member(node) => {
                let survivor = reach(node).await?;
                let salvaged = survivor.download(SalvageEtcd { id: id.into() }).await;
                let (size, database) = salvaged.with_context(|| format!("cannot read etcd's data on `{node}`"))?;
                to.upload(call(size), database).await
            }
            Self::Archive(archive) => {
                let (writer, reader) = tokio::io::duplex(4 * BUFFER);
                let manifest = &archive.contents.manifest;
                let reading = read(archive.place.clone(), archive.identity.clone(), SyncIoBridge::new(writer));
                let (contents, sent) = tokio::join!(reading, to.upload(call(manifest.snapshot_bytes), reader));
                // Each side fails when the other does, and only a closed pipe says that the node was first.
                let is_echo = |error: &anyhow::Error| {
                    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
                };
                if !contents.as_ref().is_err_and(is_echo) || sent.is_ok() {
                    ensure!(contents?.manifest == *manifest, "{} changed during the restore", archive.place.name);
                }
                sent
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_brings_its_machines_only_to_its_namesake_and_never_a_handover() {
        let backed_up = Record::example();
        let same = record_for(&backed_up, &backed_up.cluster).unwrap();
        assert_eq!((&same.id, &same.estate, &same.members), (&backed_up.id, &backed_up.estate, &backed_up.members));
        assert!(backed_up.adoption.is_some() && same.adoption.is_none());

        let mut other = backed_up.cluster.clone();
        other.metadata.name = "copy".into();
        let copy = record_for(&backed_up, &other).unwrap();
        assert!(copy.id != backed_up.id && copy.estate.is_none() && copy.members.is_empty());
    }
}
