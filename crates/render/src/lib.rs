//! Turns a cluster file into each component's flags, files and certificates, and into the cluster's own objects.
//!
//! What it renders for an unchanged file must not change between releases: that would roll every cluster.

mod agent;
mod builder;
mod containerd;
mod control_plane;
mod etcd;
pub mod hosted;
mod kubelet;
pub mod managed;
mod member;
pub mod objects;
mod registries;
mod security;
mod toml_text;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use skeg_pki::{Keys, Secret};
use skeg_protocol::{Facts, Program, ProgramName, Release, Service};
use skeg_spec::{Component, Role, Spec};

pub use control_plane::ADMIN_GROUP;
pub use etcd::{founding_environment, joining_environment, peer_url, quick_election};
pub use member::{Member, NodeObject, POOL_LABEL};

/// What all nodes of a cluster share.
pub struct Cluster<'a> {
    pub id: &'a str,
    pub spec: &'a Spec,
    pub keys: &'a Keys,
    pub members: &'a [Member],
    pub virtual_ip: Option<IpAddr>,
    /// The control planes' names and addresses. A balancer may pass a client on to any API server.
    pub api_names: &'a BTreeSet<String>,
    /// The content of the files that the spec refers to.
    pub inputs: &'a BTreeMap<PathBuf, Secret>,
    /// Where a hosted control plane is reached.
    pub published: Option<&'a skeg_protocol::hosted::Endpoint>,
}

/// One node, and what it is to run.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub member: &'a Member,
    pub facts: &'a Facts,
    pub release: &'a Release,
    pub skeg: &'a Program,
    pub emulates: Option<u32>,
}

impl Cluster<'_> {
    pub fn service(&self, target: Target, component: Component) -> Result<Service> {
        let builder = builder::Builder::new(self, target, component);
        match component {
            Component::Agent => agent::agent(builder),
            Component::Etcd => etcd::etcd(builder),
            Component::ApiServer => control_plane::api_server(builder),
            Component::ControllerManager => control_plane::controller_manager(builder),
            Component::Scheduler => control_plane::scheduler(builder),
            Component::Containerd => containerd::containerd(builder),
            Component::Kubelet => kubelet::kubelet(builder),
            Component::KubeProxy => kubelet::kube_proxy(builder),
        }
    }

    fn control_planes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role == Role::ControlPlane && member.has_addresses())
    }
}

/// The components that a node runs.
pub fn components(spec: &Spec, role: Role) -> impl Iterator<Item = Component> {
    Component::ALL.into_iter().filter(move |component| match component {
        Component::Etcd => role == Role::ControlPlane && spec.control_plane.external_etcd.is_none(),
        Component::ApiServer | Component::ControllerManager | Component::Scheduler => role == Role::ControlPlane,
        Component::KubeProxy => spec.network.runs_kube_proxy(),
        _ => true,
    })
}

impl<'a> Target<'a> {
    /// The programs that a component needs, its own first.
    pub fn programs(&self, component: Component) -> Vec<&'a Program> {
        use ProgramName::*;
        let names: &[ProgramName] = match component {
            Component::Agent => &[Skeg, Nft],
            Component::Etcd => &[Etcd],
            Component::ApiServer => &[KubeApiserver],
            Component::ControllerManager => &[KubeControllerManager],
            Component::Scheduler => &[KubeScheduler],
            Component::Containerd => &[Containerd, Runc, CniPlugins],
            Component::Kubelet if self.member.role == Role::ControlPlane => &[Kubelet, Kubectl],
            Component::Kubelet => &[Kubelet],
            Component::KubeProxy => &[KubeProxy],
        };
        names
            .iter()
            .filter_map(|name| if *name == Skeg { Some(self.skeg) } else { self.release.programs.get(name) })
            .collect()
    }
}
