//! One object of a move, and what ties it to others.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use skeg_kube::Id;

use crate::objects::{CLUSTER_NAME, GROUP, class_of, group_of, is, is_cluster, items, text};

pub(super) const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
pub(super) const MOVE_HIERARCHY: &str = "clusterctl.cluster.x-k8s.io/move-hierarchy";
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
/// The endings of the Secrets that belong to the cluster whose name they start with.
const PURPOSES: [&str; 6] = ["-kubeconfig", "-ca", "-apiserver-etcd-client", "-etcd", "-sa", "-proxy"];

/// What an object brings into a move by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Selects {
    #[default]
    Nothing,
    Itself,
    Hierarchy,
}

pub(super) struct Node {
    pub id: Id,
    pub uid: String,
    pub owners: Vec<Owner>,
    /// The name of the Cluster that it belongs to without saying so in an owner reference.
    pub cluster: Option<String>,
    /// The name of the Cluster that its label claims it for.
    pub claimed_for: Option<String>,
    pub references: Vec<Reference>,
    pub selects: Selects,
    /// Whether it was read only because something refers into its namespace.
    pub is_outside: bool,
    pub blocks_move: bool,
    pub is_deleting: bool,
    /// Of its [`essence`] and its owners.
    pub digest: u64,
    /// As text it takes a tenth of the memory of a tree.
    content: Box<RawValue>,
}

pub(super) struct Owner {
    pub id: Id,
    pub uid: String,
    pub controls: bool,
}

/// Another object, as a spec names it.
pub(super) struct Reference {
    pub group: Option<String>,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl Selects {
    pub fn by_labels(has: impl Fn(&str) -> bool) -> Self {
        let labelled = [(MOVE_HIERARCHY, Self::Hierarchy), (MOVE, Self::Itself)];
        labelled.into_iter().find(|(label, _)| has(label)).map_or(Self::Nothing, |(_, selects)| selects)
    }
}

impl Node {
    /// `of_kind` is what the labels of its definition select.
    pub fn new(object: &Value, of_kind: Selects, is_outside: bool) -> Result<Self> {
        let (id, metadata) = (Id::of(object), &object["metadata"]);
        let owners = items(&metadata["ownerReferences"]).iter().map(|owner| Owner {
            id: crate::objects::id(text(&owner["apiVersion"]), text(&owner["kind"]), None, text(&owner["name"])),
            uid: text(&owner["uid"]).into(),
            controls: owner["controller"] == true,
        });
        let owners: Vec<_> = owners.collect();
        let cluster = match id.built_in_kind() {
            Some("Secret") if owners.is_empty() => PURPOSES.iter().find_map(|purpose| id.name.strip_suffix(purpose)),
            None if is(&id, "ClusterResourceSetBinding") => object["spec"]["clusterName"].as_str(),
            _ => None,
        };
        let mut references = Vec::new();
        find_references("", &object["spec"], &mut references);
        references.extend(class_of(object).filter(|_| is_cluster(&id)).map(|(namespace, name)| Reference {
            group: Some(GROUP.into()),
            kind: "ClusterClass".into(),
            namespace: Some(namespace.into()),
            name: name.into(),
        }));
        let selects = match ["Cluster", "ClusterClass", "ClusterResourceSet"].iter().any(|kind| is(&id, kind)) {
            _ if is_outside => Selects::Nothing,
            true => Selects::Hierarchy,
            false => of_kind.max(Selects::by_labels(|label| metadata["labels"][label].is_string())),
        };
        let mut hasher = DefaultHasher::new();
        (essence(object), &metadata["ownerReferences"]).hash(&mut hasher);
        Ok(Self {
            uid: text(&metadata["uid"]).into(),
            owners,
            cluster: cluster.map(Into::into),
            claimed_for: id.built_in_kind().and(metadata["labels"][CLUSTER_NAME].as_str()).map(Into::into),
            references,
            selects,
            is_outside,
            blocks_move: blocks_move(object),
            is_deleting: metadata["deletionTimestamp"].is_string(),
            digest: hasher.finish(),
            content: to_raw_value(object)?,
            id,
        })
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(self.content.get()).expect("it was written from a value")
    }

    pub fn can_pause(&self) -> bool {
        super::pause::applies_to(&self.id)
    }
}

pub(super) fn blocks_move(object: &Value) -> bool {
    object["metadata"]["annotations"][BLOCK_MOVE].is_string()
}

/// What an object is for: all but its status and the server's bookkeeping.
pub(super) fn essence(object: &Value) -> Value {
    let metadata = json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    let fields = object.as_object().into_iter().flatten();
    let own = fields.filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
    own.map(|(key, value)| (key.clone(), value.clone())).chain([("metadata".into(), metadata)]).collect()
}

/// Providers name other objects in many ways, so this goes by the names of fields. A guess that names nothing is harmless.
fn find_references(key: &str, value: &Value, found: &mut Vec<Reference>) {
    let implied = || {
        let key = key.to_ascii_lowercase();
        let words =
            [("secret", "Secret"), ("credential", "Secret"), ("identityref", "Secret"), ("configmap", "ConfigMap")];
        words.into_iter().find(|(word, _)| key.contains(word)).map(|(_, kind)| kind)
    };
    match value {
        Value::Array(values) => values.iter().for_each(|value| find_references(key, value, found)),
        Value::String(name) => found.extend(implied().map(|kind| Reference {
            group: Some(String::new()),
            kind: kind.into(),
            namespace: None,
            name: name.clone(),
        })),
        Value::Object(fields) => {
            if let (Some(name), Some(kind)) = (value["name"].as_str(), value["kind"].as_str().or_else(implied)) {
                let namespace =
                    value["namespace"].as_str().filter(|name| skeg_spec::is_dns_label(name)).map(Into::into);
                found.push(Reference {
                    group: group_of(value).map(Into::into),
                    kind: kind.into(),
                    namespace,
                    name: name.into(),
                });
            }
            fields.iter().for_each(|(key, value)| find_references(key, value, found));
        }
        _ => {}
    }
}
