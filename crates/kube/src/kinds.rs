//! Discovery: where objects of any kind live.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Api;

/// Enough to name objects before there is a server to ask.
const CLUSTER_WIDE: [&str; 21] = [
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "ServiceCIDR",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttributesClass",
];
/// Those with a dot in their name. No custom resource can have a group without one.
const BUILT_IN_GROUPS: [&str; 13] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// Names one object. Every version of its API shows the same object, so the version is no part of its [`Key`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Id {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

/// Group, kind, namespace and name.
pub type Key<'a> = (&'a str, &'a str, Option<&'a str>, &'a str);

impl Id {
    pub fn of(object: &Value) -> Self {
        let (text, metadata) = (|value: &Value| value.as_str().map(String::from), &object["metadata"]);
        let [api_version, kind, name] =
            [&object["apiVersion"], &object["kind"], &metadata["name"]].map(|value| text(value).unwrap_or_default());
        Self { api_version, kind, namespace: text(&metadata["namespace"]), name }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn key(&self) -> Key<'_> {
        (self.group(), &self.kind, self.namespace.as_deref(), &self.name)
    }

    /// Its kind, if Kubernetes itself defines that.
    pub fn built_in_kind(&self) -> Option<&str> {
        (!self.group().contains('.') || BUILT_IN_GROUPS.contains(&self.group())).then_some(&self.kind)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} `{namespace}/{}`", self.kind, self.name),
            None => write!(f, "{} `{}`", self.kind, self.name),
        }
    }
}

#[derive(Clone, Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

/// What is known of some API versions.
#[derive(Clone, Default)]
pub struct Kinds {
    /// By API version.
    served: HashMap<String, Vec<Resource>>,
    /// Whether a kind is namespaced, by group and kind.
    scopes: HashMap<(String, String), bool>,
}

impl Kinds {
    /// Learns the scopes of the kinds that `objects` are about to define.
    pub fn expect<'a>(&mut self, objects: impl IntoIterator<Item = &'a Value>) {
        for definition in objects.into_iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            let spec = &definition["spec"];
            let [group, kind] = [&spec["group"], &spec["names"]["kind"]].map(|text| text.as_str().unwrap_or_default());
            self.scopes.entry((group.into(), kind.into())).or_insert(spec["scope"] != "Cluster");
        }
    }

    /// `id` with a namespace exactly if its kind has one. An unknown kind is taken to.
    pub fn place(&self, id: Id, default_namespace: &str) -> Id {
        let known = self.scopes.get(&(id.group().into(), id.kind.clone())).copied();
        let namespaced = known.unwrap_or_else(|| id.built_in_kind().is_none_or(|kind| !CLUSTER_WIDE.contains(&kind)));
        Id { namespace: namespaced.then(|| id.namespace.clone().unwrap_or_else(|| default_namespace.into())), ..id }
    }

    /// `None` if the server does not serve that kind in that version.
    pub fn collection(&self, id: &Id) -> Option<String> {
        let resource = self.served.get(&id.api_version)?.iter().find(|resource| resource.kind == id.kind)?;
        let namespace = id.namespace.as_deref().filter(|_| resource.namespaced);
        let namespace = namespace.map_or_else(String::new, |name| format!("/namespaces/{}", escape(name)));
        Some(format!("{}{namespace}/{}", root(&id.api_version), resource.name))
    }

    pub fn path(&self, id: &Id) -> Result<String> {
        let unserved = || format!("the cluster has no kind {} in {}", id.kind, id.api_version);
        Ok(format!("{}/{}", self.collection(id).with_context(unserved)?, escape(&id.name)))
    }
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn escape(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
    name.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

impl Api {
    /// Asks about the API versions of those `ids` whose kind is not known to be served.
    pub async fn discover<'a>(&self, kinds: &mut Kinds, ids: impl IntoIterator<Item = &'a Id>) -> Result<()> {
        #[derive(Deserialize)]
        struct List {
            resources: Option<Vec<Resource>>,
        }
        let unknown = ids.into_iter().filter(|id| kinds.collection(id).is_none());
        let versions: BTreeSet<_> = unknown.map(|id| (id.group(), id.api_version.as_str())).collect();
        let lists = try_join_all(versions.iter().map(|&(_, version)| async move {
            self.get::<List>(&root(version)).await.with_context(|| format!("cannot look up the API {version}"))
        }))
        .await?;
        for ((group, version), list) in versions.into_iter().zip(lists) {
            let mut resources = list.and_then(|list| list.resources).unwrap_or_default();
            resources.retain(|resource| !resource.name.contains('/'));
            let scopes = resources.iter().map(|resource| ((group.into(), resource.kind.clone()), resource.namespaced));
            kinds.scopes.extend(scopes);
            kinds.served.insert(version.into(), resources);
        }
        Ok(())
    }

    /// `id` in a version that is served, should its own have been removed.
    pub async fn in_served_version(&self, kinds: &mut Kinds, id: Id) -> Result<Id> {
        if kinds.collection(&id).is_some() || id.group().is_empty() {
            return Ok(id);
        }
        let group: Value = self.get(&format!("/apis/{}", id.group())).await?.unwrap_or_default();
        let versions = group["versions"].as_array().into_iter().flatten().filter_map(|it| it["groupVersion"].as_str());
        let others: Vec<_> = versions.map(|version| Id { api_version: version.into(), ..id.clone() }).collect();
        self.discover(kinds, &others).await?;
        Ok(others.into_iter().find(|other| kinds.collection(other).is_some()).unwrap_or(id))
    }
}
