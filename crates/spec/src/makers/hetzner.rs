//! Machines in Hetzner Cloud.

use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Traits};
use crate::is_default;

/// Machines in Hetzner Cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Hetzner {
    /// A context of `hcloud`'s configuration. Default: `HCLOUD_TOKEN`, else the active context.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// A file that holds the project's token, in place of `context`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub token_file: Option<PathBuf>,
    /// Tried in order. All lie in one network zone.
    #[serde(skip_serializing_if = "is_default")]
    pub locations: Vec<String>,
    /// An existing private network. Default: one of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<String>,
    /// The range of a network of its own.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub range: Option<IpNet>,
    /// Who may reach SSH. Default: everybody.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub allow_from: Vec<IpNet>,
    /// Gives machines no public address, so that they are reached through a jump host or a VPN.
    #[serde(skip_serializing_if = "is_default")]
    pub private: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Access,
}

impl Hetzner {
    pub(super) const TRAITS: Traits = Traits {
        name: "hetzner",
        machine_keys: &["type", "fallbackTypes", "arch", "extraDisksGiB", "extraNetworks", "image", "userDataFile"],
        fixed_keys: &["network", "range", "private"],
        is_switched: false,
    };

    pub fn locations(&self) -> Vec<&str> {
        let given: Vec<_> = self.locations.iter().map(String::as_str).collect();
        if given.is_empty() { vec!["fsn1", "nbg1", "hel1"] } else { given }
    }

    pub fn range(&self) -> IpNet {
        self.range.unwrap_or(super::CLOUD_RANGE)
    }

    pub fn allow_from(&self) -> Vec<IpNet> {
        super::or_everybody(&self.allow_from)
    }
}
