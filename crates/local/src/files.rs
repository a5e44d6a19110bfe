//! Files, locks and records, with errors that name the path.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skeg_protocol::{format, mounts};

use crate::wait;

const RECORD_FORMAT: u32 = 1;

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.as_ref().display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(&path, content).with_context(|| format!("cannot write {}", path.as_ref().display()))
}

pub fn make_folder(path: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.as_ref().display()))
}

/// Turns "not found" into `None`.
pub fn optional<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// What a folder holds; nothing if it is missing.
pub fn entries(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let list = || optional(fs::read_dir(&folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect();
    io::Result::with_context(list(), || format!("cannot list {}", folder.as_ref().display()))
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Fails if anything is mounted in `folder`, since deleting it would reach files that are not skeg's.
pub fn refuse_mounts_in(folder: &Path) -> Result<()> {
    let Some(folder) = optional(folder.canonicalize())? else { return Ok(()) };
    match mounts::read()?.iter().find(|mount| mount.point.starts_with(&folder)) {
        Some(mount) => bail!("cannot remove {}: unmount {} first", folder.display(), mount.point.display()),
        None => Ok(()),
    }
}

/// Follows no link and crosses no mount.
pub fn remove_tree(folder: &Path) -> Result<()> {
    refuse_mounts_in(folder)?;
    optional(fs::remove_dir_all(folder)).map(drop).with_context(|| format!("cannot remove {}", folder.display()))
}

/// A lock that ends with its holder.
pub struct Lock(File);

#[derive(Clone, Copy)]
pub enum Access {
    Shared,
    Exclusive,
}

impl Lock {
    pub fn try_take(path: &Path, access: Access) -> Result<Option<Self>> {
        let file = File::options().append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let outcome = match access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match outcome {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn take(path: &Path, access: Access) -> Result<Self> {
        let mut lock = None;
        wait::until(&format!("another skeg to unlock {}", path.display()), wait::PATIENCE * 2, || {
            lock = Self::try_take(path, access)?;
            Ok(lock.is_some())
        })?;
        Ok(lock.expect("the wait ends with the lock"))
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child, not yet executed, shares the descriptor.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    record: T,
}

/// A record says what runs, so it need not outlast the kernel: it is not synced, and one that a power cut
/// has torn means that nothing runs.
pub fn read_record<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let read = || {
        let bytes = optional(fs::read(path))?.unwrap_or_default();
        format::refuse_newer(&bytes, RECORD_FORMAT)?;
        let Ok(Versioned { record, .. }) = serde_json::from_slice(&bytes) else { return Ok(T::default()) };
        anyhow::Ok(serde_json::from_value(record)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The caller holds the lock of whatever the record describes.
pub fn write_record(path: &Path, record: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("draft");
    write(&draft, serde_json::to_vec(&Versioned { format: RECORD_FORMAT, record })?)?;
    fs::rename(&draft, path).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Nodes outlive the skeg that started them, so an example of format 1 never changes.
    #[track_caller]
    pub fn assert_opens<T: Serialize + DeserializeOwned + Default>(record: Value) {
        let file = tempfile::NamedTempFile::new().unwrap();
        write(&file, json!({"format": 1, "record": record}).to_string()).unwrap();
        assert_eq!(json!(read_record::<T>(file.path()).unwrap()), record);
    }

    #[test]
    fn a_torn_record_is_empty_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("record.json");
        write_record(&path, &7).unwrap();
        assert_eq!(read_record::<u32>(&path).unwrap(), 7);
        write(&path, "\0\0\0").unwrap();
        assert_eq!(read_record::<u32>(&path).unwrap(), 0);
        write(&path, r#"{"format": 2, "other": []}"#).unwrap();
        assert!(format!("{:#}", read_record::<u32>(&path).unwrap_err()).contains("newer skeg"));
    }
}
