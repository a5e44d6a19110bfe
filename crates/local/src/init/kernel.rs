//! A node's `/proc`, `/sys` and `/dev`, which keep it from changing the host's settings.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{self, MountFlags};

use super::filesystem::{fresh, link};
use crate::cgroup::{self, Cgroup};
use crate::files;

/// A kubelet insists on these values, and would set them for the whole machine.
const KUBELET_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1\n"),
    ("vm/panic_on_oom", "0\n"),
    ("kernel/panic", "10\n"),
    ("kernel/panic_on_oops", "1\n"),
    ("kernel/keys/root_maxkeys", "1000000\n"),
    ("kernel/keys/root_maxbytes", "25000000\n"),
];
const STAND_INS: &str = "/run/machine";

/// By major and minor number. The kubelet needs a `kmsg`; it gets an empty one, as the real one is the host's.
const DEVICES: [(&str, u32, u32); 9] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("kmsg", 1, 3),
    ("fuse", 10, 229),
    ("net/tun", 10, 200),
];
const DEVICE_LINKS: [(&str, &str); 5] =
    [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];

pub fn mount_all(cgroup: &Cgroup) -> Result<()> {
    mount_proc().context("cannot set up /proc")?;
    mount_sys(cgroup).context("cannot set up /sys")?;
    mount_dev().context("cannot set up /dev")
}

fn mount_proc() -> Result<()> {
    fresh("proc", "/proc", "")?;
    // Only network settings belong to a namespace.
    mount::mount_bind("/proc/sys", "/proc/sys")?;
    mount::mount_bind("/proc/sys/net", "/proc/sys/net")?;
    read_only("/proc/sys")?;
    files::make_folder(STAND_INS)?;
    let boot_id = files::read("/proc/sys/kernel/random/uuid")?;
    for (setting, value) in KUBELET_SETTINGS.into_iter().chain([("kernel/random/boot_id", &*boot_id)]) {
        let real = Path::new("/proc/sys").join(setting);
        let stand_in = Path::new(STAND_INS).join(files::name(&real));
        files::write(&stand_in, value)?;
        mount::mount_bind(&stand_in, &real).with_context(|| format!("cannot cover {}", real.display()))?;
    }
    Ok(())
}

/// The cgroup namespace makes the node's own group the top of each hierarchy.
fn mount_sys(cgroup: &Cgroup) -> Result<()> {
    fresh("sysfs", "/sys", "")?;
    read_only("/sys")?;
    if cgroup.pure_v2().is_none() {
        fresh("tmpfs", cgroup::MOUNT_POINT, "mode=755")?;
    }
    for hierarchy in &cgroup.hierarchies {
        let (point, controllers) = (&hierarchy.mount_point, &hierarchy.controllers);
        if hierarchy.is_v2() {
            fresh("cgroup2", point, "")?;
        } else if controllers.starts_with("name=") {
            fresh("cgroup", point, &format!("none,{controllers}"))?;
        } else {
            fresh("cgroup", point, controllers)?;
            controllers.split(',').try_for_each(|controller| link(point, point.with_file_name(controller)))?;
        }
    }
    Ok(())
}

fn mount_dev() -> Result<()> {
    let dev = Path::new("/dev");
    fresh("tmpfs", dev, "mode=755")?;
    files::make_folder(dev.join("net"))?;
    for (name, major, minor) in DEVICES {
        let number = rustix::fs::makedev(major, minor);
        rustix::fs::mknodat(CWD, dev.join(name), FileType::CharacterDevice, Mode::empty(), number)?;
        fs::set_permissions(dev.join(name), PermissionsExt::from_mode(0o666))?;
    }
    DEVICE_LINKS.into_iter().try_for_each(|(name, target)| link(target, dev.join(name)))?;
    fresh("devpts", dev.join("pts"), "newinstance,ptmxmode=666")?;
    fresh("tmpfs", dev.join("shm"), "mode=1777")?;
    fresh("mqueue", dev.join("mqueue"), "")
}

fn read_only(mount_point: &str) -> Result<()> {
    Ok(mount::mount_remount(mount_point, MountFlags::BIND | MountFlags::RDONLY, "")?)
}
