//! Takes out the nodes that have left the file, once those that replace them work.

use skeg_spec::Component::{ApiServer, Kubelet};

use crate::bring_up::BringUp;
use crate::graph::Graph;
use crate::{Action, Blocker, Guard, Machine, Node, StepId, World};

/// Returns the step after which they are all gone.
pub(crate) fn remove(world: &World, graph: &mut Graph, up: &BringUp) -> Option<StepId> {
    let leaving: Vec<_> = world.nodes.iter().filter(|node| node.leaving).collect();
    if leaving.is_empty() {
        return None;
    }
    // Only the API can tell which nodes hold data.
    if world.api.is_none() {
        graph.mark_partial();
        return None;
    }
    let brought_up = world.nodes.iter().flat_map(|node| up.steps_of(node)).copied();
    let replaced = graph.gate(brought_up.chain(up.membership).chain(up.api));
    let mut going = Vec::new();
    for node in leaving {
        let Some(blocker) = objection(world, node) else {
            going.push(node);
            continue;
        };
        graph.block(blocker);
        if node.is_cordoned_by_skeg() {
            graph.on(node, Action::Uncordon, None);
        }
    }
    // A node that is out of reach knows only the old API servers, and cannot be drained once they are gone.
    let (away, near): (Vec<_>, Vec<_>) = going.into_iter().partition(|node| node.host().is_none());
    // A dead worker has no pods that need somewhere to go.
    let after = |node: &Node| replaced.filter(|_| node.is_control_plane() || is_ready(node));
    let away: Vec<_> = away.into_iter().map(|node| take_out(world, graph, node, after(node))).collect();
    let mut last = graph.gate(away.into_iter().chain(replaced));
    let mut workers = Vec::new();
    for node in near {
        if node.is_control_plane() {
            last = Some(take_out(world, graph, node, last));
        } else {
            workers.push(take_out(world, graph, node, replaced));
        }
    }
    graph.gate(workers.into_iter().chain(last))
}

fn objection(world: &World, node: &Node) -> Option<Blocker> {
    if !node.local_volumes.is_empty() && !world.delete_local_volumes {
        return Some(Blocker::LocalVolumes { node: node.name.clone(), claims: node.local_volumes.clone() });
    }
    if !node.is_control_plane() {
        return None;
    }
    if !world.external_etcd && world.etcd.is_none() {
        return Some(Blocker::NoQuorum);
    }
    let in_service = is_live_voter(world, node) || node.is_healthy(ApiServer);
    let missing = world.missing_control_plane().filter(|_| in_service)?;
    Some(Blocker::ControlPlaneMissing { node: missing.name.clone() })
}

fn is_live_voter(world: &World, node: &Node) -> bool {
    world.member_of(node).is_some_and(|member| member.healthy && !member.learner)
}

fn is_ready(node: &Node) -> bool {
    node.registration.as_ref().is_some_and(|registration| registration.ready)
}

fn take_out(world: &World, graph: &mut Graph, node: &Node, mut last: Option<StepId>) -> StepId {
    if is_ready(node) && (node.is_healthy(Kubelet) || matches!(node.machine, Machine::Unusable(_))) {
        last = Some(graph.on(node, Action::Drain, last));
    }
    if node.is_healthy(ApiServer) {
        let step = graph.on(node, Action::Stop { component: ApiServer }, last);
        last = Some(graph.guard(step, others_healthy(world, node)));
    }
    if let Some(member) = world.member_of(node).filter(|_| is_live_voter(world, node)) {
        let yielded = graph.on(node, Action::YieldLeadership, last);
        let yielded = graph.guard(yielded, others_healthy(world, node));
        let step = graph.on(node, Action::RemoveMember { id: member.id }, [yielded]);
        last = Some(graph.guard(step, Guard::QuorumWithout { id: member.id }));
    }
    if matches!(node.machine, Machine::Up(_)) {
        last = Some(graph.on(node, Action::Destroy, last));
    }
    graph.on(node, Action::Forget, last)
}

pub(crate) fn others_healthy(world: &World, node: &Node) -> Guard {
    let others = world.control_planes().filter(|other| !other.leaving && other.name != node.name);
    Guard::OthersHealthy { api_servers: others.map(|other| other.name.clone()).collect() }
}

pub(crate) fn may_leave(world: &World, node: &Node) -> bool {
    objection(world, node).is_none()
}
