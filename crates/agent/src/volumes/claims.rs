//! Making a volume for each claim that waits for one. Its name follows from the claim, so control planes may race.

use anyhow::{Context, Result};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use skeg_protocol::agent::VOLUME_NODE_LABEL;

use super::volume::{FINALIZER, PROVISIONED_BY};
use super::{PROVISIONER, VOLUMES, folders, report};
use crate::api::{Api, Metadata, Mirrored};

const WANTED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Clone, PartialEq, Deserialize)]
pub struct Claim {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
}

impl Mirrored for Claim {
    type Summary = Self;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<Self> {
        let waiting = self.spec["volumeName"].is_null() && self.metadata.deletion_timestamp.is_none();
        (waiting && self.metadata.annotations.get(WANTED_PROVISIONER)? == PROVISIONER).then_some(self)
    }
}

impl Claim {
    pub async fn provision(&self, api: &Api) -> Result<()> {
        let Some(class_name) = self.spec["storageClassName"].as_str().filter(|name| !name.is_empty()) else {
            return Ok(());
        };
        // Whoever wrote the claim can have written its annotations too, so the class decides.
        let class: Option<Value> = api.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{class_name}")).await?;
        let class = class.with_context(|| format!("claim {} has no storage class {class_name}", self.metadata.name))?;
        if class["provisioner"] != PROVISIONER {
            return Ok(());
        }
        match self.node() {
            Ok(node) => api.write(Method::POST, VOLUMES, &self.volume(node, &class)).await,
            Err(refusal) => report(api, self.reference(), "Warning", "ProvisioningFailed", refusal).await,
        }
    }

    /// The node for the folder, or why a folder will not do.
    fn node(&self) -> Result<&str, &'static str> {
        let mut modes = self.spec["accessModes"].as_array().into_iter().flatten();
        if self.spec["volumeMode"] == "Block" {
            Err("a local volume is a folder: volumeMode Block is not supported")
        } else if modes.any(|mode| mode != "ReadWriteOnce" && mode != "ReadWriteOncePod") {
            Err("a local volume is on one node: use the access mode ReadWriteOnce or ReadWriteOncePod")
        } else if !self.spec["dataSource"].is_null() || !self.spec["dataSourceRef"].is_null() {
            Err("a local volume starts empty: a data source is not supported")
        } else if !self.spec["selector"].is_null() {
            Err("a claim with a selector binds only to an existing volume")
        } else {
            let node = self.metadata.annotations.get(SELECTED_NODE).map(String::as_str);
            node.ok_or("no node is selected: the storage class needs volumeBindingMode WaitForFirstConsumer")
        }
    }

    fn reference(&self) -> Value {
        let Metadata { name, namespace, uid, .. } = &self.metadata;
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid})
    }

    fn volume(&self, node: &str, class: &Value) -> Value {
        let name = format!("pvc-{}", self.metadata.uid);
        let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        json!({
            "metadata": {
                "name": name,
                "labels": {VOLUME_NODE_LABEL: node},
                "annotations": {PROVISIONED_BY: PROVISIONER},
                "finalizers": [FINALIZER],
            },
            "spec": {
                "local": {"path": folders::path(&name)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
                "claimRef": self.reference(),
                "capacity": {"storage": self.spec["resources"]["requests"]["storage"]},
                "accessModes": self.spec["accessModes"],
                "storageClassName": class["metadata"]["name"],
                "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
                "mountOptions": class["mountOptions"],
            },
        })
    }
}
