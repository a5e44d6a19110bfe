//! EKS, AKS and GKE as the cluster-scoped objects of Crossplane's 2.x providers.
//!
//! Objects refer to each other by name. A part's name is `CLUSTER.PART`, which no other cluster's name can make.

mod aks;
mod eks;
mod gke;
mod progress;

use serde_json::{Value, json};
use skeg_spec::{Cloud, Cluster, Taint, TaintEffect, WorkerPool};

pub use eks::subnets;
pub use progress::{obstacles, refused_change};

/// The key of the kubeconfig in its Secret.
pub const KUBECONFIG_KEY: &str = "kubeconfig";
const POOL_KINDS: [&str; 3] = ["NodeGroup", "KubernetesClusterNodePool", "NodePool"];

/// A managed cluster.
#[derive(Clone, Copy)]
pub struct Managed<'a> {
    cluster: &'a Cluster,
    pub cloud: Cloud<'a>,
}

/// Whether objects of this kind are groups of nodes.
pub fn is_pool(kind: &str) -> bool {
    POOL_KINDS.contains(&kind)
}

/// Whether objects of this kind are the cloud's cluster itself.
pub fn is_root(kind: &str) -> bool {
    ["Cluster", "KubernetesCluster"].contains(&kind)
}

impl<'a> Managed<'a> {
    pub fn of(cluster: &'a Cluster) -> Option<Self> {
        Some(Self { cluster, cloud: cluster.spec.provider.cloud()? })
    }

    /// In the order in which they get ready.
    pub fn objects(&self) -> Vec<Value> {
        match self.cloud {
            Cloud::Eks(settings) => eks::objects(self, settings),
            Cloud::Aks(settings) => aks::objects(self, settings),
            Cloud::Gke(settings) => gke::objects(self, settings),
        }
    }

    /// The namespace and name of the Secret into which Crossplane writes the kubeconfig.
    pub fn secret(&self) -> (&'a str, String) {
        let namespace = self.cluster.metadata.namespace.as_deref().unwrap_or("crossplane-system");
        (namespace, format!("{}-kubeconfig", self.name()))
    }

    fn name(&self) -> &'a str {
        &self.cluster.metadata.name
    }

    fn part(&self, part: &str) -> String {
        format!("{}.{part}", self.name())
    }

    fn version(&self) -> Option<String> {
        self.cluster.spec.version.map(|version| version.to_string())
    }

    /// `api` is `SERVICE.CLOUD/VERSION`.
    fn object(&self, api: &str, kind: &str, name: &str, mut settings: Value) -> Value {
        drop_empty(&mut settings);
        let account = self.cloud.crossplane().provider_config.as_deref().unwrap_or("default");
        json!({
            "apiVersion": api.replace('/', ".upbound.io/"),
            "kind": kind,
            "metadata": {"name": name, "labels": {"skeg.dev/cluster": self.name()}},
            "spec": {"forProvider": settings, "providerConfigRef": {"name": account}},
        })
    }

    /// In the cloud it has the pool's own name.
    fn pool(&self, api: &str, kind: &str, pool: &WorkerPool, settings: Value) -> Value {
        let mut object = self.object(api, kind, &self.part(&pool.name), settings);
        object["metadata"]["annotations"] = json!({"crossplane.io/external-name": pool.name});
        object
    }

    fn with_kubeconfig(&self, mut object: Value) -> Value {
        let (namespace, name) = self.secret();
        object["spec"]["writeConnectionSecretToRef"] = json!({"namespace": namespace, "name": name});
        object
    }
}

/// What the file leaves out is left to the cloud.
fn drop_empty(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        Value::Object(fields) => {
            fields.values_mut().for_each(drop_empty);
            fields.retain(|_, field| ![Value::Null, json!([]), json!({})].contains(field));
        }
        _ => {}
    }
}

/// As both Amazon and Google spell them.
fn taints(pool: &WorkerPool) -> Vec<Value> {
    let taint = |Taint { key, value, effect }: &Taint| {
        let effect = match effect {
            TaintEffect::NoSchedule => "NO_SCHEDULE",
            TaintEffect::PreferNoSchedule => "PREFER_NO_SCHEDULE",
            TaintEffect::NoExecute => "NO_EXECUTE",
        };
        json!({"key": key, "value": value.as_deref().unwrap_or_default(), "effect": effect})
    };
    pool.taints.iter().map(taint).collect()
}
