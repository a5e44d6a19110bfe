//! A control plane that runs as pods of another cluster.

use std::fmt;

use serde::Serialize;
use skeg_spec::Version;

use crate::graph::Graph;
use crate::{Action, Blocker, Change, Disturbance, Health, Level, Service, StepId, Wanted, World, check_etcd_path};

#[derive(Clone, Debug)]
pub struct Hosted {
    /// Of its API servers.
    pub wanted: Wanted,
    /// Whether its namespace and Services are as wanted, and their address is in the record.
    pub published: bool,
    /// Whether any of its volumes exists.
    pub has_data: bool,
    /// What a new pod would be. `current` is whether that is as the file asks, at its own level.
    pub template: Option<Template>,
    /// How many pods there are to be.
    pub replicas: u32,
    /// One for each that there is. `current` is whether it is as the file asks, at the wanted level.
    pub pods: Vec<Option<Service>>,
    /// The replica that has etcd's leader.
    pub leader: Option<u32>,
    /// The version of the oldest etcd that runs, and the wanted one.
    pub etcd: Option<(Version, Version)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Template {
    pub level: Level,
    pub current: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "step", rename_all = "camelCase")]
pub enum HostedStep {
    Publish,
    DeliverImage {
        level: Level,
    },
    /// Asks that image's programs whether they accept their flags and gates.
    Rehearse {
        level: Level,
    },
    /// Says what new pods are, and has the missing ones made. No running pod is touched.
    Define {
        level: Level,
    },
    /// Has a pod be as defined, and waits until it is healthy. A healthy one waits for all others to be so.
    Converge {
        replica: u32,
        level: Level,
        change: Change,
    },
    /// Makes the next pod, whose etcd member is a learner until it has caught up.
    Add {
        replica: u32,
        level: Level,
    },
    /// Takes the last pod out of service, then out of etcd, and deletes it with its volume.
    Remove {
        replica: u32,
    },
}

impl fmt::Display for HostedStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Publish => f.write_str("publish the control plane"),
            Self::DeliverImage { level } => write!(f, "deliver the image of {}", Level::of(level.version)),
            Self::Rehearse { level } => write!(f, "check the control plane's flags against {level}"),
            Self::Add { replica, .. } => write!(f, "add control-plane pod {replica}"),
            Self::Remove { replica } => write!(f, "remove control-plane pod {replica} and its volume"),
            Self::Define { level } => write!(f, "define the control plane's pods at {level}"),
            Self::Converge { replica, level, change } => match change {
                Change::Install => write!(f, "start control-plane pod {replica}"),
                Change::Repair => write!(f, "repair control-plane pod {replica}"),
                Change::Reconfigure => write!(f, "reconfigure control-plane pod {replica}"),
                Change::From(old) => write!(f, "move control-plane pod {replica} from {old} to {level}"),
            },
        }
    }
}

impl Hosted {
    fn pods(&self) -> impl Iterator<Item = (u32, Option<Service>)> {
        (0..).zip(self.pods.iter().copied())
    }

    fn sick(&self) -> impl Iterator<Item = (u32, Option<Service>)> {
        self.pods().filter(|(_, pod)| !is_healthy(pod))
    }

    /// Pods leave from the last on, and a sick one can leave as it is. Behind a healthy one it must be repaired.
    fn sick_and_needed(&self) -> impl Iterator<Item = (u32, Option<Service>)> {
        let up_to_last_healthy = self.pods.iter().rposition(is_healthy).map_or(0, |last| last as u32 + 1);
        self.sick().filter(move |(replica, _)| *replica < self.replicas.max(up_to_last_healthy))
    }

    fn count(&self) -> u32 {
        self.pods.len() as u32
    }

    fn is_defined_at(&self, level: Level) -> bool {
        self.template.is_some_and(|template| template.current && template.level == level)
    }

    /// A repair keeps the version, unless the roll has moved it on already.
    fn repair_level(&self) -> Level {
        let has_moved = self.template.is_some_and(|template| template.level == self.wanted.level);
        if has_moved { self.wanted.level } else { self.wanted.first_level }
    }

    pub(crate) fn is_recovering(&self) -> bool {
        self.sick_and_needed().next().is_some()
    }

    /// Whether a roll has something to do once every pod is up.
    pub(crate) fn is_outdated(&self) -> bool {
        let has_old_pod = self.pods.iter().flatten().any(|pod| pod.health == Health::Healthy && !pod.current);
        let level = self.wanted.level;
        has_old_pod
            || self.count() != self.replicas
            || if self.is_recovering() { self.repair_level() != level } else { !self.is_defined_at(level) }
    }

    /// Whether its first pod is about to take another version.
    pub(crate) fn begins_to_move(&self) -> bool {
        self.pods.iter().flatten().all(|pod| pod.level != self.wanted.level)
    }

    pub(crate) fn objection(&self) -> Option<Blocker> {
        self.etcd.and_then(|(from, to)| check_etcd_path(from, to).err())
    }
}

fn is_healthy(pod: &Option<Service>) -> bool {
    pod.is_some_and(|pod| pod.health == Health::Healthy)
}

fn add(graph: &mut Graph, step: HostedStep, after: impl IntoIterator<Item = StepId>) -> StepId {
    graph.on_cluster(Action::Hosted(step), after)
}

/// Brings up the pods that are not healthy. Returns the step after which an API server answers, if none does yet.
pub(crate) fn bring_up(world: &World, graph: &mut Graph) -> Option<StepId> {
    let hosted = world.hosted.as_ref()?;
    let mut last = (!hosted.published).then(|| add(graph, HostedStep::Publish, None));
    let (level, fails) = (hosted.repair_level(), |pod: &Service| pod.health == Health::Failing);
    // Where nothing answers, etcd may need the vote of one that is to leave.
    let sick: Vec<_> = if world.api.is_some() { hosted.sick_and_needed().collect() } else { hosted.sick().collect() };
    if sick.iter().any(|(_, pod)| !hosted.is_defined_at(level) || pod.as_ref().is_some_and(fails)) {
        let delivered = add(graph, HostedStep::DeliverImage { level }, last);
        last = Some(add(graph, HostedStep::Define { level }, [delivered]));
    }
    let mut started = Vec::from_iter(last);
    for (replica, pod) in sick {
        let change = if pod.as_ref().is_some_and(fails) { Change::Repair } else { Change::Install };
        started.push(add(graph, HostedStep::Converge { replica, level, change }, last));
    }
    let answering = world.api.is_none().then(|| graph.on_cluster(Action::AwaitApi, last));
    if !world.founded {
        graph.on_cluster(Action::MarkFounded, started.into_iter().chain(answering));
    } else if answering.is_some() {
        graph.mark_partial();
    }
    answering
}

/// What comes before a roll, and changes nothing of the cluster.
pub(crate) fn prepare(hosted: &Hosted, graph: &mut Graph, after: Option<StepId>) -> Option<StepId> {
    if !hosted.is_outdated() {
        return after;
    }
    let level = hosted.wanted.level;
    let delivered = add(graph, HostedStep::DeliverImage { level }, after);
    Some(if hosted.begins_to_move() { add(graph, HostedStep::Rehearse { level }, [delivered]) } else { delivered })
}

/// One pod at a time, and etcd's leader last so that it hands on once. New ones come at the end, since it is from the
/// replaced pods that workers learn to look for them.
pub(crate) fn roll(hosted: &Hosted, graph: &mut Graph, mut last: Option<StepId>) -> Option<StepId> {
    if !hosted.is_outdated() {
        return last;
    }
    let level = hosted.wanted.level;
    let mut then = |step, disturbance| {
        let step = add(graph, step, last);
        last = Some(graph.disturbs(step, disturbance));
    };
    (hosted.replicas..hosted.count())
        .rev()
        .for_each(|replica| then(HostedStep::Remove { replica }, Disturbance::Destroy));
    then(HostedStep::Define { level }, Disturbance::None);
    let mut old: Vec<_> = hosted.pods().filter_map(|(replica, pod)| Some((replica, pod?))).collect();
    old.retain(|(replica, pod)| !pod.current && *replica < hosted.replicas);
    old.sort_by_key(|(replica, _)| Some(*replica) == hosted.leader);
    for (replica, pod) in old {
        let change = if pod.level == level { Change::Reconfigure } else { Change::From(pod.level) };
        then(HostedStep::Converge { replica, level, change }, Disturbance::Restart);
    }
    (hosted.count()..hosted.replicas).for_each(|replica| then(HostedStep::Add { replica, level }, Disturbance::None));
    last
}
