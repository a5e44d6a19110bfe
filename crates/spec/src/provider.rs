//! Where machines come from, and how they are reached.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::is_default;

/// At most one key. Default: `local`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    #[serde(skip_serializing_if = "is_default")]
    pub local: Option<Local>,
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Option<Ssh>,
    #[serde(skip_serializing_if = "is_default")]
    pub libvirt: Option<crate::Libvirt>,
    #[serde(skip_serializing_if = "is_default")]
    pub hetzner: Option<crate::Hetzner>,
    #[serde(skip_serializing_if = "is_default")]
    pub aws: Option<crate::Aws>,
    #[serde(skip_serializing_if = "is_default")]
    pub kubevirt: Option<crate::Kubevirt>,
    #[serde(rename = "clusterAPI", skip_serializing_if = "is_default")]
    pub cluster_api: Option<crate::ClusterApi>,
    #[serde(skip_serializing_if = "is_default")]
    pub eks: Option<crate::Eks>,
    #[serde(skip_serializing_if = "is_default")]
    pub aks: Option<crate::Aks>,
    #[serde(skip_serializing_if = "is_default")]
    pub gke: Option<crate::Gke>,
}

impl Provider {
    pub fn name(&self) -> &'static str {
        match self {
            Self { cluster_api: Some(_), .. } => "clusterAPI",
            Self { ssh: Some(_), .. } => "ssh",
            _ => self.cloud().map(crate::Cloud::name).or(self.maker().map(|it| it.traits().name)).unwrap_or("local"),
        }
    }

    pub fn is_local(&self) -> bool {
        self.name() == "local"
    }

    /// Whether another controller runs the cluster.
    pub fn is_delegated(&self) -> bool {
        self.cluster_api.is_some() || self.cloud().is_some()
    }
}

/// Nodes as namespaces on this machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Local {
    /// The nodes' own network, one range for each family. Default: free ones.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub subnets: Vec<IpNet>,
}

/// Existing hosts. Whatever is left out comes from the user's OpenSSH configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Ssh {
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub identity_file: Option<PathBuf>,
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub known_hosts_file: Option<PathBuf>,
    /// An OpenSSH configuration file to use instead of the user's.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub config_file: Option<PathBuf>,
    /// Jump hosts, as for `ssh -J`.
    #[serde(skip_serializing_if = "is_default")]
    pub jump: Option<String>,
    /// A file that holds the sudo password.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub sudo_password_file: Option<PathBuf>,
}

/// An address or name, or a mapping with settings of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["address"], "x-shorthand" = "address"))]
pub struct Host {
    /// What `ssh` connects to.
    pub address: String,
    /// The node's name. Default: the host's own.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The addresses that other nodes use, one for each family. Default: `address`, or those of the default route.
    #[serde(skip_serializing_if = "is_default")]
    pub node_addresses: Vec<IpAddr>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub identity_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub jump: Option<String>,
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub sudo_password_file: Option<PathBuf>,
}

impl Host {
    /// A host with no settings of its own.
    pub fn at(address: &str) -> Self {
        Self { address: address.into(), ..Self::default() }
    }
}

// `remote = "Self"` turns the derived code, which knows only the mapping, into the inherent functions called here.
impl Serialize for Host {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::at(&self.address) {
            serializer.serialize_str(&self.address)
        } else {
            Self::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Host {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(address) => Ok(Self::at(&address)),
            mapping => Self::deserialize(mapping).map_err(serde::de::Error::custom),
        }
    }
}

/// Publishes a port of the pool's first local node on this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub host_port: u16,
    pub node_port: u16,
    /// Default: `127.0.0.1`.
    #[serde(default, skip_serializing_if = "is_default")]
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
    #[schemars(extend("format" = "path"))]
    pub host_path: PathBuf,
    pub node_path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}
