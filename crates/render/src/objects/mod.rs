//! The objects that skeg keeps in every cluster.

mod coredns;
mod first_dns;

use anyhow::Result;
use serde_json::{Value, json};

pub use coredns::{DNS_NODE_LABEL, PORT as DNS_PORT, coredns, dns_nodes};
pub use first_dns::first_dns_pods;

use crate::control_plane::{ADMIN_GROUP, KUBELET_CLIENT};
use crate::kubelet::KUBE_PROXY_GROUP;

/// What components need before they can work.
pub fn access() -> Result<Vec<Value>> {
    let mut objects = vec![
        binding("skeg:admins", "cluster-admin", json!({"kind": "Group", "name": ADMIN_GROUP})),
        binding("skeg:kube-proxies", "system:node-proxier", json!({"kind": "Group", "name": KUBE_PROXY_GROUP})),
        binding("skeg:api-servers", "system:kubelet-api-admin", json!({"kind": "User", "name": KUBELET_CLIENT})),
    ];
    objects.extend(serde_saphyr::from_multiple::<Value>(include_str!("agent.yaml"))?);
    Ok(objects)
}

fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}
