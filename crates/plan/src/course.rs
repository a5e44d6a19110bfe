//! The way from the running versions to the wanted one, within the version-skew policy.

use skeg_spec::{KUBELET_SKEW, Version};

use crate::{Blocker, Level};

#[derive(Clone, Debug, Default)]
pub struct Versions {
    /// For one that is out of reach, the last version that the whole cluster ran.
    pub api_servers: Vec<Level>,
    /// The controller managers, schedulers, kubelets and kube-proxies that can be seen, on nodes that are leaving too.
    pub followers: Vec<Level>,
    /// The kubelets that cannot, or that their pool holds back, by node.
    pub stranded: Vec<(String, Version)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Course {
    /// The minor to go to now.
    pub minor: u32,
    /// In a trial, the minor that the control plane emulates and at which everything else stays.
    pub emulates: Option<u32>,
    /// The oldest minor that an API server speaks. Nothing new may be installed ahead of it.
    pub oldest: u32,
    /// The minors to go to afterwards.
    pub later: Vec<u32>,
}

pub fn course(running: &Versions, target: Version, trial: bool) -> Result<Course, Blocker> {
    let minors = || running.api_servers.iter().map(|level| level.minor());
    // No follower is ever ahead of an API server, so they tell of those that are lost or out of reach.
    let followed = running.followers.iter().map(|level| level.minor()).max();
    let newest = minors().chain(followed).max().unwrap_or(target.minor);
    let oldest = minors().min().unwrap_or(newest).max(followed.unwrap_or_default()).max(newest.saturating_sub(1));
    if target.minor < newest {
        return Err(Blocker::Downgrade { running: newest, target });
    }
    let stragglers = oldest < newest || running.followers.iter().any(|level| level.minor() < newest);
    let minor = if stragglers { newest } else { target.minor.min(newest + 1) };
    if let Some((node, version)) = running.stranded.iter().find(|(_, version)| version.minor + KUBELET_SKEW < minor) {
        return Err(Blocker::KubeletTooOld { node: node.clone(), version: *version, next: minor });
    }
    let emulates = (trial && minor == target.minor && minor > newest).then_some(newest);
    Ok(Course { minor, emulates, oldest, later: (minor + 1..=target.minor).collect() })
}

/// etcd has a path of its own. Before 3.5.26, members that were removed can come back in 3.6.
pub fn check_etcd_path(from: Version, to: Version) -> Result<(), Blocker> {
    let next_minor = to.minor == from.minor + 1 && (from.minor != 5 || from.patch >= 26);
    if from.major == to.major && (from.minor == to.minor || next_minor) {
        Ok(())
    } else {
        Err(Blocker::EtcdPath { from, to })
    }
}
