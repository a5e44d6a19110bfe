//! A survey, in the planner's terms.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use skeg_plan::{Health, HookPoint, Host, Machine, Reboot, Registration, World};
use skeg_providers::Power;
use skeg_render::Member;
use skeg_spec::{Component, Hook, Hooks};

use super::health::{health, is_suspect, level};
use super::{Survey, cluster_view};
use crate::machines::{Seen, Sight};
use crate::run::Run;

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

impl Survey {
    pub(super) async fn world(&self, run: &Run<'_>) -> Result<World> {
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
        let any_to_make = nodes.iter().any(|node| !node.leaving && matches!(node.machine, Machine::Absent));
        Ok(World {
            shared_differs: run.shared_differs(record, any_to_make).await?,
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
