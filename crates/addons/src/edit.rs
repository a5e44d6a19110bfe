//! What is changed in an add-on's objects once they are rendered.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use skeg_artifacts::Reference;
use skeg_spec::{Network, ObjectPatch};

use crate::documents::{self, label};
use crate::plugin;

#[derive(Serialize)]
pub(crate) struct Edits {
    pub added: Vec<Value>,
    /// The cluster's, if this add-on is its plug-in.
    pub network: Option<Network>,
    pub patches: Vec<ObjectPatch>,
    /// The catalogue's, and then the user's.
    pub images: [BTreeMap<String, String>; 2],
    /// Takes the place of every image's registry.
    pub repository: Option<String>,
    /// The images that a bundle puts on every node.
    pub bundled: BTreeSet<String>,
}

impl Edits {
    pub fn apply(&self, mut objects: Vec<Value>) -> Result<Vec<Value>> {
        objects.extend(self.added.iter().cloned());
        self.network.iter().try_for_each(|network| plugin::give_ranges(network, &mut objects))?;
        self.patches.iter().try_for_each(|patch| apply_patch(patch, &mut objects))?;
        for (old, new) in self.images.iter().flatten() {
            let found: Vec<_> = objects.iter_mut().flat_map(images).filter(|image| *image == old).collect();
            ensure!(!found.is_empty(), "no container has the image `{old}`");
            found.into_iter().for_each(|image| image.clone_from(new));
        }
        objects.iter_mut().flat_map(containers).try_for_each(|container| self.direct(container))?;
        for object in &mut objects {
            documents::check(object).and_then(|()| documents::normalize(object)).with_context(|| label(object))?;
        }
        Ok(objects)
    }

    /// Points a container at the image repository, and keeps it from asking a registry for a bundled image.
    fn direct(&self, container: &mut Value) -> Result<()> {
        // What is no image's name is a placeholder, which a controller fills.
        let Some(mut name) = image(container).and_then(|image| image.parse::<Reference>().ok()) else { return Ok(()) };
        if let Some(repository) = &self.repository {
            name = name.moved_to(repository)?;
            container["image"] = name.to_string().into();
        }
        let pulls = container["imagePullPolicy"].as_str().map_or(name.is_latest(), |policy| policy == "Always");
        if pulls && self.bundled.contains(&name.to_string()) {
            container["imagePullPolicy"] = "IfNotPresent".into();
        }
        Ok(())
    }
}

fn apply_patch(patch: &ObjectPatch, objects: &mut Vec<Value>) -> Result<()> {
    let is_meant = |object: &Value| {
        object["kind"] == patch.kind && patch.name.as_ref().is_none_or(|name| object["metadata"]["name"] == *name)
    };
    let name = patch.name.as_ref().map_or_else(String::new, |name| format!(" `{name}`"));
    ensure!(objects.iter().any(is_meant), "it has no {}{name} to patch", patch.kind);
    objects.retain(|object| !(patch.omit && is_meant(object)));
    let merge = Value::Object(patch.merge.clone());
    objects.iter_mut().filter(|object| is_meant(object)).for_each(|object| json_patch::merge(object, &merge));
    Ok(())
}

/// All containers, wherever a kind keeps its pods.
fn containers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(containers).collect(),
        Value::Object(entries) => {
            let within = entries.iter_mut().flat_map(|(key, value)| match (key.as_str(), value) {
                ("containers" | "initContainers", Value::Array(list)) => list.iter_mut().collect(),
                (_, value) => containers(value),
            });
            within.collect()
        }
        _ => Vec::new(),
    }
}

pub fn images(value: &mut Value) -> impl Iterator<Item = &mut String> {
    containers(value).into_iter().filter_map(image)
}

fn image(container: &mut Value) -> Option<&mut String> {
    if let Value::String(image) = container.get_mut("image")? { Some(image) } else { None }
}
