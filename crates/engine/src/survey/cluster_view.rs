//! What etcd and the API say of the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_kube::{Api, items};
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
    Ok(pinned_claims(&if needed { api.list("/api/v1/persistentvolumes", None).await? } else { Vec::new() }))
}

/// By each value of their volumes' affinity. A driver for local disks names the node there, under a key of its own.
fn pinned_claims(volumes: &[Value]) -> BTreeMap<String, Vec<String>> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for volume in volumes {
        let (spec, claim) = (&volume["spec"], &volume["spec"]["claimRef"]);
        let is_kept = volume["status"]["phase"] == "Bound"
            || (claim.is_object() && spec["persistentVolumeReclaimPolicy"] == "Retain");
        let terms = items(&spec["nodeAffinity"]["required"]["nodeSelectorTerms"]).filter(|_| is_kept);
        let rules = terms.flat_map(|term| items(&term["matchExpressions"]).chain(items(&term["matchFields"])));
        let places = rules.filter(|rule| rule["operator"] == "In").flat_map(|rule| items(&rule["values"]));
        let [namespace, name] = ["namespace", "name"].map(|field| claim[field].as_str().unwrap_or_default());
        for node in places.filter_map(Value::as_str) {
            claims.entry(node.to_owned()).or_default().push(format!("`{namespace}/{name}`"));
        }
    }
    claims
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_of_any_driver_holds_the_node_that_it_is_pinned_to_while_it_is_bound() {
        let volume = |node: &str, phase: &str| {
            let rule = json!({"key": "topology.topolvm.io/node", "operator": "In", "values": [node]});
            let spec = json!({
                "csi": {"driver": "topolvm.io"},
                "claimRef": {"namespace": "shop", "name": "orders"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
            });
            json!({"spec": spec, "status": {"phase": phase}})
        };
        let claims = pinned_claims(&[volume("one", "Bound"), volume("two", "Released")]);
        assert_eq!(json!(claims), json!({"one": ["`shop/orders`"]}));
    }
}
