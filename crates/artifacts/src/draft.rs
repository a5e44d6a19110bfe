//! Folders for unfinished work, which do not outlast their process for long.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// A draft may lie in a folder of the user's, where nothing else must be taken for an abandoned one.
const PREFIX: &str = ".draft-of-skeg-";

/// A folder that goes when dropped or, after a kill, when the next one is made beside it.
pub struct Draft {
    folder: TempDir,
    _in_use: File,
}

impl Draft {
    pub fn inside(parent: &Path) -> Result<Self> {
        let make = || -> Result<Self> {
            fs::create_dir_all(parent)?;
            sweep(parent)?;
            // Another's sweep can take a draft between its making and its locking.
            (0..100).find_map(|_| Self::claim(parent).transpose()).context("drafts keep vanishing")?
        };
        make().with_context(|| format!("cannot write in {}", parent.display()))
    }

    fn claim(parent: &Path) -> Result<Option<Self>> {
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let in_use = lock(folder.path()).filter(|_| folder.path().exists());
        Ok(in_use.map(|in_use| Self { folder, _in_use: in_use }))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.try_lock().is_ok())
}

fn sweep(parent: &Path) -> Result<()> {
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        let is_draft = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if is_draft && let Some(_abandoned) = lock(&entry.path()) {
            // A killed run's child may still be writing there. The next sweep gets what is left.
            _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}
