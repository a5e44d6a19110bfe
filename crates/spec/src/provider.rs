//! Where machines come from, and how they are reached.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// At most one key. Default: `local`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub local: Option<Local>,
    pub ssh: Option<Ssh>,
}

impl Provider {
    pub fn name(&self) -> &'static str {
        if self.ssh.is_some() { "ssh" } else { "local" }
    }
}

/// Nodes as namespaces on this machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Local {
    /// The nodes' own network, one range for each family. Default: free ones.
    #[schemars(with = "Vec<String>")]
    pub subnets: Vec<IpNet>,
}

/// Existing hosts. Whatever is left out comes from the user's OpenSSH configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity_file: Option<PathBuf>,
    pub known_hosts_file: Option<PathBuf>,
    /// An OpenSSH configuration file to use instead of the user's.
    pub config_file: Option<PathBuf>,
    /// Jump hosts, as for `ssh -J`.
    pub jump: Option<String>,
    /// A file that holds the sudo password.
    pub sudo_password_file: Option<PathBuf>,
}

/// An address or name, or a mapping with settings of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Host {
    /// What `ssh` connects to.
    pub address: String,
    /// The node's name. Default: the host's own.
    pub name: Option<String>,
    /// The addresses that other nodes use, one for each family. Default: `address`, or those of the default route.
    pub node_addresses: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity_file: Option<PathBuf>,
    pub jump: Option<String>,
    pub sudo_password_file: Option<PathBuf>,
}

/// Publishes a port of the pool's first local node on this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub host_port: u16,
    pub node_port: u16,
    /// Default: `127.0.0.1`.
    #[serde(default)]
    pub listen_address: Option<IpAddr>,
    #[serde(default)]
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

/// Shows a file or folder of this machine in each local node of the pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mount {
    pub host_path: PathBuf,
    pub node_path: String,
    #[serde(default)]
    pub read_only: bool,
}
