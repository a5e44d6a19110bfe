//! The cluster file, and the hosts and releases that it can name.

use std::collections::BTreeMap;

use skeg_spec::Component::{self, Agent, ApiServer, Containerd, ControllerManager, Etcd, Scheduler};
use skeg_spec::Version;

/// A host. Its pool is what comes before the dash.
pub type Name = &'static str;

pub const CONTROL_PLANES: [Name; 6] = ["cp-1", "cp-2", "cp-3", "cp-4", "cp-5", "cp-6"];
pub const WORKERS: [Name; 7] = ["web-1", "web-2", "web-3", "web-4", "web-5", "db-1", "db-2"];
/// Settings with which a component never gets healthy.
pub const FATAL: u32 = u32::MAX;
pub const NEWEST_PATCH: u32 = 2;

#[derive(Clone, Debug, Default)]
pub struct File {
    pub control_planes: Vec<Name>,
    pub workers: Vec<Name>,
    pub max_unavailable: u32,
    pub version: Version,
    pub trial: bool,
    /// A number stands for all of a component's settings.
    pub settings: BTreeMap<Component, u32>,
    /// Likewise for labels and taints. An odd one evicts pods.
    pub taints: u32,
    pub hooks: bool,
    /// A network plug-in as an early add-on, and a late one.
    pub addons: bool,
    pub external_etcd: bool,
}

impl File {
    pub fn new(control_planes: usize, workers: usize, version: Version) -> Self {
        let (control_planes, workers) = (CONTROL_PLANES[..control_planes].into(), WORKERS[..workers].into());
        Self { control_planes, workers, max_unavailable: 1, version, ..Self::default() }
    }

    pub fn hosts(&self) -> impl Iterator<Item = Name> {
        self.control_planes.iter().chain(&self.workers).copied()
    }

    pub fn lists(&self, name: Name) -> bool {
        self.hosts().any(|host| host == name)
    }

    pub fn remove(&mut self, name: &str) {
        self.control_planes.retain(|host| *host != name);
        self.workers.retain(|host| *host != name);
    }

    pub fn components(&self, name: Name) -> impl Iterator<Item = Component> {
        Component::ALL.into_iter().filter(move |component| match component {
            Etcd => is_control_plane(name) && !self.external_etcd,
            ApiServer | ControllerManager | Scheduler => is_control_plane(name),
            _ => true,
        })
    }
}

pub fn names() -> impl Iterator<Item = Name> {
    CONTROL_PLANES.into_iter().chain(WORKERS)
}

pub fn named(name: &str) -> Name {
    names().find(|known| *known == name).unwrap()
}

pub fn pool(name: Name) -> &'static str {
    name.split_once('-').unwrap().0
}

pub fn is_control_plane(name: &str) -> bool {
    name.starts_with("cp")
}

pub const fn kubernetes(minor: u32, patch: u32) -> Version {
    Version::new(1, minor, patch)
}

/// A component's own version in a release. Only the later patches of 1.33 have an etcd that may go on to 3.6.
pub fn build(component: Component, release: Version) -> Version {
    match (component, release.minor, release.patch) {
        (Agent, ..) => Version::new(0, 1, 0),
        (Etcd, ..33, _) | (Etcd, 33, 0) => Version::new(3, 5, 21),
        (Etcd, 33, _) => Version::new(3, 5, 26),
        (Etcd, ..) => Version::new(3, 6, 5),
        (Containerd, ..34, _) => Version::new(1, 7, 24),
        (Containerd, ..) => Version::new(2, 1, 0),
        _ => release,
    }
}
