//! The providers that make virtual machines.

mod addresses;
mod aws;
mod hetzner;
mod kubevirt;
mod libvirt;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use addresses::*;
pub use aws::*;
pub use hetzner::*;
pub use kubevirt::*;
pub use libvirt::*;

use crate::{Provider, is_default};

/// Of a network that skeg makes in a cloud.
const CLOUD_RANGE: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 16);

fn or_everybody(sources: &[IpNet]) -> Vec<IpNet> {
    if sources.is_empty() { vec![IpNet::default()] } else { sources.to_vec() }
}

#[derive(Clone, Copy, Debug)]
pub enum Maker<'a> {
    Libvirt(&'a Libvirt),
    Hetzner(&'a Hetzner),
    Aws(&'a Aws),
    Kubevirt(&'a Kubevirt),
}

/// How the machines are reached. skeg chooses its own user and keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Access {
    /// Jump hosts, as for `ssh -J`.
    #[serde(skip_serializing_if = "is_default")]
    pub jump: Option<String>,
    /// An OpenSSH configuration file to use instead of the user's.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub config_file: Option<PathBuf>,
    /// Where the keys of jump hosts are recorded.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub known_hosts_file: Option<PathBuf>,
    /// Public keys that may log in to new machines, as the image's own user.
    #[serde(skip_serializing_if = "is_default")]
    pub authorized_keys: Vec<String>,
}

impl Provider {
    pub fn maker(&self) -> Option<Maker<'_>> {
        let (libvirt, hetzner) = (self.libvirt.as_ref().map(Maker::Libvirt), self.hetzner.as_ref().map(Maker::Hetzner));
        libvirt.or(hetzner).or(self.aws.as_ref().map(Maker::Aws)).or(self.kubevirt.as_ref().map(Maker::Kubevirt))
    }
}

/// What the rest of skeg must know of one provider.
pub struct Traits {
    pub name: &'static str,
    /// The keys of `machine` that it takes.
    pub machine_keys: &'static [&'static str],
    /// Its own keys that say where the machines are, and so cannot change.
    pub fixed_keys: &'static [&'static str],
    /// Whether its network carries frames as a switch does, so that a virtual IP and untunnelled pod traffic work.
    pub is_switched: bool,
}

impl<'a> Maker<'a> {
    pub fn traits(self) -> &'static Traits {
        match self {
            Self::Libvirt(_) => &Libvirt::TRAITS,
            Self::Hetzner(_) => &Hetzner::TRAITS,
            Self::Aws(_) => &Aws::TRAITS,
            Self::Kubevirt(_) => &Kubevirt::TRAITS,
        }
    }

    pub fn access(self) -> &'a Access {
        let (Self::Libvirt(Libvirt { ssh, .. })
        | Self::Hetzner(Hetzner { ssh, .. })
        | Self::Aws(Aws { ssh, .. })
        | Self::Kubevirt(Kubevirt { ssh, .. })) = self;
        ssh
    }
}
