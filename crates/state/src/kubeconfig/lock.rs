//! Keeping kubectl and other runs out while a kubeconfig changes.
//!
//! kubectl's lock is the mere existence of `FILE.lock`, which outlives a killed process. Runs of skeg also
//! `flock` the folder, so that only one of them at a time judges such a file stale.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::disk::{Flock, POLL, found, make_folder};

/// kubectl holds its lock for milliseconds.
const STALE_AFTER: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Locks {
    markers: Vec<PathBuf>,
    folders: Vec<Flock>,
}

impl Locks {
    pub fn take(files: &BTreeSet<PathBuf>) -> Result<Self> {
        // Canonical and sorted, so that no run waits for itself or two for each other.
        let (mut folders, mut markers) = (BTreeSet::new(), BTreeSet::new());
        for file in files {
            let (folder, name) = file.parent().zip(file.file_name()).context("a kubeconfig's path names no file")?;
            make_folder(folder)?;
            let folder = folder.canonicalize()?;
            markers.insert(folder.join(name).with_added_extension("lock"));
            folders.insert(folder);
        }
        let mut locks = Self::default();
        for folder in folders {
            let take = || Flock::take(File::open(&folder)?, DEADLINE)?.context("another process has held it too long");
            locks.folders.push(take().with_context(|| format!("cannot lock {}", folder.display()))?);
        }
        for marker in markers {
            create(&marker).with_context(|| format!("cannot take the lock {}", marker.display()))?;
            locks.markers.push(marker);
        }
        Ok(locks)
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.markers.iter().for_each(|marker| _ = fs::remove_file(marker));
    }
}

fn create(marker: &Path) -> Result<()> {
    let start = Instant::now();
    let (mut watched, mut since) = (None, start);
    loop {
        match File::create_new(marker) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok(created.map(drop)?),
        }
        ensure!(start.elapsed() < DEADLINE, "other programs have held it for {DEADLINE:?}");
        let Some(metadata) = found(marker.symlink_metadata(), marker)? else { continue };
        let modified = metadata.modified()?;
        if watched.replace((metadata.ino(), modified)) != Some((metadata.ino(), modified)) {
            since = Instant::now();
        }
        // Watching it covers a date that lies in the future.
        if modified.elapsed().unwrap_or_default().max(since.elapsed()) > STALE_AFTER {
            found(fs::remove_file(marker), marker)?;
        } else {
            std::thread::sleep(POLL);
        }
    }
}
