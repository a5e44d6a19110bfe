//! Replacing a file so that a crash leaves the old content or the new.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;
/// How the name of a file starts while it is being written.
pub const DRAFT_PREFIX: &str = ".skeg-";

/// Makes missing folders, and returns once the content is on disk.
pub fn replace(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let path = path.as_ref();
    let write = || -> Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("not a file")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder)?;
        draft.write_all(content.as_ref())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
