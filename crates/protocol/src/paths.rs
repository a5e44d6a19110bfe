//! Where things are on a node.

/// One folder for each installed program, side by side.
pub const PROGRAMS: &str = "/opt/skeg/programs";
/// Links to the programs in use. It leads every service's `PATH`.
pub const BIN: &str = "/opt/skeg/bin";
pub const CNI_BIN: &str = "/opt/cni/bin";
pub const CNI_CONFIG: &str = "/etc/cni/net.d";

/// The node's [`crate::Identity`].
pub const IDENTITY: &str = "/etc/skeg/node.json";
/// On control planes, a copy of the cluster's record.
pub const RECORD: &str = "/etc/skeg/record.json";
/// `NAME.json` holds the [`crate::Installed`] form of each service.
pub const SERVICES: &str = "/etc/skeg/services";
pub const AGENT_CONFIG: &str = "/etc/skeg/agent.json";
/// Holds the SHA-256 of the configuration file that the agent has put into effect.
pub const AGENT_READY: &str = "/run/skeg/agent.ready";
/// Exists while the node is about to go down: the agent hands the virtual IP on and keeps away from it.
pub const AGENT_RESIGN: &str = "/run/skeg/agent.resign";

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const ETCD_CA: &str = "/etc/kubernetes/pki/etcd/ca.crt";
/// Certificates are named by their stem: `STEM.crt` and `STEM.key`.
pub const ADMIN_STEM: &str = "/etc/kubernetes/pki/admin";
pub const ETCD_CLIENT_STEM: &str = "/etc/kubernetes/pki/etcd/healthcheck-client";

pub const ETCD_DATA: &str = "/var/lib/etcd";
pub const KUBELET_DATA: &str = "/var/lib/kubelet";
pub const CONTAINERD_DATA: &str = "/var/lib/containerd";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
pub const VOLUMES: &str = "/var/lib/skeg/volumes";
pub const SNAPSHOTS: &str = "/var/lib/skeg/snapshots";
