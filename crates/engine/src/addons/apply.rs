//! Applies one add-on: its inventory first, and then its objects in waves.

use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_addons::Prepared;
use skeg_kube::{Api, Id, Kinds, in_parallel, poll};

use super::Verb;
use super::compare::Work;
use super::hooks::Moment;
use super::inventory::Inventory;
use super::prune::holds_data;
use super::wanted::Wanted;
use crate::Engine;

/// How long an operator that is ready may take to define its kinds.
const DEFINITION_DEADLINE: Duration = Duration::from_secs(60);

/// Each may need those before it. The objects of one go at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wave {
    Namespaces,
    Definitions,
    Settings,
    Workloads,
    /// They could refuse the very workloads that serve them.
    Interceptors,
    CustomResources,
}

impl Wave {
    pub fn of(id: &Id) -> Self {
        match id.built_in_kind() {
            None => Self::CustomResources,
            Some("Namespace") => Self::Namespaces,
            Some("CustomResourceDefinition") => Self::Definitions,
            Some("CronJob" | "DaemonSet" | "Deployment" | "Job" | "Pod" | "ReplicaSet" | "StatefulSet") => {
                Self::Workloads
            }
            Some("APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration")
            | Some("MutatingAdmissionPolicyBinding" | "ValidatingAdmissionPolicyBinding") => Self::Interceptors,
            Some(_) => Self::Settings,
        }
    }
}

pub(super) struct Applier<'a> {
    pub engine: &'a Engine,
    pub api: &'a Api,
    pub kinds: Kinds,
}

impl Applier<'_> {
    fn timeout(&self) -> Duration {
        self.engine.options.timeout
    }

    pub async fn apply(&mut self, addon: &Prepared, work: &Work) -> Result<()> {
        let begun = Inventory { unfinished: true, ..work.inventory.clone() };
        begun.write(self.api, &addon.name).await?;
        if let Some(namespace) = &work.namespace {
            // Applying it would strip what an earlier add-on has just put on it.
            skeg_kube::unless(409, self.api.create("/api/v1/namespaces", namespace).await)?;
        }
        for wave in [Wave::Namespaces, Wave::Definitions] {
            self.wave(work, wave).await?;
        }
        self.api.await_ready(&self.kinds, &ids(work, |wave| wave == Wave::Definitions), self.timeout()).await?;
        self.hooks(work, Moment::Before).await?;
        for wave in [Wave::Settings, Wave::Workloads, Wave::Interceptors, Wave::CustomResources] {
            self.wave(work, wave).await?;
        }
        if addon.wait {
            let all = ids(work, |wave| wave != Wave::Definitions);
            let waiting = self.api.await_ready(&self.kinds, &all, self.timeout());
            self.engine.step(None, format!("wait until `{}` is ready", addon.name), waiting).await?;
        }
        self.hooks(work, Moment::After).await?;
        Inventory { unfinished: false, settled: Some(work.digest.clone()), ..begun }.write(self.api, &addon.name).await
    }

    async fn wave(&mut self, work: &Work, wave: Wave) -> Result<()> {
        let changes = work.changes.iter().map(|(&place, change)| (&work.wanted[place], change.verb));
        let changes: Vec<_> = changes.filter(|(wanted, _)| Wave::of(&wanted.id) == wave).collect();
        self.await_kinds(work, &changes.iter().map(|(wanted, _)| &wanted.id).collect::<Vec<_>>()).await?;
        let writes = changes.iter().map(|&(wanted, verb)| self.write(wanted, verb == Verb::Replace));
        in_parallel(writes.collect::<Vec<_>>()).await.map(drop)
    }

    async fn write(&self, Wanted { id, object, .. }: &Wanted, afresh: bool) -> Result<()> {
        if afresh {
            self.api.remove(&self.kinds, &[id], self.timeout()).await?;
        }
        self.api.apply_patiently(&self.kinds, id, object, self.timeout()).await
    }

    /// A kind may come from a definition that was just made, or that the add-on's own operator is yet to make.
    async fn await_kinds(&mut self, work: &Work, needed: &[&Id]) -> Result<()> {
        let (api, timeout) = (self.api, self.timeout());
        let kinds = tokio::sync::Mutex::new(&mut self.kinds);
        let missing = || async {
            let kinds = &mut **kinds.lock().await;
            api.discover(kinds, needed.iter().copied()).await?;
            let Some((id, error)) = needed.iter().find_map(|id| Some((id, kinds.path(id).err()?))) else {
                return Ok(None);
            };
            ensure!(id.built_in_kind().is_none(), "cannot apply {id}: {error}");
            Ok(Some(format!("cannot apply {id}: {error}")))
        };
        if missing().await?.is_none() {
            return Ok(());
        }
        // The short deadline starts once the operator runs: pulling its image may take long, and a misspelt kind never comes.
        let operators = ids(work, |wave| wave == Wave::Workloads);
        let known = (**kinds.lock().await).clone();
        let patience = async {
            api.await_ready(&known, &operators, timeout).await?;
            poll(DEFINITION_DEADLINE.min(timeout), missing).await
        };
        tokio::select! {
            outcome = patience => outcome,
            outcome = poll(2 * timeout, missing) => outcome,
        }
    }

    async fn hooks(&mut self, work: &Work, moment: Moment) -> Result<()> {
        let hooks: Vec<_> = work.hooks(moment).collect();
        self.await_kinds(work, &hooks.iter().map(|hook| &hook.id).collect::<Vec<_>>()).await?;
        for hook in &hooks {
            let runs = matches!(hook.id.built_in_kind(), Some("Job" | "Pod"));
            self.write(hook, runs).await?;
            if runs {
                let only = [&hook.id];
                let running = self.api.await_ready(&self.kinds, &only, self.timeout());
                self.engine.step(None, format!("run the hook {}", hook.id), running).await?;
            }
        }
        let is_spent = |it: &&&Wanted| {
            it.hook.as_ref().is_some_and(|hook| hook.goes_on_success) && !holds_data(&it.id, &it.object)
        };
        let spent: Vec<_> = hooks.iter().filter(is_spent).map(|hook| &hook.id).collect();
        self.api.remove(&self.kinds, &spent, self.timeout()).await
    }
}

/// Those of the chosen waves, but for hooks.
fn ids(work: &Work, chosen: impl Fn(Wave) -> bool) -> Vec<&Id> {
    let kept_up = work.wanted.iter().filter(|wanted| wanted.hook.is_none());
    kept_up.map(|wanted| &wanted.id).filter(|id| chosen(Wave::of(id))).collect()
}
