//! Files of the user's that a service's own files have displaced.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skeg_protocol::files::DRAFT_PREFIX;

use crate::disk;
use crate::layout::KEPT;

fn place(path: &Path) -> PathBuf {
    Path::new(KEPT).join(path.strip_prefix("/").unwrap_or(path))
}

/// Keeps a copy of `path`. The first copy stays, since a later one could be of skeg's own file.
pub fn keep(path: &Path) -> Result<()> {
    let place = place(path);
    let copy = || -> Result<()> {
        disk::make_folder(disk::folder_of(&place))?;
        fs::set_permissions(KEPT, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        match duplicate(path, disk::folder_of(&place))?.persist_noclobber(&place) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error.into()),
            _ => disk::flush(disk::folder_of(&place)),
        }
    };
    copy().with_context(|| format!("cannot keep {} aside", path.display()))
}

/// Puts back what was at `path`, if anything was.
pub fn give_back(path: &Path) -> Result<()> {
    let place = place(path);
    if !disk::exists(&place) {
        return Ok(());
    }
    let copy = || -> Result<()> {
        disk::make_folder(disk::folder_of(path))?;
        duplicate(&place, disk::folder_of(path))?.persist(path)?;
        disk::flush(disk::folder_of(path))?;
        disk::remove(&place)
    };
    copy().with_context(|| format!("cannot put {} back from {}", path.display(), place.display()))
}

/// The paths whose files are kept.
pub fn all() -> Vec<PathBuf> {
    let (mut found, mut unvisited) = (Vec::new(), vec![PathBuf::from("/")]);
    while let Some(path) = unvisited.pop() {
        if place(&path).symlink_metadata().is_ok_and(|entry| !entry.is_dir()) {
            found.push(path);
        } else {
            let names = disk::names(place(&path)).into_iter().filter(|name| !name.starts_with(DRAFT_PREFIX));
            unvisited.extend(names.map(|name| path.join(name)));
        }
    }
    found
}

/// Copies a file or link into `folder`, with its owner, mode and time.
fn duplicate(source: &Path, folder: &Path) -> Result<tempfile::TempPath> {
    let original = source.symlink_metadata()?;
    anyhow::ensure!(original.is_file() || original.is_symlink(), "it is neither a file nor a link");
    let make = |draft: &Path| -> io::Result<()> {
        if original.is_symlink() {
            symlink(fs::read_link(source)?, draft)?;
            return lchown(draft, Some(original.uid()), Some(original.gid()));
        }
        let mut copy = File::create_new(draft)?;
        lchown(draft, Some(original.uid()), Some(original.gid()))?;
        copy.set_permissions(original.permissions())?;
        io::copy(&mut File::open(source)?, &mut copy)?;
        copy.set_modified(original.modified()?)?;
        copy.sync_all()
    };
    Ok(tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder, make)?.into_temp_path())
}
