//! The agent's configuration file.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use skeg_spec::{Plugin, Role};

/// The version of [`Config`].
pub const FORMAT: u32 = 1;
/// How long an API server that is told to stop goes on serving, unready.
pub const API_SERVER_NOTICE: Duration = Duration::from_secs(2);
/// The annotation of a Node that holds its addresses, separated by commas.
pub const ADDRESSES_ANNOTATION: &str = "skeg.dev/addresses";
/// The label of a local PersistentVolume that names the node with its folder.
pub const VOLUME_NODE_LABEL: &str = "skeg.dev/node";

/// The agent reads it again on SIGHUP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub format: u32,
    /// The binary that the agent should be. If it is another, the agent becomes it and keeps its sockets.
    pub program: String,
    pub cluster_id: String,
    pub node: String,
    pub role: Role,
    /// One for each family, the primary first.
    pub addresses: Vec<IpAddr>,
    pub api_servers: Vec<SocketAddr>,
    /// Reaches the API through the agent's own balancer.
    pub kubeconfig: String,
    /// Only on control planes.
    pub virtual_ip: Option<VirtualIp>,
    pub network: PodNetwork,
    /// How often a backup is wanted. Only on control planes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backups_every: Option<skeg_spec::Span>,
    /// Takes the place of `api_servers` where the control plane is hosted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted: Option<crate::hosted::Remote>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualIp {
    pub address: IpAddr,
    /// The other control planes' primary addresses.
    pub peers: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodNetwork {
    /// With any but the built-in one, the agent leaves the network alone.
    #[serde(default)]
    pub plugin: Plugin,
    pub node_ranges: Vec<IpNet>,
    pub cluster_ranges: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    pub tunnel: Tunnel,
    pub mtu: Option<u32>,
}

/// Which other nodes are reached through VXLAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tunnel {
    /// Every node is on this node's link.
    None,
    AcrossRouters,
    Always,
}
