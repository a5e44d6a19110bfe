//! Where a cluster's cgroup goes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use skeg_protocol::mounts::{self, MountEntry};

use super::{Cgroup, Hierarchy, LEAF, MOUNT_POINT, delegate};
use crate::{files, wait};

pub const SLICE: &str = "system.slice";
/// A kubelet refuses to start without these.
const NEEDED: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

impl Cgroup {
    /// Finds a place for a new group. Under v1 that is below the caller's own. Under v2 it is a scope where
    /// systemd runs, so that it outlasts a logout, and otherwise as near to the caller as v2 allows.
    pub fn place(name: &str) -> Result<Self> {
        let own = own_cgroup(&files::read("/proc/self/cgroup")?, &mounts::read()?);
        ensure!(!own.hierarchies.is_empty(), "no cgroups are mounted under {MOUNT_POINT}");
        let Some(hierarchy) = own.pure_v2() else { return Ok(own.child(name)) };
        let at = |folder, scope| Self { hierarchies: vec![Hierarchy { folder, ..hierarchy.clone() }], scope };
        if Path::new("/run/systemd/system").exists() {
            check_controllers(&hierarchy.mount_point)?;
            let scope = format!("{name}.scope");
            return Ok(at(hierarchy.mount_point.join(SLICE).join(&scope), Some(scope)));
        }
        let parent = parent_without_processes(hierarchy)?;
        let lineage: Vec<_> = parent.ancestors().take_while(|group| group.starts_with(MOUNT_POINT)).collect();
        lineage.into_iter().rev().try_for_each(delegate)?;
        check_controllers(&parent)?;
        Ok(at(parent.join(name), None))
    }
}

fn check_controllers(group: &Path) -> Result<()> {
    let available = files::read(group.join("cgroup.controllers"))?;
    let mut missing = NEEDED.to_vec();
    missing.retain(|needed| !available.split_whitespace().any(|controller| controller == *needed));
    ensure!(missing.is_empty(), "nodes need cgroup controllers that {} lacks: {}", group.display(), missing.join(", "));
    Ok(())
}

/// The nearest group that may hand controllers on: one that holds no process, or the machine's true root.
/// At the top of a container there may be none, and then its processes are moved one level down.
fn parent_without_processes(own: &Hierarchy) -> Result<PathBuf> {
    let processes = |group: &Path| files::read(group.join("cgroup.procs"));
    for group in own.folder.ancestors().take_while(|group| group.starts_with(&own.mount_point)) {
        if !group.join("cgroup.type").exists() || processes(group)?.is_empty() {
            return Ok(group.into());
        }
    }
    let (top, leaf) = (&own.mount_point, own.mount_point.join(LEAF));
    eprintln!("note: moving this container's processes into the cgroup {}, to make room for nodes", leaf.display());
    files::make_folder(&leaf).context("local nodes need writable cgroups, as in a privileged container")?;
    wait::until(&format!("all processes to leave {}", top.display()), wait::PATIENCE, || {
        // Some will have ended meanwhile.
        processes(top)?.lines().for_each(|pid| _ = files::write(leaf.join("cgroup.procs"), pid));
        Ok(processes(top)?.is_empty())
    })?;
    Ok(top.clone())
}

/// `memberships` is the text of `/proc/self/cgroup`.
fn own_cgroup(memberships: &str, mounts: &[MountEntry]) -> Cgroup {
    let hierarchy = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let serves = |mount: &&MountEntry| match controllers {
            "" => mount.kind == "cgroup2",
            _ => mount.kind == "cgroup" && controllers.split(',').all(|name| mount.options.contains(&name.into())),
        };
        // Later mounts hide earlier ones. A container may see only its own part of a hierarchy.
        let mount = mounts.iter().rev().filter(|mount| mount.point.starts_with(MOUNT_POINT)).find(serves)?;
        // Whoever enters a container with `nsenter` stays in a group outside of that part.
        let below = Path::new(path).strip_prefix(&mount.root).ok().filter(|below| !below.starts_with(".."));
        let folder = mount.point.join(below.unwrap_or(Path::new(""))).components().collect();
        Some(Hierarchy { controllers: controllers.into(), mount_point: mount.point.clone(), folder })
    };
    let mut hierarchies: Vec<_> = memberships.lines().filter_map(hierarchy).collect();
    if hierarchies.iter().any(|hierarchy| hierarchy.mount_point == Path::new(MOUNT_POINT)) {
        hierarchies.retain(Hierarchy::is_v2);
    }
    Cgroup { hierarchies, scope: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(cgroup: &Cgroup) -> Vec<&str> {
        cgroup.hierarchies.iter().map(|hierarchy| hierarchy.folder.to_str().unwrap()).collect()
    }

    #[test]
    fn v1_finds_co_mounted_controllers_and_a_containers_part_of_a_hierarchy() {
        let mounts = mounts::parse(
            "1 0 0:1 /docker/a /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
             2 0 0:2 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd\n\
             3 0 0:3 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
        );
        let own = own_cgroup("3:rdma:/\n2:cpu,cpuacct:/docker/a/job\n1:name=systemd:/a:b\n0::/", &mounts);
        let expected = ["/sys/fs/cgroup/cpu,cpuacct/job", "/sys/fs/cgroup/systemd/a:b", "/sys/fs/cgroup/unified"];
        assert_eq!(folders(&own), expected);
        assert_eq!(own.leaf(), own);
    }

    #[test]
    fn a_caller_outside_the_visible_groups_counts_as_at_their_top() {
        let mounts = mounts::parse("1 0 0:1 / /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids");
        assert_eq!(folders(&own_cgroup("1:pids:/../other", &mounts)), ["/sys/fs/cgroup/pids"]);
    }

    #[test]
    fn v2_stays_pure_beside_a_stray_v1_hierarchy() {
        let mounts = mounts::parse(
            "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n\
             2 1 0:2 / /sys/fs/cgroup/net_cls rw - cgroup net_cls rw,net_cls",
        );
        let own = own_cgroup("1:net_cls:/\n0::/user.slice", &mounts);
        assert_eq!(folders(&own.leaf()), ["/sys/fs/cgroup/user.slice/init"]);
    }
}
