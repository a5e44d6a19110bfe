//! Deleting folders without ever following a link or entering a mount.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, StatxAttributes, StatxFlags, openat, statx, unlinkat};
use rustix::io::Errno;

use crate::disk;

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    remove_at(CWD, path.as_os_str(), path)
}

/// Removes what is in a folder, but for `spared`. The folder itself may be a link or a mount.
pub fn empty(folder: &Path, spared: &[PathBuf]) -> Result<()> {
    let entries =
        disk::unless_missing(std::fs::read_dir(folder)).with_context(|| format!("cannot read {}", folder.display()))?;
    for entry in entries.into_iter().flatten() {
        let path = entry?.path();
        if !path.ends_with("lost+found") && !spared.contains(&path) {
            remove(&path)?;
        }
    }
    Ok(())
}

/// Works through descriptors, so that neither a swapped link nor a late mount can lead it elsewhere.
fn remove_at(parent: BorrowedFd, name: &OsStr, path: &Path) -> Result<()> {
    let failure = || format!("cannot remove {}", path.display());
    match unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => return Ok(()),
        Err(Errno::ISDIR) => {}
        Err(error) => return Err(error).with_context(failure),
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty()).with_context(failure)?;
    // Device numbers would miss a bind mount of the same file system.
    let attributes = statx(&folder, "", AtFlags::EMPTY_PATH, StatxFlags::empty()).with_context(failure)?.stx_attributes;
    ensure!(
        !attributes.contains(StatxAttributes::MOUNT_ROOT),
        "{} is a mount point, and skeg deletes nothing across one: unmount it and try again",
        path.display()
    );
    for entry in Dir::read_from(&folder).with_context(failure)? {
        let entry = entry.with_context(failure)?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            remove_at(folder.as_fd(), name, &path.join(name))?;
        }
    }
    unlinkat(parent, name, AtFlags::REMOVEDIR).with_context(failure)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};

    use super::*;

    /// Gives the test a folder with `ours/deep/file` and `theirs/data`, and mounts of its own.
    fn with_folders(story: impl FnOnce(&Path, &Path) + Send) {
        let root = tempfile::tempdir().unwrap();
        let (ours, theirs) = (root.path().join("ours"), root.path().join("theirs"));
        for file in [ours.join("deep/file"), theirs.join("data")] {
            fs::create_dir_all(disk::folder_of(&file)).unwrap();
            fs::write(file, "").unwrap();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                #[allow(unsafe_code)]
                // SAFETY: the table of descriptors stays shared; only this thread's view of mounts changes.
                unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }
                    .expect("tests run as root");
                mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
                story(&ours, &theirs);
            });
        });
    }

    #[test]
    fn a_link_is_removed_and_not_followed() {
        with_folders(|ours, theirs| {
            std::os::unix::fs::symlink(theirs, ours.join("deep/link")).unwrap();
            remove(ours).unwrap();
            assert!(!ours.exists() && theirs.join("data").exists());
        });
    }

    #[test]
    fn a_bind_mount_of_the_same_disk_stops_the_removal() {
        with_folders(|ours, theirs| {
            mount_bind(theirs, ours.join("deep")).unwrap();
            let error = remove(ours).unwrap_err().to_string();
            assert!(error.contains("ours/deep is a mount point"), "{error}");
            assert!(theirs.join("data").exists());
        });
    }

    #[test]
    fn a_folder_that_is_itself_a_mount_can_be_emptied() {
        with_folders(|ours, theirs| {
            fs::create_dir(theirs.join("lost+found")).unwrap();
            mount_bind(theirs, ours).unwrap();
            empty(ours, &[]).unwrap();
            assert_eq!(disk::names(theirs), ["lost+found".to_owned()].into());
        });
    }
}
