//! Machines in Amazon's EC2.

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Traits};
use crate::is_default;

/// Machines in Amazon's EC2.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Aws {
    /// Default: that of the environment or the profile.
    #[serde(skip_serializing_if = "is_default")]
    pub region: Option<String>,
    /// Default: `AWS_PROFILE`, else `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    /// The IDs of existing subnets of one VPC. Default: a VPC of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub subnets: Vec<String>,
    /// The range of a VPC of its own.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub range: Option<IpNet>,
    /// The zones of a VPC of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub zones: Vec<String>,
    /// The IDs of existing groups, for every machine, besides the cluster's own.
    #[serde(skip_serializing_if = "is_default")]
    pub security_groups: Vec<String>,
    /// The name of an existing instance profile.
    #[serde(skip_serializing_if = "is_default")]
    pub instance_profile: Option<String>,
    /// Who may reach SSH. Default: everybody.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub allow_from: Vec<IpNet>,
    /// Gives machines no public address, so that they are reached through a jump host or a VPN.
    #[serde(skip_serializing_if = "is_default")]
    pub private: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Access,
}

impl Aws {
    pub(super) const TRAITS: Traits = Traits {
        name: "aws",
        machine_keys: &["type", "diskGiB", "spot", "arch", "extraDisksGiB", "extraNetworks", "image", "userDataFile"],
        fixed_keys: &["region", "subnets", "range", "zones", "private"],
        is_switched: false,
    };
}
