//! Installs what is missing and repairs what is broken. Nothing that works is disturbed here.

use std::collections::{BTreeMap, HashMap};

use skeg_spec::Component::{
    self, Agent, ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler,
};

use crate::course::check_etcd_path;
use crate::graph::Graph;
use crate::{Action, Blocker, Change, Disturbance, Health, Level, Machine, Node, Phase, StepId, World};

/// What the rest of the plan can build on.
#[derive(Default)]
pub(crate) struct BringUp<'a> {
    pub nodes: HashMap<&'a str, NodeSteps>,
    /// After it, an API server answers and has the early objects.
    pub api: Option<StepId>,
    /// At founding: after it, the first DNS pods exist for their Deployment to adopt.
    pub first_dns: Option<StepId>,
    /// Whether an API server answers, or will.
    pub api_expected: bool,
    /// After it, etcd's membership has every control plane that it can have.
    pub membership: Option<StepId>,
    pub early_addons: Option<StepId>,
}

#[derive(Default)]
pub(crate) struct NodeSteps {
    claimed: Option<StepId>,
    staged: BTreeMap<Component, StepId>,
    /// After its step a component is healthy, at this level.
    pub services: BTreeMap<Component, (StepId, Level)>,
    /// A control plane that is not in etcd, and cannot be yet, runs nothing.
    pub sidelined: bool,
    /// All of the node's steps so far.
    pub all: Vec<StepId>,
}

impl NodeSteps {
    pub fn step(&self, component: Component) -> Option<StepId> {
        self.services.get(&component).map(|(step, _)| *step)
    }

    /// What a component waits for on its own host.
    pub fn prepared(&self, component: Component) -> impl Iterator<Item = StepId> + use<> {
        self.claimed.into_iter().chain(self.staged.get(&component).copied())
    }

    pub fn record(&mut self, component: Component, step: StepId, level: Level) {
        self.services.insert(component, (step, level));
        self.all.push(step);
    }
}

impl<'a> BringUp<'a> {
    pub fn of(&mut self, node: &'a Node) -> &mut NodeSteps {
        self.nodes.entry(&node.name).or_default()
    }

    pub fn steps_of(&self, node: &Node) -> &[StepId] {
        self.nodes.get(node.name.as_str()).map_or(&[], |steps| &steps.all)
    }

    pub fn is_sidelined(&self, node: &Node) -> bool {
        self.nodes.get(node.name.as_str()).is_some_and(|steps| steps.sidelined)
    }

    /// Makes sure that a component is healthy, unless it is already.
    pub fn ensure(
        &mut self,
        world: &World,
        graph: &mut Graph,
        node: &'a Node,
        component: Component,
        after: impl IntoIterator<Item = StepId>,
    ) -> Option<StepId> {
        let (action, level) = remedy(world, node, component)?;
        let steps = self.of(node);
        let step = graph.on(node, action, steps.prepared(component).chain(after));
        if node.service(component).is_none_or(|service| service.health == Health::Stopped) {
            graph.disturbs(step, Disturbance::None);
        }
        steps.record(component, step, level);
        Some(step)
    }
}

/// A repair keeps the installed version: only the roll moves versions on, and only on a healthy cluster.
fn remedy(world: &World, node: &Node, component: Component) -> Option<(Action, Level)> {
    let wanted = node.wanted.get(&component)?;
    let converge = |level, change| Some((Action::Converge { component, level, change }, level));
    let Some(service) = node.service(component) else { return converge(wanted.first_level, Change::Install) };
    let could_be_healthy = match component {
        Agent | Containerd => true,
        Etcd => world.etcd.is_some(),
        ApiServer => world.external_etcd || node.is_healthy(Etcd),
        _ => world.api.is_some(),
    };
    match service.health {
        _ if component == Agent && !service.current => converge(wanted.level, Change::Reconfigure),
        Health::Healthy => None,
        Health::Starting | Health::Failing if is_dead_end(world, node, component, service.level, wanted.level) => {
            converge(wanted.level, Change::Repair)
        }
        _ if !service.current => converge(service.level, Change::Repair),
        Health::Failing if could_be_healthy => converge(service.level, Change::Repair),
        _ => Some((Action::Start { component }, service.level)),
    }
}

/// Whether the installed version may itself be why a component fails, so that the roll would never get its turn.
fn is_dead_end(world: &World, node: &Node, component: Component, installed: Level, wanted: Level) -> bool {
    if installed.minor() == wanted.minor() {
        // A build that crashes must not stand in the way of its own rollback.
        return wanted.version < installed.version;
    }
    // Once the last member has tried etcd's next minor, it may be too late for it to fall back.
    component == Etcd
        && world.roll_open
        && check_etcd_path(installed.version, wanted.version).is_ok()
        && world.oldest_etcd_beside(node).is_none_or(|minor| minor >= wanted.minor())
}

/// Nothing can be known of a machine that is off, so powering on is a plan of its own.
pub(crate) fn power_on(world: &World, graph: &mut Graph) -> bool {
    let off: Vec<_> = world.nodes.iter().filter(|node| matches!(node.machine, Machine::Off)).collect();
    for node in &off {
        graph.on(node, Action::PowerOn, None);
        graph.mark_partial();
    }
    !off.is_empty()
}

/// Machines, host settings, programs and agents.
pub(crate) fn prepare<'a>(world: &'a World, graph: &mut Graph) -> BringUp<'a> {
    for node in world.nodes.iter().filter(|node| !node.leaving) {
        if let Machine::Unusable(why) = &node.machine {
            graph.block(Blocker::Unusable { node: node.name.clone(), why: why.clone() });
        }
    }
    let mut up = BringUp::default();
    // A node that is leaving must learn of new control planes too: it may outlast the old ones, or vote among them.
    let involved = |node: &&Node| !node.leaving || node.is_healthy(Agent);
    let nodes: Vec<_> = world.nodes.iter().filter(involved).filter(|node| node.host().is_some()).collect();
    let shared = world.shared_differs.then(|| graph.on_cluster(Action::MakeShared, None));
    for node in &nodes {
        prepare_host(graph, node, shared, up.of(node));
    }
    // The agents that could hold the virtual IP go first and one by one, lest a new one take it as well.
    let (voting, others): (Vec<&Node>, _) =
        nodes.iter().partition(|node| node.is_control_plane() && node.is_healthy(Agent));
    let voters = voting.into_iter().fold(None, |last, node| up.ensure(world, graph, node, Agent, last).or(last));
    for node in others {
        up.ensure(world, graph, node, Agent, voters);
    }
    up
}

pub(crate) fn prepare_host(graph: &mut Graph, node: &Node, shared: Option<StepId>, steps: &mut NodeSteps) {
    let Some(host) = node.host() else { return };
    let made = matches!(node.machine, Machine::Absent).then(|| graph.on(node, Action::Make, shared));
    steps.claimed = (!host.claimed).then(|| graph.on(node, Action::Claim, made));
    steps.all.extend(host.ports_differ.then(|| graph.on(node, Action::PublishPorts, None)));
    // One after another and in starting order, so that what is needed first has the whole link.
    let mut last = steps.claimed;
    for &component in node.wanted.keys().filter(|&&component| !node.leaving || component == Agent) {
        if !host.staged.contains(&component) {
            let step = graph.on(node, Action::Stage { component }, last);
            steps.staged.insert(component, step);
            last = Some(step);
        }
    }
    steps.all.extend(last);
}

/// Everything above etcd. After `hosted_api`, a hosted control plane answers.
pub(crate) fn services<'a>(world: &'a World, graph: &mut Graph, up: &mut BringUp<'a>, hosted_api: Option<StepId>) {
    let nodes: Vec<_> = world.staying().filter(|node| !up.is_sidelined(node)).collect();
    // Kubelets start in the time that a new API server needs to get from answering to ready.
    let has_first_node = world.is_founding() && world.hosted.is_none();
    let answering = has_first_node.then(|| graph.on_cluster(Action::AwaitApi, None));
    up.api_expected = world.hosted.is_some();
    let serving = if up.api_expected { hosted_api } else { api_servers(world, graph, up, answering) };
    if !up.api_expected {
        return;
    }
    let early = world.api.as_ref().is_none_or(|api| api.early_objects_differ);
    up.api = early.then(|| graph.on_cluster(Action::ApplyObjects { phase: Phase::Early }, serving)).or(serving);
    let answering = answering.or(serving);
    let mut kubelets = Vec::new();
    for &node in &nodes {
        let (agent, api) = (up.of(node).step(Agent), up.api);
        for component in [ControllerManager, Scheduler] {
            up.ensure(world, graph, node, component, agent.into_iter().chain(serving));
        }
        let runtime = up.ensure(world, graph, node, Containerd, agent);
        let images =
            node.host().is_some_and(|host| !host.has_images).then(|| graph.on(node, Action::LoadImages, runtime));
        let registered = register(world, graph, node, answering);
        let before = [agent, runtime, images, registered, answering].into_iter().flatten();
        let kubelet = up.ensure(world, graph, node, Kubelet, before);
        up.ensure(world, graph, node, KubeProxy, [agent, registered, api].into_iter().flatten());
        kubelets.extend(kubelet.map(|kubelet| (node, kubelet)));
        up.of(node).all.extend([images, registered].into_iter().flatten());
    }
    if has_first_node {
        let hosts = kubelets.iter().filter(|(node, _)| node.is_control_plane()).map(|(_, kubelet)| *kubelet);
        up.first_dns = Some(graph.on_cluster(Action::StartDns, hosts.chain(answering)));
    }
    // A network plug-in needs running kubelets, and no node is Ready without it.
    if world.addons.contains(&Phase::Early) {
        let started = nodes.iter().flat_map(|node| up.steps_of(node)).copied().chain(up.api);
        up.early_addons = Some(graph.on_cluster(Action::ApplyAddons { phase: Phase::Early }, started));
    }
    // Until the API has been seen, there is no telling whether a Node or its network plug-in is there at all.
    for (node, kubelet) in kubelets.into_iter().filter(|_| world.api.is_some() || world.is_founding()) {
        let ready = graph.on(node, Action::AwaitReady, up.early_addons.into_iter().chain([kubelet]));
        up.of(node).all.push(ready);
    }
}

/// Returns the step after which one API server answers, if none does yet.
fn api_servers<'a>(
    world: &'a World,
    graph: &mut Graph,
    up: &mut BringUp<'a>,
    answering: Option<StepId>,
) -> Option<StepId> {
    let mut first = None;
    // The API may live on a control plane that is leaving, while its successor has yet to join.
    let needed = |node: &&Node| !node.leaving || (world.api.is_none() && node.service(ApiServer).is_some());
    for node in world.control_planes().filter(needed).filter(|node| node.host().is_some()) {
        let steps = up.of(node);
        if steps.sidelined {
            continue;
        }
        // At founding it loads while etcd elects its leader.
        let etcd = steps.step(Etcd).filter(|_| !world.is_founding());
        // Two API servers that both find etcd empty race to fill it, and the loser exits.
        let after = steps.step(Agent).into_iter().chain(etcd).chain(answering.filter(|_| first.is_some()));
        let step = up.ensure(world, graph, node, ApiServer, after);
        first = first.or(step);
        up.api_expected = true;
    }
    up.api_expected |= world.api.is_some();
    if world.api.is_none() && !world.is_founding() {
        graph.mark_partial();
    }
    if world.external_etcd && !world.founded {
        graph.on_cluster(Action::MarkFounded, first);
    }
    first.filter(|_| world.api.is_none())
}

fn register(world: &World, graph: &mut Graph, node: &Node, serving: Option<StepId>) -> Option<StepId> {
    let needed = match &node.registration {
        Some(registration) => !registration.current,
        None => world.api.is_some() || node.service(Kubelet).is_none(),
    };
    let step = needed.then(|| graph.on(node, Action::Register, serving))?;
    let evicts = node.registration.as_ref().is_some_and(|registration| registration.gains_evicting_taint);
    Some(if evicts { graph.disturbs(step, Disturbance::Drain) } else { step })
}
