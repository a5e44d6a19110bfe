//! The top of the cluster file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Addon, Arch, Components, ControlPlane, Network, Provider, Security, Span, VersionRequest, WorkerPool, is_default,
};

pub const API_VERSION: &str = "skeg.dev/v1alpha1";
pub const KIND: &str = "Cluster";

/// What an API server and its controllers add to an object's metadata.
const SERVER_METADATA: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A Kubernetes cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-ignored" = ["status"]))]
pub struct Cluster {
    #[serde(default = "Cluster::default_api_version")]
    #[schemars(extend("enum" = [API_VERSION]))]
    pub api_version: String,
    #[serde(default = "Cluster::default_kind")]
    #[schemars(extend("enum" = [KIND]))]
    pub kind: String,
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
}

impl Cluster {
    /// A local cluster of one node.
    pub fn named(name: &str) -> Self {
        let metadata = Metadata { name: name.into(), ..Metadata::default() };
        Self { api_version: API_VERSION.into(), kind: KIND.into(), metadata, spec: Spec::default() }
    }

    fn default_api_version() -> String {
        API_VERSION.into()
    }

    fn default_kind() -> String {
        KIND.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-ignored" = SERVER_METADATA))]
pub struct Metadata {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// Kubernetes version: `1.34.3`, or `1.34` for its newest patch, resolved once.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<VersionRequest>,
    #[serde(skip_serializing_if = "is_default")]
    pub artifacts: Artifacts,
    /// Mirrors, authorities and logins for pulling images.
    #[serde(skip_serializing_if = "is_default")]
    pub registries: Vec<crate::Registry>,
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Provider,
    #[serde(skip_serializing_if = "is_default")]
    pub control_plane: ControlPlane,
    #[serde(skip_serializing_if = "is_default")]
    pub workers: Vec<WorkerPool>,
    pub network: Network,
    /// Feature gates for every Kubernetes component.
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub components: Components,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy: Proxy,
    pub certificates: Certificates,
    pub upgrade: Upgrade,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    #[serde(skip_serializing_if = "is_default")]
    pub security: Security,
    /// Backups that the control planes take by themselves.
    #[serde(skip_serializing_if = "is_default")]
    pub backups: Option<crate::Backups>,
    /// Objects to keep in the cluster, applied in this order.
    #[serde(skip_serializing_if = "is_default")]
    pub addons: Vec<Addon>,
}

impl Spec {
    /// Whether ordinary pods may run on control planes.
    pub fn control_plane_schedulable(&self) -> bool {
        self.control_plane.schedulable.unwrap_or_else(|| self.pools().skip(1).all(|pool| pool.size == 0))
    }
}

/// Where programs and images come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Artifacts {
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<Source>,
    /// A URL that stands in for the upstream release sites and registry.
    #[serde(skip_serializing_if = "is_default")]
    pub mirror: Option<String>,
    /// A file made by `skeg bundle create`. With one, nothing is fetched from anywhere else.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub bundle: Option<PathBuf>,
    /// `HOST[/PATH]`, to take the place of the registry in the images of add-ons and of skeg itself.
    #[serde(skip_serializing_if = "is_default")]
    pub image_repository: Option<String>,
    /// Image archives to put on every node.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub images: Vec<PathBuf>,
    /// Hosts download upstream programs themselves instead of receiving them.
    #[serde(skip_serializing_if = "is_default")]
    pub download_on_hosts: bool,
    /// skeg binaries for hosts of another architecture.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub node_binaries: BTreeMap<Arch, PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Upstream,
    Packages,
}

/// The HTTP proxy that nodes use. Addresses within the cluster always bypass it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Proxy {
    #[serde(skip_serializing_if = "is_default")]
    pub http: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub https: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub no_proxy: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Certificates {
    /// How long the certificates of components last.
    pub lifetime: Span,
}

impl Default for Certificates {
    fn default() -> Self {
        Self { lifetime: Span::seconds(365 * 24 * 3600) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Upgrade {
    /// How long one node's drain may take.
    pub drain_timeout: Span,
    /// Run the next minor's control plane in emulation of the current one, so that it can be rolled back.
    #[serde(skip_serializing_if = "is_default")]
    pub trial: bool,
}

impl Default for Upgrade {
    fn default() -> Self {
        Self { drain_timeout: Span::seconds(300), trial: false }
    }
}

/// Commands that run around an upgrade, a reconfiguration or a reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Hooks {
    /// Run where skeg runs, before the first node is touched.
    #[serde(skip_serializing_if = "is_default")]
    pub before_roll: Vec<Hook>,
    /// Run where skeg runs, after the last node is back.
    #[serde(skip_serializing_if = "is_default")]
    pub after_roll: Vec<Hook>,
    /// Run on the node.
    #[serde(skip_serializing_if = "is_default")]
    pub before_drain: Vec<Hook>,
    /// Run on the node.
    #[serde(skip_serializing_if = "is_default")]
    pub before_reboot: Vec<Hook>,
    /// Run on the node.
    #[serde(skip_serializing_if = "is_default")]
    pub after_reboot: Vec<Hook>,
    /// Run on the node, once its services are healthy and before it takes pods again.
    #[serde(skip_serializing_if = "is_default")]
    pub after_start: Vec<Hook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hook {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    #[serde(default = "Hook::default_timeout")]
    pub timeout: Span,
}

impl Hook {
    fn default_timeout() -> Span {
        Span::seconds(600)
    }
}
