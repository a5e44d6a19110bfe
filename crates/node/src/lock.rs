//! The lock that keeps two runs off one host. The kernel frees it when its holder dies.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use skeg_protocol::LONGEST_SILENCE;

use crate::layout::{LOCK, RUNTIME};
use crate::{disk, eventually};

/// How long the connection of a run that was killed may take to close.
const GOING: Duration = Duration::from_secs(3);

/// The holder while the node renews its certificates. That is soon over, so a command waits for it.
pub const RENEWAL: &str = "the node's renewal of its certificates";
const RENEWING: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct HostLock(Mutex<Option<File>>);

impl HostLock {
    /// Answers who holds the lock, if another does.
    pub async fn take(&self, holder: &str) -> Result<Option<String>> {
        eventually(RENEWING, || async { self.try_take(holder).unwrap_or(true) || disk::peek(LOCK) != RENEWAL }).await;
        let last_heard = || std::fs::metadata(LOCK).and_then(|lock| lock.modified()).ok();
        let heard = last_heard();
        eventually(GOING, || async { self.try_take(holder).unwrap_or(true) }).await;
        // The session of a run that lost its way here lasts until its silence has been too long.
        eventually(LONGEST_SILENCE, || async { self.try_take(holder).unwrap_or(true) || last_heard() != heard }).await;
        let taken = self.try_take(holder).with_context(|| format!("cannot lock {LOCK}"))?;
        Ok((!taken).then(|| disk::peek(LOCK)))
    }

    pub fn try_take(&self, holder: &str) -> Result<bool> {
        let mut held = self.0.lock().unwrap();
        if held.is_some() {
            return Ok(true);
        }
        disk::make_folder(RUNTIME)?;
        let mut file = File::options().append(true).create(true).mode(0o600).open(LOCK)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(false),
            other => other?,
        }
        // The last holder may have removed this file since it was opened.
        if file.metadata()?.nlink() == 0 {
            return Ok(false);
        }
        file.set_len(0)?;
        file.write_all(holder.as_bytes())?;
        *held = Some(file);
        Ok(true)
    }

    /// Shows that the holder is still there.
    pub fn touch(&self) {
        self.0.lock().unwrap().iter().for_each(|file| _ = file.set_modified(SystemTime::now()));
    }

    /// Leaves nothing behind on a blank host.
    pub fn release(&self) {
        if let Some(_held) = self.0.lock().unwrap().take() {
            _ = std::fs::remove_file(LOCK);
            _ = std::fs::remove_dir(RUNTIME);
        }
    }
}
