//! Looking a host over, without changing it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{StatVfs, StatVfsMountFlags};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use skeg_protocol::paths;
use skeg_spec::Family;

use crate::disk::{self, peek};
use crate::host::{addresses, facts, firewall, ledger, modules};
use crate::manager::Manager;
use crate::{command, layout, record};

/// Other runtimes and distributions: the unit, and a socket that shows it running.
const RIVALS: [(&str, &str); 10] = [
    ("containerd", "/run/containerd/containerd.sock"),
    ("docker", "/run/docker.sock"),
    ("crio", "/run/crio/crio.sock"),
    ("kubelet", "/var/lib/kubelet/device-plugins/kubelet.sock"),
    ("k3s", "/run/k3s/containerd/containerd.sock"),
    ("k0sworker", "/run/k0s/containerd.sock"),
    ("k3s-agent", ""),
    ("rke2-server", ""),
    ("rke2-agent", ""),
    ("etcd", ""),
];
const REMAINS: [&str; 7] = [
    paths::PKI,
    "/etc/kubernetes/manifests",
    "/etc/kubernetes/kubelet.conf",
    paths::ETCD_DATA,
    "/var/lib/kubelet/pods",
    "/var/lib/kubelet/pki",
    paths::CNI_CONFIG,
];

#[derive(Clone)]
pub struct Survey {
    /// A node's own services and data are not in its way.
    pub claimed: bool,
    pub has_manager: bool,
    pub kernel: String,
    /// What `nft --version` says.
    pub nft: Option<String>,
    pub missing_modules: Vec<&'static str>,
    pub controllers: BTreeSet<String>,
    pub tcp_ports: BTreeSet<u16>,
    pub udp_ports: BTreeSet<u16>,
    pub memory_bytes: u64,
    pub free_for_programs: u64,
    pub free_for_data: u64,
    pub programs_can_run: bool,
    /// Units that run, or will at the next boot.
    pub rivals: Vec<&'static str>,
    /// What another cluster has left.
    pub remains: Vec<&'static str>,
    pub routed_families: Vec<Family>,
    pub ipv6_disabled: bool,
    /// Whether a firewall that skeg cannot open drops what the host forwards.
    pub drops_forwarded: bool,
    pub cannot_label: bool,
}

pub async fn survey(manager: Manager) -> Result<Survey> {
    let (nft, drops_forwarded) = tokio::join!(command::run("nft", ["--version"]), drops_forwarded());
    let (programs, data) = (file_system(paths::PROGRAMS)?, file_system(paths::CONTAINERD_DATA)?);
    let memory = rustix::system::sysinfo();
    Ok(Survey {
        claimed: record::identity()?.is_some(),
        has_manager: manager == Manager::Systemd || disk::exists(layout::SUPERVISOR_SOCKET),
        kernel: facts::kernel_release(),
        nft: nft.ok(),
        missing_modules: missing_modules(),
        controllers: controllers(),
        tcp_ports: bound_ports("tcp", "0A"),
        udp_ports: bound_ports("udp", "07"),
        memory_bytes: memory.totalram * u64::from(memory.mem_unit),
        free_for_programs: programs.f_bavail * programs.f_frsize,
        free_for_data: data.f_bavail * data.f_frsize,
        programs_can_run: !programs.f_flag.contains(StatVfsMountFlags::NOEXEC),
        rivals: rivals(),
        remains: REMAINS.into_iter().filter(|folder| ledger::holds_files(folder.as_ref())).collect(),
        routed_families: [Family::IPv4, Family::IPv6]
            .into_iter()
            .filter(|family| addresses::default_link(*family).is_some())
            .collect(),
        ipv6_disabled: peek("/proc/sys/net/ipv6/conf/default/disable_ipv6") != "0",
        drops_forwarded,
        cannot_label: facts::has_selinux() && !command::is_installed("restorecon"),
    })
}

/// The file system that a folder is on, or will be.
fn file_system(folder: &str) -> Result<StatVfs> {
    let mut measures = Path::new(folder).ancestors().map(rustix::fs::statvfs);
    measures.find_map(Result::ok).with_context(|| format!("cannot measure {folder}"))
}

fn missing_modules() -> Vec<&'static str> {
    let loadable = modules::loadable();
    let in_kernel = |module: &str| match module {
        "overlay" => peek("/proc/filesystems").split_whitespace().any(|name| name == module),
        "nf_tables" => nf_tables_answers().unwrap_or(false),
        _ => disk::exists(format!("/proc/sys/net/netfilter/{module}_max")),
    };
    modules::NEEDED.into_iter().filter(|module| !loadable.contains(module) && !in_kernel(module)).collect()
}

/// Built in, it leaves no trace in `/proc` or `/sys`. So it is asked for the generation of its rules.
fn nf_tables_answers() -> rustix::io::Result<bool> {
    const GET_GENERATION: u16 = 10 << 8 | 16;
    const REQUEST: u16 = 1;
    const ERROR: u16 = 2;
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::NETFILTER),
    )?;
    let mut message =
        [&20_u32.to_ne_bytes()[..], &GET_GENERATION.to_ne_bytes(), &REQUEST.to_ne_bytes(), &[0; 12]].concat();
    rustix::net::send(&socket, &message, SendFlags::empty())?;
    rustix::net::recv(&socket, &mut message[..], RecvFlags::DONTWAIT)?;
    Ok(message[4..6] != ERROR.to_ne_bytes())
}

fn controllers() -> BTreeSet<String> {
    match facts::has_cgroup_v2() {
        true => peek("/sys/fs/cgroup/cgroup.controllers").split(' ').map(String::from).collect(),
        false => disk::names("/sys/fs/cgroup"),
    }
}

/// The local ports of the sockets that are in `state`, as the kernel's tables write it.
fn bound_ports(protocol: &str, state: &str) -> BTreeSet<u16> {
    let tables = peek(format!("/proc/net/{protocol}")) + "\n" + &peek(format!("/proc/net/{protocol}6"));
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, found, ..] if found == state => u16::from_str_radix(local.split_once(':')?.1, 16).ok(),
        _ => None,
    };
    tables.lines().filter_map(port).collect()
}

/// Sockets are looked up rather than tried, since a connection would start Docker.
fn rivals() -> Vec<&'static str> {
    let table = peek("/proc/net/unix");
    let sockets: BTreeSet<_> = table
        .lines()
        .filter_map(|line| line.rsplit(' ').next())
        .map(|path| path.replace("/var/run/", "/run/"))
        .collect();
    let present = |(unit, socket): &(&str, &str)| {
        Path::new(&format!("{}/{unit}.service", layout::BOOT_LINKS)).exists()
            || (!socket.is_empty() && sockets.contains(*socket))
    };
    RIVALS.into_iter().filter(present).map(|(unit, _)| unit).collect()
}

async fn drops_forwarded() -> bool {
    if firewall::ufw_is_on() {
        return false;
    }
    // The legacy tool would make the table by asking for it.
    let has_legacy_table = peek("/proc/net/ip_tables_names").contains("filter");
    let legacy =
        if has_legacy_table { command::run("iptables-legacy-save", ["--table", "filter"]).await.ok() } else { None };
    let chains = command::run("nft", ["list", "chains"]).await.unwrap_or_default();
    let saved = match command::is_installed("nft") {
        true => String::new(),
        false => command::run("iptables-save", [""; 0]).await.unwrap_or_default(),
    };
    chains.lines().any(|line| line.contains("hook forward") && line.contains("policy drop"))
        || legacy.iter().chain([&saved]).any(|rules| rules.contains(":FORWARD DROP"))
}
