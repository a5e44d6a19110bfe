//! State in a management cluster: a Secret and a Lease for each cluster.
//!
//! They are in skeg's own namespace, because whoever can write a record can make the engine do anything. Writes are
//! fenced as in a bucket, with the Secret's `resourceVersion` as the tag.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skeg_kube::{Api, unless};

use crate::format::{Envelope, parse_versioned};
use crate::lease::{Lease, Slot, Version};
use crate::store::{Backend, Held};
use crate::{Holder, history};

/// Where the controller runs, and keeps state.
pub const SYSTEM_NAMESPACE: &str = "skeg-system";
const SECRETS: &str = "/api/v1/namespaces/skeg-system/secrets";
const LEADER: &str = "controller";
const DOCUMENT: &str = "state.json";
/// On a Secret that has a document: the namespace of its cluster.
const LABEL: &str = "skeg.dev/state-of";
const RECORD: &str = "skeg.dev/lock";
/// A Secret holds 1 MiB, so the oldest entries go.
const HISTORY_BYTES: usize = 64 << 10;
const MOST_RACES: usize = 5;

/// The state of the clusters that are declared in one namespace.
#[derive(Clone)]
pub struct Shelf {
    pub api: Api,
    pub namespace: String,
}

impl fmt::Debug for Shelf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the management cluster, for namespace `{}`", self.namespace)
    }
}

/// Makes this process the controller that acts. Fails with [`Locked`](crate::Locked) while another one is.
pub async fn lead(api: &Api, holder: Holder) -> Result<Lease> {
    Lease::acquire(LeaseObject::new(api, SYSTEM_NAMESPACE, LEADER), holder).await
}

/// Keeps other states away from the hosted control plane in `namespace`.
pub async fn lock_namespace(api: &Api, namespace: &str, holder: Holder) -> Result<Lease> {
    Lease::acquire(LeaseObject::new(api, namespace, "skeg"), holder).await
}

/// Whether a controller has taken the lead, and not given it up.
pub async fn has_leader(api: &Api) -> Result<bool> {
    let lease: Option<Value> = api.get(&LeaseObject::new(api, SYSTEM_NAMESPACE, LEADER).path()).await?;
    Ok(lease.is_some_and(|lease| lease["spec"]["holderIdentity"].is_string()))
}

fn tag(object: &Value) -> Result<String> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("the server sent no resourceVersion")?.into())
}

fn entry(secret: &Value, key: &str) -> Result<Option<Vec<u8>>> {
    secret["data"][key].as_str().map(|text| BASE64_STANDARD.decode(text)).transpose().context("it is damaged")
}

/// Patches the object if it still has `tag`, or makes it for `None`. Answers `None` on a lost race.
async fn swap(api: &Api, collection: &str, name: &str, tag: Option<&str>, mut object: Value) -> Result<Option<Value>> {
    (object["metadata"]["name"], object["metadata"]["resourceVersion"]) = (name.into(), tag.into());
    match tag {
        Some(_) => Ok(unless(404, unless(409, api.merge(&format!("{collection}/{name}"), &object).await))?.flatten()),
        None => {
            // A null removes an entry in a patch, but makes an empty one here.
            for pointer in ["/data", "/metadata/labels"] {
                let entries = object.pointer_mut(pointer).and_then(Value::as_object_mut);
                entries.into_iter().for_each(|entries| entries.retain(|_, value| !value.is_null()));
            }
            let made = unless(404, unless(409, api.create(collection, &object).await))?;
            made.context("it has no namespace `skeg-system`; see `skeg fleet init`")
        }
    }
}

struct LeaseObject {
    api: Api,
    collection: String,
    name: String,
}

impl LeaseObject {
    fn new(api: &Api, namespace: &str, name: &str) -> Self {
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        Self { api: api.clone(), collection, name: name.into() }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }
}

#[async_trait]
impl Slot for LeaseObject {
    async fn get(&self) -> Result<Option<Version>> {
        let Some(lease) = self.api.get::<Value>(&self.path()).await? else { return Ok(None) };
        let content = lease["metadata"]["annotations"][RECORD].as_str().unwrap_or_default().into();
        Ok(Some(Version { content, tag: tag(&lease)? }))
    }

    async fn swap(&self, expected: Option<&str>, content: Vec<u8>) -> Result<Option<String>> {
        let record: Value = serde_json::from_slice(&content)?;
        let lease = json!({
            "metadata": {"annotations": {RECORD: String::from_utf8(content)?}},
            "spec": {"holderIdentity": record["holder"]["who"]},
        });
        swap(&self.api, &self.collection, &self.name, expected, lease).await?.as_ref().map(tag).transpose()
    }
}

impl Shelf {
    fn object_name(&self, cluster: &str) -> String {
        format!("state.{}.{cluster}", self.namespace)
    }

    async fn secret(&self, cluster: &str) -> Result<Option<Value>> {
        self.api.get(&format!("{SECRETS}/{}", self.object_name(cluster))).await
    }
}

#[async_trait]
impl Backend for Shelf {
    async fn names(&self) -> Result<Vec<String>> {
        let secrets: Vec<Value> = self.api.list_labelled(SECRETS, &format!("{LABEL}={}", self.namespace)).await?;
        let name = |secret: &Value| Some(secret["metadata"]["name"].as_str()?.rsplit('.').next()?.to_owned());
        Ok(secrets.iter().filter_map(name).collect())
    }

    async fn read(&self, name: &str) -> Result<Option<Envelope>> {
        let secret = self.secret(name).await?.unwrap_or_default();
        entry(&secret, DOCUMENT)?.map(|json| parse_versioned(&json)).transpose()
    }

    async fn history(&self, name: &str) -> Result<Vec<u8>> {
        Ok(entry(&self.secret(name).await?.unwrap_or_default(), history::FILE)?.unwrap_or_default())
    }

    async fn lock(&self, name: &str, holder: Holder) -> Result<Box<dyn Held>> {
        let lease =
            Lease::acquire(LeaseObject::new(&self.api, SYSTEM_NAMESPACE, &self.object_name(name)), holder).await?;
        let hold = Hold { shelf: self.clone(), cluster: name.into(), lease };
        if hold.lease.taken_over {
            hold.fence().await?;
        }
        Ok(Box::new(ShelfLock { hold: Arc::new(hold), is_released: false }))
    }
}

struct Hold {
    shelf: Shelf,
    cluster: String,
    lease: Lease,
}

impl Hold {
    async fn change(&self, needs_lease: bool, patch: impl Fn(&Value) -> Result<Value>) -> Result<()> {
        let name = self.shelf.object_name(&self.cluster);
        for _ in 0..MOST_RACES {
            let secret = self.shelf.secret(&self.cluster).await?;
            if needs_lease {
                self.lease.confirm().await?;
            }
            let (tag, patch) = (secret.as_ref().map(tag).transpose()?, patch(&secret.unwrap_or_default())?);
            if swap(&self.shelf.api, SECRETS, &name, tag.as_deref(), patch).await?.is_some() {
                return Ok(());
            }
        }
        bail!("something that does not hold the lock keeps changing it")
    }

    /// Makes every write fail that is still on its way.
    async fn fence(&self) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"skeg.dev/fence": skeg_pki::random_hex::<8>()?}}});
        self.change(true, |_| Ok(patch.clone())).await
    }

    async fn set_document(&self, json: Option<Vec<u8>>) -> Result<()> {
        let labels = json!({LABEL: json.as_ref().map(|_| &self.shelf.namespace)});
        let data = json!({DOCUMENT: json.map(|json| BASE64_STANDARD.encode(json))});
        self.change(true, |_| Ok(json!({"metadata": {"labels": labels}, "data": data}))).await
    }
}

struct ShelfLock {
    hold: Arc<Hold>,
    is_released: bool,
}

/// The controller drops a run when its resource is edited, and the next one should not have to wait out the lease.
impl Drop for ShelfLock {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_released, tokio::runtime::Handle::try_current()) {
            let hold = self.hold.clone();
            runtime.spawn(async move {
                hold.fence().await?;
                hold.lease.release().await
            });
        }
    }
}

#[async_trait]
impl Held for ShelfLock {
    async fn write(&self, document: Box<RawValue>) -> Result<()> {
        self.hold.set_document(Some(serde_json::to_vec(&Envelope::new(document, Vec::new()))?)).await
    }

    async fn remove(&self) -> Result<()> {
        self.hold.set_document(None).await
    }

    async fn log(&self, line: String) -> Result<()> {
        let append = |secret: &Value| {
            let lines = [&entry(secret, history::FILE)?.unwrap_or_default(), line.as_bytes()].concat();
            // A line that this tears is skipped, like one that a crash tore.
            let newest = &lines[lines.len().saturating_sub(HISTORY_BYTES)..];
            Ok(json!({"data": {history::FILE: BASE64_STANDARD.encode(newest)}}))
        };
        self.hold.change(false, append).await
    }

    async fn drop_recipient(&self, _: &str) -> Result<()> {
        bail!("state in a management cluster has no recipients")
    }

    async fn lost(&self) {
        self.hold.lease.lost().await;
    }

    async fn release(mut self: Box<Self>) -> Result<()> {
        self.hold.lease.release().await?;
        self.is_released = true;
        Ok(())
    }
}
