//! What kind of machine this is.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use skeg_protocol::Facts;
use skeg_spec::Arch;

use super::addresses;
use crate::disk::{self, peek};
use crate::manager::Manager;
use crate::process::Process;

const CAP_SYS_RESOURCE: u32 = 24;
/// The kernel gives its first PID namespace this fixed number.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
const RESOLV_CONF: &str = "/etc/resolv.conf";
const RESOLVED_SERVERS: &str = "/run/systemd/resolve/resolv.conf";

pub async fn gather(manager: Manager) -> Result<Facts> {
    let disk = rustix::fs::statvfs("/var/lib").context("cannot measure /var/lib")?;
    let behind_stub = names_resolved_stub(&peek(RESOLV_CONF)) && disk::exists(RESOLVED_SERVERS);
    Ok(Facts {
        hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        machine_id: peek("/etc/machine-id"),
        boot_id: peek("/proc/sys/kernel/random/boot_id"),
        arch: Some(Arch::NATIVE),
        addresses: addresses::of_node().await?,
        clock: jiff::Timestamp::now().as_millisecond(),
        systemd: manager == Manager::Systemd,
        cgroup_v2: has_cgroup_v2(),
        shared_kernel: shares_kernel(),
        can_raise_limits: can_raise_limits(),
        selinux: has_selinux(),
        resolv_conf: if behind_stub { RESOLVED_SERVERS } else { RESOLV_CONF }.to_owned(),
        disk_bytes: disk.f_blocks * disk.f_frsize,
        reboot_wanted: ["/run/reboot-required", "/run/reboot-needed"].iter().any(disk::exists),
    })
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn has_cgroup_v2() -> bool {
    disk::exists("/sys/fs/cgroup/cgroup.controllers")
}

pub fn has_selinux() -> bool {
    disk::exists("/sys/fs/selinux/enforce")
}

pub fn shares_kernel() -> bool {
    Path::new("/proc/self/ns/pid").metadata().is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
}

pub fn can_raise_limits() -> bool {
    // Within a user namespace the capability does not reach the limits.
    peek("/proc/self/uid_map").ends_with(" 4294967295")
        && Process::find(std::process::id()).is_some_and(|own| own.has_bit("CapEff", CAP_SYS_RESOURCE))
}

fn names_resolved_stub(resolv_conf: &str) -> bool {
    let mut servers = resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver"));
    servers.any(|server| matches!(server.split_whitespace().next(), Some("127.0.0.53" | "127.0.0.54")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stub_counts_only_as_a_server() {
        assert!(names_resolved_stub("options edns0\nnameserver 127.0.0.53\n"));
        assert!(!names_resolved_stub("# nameserver 127.0.0.53\nnameserver 10.0.0.1\n"));
    }
}
