//! Founds etcd, and brings every wanted control plane into it. Healthy members leave in [`crate::removal`].

use skeg_spec::Component::Etcd;

use crate::bring_up::BringUp;
use crate::graph::Graph;
use crate::{Action, Blocker, Disturbance, EtcdMember, Guard, Machine, Node, StepId, World};

/// Why nothing at all may be done.
pub(crate) fn hopeless(world: &World) -> Option<Blocker> {
    let any_data = world.control_planes().any(Node::has_etcd_data);
    if world.is_founding() {
        if let Some(Node { name, machine: Machine::Unusable(why), .. }) = world.missing_control_plane() {
            return Some(Blocker::FounderMissing { node: name.clone(), why: why.clone() });
        }
        let wanted: Vec<_> = world.control_planes().filter(|node| !node.leaving).map(|node| &node.name).collect();
        let same = wanted.len() == world.founders.len() && wanted.iter().all(|name| world.founders.contains(name));
        return (any_data && !same).then(|| Blocker::FoundersChanged { founders: world.founders.clone() });
    }
    let all_seen = world.control_planes().all(|node| matches!(node.machine, Machine::Up(_) | Machine::Absent));
    (!world.external_etcd && all_seen && !any_data).then_some(Blocker::Gone)
}

pub(crate) fn grow<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>) {
    match &world.etcd {
        _ if world.external_etcd => {}
        Some(members) => mend(world, graph, up, members),
        None if world.is_founding() => found(world, graph, up),
        None => revive(world, graph, up),
    }
}

fn found<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>) {
    let mut started = Vec::new();
    for node in world.staying().filter(|node| node.is_control_plane()) {
        if node.has_etcd_data() {
            started.extend(up.ensure(world, graph, node, Etcd, None));
        } else {
            let (level, steps) = (node.wanted[&Etcd].first_level, up.of(node));
            let step = graph.on(node, Action::FoundEtcd { level }, steps.prepared(Etcd));
            steps.record(Etcd, step, level);
            started.push(step);
        }
    }
    up.membership = Some(graph.on_cluster(Action::MarkFounded, started));
}

/// Without a quorum the membership is unknown, so only members that have their data are started.
fn revive<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>) {
    let holders: Vec<_> = world.control_planes().filter(|node| node.has_etcd_data()).collect();
    let can_help =
        |node: &&Node| node.service(Etcd).is_none_or(|etcd| !etcd.current || etcd.health != crate::Health::Failing);
    let hope = holders.iter().any(can_help);
    if !hope {
        graph.block(Blocker::NoQuorum);
    }
    for node in world.control_planes() {
        if hope && node.has_etcd_data() {
            up.ensure(world, graph, node, Etcd, None);
        } else {
            up.of(node).sidelined = true;
        }
    }
}

fn mend<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>, members: &[EtcdMember]) {
    let marked = (!world.founded).then(|| graph.on_cluster(Action::MarkFounded, None));
    let node_of = |member: &EtcdMember| world.control_planes().find(|node| member.node.as_ref() == Some(&node.name));
    let is_dead = |member: &EtcdMember| match node_of(member) {
        Some(node) if node.leaving => !member.healthy || member.learner,
        Some(node) => node.host().is_some_and(|host| !host.etcd_data),
        None => true,
    };
    let (dead, kept): (Vec<_>, Vec<_>) = members.iter().partition(|member| is_dead(member));
    let repairs = kept.iter().filter_map(|member| node_of(member)).filter(|node| node.host().is_some());
    let repairs: Vec<_> = repairs.filter_map(|node| up.ensure(world, graph, node, Etcd, None)).collect();
    let mut last = graph.gate(repairs.into_iter().chain(marked));

    // Dead members go first: removing one costs no live vote, and etcd admits nobody while one is there.
    for member in dead {
        let action = Action::RemoveMember { id: member.id };
        let step = match node_of(member) {
            Some(node) if !node.leaving => {
                let step = graph.on(node, action, last);
                graph.disturbs(step, Disturbance::None)
            }
            Some(node) => graph.on(node, action, last),
            None => graph.on_cluster(action, last),
        };
        last = Some(graph.guard(step, Guard::QuorumWithout { id: member.id }));
    }

    // etcd allows one learner at a time, so one that is there already is promoted first.
    let member_of = |node: &Node| world.member_of(node).filter(|member| !is_dead(member));
    let candidates = world.staying().filter(|node| node.is_control_plane());
    let mut joining: Vec<_> = candidates.filter(|node| member_of(node).is_none_or(|member| member.learner)).collect();
    joining.sort_by_key(|node| member_of(node).is_none());
    let absent = kept.iter().filter_map(|member| node_of(member)).find(|node| node.host().is_none());
    for node in joining {
        if let Some(absent) = absent {
            graph.block(Blocker::ControlPlaneMissing { node: absent.name.clone() });
            up.of(node).sidelined = true;
            continue;
        }
        let joined = if member_of(node).is_some() { last } else { Some(join(graph, up, node, last)) };
        let promoted = graph.on(node, Action::Promote, joined);
        let level = node.service(Etcd).filter(|_| member_of(node).is_some()).map(|etcd| etcd.level);
        up.of(node).record(Etcd, promoted, level.unwrap_or(node.wanted[&Etcd].first_level));
        last = Some(promoted);
    }
    up.membership = last;
}

fn join<'a>(graph: &mut Graph, up: &mut BringUp<'a>, node: &'a Node, after: Option<StepId>) -> StepId {
    let mut before: Vec<_> = up.of(node).prepared(Etcd).chain(after).collect();
    if node.has_etcd_data() || node.service(Etcd).is_some() {
        before = vec![graph.on(node, Action::SetEtcdAside, before)];
    }
    let added = graph.on(node, Action::AddLearner, before);
    graph.on(node, Action::JoinEtcd { level: node.wanted[&Etcd].first_level }, [added])
}
