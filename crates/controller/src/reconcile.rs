//! One look at one resource, and whatever work that shows to be needed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use skeg_engine::{BadInput, Engine, Moving, Options, Subject};
use skeg_kube::items;
use skeg_spec::Cluster;
use skeg_state::{Folders, Store};
use tokio::sync::SemaphorePermit;

use crate::admission::last_applied;
use crate::files::{Files, copy_path};
use crate::moving::judge;
use crate::report::{Log, publish_kubeconfig, report};
use crate::resource::{Key, Pause, Reason, Resource, Status, TRIAL};
use crate::serve::Controller;

/// Crossplane keeps a managed cluster right by itself, so it is looked at this much less often.
const MANAGED_INTERVALS: u32 = 10;
/// How soon a host key that `ssh` has recorded is safe from a kill.
const KEEP_EVERY: Duration = Duration::from_millis(500);

/// When to look again, short of an edit.
pub enum Next {
    After(Duration),
    BackOff,
    Never,
}

struct Round<'a> {
    controller: &'a Controller,
    key: &'a Key,
    resource: Resource,
    /// For looking. Work that takes long gives it back, and waits for one of its own.
    turn: SemaphorePermit<'a>,
}

pub async fn reconcile<'a>(controller: &'a Controller, key: &'a Key, turn: SemaphorePermit<'a>) -> Result<Next> {
    let Some(resource) = key.get(&controller.settings.api).await? else { return Ok(Next::Never) };
    let mut round = Round { controller, key, resource, turn };
    let outcome = round.run().await;
    if let Err(error) = &outcome {
        let reason = if error.is::<BadInput>() { Reason::Refused } else { Reason::Failed };
        round.report(reason, &format!("{error:#}")).await?;
    }
    outcome
}

/// Does `work`, and meanwhile keeps the host keys that it meets.
async fn keeping<T>(files: &mut Files, work: impl Future<Output = Result<T>>) -> Result<T> {
    files.keep().await?;
    let keep = async {
        loop {
            tokio::time::sleep(KEEP_EVERY).await;
            // The last try is the one that counts.
            _ = files.keep().await;
        }
    };
    let outcome = tokio::select! { outcome = work => outcome, never = keep => never };
    let kept = files.keep().await;
    outcome.and_then(|value| kept.map(|()| value))
}

/// A machine that is yet to replace a vanished one is no member, but its name is `CLUSTER-POOL-NUMBER`.
fn pool_of<'a>(node: &'a str, cluster: &str, document: &'a Value) -> Option<&'a str> {
    match items(&document["members"]).find(|member| member["name"] == node) {
        Some(member) => member["pool"].as_str(),
        None => Some(node.strip_prefix(cluster)?.strip_prefix('-')?.rsplit_once('-')?.0),
    }
}

impl Round<'_> {
    async fn report(&mut self, reason: Reason, message: &str) -> Result<()> {
        self.report_with(self.resource.status.clone(), reason, message).await
    }

    async fn report_with(&mut self, status: Status, reason: Reason, message: &str) -> Result<()> {
        self.controller.metrics.note(self.key, Some(reason));
        report(&self.controller.settings.api, &mut self.resource, status, reason, message).await
    }

    async fn begin_long_work(&mut self) -> Result<()> {
        drop(self.turn.split(1));
        self.turn = self.controller.changes.acquire().await?;
        Ok(())
    }

    async fn run(&mut self) -> Result<Next> {
        let (controller, key) = (self.controller, self.key);
        let api = &controller.settings.api;
        if self.resource.is_deleted() && !self.resource.has_finalizer() {
            return Ok(Next::Never);
        }
        // Nothing can have been stored under a name that the checks refuse.
        let store = Store::open(&key.location(api)).await?;
        let document: Option<Value> = if skeg_state::is_name(&key.name) { store.read(&key.name).await? } else { None };
        if let Some(moving) = document.as_ref().map(Moving::of).transpose()?.flatten() {
            return Box::pin(self.stand_by(moving)).await;
        }
        match self.resource.pause()? {
            Some(Pause::Indefinite) => return self.report(Reason::Paused, "it is paused").await.map(|()| Next::Never),
            Some(Pause::Until(end)) => {
                self.report(Reason::Paused, &format!("it is paused until {end}")).await?;
                return Ok(Next::After(end.duration_since(Timestamp::now()).try_into().unwrap_or_default()));
            }
            None => {}
        }
        let destroys = self.resource.destroys()?;
        if self.resource.is_deleted() {
            return Box::pin(self.remove(document, destroys)).await;
        }
        ensure!(document.is_some() || self.resource.annotation(TRIAL).is_none(), "its state has not arrived");
        if self.resource.condition().is_none() {
            self.report(Reason::Reconciling, "it is being made as its spec says").await?;
        }
        let (mut files, cluster, engine) = self.open(document.as_ref()).await?;
        if !self.resource.has_finalizer() {
            key.set_finalizer(api, true).await?;
        }
        match cluster.spec.provider.is_delegated() {
            true => keeping(&mut files, Box::pin(self.order(&engine, &cluster))).await,
            false => keeping(&mut files, Box::pin(self.converge(&engine, &cluster, document))).await,
        }
    }

    async fn open(&self, document: Option<&Value>) -> Result<(Files, Cluster, Engine)> {
        let (settings, key) = (&self.controller.settings, self.key);
        let before = document.and_then(last_applied);
        let folder = self.controller.folder_of(key);
        let (files, cluster) = Files::resolve(&settings.api, &self.resource, before.as_ref(), folder).await?;
        // What one namespace's registries gave must not reach another's nodes.
        let is_plain = cluster.spec.registries.is_empty() && cluster.spec.artifacts.image_repository.is_none();
        let cache = match is_plain {
            true => settings.folders.cache.clone(),
            false => settings.folders.cache.join("namespaces").join(&key.namespace),
        };
        let command = format!("generation {} of {key}", self.resource.metadata.generation);
        let options = Options { command, ..settings.options.clone() };
        let (folders, log) = (Folders { cache, ..settings.folders.clone() }, Arc::new(Log(key.clone())));
        let engine = Engine::open(folders, &key.location(&settings.api), log, options).await?;
        if !cluster.spec.provider.is_delegated() {
            engine.sow().await?;
        }
        Ok((files, cluster, engine.confined(settings.confinement.clone())))
    }

    /// A cluster that skeg runs itself. A look takes no lock, so it writes nothing.
    async fn converge(&mut self, engine: &Engine, cluster: &Cluster, document: Option<Value>) -> Result<Next> {
        let (api, next) = (&self.controller.settings.api, Next::After(self.controller.settings.interval));
        if let Some(document) = document.filter(|_| self.resource.is_applied()) {
            let proposal = Box::pin(engine.plan(cluster)).await?;
            if !proposal.has_changes() {
                let blockers: Vec<_> = proposal.plan.blockers.iter().map(ToString::to_string).collect();
                ensure!(blockers.is_empty(), "{}", blockers.join("; "));
                publish_kubeconfig(api, &self.resource, engine, false).await?;
                return self.report(Reason::Ready, "").await.map(|()| next);
            }
            let touched = proposal.plan.steps.iter().filter_map(|step| step.node.as_deref());
            let mut pools = touched.filter_map(|node| Some((node, pool_of(node, &self.key.name, &document)?)));
            if let Some((node, pool)) = pools.find(|(_, pool)| !self.resource.may_repair(pool)) {
                let message = format!("`{node}` is not as it should be, and the pool `{pool}` is not to be repaired");
                return self.report(Reason::NeedsRepair, &message).await.map(|()| next);
            }
            if !self.resource.is(Reason::Failed) {
                self.report(Reason::Reconciling, "it is being repaired").await?;
            }
        }
        self.begin_long_work().await?;
        let status = self.apply(engine, cluster).await?;
        publish_kubeconfig(api, &self.resource, engine, true).await?;
        self.report_with(status, Reason::Ready, "").await.map(|()| next)
    }

    async fn apply(&self, engine: &Engine, cluster: &Cluster) -> Result<Status> {
        let (outcome, spec) = (Box::pin(engine.apply(cluster)).await?, &cluster.spec);
        let mut sizes = spec.pools().map(|pool| pool.size);
        Ok(Status {
            applied_generation: self.resource.metadata.generation,
            provider: Some(spec.provider.name().into()),
            version: Some(outcome.version.to_string()),
            control_planes: sizes.next().unwrap_or_default() + spec.hosted_replicas(),
            workers: sizes.sum(),
            endpoint: Some(outcome.endpoint),
            ..Status::default()
        })
    }

    /// A cluster that a cloud runs. Nothing is held while the cloud works, so any number can be on their way.
    async fn order(&mut self, engine: &Engine, cluster: &Cluster) -> Result<Next> {
        let is_ordered = self.resource.is(Reason::Waiting) || self.resource.is(Reason::Ready);
        if !is_ordered || Box::pin(engine.plan(cluster)).await?.has_changes() {
            Box::pin(engine.order(cluster)).await?;
        }
        let seen = Box::pin(engine.status(&self.key.name)).await?;
        if seen.state != "healthy" {
            let parts = seen.objects.iter().flat_map(|root| root.children.iter().chain([root]));
            let mut obstacles = parts.filter_map(|part| Some((&part.name, &part.state.as_ref()?.message)));
            let first = obstacles.find(|(_, why)| !why.is_empty()).map(|(name, why)| format!("{name}: {why}"));
            return self.report(Reason::Waiting, &first.unwrap_or_default()).await.map(|()| Next::BackOff);
        }
        let status = match self.resource.is_applied() {
            true => self.resource.status.clone(),
            false => self.apply(engine, cluster).await?,
        };
        self.report_with(status, Reason::Ready, "").await?;
        Ok(Next::After(self.controller.settings.interval * MANAGED_INTERVALS))
    }

    async fn remove(&mut self, document: Option<Value>, destroys: bool) -> Result<Next> {
        let api = &self.controller.settings.api;
        if destroys && document.is_some() {
            if !self.resource.is(Reason::Failed) && !self.resource.is(Reason::Refused) {
                self.report(Reason::Deleting, "its machines and data are being destroyed").await?;
            }
            let (_, cluster, engine) = self.open(document.as_ref()).await?;
            self.begin_long_work().await?;
            Box::pin(engine.delete(Subject::File(&cluster), false)).await?;
        }
        // A cluster that is retained keeps its state and its host keys, for a resource of the same name.
        if destroys || document.is_none() {
            api.delete(&copy_path(self.key)).await?;
        }
        self.key.set_finalizer(api, false).await.map(|()| Next::Never)
    }

    /// For a cluster that this management cluster does not own.
    async fn stand_by(&mut self, moving: Moving) -> Result<Next> {
        let ticket = self.resource.annotation(TRIAL).map(String::from);
        match moving {
            _ if self.resource.is_deleted() => self.key.set_finalizer(&self.controller.settings.api, false).await?,
            Moving::Left { to, .. } => self.report(Reason::Moving, &format!("it was moved to {}", to.name)).await?,
            Moving::Arriving { .. } if ticket == self.resource.status.trial => {}
            Moving::Arriving { document, .. } => {
                let trial = async {
                    let (mut files, cluster, engine) = self.open(Some(&document)).await?;
                    judge(&keeping(&mut files, Box::pin(engine.plan_with(&document, &cluster))).await?)
                };
                let (reason, message) = match trial.await {
                    Ok(()) => (Reason::Moving, "it has passed its trial here".into()),
                    Err(error) => (Reason::Refused, format!("{error:#}")),
                };
                self.report_with(Status { trial: ticket, ..Status::default() }, reason, &message).await?;
            }
        }
        Ok(Next::Never)
    }
}
