//! What the engine would see of the simulation, and the versions that it would choose.

use std::collections::BTreeSet;

use skeg_plan::{
    Api, Blocker, Course, Health, HookPoint, Host, Level, Machine, Node, Phase, Reboot, Registration, Service,
    Versions, Wanted, World,
};
use skeg_spec::Component::{self, Agent, ApiServer, ControllerManager, KubeProxy, Kubelet, Scheduler};
use skeg_spec::{Role, Version};

use super::machine::{Form, Power, Process};
use super::{Cordon, NEWEST_PATCH, Name, Provider, Simulation, build, is_control_plane, kubernetes, pool};

/// The releases of one round.
#[derive(Clone, Copy)]
pub struct Stage {
    pub control_plane: Level,
    pub nodes: Version,
    pub first: Version,
    pub later_minors: usize,
}

impl Stage {
    pub fn level(&self, component: Component) -> Level {
        match component {
            ApiServer | ControllerManager | Scheduler => self.control_plane,
            _ => Level::of(build(component, self.nodes)),
        }
    }

    fn wanted(&self, component: Component) -> Wanted {
        let level = self.level(component);
        let first_level = if self.first == self.nodes { level } else { Level::of(build(component, self.first)) };
        Wanted { level, first_level }
    }
}

impl Simulation {
    /// Takes the file's new hosts into the record. One that does not answer stays outside.
    pub(super) fn enrol(&mut self) {
        let is_new = |name: &Name| !self.record.members.contains(name);
        let admitted = |name: &Name| self.provider == Provider::Local || self.machines[name].is_reachable();
        let new: Vec<_> = self.record.file.hosts().filter(is_new).filter(admitted).collect();
        self.record.api_names.extend(new.iter().filter(|name| is_control_plane(name)));
        self.record.members.extend(new);
    }

    pub(super) fn is_unusable(&self, name: Name) -> bool {
        let machine = &self.machines[name];
        !machine.is_reachable() && (self.provider == Provider::Ssh || machine.power == Power::On)
    }

    pub(super) fn set_course(&mut self) -> Result<Stage, Blocker> {
        let (versions, target) = (self.versions(), self.record.file.version);
        let Course { minor, emulates, oldest, later } = skeg_plan::course(&versions, target, self.record.file.trial)?;
        let running = || versions.api_servers.iter().map(|level| level.version);
        let record = &mut self.record;
        let mut pin = |minor| {
            let known = running().chain(record.settled).filter(|version| version.minor == minor).max();
            let pinned = record.releases.iter().copied().rfind(|version| version.minor == minor);
            let version = if minor == target.minor {
                target
            } else {
                known.or(pinned).unwrap_or(kubernetes(minor, NEWEST_PATCH))
            };
            record.releases.insert(version);
            version
        };
        let (first, nodes, version) = (pin(oldest), pin(emulates.unwrap_or(minor)), pin(minor));
        Ok(Stage { control_plane: Level { version, emulates }, nodes, first, later_minors: later.len() })
    }

    fn versions(&self) -> Versions {
        let mut versions = Versions::default();
        for &name in &self.record.members {
            let (machine, staying) = (&self.machines[name], self.record.file.lists(name));
            if machine.is_reachable() {
                versions.api_servers.extend(machine.level(ApiServer));
                let may_fall_back = machine.units.get(&ApiServer).is_some_and(|unit| !unit.settled);
                versions.api_servers.extend(self.record.settled.filter(|_| may_fall_back).map(Level::of));
                let followers = [ControllerManager, Scheduler, Kubelet, KubeProxy].map(|it| machine.level(it));
                versions.followers.extend(followers.into_iter().flatten());
            } else if staying && (self.is_unusable(name) || machine.power != Power::Absent) {
                let kubelet = self.objects.nodes.get(name).filter(|_| self.api_answers()).and_then(|node| node.kubelet);
                versions.stranded.extend(kubelet.map(|version| (name.into(), version)));
                versions.api_servers.extend(self.record.settled.filter(|_| is_control_plane(name)).map(Level::of));
            }
        }
        let has_data = self.record.control_planes().any(|name| self.machines[name].data.is_some());
        if versions.api_servers.is_empty() && (self.record.founded || has_data) {
            versions.api_servers.extend(self.record.settled.map(Level::of));
        }
        versions
    }

    pub(super) fn form(&self, component: Component, level: Level) -> Form {
        let control_planes = match component {
            Agent => self.record.control_planes().collect(),
            ApiServer => self.record.api_names.iter().copied().collect(),
            _ => Vec::new(),
        };
        Form { level, settings: self.record.file.settings.get(&component).copied().unwrap_or_default(), control_planes }
    }

    pub(super) fn world(&self, stage: &Stage) -> World {
        use HookPoint::*;
        let (record, api_answers) = (&self.record, self.api_answers());
        let outsiders = record.file.hosts().filter(|name| !record.members.contains(name));
        let names = record.members.iter().copied().chain(outsiders);
        let hooks = [BeforeRoll, BeforeDrain, BeforeReboot, AfterReboot, AfterStart, AfterRoll];
        let can_compare = api_answers || !record.founded;
        let phases = [Phase::Early, Phase::Late].into_iter().filter(|_| record.file.addons && can_compare);
        let is_due = |phase: &Phase| *phase == Phase::Early || stage.later_minors == 0;
        let addons = phases.filter(is_due).filter(|phase| !api_answers || !self.objects.addons.contains(phase));
        World {
            shared_differs: false,
            nodes: names.map(|name| self.node(name, stage, api_answers)).collect(),
            founded: record.founded,
            founders: record.founders.iter().map(|&name| name.into()).collect(),
            external_etcd: record.file.external_etcd,
            hosted: None,
            handover: None,
            etcd: self.etcd_view(),
            api: api_answers.then(|| Api {
                early_objects_differ: !self.objects.early,
                late_objects_differ: self.objects.late != Some(stage.nodes.minor),
            }),
            roll_open: record.roll_open,
            rotating: false,
            hooks: if record.file.hooks { hooks.into() } else { BTreeSet::new() },
            obstacles: Vec::new(),
            addons: addons.collect(),
            delete_local_volumes: self.delete_local_volumes,
        }
    }

    fn node(&self, name: Name, stage: &Stage, api_answers: bool) -> Node {
        let (file, machine) = (&self.record.file, &self.machines[name]);
        let has_volume = api_answers && self.objects.volumes.contains(name);
        let local_volumes = Vec::from_iter(has_volume.then(|| "`shop/orders`".into()));
        let registration = self.objects.nodes.get(name).filter(|_| api_answers).map(|node| Registration {
            current: node.taints == file.taints,
            gains_evicting_taint: node.taints != file.taints && file.taints % 2 == 1,
            ready: self.is_ready(name),
            cordoned_by_skeg: node.cordon == Some(Cordon::Skeg),
        });
        let components = file.components(name).filter(|_| !self.is_unusable(name));
        Node {
            name: name.into(),
            role: if is_control_plane(name) { Role::ControlPlane } else { Role::Worker },
            pool: pool(name).into(),
            max_unavailable: file.max_unavailable,
            leaving: !file.lists(name),
            wanted: components.map(|component| (component, stage.wanted(component))).collect(),
            machine: match machine.power {
                _ if self.is_unusable(name) => Machine::Unusable("no route to host".into()),
                Power::On => Machine::Up(self.host(name, stage)),
                Power::Off | Power::Rebooting => Machine::Off,
                Power::Absent => Machine::Absent,
            },
            registration,
            local_volumes,
            reboot: match self.record.reboots.get(name).filter(|_| machine.is_reachable()) {
                Some(&boot) if boot == machine.boot => Reboot::Due,
                Some(_) => Reboot::Happened,
                None => Reboot::NotWanted,
            },
        }
    }

    fn host(&self, name: Name, stage: &Stage) -> Host {
        let machine = &self.machines[name];
        let is_staged =
            |component: &Component| machine.programs.contains(&(*component, stage.level(*component).version));
        let services = machine.units.iter().map(|(&component, unit)| {
            let health = match unit.process {
                _ if self.is_healthy(name, component) => Health::Healthy,
                Process::Stopped => Health::Stopped,
                _ if unit.young => Health::Starting,
                _ => Health::Failing,
            };
            let current = unit.settled && unit.form == self.form(component, stage.level(component));
            (component, Service { level: unit.form.level, current, health })
        });
        Host {
            claimed: machine.claimed,
            ports_differ: false,
            staged: self.record.file.components(name).filter(is_staged).collect(),
            has_images: [stage.first, stage.nodes].iter().all(|version| machine.images.contains(&version.minor)),
            services: services.collect(),
            etcd_data: machine.data.is_some(),
        }
    }
}
