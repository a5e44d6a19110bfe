//! Where backups are kept: in files, or in a bucket. All of this blocks.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skeg_artifacts::Hashing;
use skeg_spec::bad_input;
use skeg_state::s3::Bucket;

use super::archive::BUFFER;
use super::bucket;
use crate::BadInput;

/// How every age file begins.
pub(super) const MAGIC: &[u8] = b"age-encryption.org/";

#[derive(Clone)]
pub(super) struct Place {
    /// As the user gave it.
    pub name: String,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    File(PathBuf),
    Object(Bucket),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackupFile {
    pub location: String,
    pub bytes: u64,
    pub written: Timestamp,
}

impl Place {
    pub fn parse(name: &str) -> Result<Self> {
        let kind = match name.contains("://") {
            true => Kind::Object(Bucket::open(name).map_err(bad_input)?),
            false => Kind::File(name.into()),
        };
        Ok(Self { name: name.into(), kind })
    }

    pub fn is_folder(&self) -> bool {
        self.name.ends_with('/')
            || match &self.kind {
                Kind::File(path) => path.is_dir(),
                Kind::Object(object) => object.prefix.is_root(),
            }
    }

    pub fn join(&self, file: &str) -> Self {
        let kind = match self.kind.clone() {
            Kind::File(folder) => Kind::File(folder.join(file)),
            Kind::Object(Bucket { client, prefix }) => Kind::Object(Bucket { client, prefix: prefix.join(file) }),
        };
        Self { name: format!("{}/{file}", self.name.trim_end_matches('/')), kind }
    }

    pub fn open(&self) -> Result<Box<dyn Read>> {
        Ok(match &self.kind {
            Kind::File(path) => Box::new(File::open(path)?),
            Kind::Object(object) => Box::new(bucket::Download::open(object)?),
        })
    }

    /// Whether it begins as a backup does; `None` if there is nothing.
    fn is_encrypted(&self) -> Result<Option<bool>> {
        let path = match &self.kind {
            Kind::File(path) => path,
            Kind::Object(object) => return bucket::is_encrypted(object),
        };
        if !fs::exists(path)? {
            return Ok(None);
        }
        let mut start = Vec::new();
        if path.is_file() {
            File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
        }
        Ok(Some(start == MAGIC))
    }

    /// Replaces what is here only with a draft that read back as `write` wrote it. Returns its SHA-256.
    pub fn store(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
        if self.is_encrypted()? == Some(false) {
            return Err(BadInput("something other than a backup is there already".into()).into());
        }
        let fill = |draft: &mut dyn Write| {
            let mut hashing = Hashing::new(draft);
            write(&mut hashing).map(|()| hashing.finish().0)
        };
        match &self.kind {
            Kind::File(path) => store_file(path, fill),
            Kind::Object(object) => bucket::store(object, fill),
        }
    }

    /// A bucket's prefixes need no making.
    pub fn make_folder(&self) -> Result<()> {
        let Kind::File(path) = &self.kind else { return Ok(()) };
        Ok(fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?)
    }

    pub fn remove(&self) -> Result<()> {
        match &self.kind {
            Kind::File(path) => Ok(fs::remove_file(path)?),
            Kind::Object(object) => bucket::remove(object),
        }
    }

    /// The age files directly inside it, oldest first.
    pub fn list(&self) -> Result<Vec<BackupFile>> {
        let mut found = Vec::new();
        for (name, bytes, written) in self.entries()? {
            let file = self.join(&name);
            // One that cannot be read is no backup of this user's.
            if !name.starts_with('.') && matches!(file.is_encrypted(), Ok(Some(true))) {
                found.push(BackupFile { location: file.name, bytes, written });
            }
        }
        found.sort_by(|one, other| (one.written, &one.location).cmp(&(other.written, &other.location)));
        Ok(found)
    }

    /// The name, size and time of everything directly inside it.
    pub fn entries(&self) -> Result<Vec<(String, u64, Timestamp)>> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let (name, metadata) = entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?)))?;
            Ok((name.to_string_lossy().into_owned(), metadata.len(), metadata.modified()?.try_into()?))
        };
        match &self.kind {
            Kind::File(folder) => fs::read_dir(folder)?.map(entry).collect(),
            Kind::Object(prefix) => bucket::entries(prefix),
        }
    }
}

fn store_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<String>) -> Result<String> {
    const DRAFT: &str = ".skeg-backup-";
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    // A draft that nobody has locked was left by a run that was killed.
    for entry in fs::read_dir(folder).with_context(|| format!("cannot open {}", folder.display()))?.flatten() {
        let is_draft = entry.file_name().to_string_lossy().starts_with(DRAFT)
            && entry.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        if is_draft && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()) {
            _ = fs::remove_file(entry.path());
        }
    }
    let draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(folder)?;
    let mut file = draft.as_file();
    file.lock()?;
    let (stored, (writing, written)) = (draft.reopen()?, mpsc::channel());
    let (digest, found) = std::thread::scope(|scope| {
        let follower = scope.spawn(move || flush_and_hash(stored, &written));
        let digest = fill(&mut file);
        drop(writing);
        (digest, follower.join().expect("it does not panic"))
    });
    let digest = digest?;
    file.sync_all()?;
    compare(found, &digest)?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()?;
    Ok(digest)
}

/// Follows a growing file until its writer hangs up, so that little is left to flush and to read back by then.
fn flush_and_hash(file: File, writer: &Receiver<()>) -> io::Result<String> {
    let (mut file, mut hashing) = (BufReader::with_capacity(BUFFER, file), Hashing::new(io::sink()));
    loop {
        let is_whole = writer.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Disconnected);
        io::copy(&mut file, &mut hashing)?;
        if is_whole {
            return Ok(hashing.finish().0);
        }
        file.get_ref().sync_data()?;
    }
}

pub(super) fn compare(found: io::Result<String>, digest: &str) -> Result<()> {
    ensure!(found.context("cannot read it back")? == digest, "it does not read back as it was written");
    Ok(())
}
