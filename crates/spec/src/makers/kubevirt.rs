//! Machines of a KubeVirt cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, AddressRange, Traits};
use crate::{ServiceType, is_default};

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
    /// What the machines take on `network`, one range for each family.
    #[serde(skip_serializing_if = "is_default")]
    pub addresses: Vec<AddressRange>,
    /// Of the API's Service. Default: `LoadBalancer`.
    #[serde(skip_serializing_if = "is_default")]
    pub service_type: Option<ServiceType>,
    #[serde(skip_serializing_if = "is_default")]
    pub service_annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Access,
}

impl Kubevirt {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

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
        fixed_keys: &["namespace", "network", "addresses"],
        is_switched: false,
    };
}
