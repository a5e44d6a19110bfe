//! Machines of a KubeVirt cluster.

use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Traits};
use crate::is_default;

/// Machines of a KubeVirt cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Kubevirt {
    /// The cluster that runs KubeVirt. Default: the user's kubeconfig, with `context`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub kubeconfig: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// Default: `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Default: the cluster's.
    #[serde(skip_serializing_if = "is_default")]
    pub storage_class: Option<String>,
    /// A Multus network for the nodes. Default: the pod network.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<String>,
    /// The ranges of that network from which skeg gives out addresses.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub subnets: Vec<IpNet>,
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Access,
}

impl Kubevirt {
    pub(super) const TRAITS: Traits = Traits {
        name: "kubevirt",
        machine_keys: &[
            "cpus",
            "memoryMiB",
            "hugePages",
            "diskGiB",
            "imageSHA256",
            "arch",
            "extraDisksGiB",
            "extraNetworks",
            "image",
            "userDataFile",
        ],
        fixed_keys: &["namespace", "network", "subnets"],
        is_switched: false,
    };
}
