//! The ports of a node.

/// The agent's balancer: on every address of a control plane, on loopback elsewhere.
pub const API: u16 = 6443;
/// The API server itself, behind the balancers.
pub const API_SERVER: u16 = 6444;
pub const ETCD_CLIENT: u16 = 2379;
pub const ETCD_PEER: u16 = 2380;
pub const ETCD_METRICS: u16 = 2381;
pub const KUBELET_HEALTH: u16 = 10248;
pub const KUBE_PROXY_METRICS: u16 = 10249;
pub const KUBELET: u16 = 10250;
pub const KUBE_PROXY_HEALTH: u16 = 10256;
pub const CONTROLLER_MANAGER: u16 = 10257;
pub const SCHEDULER: u16 = 10259;
/// UDP.
pub const VXLAN: u16 = 4789;
