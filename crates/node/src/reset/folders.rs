//! Unmounting and removing what is skeg's on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use skeg_protocol::{mounts, paths};

use crate::host::ledger::Ledger;
use crate::layout::{IMAGE_MARKS, KEPT, LOCK, LOGS, RUNTIME, SETTINGS, STATE, SUPERVISOR_SOCKET};
use crate::manager::Manager;
use crate::{disk, erase};

/// Where containerd keeps pods' network namespaces.
const POD_NAMESPACES: &str = "/run/netns/cni-";

/// Folders whose content is the cluster's, each with the names of what is not.
pub type Data = BTreeMap<PathBuf, BTreeSet<String>>;

pub fn of_data(ledger: &Ledger, manager: Manager) -> Data {
    let mut data = ledger.data_folders.clone();
    data.retain(|folder, _| ledger.ran_etcd || folder != Path::new(paths::ETCD_DATA));
    // A local node's programs are its provider's.
    let by_manager = if manager == Manager::Systemd { paths::PROGRAMS } else { LOGS };
    let own = [paths::VOLUMES, paths::SNAPSHOTS, IMAGE_MARKS, paths::BIN, by_manager];
    data.extend(own.map(|folder| (folder.into(), BTreeSet::new())));
    data
}

/// Unmounts whatever is inside the data folders. A folder that is itself a mount is the user's, and stays.
pub fn unmount_within(data: &Data, with_pod_namespaces: bool) -> Result<()> {
    let real: BTreeMap<_, _> =
        data.iter().filter_map(|(folder, spared)| Some((folder.canonicalize().ok()?, spared))).collect();
    let is_ours = |point: &PathBuf| {
        let mut holders = real.iter().filter(|(folder, _)| point.starts_with(folder));
        !real.contains_key(point)
            && holders.any(|(folder, spared)| spared.iter().all(|name| !point.starts_with(folder.join(name))))
    };
    // Mounts appear in the order in which they were made, so going backwards uncovers each in time.
    for point in mounts::read()?.iter().rev().map(|mount| &mount.point) {
        if with_pod_namespaces && point.to_string_lossy().starts_with(POD_NAMESPACES) {
            detach(point, UnmountFlags::DETACH)?;
            disk::remove(point)?;
        } else if is_ours(point) {
            // Never lazily: a volume in use must stop the reset before anything is deleted.
            detach(point, UnmountFlags::empty())?;
        }
    }
    Ok(())
}

fn detach(point: &Path, flags: UnmountFlags) -> Result<()> {
    match unmount(point, flags | UnmountFlags::NOFOLLOW) {
        // It went along with a peer.
        Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        outcome => outcome.with_context(|| format!("cannot unmount {}, so no data was deleted", point.display())),
    }
}

/// Removes the data, the folders that skeg made, and last of all the identity.
pub fn remove(data: &Data, ledger: &Ledger) -> Result<()> {
    for (folder, spared) in data {
        erase::empty(folder, &spared.iter().map(|name| folder.join(name)).collect::<Vec<_>>())?;
        if !ledger.data_folders.contains_key(folder) {
            _ = std::fs::remove_dir(folder);
        }
    }
    remove_empty(KEPT.as_ref());
    // A folder that has gained other content stays, as does one that the user has mounted.
    for folder in ledger.new_folders.iter().rev().map(PathBuf::as_path).chain([STATE, "/opt/skeg"].map(Path::new)) {
        _ = std::fs::remove_dir(folder);
    }
    erase::empty(RUNTIME.as_ref(), &[LOCK.into(), SUPERVISOR_SOCKET.into()])?;
    erase::empty(SETTINGS.as_ref(), &[paths::IDENTITY.into()])?;
    // A power cut must not bring the data back to a host that looks blank.
    for folder in ["/var/lib", "/etc"] {
        disk::flush(folder)?;
    }
    disk::remove(paths::IDENTITY)?;
    for folder in [RUNTIME, SETTINGS] {
        _ = std::fs::remove_dir(folder);
    }
    Ok(())
}

/// Removes a tree of folders, as far as they are empty. The control files of cgroups do not count.
pub fn remove_empty(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|entry| remove_empty(&entry.path()));
    _ = std::fs::remove_dir(folder);
}
