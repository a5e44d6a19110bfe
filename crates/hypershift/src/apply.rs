//! Puts a cluster's objects on the management cluster, so that a refused or killed run can be repeated.

use anyhow::{Result, anyhow};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::{Value, json};
use skeg_kube::{Id, in_parallel, reason, refusal};

use crate::management::{INFRA_LABEL, Management, name_of};
use crate::render::{ENCRYPTION_KEY, Objects, TRUST_BUNDLE};
use crate::values::text;
use crate::{User, bad_input};

/// On a HostedCluster until its NodePools exist. They cannot come first: the operator's webhook reads their cluster.
const UNFINISHED: &str = "skeg.dev/awaits-node-pools";
/// HyperShift's own, so that either tool can follow the other, and add-ons' fields on the Namespace are left alone.
const OPTIONS: &str = "fieldManager=hypershift-cli&fieldValidation=Strict";

pub async fn apply(management: &Management, objects: &Objects, user: &dyn User) -> Result<()> {
    let id = Id::of(&objects.cluster);
    let live = management.get(&id).await?;
    let is_resumable = |live: &Value| {
        live["metadata"]["annotations"][UNFINISHED].is_string() && live["metadata"]["deletionTimestamp"].is_null()
    };
    if live.as_ref().is_some_and(|live| !is_resumable(live)) {
        return Err(bad_input(format!("{id} already exists")));
    }
    spare_neighbours(management, objects).await?;
    let infra_id = text(&live.as_ref().unwrap_or(&objects.cluster)["spec"]["infraID"]);
    let writer = Writer { management, infra_id, user, is_rehearsal: false };
    match live {
        Some(_) => {
            user.tell(&format!("{id} is from a run that did not finish; it stays as it is, and gets its NodePools"))
        }
        None => writer.found(objects).await?,
    }
    in_parallel(objects.pools.iter().map(|pool| writer.write(Method::PATCH, pool))).await?;
    let finished = json!({"metadata": {"annotations": {UNFINISHED: null}}});
    let marked = management.api.merge(&management.kinds.path(&id)?, &finished).await;
    marked.map(drop).map_err(|error| anyhow!("cannot mark {id} as complete: {}", reason(&error)))
}

/// Refuses to overwrite what another cluster of the namespace uses.
async fn spare_neighbours(management: &Management, objects: &Objects) -> Result<()> {
    let name = name_of(&objects.cluster);
    for id in objects.pools.iter().map(Id::of) {
        if let Some(live) = management.get(&id).await?.filter(|live| live["spec"]["clusterName"] != name) {
            return Err(bad_input(format!("{id} belongs to the cluster `{}`", text(&live["spec"]["clusterName"]))));
        }
    }
    let id = management.id("ConfigMap", TRUST_BUNDLE);
    if let Some(bundle) = objects.supporting.iter().find(|object| Id::of(object) == id)
        && management.get(&id).await?.is_some_and(|live| live["data"] != bundle["data"])
        && let clusters = management.list("HostedCluster").await?
        && let Some(other) = clusters.iter().find(|it| it["spec"]["additionalTrustBundle"]["name"] == TRUST_BUNDLE)
    {
        let other = name_of(other);
        return Err(bad_input(format!("{id} holds the other authorities of `{other}`; choose another --namespace")));
    }
    Ok(())
}

struct Writer<'a> {
    management: &'a Management,
    infra_id: &'a str,
    user: &'a dyn User,
    is_rehearsal: bool,
}

impl Writer<'_> {
    /// Everything up to the HostedCluster. Only the Namespace is made before the server has accepted all.
    async fn found(&self, objects: &Objects) -> Result<()> {
        let mut cluster = objects.cluster.clone();
        cluster["metadata"]["annotations"][UNFINISHED] = json!("true");
        self.write(Method::PATCH, &objects.namespace).await?;

        let rehearsal = Writer { is_rehearsal: true, ..*self };
        rehearsal.write(Method::POST, &cluster).await?;
        // A pool with no release takes its cluster's, so it cannot be tried before that exists.
        let pools = objects.pools.iter().filter(|pool| pool["spec"]["release"]["image"] != "");
        in_parallel(objects.supporting.iter().chain(pools).map(|it| rehearsal.write(Method::PATCH, it))).await?;

        let key = format!("{}-{ENCRYPTION_KEY}", name_of(&cluster));
        let (keys, others): (Vec<_>, Vec<_>) = objects.supporting.iter().partition(|object| name_of(object) == key);
        in_parallel(others.into_iter().map(|object| self.write(Method::PATCH, object))).await?;
        for key in keys {
            self.write_key(key).await?;
        }
        self.write(Method::POST, &cluster).await
    }

    /// An encryption key is never replaced: it may guard a surviving etcd volume, or be another run's.
    async fn write_key(&self, key: &Value) -> Result<()> {
        let id = Id::of(key);
        let Some(live) = self.management.get(&id).await? else { return self.write(Method::POST, key).await };
        self.user.tell(&format!("{id} exists, and keeps its key"));
        let mut kept = key.clone();
        kept["data"] = live["data"].clone();
        self.write(Method::PATCH, &kept).await
    }

    /// `POST` creates, and `PATCH` applies by force.
    async fn write(&self, method: Method, rendered: &Value) -> Result<()> {
        let (Management { api, kinds, .. }, object) = (self.management, self.prepared(rendered));
        let id = Id::of(&object);
        let (target, content_type) = match method {
            Method::POST => (format!("{}?{OPTIONS}", self.management.collection(&id)?), "application/json"),
            _ => (format!("{}?{OPTIONS}&force=true", kinds.path(&id)?), "application/apply-patch+yaml"),
        };
        let target = if self.is_rehearsal { target + "&dryRun=All" } else { target };
        let request = Request::builder().method(method).uri(target).header(CONTENT_TYPE, content_type);
        if let Err(error) = api.0.request::<Value>(request.body(serde_json::to_vec(&object)?)?).await {
            let error = error.into();
            let message = format!("cannot apply {id}: {}", reason(&error));
            let is_faulty = refusal(&error).is_some_and(|status| matches!(status.code, 400 | 422));
            return Err(if is_faulty { bad_input(message) } else { anyhow!(message) });
        }
        if !self.is_rehearsal {
            self.user.tell(&format!("applied {id}"));
        }
        Ok(())
    }

    fn prepared(&self, rendered: &Value) -> Value {
        let mut object = rendered.clone();
        object.as_object_mut().and_then(|fields| fields.remove("status"));
        object["metadata"]["labels"][INFRA_LABEL] = json!(self.infra_id);
        // The Secrets of an infrastructure file may lack their kind, or name a namespace where they are of no use.
        if object["kind"].is_null() || object["kind"] == "Secret" {
            (object["apiVersion"], object["kind"]) = (json!("v1"), json!("Secret"));
            object["metadata"]["namespace"] = json!(self.management.namespace);
        }
        object
    }
}
