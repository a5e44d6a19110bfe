//! Small file operations that the folder store and the kubeconfig share.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub const POLL: Duration = Duration::from_millis(10);

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Only "not found" means absent.
pub fn found<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_context(|| format!("cannot use {}", path.display())),
    }
}

/// Makes `path` and any missing parent, private and durable.
pub fn make_folder(path: &Path) -> Result<()> {
    let make = || -> io::Result<()> {
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
    };
    make().with_context(|| format!("cannot make {}", path.display()))
}

/// An exclusive `flock`, which ends with the process.
pub struct Flock(pub File);

impl Flock {
    /// `None` if somebody else still holds it after `patience`.
    pub fn take(file: File, patience: Duration) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + patience;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
            }
        }
    }
}

impl Drop for Flock {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        _ = self.0.unlock();
    }
}
