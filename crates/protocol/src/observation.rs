//! What a node reports.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use skeg_spec::{Arch, Component, Role, Version};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    pub facts: Facts,
    pub identity: Option<Identity>,
    /// The [`HostSettings`] that are in effect in full, if any.
    pub settings: Option<HostSettings>,
    /// The `serial` field of the node's copy of the cluster's record.
    pub record_serial: Option<u64>,
    /// The folders of complete programs.
    pub programs: BTreeSet<String>,
    /// The digests of the archives whose images containerd still holds.
    pub images: BTreeSet<String>,
    pub services: BTreeMap<Component, ServiceState>,
    /// Whether etcd has a write-ahead log here.
    pub etcd_data: bool,
    /// Whether etcd still runs as kubeadm's static pod, and has a quorum.
    #[serde(default)]
    pub etcd_pod_healthy: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub hostname: String,
    pub machine_id: String,
    pub boot_id: String,
    pub arch: Option<Arch>,
    /// Milliseconds since the epoch.
    pub clock: i64,
    /// Global addresses that are neither temporary nor a pod's, those on the default route's link first.
    pub addresses: Vec<LinkAddress>,
    /// Whether systemd runs the services, rather than skeg's supervisor.
    pub systemd: bool,
    pub cgroup_v2: bool,
    /// Whether the kernel's global settings belong to another machine, as in a container.
    pub shared_kernel: bool,
    /// Whether root has `CAP_SYS_RESOURCE`.
    pub can_raise_limits: bool,
    pub selinux: bool,
    /// The resolver file with real servers in it: systemd-resolved's where `/etc/resolv.conf` names its stub.
    pub resolv_conf: String,
    /// The size of the file system under `/var/lib`.
    pub disk_bytes: u64,
    /// Whether the operating system asks for a reboot.
    pub reboot_wanted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkAddress {
    pub link: String,
    pub address: IpNet,
}

/// Whose node this is. It is the first thing written to a host and the last removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub format: u32,
    pub cluster_id: String,
    pub cluster: String,
    pub node: String,
    pub role: Role,
}

/// What the host's kernel and firewall must allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostSettings {
    pub role: Role,
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceState {
    pub version: Version,
    pub emulates: Option<u32>,
    /// Its fingerprint, if it settled and its unit, files, links and certificates are all still as installed.
    pub fingerprint: Option<String>,
    /// Its command as installed.
    pub command: Vec<String>,
    /// When its process started, in milliseconds since the epoch; `None` while it is not running.
    pub started: Option<i64>,
    /// How often it has died and been started again since skeg or the boot started it.
    pub restarts: u32,
    /// Whether it runs and its probe passes.
    pub healthy: bool,
    /// By stem.
    pub certificates: BTreeMap<String, skeg_pki::Certificate>,
}
