//! Carries upgrades, new settings and reboots through a working cluster, disturbing as little as each needs.

use skeg_spec::Component::{self, ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler};

use crate::bring_up::BringUp;
use crate::course::check_etcd_path;
use crate::graph::Graph;
use crate::removal::{may_leave, others_healthy};
use crate::{Action, Blocker, Change, HookPoint, Hosted, Level, Node, Phase, Reboot, StepId, World};

const CONTROL_PLANE: [Component; 4] = [Etcd, ApiServer, ControllerManager, Scheduler];
const NODE: [Component; 3] = [Containerd, Kubelet, KubeProxy];

struct Roll<'a> {
    world: &'a World,
    up: &'a BringUp<'a>,
    graph: &'a mut Graph,
}

pub(crate) fn roll<'a>(world: &'a World, graph: &'a mut Graph, up: &'a BringUp<'a>, removed: Option<StepId>) {
    if !up.api_expected {
        return;
    }
    let mut roll = Roll { world, up, graph };
    let nodes: Vec<_> = world.staying().filter(|node| !up.is_sidelined(node) && roll.has_work(node)).collect();
    let mut last = up.api;
    let rolling = !nodes.is_empty() || world.roll_open || world.hosted.as_ref().is_some_and(Hosted::is_outdated);
    if rolling {
        if world.api.is_none() || world.hosted.as_ref().is_some_and(Hosted::is_recovering) {
            return roll.graph.mark_partial();
        }
        let objections = roll.objections(&nodes);
        if !objections.is_empty() {
            objections.into_iter().for_each(|blocker| roll.graph.block(blocker));
            // What an earlier run left cordoned takes pods again while the roll waits.
            for node in nodes.into_iter().filter(|node| is_half_done(node)) {
                let brought_up = roll.graph.gate(up.steps_of(node).iter().copied());
                roll.reopen(node, node.reboot == Reboot::Happened, false, brought_up);
            }
            return;
        }
        last = roll.run(&nodes, removed);
    }
    if world.api.as_ref().map_or(world.is_founding(), |api| api.late_objects_differ) {
        // On nodes that already run, the new images must be there first.
        let running = world.staying().filter(|node| node.is_healthy(Kubelet)).flat_map(|node| up.steps_of(node));
        let after = roll.graph.gate(running.copied().chain(last).chain(up.first_dns));
        last = Some(roll.graph.on_cluster(Action::ApplyObjects { phase: Phase::Late }, after));
    }
    if world.addons.contains(&Phase::Late) {
        let brought_up = world.staying().flat_map(|node| up.steps_of(node)).copied();
        let after = brought_up.chain(up.early_addons).chain(last);
        last = Some(roll.graph.on_cluster(Action::ApplyAddons { phase: Phase::Late }, after));
    }
    if rolling {
        let last = roll.hook(None, HookPoint::AfterRoll, last);
        roll.graph.on_cluster(Action::CloseRoll, last);
    }
}

impl Roll<'_> {
    /// How a component still differs once it has been brought up.
    fn change(&self, node: &Node, component: Component) -> Option<Change> {
        let wanted = node.wanted.get(&component)?.level;
        let steps = self.up.nodes.get(node.name.as_str())?;
        let (level, current) = match steps.services.get(&component) {
            Some(&(_, level)) => (level, true),
            None => node.service(component).map(|service| (service.level, service.current))?,
        };
        if level != wanted { Some(Change::From(level)) } else { (!current).then_some(Change::Reconfigure) }
    }

    fn old_level(&self, node: &Node, component: Component) -> Option<Level> {
        if let Some(Change::From(level)) = self.change(node, component) { Some(level) } else { None }
    }

    fn changes_any(&self, node: &Node, components: &[Component]) -> bool {
        components.iter().any(|&component| self.change(node, component).is_some())
    }

    fn has_work(&self, node: &Node) -> bool {
        self.changes_any(node, &CONTROL_PLANE) || self.has_node_work(node)
    }

    fn has_node_work(&self, node: &Node) -> bool {
        self.disturbs_node(node) || is_half_done(node)
    }

    fn disturbs_node(&self, node: &Node) -> bool {
        self.changes_any(node, &NODE) || node.reboot == Reboot::Due
    }

    /// A kubelet needs a drain before a new minor. A lone node has nowhere to send its pods.
    fn needs_drain(&self, node: &Node) -> bool {
        let wanted = node.wanted[&Kubelet].level.minor();
        let new_minor = self.old_level(node, Kubelet).is_some_and(|old| old.minor() != wanted);
        (new_minor || node.reboot == Reboot::Due)
            && self.world.nodes.iter().filter(|node| !node.leaving).nth(1).is_some()
    }

    fn objections(&self, nodes: &[&Node]) -> Vec<Blocker> {
        let world = self.world;
        let mut objections = world.obstacles.clone();
        objections.extend(world.hosted.as_ref().and_then(Hosted::objection));
        let etcd_moves = nodes.iter().filter_map(|node| Some((self.old_level(node, Etcd)?, node.wanted[&Etcd].level)));
        objections.extend(etcd_moves.filter_map(|(from, to)| check_etcd_path(from.version, to.version).err()));
        let takes_one_down = |node: &&Node| {
            self.changes_any(node, &CONTROL_PLANE) || (node.is_control_plane() && node.reboot == Reboot::Due)
        };
        // An API server that is out of reach may be an old one, which no kubelet may get ahead of.
        let gets_ahead = |node: &&Node| node.wanted[&Kubelet].first_level != node.wanted[&Kubelet].level;
        if nodes.iter().any(|node| takes_one_down(node) || gets_ahead(node)) {
            let missing =
                world.missing_control_plane().map(|node| Blocker::ControlPlaneMissing { node: node.name.clone() });
            let stuck = world.control_planes().find(|node| node.leaving && !may_leave(world, node));
            objections.extend(missing.or(stuck.map(|node| Blocker::StillLeaving { node: node.name.clone() })));
            objections.extend((!world.external_etcd && world.etcd.is_none()).then_some(Blocker::NoQuorum));
        }
        objections
    }

    fn run(&mut self, nodes: &[&Node], removed: Option<StepId>) -> Option<StepId> {
        let (world, up) = (self.world, self.up);
        let brought_up = world.staying().flat_map(|node| up.steps_of(node)).copied();
        let mut last =
            self.graph.gate(brought_up.chain(up.membership).chain(up.api).chain(up.early_addons).chain(removed));
        let moves = |roll: &Self, components: &[Component]| {
            nodes.iter().any(|node| components.iter().any(|&component| roll.old_level(node, component).is_some()))
        };
        last = world.hosted.as_ref().map_or(last, |hosted| crate::hosted::prepare(hosted, self.graph, last));
        if moves(self, &[ApiServer, ControllerManager, Scheduler, Kubelet, KubeProxy]) {
            last = Some(self.graph.on_cluster(Action::Rehearse, last));
        }
        if !world.roll_open {
            last = self.hook(None, HookPoint::BeforeRoll, last);
        }
        // A roll that is still open may have been for something else.
        let none_has_moved =
            world.staying().all(|node| !node.is_control_plane() || self.old_level(node, ApiServer).is_some());
        let nodes_move =
            !world.external_etcd && moves(self, &[Etcd, ApiServer]) && (!world.roll_open || none_has_moved);
        if nodes_move || world.hosted.as_ref().is_some_and(Hosted::begins_to_move) {
            last = Some(self.graph.on_cluster(Action::Snapshot, last));
        }
        if !world.roll_open {
            last = Some(self.graph.on_cluster(Action::OpenRoll, last));
        }
        last = world.hosted.as_ref().map_or(last, |hosted| crate::hosted::roll(hosted, self.graph, last));
        // Controllers may be older than the API servers but never newer: they go second up, and first down.
        let going_back = |node: &&Node| {
            self.old_level(node, ApiServer)
                .is_some_and(|old| old.version.minor > node.wanted[&ApiServer].level.version.minor)
        };
        last = if nodes.iter().any(going_back) {
            let controllers = self.controllers(nodes, last);
            self.servers(nodes, controllers)
        } else {
            let servers = self.servers(nodes, last);
            self.controllers(nodes, servers)
        };
        for batch in self.batches(nodes) {
            let done: Vec<_> = batch.into_iter().filter_map(|node| self.node(node, last)).collect();
            last = self.graph.gate(done);
        }
        last
    }

    /// etcd and the API server, one control plane at a time, and etcd's leader last so that it hands on once.
    fn servers(&mut self, nodes: &[&Node], mut last: Option<StepId>) -> Option<StepId> {
        let mut nodes: Vec<_> = nodes.iter().filter(|node| self.changes_any(node, &[Etcd, ApiServer])).collect();
        nodes.sort_by_key(|node| self.world.member_of(node).is_some_and(|member| member.leader));
        for node in nodes {
            let guard = others_healthy(self.world, node);
            if self.change(node, Etcd).is_none() {
                last = self.converge(node, ApiServer, last).map(|step| self.graph.guard(step, guard));
                continue;
            }
            // An API server talks to its own node's member only, so it is out of the way first.
            let stopped = self.graph.on(node, Action::Stop { component: ApiServer }, last);
            let stopped = self.graph.guard(stopped, guard.clone());
            let yielded = self.graph.on(node, Action::YieldLeadership, [stopped]);
            let etcd = self.converge(node, Etcd, Some(yielded)).map(|step| self.graph.guard(step, guard));
            let start = Action::Start { component: ApiServer };
            last = self.converge(node, ApiServer, etcd).or_else(|| Some(self.graph.on(node, start, etcd)));
        }
        last
    }

    fn controllers(&mut self, nodes: &[&Node], after: Option<StepId>) -> Option<StepId> {
        let chains = [ControllerManager, Scheduler]
            .map(|component| nodes.iter().fold(after, |last, node| self.converge(node, component, last).or(last)));
        self.graph.gate(chains.into_iter().flatten())
    }

    /// What an earlier run left half done, each control plane, one canary, then each pool at its own width.
    fn batches<'n>(&self, nodes: &[&'n Node]) -> Vec<Vec<&'n Node>> {
        let mut nodes: Vec<_> = nodes.iter().copied().filter(|node| self.has_node_work(node)).collect();
        nodes.sort_by_key(|node| (!is_half_done(node), node.role, &node.pool));
        let mut batches: Vec<Vec<&Node>> = Vec::new();
        // The batch of the first worker that is really changed.
        let mut canary = None;
        for node in nodes {
            let fits = |batch: &Vec<&Node>| batch[0].pool == node.pool && batch.len() < node.max_unavailable as usize;
            let canary_is_past = canary.is_some_and(|canary| canary < batches.len());
            match batches.last_mut() {
                Some(batch) if !node.is_control_plane() && canary_is_past && fits(batch) => batch.push(node),
                _ => batches.push(vec![node]),
            }
            if !node.is_control_plane() && self.disturbs_node(node) {
                canary.get_or_insert(batches.len());
            }
        }
        batches
    }

    fn node(&mut self, node: &Node, mut last: Option<StepId>) -> Option<StepId> {
        let drains = self.needs_drain(node);
        if drains {
            last = self.hook(Some(node), HookPoint::BeforeDrain, last);
            last = Some(self.graph.on(node, Action::Drain, last));
        }
        let runtime = self.converge(node, Containerd, last).or(last);
        let restarted = [Kubelet, KubeProxy].map(|component| self.converge(node, component, runtime).or(runtime));
        last = self.graph.gate(restarted.into_iter().flatten());
        if node.reboot == Reboot::Due {
            last = self.hook(Some(node), HookPoint::BeforeReboot, last);
            last = Some(self.reboot(node, last));
        }
        self.reopen(node, node.reboot != Reboot::NotWanted, drains, last)
    }

    fn reopen(&mut self, node: &Node, rebooted: bool, drained: bool, mut last: Option<StepId>) -> Option<StepId> {
        if rebooted {
            last = self.hook(Some(node), HookPoint::AfterReboot, last);
        }
        last = Some(self.graph.on(node, Action::AwaitReady, last));
        last = self.hook(Some(node), HookPoint::AfterStart, last);
        if drained || node.is_cordoned_by_skeg() {
            last = Some(self.graph.on(node, Action::Uncordon, last));
        }
        if rebooted {
            last = Some(self.graph.on(node, Action::CloseReboot, last));
        }
        last
    }

    fn reboot(&mut self, node: &Node, after: Option<StepId>) -> StepId {
        if !node.is_control_plane() {
            return self.graph.on(node, Action::Reboot, after);
        }
        let guard = others_healthy(self.world, node);
        let yielded = (!self.world.external_etcd).then(|| {
            let step = self.graph.on(node, Action::YieldLeadership, after);
            self.graph.guard(step, guard.clone())
        });
        let step = self.graph.on(node, Action::Reboot, yielded.or(after));
        self.graph.guard(step, guard)
    }

    fn converge(&mut self, node: &Node, component: Component, after: Option<StepId>) -> Option<StepId> {
        let change = self.change(node, component)?;
        Some(self.graph.on(node, Action::Converge { component, level: node.wanted[&component].level, change }, after))
    }

    fn hook(&mut self, node: Option<&Node>, point: HookPoint, after: Option<StepId>) -> Option<StepId> {
        match node {
            _ if !self.world.hooks.contains(&point) => after,
            Some(node) => Some(self.graph.on(node, Action::Hook { point }, after)),
            None => Some(self.graph.on_cluster(Action::Hook { point }, after)),
        }
    }
}

fn is_half_done(node: &Node) -> bool {
    node.reboot == Reboot::Happened || node.is_cordoned_by_skeg()
}
