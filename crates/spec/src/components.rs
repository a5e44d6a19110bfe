//! Overrides for each component.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Merged into a component's configuration file, as a JSON merge patch.
pub type ConfigPatch = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Components {
    pub etcd: Overrides,
    pub api_server: Overrides,
    pub controller_manager: Overrides,
    pub scheduler: Overrides,
    pub kubelet: Overrides,
    pub kube_proxy: Overrides,
    pub containerd: Overrides,
    pub coredns: CoreDns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Overrides {
    /// Flags without their dashes. They replace skeg's own of the same name.
    pub flags: BTreeMap<String, String>,
    pub feature_gates: BTreeMap<String, bool>,
    pub env: BTreeMap<String, String>,
    /// Merged into the configuration file of the scheduler, kubelet, kube-proxy or containerd.
    pub config: ConfigPatch,
    /// Text files that the flags or the configuration name.
    pub files: Vec<ExtraFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExtraFile {
    /// The absolute path on the node.
    pub path: String,
    /// The text itself; or use `from`.
    #[serde(default)]
    pub content: Option<String>,
    /// A file to read the text from.
    #[serde(default)]
    pub from: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CoreDns {
    /// Default: two, or one on a single node.
    pub replicas: Option<u32>,
    /// Servers for names outside the cluster. Default: the node's.
    pub forward: Vec<String>,
    /// Replaces the whole Corefile.
    pub corefile: Option<String>,
}
