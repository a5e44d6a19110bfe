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

use super::{EDGE_MOUNT, Order, etc, kernel};
use crate::{files, mounts, network};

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
    read_only: bool,
}

impl Graft {
    fn pick(source: &Path, target: impl Into<PathBuf>, read_only: bool) -> Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let tree =
            mount::open_tree(CWD, source, flags).with_context(|| format!("cannot mount {}", source.display()))?;
        Ok(Self { tree, target: target.into(), read_only })
    }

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
            mount::move_mount(&self.tree, "", CWD, target, flags)?;
            if self.read_only {
                let target = target.canonicalize()?;
                for below in mounts::read()?.iter().filter(|mount| mount.point.starts_with(&target)) {
                    mount::mount_remount(&below.point, MountFlags::BIND | MountFlags::RDONLY, "")?;
                }
            }
            Ok(())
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
    // Programs must run even if the host's file system forbids it.
    mount::mount_remount(paths::PROGRAMS, MountFlags::BIND | MountFlags::RDONLY, "")?;
    // The kubelet and containerd pass mounts on to pods.
    Ok(mount::mount_change("/", Propagation::SHARED | Propagation::REC)?)
}

fn pick_grafts(order: &Order, edge: &File) -> Result<Vec<Graft>> {
    let system = SYSTEM.iter().map(Path::new).filter(|path| !path.is_symlink());
    let borrowed = system.chain(BORROWED.iter().map(Path::new)).filter(|path| path.exists());
    let mut grafts = borrowed.map(|path| Graft::pick(path, path, true)).collect::<Result<Vec<_>>>()?;
    grafts.push(Graft::pick(&order.programs, paths::PROGRAMS, true)?);
    grafts.push(Graft::pick(&network::own_path(edge), EDGE_MOUNT, false)?);
    // A mount inside another comes after it.
    let mut asked: Vec<_> = order.mounts.iter().collect();
    asked.sort_by_key(|mount| Path::new(&mount.node_path));
    for mount in asked {
        grafts.push(Graft::pick(&mount.host_path, &mount.node_path, mount.read_only)?);
    }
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
