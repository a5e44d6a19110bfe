//! Machines of a libvirt host.

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Traits};
use crate::is_default;

/// Machines of a libvirt host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Libvirt {
    /// Default: `LIBVIRT_DEFAULT_URI`, else `qemu:///system`.
    #[serde(skip_serializing_if = "is_default")]
    pub uri: Option<String>,
    /// An existing storage pool. Default: `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// An existing network, NAT or bridged. Default: a NAT network of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<String>,
    /// An existing bridge of the host, in place of a network.
    #[serde(skip_serializing_if = "is_default")]
    pub bridge: Option<String>,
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
        fixed_keys: &["network", "bridge", "subnets"],
        is_switched: true,
    };
}
