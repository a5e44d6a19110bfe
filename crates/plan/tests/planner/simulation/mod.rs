//! A cluster in memory, and an engine that drives it the way the real one does.
//!
//! The rules in [`rules`] are checked at every move, so each test that applies a file tests all of them.

mod engine;
mod etcd;
mod faults;
mod file;
mod machine;
mod operator;
mod rules;
mod steps;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use skeg_plan::{Action, Level, Phase};
use skeg_spec::Component::{self, Agent, ApiServer, Containerd, Etcd, Kubelet};
use skeg_spec::Version;

pub use engine::{Command, Mishap, Outcome};
pub use faults::Fault;
pub use file::*;
use machine::{Machine, Power};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Provider {
    /// A host that is off or gone is merely out of reach.
    #[default]
    Ssh,
    /// Makes machines and powers them on.
    Local,
}

#[derive(Clone, Default)]
pub struct Simulation {
    pub file: File,
    pub provider: Provider,
    pub delete_local_volumes: bool,
    /// A build that crashes wherever it runs.
    pub faulty_build: Option<(Component, Version)>,
    machines: BTreeMap<Name, Machine>,
    etcd: etcd::Etcd,
    objects: Objects,
    record: Record,
    /// The newest minor that an API server has been started at.
    newest_minor: Option<u32>,
    /// The minor that the last snapshot was taken on the way to.
    snapshot_before: Option<u32>,
    transcript: Vec<Line>,
}

/// What the API holds.
#[derive(Clone, Default)]
struct Objects {
    nodes: BTreeMap<Name, NodeObject>,
    volumes: BTreeSet<Name>,
    early: bool,
    late: Option<u32>,
    addons: BTreeSet<Phase>,
}

#[derive(Clone, Default)]
struct NodeObject {
    taints: u32,
    cordon: Option<Cordon>,
    drained: bool,
    kubelet: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cordon {
    Skeg,
    User,
}

#[derive(Clone, Default)]
struct Record {
    file: File,
    members: Vec<Name>,
    api_names: BTreeSet<Name>,
    founders: Vec<Name>,
    founded: bool,
    settled: Option<Version>,
    previous: Option<Version>,
    releases: BTreeSet<Version>,
    roll_open: bool,
    reboots: BTreeMap<Name, u32>,
}

#[derive(Clone)]
enum Line {
    Note(String),
    Step(Option<Name>, Action),
}

impl Record {
    fn control_planes(&self) -> impl Iterator<Item = Name> {
        self.members.iter().copied().filter(|name| is_control_plane(name))
    }
}

impl Simulation {
    pub fn new(provider: Provider, file: File) -> Self {
        let power = if provider == Provider::Local { Power::Absent } else { Power::On };
        let machines = names().map(|name| (name, Machine { power, ..Machine::default() })).collect();
        Self { file, provider, machines, ..Self::default() }
    }

    /// Its first control plane leads etcd.
    pub fn created(provider: Provider, file: File) -> Self {
        let mut cluster = Self::new(provider, file);
        assert_eq!(cluster.apply(), Outcome::Done);
        cluster.etcd.leader = cluster.etcd.members.first().map(|member| member.id);
        cluster
    }

    pub fn level(&self, name: Name, component: Component) -> Option<Level> {
        self.machines[name].level(component)
    }

    pub fn cordon_of(&self, name: Name) -> Option<Cordon> {
        self.objects.nodes[name].cordon
    }

    fn machine(&mut self, name: Name) -> &mut Machine {
        self.machines.get_mut(name).unwrap()
    }

    fn runs(&self, name: Name, component: Component) -> bool {
        let form = self.machines[name].running(component);
        form.is_some_and(|form| form.settings != FATAL && self.faulty_build != Some((component, form.level.version)))
    }

    pub fn is_healthy(&self, name: Name, component: Component) -> bool {
        self.runs(name, component)
            && match component {
                Agent | Containerd => true,
                Etcd => self.live_member(name).is_some() && self.has_quorum(),
                ApiServer if self.record.file.external_etcd => true,
                ApiServer => self.live_member(name).is_some_and(|member| !member.learner) && self.has_quorum(),
                Kubelet => self.runs(name, Containerd) && self.reaches_api(name),
                _ => self.reaches_api(name),
            }
    }

    /// A node knows only the API servers that its agent was last told of.
    fn reaches_api(&self, name: Name) -> bool {
        let agent = self.machines[name].running(Agent);
        agent.is_some_and(|agent| agent.control_planes.iter().any(|server| self.is_healthy(server, ApiServer)))
    }

    fn is_ready(&self, name: Name) -> bool {
        let has_network = !self.record.file.addons || self.objects.addons.contains(&Phase::Early);
        has_network && self.objects.nodes.contains_key(name) && self.is_healthy(name, Kubelet)
    }

    /// Whether skeg can see for itself that it is healthy.
    fn answers(&self, name: Name, component: Component) -> bool {
        self.machines[name].is_reachable() && self.is_healthy(name, component)
    }

    fn api_answers(&self) -> bool {
        self.record.control_planes().any(|name| self.answers(name, ApiServer))
    }

    fn note(&mut self, text: String) {
        self.transcript.push(Line::Note(text));
    }

    /// Fails the test with all that led here.
    #[track_caller]
    fn require(&self, holds: bool, rule: impl FnOnce() -> String) {
        let line = |line: &Line| match line {
            Line::Note(text) => format!("{text}\n"),
            Line::Step(node, action) => format!("    {}: {action}\n", node.unwrap_or("cluster")),
        };
        assert!(holds, "{}broken: {}", self.transcript.iter().map(line).collect::<String>(), rule());
    }
}
