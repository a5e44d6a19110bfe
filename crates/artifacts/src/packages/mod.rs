//! The `packages` source: builds from conda-forge and Debian, fetched and verified by their own clients.

mod client;
mod conda;
mod debian;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use skeg_protocol::{CNI_PLUGINS, ProgramName, paths};
use skeg_spec::{Arch, Version, VersionRequest};

use crate::executable::Executable;
use crate::job::{CONTAINERD_EXECUTABLES, ETCD_EXECUTABLES, Item, Job, Wants, kubernetes_programs};
use crate::release::Lacking;
use crate::store::Store;
use crate::{ImageContents, Progress, folder, pack_image, portable};
use debian::Suite;

const LIBSECCOMP: Version = Version::new(2, 6, 0);
const NFT_PACKAGES: [&str; 13] = [
    "nftables",
    "libnftables1",
    "libnftnl11",
    "libmnl0",
    "libxtables12",
    "libjansson4",
    "libgmp10",
    "libedit2",
    "libtinfo6",
    "libbsd0",
    "libmd0",
    "libc6",
    "netbase",
];

/// Debian has one version in a suite, so should it move on from one of these, the release names the newer one.
pub fn wants(kubernetes: Version) -> Wants {
    let mut wants = kubernetes_programs(kubernetes);
    wants.extend([
        (Item::Program(ProgramName::Etcd), Version::new(3, 5, 16)),
        (Item::Program(ProgramName::Containerd), Version::new(1, 7, 24)),
        (Item::Program(ProgramName::Runc), Version::new(1, 4, 1)),
        (Item::Program(ProgramName::CniPlugins), Version::new(1, 3, 0)),
        (Item::Program(ProgramName::Nft), Version::new(1, 0, 6)),
        (Item::Sandbox, Version::new(0, 2, 1)),
        (Item::Coredns, Version::new(1, 8, 4)),
    ]);
    wants
}

enum Packages {
    Conda(Vec<(&'static str, Version)>),
    /// The first package gives the version.
    Debian(Suite, &'static [&'static str]),
}

fn packages(item: Item, version: Version) -> Packages {
    let conda = |name| Packages::Conda(vec![(name, version)]);
    match item {
        Item::Sandbox => Packages::Debian(Suite::Trixie, &["catatonit"]),
        Item::Coredns => conda("coredns"),
        Item::Program(ProgramName::Etcd) => Packages::Debian(Suite::Trixie, &["etcd-server", "etcd-client"]),
        Item::Program(ProgramName::Containerd) => Packages::Debian(Suite::Trixie, &["containerd"]),
        // The older one, since a host's own nft has to read what this one writes.
        Item::Program(ProgramName::Nft) => Packages::Debian(Suite::Bookworm, &NFT_PACKAGES),
        Item::Program(ProgramName::Runc) => Packages::Conda(vec![("runc", version), ("libseccomp", LIBSECCOMP)]),
        Item::Program(ProgramName::CniPlugins) => conda("cni-plugins"),
        Item::Program(ProgramName::Kubectl) => conda("kubernetes-client"),
        Item::Program(ProgramName::Kubelet | ProgramName::KubeProxy) => conda("kubernetes-node"),
        Item::Program(_) => conda(conda::KUBERNETES_SERVER),
    }
}

pub async fn newest(store: &Store, request: VersionRequest) -> Result<Version> {
    let offered = conda::kubernetes_versions(store.draft()?.path(), Arch::NATIVE).await?;
    Ok(choose(request, offered)?)
}

/// Answers a folder with the files of one package of conda-forge's.
pub async fn for_this_machine(work: &Path, package: &str, version: Version) -> Result<PathBuf> {
    anyhow::ensure!(cfg!(target_os = "linux"), "the `packages` source has programs only for Linux");
    conda::download(work, Arch::NATIVE, &[(package, version)].into()).await
}

fn choose(request: VersionRequest, offered: Vec<Version>) -> Result<Version, Lacking> {
    let newest = offered.iter().copied().filter(|&version| request.admits(version)).max();
    newest.ok_or_else(|| Lacking::new("conda-forge", request, offered))
}

pub async fn fetch(job: &Arc<Job>) -> Result<()> {
    let suites = try_join_all([Suite::Trixie, Suite::Bookworm].map(|suite| from_debian(job, suite)));
    tokio::try_join!(from_conda(job), suites).map(drop)
}

async fn from_conda(job: &Arc<Job>) -> Result<()> {
    let (mut items, mut specs) = (Wants::new(), BTreeSet::new());
    for (&item, &version) in &job.wants {
        if let Packages::Conda(packages) = packages(item, version) {
            items.insert(item, version);
            specs.extend(packages);
        }
    }
    let work = job.scratch.path().join("conda");
    let kubernetes = kubernetes_programs(Version::default()).keys().find_map(|item| items.get(item).copied());
    shown(job, "conda-forge", items.clone(), async {
        let downloaded = conda::download(&work, job.arch, &specs).await;
        if let (Err(_), Some(version)) = (&downloaded, kubernetes)
            && let Ok(offered) = conda::kubernetes_versions(&work, job.arch).await
        {
            choose(version.into(), offered)?;
        }
        let root = downloaded?;
        try_join_all(items.into_iter().map(|(item, version)| keep(job, item, version, root.clone()))).await.map(drop)
    })
    .await
}

async fn from_debian(job: &Arc<Job>, suite: Suite) -> Result<()> {
    let in_suite = |(&item, &version)| match packages(item, version) {
        Packages::Debian(its_suite, names) if its_suite == suite => Some((item, names)),
        _ => None,
    };
    let items: BTreeMap<_, _> = job.wants.iter().filter_map(in_suite).collect();
    let wants = items.keys().map(|item| (*item, job.wants[item])).collect();
    shown(job, &format!("Debian {suite}"), wants, async {
        let work = job.scratch.path().join(suite.to_string());
        let names: Vec<_> = items.values().copied().flatten().copied().collect();
        let downloads = &debian::download(&work, suite, job.arch, &names).await?;
        let extract_and_keep = |(item, names): (Item, &'static [&'static str])| {
            let root = work.join(item.to_string());
            async move { keep(job, item, downloads.extract(names, &root).await?, root).await }
        };
        try_join_all(items.clone().into_iter().map(extract_and_keep).collect::<Vec<_>>()).await.map(drop)
    })
    .await
}

/// Answers a folder below `work` with an older runc, which needs only libraries that hosts have.
pub async fn lone_runc(work: &Path, arch: Arch) -> Result<PathBuf> {
    let root = work.join("runc");
    debian::download(&work.join("apt"), Suite::Bookworm, arch, &["runc"]).await?.extract(&["runc"], &root).await?;
    Ok(root.join("usr/sbin"))
}

/// Does the work if anything is wanted of it, and reports its start and end.
async fn shown(job: &Job, registry: &str, wants: Wants, work: impl Future<Output = Result<()>>) -> Result<()> {
    if wants.is_empty() {
        return Ok(());
    }
    let report = |finished| {
        (job.progress)(Progress { item: format!("packages from {registry}"), done: 0, total: None, finished });
    };
    report(false);
    work.await?;
    report(true);
    Ok(())
}

/// Stores an item, made from the packages that are unpacked in `root`.
async fn keep(job: &Arc<Job>, item: Item, version: Version, root: PathBuf) -> Result<()> {
    let arch = job.arch;
    let (source, command): (_, &[_]) = match item {
        Item::Program(name) => {
            return job.keep_program(name, version, move |folder| fill(folder, name, arch, &root)).await;
        }
        Item::Sandbox => ("usr/bin/catatonit", &["/catatonit", "-P"]),
        Item::Coredns => ("bin/coredns", &["/coredns"]),
    };
    // Both programs are static.
    let contents = ImageContents {
        name: format!("skeg.local/{item}"),
        arch,
        files: [(command[0].into(), root.join(source))].into(),
        entrypoint: command.iter().map(ToString::to_string).collect(),
        user: Some("65535:65535".into()),
    };
    job.keep_image(item, version, move |archive| pack_image(&contents, archive)).await
}

fn fill(folder: &Path, name: ProgramName, arch: Arch, root: &Path) -> Result<()> {
    let take = |from: &str, files: &[&str]| {
        files.iter().try_for_each(|file| folder::add_copy(folder, format!("bin/{file}"), &root.join(from).join(file)))
    };
    match name {
        ProgramName::Etcd => take("usr/bin", &ETCD_EXECUTABLES),
        ProgramName::Containerd => take("usr/bin", &CONTAINERD_EXECUTABLES),
        ProgramName::CniPlugins => take("lib/cni", &CNI_PLUGINS),
        ProgramName::Runc => {
            take("bin", &["runc"])?;
            take("lib", &["libseccomp.so.2"])?;
            // runc runs itself again from a sealed copy, which has no folder. That finds the library by its link.
            let folders = format!("$ORIGIN:{}", paths::BIN);
            Executable::open(&folder.join("bin/runc"))?.set_run_path(&folders)
        }
        ProgramName::Nft => {
            let libraries = debian::gather_libraries(root, arch).context("cannot gather the libraries of nft")?;
            portable::add(folder, "nft", &root.join("usr/sbin/nft"), &libraries)?;
            folder::add_copy(folder, "share/protocols", &root.join("etc/protocols"))
        }
        _ => take("bin", &[&name.to_string()]),
    }
}
