//! A management cluster: its inventory of providers, and its kinds.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_kube::{Api, Id, Kinds, unless};

use crate::objects::{CORE, GROUP, INSTALLED, PROVIDER, check_name, check_namespace, id, text};
use crate::{BadInput, Log, Provider, ProviderType, Version, bad_input};

pub(crate) const INVENTORY_API: &str = "clusterctl.cluster.x-k8s.io/v1alpha3";
pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A cluster that runs Cluster API, or is about to.
#[derive(Clone)]
pub struct Management {
    /// Its client.
    pub api: Api,
    /// How long any one wait may take. Default: three minutes.
    pub timeout: Duration,
}

/// An entry of the inventory.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Installed {
    /// Such as `aws`.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: ProviderType,
    /// The release that is installed.
    pub version: Version,
    /// Where its components are.
    pub namespace: String,
}

impl Installed {
    /// See [`ProviderType::label`].
    pub fn label(&self) -> String {
        self.kind.label(&self.name)
    }

    pub(crate) fn at(&self, version: &Version) -> Provider {
        Provider { kind: self.kind, name: self.name.clone(), version: Some(version.clone()) }
    }

    pub(crate) fn object(&self) -> Value {
        let labels = json!({INSTALLED: "", PROVIDER: self.label(), CORE: "inventory"});
        json!({
            "apiVersion": INVENTORY_API,
            "kind": "Provider",
            "metadata": {"name": self.label(), "namespace": self.namespace, "labels": labels},
            "providerName": self.name,
            "type": self.kind,
            "version": self.version,
        })
    }

    fn of(object: &Value) -> Result<Self> {
        Ok(Self {
            name: text(&object["providerName"]).into(),
            kind: ProviderType::deserialize(&object["type"])?,
            version: Version::deserialize(&object["version"])?,
            namespace: text(&object["metadata"]["namespace"]).into(),
        })
    }
}

/// A CustomResourceDefinition, without its schemas.
#[derive(Deserialize)]
pub(crate) struct Definition {
    pub metadata: Metadata,
    spec: DefinitionSpec,
    #[serde(default)]
    pub status: DefinitionStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// Any object, without its content.
#[derive(Deserialize)]
pub(crate) struct Named {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    group: String,
    names: Value,
    versions: Vec<DefinitionVersion>,
}

#[derive(Deserialize)]
struct DefinitionVersion {
    name: String,
    served: bool,
    storage: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DefinitionStatus {
    pub stored_versions: Option<Vec<String>>,
}

impl Definition {
    /// Its kind in the version that needs no conversion webhook, as an [`Id`] without a name.
    pub fn kind(&self) -> Id {
        let DefinitionSpec { group, names, versions } = &self.spec;
        let version = versions.iter().max_by_key(|it| (it.served, it.storage)).map_or("", |version| &version.name);
        id(&format!("{group}/{version}"), text(&names["kind"]), None, "")
    }
}

impl From<Api> for Management {
    fn from(api: Api) -> Self {
        Self { api, timeout: Duration::from_secs(180) }
    }
}

impl Management {
    /// Finds the cluster as kubectl does. Nothing is sent yet.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        skeg_pki::install_tls_provider();
        Api::connect(kubeconfig, context).await.map(Self::from).map_err(bad_input)
    }

    /// `chosen`, or else that of the kubeconfig's context.
    pub(crate) fn namespace<'a>(&'a self, chosen: Option<&'a str>) -> Result<&'a str> {
        let namespace = chosen.unwrap_or(self.api.0.default_namespace());
        check_namespace(namespace).map(|()| namespace)
    }

    /// The inventory, by type and name.
    pub async fn providers(&self) -> Result<Vec<Installed>> {
        let listed = unless(404, self.api.list::<Value>(&format!("/apis/{INVENTORY_API}/providers"), None).await);
        let objects = listed.context("cannot read the inventory of the management cluster")?.unwrap_or_default();
        let read = |object| Installed::of(object).with_context(|| format!("{} is faulty", Id::of(object)));
        let mut providers = objects.iter().map(read).collect::<Result<Vec<_>>>()?;
        providers.sort_by_cached_key(|provider| (provider.kind, provider.name.clone()));
        Ok(providers)
    }

    /// `get kubeconfig`: the admin credentials of a workload cluster, as its control plane provider wrote them.
    pub async fn kubeconfig(&self, namespace: Option<&str>, cluster: &str) -> Result<String> {
        let namespace = self.namespace(namespace)?;
        check_name(cluster)?;
        let secret = id("v1", "Secret", Some(namespace), &format!("{cluster}-kubeconfig"));
        let found = self.api.get::<Value>(&format!("/api/v1/namespaces/{namespace}/secrets/{}", secret.name)).await;
        let absent =
            || BadInput(format!("there is no {secret}: the cluster is not there, or has no control plane yet"));
        let found = found.with_context(|| format!("cannot read {secret}"))?.ok_or_else(absent)?;
        let bytes = found["data"]["value"].as_str().and_then(|value| BASE64_STANDARD.decode(value).ok());
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).with_context(|| format!("{secret} holds no kubeconfig"))
    }

    /// The definitions that providers, and cert-manager, have installed.
    pub(crate) async fn definitions(&self) -> Result<Vec<Definition>> {
        self.api.list_labelled(DEFINITIONS, INSTALLED).await.context("cannot list the CustomResourceDefinitions")
    }

    pub(crate) async fn definition(&self, name: &str) -> Result<Option<Definition>> {
        let found = self.api.get(&format!("{DEFINITIONS}/{name}")).await;
        found.with_context(|| format!("cannot read the CustomResourceDefinition `{name}`"))
    }

    pub(crate) async fn ensure_inventory(&self, log: &Log) -> Result<()> {
        let definition = skeg_addons::objects(include_str!("inventory.yaml"))?;
        match self.definition(text(&definition[0]["metadata"]["name"])).await? {
            Some(_) => Ok(()),
            None => self.install(&definition, log).await,
        }
    }

    /// The objects of the kind, and in the namespace, of `like`. A kind that is not served has none.
    pub(crate) async fn all<T: DeserializeOwned>(&self, kinds: &Kinds, like: &Id, labels: &str) -> Result<Vec<T>> {
        let Some(collection) = kinds.collection(like) else { return Ok(Vec::new()) };
        let listed = unless(404, self.api.list_labelled(&collection, labels).await);
        listed
            .map(Option::unwrap_or_default)
            .map_err(|error| anyhow!("cannot list {collection}: {}", skeg_kube::reason(&error)))
    }

    /// An object's [`Id`] in the version of its group that the server prefers.
    pub(crate) async fn locate(&self, kinds: &mut Kinds, group: &str, like: Id) -> Result<Id> {
        let api_version = if group.is_empty() { "v1".into() } else { format!("{group}/") };
        let found = self.api.in_served_version(kinds, Id { api_version, ..like }).await?;
        if !found.api_version.ends_with('/') {
            self.api.discover(kinds, [&found]).await?;
        }
        Ok(found)
    }

    /// `None` also where its kind is not served.
    pub(crate) async fn find(&self, kinds: &mut Kinds, group: &str, like: Id) -> Result<Option<Value>> {
        let located = self.locate(kinds, group, like).await?;
        Ok(self.api.read(kinds, [&located]).await?.remove(&located))
    }

    /// The Clusters of every namespace.
    pub(crate) async fn clusters<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let mut kinds = Kinds::default();
        let like = self.locate(&mut kinds, GROUP, id("", "Cluster", None, "")).await?;
        self.all(&kinds, &like, "").await
    }
}
