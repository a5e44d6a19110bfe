//! A node's tree of mounts.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType};
use rustix::mount::{self, MountFlags, MountPropagationFlags as Propagation, MoveMountFlags, OpenTreeFlags};
use skeg_protocol::paths;

use super::read_only::locked_copies;
use super::{EDGE_MOUNT, Order, etc, kernel};
use crate::{files, network};

/// Folders of their own, or links into `/usr`.
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// What the programs in `/usr` expect, wherever a distribution keeps it. None of it is secret.
const BORROWED: [&str; 10] = [
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/terminfo",
    "/etc/ssl/certs",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/var/lib/ca-certificates",
];

/// Something of the host, picked up while the host is in view and attached once it is not.
/// That way no link in the node's own files can lead a mount or a write out of the node.
struct Graft {
    tree: OwnedFd,
    target: PathBuf,
}

pub fn detached_copy(source: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    mount::open_tree(CWD, source, flags).with_context(|| format!("cannot mount {}", source.display()))
}

impl Graft {
    fn attach(&self) -> Result<()> {
        let target = &self.target;
        let attach = || -> Result<()> {
            if FileType::from_raw_mode(rustix::fs::fstat(&self.tree)?.st_mode).is_dir() {
                fs::create_dir_all(target)?;
            } else if !target.exists() {
                fs::create_dir_all(target.parent().context("it has no folder")?)?;
                File::create(target)?;
            }
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
            Ok(mount::move_mount(&self.tree, "", CWD, target, flags)?)
        };
        attach().with_context(|| format!("cannot mount at {} in the node", target.display()))
    }
}

/// Runs in the node's new mount namespace, and leaves the node's root as this process's.
pub fn build(order: &Order, edge: &File) -> Result<()> {
    // From here on, no mount can reach the host.
    mount::mount_change("/", Propagation::PRIVATE | Propagation::REC).context("cannot make mounts private")?;
    let links: Vec<_> = SYSTEM.iter().filter_map(|path| Some((path, fs::read_link(path).ok()?))).collect();
    let grafts = pick_grafts(order, edge)?;
    let os_release = fs::read("/etc/os-release").unwrap_or_default();
    change_root(&order.root).with_context(|| format!("cannot make {} the root", order.root.display()))?;

    for (path, target) in links {
        link(target, path)?;
    }
    ["/etc", "/opt", "/root", "/var/lib", "/var/log", "/var/tmp"].into_iter().try_for_each(files::make_folder)?;
    fresh("tmpfs", "/run", "mode=755")?;
    fresh("tmpfs", "/tmp", "mode=1777")?;
    link("/run", "/var/run")?;
    kernel::mount_all(&order.cgroup)?;
    etc::write(order, &os_release)?;
    grafts.iter().try_for_each(Graft::attach)?;
    // The kubelet and containerd pass mounts on to pods.
    Ok(mount::mount_change("/", Propagation::SHARED | Propagation::REC)?)
}

fn pick_grafts(order: &Order, edge: &File) -> Result<Vec<Graft>> {
    let system = SYSTEM.iter().map(Path::new).filter(|path| !path.is_symlink());
    let borrowed = system.chain(BORROWED.iter().map(Path::new)).filter(|path| path.exists());
    let mut read_only: Vec<_> = borrowed.map(|path| (path, path)).collect();
    read_only.push((&order.programs, paths::PROGRAMS.as_ref()));
    let edge = network::own_path(edge);
    let mut writable = vec![(edge.as_path(), Path::new(EDGE_MOUNT))];
    for mount in &order.mounts {
        let list = if mount.read_only { &mut read_only } else { &mut writable };
        list.push((&mount.host_path, mount.node_path.as_ref()));
    }
    let mut trees = writable.iter().map(|(source, _)| detached_copy(source)).collect::<Result<Vec<_>>>()?;
    trees.extend(locked_copies(&read_only.iter().map(|(source, _)| *source).collect::<Vec<_>>())?);
    let graft = |(tree, &(_, target)): (_, &(_, &Path))| Graft { tree, target: target.into() };
    let mut grafts: Vec<_> = trees.into_iter().zip(writable.iter().chain(&read_only)).map(graft).collect();
    // A mount inside another comes after it.
    grafts.sort_by(|one, other| one.target.cmp(&other.target));
    Ok(grafts)
}

fn change_root(root: &Path) -> Result<()> {
    mount::mount_bind(root, root)?;
    // Drops any `nodev`, `noexec` or `nosuid` of the host's file system, under which containers cannot run.
    mount::mount_remount(root, MountFlags::BIND, "")?;
    std::env::set_current_dir(root)?;
    // This stacks the old root on the new one, from where it can be detached.
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", mount::UnmountFlags::DETACH)?;
    Ok(std::env::set_current_dir("/")?)
}

/// Mounts a new file system.
pub fn fresh(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    files::make_folder(target)?;
    mount::mount(kind, target, kind, MountFlags::empty(), &*CString::new(options)?)
        .with_context(|| format!("cannot mount {kind} at {}", target.display()))
}

/// Makes a symbolic link, unless an earlier boot has.
pub fn link(target: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    if path.symlink_metadata().is_err() {
        symlink(target, path).with_context(|| format!("cannot make the link {}", path.display()))?;
    }
    Ok(())
}
