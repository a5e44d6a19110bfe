//! The folders behind this node's volumes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, bail};
use skeg_protocol::{mounts, paths};

use crate::task::absent_is_fine;

pub fn path(volume: &str) -> String {
    format!("{}/{volume}", paths::VOLUMES)
}

/// Any user in a pod may write to the folder; its parent keeps the host's users out.
pub fn make(volume: &str) -> Result<()> {
    let folder = path(volume);
    let attempt = || -> Result<()> {
        if fs::exists(&folder)? {
            return Ok(());
        }
        // Renamed into place, so that a folder that exists has had its mode set, and can be left as its user made it.
        let draft = path(&format!(".{volume}"));
        fs::create_dir_all(&draft)?;
        fs::set_permissions(paths::VOLUMES, Permissions::from_mode(0o700))?;
        fs::set_permissions(&draft, Permissions::from_mode(0o777))?;
        fs::rename(&draft, &folder)?;
        Ok(File::open(paths::VOLUMES)?.sync_all()?)
    };
    attempt().with_context(|| format!("cannot make {folder}"))
}

/// Removes nothing while anything is mounted at or below the folder.
pub fn remove(volume: &str) -> Result<()> {
    let folder = path(volume);
    if !fs::exists(&folder)? {
        return Ok(());
    }
    let real = fs::canonicalize(paths::VOLUMES)?.join(volume);
    if let Some(mount) = mounts::read()?.iter().find(|mount| mount.point.starts_with(&real)) {
        bail!("not removing {folder}: {} is a mount point", mount.point.display());
    }
    absent_is_fine(&folder, fs::remove_dir_all)
}
