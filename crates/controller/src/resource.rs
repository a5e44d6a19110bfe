//! A Cluster resource, and what the controller says of it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_engine::BadInput;
use skeg_kube::{Api, unless};
use skeg_state::{Entry, Location, Shelf, Store};

use crate::refuse;

const ALL: &str = "/apis/skeg.dev/v1alpha1/clusters";
const FINALIZER: &str = "skeg.dev/cluster";
const MOST_RACES: usize = 10;
/// What the annotations that steer the controller begin with.
pub const PREFIX: &str = "skeg.dev/";
const PAUSED: &str = "skeg.dev/paused";
const DELETION_POLICY: &str = "skeg.dev/deletion-policy";
const NO_REPAIR: &str = "skeg.dev/no-repair";
/// Asks for a trial of a cluster that is arriving. Its value comes back in the status.
pub const TRIAL: &str = "skeg.dev/trial";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Deserialize)]
pub struct Resource {
    pub metadata: Metadata,
    #[serde(default = "no_spec")]
    pub spec: Value,
    #[serde(default)]
    pub status: Status,
}

fn no_spec() -> Value {
    json!({})
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    /// The last generation that was made so in full.
    pub applied_generation: i64,
    pub conditions: Vec<Condition>,
    pub provider: Option<String>,
    pub version: Option<String>,
    pub control_planes: u32,
    pub workers: u32,
    pub endpoint: Option<String>,
    pub trial: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

/// The reasons of the condition `Ready`, which is true for the first alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Ready,
    Reconciling,
    /// For a cloud.
    Waiting,
    Paused,
    NeedsRepair,
    Deleting,
    Moving,
    Refused,
    Failed,
}

/// How long a resource is to be left alone.
pub enum Pause {
    Indefinite,
    Until(Timestamp),
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
        match skeg_spec::is_dns_label(namespace) && skeg_spec::is_dns_label(name) {
            true => Ok(Self { namespace: namespace.into(), name: name.into() }),
            false => Err(format!("{text:?} is not NAME or NAMESPACE/NAME")),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Key {
    pub(crate) fn collection(&self) -> String {
        format!("/apis/skeg.dev/v1alpha1/namespaces/{}/clusters", self.namespace)
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }

    pub(crate) fn location(&self, api: &Api) -> Location {
        Location::Management(Shelf { api: api.clone(), namespace: self.namespace.clone() })
    }

    pub(crate) async fn get(&self, api: &Api) -> Result<Option<Resource>> {
        api.get(&self.path()).await.with_context(|| format!("cannot read the Cluster `{self}`"))
    }

    pub(crate) async fn set_finalizer(&self, api: &Api, is_wanted: bool) -> Result<()> {
        for _ in 0..MOST_RACES {
            let Some(resource) = self.get(api).await?.filter(|it| it.has_finalizer() != is_wanted) else {
                return Ok(());
            };
            let Metadata { mut finalizers, resource_version, .. } = resource.metadata;
            finalizers.retain(|finalizer| finalizer != FINALIZER);
            finalizers.extend(is_wanted.then(|| FINALIZER.into()));
            let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": resource_version}});
            if unless(409, unless(404, api.merge(&self.path(), &patch).await))?.is_some() {
                return Ok(());
            }
        }
        bail!("something keeps changing the Cluster `{self}`")
    }
}

impl Resource {
    pub fn key(&self) -> Key {
        Key { namespace: self.metadata.namespace.clone(), name: self.metadata.name.clone() }
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata.annotations.get(name).map(|value| value.trim())
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_applied(&self) -> bool {
        self.status.applied_generation == self.metadata.generation
    }

    /// Its condition, unless that is about an earlier spec.
    pub fn condition(&self) -> Option<&Condition> {
        self.status.conditions.first().filter(|it| it.observed_generation == self.metadata.generation)
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.condition().is_some_and(|condition| condition.reason == format!("{reason:?}"))
    }

    pub fn pause(&self) -> Result<Option<Pause>> {
        match self.annotation(PAUSED) {
            None | Some("false") => Ok(None),
            Some("true") => Ok(Some(Pause::Indefinite)),
            Some(text) => match text.parse::<Timestamp>() {
                Ok(end) => Ok((end > Timestamp::now()).then_some(Pause::Until(end))),
                Err(_) => refuse!("`{PAUSED}` must be `true`, `false` or a time such as 2030-01-31T18:00:00Z"),
            },
        }
    }

    /// Whether removing the resource destroys the cluster.
    pub fn destroys(&self) -> Result<bool> {
        match self.annotation(DELETION_POLICY) {
            None | Some("Retain") => Ok(false),
            Some("Delete") => Ok(true),
            Some(_) => refuse!("`{DELETION_POLICY}` must be `Retain` or `Delete`"),
        }
    }

    pub fn may_repair(&self, pool: &str) -> bool {
        !self.annotation(NO_REPAIR).unwrap_or_default().split(',').any(|name| name.trim() == pool)
    }

    fn summary(self) -> Summary {
        let (state, message) = self.condition().map(|it| (it.reason.clone(), it.message.clone())).unzip();
        let Self { metadata: Metadata { namespace, name, .. }, status, .. } = self;
        let Status { provider, version, control_planes, workers, endpoint, .. } = status;
        let (state, message) = (state.unwrap_or_else(|| "Pending".into()), message.unwrap_or_default());
        Summary { namespace, name, state, message, provider, version, control_planes, workers, endpoint }
    }
}

/// What `list` and `status` show of a resource.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    /// The reason of its condition, or `Pending` until the controller has seen its latest edit.
    pub state: String,
    pub message: String,
    pub provider: Option<String>,
    pub version: Option<String>,
    pub control_planes: u32,
    pub workers: u32,
    pub endpoint: Option<String>,
}

pub async fn list(api: &Api) -> Result<Vec<Summary>> {
    let Some(resources) = unless(404, api.list::<Resource>(ALL, None).await)? else {
        refuse!("the cluster has no Cluster resources of skeg's; see `skeg fleet init`");
    };
    Ok(resources.into_iter().map(Resource::summary).collect())
}

fn unknown(key: &Key) -> BadInput {
    BadInput(format!("the management cluster has no Cluster `{key}`"))
}

pub async fn status(api: &Api, key: &Key) -> Result<Summary> {
    Ok(key.get(api).await?.ok_or_else(|| unknown(key))?.summary())
}

pub async fn history(api: &Api, key: &Key) -> Result<Vec<Entry>> {
    let entries = Store::open(&key.location(api)).await?.history(&key.name).await?;
    if entries.is_empty() {
        status(api, key).await?;
    }
    Ok(entries)
}
