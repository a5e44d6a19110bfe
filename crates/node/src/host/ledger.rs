//! How the host was before skeg changed it. Each entry is written before its change is made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use skeg_protocol::{HostSettings, NODE_FORMAT, paths};

use crate::disk;
use crate::layout::{LEDGER, SETTINGS};

/// The folders that Kubernetes and its runtime fill. What was in them before is not skeg's to delete.
const DATA_FOLDERS: [&str; 12] = [
    paths::KUBERNETES,
    paths::CNI_CONFIG,
    paths::ETCD_DATA,
    paths::KUBELET_DATA,
    paths::CONTAINERD_DATA,
    "/var/lib/cni",
    "/var/log/pods",
    "/var/log/containers",
    "/run/containerd",
    "/run/cni",
    "/opt/containerd",
    "/usr/libexec/kubernetes",
];
/// Folders that those programs make, but that others may come to share.
const SHARED_FOLDERS: [&str; 5] = [paths::CNI_BIN, "/etc/containerd", "/etc/nri/conf.d", "/run/netns", "/run/nri"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    format: u32,
    /// The settings that were last put into effect in full.
    pub settings: Option<HostSettings>,
    /// Each data folder, with the names of the user's things in it.
    pub data_folders: BTreeMap<PathBuf, BTreeSet<String>>,
    /// Without it, data in etcd's folder is that of somebody else's etcd.
    pub ran_etcd: bool,
    /// Folders that were missing.
    pub new_folders: BTreeSet<PathBuf>,
    /// Former values, by their paths under `/proc/sys`.
    pub sysctls: BTreeMap<String, String>,
    /// The links that turn off the drop-ins of an adopted node's former units.
    pub masks: BTreeSet<PathBuf>,
}

impl Ledger {
    /// On an adopted node, what is in the data folders is the cluster's, unless Docker shares its containerd.
    pub fn own_all_data(&mut self) {
        let is_shared = |folder: &&str| folder.ends_with("/containerd") && disk::exists("/var/lib/docker");
        let own = DATA_FOLDERS.into_iter().filter(|folder| !is_shared(folder));
        self.data_folders.extend(own.map(|folder| (folder.into(), BTreeSet::new())));
    }

    fn of_untouched_host() -> Self {
        let with_contents = |folder: PathBuf| {
            let names = disk::names(&folder).into_iter().filter(|name| holds_files(&folder.join(name)));
            (folder.clone(), names.collect())
        };
        // The parts of an earlier containerd's data belong together, so none of it is touched.
        let separable = |folder: &&str| *folder != paths::CONTAINERD_DATA || !holds_files(folder.as_ref());
        let data_folders = DATA_FOLDERS.into_iter().filter(separable).map(PathBuf::from).map(with_contents).collect();
        let new_folders =
            DATA_FOLDERS.iter().chain(&SHARED_FOLDERS).flat_map(|folder| missing(folder.as_ref())).collect();
        Self { format: NODE_FORMAT, data_folders, new_folders, ..Self::default() }
    }
}

pub fn read() -> Result<Option<Ledger>> {
    disk::read_versioned(LEDGER, NODE_FORMAT)
}

pub fn update(change: impl FnOnce(&mut Ledger)) -> Result<()> {
    static UPDATING: Mutex<()> = Mutex::new(());

    let _updating = UPDATING.lock().unwrap();
    let mut ledger = read()?.unwrap_or_else(Ledger::of_untouched_host);
    change(&mut ledger);
    disk::write_json(LEDGER, &ledger)
}

/// Notes the folders that writing `files` will make, but for those inside a folder that goes as a whole.
pub fn note_folders_for<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    update(|ledger| {
        let whole: Vec<_> = ledger.data_folders.keys().cloned().chain([SETTINGS.into(), "/opt/skeg".into()]).collect();
        let outside = files.into_iter().filter(|file| !whole.iter().any(|folder| file.starts_with(folder)));
        ledger.new_folders.extend(outside.flat_map(|file| missing(disk::folder_of(file))));
    })
}

/// Those of a folder and its parents that do not exist.
fn missing(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.ancestors().take_while(|folder| !disk::exists(folder)).map(PathBuf::from)
}

/// Whether there is anything but empty folders at a path.
pub fn holds_files(path: &Path) -> bool {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let mut inside = disk::names(path).into_iter().map(|name| path.join(name));
    inside.any(|inner| !is_folder(&inner) || holds_files(&inner)) || (disk::exists(path) && !path.is_dir())
}
