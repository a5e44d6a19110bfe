//! Turns what the machines, etcd and the API report into the planner's world.

mod cluster_view;
mod enrol;
mod obstacles;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_plan::{Blocker, Health, HookPoint, Host, Level, Machine, Reboot, Registration, Versions, World};
use skeg_protocol::{Observation, ProgramName, ServiceState};
use skeg_providers::Power;
use skeg_render::Member;
use skeg_spec::{Arch, Component, Hook, Hooks};

pub(crate) use enrol::{LARGEST_CLOCK_OFFSET, Roster, examine, free_slots, role_of};
pub(crate) use obstacles::{Pod, evictable_pods};
pub(crate) use wanted::Archive;

use crate::control_plane::ControlPlane;
use crate::machines::{Seen, Sight};
use crate::record::Record;
use crate::releases::{Fetch, Stage};
use crate::run::{Opening, Run};
use crate::{Proposal, hosted};
use cluster_view::ClusterView;

/// How long a service may take to get healthy before it counts as failing, in milliseconds.
const STARTING: i64 = 60_000;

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

pub(crate) fn hooks_at(hooks: &Hooks, point: HookPoint) -> &[Hook] {
    match point {
        HookPoint::BeforeRoll => &hooks.before_roll,
        HookPoint::BeforeDrain => &hooks.before_drain,
        HookPoint::BeforeReboot => &hooks.before_reboot,
        HookPoint::AfterReboot => &hooks.after_reboot,
        HookPoint::AfterStart => &hooks.after_start,
        HookPoint::AfterRoll => &hooks.after_roll,
    }
}

pub(crate) fn health(state: &ServiceState, clock: i64) -> Health {
    match state.started {
        _ if state.healthy => Health::Healthy,
        None if state.restarts == 0 => Health::Stopped,
        Some(started) if clock - started < STARTING && state.restarts < 3 => Health::Starting,
        _ => Health::Failing,
    }
}

/// Whether its certificates may be unusable though its probe passes: half replaced by a killed run, or expired.
fn is_suspect(observation: &Observation, component: Component) -> bool {
    observation.services.get(&component).is_some_and(|state| {
        let has_expired = |certificate: &skeg_pki::Certificate| certificate.not_after <= observation.facts.clock / 1000;
        state.fingerprint.is_none() || state.certificates.values().any(has_expired)
    })
}

pub(crate) fn level(state: &ServiceState) -> Level {
    Level { version: state.version, emulates: state.emulates }
}

pub(crate) fn is_healthy(observation: &Observation, component: Component) -> bool {
    observation.services.get(&component).is_some_and(|state| state.healthy)
        || (component == Component::Etcd && observation.etcd_pod_healthy)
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

    async fn set_course(&mut self, run: &Run<'_>, fetch: Fetch) -> Result<()> {
        if let Some(restoring) = self.record.restoring.as_ref().filter(|_| !run.restores.load(Ordering::Relaxed)) {
            self.refusal = Some(Blocker::Restoring { command: restoring.command.clone() });
            return Ok(());
        }
        run.engine.resolve(&mut self.record).await?;
        let versions = self.versions();
        let course = match skeg_plan::course(&versions, self.record.version, self.record.spec().upgrade.trial) {
            Ok(course) => self.record.after_handover(course),
            Err(refusal) => {
                self.refusal = Some(refusal);
                return Ok(());
            }
        };
        let running: Vec<_> = versions.api_servers.iter().map(|level| level.version).collect();
        let arches = self.arches();
        self.stage = run.engine.stage(&mut self.record, &course, &running, &arches, fetch).await?;
        self.refusal = Box::pin(self.objection_to_handover(run)).await?.or(self.etcd_dead_end());
        Ok(())
    }

    /// The planner judges etcd's step in this round. This looks at those of the minors that follow.
    fn etcd_dead_end(&self) -> Option<Blocker> {
        let etcd_in = |minor: &u32| {
            let releases = self.record.releases.iter().filter(|release| release.kubernetes.minor == *minor);
            releases.filter_map(|release| Some(release.programs.get(&ProgramName::Etcd)?.version)).max()
        };
        let path: Vec<_> =
            [self.stage.nodes.minor].iter().chain(&self.stage.later_minors).filter_map(etcd_in).collect();
        let is_ours = self.record.spec().control_plane.external_etcd.is_none();
        path.windows(2).find_map(|step| skeg_plan::check_etcd_path(step[0], step[1]).err()).filter(|_| is_ours)
    }

    /// Of the members, and of a hosted control plane.
    pub fn arches(&self) -> BTreeSet<Arch> {
        let hosted = self.record.spec().control_plane.hosted.as_ref().map(skeg_spec::Hosted::arch);
        self.record.members.iter().filter_map(|member| self.arch(member)).chain(hosted).collect()
    }

    fn versions(&self) -> Versions {
        let mut versions = Versions::default();
        versions.api_servers.extend(self.hosted.iter().flat_map(hosted::View::levels));
        for member in &self.record.members {
            let staying = self.roster.staying.contains(&member.name);
            if let Some(seen) = self.seen(&member.name) {
                let levels = |components: &'static [Component]| {
                    components.iter().filter_map(|component| seen.observation.services.get(component)).map(level)
                };
                versions.api_servers.extend(levels(&[Component::ApiServer]));
                // One that has not yet been healthy in its new form may still fall back to the old.
                let api_server = seen.observation.services.get(&Component::ApiServer);
                let may_fall_back = api_server.is_some_and(|state| state.fingerprint.is_none());
                versions.api_servers.extend(self.record.settled.filter(|_| may_fall_back).map(Level::of));
                let followers = levels(&[
                    Component::ControllerManager,
                    Component::Scheduler,
                    Component::Kubelet,
                    Component::KubeProxy,
                ]);
                match self.record.held_version(member) {
                    // Only the skew policy ties a pool that is held back to the control plane.
                    Some(_) => versions.stranded.extend(followers.map(|level| (member.name.clone(), level.version))),
                    None => versions.followers.extend(followers),
                }
            } else if staying && !matches!(self.roster.sights[&member.name], Sight::Absent) {
                let kubelet = self.view.node(&member.name).and_then(|node| node.kubelet_version());
                versions.stranded.extend(kubelet.map(|version| (member.name.clone(), version)));
                let is_control_plane = member.role == skeg_spec::Role::ControlPlane;
                versions.api_servers.extend(self.record.settled.filter(|_| is_control_plane).map(Level::of));
            }
        }
        // etcd's data is of some version even where no API server is left to tell.
        let has_data = || self.roster.sights.values().filter_map(Sight::observation).any(|seen| seen.etcd_data);
        if versions.api_servers.is_empty() && (self.record.founded || has_data()) {
            versions.api_servers.extend(self.record.settled.map(Level::of));
        }
        versions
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

    async fn world(&self, run: &Run<'_>) -> Result<World> {
        let (record, spec) = (&self.record, self.record.spec());
        let api = self.view.nodes.as_ref().map(|_| self.control_plane.api());
        let any_leaving = record.members.len() > self.roster.staying.len();
        let (objects, volumes) = match &api {
            Some(api) => tokio::try_join!(
                async { self.compare_objects(api).await.map(Some) },
                cluster_view::local_volumes(api, any_leaving)
            )?,
            None => (None, BTreeMap::new()),
        };
        let mut nodes =
            record.members.iter().map(|member| self.node(run, member, &volumes)).collect::<Result<Vec<_>>>()?;
        nodes.extend(self.roster.outsiders.iter().map(|(address, role, why)| skeg_plan::Node {
            name: address.clone(),
            role: *role,
            pool: String::new(),
            max_unavailable: 1,
            leaving: false,
            wanted: BTreeMap::new(),
            machine: Machine::Unusable(why.clone()),
            registration: None,
            local_volumes: Vec::new(),
            reboot: Reboot::NotWanted,
        }));
        use HookPoint::*;
        let points = [BeforeRoll, BeforeDrain, BeforeReboot, AfterReboot, AfterStart, AfterRoll];
        let is_to_make = |node: &skeg_plan::Node| !node.leaving && matches!(node.machine, Machine::Absent);
        Ok(World {
            shared_differs: (record.estate.is_some() && nodes.iter().any(is_to_make))
                || run.shared_differs(record).await?,
            nodes,
            founded: record.founded,
            founders: record.founders.clone(),
            external_etcd: spec.control_plane.external_etcd.is_some() || spec.is_hosted(),
            hosted: match &self.hosted {
                Some(hosted) => Some(hosted.for_planner(record, &self.stage).await?),
                None => None,
            },
            handover: self.handover(),
            etcd: self.view.etcd.clone(),
            api: objects,
            roll_open: record.roll_open,
            rotating: record.rotation.is_some() && record.restoring.is_none(),
            hooks: points.into_iter().filter(|point| !hooks_at(&spec.hooks, *point).is_empty()).collect(),
            obstacles: Vec::new(),
            addons: BTreeSet::new(),
            delete_local_volumes: run.engine.options.delete_local_volumes,
        })
    }

    fn node(&self, run: &Run<'_>, member: &Member, volumes: &BTreeMap<String, Vec<String>>) -> Result<skeg_plan::Node> {
        let (spec, seen) = (self.record.spec(), self.seen(&member.name));
        let machine = match &self.roster.sights[&member.name] {
            Sight::Absent => Machine::Absent,
            Sight::Off => Machine::Off,
            Sight::Unusable(why) => Machine::Unusable(why.clone()),
            Sight::Up(seen) => Machine::Up(self.host(member, seen)?),
        };
        let object = self.node_object(member)?;
        let registration = self.view.node(&member.name).map(|node| Registration {
            current: node.patch(&object).is_none(),
            gains_evicting_taint: node.gains_evicting_taint(&object),
            ready: node.readiness_with(spec.network.plugin).is_ok(),
            cordoned_by_skeg: node.cordoned_by_skeg(),
        });
        let reboot = match (seen, self.record.reboots.get(&member.name)) {
            (Some(seen), _) if seen.power == Power::OnWithOtherMounts => Reboot::Due,
            (Some(seen), Some(boot)) if seen.observation.facts.boot_id == *boot => Reboot::Due,
            (Some(_), Some(_)) => Reboot::Happened,
            _ => Reboot::NotWanted,
        };
        Ok(skeg_plan::Node {
            name: member.name.clone(),
            role: member.role,
            pool: member.pool.clone(),
            max_unavailable: member.pool(spec).map_or(1, |pool| pool.max_unavailable),
            leaving: !self.roster.staying.contains(&member.name),
            wanted: self.wanted_levels(run, member)?,
            machine,
            registration,
            local_volumes: volumes.get(&member.name).cloned().unwrap_or_default(),
            reboot,
        })
    }

    fn host(&self, member: &Member, seen: &Seen) -> Result<Host> {
        let observation = &seen.observation;
        let mut host = Host {
            claimed: observation.identity.is_some()
                && observation.settings == Some(self.record.host_settings(member.role)),
            ports_differ: seen.power == Power::OnWithOtherPorts,
            has_images: self.missing_images(member, seen)?.is_empty(),
            etcd_data: observation.etcd_data,
            ..Host::default()
        };
        for component in skeg_render::components(self.record.spec(), member.role) {
            let target = self.target(member, seen, self.stage_of(member).level(component))?;
            if target.programs(component).iter().all(|program| observation.programs.contains(&program.folder())) {
                host.staged.insert(component);
            }
            let Some(state) = observation.services.get(&component) else { continue };
            let service = self.record.renderer().service(target, component)?;
            let current = state.fingerprint == Some(service.fingerprint())
                && self.record.accepts_certificates(&service, state, observation.facts.clock / 1000)
                && !self.keeps_old_tokens(seen, component);
            let is_mute = match component {
                Component::Etcd => self.view.etcd.is_none(),
                Component::ApiServer => self.view.nodes.is_none(),
                _ => false,
            };
            let is_broken = state.healthy && is_mute && is_suspect(observation, component);
            let health = if is_broken { Health::Failing } else { health(state, observation.facts.clock) };
            host.services.insert(component, skeg_plan::Service { level: level(state), current, health });
        }
        Ok(host)
    }
}
