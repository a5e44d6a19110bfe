//! Judges how a run ended, and does what skeg advises.

use skeg_plan::{Blocker, Level};
use skeg_spec::Component::{ApiServer, ControllerManager, Etcd, Scheduler};

use super::machine::Process;
use super::{Command, Cordon, FATAL, NEWEST_PATCH, Outcome, Simulation, build, kubernetes, named, names};

impl Simulation {
    pub(super) fn check_as_wanted(&self) {
        let (record, file) = (&self.record, &self.record.file);
        let require = |holds, what: &str| self.require(holds, || format!("done, but {what}"));
        require(record.members.len() == file.hosts().count(), "the nodes are not those of the file");
        require(record.founded && !record.roll_open && record.reboots.is_empty(), "the record has work left");
        require(self.objects.early && self.objects.late.is_some(), "objects are missing");
        require(!file.addons || self.objects.addons.len() == 2, "add-ons are missing");
        let members = if file.external_etcd { 0 } else { file.control_planes.len() };
        require(self.etcd.members.len() == members && self.etcd.voters().count() == members, "etcd has other members");
        require(self.objects.nodes.len() == record.members.len(), "the Nodes are not those of the file");
        for name in file.hosts() {
            let node = &self.objects.nodes[name];
            require(
                node.cordon != Some(Cordon::Skeg) && node.taints == file.taints,
                "a Node is cordoned or not current",
            );
            for component in file.components(name) {
                require(self.is_healthy(name, component), "a service is not healthy");
                let form = &self.machines[name].units[&component].form;
                require(*form == self.form(component, form.level), "a service has old settings");
                let stays_behind = file.trial && !matches!(component, ApiServer | ControllerManager | Scheduler);
                require(stays_behind || form.level.version == build(component, file.version), "a version is wrong");
                require(file.trial || form.level.emulates.is_none(), "a trial goes on");
            }
        }
        require(names().all(|name| file.lists(name) || !self.machines[name].claimed), "a former node was not cleaned");
    }

    /// Even a run that is blocked frees every node that works.
    pub(super) fn check_cordons(&self) {
        for (name, node) in self.objects.nodes.iter().filter(|_| self.api_answers()) {
            let works = self.record.file.components(name).all(|component| self.answers(name, component));
            self.require(!works || node.cordon != Some(Cordon::Skeg), || format!("{name} is left cordoned"));
        }
    }

    pub(super) fn check_blocker(&self, blocker: &Blocker) {
        let (record, file) = (&self.record, &self.record.file);
        let is_away = |node: &str| file.lists(named(node)) && !self.machines[node].is_reachable();
        let etcd_versions = || record.control_planes().filter_map(|name| self.level(name, Etcd)).map(|it| it.version);
        let is_true = match blocker {
            Blocker::Unusable { node, .. } | Blocker::ControlPlaneMissing { node } => is_away(node),
            Blocker::FounderMissing { node, .. } => is_away(node) && !record.founded,
            Blocker::FoundersChanged { .. } => !record.founded && record.founders != file.control_planes,
            Blocker::Gone => record.founded && !self.etcd.voters().any(|member| self.holds_data(member)),
            Blocker::NoQuorum => self.etcd_view().is_none(),
            Blocker::WouldCostQuorum { .. } => self.etcd.voters().any(|it| !self.machines[it.node].is_reachable()),
            Blocker::LocalVolumes { node, .. } => !file.lists(named(node)) && self.objects.volumes.contains(&**node),
            Blocker::StillLeaving { node } => !file.lists(named(node)) && record.members.contains(&named(node)),
            Blocker::Downgrade { running, target } => {
                let has_run = names()
                    .filter_map(|name| self.level(name, ApiServer))
                    .map(Level::minor)
                    .chain(self.newest_minor)
                    .max();
                target.minor < *running && has_run.max(record.settled.map(|it| it.minor)) >= Some(*running)
            }
            Blocker::KubeletTooOld { node, version, next } => is_away(node) && version.minor + 3 < *next,
            Blocker::EtcdPath { from, to } => etcd_versions().any(|it| it == *from) && from.minor != to.minor,
            _ => false,
        };
        self.require(is_true, || format!("it is not so that {blocker}"));
    }

    /// Applies the file, and acts on each complaint, until all is well or only a backup could help.
    /// `gives_up` says whether a host that is out of reach is taken out of the file rather than brought back.
    pub fn persevere(&mut self, seed: u8, gives_up: bool) -> Outcome {
        self.file.settings.retain(|_, settings| *settings != FATAL);
        let mut failures = 0;
        for _ in 0..12 {
            self.let_time_pass();
            let blockers = match self.run(&Command::Apply, seed, |_, _| None) {
                Outcome::Blocked(blockers) => blockers,
                Outcome::Guarded(blocker) => vec![blocker],
                Outcome::Done => {
                    let plan = self.plan();
                    self.require(plan.steps.is_empty() && plan.blockers.is_empty() && !plan.partial, || {
                        "more is planned".into()
                    });
                    return Outcome::Done;
                }
                // The plan that a failed run printed may have said what is wrong.
                _ => {
                    failures += 1;
                    self.require(failures <= 3, || "it keeps failing".into());
                    self.let_time_pass();
                    self.plan().blockers.into_iter().filter(|blocker| *blocker == Blocker::NoQuorum).collect()
                }
            };
            if blockers.iter().any(|blocker| !self.heed(blocker, gives_up)) {
                return Outcome::Blocked(blockers);
            }
        }
        self.require(false, || "skeg's advice does not help".into());
        unreachable!()
    }

    /// Returns whether the cluster can still be saved.
    fn heed(&mut self, blocker: &Blocker, gives_up: bool) -> bool {
        match blocker {
            Blocker::Unusable { node, .. }
            | Blocker::ControlPlaneMissing { node }
            | Blocker::FounderMissing { node, .. }
            | Blocker::KubeletTooOld { node, .. } => {
                if gives_up && self.record.founded && self.file.control_planes != [node] {
                    self.file.remove(node);
                } else {
                    self.bring_back(named(node));
                }
            }
            Blocker::FoundersChanged { founders } => {
                self.file.control_planes = founders.iter().map(|name| named(name)).collect();
            }
            Blocker::Gone => return false,
            Blocker::NoQuorum | Blocker::WouldCostQuorum { .. } => {
                for name in self.record.control_planes().collect::<Vec<_>>() {
                    self.machine(name).set(Etcd, Process::Running);
                    self.bring_back(name);
                }
                return self.etcd.voters().filter(|it| self.holds_data(it)).count() > self.etcd.voters().count() / 2;
            }
            Blocker::LocalVolumes { .. } => self.delete_local_volumes = true,
            Blocker::Downgrade { running, .. } => self.file.version = kubernetes(*running, NEWEST_PATCH),
            Blocker::EtcdPath { from, .. } => {
                (self.file.version, self.file.trial) =
                    (kubernetes(if from.minor == 5 { 33 } else { 34 }, NEWEST_PATCH), false);
            }
            _ => {}
        }
        true
    }
}
