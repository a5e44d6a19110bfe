//! Hands a running kubeadm cluster over to skeg's services, at the version that it has.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use skeg_spec::Component::{
    self, Agent, ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler,
};

use crate::bring_up::{NodeSteps, prepare_host};
use crate::graph::Graph;
use crate::removal::others_healthy;
use crate::{Action, Blocker, Change, Disturbance, Level, Machine, Node, Phase, StepId, World};

/// By node, the components that do not yet run as healthy services of skeg's.
pub type Handover = BTreeMap<String, BTreeSet<Component>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "step", rename_all = "camelCase")]
pub enum AdoptStep {
    /// Whether the node can reach the port on which the new API servers will listen.
    CheckPorts,
    TakeOver {
        component: Component,
        level: Level,
    },
    /// Makes kube-proxy's DaemonSet leave each node as it is registered, and clears what a killed run left.
    PrepareObjects,
    TakeOverDns,
    Close,
}

impl fmt::Display for AdoptStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::CheckPorts => f.write_str("check the way to the control planes"),
            Self::TakeOver { component: ApiServer, level } => write!(f, "start {ApiServer} {level} beside kubeadm's"),
            Self::TakeOver { component: Agent, .. } => write!(f, "hand port 6443 from kubeadm's API server to {Agent}"),
            Self::TakeOver { component, level } => write!(f, "take over {component} with {level}"),
            Self::PrepareObjects => f.write_str("have kube-proxy's DaemonSet make way"),
            Self::TakeOverDns => f.write_str("take over CoreDNS"),
            Self::Close => f.write_str("end the handover"),
        }
    }
}

struct Planner<'a> {
    world: &'a World,
    pending: &'a Handover,
    graph: &'a mut Graph,
}

/// Only what kubeadm's cluster needs is planned here. The rest of the file follows once the handover has ended.
pub(crate) fn hand_over(world: &World, pending: &Handover, graph: &mut Graph) {
    let mut planner = Planner { world, pending, graph };
    let objections = planner.objections();
    if !objections.is_empty() {
        return objections.into_iter().for_each(|blocker| planner.graph.block(blocker));
    }
    let (mut control_planes, workers): (Vec<_>, Vec<_>) = world.staying().partition(|node| node.is_control_plane());
    control_planes.sort_by_key(|node| world.member_of(node).is_some_and(|member| member.leader));

    let mut last = planner.prepare(&control_planes);
    last = planner.api_servers(&control_planes, last);
    for &node in &control_planes {
        last = planner.take_over(node, Agent, last).map(|step| planner.guarded(node, step)).or(last);
        let controllers = [ControllerManager, Scheduler].map(|it| planner.take_over(node, it, last).or(last));
        last = planner.graph.gate(controllers.into_iter().flatten());
    }
    // Workers go first, so that a setting that does not suit shows where no etcd member depends on it.
    for batch in batches(workers.into_iter().filter(|node| planner.has_work(node)).collect()) {
        let done: Vec<_> = batch.into_iter().filter_map(|node| planner.node(node, last)).collect();
        last = planner.graph.gate(done);
    }
    for node in control_planes {
        // skeg's kubelet runs no static pods, so etcd must have left its pod by then.
        last = planner.etcd(node, last);
        last = planner.node(node, last);
    }
    let dns = graph.on_cluster(Action::Adopt(AdoptStep::TakeOverDns), last);
    graph.disturbs(dns, Disturbance::Restart);
    graph.on_cluster(Action::Adopt(AdoptStep::Close), [dns]);
}

/// One canary, then each pool at its own width.
fn batches(mut workers: Vec<&Node>) -> Vec<Vec<&Node>> {
    workers.sort_by_key(|node| &node.pool);
    let (canary, rest) = workers.split_at(workers.len().min(1));
    let pools = rest.chunk_by(|one, next| one.pool == next.pool);
    canary
        .chunks(1)
        .chain(pools.flat_map(|pool| pool.chunks(pool[0].max_unavailable as usize)))
        .map(Vec::from)
        .collect()
}

impl Planner<'_> {
    fn is_pending(&self, node: &Node, component: Component) -> bool {
        self.pending.get(&node.name).is_some_and(|pending| pending.contains(&component))
    }

    fn has_work(&self, node: &Node) -> bool {
        self.pending.get(&node.name).is_some_and(|pending| !pending.is_empty())
    }

    fn has_sick_member(&self, node: &Node) -> bool {
        self.is_pending(node, Etcd) && !self.world.member_of(node).is_some_and(|member| member.healthy)
    }

    fn objections(&self) -> Vec<Blocker> {
        let objection = |node: &Node| match &node.machine {
            Machine::Unusable(why) => Some(Blocker::Unusable { node: node.name.clone(), why: why.clone() }),
            // Only a later stage stops members, so this one was not stopped by skeg.
            _ if self.has_sick_member(node) && self.is_pending(node, Agent) => {
                Some(Blocker::MemberUnhealthy { member: format!("`{}`", node.name) })
            }
            _ => None,
        };
        self.world.nodes.iter().filter(|node| !node.leaving).filter_map(objection).collect()
    }

    /// All that changes nothing for the cluster.
    fn prepare(&mut self, control_planes: &[&Node]) -> Option<StepId> {
        let mut prepared = Vec::new();
        for node in self.world.staying() {
            let mut steps = NodeSteps::default();
            prepare_host(self.graph, node, None, &mut steps);
            prepared.extend(steps.all);
        }
        let prepared = self.graph.gate(prepared);
        if !control_planes.iter().any(|node| self.is_pending(node, ApiServer) && self.is_pending(node, Agent)) {
            return prepared;
        }
        let check = Action::Adopt(AdoptStep::CheckPorts);
        let checked: Vec<_> = self.world.staying().map(|node| self.graph.on(node, check, prepared)).collect();
        let rehearsed = self.graph.on_cluster(Action::Rehearse, checked);
        Some(if self.world.external_etcd { rehearsed } else { self.graph.on_cluster(Action::Snapshot, [rehearsed]) })
    }

    /// They start together: the first that is ready gives its port to every endpoint of the API's Service.
    fn api_servers(&mut self, control_planes: &[&Node], after: Option<StepId>) -> Option<StepId> {
        let mut started = Vec::from_iter(after);
        for &node in control_planes {
            // A run that was killed may have left a member between its two forms.
            let etcd = if self.has_sick_member(node) { self.take_over(node, Etcd, after) } else { None };
            let server = self.take_over(node, ApiServer, etcd.or(after));
            started.extend(etcd.into_iter().chain(server.map(|step| self.graph.disturbs(step, Disturbance::None))));
        }
        let access = self.graph.on_cluster(Action::ApplyObjects { phase: Phase::Early }, started);
        Some(self.graph.on_cluster(Action::Adopt(AdoptStep::PrepareObjects), [access]))
    }

    /// As in any roll, the API server is out of the way while its member restarts.
    fn etcd(&mut self, node: &Node, after: Option<StepId>) -> Option<StepId> {
        if !self.is_pending(node, Etcd) || self.has_sick_member(node) {
            return after;
        }
        let stopped = self.graph.on(node, Action::Stop { component: ApiServer }, after);
        self.guarded(node, stopped);
        let yielded = self.graph.on(node, Action::YieldLeadership, [stopped]);
        let etcd = self.take_over(node, Etcd, Some(yielded)).map(|step| self.guarded(node, step));
        Some(self.converge(node, ApiServer, Change::Reconfigure, etcd))
    }

    fn node(&mut self, node: &Node, mut last: Option<StepId>) -> Option<StepId> {
        if !self.has_work(node) {
            return last;
        }
        if !node.is_control_plane() && self.is_pending(node, Agent) {
            last = Some(self.converge(node, Agent, Change::Install, last));
        }
        last = Some(self.graph.on(node, Action::Register, last));
        last = self.take_over(node, KubeProxy, last).or(last);
        last = self.take_over(node, Containerd, last).or(last);
        if node.host().is_some_and(|host| !host.has_images) {
            last = Some(self.graph.on(node, Action::LoadImages, last));
        }
        last = self.take_over(node, Kubelet, last).or(last);
        Some(self.graph.on(node, Action::AwaitReady, last))
    }

    fn take_over(&mut self, node: &Node, component: Component, after: Option<StepId>) -> Option<StepId> {
        let level = node.wanted.get(&component).filter(|_| self.is_pending(node, component))?.level;
        let step = self.graph.on(node, Action::Adopt(AdoptStep::TakeOver { component, level }), after);
        Some(self.graph.disturbs(step, Disturbance::Restart))
    }

    fn converge(&mut self, node: &Node, component: Component, change: Change, after: Option<StepId>) -> StepId {
        self.graph.on(node, Action::Converge { component, level: node.wanted[&component].level, change }, after)
    }

    fn guarded(&mut self, node: &Node, step: StepId) -> StepId {
        self.graph.guard(step, others_healthy(self.world, node))
    }
}
