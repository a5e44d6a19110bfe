//! Founds etcd, and brings every wanted control plane into it. Healthy members leave in [`crate::removal`].

use skeg_spec::Component::{ApiServer, Etcd};

use crate::bring_up::BringUp;
use crate::graph::Graph;
use crate::{Action, Blocker, Disturbance, EtcdMember, Guard, Health, Level, Machine, Node, Service, StepId, World};

/// Why nothing at all may be done.
pub(crate) fn hopeless(world: &World) -> Option<Blocker> {
    if let Some(hosted) = &world.hosted {
        return (world.founded && !hosted.has_data).then_some(Blocker::Gone);
    }
    let any_data = world.control_planes().any(Node::has_etcd_data);
    let is_seen = |node: &Node| matches!(node.machine, Machine::Up(_) | Machine::Absent);
    if world.is_founding() {
        if let Some(Node { name, machine: Machine::Unusable(why), .. }) = world.missing_control_plane() {
            return Some(Blocker::FounderMissing { node: name.clone(), why: why.clone() });
        }
        let wanted: Vec<_> = world.control_planes().filter(|node| !node.leaving).map(|node| &node.name).collect();
        let same = wanted.len() == world.founders.len() && wanted.iter().all(|name| world.founders.contains(name));
        let unseen = world.control_planes().any(|node| !is_seen(node) && world.founders.contains(&node.name));
        return ((any_data || unseen) && !same).then(|| Blocker::FoundersChanged { founders: world.founders.clone() });
    }
    (!world.external_etcd && world.control_planes().all(is_seen) && !any_data).then_some(Blocker::Gone)
}

pub(crate) fn grow<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>) {
    match &world.etcd {
        _ if world.external_etcd => admit(world, graph, up),
        Some(members) => mend(world, graph, up, members),
        None if world.is_founding() => found(world, graph, up),
        None => revive(world, graph, up),
    }
}

/// Even without an etcd to join, a new API server must suit the version of one that is out of reach.
fn admit<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>) {
    let Some(missing) = world.missing_control_plane() else { return };
    for node in world.staying().filter(|node| node.is_control_plane() && node.service(ApiServer).is_none()) {
        graph.block(Blocker::ControlPlaneMissing { node: missing.name.clone() });
        up.of(node).sidelined = true;
    }
}

fn found<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>) {
    for node in world.control_planes().filter(|node| node.leaving) {
        up.of(node).sidelined = true;
    }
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
    let services = || holders.iter().map(|node| node.service(Etcd));
    let is_started = |etcd: &Service| matches!(etcd.health, Health::Healthy | Health::Failing);
    let all_started = services().all(|etcd| etcd.is_some_and(is_started));
    // New settings or certificates may yet help.
    let hope = !all_started || services().flatten().any(|etcd| etcd.health == Health::Failing && !etcd.current);
    if all_started {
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

    let member_of = |node: &Node| world.member_of(node).filter(|member| !is_dead(member));
    for node in world.control_planes().filter(|node| node.leaving) {
        up.of(node).sidelined = member_of(node).is_none();
    }

    // etcd allows one learner at a time, so one that is there already is promoted first.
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
        let joined = if member_of(node).is_some() { last } else { Some(join(world, graph, up, node, last)) };
        let promoted = graph.on(node, Action::Promote, joined);
        let level = node.service(Etcd).filter(|_| member_of(node).is_some()).map(|etcd| etcd.level);
        up.of(node).record(Etcd, promoted, level.unwrap_or_else(|| joining_level(world, node)));
        last = Some(promoted);
    }
    up.membership = last;
}

fn join<'a>(world: &World, graph: &mut Graph, up: &mut BringUp<'a>, node: &'a Node, after: Option<StepId>) -> StepId {
    let mut before: Vec<_> = up.of(node).prepared(Etcd).chain(after).collect();
    if node.has_etcd_data() || node.service(Etcd).is_some() {
        before = vec![graph.on(node, Action::SetEtcdAside, before)];
    }
    let added = graph.on(node, Action::AddLearner, before);
    graph.on(node, Action::JoinEtcd { level: joining_level(world, node) }, [added])
}

/// etcd moves ahead of the API servers, and once all its members have a new minor it admits no older one.
fn joining_level(world: &World, node: &Node) -> Level {
    let wanted = node.wanted[&Etcd];
    if world.oldest_etcd_beside(node) > Some(wanted.first_level.minor()) { wanted.level } else { wanted.first_level }
}
