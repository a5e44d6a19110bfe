//! Node objects: what skeg reads of them, and how it changes its part without touching anyone else's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_kube::{Api, unless};
use skeg_protocol::agent::ADDRESSES_ANNOTATION;
use skeg_render::NodeObject;
use skeg_spec::{Taint, TaintEffect};

pub(crate) const NODES: &str = "/api/v1/nodes";
/// Set in the same write as `unschedulable`, so that a cordon is skeg's exactly when this is there.
const CORDONED: &str = "skeg.dev/cordoned";
/// The labels and taints that skeg set last, so that it knows which to take away.
const MANAGED: &str = "skeg.dev/managed";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<String>,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<String>,
    taints: Vec<Value>,
    pub unschedulable: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    conditions: Vec<Value>,
    pub node_info: NodeInfo,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeInfo {
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub kubelet_version: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Managed {
    labels: Vec<String>,
    taints: Vec<Taint>,
}

/// Reads a version as programs report it: `v1.34.3-eks-1a2b3c`, `v1.33.4+build` or `1.7.24~ds1`.
pub(crate) fn upstream_version(text: &str) -> Option<skeg_spec::Version> {
    text.split(['-', '+', '~']).next()?.parse().ok()
}

fn same_taint(live: &Value, taint: &Taint) -> bool {
    live["key"] == *taint.key && live["effect"] == json!(taint.effect)
}

impl Node {
    pub fn readiness(&self) -> Result<(), String> {
        match self.status.conditions.iter().find(|condition| condition["type"] == "Ready") {
            Some(ready) if ready["status"] == "True" => Ok(()),
            Some(ready) => Err(format!("the Node is not Ready: {}", ready["message"].as_str().unwrap_or_default())),
            None => Err("its kubelet has not reported yet".into()),
        }
    }

    /// Where skeg installs no network plug-in, the lack of one is no fault.
    pub fn readiness_with(&self, plugin: skeg_spec::Plugin) -> Result<(), String> {
        let lacks_only_network =
            |why: &str| why.starts_with("the Node is not Ready: container runtime network not ready");
        self.readiness().or_else(|why| {
            if plugin == skeg_spec::Plugin::None && lacks_only_network(&why) { Ok(()) } else { Err(why) }
        })
    }

    pub fn kubelet_version(&self) -> Option<skeg_spec::Version> {
        upstream_version(&self.status.node_info.kubelet_version)
    }

    pub fn cordoned_by_skeg(&self) -> bool {
        self.metadata.annotations.contains_key(CORDONED)
    }

    pub fn gains_evicting_taint(&self, wanted: &NodeObject) -> bool {
        let is_new = |taint: &&Taint| !self.spec.taints.iter().any(|live| same_taint(live, taint));
        wanted.taints.iter().filter(is_new).any(|taint| taint.effect == TaintEffect::NoExecute)
    }

    /// The merge patch that makes it as wanted, if it is not.
    pub fn patch(&self, wanted: &NodeObject) -> Option<Value> {
        let before: Managed =
            self.metadata.annotations.get(MANAGED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let managed = Managed { labels: wanted.labels.keys().cloned().collect(), taints: wanted.taints.clone() };
        let addresses: Vec<_> = wanted.addresses.iter().map(ToString::to_string).collect();
        let annotations =
            BTreeMap::from([(MANAGED, json!(managed).to_string()), (ADDRESSES_ANNOTATION, addresses.join(","))]);
        let current = annotations.iter().all(|(key, value)| self.metadata.annotations.get(*key) == Some(value))
            && wanted.labels.iter().all(|(key, value)| self.metadata.labels.get(key) == Some(value))
            && wanted.taints.iter().all(|taint| self.spec.taints.iter().any(|live| same_taint(live, taint)))
            && !self.spec.pod_ranges.is_empty();
        if current {
            return None;
        }
        let removed = before.labels.iter().map(|key| (key, None));
        let labels: BTreeMap<_, _> =
            removed.chain(wanted.labels.iter().map(|(key, value)| (key, Some(value)))).collect();
        let is_foreign =
            |live: &&Value| !before.taints.iter().chain(&wanted.taints).any(|taint| same_taint(live, taint));
        let taints: Vec<_> = self
            .spec
            .taints
            .iter()
            .filter(is_foreign)
            .cloned()
            .chain(wanted.taints.iter().map(|taint| json!(taint)))
            .collect();
        // They cannot change, and an adopted Node may have narrower ones.
        let ranges =
            if self.spec.pod_ranges.is_empty() { json!(wanted.pod_ranges) } else { json!(self.spec.pod_ranges) };
        Some(json!({
            "metadata": {"resourceVersion": self.metadata.resource_version, "labels": labels, "annotations": annotations},
            "spec": {"taints": taints, "podCIDR": ranges[0], "podCIDRs": ranges},
        }))
    }
}

/// Reads a Node and writes `patch` of it, again if somebody wrote in between. Returns whether it exists.
async fn edit(api: &Api, name: &str, patch: impl Fn(&Node) -> Option<Value>) -> Result<bool> {
    let path = format!("{NODES}/{name}");
    for _ in 0..50 {
        let Some(node) = api.get::<Node>(&path).await? else { return Ok(false) };
        let Some(patch) = patch(&node) else { return Ok(true) };
        if unless(409, api.merge(&path, &patch).await)?.is_some() {
            return Ok(true);
        }
    }
    anyhow::bail!("the Node `{name}` changes too often to be written")
}

pub(crate) async fn register(api: &Api, name: &str, wanted: &NodeObject) -> Result<()> {
    let mut node = Node::default().patch(wanted).context("an empty Node cannot be as wanted")?;
    (node["apiVersion"], node["kind"], node["metadata"]["name"]) = ("v1".into(), "Node".into(), name.into());
    node["spec"]["providerID"] = json!(wanted.provider_id);
    // kube-proxy sleeps for a second if it finds its Node without an address.
    node["status"]["addresses"] =
        wanted.addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})).collect();
    if unless(409, api.create(NODES, &node).await)?.is_none() {
        edit(api, name, |node| node.patch(wanted)).await?;
    }
    Ok(())
}

/// A node that somebody else cordoned stays theirs to uncordon.
pub(crate) async fn set_cordon(api: &Api, name: &str, cordon: bool) -> Result<()> {
    let patch = |node: &Node| {
        let metadata = json!({"resourceVersion": node.metadata.resource_version, "annotations": {CORDONED: cordon.then_some("true")}});
        let needed = if cordon { !node.spec.unschedulable } else { node.cordoned_by_skeg() };
        needed.then(|| json!({"metadata": metadata, "spec": {"unschedulable": cordon}}))
    };
    edit(api, name, patch).await.map(drop)
}
