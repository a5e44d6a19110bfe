//! The calls that read a node of kubeadm's, and take its components over.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use skeg_pki::Secret;

use crate::calls::{Converge, Preflight, Problem};

/// Where kubeadm keeps its static pods.
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";

crate::calls!(
    InspectKubeadm -> Installation,
    ReadFiles -> BTreeMap<String, Secret>,
    CheckPorts -> (),
    TakeOver -> (),
);

/// Says how the kubelet and containerd run, and what keeps the host from becoming a node. Changes nothing.
#[derive(Serialize, Deserialize)]
pub struct InspectKubeadm {
    pub preflight: Preflight,
    /// Programs that the host must have.
    pub tools: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Installation {
    /// The arguments of each running program.
    pub kubelet: Vec<String>,
    pub containerd: Vec<String>,
    /// What `containerd config default` prints.
    pub containerd_defaults: String,
    pub problems: Vec<Problem>,
}

/// Answers these files, and those in these folders, by path. What is missing, large or not text is left out.
#[derive(Default, Serialize, Deserialize)]
pub struct ReadFiles {
    pub files: Vec<String>,
    pub folders: Vec<String>,
}

/// Fails if a firewall is in the way to one of these addresses, whether or not anything listens there.
#[derive(Serialize, Deserialize)]
pub struct CheckPorts(pub Vec<SocketAddr>);

/// Puts aside what kubeadm runs in a service's place, and converges the service. If that fails, kubeadm's runs again.
#[derive(Serialize, Deserialize)]
pub struct TakeOver(pub Converge);
