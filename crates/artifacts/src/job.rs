//! One round of fetching: what a source is asked for, and where it puts the results.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use skeg_protocol::{CNI_PLUGINS, Image, ProgramName, sha256};
use skeg_spec::{Arch, Source, Version};

use crate::draft::Draft;
use crate::store::{self, Part, Store};
use crate::{Origin, PackedImage, Reporter, blocking};

/// A member of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Program(ProgramName),
    Sandbox,
    Coredns,
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Program(name) => name.fmt(f),
            Self::Sandbox => f.pad("sandbox"),
            Self::Coredns => f.pad("coredns"),
        }
    }
}

pub const ETCD_EXECUTABLES: [&str; 3] = ["etcd", "etcdctl", "etcdutl"];
pub const CONTAINERD_EXECUTABLES: [&str; 3] = ["containerd", "containerd-shim-runc-v2", "ctr"];

pub type Wants = BTreeMap<Item, Version>;

/// The programs that have the version of Kubernetes.
pub fn kubernetes_programs(version: Version) -> Wants {
    use ProgramName::*;
    [KubeApiserver, KubeControllerManager, KubeScheduler, Kubelet, KubeProxy, Kubectl]
        .map(|name| (Item::Program(name), version))
        .into()
}

/// What an origin last gave for each item and version. Releases share it, so an upgrade keeps unchanged programs.
pub struct Index(PathBuf);

impl Index {
    pub fn new(store: &Store, origin: &Origin, arch: Arch) -> Self {
        let origin = match (origin.source, &origin.mirror) {
            (Source::Packages, _) => "packages".to_owned(),
            (Source::Upstream, None) => "upstream".to_owned(),
            (Source::Upstream, Some(mirror)) => format!("mirror-{:.16}", sha256(mirror)),
        };
        Self(store.path(format!("index/{origin}-{arch}")))
    }

    pub fn path(&self, item: Item, version: Version) -> PathBuf {
        self.0.join(match item {
            // A skeg that takes other plug-ins from the same release needs an entry of its own.
            Item::Program(ProgramName::CniPlugins) => format!("{item}-{version}-{}.json", CNI_PLUGINS.join("+")),
            _ => format!("{item}-{version}.json"),
        })
    }

    pub fn get(&self, item: Item, version: Version) -> Option<Part> {
        store::read(&self.path(item, version))
    }

    pub fn kubernetes_versions(&self) -> impl Iterator<Item = Version> + use<> {
        let prefix = format!("{}-", ProgramName::KubeApiserver);
        let files = self.0.read_dir().into_iter().flatten().flatten();
        files.filter_map(move |file| {
            file.file_name().to_str()?.strip_prefix(&prefix)?.strip_suffix(".json")?.parse().ok()
        })
    }
}

/// Work on other threads holds the job, and so its lock, even after its caller has given up.
pub struct Job {
    pub arch: Arch,
    pub wants: Wants,
    pub progress: Reporter,
    pub scratch: Draft,
    pub store: Store,
    pub index: Index,
    pub _lock: File,
}

impl Job {
    /// Stores the folder that `fill` writes as the wanted program.
    pub async fn keep_program(
        self: &Arc<Self>,
        name: ProgramName,
        version: Version,
        fill: impl FnOnce(&Path) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.keep(Item::Program(name), move |job| Ok(Part::Program(job.store.keep_program(name, version, fill)?))).await
    }

    /// Stores the archive that `write` makes as the wanted image.
    pub async fn keep_image(
        self: &Arc<Self>,
        item: Item,
        version: Version,
        write: impl FnOnce(&Path) -> Result<PackedImage> + Send + 'static,
    ) -> Result<()> {
        self.keep(item, move |job| {
            let archive = job.scratch.path().join(format!("{item}.tar"));
            let PackedImage { reference, digest } = write(&archive)?;
            let image = Image { reference, version, digest };
            job.store.keep_image(&image, &archive)?;
            Ok(Part::Image(image))
        })
        .await
    }

    async fn keep(
        self: &Arc<Self>,
        item: Item,
        make: impl FnOnce(&Self) -> Result<Part> + Send + 'static,
    ) -> Result<()> {
        let job = self.clone();
        let kept = blocking(move || store::write(&job.index.path(item, job.wants[&item]), &make(&job)?));
        kept.await.with_context(|| format!("cannot store {item} in the cache"))
    }
}
