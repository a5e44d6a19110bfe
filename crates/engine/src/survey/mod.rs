//! Gathers what the machines, etcd and the API report, and has the planner judge it.

mod cluster_view;
mod course;
mod enrol;
mod fitness;
mod health;
mod obstacles;
mod wanted;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_plan::Blocker;
use skeg_render::Member;
use skeg_spec::{Arch, Component};

pub(crate) use enrol::{Roster, free_slots, role_of};
pub(crate) use fitness::{LARGEST_CLOCK_OFFSET, examine};
pub(crate) use health::{health, is_healthy, level};
pub(crate) use obstacles::{Pod, evictable_pods};
pub(crate) use wanted::Archive;
pub(crate) use world::hooks_at;

use crate::control_plane::ControlPlane;
use crate::machines::{Seen, Sight};
use crate::record::Record;
use crate::releases::{Fetch, Stage};
use crate::run::{Opening, Run};
use crate::{Proposal, hosted};
use cluster_view::ClusterView;
use health::is_suspect;

/// One look at a whole cluster.
pub(crate) struct Survey {
    /// With this look's new members and releases in it.
    pub record: Record,
    pub roster: Roster,
    pub control_plane: Arc<ControlPlane>,
    pub view: ClusterView,
    pub hosted: Option<hosted::View>,
    pub stage: Stage,
    pub dns_nodes: BTreeSet<String>,
    /// Why the file's version is not pursued.
    refusal: Option<Blocker>,
}

impl Survey {
    /// Looks, without deciding on versions.
    pub async fn take(run: &Run<'_>, opening: Opening) -> Result<Self> {
        let (survey, api_error) = Self::take_regardless(run, opening, Duration::MAX).await?;
        api_error.map_or(Ok(survey), Err)
    }

    /// Also succeeds if API servers that seem well cannot be read within `patience`, and says why.
    pub async fn take_regardless(
        run: &Run<'_>,
        Opening { mut record, sights }: Opening,
        patience: Duration,
    ) -> Result<(Self, Option<anyhow::Error>)> {
        let roster = enrol::enrol(run, &mut record, &sights).await?;
        let hosted = Box::pin(hosted::View::take(run, &record)).await?;
        let is_usable = |member: &&Member| !matches!(roster.sights[&member.name], Sight::Unusable(_));
        let healthy = |component| {
            let is_up = |member: &&Member| {
                roster.sights[&member.name].observation().is_some_and(|seen| is_healthy(seen, component))
            };
            record.control_planes().filter(is_up).map(|member| member.name.as_str()).collect::<Vec<_>>()
        };
        let nodes = record.control_planes().filter(is_usable).map(|member| record.machine(member)).collect();
        let serving = healthy(Component::ApiServer).into_iter().map(String::from).collect();
        let control_plane = ControlPlane::new(
            run.machines.clone(),
            nodes,
            serving,
            hosted.as_ref().and_then(|hosted| hosted.direct.clone()),
        );
        // API servers that refuse the node's own credentials are for the plan to repair.
        let may_refuse = healthy(Component::ApiServer)
            .iter()
            .all(|node| roster.sights[*node].observation().is_some_and(|seen| is_suspect(seen, Component::ApiServer)));
        let (view, api_error) =
            ClusterView::read(&control_plane, &record.members, &healthy(Component::Etcd), patience).await;
        let staying = record.members.iter().filter(|member| roster.staying.contains(&member.name));
        let dns_nodes = skeg_render::objects::dns_nodes(record.spec(), staying);
        let survey_is_hosted = hosted.is_some();
        let survey = Self {
            dns_nodes,
            stage: Stage::of(record.version),
            refusal: None,
            record,
            roster,
            control_plane,
            view,
            hosted,
        };
        Ok((survey, api_error.filter(|_| !may_refuse || survey_is_hosted)))
    }

    pub fn hosted(&self) -> Result<&hosted::View> {
        self.hosted.as_ref().context("the control plane is not hosted")
    }

    pub fn seen(&self, node: &str) -> Option<&Seen> {
        if let Some(Sight::Up(seen)) = self.roster.sights.get(node) { Some(seen) } else { None }
    }

    /// The members that are in the file and answer.
    pub fn working(&self) -> impl Iterator<Item = (&Member, &Seen)> {
        let staying = self.record.members.iter().filter(|member| self.roster.staying.contains(&member.name));
        staying.filter_map(|member| Some((member, self.seen(&member.name)?)))
    }

    /// Decides which versions this round goes to, and plans it.
    pub async fn propose(&mut self, run: &Run<'_>, fetch: Fetch) -> Result<Proposal> {
        self.set_course(run, fetch).await?;
        let mut proposal = Proposal {
            cluster: self.record.name().into(),
            version: self.stage.control_plane.version.into(),
            later_minors: self.stage.later_minors.clone(),
            ..Proposal::default()
        };
        if let Some(refusal) = self.refusal.clone() {
            proposal.plan.blockers.push(refusal);
            return Ok(proposal);
        }
        proposal.later_replacements = self.begin_replacements(&self.versions().api_servers)?;
        let (mut world, addons) = tokio::try_join!(self.world(run), run.pending_addons(self))?;
        (world.addons, proposal.addons) = (addons.phases, addons.changes);
        run.addons.iter().for_each(|addons| self.record.addon_versions = addons.versions());
        proposal.plan = skeg_plan::plan(&world);
        // Budgets and APIs in use are costly to read, so they are read only for a plan that they could hinder.
        world.obstacles = obstacles::examine(self, &run.engine.options, &mut proposal).await?;
        if !world.obstacles.is_empty() {
            proposal.plan = skeg_plan::plan(&world);
            proposal.notes.clear();
        }
        // A member that passes its probe has a quorum, even if it refuses the node's expired certificate.
        if proposal.has_changes() && self.working().any(|(_, seen)| is_healthy(&seen.observation, Component::Etcd)) {
            proposal.plan.blockers.retain(|blocker| *blocker != Blocker::NoQuorum);
        }
        proposal.notes.extend(addons.notes);
        proposal.notes.extend(self.record.rotation.iter().map(ToString::to_string));
        Ok(proposal)
    }

    /// Of the members, and of a hosted control plane.
    pub fn arches(&self) -> BTreeSet<Arch> {
        let hosted = self.record.spec().control_plane.hosted.as_ref().map(skeg_spec::Hosted::arch);
        self.record.members.iter().filter_map(|member| self.arch(member)).chain(hosted).collect()
    }

    pub fn arch(&self, member: &Member) -> Option<Arch> {
        match &self.roster.sights[&member.name] {
            Sight::Up(seen) => seen.observation.facts.arch,
            Sight::Absent | Sight::Off => {
                Some(self.record.machine_settings(member).and_then(|settings| settings.arch).unwrap_or(Arch::NATIVE))
            }
            Sight::Unusable(_) => None,
        }
    }
}
