//! A control plane that runs as pods of another cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Arch, Cluster, Spec, TaintEffect, is_default};

/// How many minors a kubelet may be behind the API servers.
pub const KUBELET_SKEW: u32 = 3;
pub const ARCH_LABEL: &str = "kubernetes.io/arch";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Hosted {
    /// The management cluster. Default: the one in which skeg itself runs.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub kubeconfig: Option<PathBuf>,
    /// Default: the kubeconfig's current one.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// skeg makes it, and deletes it with the cluster. Default: `skeg-NAME`.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Where the pods' image is pushed, as `HOST/PATH`. A management cluster in skeg's state needs none.
    #[serde(skip_serializing_if = "is_default")]
    pub registry: Option<String>,
    /// An AWS credentials file, whose `default` profile the pods use for the bucket in `backups.to`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub backup_credentials_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub publish: Publish,
    pub storage: Storage,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: HostedResources,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
}

/// How people and workers reach the API and the tunnel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Publish {
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub service_type: ServiceType,
    /// A name or address that leads to the Service. Default: a management node's, or the load balancer's.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<String>,
    /// Default: a free node port, or 6443 on a load balancer.
    #[serde(skip_serializing_if = "is_default")]
    pub api_port: Option<u16>,
    /// Default: a free node port, or 8132 on a load balancer.
    #[serde(skip_serializing_if = "is_default")]
    pub tunnel_port: Option<u16>,
    /// For the Service.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    NodePort,
    LoadBalancer,
}

/// The volume of each etcd member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// Default: the management cluster's.
    #[serde(skip_serializing_if = "is_default")]
    pub class: Option<String>,
    pub size: String,
}

impl Default for Storage {
    fn default() -> Self {
        Self { class: None, size: "8Gi".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HostedResources {
    #[serde(skip_serializing_if = "is_default")]
    pub etcd: Option<Resources>,
    #[serde(skip_serializing_if = "is_default")]
    pub api_server: Option<Resources>,
    #[serde(skip_serializing_if = "is_default")]
    pub controller_manager: Option<Resources>,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler: Option<Resources>,
}

/// As in a container. It replaces skeg's own requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    #[serde(skip_serializing_if = "is_default")]
    pub requests: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: BTreeMap<String, String>,
}

/// As in a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Toleration {
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub operator: TolerationOperator,
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub effect: Option<TaintEffect>,
    #[serde(skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    #[default]
    Equal,
    Exists,
}

impl Hosted {
    /// Of the management nodes that run the pods.
    pub fn arch(&self) -> Arch {
        let selected = |arch: &Arch| self.node_selector.get(ARCH_LABEL) == Some(&arch.to_string());
        [Arch::Amd64, Arch::Arm64].into_iter().find(selected).unwrap_or(Arch::NATIVE)
    }
}

impl Spec {
    pub fn is_hosted(&self) -> bool {
        self.control_plane.hosted.is_some()
    }

    /// How many pods the control plane is to have.
    pub fn hosted_replicas(&self) -> u32 {
        if self.is_hosted() { self.control_plane.replicas.unwrap_or(1) } else { 0 }
    }
}

impl Cluster {
    /// The namespace of its hosted control plane. Two dashes keep `a-b` in `c` apart from `b` in `c-a`.
    pub fn hosted_namespace(&self) -> String {
        let given = self.spec.control_plane.hosted.as_ref().and_then(|hosted| hosted.namespace.clone());
        given.unwrap_or_else(|| match &self.metadata.namespace {
            Some(namespace) => format!("skeg-{namespace}--{}", self.metadata.name),
            None => format!("skeg-{}", self.metadata.name),
        })
    }
}
