//! A cluster file as the repository holds it.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use skeg_render::managed::Managed;
use skeg_spec::{Cluster, Spec};

use crate::{bad_input, flux, refuse};

/// Of a Secret's values.
const MOST_BYTES: usize = 900 << 10;
/// Folders, programs, and files that name others or hold more than this cluster needs.
const STAYS_HERE: [&str; 7] =
    ["bundle", "configFile", "hostPath", "kubeconfig", "kustomize", "nodeBinaries", "template"];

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
    cluster.metadata.namespace = Some(flux::namespace(given).into());
    if let Some(crossplane) = cluster.spec.provider.crossplane_mut() {
        (crossplane.kubeconfig, crossplane.context) = (None, None);
        return Ok(Declaration { objects: objects(&cluster), cluster, files: None });
    }
    if cluster.spec.provider.ssh.is_none() && !cluster.spec.is_hosted() {
        refuse!("no management cluster makes `{name}`, whose provider is `{}`", cluster.spec.provider.name());
    }
    if holds_secret(&json!(cluster.spec.addons)) {
        refuse!("an add-on of `{name}` holds a Secret; commit that with `skeg fleet secret`");
    }
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let (mut resource, mut plain) = (json!(cluster), json!(cluster.spec));
    let mut files = Files { secret: format!("{name}-files"), data: Map::new(), room: MOST_BYTES };
    let referring = files.refer(generator.into_root_schema_for::<Spec>().as_value(), &mut plain, &mut resource["spec"]);
    referring.with_context(|| format!("cannot commit `{name}`")).map_err(bad_input)?;
    cluster.spec = serde_json::from_value(plain)?;
    let metadata = json!({"name": files.secret, "namespace": flux::namespace(given)});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": files.data});
    Ok(Declaration { cluster, objects: vec![resource], files: (!files.data.is_empty()).then_some(secret) })
}

struct Files {
    secret: String,
    data: Map<String, Value>,
    room: usize,
}

impl Files {
    /// Reads each file that is named. `plain` gets its key in the Secret, and `resource` a `…SecretRef`.
    fn refer(&mut self, schema: &Value, plain: &mut Value, resource: &mut Value) -> Result<()> {
        match (plain, resource) {
            (Value::Array(plain), Value::Array(resource)) => {
                plain.iter_mut().zip(resource).try_for_each(|(plain, item)| self.refer(&schema["items"], plain, item))
            }
            (Value::Object(plain), Value::Object(resource)) => plain.iter_mut().try_for_each(|(name, value)| {
                let field = &schema["properties"][name];
                if field["format"] != "path" {
                    return self.refer(field, value, &mut resource[name]);
                }
                anyhow::ensure!(!STAYS_HERE.contains(&name.as_str()), "a Cluster resource in Git takes no `{name}`");
                resource.remove(name);
                resource.insert(format!("{name}SecretRef"), self.take(name, value)?);
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    fn take(&mut self, field: &str, paths: &mut Value) -> Result<Value> {
        match paths {
            Value::Array(paths) => paths.iter_mut().map(|path| self.take(field, path)).collect(),
            Value::Object(paths) => {
                paths.iter_mut().map(|(name, path)| Ok((name.clone(), self.take(field, path)?))).collect()
            }
            path => {
                let (file, mut content) = (path.as_str().unwrap_or_default(), Vec::new());
                let read = File::open(file).and_then(|file| file.take(self.room as u64 + 1).read_to_end(&mut content));
                read.with_context(|| format!("cannot read {file}"))?;
                let content_length = content.len();
                let content = json!(BASE64_STANDARD.encode(content));
                let known = self.data.iter().find(|(_, other)| **other == content).map(|(key, _)| key.clone());
                if known.is_none() {
                    let room = self.room.checked_sub(content_length);
                    self.room = room.with_context(|| format!("with {file}, its files do not fit into a Secret"))?;
                }
                let key = known.unwrap_or_else(|| format!("{field}-{}", self.data.len() + 1));
                self.data.insert(key.clone(), content);
                *path = json!(key);
                Ok(json!({"name": self.secret, "key": key}))
            }
        }
    }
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
