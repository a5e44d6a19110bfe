//! What policies need to know of pods and namespaces.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use super::spec::{Labels, Protocol};
use crate::api::{Metadata, Mirrored};

/// On a static pod's mirror: the UID by which the runtime knows it.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// A pod on the pod network that has not finished.
#[derive(Debug, PartialEq)]
pub struct Pod {
    pub id: PodId,
    pub labels: Labels,
    /// As its kubelet last reported them.
    pub addresses: Vec<IpAddr>,
    pub named_ports: Vec<ContainerPort>,
}

impl Pod {
    pub fn port_named(&self, name: &str, protocol: Protocol) -> Option<u16> {
        self.named_ports.iter().find(|port| port.name == name && port.protocol == protocol).map(|it| it.container_port)
    }
}

#[derive(Deserialize)]
pub struct PodObject {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
    /// Null in a watch's bookmarks.
    containers: Option<Vec<Container>>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: String,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    name: String,
    protocol: Protocol,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<PodAddress>,
}

#[derive(Deserialize)]
struct PodAddress {
    ip: String,
}

impl Mirrored for PodObject {
    type Summary = Arc<Pod>;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<Arc<Pod>> {
        let Self { metadata: Metadata { namespace, name, uid, labels, mut annotations, .. }, spec, status } = self;
        if spec.host_network || matches!(&*status.phase, "Succeeded" | "Failed") {
            return None;
        }
        let sidecars = spec.init_containers.into_iter().filter(|container| container.restart_policy == "Always");
        let ports = spec.containers.into_iter().flatten().chain(sidecars).flat_map(|container| container.ports);
        Some(Arc::new(Pod {
            id: PodId { namespace, name, uid: annotations.remove(MIRROR_ANNOTATION).unwrap_or(uid) },
            labels,
            addresses: status.addresses.iter().filter_map(|address| address.ip.parse().ok()).collect(),
            named_ports: ports.filter(|port| !port.name.is_empty()).collect(),
        }))
    }
}

#[derive(Debug, PartialEq)]
pub struct Namespace {
    pub name: String,
    pub labels: Labels,
}

#[derive(Deserialize)]
pub struct NamespaceObject {
    metadata: Metadata,
}

impl Mirrored for NamespaceObject {
    type Summary = Arc<Namespace>;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<Arc<Namespace>> {
        Some(Arc::new(Namespace { name: self.metadata.name, labels: self.metadata.labels }))
    }
}
