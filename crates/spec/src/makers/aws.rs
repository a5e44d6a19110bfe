//! Machines in Amazon's EC2.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Traits};
use crate::is_default;

/// The range of a VPC of the cluster's own is split into this many parts.
pub const MOST_AWS_ZONES: usize = 8;

/// Machines in Amazon's EC2.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Aws {
    /// Required, since in another region the cluster would seem to have vanished.
    pub region: String,
    /// Default: `AWS_PROFILE`, else `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    /// An AWS credentials file with keys in its `default` profile, in place of `profile`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub credentials_file: Option<PathBuf>,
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
    /// For control planes, in place of `instanceProfile`.
    #[serde(skip_serializing_if = "is_default")]
    pub control_plane_instance_profile: Option<String>,
    /// The key that encrypts disks. Default: the account's.
    #[serde(skip_serializing_if = "is_default")]
    pub kms_key: Option<String>,
    /// For all that is made.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, String>,
    /// Who may reach SSH and the API. Default: everybody.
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

    pub fn range(&self) -> IpNet {
        self.range.unwrap_or(super::CLOUD_RANGE)
    }

    pub fn allow_from(&self) -> Vec<IpNet> {
        super::or_everybody(&self.allow_from)
    }
}
