//! Deletes what has left the add-ons.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use skeg_kube::{Api, Id, Kinds};
use skeg_spec::Phase;

use super::apply::Wave;
use super::inventory::Inventory;
use super::wanted::{DIGEST, annotation, owner};
use super::{ObjectChange, Verb};

/// Custom resources and their definitions go while the controllers that finalize them still run.
const ORDER: [Wave; 6] =
    [Wave::CustomResources, Wave::Definitions, Wave::Interceptors, Wave::Workloads, Wave::Settings, Wave::Namespaces];
const LASTING_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

#[derive(Default)]
pub(super) struct Pruning {
    pub objects: Vec<Prune>,
    /// The inventories that list too much, each with what it should list. `None` if its add-on has left.
    inventories: BTreeMap<String, Option<Vec<Id>>>,
}

pub(super) struct Prune {
    addon: String,
    pub id: Id,
    /// Whether deleting it takes data along.
    pub holds_data: bool,
    stays: bool,
    digest: Option<String>,
}

pub(super) fn holds_data(id: &Id, object: &Value) -> bool {
    match id.built_in_kind() {
        Some("CustomResourceDefinition" | "Namespace" | "PersistentVolume" | "PersistentVolumeClaim") => true,
        Some("StatefulSet") => object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete",
        _ => false,
    }
}

impl Pruning {
    /// `wanted` has the objects of each add-on in the file.
    pub async fn new(
        api: &Api,
        kinds: &mut Kinds,
        inventories: &BTreeMap<String, Inventory>,
        wanted: BTreeMap<String, Vec<Id>>,
    ) -> Result<Self> {
        let keys: HashSet<_> = wanted.values().flatten().map(Id::key).collect();
        let (mut pruning, mut left) = (Self::default(), Vec::new());
        for (addon, inventory) in inventories {
            let own: HashSet<_> = wanted.get(addon).into_iter().flatten().collect();
            let surplus: Vec<_> = inventory.objects.iter().filter(|id| !own.contains(id)).collect();
            if !surplus.is_empty() || !wanted.contains_key(addon) {
                pruning.inventories.insert(addon.clone(), wanted.get(addon).cloned());
            }
            for id in surplus {
                let id = api.in_served_version(kinds, id.clone()).await?;
                let id = kinds.place(id, "default");
                left.extend((!keys.contains(&id.key())).then_some((addon, id)));
            }
        }
        let live = api.read(kinds, left.iter().map(|(_, id)| id)).await?;
        let is_needed = |id: &Id, object: &Value| match id.built_in_kind() {
            Some("Namespace") => {
                LASTING_NAMESPACES.contains(&&*id.name) || keys.iter().any(|key| key.2 == Some(&id.name))
            }
            Some("CustomResourceDefinition") => {
                keys.iter().any(|key| object["spec"]["group"] == key.0 && object["spec"]["names"]["kind"] == key.1)
            }
            _ => false,
        };
        for (addon, id) in left {
            // An object that no longer says whose it is has been made again by somebody else, or set free.
            let Some(object) = live.get(&id).filter(|object| owner(object) == Some(addon)) else { continue };
            let stays = annotation(object, "helm.sh/resource-policy") == Some("keep") || is_needed(&id, object);
            let (holds_data, digest) = (!stays && holds_data(&id, object), annotation(object, DIGEST).map(Into::into));
            pruning.objects.push(Prune { addon: addon.clone(), id, holds_data, stays, digest });
        }
        Ok(pruning)
    }

    pub fn is_due(&self) -> bool {
        !self.inventories.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = ObjectChange> {
        self.objects.iter().map(|prune| ObjectChange {
            addon: prune.addon.clone(),
            phase: Phase::Late,
            verb: if prune.stays { Verb::Leave } else { Verb::Prune },
            object: prune.id.clone(),
            fields: Vec::new(),
            destroys_data: prune.holds_data,
        })
    }

    pub async fn carry_out(&self, api: &Api, kinds: &Kinds, timeout: Duration) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        for wave in ORDER {
            let prunes: Vec<_> = self.objects.iter().filter(|it| !it.stays && Wave::of(&it.id) == wave).collect();
            // An upgrade may have run since the comparison.
            let live = api.read(kinds, prunes.iter().map(|prune| &prune.id)).await?;
            let is_as_seen = |prune: &&Prune| {
                live.get(&prune.id).is_some_and(|object| {
                    owner(object) == Some(&prune.addon) && annotation(object, DIGEST) == prune.digest.as_deref()
                })
            };
            let ids: Vec<_> = prunes.into_iter().filter(is_as_seen).map(|prune| &prune.id).collect();
            api.remove(kinds, &ids, timeout).await?;
        }
        for (addon, inventory) in Inventory::all(api).await? {
            match self.inventories.get(&addon) {
                Some(Some(objects)) => Inventory { objects: objects.clone(), ..inventory }.write(api, &addon).await?,
                Some(None) => Inventory::delete(api, &addon).await?,
                None => {}
            }
        }
        Ok(())
    }
}
