//! A control plane as pods. Each pod is what a control-plane node would be: an etcd member, an API server on that
//! member, and the two controllers on that API server.

mod pod;
mod rehearsal;
mod services;
mod surroundings;

use std::net::IpAddr;

use serde_json::{Value, json};
use skeg_protocol::hosted::{Endpoint, Remote};
use skeg_protocol::{Program, Release, ports};
use skeg_spec::{Component, Hosted, Spec};

pub use pod::Workload;
pub(crate) use services::adapt;
pub use surroundings::{Beginning, RECORD, RECORD_ENTRY, SERVICE};

use crate::Cluster;

/// The name of the StatefulSet.
pub const NAME: &str = "control-plane";
/// The label that proves whose a namespace is.
pub const OWNER_LABEL: &str = "skeg.dev/cluster-id";
/// The annotations of a pod. The fingerprint changes exactly when the pod must be replaced.
pub const FINGERPRINT: &str = "skeg.dev/fingerprint";
pub const VERSION: &str = "skeg.dev/version";
pub const EMULATES: &str = "skeg.dev/emulates";

/// A pod's containers, in the order in which they start.
pub const COMPONENTS: [Component; 5] =
    [Component::Etcd, Component::ApiServer, Component::Agent, Component::ControllerManager, Component::Scheduler];

/// One cluster's control plane in its management cluster.
pub struct Tenant<'a> {
    pub cluster: Cluster<'a>,
    pub hosted: &'a Hosted,
    pub namespace: String,
    /// How many pods there are. It goes to the file's number one at a time.
    pub replicas: u32,
    /// When new certificates were last asked for. A new pod makes its own, so a change of this replaces the pods.
    pub renewed: i64,
}

/// What its pods run.
#[derive(Clone, Copy)]
pub struct Build<'a> {
    pub release: &'a Release,
    pub skeg: &'a Program,
    pub emulates: Option<u32>,
    pub image: &'a str,
}

pub fn pod_name(replica: u32) -> String {
    format!("{NAME}-{replica}")
}

pub fn claim_name(replica: u32) -> String {
    format!("data-{}", pod_name(replica))
}

impl Tenant<'_> {
    /// What the pods' surroundings must be fit for: as many as there are, or as there are to be.
    fn most_replicas(&self) -> u32 {
        self.replicas.max(self.cluster.spec.hosted_replicas())
    }

    /// Whether there is one pod, and no other is to come.
    pub fn is_alone(&self) -> bool {
        self.most_replicas() == 1
    }

    fn metadata(&self, name: &str) -> Value {
        json!({"name": name, "namespace": self.namespace, "labels": labels()})
    }

    /// Each member has a Service of its own, whose address outlasts its pods.
    pub fn peer_url(&self, pod: &str) -> String {
        format!("https://{pod}.{}.svc:{}", self.namespace, ports::ETCD_PEER)
    }

    /// Every member, as `NAME=URL`.
    pub fn peers(&self) -> Vec<String> {
        (0..self.replicas).map(pod_name).map(|pod| format!("{pod}={}", self.peer_url(&pod))).collect()
    }
}

fn labels() -> Value {
    json!({"app.kubernetes.io/name": NAME, "app.kubernetes.io/managed-by": "skeg"})
}

/// The last address of the pod range, which no pod is ever given.
fn address_for_pods(spec: &Spec) -> IpAddr {
    spec.network.pod_ranges()[0].broadcast()
}

/// A local node has no way into another cluster, so this machine carries these ports of its loopback there.
pub fn as_seen_from_local_nodes() -> Endpoint {
    Endpoint { host: "127.0.0.1".into(), api_port: ports::API_SERVER, tunnel_port: skeg_protocol::hosted::TUNNEL_PORT }
}

pub(crate) fn remote(cluster: &Cluster) -> Option<Remote> {
    let published = cluster.published?;
    let endpoint = if cluster.spec.provider.is_local() { as_seen_from_local_nodes() } else { published.clone() };
    Some(Remote { endpoint, address_for_pods: address_for_pods(cluster.spec) })
}

/// The endpoints of the `kubernetes` Service. No API server can name an address that its cluster's pods reach.
pub fn api_endpoints(spec: &Spec) -> Vec<Value> {
    if !spec.is_hosted() {
        return Vec::new();
    }
    let (address, ports) = (address_for_pods(spec), json!([{"name": "https", "port": ports::API, "protocol": "TCP"}]));
    let metadata = |label: &str, value| json!({"name": "kubernetes", "namespace": "default", "labels": {label: value}});
    vec![
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": metadata("kubernetes.io/service-name", "kubernetes"),
            "addressType": skeg_spec::Family::of(address),
            "endpoints": [{"addresses": [address], "conditions": {"ready": true}}],
            "ports": ports,
        }),
        json!({
            "apiVersion": "v1", "kind": "Endpoints",
            "metadata": metadata("endpointslice.kubernetes.io/skip-mirror", "true"),
            "subsets": [{"addresses": [{"ip": address}], "ports": ports}],
        }),
    ]
}
