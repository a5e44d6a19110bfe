//! Overrides for each component.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// Merged into a component's configuration file, as a JSON merge patch.
pub type ConfigPatch = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Components {
    #[serde(skip_serializing_if = "is_default")]
    pub etcd: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub api_server: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub controller_manager: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub kubelet: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub kube_proxy: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub containerd: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub coredns: CoreDns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Overrides {
    /// Flags without their dashes. They replace skeg's own of the same name.
    #[serde(skip_serializing_if = "is_default")]
    pub flags: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// Merged into the configuration file of the scheduler, kubelet, kube-proxy or containerd.
    #[serde(skip_serializing_if = "is_default")]
    pub config: ConfigPatch,
    /// Text files that the flags or the configuration name.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<ExtraFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExtraFile {
    /// The absolute path on the node.
    pub path: String,
    /// The text itself; or use `from`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub content: Option<String>,
    /// A file to read the text from.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "path"))]
    pub from: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CoreDns {
    /// Default: two, or one on a single node.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// Servers for names outside the cluster. Default: the node's.
    #[serde(skip_serializing_if = "is_default")]
    pub forward: Vec<String>,
    /// Replaces the whole Corefile.
    #[serde(skip_serializing_if = "is_default")]
    pub corefile: Option<String>,
}
