//! The planner's input: each wish beside what was observed of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use skeg_spec::{Component, Phase, Role, Version};

use crate::{Blocker, HookPoint};

#[derive(Clone, Debug, Default)]
pub struct World {
    pub nodes: Vec<Node>,
    /// Whether the cluster's etcd is known to have had a quorum once.
    pub founded: bool,
    /// The control planes with which founding began.
    pub founders: Vec<String>,
    /// Whether no node runs etcd, as with a hosted control plane.
    pub external_etcd: bool,
    pub hosted: Option<crate::Hosted>,
    /// While the cluster is being taken over from kubeadm.
    pub handover: Option<crate::Handover>,
    /// Whether the network, firewall or load balancer that machines share is to be set up.
    pub shared_differs: bool,
    /// The members as one with a quorum lists them; `None` if there is no such member.
    pub etcd: Option<Vec<EtcdMember>>,
    /// `None` if no API server answers.
    pub api: Option<Api>,
    /// Whether a roll began and did not end.
    pub roll_open: bool,
    /// Whether keys are being rotated. The services are wanted as the present stage has them.
    pub rotating: bool,
    /// The hooks that the file has.
    pub hooks: BTreeSet<HookPoint>,
    /// What forbids a roll, such as a removed API that is still in use.
    pub obstacles: Vec<Blocker>,
    pub delete_local_volumes: bool,
    /// The phases in which add-ons are to be applied or pruned.
    pub addons: BTreeSet<Phase>,
}

#[derive(Clone, Debug, Default)]
pub struct Api {
    pub early_objects_differ: bool,
    pub late_objects_differ: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub role: Role,
    pub pool: String,
    pub max_unavailable: u32,
    /// No longer in the file.
    pub leaving: bool,
    pub wanted: BTreeMap<Component, Wanted>,
    pub machine: Machine,
    /// Its Node object.
    pub registration: Option<Registration>,
    /// The claims that are bound to volumes on this node. They outlast its Node object.
    pub local_volumes: Vec<String>,
    pub reboot: Reboot,
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub level: Level,
    /// The level at which to install it if it is missing: one that suits the oldest API server.
    pub first_level: Level,
}

/// A component's own version, and the Kubernetes minor that it emulates in a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Level {
    pub version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emulates: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Machine {
    /// Not made yet, or destroyed.
    Absent,
    Off,
    /// Unreachable or unfit, and why.
    Unusable(String),
    Up(Host),
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Whether its identity and host settings are in place.
    pub claimed: bool,
    pub ports_differ: bool,
    /// The components whose wanted programs are all there.
    pub staged: BTreeSet<Component>,
    pub has_images: bool,
    pub services: BTreeMap<Component, Service>,
    pub etcd_data: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Service {
    pub level: Level,
    /// Whether it is installed exactly as wanted, with certificates that are not due.
    pub current: bool,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    Stopped,
    /// Not healthy yet, but started so recently that it may become so.
    Starting,
    Failing,
    Healthy,
}

#[derive(Clone, Debug, Default)]
pub struct Registration {
    /// Whether its ranges, labels and taints are as wanted.
    pub current: bool,
    /// Whether it is to get a taint that evicts pods.
    pub gains_evicting_taint: bool,
    pub ready: bool,
    pub cordoned_by_skeg: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reboot {
    #[default]
    NotWanted,
    Due,
    /// It has booted since the reboot was asked for; what follows a reboot is still to do.
    Happened,
}

#[derive(Clone, Debug, Serialize)]
pub struct EtcdMember {
    #[serde(serialize_with = "as_hex")]
    pub id: u64,
    /// The node that has its peer address.
    pub node: Option<String>,
    pub learner: bool,
    pub leader: bool,
    /// Whether it answered, follows a leader and has caught up.
    pub healthy: bool,
}

/// As etcdctl prints an ID. As a number, most readers of JSON would round it.
pub(crate) fn as_hex<S: serde::Serializer>(id: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{id:x}"))
}

impl Level {
    pub fn of(version: Version) -> Self {
        Self { version, emulates: None }
    }

    /// The minor that counts for version skew.
    pub fn minor(self) -> u32 {
        self.emulates.unwrap_or(self.version.minor)
    }
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.version == Version::default() {
            return f.write_str("(not fetched yet)");
        }
        self.version.fmt(f)?;
        self.emulates.map_or(Ok(()), |minor| write!(f, " emulating 1.{minor}"))
    }
}

static BLANK: Host = Host {
    claimed: false,
    ports_differ: false,
    staged: BTreeSet::new(),
    has_images: false,
    services: BTreeMap::new(),
    etcd_data: false,
};

impl Node {
    /// The host to work on. A machine that is still to be made will be a blank one.
    pub(crate) fn host(&self) -> Option<&Host> {
        match &self.machine {
            Machine::Up(host) => Some(host),
            Machine::Absent if !self.leaving => Some(&BLANK),
            _ => None,
        }
    }

    pub(crate) fn service(&self, component: Component) -> Option<&Service> {
        self.host()?.services.get(&component)
    }

    pub(crate) fn is_healthy(&self, component: Component) -> bool {
        self.service(component).is_some_and(|service| service.health == Health::Healthy)
    }

    pub(crate) fn has_etcd_data(&self) -> bool {
        self.host().is_some_and(|host| host.etcd_data)
    }

    pub(crate) fn is_cordoned_by_skeg(&self) -> bool {
        self.registration.as_ref().is_some_and(|registration| registration.cordoned_by_skeg)
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }
}

impl World {
    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    /// The nodes that are in the file and can be worked on.
    pub(crate) fn staying(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.leaving && node.host().is_some())
    }

    /// A control plane that is in the file but cannot be worked on.
    pub(crate) fn missing_control_plane(&self) -> Option<&Node> {
        self.control_planes().find(|node| !node.leaving && node.host().is_none())
    }

    pub(crate) fn member_of(&self, node: &Node) -> Option<&EtcdMember> {
        self.etcd.iter().flatten().find(|member| member.node.as_ref() == Some(&node.name))
    }

    /// The oldest minor among the other etcd members that can be seen.
    pub(crate) fn oldest_etcd_beside(&self, node: &Node) -> Option<u32> {
        let others = self.control_planes().filter(|other| other.name != node.name && other.has_etcd_data());
        let members = others.filter(|other| self.etcd.is_none() || self.member_of(other).is_some());
        members.filter_map(|other| Some(other.service(Component::Etcd)?.level.minor())).min()
    }

    pub(crate) fn is_founding(&self) -> bool {
        !self.founded && self.etcd.is_none() && self.api.is_none()
    }
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
