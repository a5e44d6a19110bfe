//! What etcd and the API say of the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_kube::Api;
use skeg_plan::EtcdMember;
use skeg_render::Member;

use crate::control_plane::ControlPlane;
use crate::node_object::{NODES, Node};

pub(crate) struct ClusterView {
    pub etcd: Option<Vec<EtcdMember>>,
    /// `None` if no API server is ready.
    pub nodes: Option<BTreeMap<String, Node>>,
}

impl ClusterView {
    pub(super) async fn read(
        control_plane: &Arc<ControlPlane>,
        members: &[Member],
        healthy_etcd: &[&str],
        patience: Duration,
    ) -> (Self, Option<anyhow::Error>) {
        let nodes = async {
            if !control_plane.serves() {
                return anyhow::Ok(None);
            }
            let listed = tokio::time::timeout(patience, control_plane.api().list(NODES, None)).await;
            let nodes: Vec<Node> = listed.context("no answer").flatten().context("cannot list the Nodes")?;
            Ok(Some(nodes.into_iter().map(|node| (node.metadata.name.clone(), node)).collect()))
        };
        let (etcd, nodes) = tokio::join!(control_plane.etcd_view(members, healthy_etcd), nodes);
        let (nodes, error) = nodes.map_or_else(|error| (None, Some(error)), |nodes| (nodes, None));
        (Self { etcd: etcd.ok(), nodes }, error)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.as_ref()?.get(name)
    }
}

/// The claims whose data lives on one node's disk, by node.
pub(super) async fn local_volumes(api: &Api, needed: bool) -> Result<BTreeMap<String, Vec<String>>> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    let volumes: Vec<Value> = if needed { api.list("/api/v1/persistentvolumes", None).await? } else { Vec::new() };
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    for volume in volumes {
        let (spec, claim) = (&volume["spec"], &volume["spec"]["claimRef"]);
        let is_kept = volume["status"]["phase"] == "Bound"
            || (claim.is_object() && spec["persistentVolumeReclaimPolicy"] == "Retain");
        if !is_kept || !(spec["local"].is_object() || spec["hostPath"].is_object()) {
            continue;
        }
        let terms = items(&spec["nodeAffinity"]["required"]["nodeSelectorTerms"]);
        let rules =
            terms.iter().flat_map(|term| [items(&term["matchExpressions"]), items(&term["matchFields"])].concat());
        let name = |field: &str| claim[field].as_str().unwrap_or_default();
        for node in rules.filter(|rule| rule["operator"] == "In").flat_map(|rule| items(&rule["values"])) {
            claims.entry(node.as_str().unwrap_or_default().to_owned()).or_default().push(format!(
                "`{}/{}`",
                name("namespace"),
                name("name")
            ));
        }
    }
    Ok(claims)
}
