//! A cluster file as the repository holds it.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_render::managed::Managed;
use skeg_spec::Cluster;

use crate::{flux, refuse};

/// With its namespace, and without what has a meaning on this machine only.
pub fn portable(given: &Cluster) -> Result<Cluster> {
    let (mut cluster, name) = (given.clone(), &given.metadata.name);
    cluster.metadata.namespace = Some(flux::namespace(given).into());
    if let Some(crossplane) = cluster.spec.provider.crossplane_mut() {
        (crossplane.kubeconfig, crossplane.context) = (None, None);
        return Ok(cluster);
    }
    if cluster.spec.provider.name() == "local" && !cluster.spec.is_hosted() {
        refuse!("`{name}` is a local cluster, which no management cluster can make; give it a `provider`");
    }
    if holds_secret(&json!(cluster.spec.addons)) {
        refuse!("an add-on of `{name}` holds a Secret; commit that with `skeg fleet secret`");
    }
    Ok(cluster)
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
