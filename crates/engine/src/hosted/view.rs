//! One look at a hosted control plane, and what the planner is told of it.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::Value;
use skeg_artifacts::{Cached, hosted_reference};
use skeg_plan::{Health, Level, Template, Wanted};
use skeg_protocol::ProgramName;
use skeg_render::hosted::{Build, Tenant, Workload, pod_name};
use skeg_spec::Component;

use super::management::Management;
use super::pods::Pod;
use super::reach::Direct;
use crate::Engine;
use crate::record::Record;
use crate::releases::Stage;
use crate::run::Run;

pub(crate) struct View {
    pub(super) management: Management,
    /// The build that goes into the pods.
    pub(super) skeg: Cached,
    pub(super) stateful_set: Option<Value>,
    /// One for each replica.
    pub(super) pods: Vec<Option<(Pod, Health)>>,
    pub has_data: bool,
    /// `None` until it has been published.
    pub direct: Option<Direct>,
    pub(super) is_published: bool,
}

impl Engine {
    pub(super) async fn hosted_skeg(&self, record: &Record) -> Result<Cached> {
        let arch = record.tenant()?.hosted.arch();
        self.artifacts.skeg(arch, record.spec().artifacts.node_binaries.get(&arch).map(AsRef::as_ref), None).await
    }
}

impl Record {
    pub(super) fn image_reference(&self, skeg: &Cached, level: Level) -> Result<String> {
        let hosted = self.tenant()?.hosted;
        Ok(hosted_reference(hosted.registry.as_deref(), self.release(level.version, hosted.arch())?, &skeg.program))
    }

    pub(super) fn workload(&self, skeg: &Cached, level: Level) -> Result<Workload> {
        self.render_with(skeg, level, |tenant, build| tenant.workload(build))
    }

    pub(super) fn render_with<T>(
        &self,
        skeg: &Cached,
        level: Level,
        render: impl FnOnce(&Tenant, Build) -> Result<T>,
    ) -> Result<T> {
        let (tenant, image) = (self.tenant()?, &self.image_reference(skeg, level)?);
        let release = self.release(level.version, tenant.hosted.arch())?;
        render(&tenant, Build { release, skeg: &skeg.program, emulates: level.emulates, image })
    }
}

impl View {
    /// `None` for a control plane of nodes.
    pub async fn take(run: &Run<'_>, record: &Record) -> Result<Option<Self>> {
        if !record.spec().is_hosted() {
            return Ok(None);
        }
        let (management, skeg) = tokio::try_join!(run.management(record), run.engine.hosted_skeg(record))?;
        let (api, surroundings) = (&management.api, record.surroundings()?);
        let (workload, claims) = (management.stateful_set_path(), management.path("persistentvolumeclaims"));
        let (exists, stateful_set, pods, claims, published, held) = tokio::try_join!(
            management.has_namespace(record),
            api.get(&workload),
            management.pods(record.replicas()),
            api.list::<Pod>(&claims, None),
            management.published(record),
            try_join_all(surroundings.iter().map(|object| api.holds(object))),
        )?;
        let is_running = pods.iter().flatten().any(|pod| pod.status["podIP"].is_string());
        let direct = if record.published.is_some() {
            Some(Direct::open(record, &record.endpoint()?, is_running).await?)
        } else {
            None
        };
        let mut pods: Vec<_> = pods.into_iter().map(|pod| pod.map(|pod| (pod.clone(), pod.health()))).collect();
        // A lone pod serves a moment before its status says so.
        if let [Some((pod, health @ Health::Starting))] = &mut pods[..]
            && let Some(direct) = direct.as_ref().filter(|direct| direct.serves)
            && !pod.is_ending()
            && direct.check(&pod_name(0), Duration::ZERO).await.is_ok()
        {
            *health = Health::Healthy;
        }
        let is_published = exists && !held.contains(&false) && published.is_ok() && published.ok() == record.published;
        let has_data = claims.iter().any(|claim| !claim.is_ending());
        Ok(Some(Self { management: management.clone(), skeg, stateful_set, pods, has_data, direct, is_published }))
    }

    pub fn direct(&self) -> Result<&Direct> {
        self.direct.as_ref().context("the control plane is not published")
    }

    /// For how many milliseconds the newest API server has run.
    pub fn youngest_api_server(&self) -> Option<i64> {
        let containers = self.pods.iter().flatten().flat_map(|(pod, _)| pod.containers());
        let servers = containers.filter(|container| container["name"] == Component::ApiServer.name());
        let started = servers.filter_map(|it| it["state"]["running"]["startedAt"].as_str()?.parse().ok()).max();
        started.map(|started: jiff::Timestamp| jiff::Timestamp::now().as_millisecond() - started.as_millisecond())
    }

    pub(super) fn template(&self) -> Option<Pod> {
        self.stateful_set.as_ref().and_then(Pod::template_of)
    }

    /// Of every API server that runs, or could start at any moment.
    pub fn levels(&self) -> Vec<Level> {
        let pods = self.pods.iter().flatten().map(|(pod, _)| pod.level());
        pods.chain(self.template().map(|template| template.level())).flatten().collect()
    }

    pub fn is_stopped(&self) -> bool {
        self.stateful_set.as_ref().is_some_and(|set| set["spec"]["replicas"] == 0)
    }

    pub async fn for_planner(&self, record: &Record, stage: &Stage) -> Result<skeg_plan::Hosted> {
        let wanted =
            Wanted { level: stage.level(Component::ApiServer), first_level: stage.first_level(Component::ApiServer) };
        let fingerprint_at = |level| record.workload(&self.skeg, level).map(|it| it.fingerprint);
        let fingerprint = fingerprint_at(wanted.level)?;
        let service = |(pod, health): &(Pod, Health)| {
            Some(skeg_plan::Service { level: pod.level()?, current: pod.fingerprint() == fingerprint, health: *health })
        };
        let pods: Vec<_> = self.pods.iter().map(|pod| pod.as_ref().and_then(service)).collect();
        let mut template = None;
        if let Some((live, level)) = self.template().and_then(|live| Some((live.clone(), live.level()?))) {
            let secret = self.management.path(&format!("secrets/{}", live.secret().unwrap_or("none")));
            let current = fingerprint_at(level).is_ok_and(|wanted| wanted == live.fingerprint())
                && self.stateful_set.as_ref().is_some_and(|set| set["spec"]["replicas"] == pods.len())
                && self.management.api.get::<Pod>(&secret).await?.is_some();
            template = Some(Template { level, current });
        }
        let order_matters = pods.iter().flatten().filter(|pod| !pod.current).count() > 1;
        // Without it a roll only costs etcd more elections.
        let leader = match &self.direct {
            Some(direct) if order_matters => direct.leader().await.ok(),
            _ => None,
        };
        let leader = (0..pods.len() as u32).find(|replica| Some(pod_name(*replica)) == leader);
        let release = record.release(wanted.level.version, record.tenant()?.hosted.arch())?;
        let oldest_etcd = self.pods.iter().flatten().filter_map(|(pod, _)| pod.etcd_version()).min();
        Ok(skeg_plan::Hosted {
            wanted,
            published: self.is_published,
            has_data: self.has_data,
            template,
            // A founding ends with those that began it.
            replicas: if record.founded { record.spec().hosted_replicas() } else { record.replicas() },
            pods,
            leader,
            etcd: oldest_etcd.zip(release.programs.get(&ProgramName::Etcd).map(|etcd| etcd.version)),
        })
    }
}
