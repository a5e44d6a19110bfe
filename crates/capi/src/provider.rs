//! The names, types and versions of providers.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{BadInput, refuse};

/// What a provider does. They are installed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProviderType {
    /// Cluster API itself.
    #[serde(rename = "CoreProvider")]
    Core,
    /// Turns a machine into a node.
    #[serde(rename = "BootstrapProvider")]
    Bootstrap,
    /// Runs control planes.
    #[serde(rename = "ControlPlaneProvider")]
    ControlPlane,
    /// Makes machines and networks.
    #[serde(rename = "InfrastructureProvider")]
    Infrastructure,
    /// Hands out addresses.
    #[serde(rename = "IPAMProvider")]
    Ipam,
    /// Answers life-cycle hooks.
    #[serde(rename = "RuntimeExtensionProvider")]
    RuntimeExtension,
    /// Installs add-ons.
    #[serde(rename = "AddonProvider")]
    Addon,
}

impl ProviderType {
    /// The provider of this type that is written `name[:version]`.
    pub fn named(self, text: &str) -> Result<Provider> {
        let (name, version) = text.split_once(':').unwrap_or((text, "latest"));
        let name = name.to_lowercase();
        if !skeg_spec::is_dns_label(&name) {
            refuse!("`{text}` is not a provider; write NAME or NAME:VERSION");
        }
        Ok(Provider { kind: self, name, version: (version != "latest").then(|| version.parse()).transpose()? })
    }

    /// The name of a provider of this type in labels, folders and the inventory, such as `bootstrap-kubeadm`.
    pub fn label(self, name: &str) -> String {
        let prefix = match self {
            Self::Core => "",
            Self::Bootstrap => "bootstrap-",
            Self::ControlPlane => "control-plane-",
            Self::Infrastructure => "infrastructure-",
            Self::Ipam => "ipam-",
            Self::RuntimeExtension => "runtime-extension-",
            Self::Addon => "addon-",
        };
        format!("{prefix}{name}")
    }
}

impl fmt::Display for ProviderType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A provider as it is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provider {
    /// Its type.
    pub kind: ProviderType,
    /// Such as `aws`.
    pub name: String,
    /// What `None` stands for depends on the operation.
    pub version: Option<Version>,
}

impl Provider {
    /// See [`ProviderType::label`].
    pub fn label(&self) -> String {
        self.kind.label(&self.name)
    }
}

/// A semantic version. It keeps its spelling, which is a release's tag, and compares by its numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    tag: String,
    number: semver::Version,
}

impl Version {
    /// Major and minor.
    pub fn series(&self) -> (u64, u64) {
        (self.number.major, self.number.minor)
    }

    /// Whether it is no pre-release.
    pub fn is_final(&self) -> bool {
        self.number.pre.is_empty()
    }
}

impl FromStr for Version {
    type Err = BadInput;

    fn from_str(tag: &str) -> Result<Self, BadInput> {
        let number = tag.strip_prefix('v').unwrap_or(tag).parse();
        let number = number.map_err(|_| BadInput(format!("`{tag}` is not a version such as v1.12.0")))?;
        Ok(Self { tag: tag.into(), number })
    }
}

impl TryFrom<String> for Version {
    type Error = BadInput;

    fn try_from(tag: String) -> Result<Self, BadInput> {
        tag.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.tag
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.tag.fmt(f)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.number.cmp(&other.number)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Version {}

/// Whether a core provider of the contract `core` works with a provider of the contract `other`.
pub(crate) fn accepts(core: &str, other: &str) -> bool {
    core == other || (core, other) == ("v1beta2", "v1beta1")
}
