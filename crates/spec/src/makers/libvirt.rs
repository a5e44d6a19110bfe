//! Machines of a libvirt host.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, AddressRange, Traits};
use crate::is_default;

/// Machines of a libvirt host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Libvirt {
    /// Default: `qemu:///system`.
    #[serde(skip_serializing_if = "is_default")]
    pub uri: Option<String>,
    /// An existing storage pool. Default: one of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// An existing network, NAT or bridged. Default: a NAT network of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<String>,
    /// An existing bridge of the host, in place of a network.
    #[serde(skip_serializing_if = "is_default")]
    pub bridge: Option<String>,
    /// What the machines take on `network` or `bridge`, one range for each family. Default: reserved in libvirt's DHCP.
    #[serde(skip_serializing_if = "is_default")]
    pub addresses: Vec<AddressRange>,
    /// Default: the gateway.
    #[serde(skip_serializing_if = "is_default")]
    pub nameservers: Vec<IpAddr>,
    /// The ranges of a network of its own, one for each family. Default: free ones.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub subnets: Vec<IpNet>,
    /// The firewalld zone of a network of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub firewall_zone: Option<String>,
    /// Default: KVM where the host has it.
    #[serde(skip_serializing_if = "is_default")]
    pub emulate: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Access,
}

impl Libvirt {
    pub fn uri(&self) -> &str {
        self.uri.as_deref().unwrap_or("qemu:///system")
    }

    pub fn has_own_network(&self) -> bool {
        self.network.is_none() && self.bridge.is_none()
    }

    pub(super) const TRAITS: Traits = Traits {
        name: "libvirt",
        machine_keys: &[
            "cpus",
            "memoryMiB",
            "hugePages",
            "diskGiB",
            "imageFile",
            "imageSHA256",
            "arch",
            "extraDisksGiB",
            "extraNetworks",
            "image",
            "userDataFile",
        ],
        fixed_keys: &["pool", "network", "bridge", "addresses", "subnets"],
        is_switched: true,
    };
}
