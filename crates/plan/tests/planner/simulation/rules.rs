//! What no move of skeg's may do. These judge by the simulation's truth, not by what the planner was told.

use std::collections::{BTreeMap, BTreeSet};

use skeg_plan::{Action, Change, Disturbance, Level, Plan, Step, StepId, World};
use skeg_spec::Component::{
    self, Agent, ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler,
};

use super::machine::Process;
use super::{FATAL, Name, Outcome, Simulation, is_control_plane, named};

/// Follows the execution of one plan.
pub struct Watch {
    /// Whether something broke after the plan was made.
    pub troubled: bool,
    had_quorum: bool,
    /// Whether the planner could see all that is wrong.
    could_know: bool,
    last_steps: BTreeMap<Name, StepId>,
    /// The nodes that the roll has begun to disturb and is not done with.
    taken: BTreeSet<Name>,
    canary_lives: bool,
}

/// How things stood with a step's node just before a move.
#[derive(Default)]
pub struct Before {
    quorum: bool,
    voters: usize,
    others_serve: bool,
    runs: bool,
    serves: bool,
    level: Option<Level>,
    leads: bool,
    holds_data: bool,
    has_volume: bool,
    has_pods: bool,
    taints: Option<u32>,
}

fn component_of(action: Action) -> Option<Component> {
    match action {
        Action::Converge { component, .. } | Action::Stop { component } => Some(component),
        Action::FoundEtcd { .. } | Action::JoinEtcd { .. } => Some(Etcd),
        _ => None,
    }
}

fn is_rolled(action: Action) -> bool {
    matches!(action, Action::Converge { change: Change::Reconfigure | Change::From(_), .. })
}

impl Watch {
    pub fn new(cluster: &Simulation, world: &World, plan: &Plan) -> Self {
        let units = || cluster.record.members.iter().flat_map(|name| cluster.machines[name].units.values());
        // A service that hangs cannot be told from one that is slow or waits for another, and a bad setting must be tried.
        let hidden = units().any(|unit| unit.process == Process::Hung || unit.form.settings == FATAL)
            || cluster.record.file.settings.values().any(|settings| *settings == FATAL)
            || cluster.faulty_build.is_some();
        let is_blind = world.etcd.is_none() && !cluster.etcd.members.is_empty();
        let nodes = plan.steps.iter().enumerate().filter_map(|(id, step)| Some((named(step.node.as_ref()?), id)));
        Self {
            troubled: false,
            had_quorum: cluster.has_quorum(),
            could_know: !hidden && !is_blind,
            last_steps: nodes.collect(),
            taken: BTreeSet::new(),
            canary_lives: false,
        }
    }

    pub fn before(&self, cluster: &Simulation, step: &Step) -> Before {
        let quorum = cluster.has_quorum();
        let Some(name) = step.node.as_deref().map(named) else { return Before { quorum, ..Before::default() } };
        let (component, member) = (component_of(step.action), cluster.etcd.member(name));
        let mut others = cluster.record.file.control_planes.iter().filter(|other| **other != name);
        let serves = is_control_plane(name) && cluster.is_healthy(name, ApiServer);
        let object = cluster.objects.nodes.get(name);
        Before {
            quorum,
            voters: cluster.etcd.voters().count(),
            others_serve: serves && others.all(|other| cluster.is_healthy(other, ApiServer)),
            runs: component.is_some_and(|component| cluster.runs(name, component)),
            serves,
            level: component.and_then(|component| cluster.machines[name].level(component)),
            leads: member.is_some_and(|member| Some(member.id) == cluster.etcd.leader),
            holds_data: member.is_some_and(|member| cluster.holds_data(member)),
            has_volume: cluster.objects.volumes.contains(name),
            has_pods: object.is_some_and(|node| !node.drained),
            taints: object.map(|node| node.taints).filter(|_| cluster.machines[name].level(Kubelet).is_some()),
        }
    }

    pub fn after(&mut self, cluster: &mut Simulation, step: &Step, made: u32, before: &Before) {
        let restarts_etcd = step.action == Action::Reboot || component_of(step.action) == Some(Etcd);
        let spent = self.had_quorum && before.quorum && !cluster.has_quorum();
        cluster.require(!spent || (restarts_etcd && before.voters <= 2), || "the quorum is spent".into());
        let Some(name) = step.node.as_deref().map(named) else { return };
        if let Action::Converge { component, level, .. } = step.action {
            check_skew(cluster, component, level, made);
        }
        if made == 0 {
            check_label(cluster, name, step, before);
            self.check_care(cluster, name, step.action, before);
            self.check_width(cluster, name, step.action);
        }
    }

    fn check_care(&self, cluster: &Simulation, name: Name, action: Action, before: &Before) {
        let require = |holds, rule: &str| cluster.require(holds, || format!("{name}: {rule}"));
        let is_alone = cluster.record.file.hosts().count() == 1;
        let is_repair = matches!(action, Action::Converge { change: Change::Repair, .. });
        if before.serves && !cluster.is_healthy(name, ApiServer) && !is_repair {
            // A member that is out of reach and out of the file is removed as it is.
            let is_given_up =
                matches!(action, Action::RemoveMember { .. } | Action::Forget) && !cluster.record.file.lists(name);
            require(before.others_serve || is_given_up, "taken down while another control plane is");
        }
        match action {
            Action::Converge { component: Kubelet, level, .. } => {
                let new_minor = before.level.is_some_and(|old| old.minor() != level.minor());
                require(
                    !new_minor || !before.has_pods || is_alone || self.troubled,
                    "its kubelet changes minor undrained",
                );
            }
            Action::Converge { component: ApiServer, level, .. } if !cluster.record.file.external_etcd => {
                let is_first = cluster.newest_minor.is_some_and(|newest| level.minor() > newest);
                require(
                    !is_first || !cluster.record.founded || cluster.snapshot_before == Some(level.minor()),
                    "a new minor without a snapshot",
                );
            }
            Action::Reboot => require(!before.has_pods || is_alone, "rebooted undrained"),
            Action::RemoveMember { .. } => {
                let could_yield = cluster.machines[name].is_reachable() && !self.troubled;
                require(!before.leads || !could_yield, "the leader is removed");
            }
            Action::SetEtcdAside => require(!before.holds_data, "a member's data is set aside"),
            Action::Destroy | Action::Forget => {
                require(!cluster.record.file.lists(name), "removed though it is in the file");
                require(cluster.etcd.member(name).is_none(), "removed while it is an etcd member");
                require(!before.has_volume || cluster.delete_local_volumes, "removed with its volumes");
            }
            _ => {}
        }
    }

    fn check_width(&mut self, cluster: &Simulation, name: Name, action: Action) {
        let restarts = is_rolled(action) && matches!(component_of(action), Some(Containerd | Kubelet | KubeProxy));
        let file = &cluster.record.file;
        if !(restarts || matches!(action, Action::Drain | Action::Reboot)) || !file.lists(name) {
            return;
        }
        self.taken.insert(name);
        let limit = if is_control_plane(name) || !self.canary_lives { 1 } else { file.max_unavailable as usize };
        cluster.require(self.taken.len() <= limit, || format!("{:?} are taken down at once", self.taken));
    }

    pub fn finished(&mut self, id: StepId, step: &Step) {
        if let Some(name) = step.node.as_deref().map(named).filter(|name| self.last_steps[name] == id) {
            self.canary_lives |= self.taken.remove(name) && !is_control_plane(name);
        }
    }

    /// A step may fail only for a reason that the planner could not see.
    pub fn check_failure(&self, cluster: &Simulation, outcome: &Outcome, had_mishap: bool) {
        if self.could_know && !had_mishap {
            match outcome {
                Outcome::Guarded(blocker) => cluster.check_blocker(blocker),
                _ => cluster.require(false, || format!("a step was bound to fail: {outcome:?}")),
            }
        }
    }
}

fn check_label(cluster: &Simulation, name: Name, step: &Step, before: &Before) {
    let taints = cluster.record.file.taints;
    let felt = match step.action {
        Action::Converge { component, .. } | Action::Stop { component } if before.runs && component != Agent => {
            Disturbance::Restart
        }
        Action::Register if taints % 2 == 1 && before.taints.is_some_and(|old| old != taints) => Disturbance::Drain,
        Action::Drain => Disturbance::Drain,
        Action::Reboot => Disturbance::Reboot,
        Action::RemoveMember { .. } if before.holds_data => Disturbance::Destroy,
        Action::Destroy | Action::Forget => Disturbance::Destroy,
        _ => Disturbance::None,
    };
    cluster.require(felt <= step.disturbance, || format!("{name}: a {felt} is called {}", step.disturbance));
}

/// What is installed counts even while it is down, for it may start at any moment.
fn check_skew(cluster: &mut Simulation, component: Component, level: Level, made: u32) {
    if component == ApiServer && made == 1 {
        // Only an external etcd outlives every node, and then the record's last finished version is all that is known.
        let tells = |name: &Name| {
            cluster.machines[name].is_reachable()
                && cluster.level(name, Kubelet).is_some_and(|it| it.minor() >= level.minor())
        };
        let is_known = !cluster.record.file.external_etcd || cluster.record.members.iter().any(tells);
        let newest = cluster.newest_minor.filter(|newest| is_known || *newest < level.minor()).unwrap_or(level.minor());
        cluster.require(level.minor().abs_diff(newest) <= 1, || format!("an API server at {level} after 1.{newest}"));
        cluster.newest_minor = Some(newest.max(level.minor()));
    }
    if made > 0 {
        return;
    }
    let cluster = &*cluster;
    // A host that is out of the file and out of reach has been given up.
    let counts = |name: &&Name| cluster.record.file.lists(name) || cluster.machines[*name].is_reachable();
    let minors = |component| {
        let members = cluster.record.members.iter().filter(counts);
        members.filter_map(move |name| Some((*name, cluster.machines[name].level(component)?.minor())))
    };
    let servers: BTreeSet<_> = minors(ApiServer).map(|(_, minor)| minor).collect();
    let (Some(&oldest), Some(&newest)) = (servers.first(), servers.last()) else { return };
    for (other, lag) in [(ApiServer, 1), (ControllerManager, 1), (Scheduler, 1), (Kubelet, 3), (KubeProxy, 3)] {
        for (name, minor) in minors(other) {
            // Of a host that is out of reach, skeg can know only what its Node says.
            let reported = cluster.objects.nodes.get(name).and_then(|node| node.kubelet);
            let is_known = cluster.machines[name].is_reachable() || reported.is_some_and(|it| it.minor == minor);
            let is_excused = lag == 3 && (component != ApiServer || level.minor() < newest || !is_known);
            let holds = (minor + lag >= newest || is_excused) && (minor <= oldest || other == ApiServer);
            cluster.require(holds, || format!("{name}: {other} 1.{minor} with API servers at {servers:?}"));
        }
    }
}
