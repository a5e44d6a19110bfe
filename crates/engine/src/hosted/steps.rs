//! What each step of a hosted control plane does.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::try_join_all;
use serde_json::Value;
use skeg_kube::{object_path, poll, unless};
use skeg_plan::{Change, Health, HostedStep, Level};
use skeg_protocol::hosted::EMPTY_VOLUME;
use skeg_render::hosted::{Beginning, NAME, Workload, pod_name};

use super::View;
use super::management::Management;
use super::pods::Pod;
use crate::execute::release_leases;
use crate::node_object::NODES;
use crate::record::Record;
use crate::retry;
use crate::run::Run;
use crate::survey::Survey;

const PAUSE: Duration = Duration::from_millis(50);
/// How long a pod is given to get healthy before it is asked why it is not.
const PATIENCE: Duration = Duration::from_secs(5);

impl Run<'_> {
    pub(crate) async fn hosted_step(&self, survey: &Survey, step: HostedStep) -> Result<()> {
        // An earlier step of this round may have changed the number of replicas.
        let (record, view) = (&self.saved().await?, survey.hosted()?);
        match step {
            HostedStep::Publish => self.publish(record, &view.management).await,
            HostedStep::DeliverImage { level } => Box::pin(self.engine.deliver_image(record, view, level)).await,
            HostedStep::Rehearse { level } => view.rehearse(record, level, self.engine.options.timeout).await,
            HostedStep::Define { level } => view.management.define(&record.workload(&view.skeg, level)?).await,
            HostedStep::Converge { replica, level, change } => {
                Box::pin(self.converge_pod(survey, record, replica, level, change)).await
            }
            HostedStep::Add { replica, level } => Box::pin(self.add_replica(record, view, replica, level)).await,
            HostedStep::Remove { replica } => self.remove_replica(survey, record, replica).await,
        }
    }

    async fn publish(&self, record: &Record, management: &Management) -> Result<()> {
        let api = &management.api;
        if unless(409, api.create("/api/v1/namespaces", &record.tenant()?.namespace_object()).await)?.is_none() {
            management.has_namespace(record).await?;
        }
        let surroundings = record.surroundings()?;
        let applying = try_join_all(surroundings.iter().map(|object| api.apply(object)));
        tokio::try_join!(applying, management.claim_volumes(record))?;
        if record.founded {
            try_join_all(record.tenant()?.surplus().iter().map(async |object| api.delete(&object_path(object)?).await))
                .await?;
        }
        let look = || async { management.published(record).await?.map_err(|why| anyhow!(why)) };
        let published = retry(self.engine.options.timeout, 4 * PAUSE, look).await?;
        self.update(|record| {
            record.api_names.insert(published.endpoint.host.clone());
            record.published = Some(published);
        })
        .await
    }

    /// From here on, a member that finds its volume empty founds nothing.
    pub(crate) async fn end_hosted_founding(&self, survey: &Survey) -> Result<()> {
        let Some(view) = &survey.hosted else { return Ok(()) };
        self.tidy_restored(survey).await?;
        view.management.api.apply(&survey.record.tenant()?.etcd_settings(Beginning::Founded)).await.map(drop)
    }

    async fn converge_pod(
        &self,
        survey: &Survey,
        record: &Record,
        replica: u32,
        level: Level,
        change: Change,
    ) -> Result<()> {
        let (view, timeout) = (survey.hosted()?, self.engine.options.timeout);
        let (management, wanted) = (&view.management, record.workload(&view.skeg, level)?);
        let seen = view.pods[replica as usize].as_ref().map(|(pod, _)| pod);
        if matches!(change, Change::Reconfigure | Change::From(_)) {
            self.make_way(record, view, replica).await?;
        }
        let broken = seen.filter(|_| change == Change::Repair).map(|pod| pod.metadata.uid.as_str());
        let mut outcome = view.await_pod(record, replica, &wanted.fingerprint, broken, timeout).await;
        if let (Err(error), true) = (&outcome, record.founded && record.replicas() > 1)
            && (format!("{error:#}").contains(EMPTY_VOLUME)
                || matches!(view.seat(record, replica)?.member().await, Ok(None)))
        {
            let what = format!("have control-plane pod {replica} join etcd anew");
            outcome = self.engine.step(None, what, Box::pin(view.join(record, replica, &wanted, timeout))).await;
        }
        let pod = match outcome {
            Ok(pod) => pod,
            Err(error) if may_fall_back(view, replica, level, change) => {
                let what = format!("put control-plane pod {replica} back as it was");
                return match self.engine.step(None, what, fall_back(record, view, wanted, replica, timeout)).await {
                    Ok(()) => Err(error),
                    Err(second) => bail!("{error:#}\n{second:#}"),
                };
            }
            Err(error) => return Err(error),
        };
        if record.founded {
            // Times of creation are whole seconds.
            let made = pod.metadata.creation_timestamp.map_or(0, |made| made.as_millisecond() + 1000);
            release_leases(&survey.control_plane.api(), &pod.metadata.name, |_| made).await?;
        }
        if seen.is_some_and(|seen| seen.secret() != pod.secret()) {
            management.prune_secrets(record).await?;
        }
        Ok(())
    }
}

/// An API server of the next minor may have written what the one before cannot read.
fn may_fall_back(view: &View, replica: u32, level: Level, change: Change) -> bool {
    let was = view.pods[replica as usize].as_ref().map(|(pod, _)| pod.fingerprint());
    let can_undo = match change {
        Change::From(old) => old.minor() == level.minor(),
        change => change == Change::Reconfigure,
    };
    can_undo && view.template().is_some_and(|template| Some(template.fingerprint()) == was)
}

async fn fall_back(record: &Record, view: &View, mut tried: Workload, replica: u32, timeout: Duration) -> Result<()> {
    let before = view.stateful_set.as_ref().context("there was no StatefulSet")?;
    tried.stateful_set["spec"]["template"] = before["spec"]["template"].clone();
    view.management.api.apply(&tried.stateful_set).await?;
    let template = view.template().unwrap_or_default();
    view.await_pod(record, replica, template.fingerprint(), None, timeout).await.map(drop)
}

impl View {
    pub(super) async fn await_pod(
        &self,
        record: &Record,
        replica: u32,
        fingerprint: &str,
        broken: Option<&str>,
        timeout: Duration,
    ) -> Result<Pod> {
        let (management, direct) = (&self.management, self.direct()?);
        management.replace_pod(replica, fingerprint, broken, timeout).await?;
        let (pods, name) = (management.path("pods"), pod_name(replica));
        let (path, is_alone) = (management.pod_path(replica), record.tenant()?.is_alone());
        let now = async || management.api.get::<Pod>(&path).await?.context("the pod has vanished");
        let healthy = async {
            // Of several, the Service leads only to those that are Ready.
            let can_be_asked = |pod: &Pod| {
                let can = (is_alone && pod.status["podIP"].is_string()) || pod.health() == Health::Healthy;
                can.then_some(()).ok_or_else(|| pod.trouble().unwrap_or_else(|| "it has not started".into()))
            };
            // A learner serves no API server, whichever run added it.
            let (seat, may_be_learner) = (self.seat(record, replica)?, record.founded && record.replicas() > 1);
            tokio::select! {
                ready = management.api.wait(&pods, &name, timeout, can_be_asked) => ready?,
                Err(error) = seat.promote(2 * timeout), if may_be_learner => return Err(error),
            }
            retry(timeout, PAUSE, || direct.check(&name, PATIENCE)).await
        };
        let crashed =
            management.api.wait(&pods, &name, 3 * timeout, |pod: &Pod| pod.crash().map(drop).ok_or_else(String::new));
        match tokio::select! { outcome = healthy => outcome, Ok(()) = crashed => Err(anyhow!("it has crashed")) } {
            Ok(()) => now().await,
            Err(error) => Err(match now().await.ok().and_then(|pod| pod.crash().or(pod.trouble())) {
                Some(why) if !format!("{error:#}").contains(&why) => anyhow!("{error:#}: {why}"),
                _ => error,
            }),
        }
    }
}

impl Management {
    /// The scheduler looks only once a second whether a volume is ready, so those of a new cluster get a head start.
    async fn claim_volumes(&self, record: &Record) -> Result<()> {
        let (tenant, Beginning::Founding) = (record.tenant()?, record.beginning()) else { return Ok(()) };
        let nodes: Option<Value> = self.api.get(&format!("{NODES}?limit=2")).await?;
        let only_choice = match nodes.as_ref().and_then(|nodes| nodes["items"].as_array()).map(Vec::as_slice) {
            Some([node]) if node["spec"]["taints"].is_null() && tenant.hosted.node_selector.is_empty() => {
                node["metadata"]["name"].as_str()
            }
            _ => None,
        };
        let path = self.path("persistentvolumeclaims");
        let create = async |claim| unless(409, self.api.create(&path, &claim).await);
        try_join_all(tenant.first_claims(only_choice).into_iter().map(create)).await.map(drop)
    }

    pub(super) async fn define(&self, workload: &Workload) -> Result<()> {
        self.api.apply(&workload.secret).await?;
        self.api.apply(&workload.stateful_set).await.map(drop)
    }

    pub(super) async fn await_others(&self, record: &Record, replica: u32, timeout: Duration) -> Result<()> {
        let sick = || async {
            let pods = (0..).zip(self.pods(record.replicas()).await?);
            let mut others = pods.filter(|(other, _)| *other != replica);
            let sick = others.find(|(_, pod)| pod.as_ref().is_none_or(|pod| pod.health() != Health::Healthy));
            Ok(sick.map(|(other, _)| format!("control-plane pod {other} is not healthy")))
        };
        poll(timeout, sick).await
    }

    /// Deletes the pod unless it has `fingerprint` and is not the `broken` one, and waits for one that does.
    pub(super) async fn replace_pod(
        &self,
        replica: u32,
        fingerprint: &str,
        broken: Option<&str>,
        timeout: Duration,
    ) -> Result<()> {
        let path = self.pod_path(replica);
        let old = || async {
            let Some(pod) = self.api.get::<Pod>(&path).await? else { return Ok(Some(self.why_no_pod().await)) };
            let is_wanted = pod.fingerprint() == fingerprint && Some(&*pod.metadata.uid) != broken;
            if !is_wanted && !pod.is_ending() {
                self.api.delete(&path).await?;
            }
            Ok((!is_wanted || pod.is_ending()).then(|| "the old pod has not ended".into()))
        };
        poll(timeout, old).await
    }

    /// A quota or an admission rule that refuses a pod shows only in its StatefulSet's events.
    async fn why_no_pod(&self) -> String {
        let fields = format!("type=Warning,involvedObject.name={NAME}");
        let events: Vec<Value> = self.api.list(&self.path("events"), Some(&fields)).await.unwrap_or_default();
        events.last().and_then(|event| event["message"].as_str()).unwrap_or("the pod has not been made").into()
    }

    /// They hold keys that may have been retired.
    async fn prune_secrets(&self, record: &Record) -> Result<()> {
        let template = self.api.get(&self.stateful_set_path()).await?.as_ref().and_then(Pod::template_of);
        let users: Vec<_> = self.pods(record.replicas()).await?.into_iter().chain([template]).collect();
        let secrets: Vec<Pod> = self.api.list(&self.path("secrets"), None).await?;
        let names = secrets.iter().map(|secret| secret.metadata.name.as_str());
        let is_used = |name: &str| users.iter().flatten().any(|pod| pod.secret() == Some(name));
        for name in names.filter(|name| name.starts_with(&format!("{NAME}-")) && !is_used(name)) {
            self.api.delete(&self.path(&format!("secrets/{name}"))).await?;
        }
        Ok(())
    }
}
