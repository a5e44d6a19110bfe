//! A cluster that Cluster API runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// A template, applied to a management cluster that has the providers for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterApi {
    /// The management cluster. Default: the user's kubeconfig, with `context`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub kubeconfig: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// Where the objects go. Default: `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// clusterctl's configuration file. Default: where clusterctl looks.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub config_file: Option<PathBuf>,
    /// The provider that has the template, as `NAME[:VERSION]`. Default: the installed one, resolved once.
    #[serde(skip_serializing_if = "is_default")]
    pub infrastructure: Option<String>,
    /// Which of its templates.
    #[serde(skip_serializing_if = "is_default")]
    pub flavor: Option<String>,
    /// A template in a file, in place of a provider's.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub template: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, String>,
    /// Variables, each with the file that holds its value.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub secret_variables: BTreeMap<String, PathBuf>,
    /// What `apply` waits for. Default: `machines`.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for: WaitFor,
}

/// Nodes get Ready only with a network plug-in, which many templates leave to the user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WaitFor {
    #[default]
    Machines,
    ControlPlane,
}

impl ClusterApi {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}
