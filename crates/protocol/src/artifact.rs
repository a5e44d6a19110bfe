//! Programs and images, named by their content.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skeg_spec::{Arch, Source, Version};

/// A folder of executables under `bin/`, with whatever libraries they need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProgramName {
    Skeg,
    /// `etcd`, `etcdctl` and `etcdutl`.
    Etcd,
    KubeApiserver,
    /// `containerd`, `containerd-shim-runc-v2` and `ctr`.
    Containerd,
    Runc,
    /// The plug-ins of [`CNI_PLUGINS`].
    CniPlugins,
    /// Only where the source carries it; otherwise the host's is used.
    Nft,
    KubeControllerManager,
    KubeScheduler,
    Kubelet,
    KubeProxy,
    Kubectl,
}

pub const CNI_PLUGINS: [&str; 6] = ["loopback", "tuning", "ptp", "host-local", "portmap", "bridge"];

impl std::fmt::Display for ProgramName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Program {
    pub name: ProgramName,
    pub version: Version,
    /// SHA-256 over the paths and contents of its files.
    pub digest: String,
}

impl Program {
    /// Its folder's name, in the cache and on nodes.
    pub fn folder(&self) -> String {
        format!("{}-{}-{:.16}", self.name, self.version, self.digest)
    }

    /// Where one of its executables is on a node.
    pub fn path(&self, executable: &str) -> String {
        format!("{}/{}/bin/{executable}", crate::paths::PROGRAMS, self.folder())
    }
}

/// An image that skeg itself needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The name under which containerd knows it.
    pub reference: String,
    pub version: Version,
    /// SHA-256 of its archive.
    pub digest: String,
}

/// Everything that one Kubernetes version needs on one architecture, but for skeg itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub kubernetes: Version,
    pub arch: Arch,
    pub source: Source,
    pub programs: BTreeMap<ProgramName, Program>,
    pub sandbox: Image,
    /// Its entry point is the `coredns` program.
    pub coredns: Image,
}
