//! What must hold of the source and the target before anything is paused.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use skeg_kube::{conditions, reason, unless};

use super::copy::{STRICT, portable};
use super::graph::Graph;
use super::pause::{MARK, is_paused_for};
use super::side::Side;
use crate::objects::{class_of, is, is_cluster, is_paused};
use crate::{Fate, Management, without};

/// With `provisioned`, every cluster must be through with its provisioning too.
pub(super) fn source(graph: &Graph, route: &str, provisioned: bool) -> Result<()> {
    let mut problems = Vec::new();
    for (index, node) in graph.going() {
        let id = &node.id;
        let mut unless = |holds: bool, problem: &str| problems.extend((!holds).then(|| format!("{id} {problem}")));
        unless(!node.is_deleting || !provisioned, "is being deleted, and would come back to life");
        if !node.can_pause() && !is(id, "Machine") {
            continue;
        }
        let object = node.object();
        if node.can_pause() && is_paused(&object) && !is_paused_for(&object, route) {
            let is_marked = object["metadata"]["annotations"][MARK].is_string();
            unless(false, if is_marked { "is paused for another move; run that one again" } else { "is paused" });
        }
        let status = &object["status"];
        if is(id, "Machine") && provisioned {
            unless(status["nodeRef"].is_object(), "has no node yet");
        }
        if is_cluster(id) && provisioned {
            let done = |old: &str, new: &str| status[old] == true || status["initialization"][new] == true;
            let is_initialized =
                conditions(&object).any(|it| it.kind == "ControlPlaneInitialized" && it.status == "True");
            let is_unmanaged = object["spec"]["controlPlaneRef"].is_null();
            unless(
                done("infrastructureReady", "infrastructureProvisioned"),
                "is still provisioning its infrastructure",
            );
            let has_control_plane =
                is_initialized && (is_unmanaged || done("controlPlaneReady", "controlPlaneInitialized"));
            unless(has_control_plane, "has no initialized control plane yet");
        }
        let stays = |uid| graph.with_uid(uid).is_none_or(|owner| graph.fate(owner) != Fate::Moved);
        if let Some(owner) = node.owners.iter().find(|owner| owner.controls && stays(&owner.uid))
            && is_cluster(id)
            && graph.fate(index) == Fate::Moved
            && route != super::directory::SAVING
        {
            unless(false, &format!("is controlled by {}, which stays and would make it anew", owner.id));
        }
    }
    without("the clusters cannot move now", problems)?;
    graph.waves().map(drop)
}

pub(super) async fn providers(source: &Management, target: &Management) -> Result<()> {
    let (needed, present) = tokio::try_join!(source.providers(), target.providers())?;
    let problems = needed.iter().filter_map(|needed| {
        let label = needed.label();
        match present.iter().filter(|it| it.label() == label).map(|it| &it.version).max() {
            None => Some(format!("`{label}` is not installed")),
            Some(version) => (*version < needed.version)
                .then(|| format!("`{label}` is at {version}, and not yet at {}", needed.version)),
        }
    });
    without("the target lacks providers of the source", problems.collect())
}

impl Side<'_> {
    pub async fn check_kinds(&mut self, graph: &Graph) -> Result<()> {
        self.learn(graph.going().map(|(_, node)| &node.id).collect()).await?;
        let unserved = graph.going().filter(|(_, node)| self.kinds.collection(&node.id).is_none());
        let unserved: BTreeSet<_> =
            unserved.map(|(_, it)| format!("{} in {}", it.id.kind, it.id.api_version)).collect();
        without("the target lacks kinds", unserved.into_iter().collect())
    }

    /// A Cluster of the same name must be the same cluster and, unless it `may_run`, what a broken move has left.
    pub async fn check_namesakes(&self, graph: &Graph, may_run: bool) -> Result<()> {
        let clusters = graph.going().filter(|(_, node)| is_cluster(&node.id));
        let endpoint = |cluster: &Value| cluster["spec"]["controlPlaneEndpoint"].clone();
        let endpoints: HashMap<_, _> = clusters.map(|(_, node)| (&node.id, endpoint(&node.object()))).collect();
        let is_leftover = |id: &_, live: Value| (may_run || is_paused(&live)) && endpoint(&live) == endpoints[id];
        let namesakes = self.survey(endpoints.keys().copied().collect(), is_leftover).await?;
        let others = namesakes.into_iter().filter(|(_, is_leftover)| !is_leftover).map(|(id, _)| id.to_string());
        without("the target has other clusters of these names", BTreeSet::from_iter(others).into_iter().collect())
    }

    /// Makes the namespaces, and has the target's schemas and webhooks judge one object of each kind in a dry run.
    pub async fn rehearse(&self, graph: &Graph) -> Result<()> {
        for name in graph.going().filter_map(|(_, node)| node.id.namespace.as_ref()).collect::<BTreeSet<_>>() {
            let (api, namespace) = (&self.management.api, json!({"metadata": {"name": name}}));
            let making = async {
                if api.get::<Value>(&format!("/api/v1/namespaces/{name}")).await?.is_none() {
                    unless(409, api.create("/api/v1/namespaces", &namespace).await)?;
                }
                anyhow::Ok(())
            };
            making.await.with_context(|| format!("cannot make the namespace {name} in the target"))?;
        }
        // Classes need a feature gate of their own.
        let samples = graph.going().map(|(_, node)| {
            let has_class = is_cluster(&node.id) && class_of(&node.object()).is_some();
            ((self.kinds.collection(&node.id), has_class), node)
        });
        let rehearsals = samples.collect::<HashMap<_, _>>().into_iter().map(|((collection, _), node)| async move {
            let (object, options) = (portable(node.object(), |_| None), format!("{STRICT}&dryRun=All"));
            let verdict =
                unless(409, self.send(Method::POST, &collection.unwrap_or_default(), &options, &object).await);
            // A webhook may look for another object of the move, which is not there yet.
            let refusal = verdict
                .err()
                .map(|error| reason(&error))
                .filter(|why| why.contains("failed calling") || !why.contains("not found"));
            Ok(refusal.map(|why| format!("{}: {why}", node.id)))
        });
        let refusals: BTreeSet<_> = self.run(rehearsals.collect()).await?.into_iter().flatten().collect();
        without("the target would refuse objects", refusals.into_iter().collect())
    }
}
