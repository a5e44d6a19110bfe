//! A cluster file as the repository holds it.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_controller::Key;
use skeg_render::managed::Managed;
use skeg_spec::Cluster;

use crate::{flux, refuse};

/// What is committed for a cluster.
pub struct Declaration {
    /// With its namespace, and with no path of this machine.
    pub cluster: Cluster,
    pub objects: Vec<Value>,
    /// A Secret with the files that the cluster's file names.
    pub files: Option<Value>,
}

pub fn declare(given: &Cluster) -> Result<Declaration> {
    let (mut cluster, name) = (given.clone(), &given.metadata.name);
    if name == "kustomization" {
        refuse!(
            "Flux would take the entry of a cluster named `{name}` for the list of all entries; choose another name"
        );
    }
    cluster.metadata.namespace = Some(flux::namespace(given).into());
    if let Some(crossplane) = cluster.spec.provider.crossplane_mut() {
        (crossplane.kubeconfig, crossplane.context) = (None, None);
        return Ok(Declaration { objects: objects(&cluster), cluster, files: None });
    }
    if holds_secret(&json!(cluster.spec.addons)) {
        refuse!("an add-on of `{name}` holds a Secret; commit that with `skeg fleet secret`");
    }
    let key = Key { namespace: flux::namespace(given).into(), name: name.clone() };
    let declared = skeg_controller::declare(&key, given).with_context(|| format!("cannot commit `{name}`"))?;
    cluster.spec = serde_json::from_value(declared.as_file)?;
    let has_files = declared.secret["data"].as_object().is_some_and(|files| !files.is_empty());
    Ok(Declaration { cluster, objects: vec![declared.resource], files: has_files.then_some(declared.secret) })
}

fn holds_secret(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            let documents = skeg_addons::parse(text).unwrap_or_default();
            documents.iter().any(|document| document.is_object() && holds_secret(document))
        }
        Value::Array(items) => items.iter().any(holds_secret),
        Value::Object(fields) => {
            let has_values = fields.contains_key("data") || fields.contains_key("stringData");
            (value["kind"] == "Secret" && has_values) || fields.values().any(holds_secret)
        }
        _ => false,
    }
}

/// What the management cluster gets for it.
pub fn objects(cluster: &Cluster) -> Vec<Value> {
    Managed::of(cluster).map_or_else(|| vec![json!(cluster)], |managed| managed.objects())
}
