//! What is changed in an add-on's objects once they are rendered.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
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
        for object in &mut objects {
            documents::check(object).and_then(|()| documents::normalize(object)).with_context(|| label(object))?;
        }
        Ok(objects)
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

/// The images of all containers, wherever a kind keeps its pods.
pub(crate) fn images(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(images).collect(),
        Value::Object(entries) => {
            let within = entries.iter_mut().flat_map(|(key, value)| match (key.as_str(), value) {
                ("containers" | "initContainers", Value::Array(list)) => list.iter_mut().filter_map(image).collect(),
                (_, value) => images(value),
            });
            within.collect()
        }
        _ => Vec::new(),
    }
}

fn image(container: &mut Value) -> Option<&mut String> {
    if let Value::String(image) = container.get_mut("image")? { Some(image) } else { None }
}
