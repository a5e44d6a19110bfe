//! A local PersistentVolume, and what its state means for its folder.

use serde::Deserialize;
use serde_json::{Value, json};
use skeg_protocol::agent::VOLUME_NODE_LABEL;

use super::{PROVISIONER, VOLUMES, folders};
use crate::api::{Metadata, Mirrored};

/// Keeps the object until its node has seen what is to become of the folder.
pub const FINALIZER: &str = "skeg.dev/local-volume";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Deserialize)]
pub struct PersistentVolume {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    InUse,
    /// The object goes, and the folder stays.
    Retained,
    /// The folder goes, and then the object.
    Discarded,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub node: String,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub fate: Fate,
}

impl Mirrored for PersistentVolume {
    type Summary = Volume;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<Volume> {
        Volume::of(self)
    }
}

impl Volume {
    /// Only for a volume that has the folder this provisioner would give it.
    pub fn of(PersistentVolume { mut metadata, spec, status }: PersistentVolume) -> Option<Self> {
        if metadata.annotations.get(PROVISIONED_BY)? != PROVISIONER
            || !metadata.name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || metadata.name.contains('/')
            || spec["local"]["path"] != folders::path(&metadata.name)
        {
            return None;
        }
        let deleting = metadata.deletion_timestamp.is_some();
        let fate = Fate::of(status["phase"].as_str()?, spec["persistentVolumeReclaimPolicy"].as_str()?, deleting);
        let node = metadata.labels.remove(VOLUME_NODE_LABEL)?;
        let Metadata { name, uid, resource_version: version, finalizers, .. } = metadata;
        Some(Self { name, uid, version, node, deleting, finalizers, fate })
    }

    pub fn path(&self) -> String {
        format!("{VOLUMES}/{}", self.name)
    }

    pub fn reference(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "name": self.name, "uid": self.uid})
    }
}

impl Fate {
    fn of(phase: &str, policy: &str, deleting: bool) -> Self {
        match (phase, policy, deleting) {
            ("Released", "Delete", _) | ("Available" | "Failed", "Delete", true) => Self::Discarded,
            ("Released" | "Available" | "Failed", _, true) => Self::Retained,
            _ => Self::InUse,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_discarded_only_when_unclaimed_and_under_the_delete_policy() {
        let mut discarded = Vec::new();
        for phase in ["Pending", "Available", "Bound", "Released", "Failed", "Unheard of"] {
            for deleting in [false, true] {
                assert_ne!(Fate::of(phase, "Retain", deleting), Fate::Discarded);
                if Fate::of(phase, "Delete", deleting) == Fate::Discarded {
                    discarded.push((phase, deleting));
                }
            }
        }
        assert_eq!(discarded, [("Available", true), ("Released", false), ("Released", true), ("Failed", true)]);
    }

    #[test]
    fn a_volume_leads_to_no_folder_but_its_own() {
        let is_tended = |name: &str, path: &str| {
            let (annotations, labels) = (json!({PROVISIONED_BY: PROVISIONER}), json!({VOLUME_NODE_LABEL: "node"}));
            let object = json!({
                "metadata": {"name": name, "annotations": annotations, "labels": labels},
                "spec": {"local": {"path": path}, "persistentVolumeReclaimPolicy": "Delete"},
                "status": {"phase": "Released"},
            });
            Volume::of(serde_json::from_value(object).unwrap()).is_some()
        };
        assert!(is_tended("pvc-1", "/var/lib/skeg/volumes/pvc-1") && !is_tended("pvc-1", "/etc"));
        assert_eq!(["", "..", "a/../.."].map(|name| is_tended(name, &folders::path(name))), [false; 3]);
    }
}
