//! What is around the pods: their namespace, Services and network policy.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skeg_protocol::hosted::{Endpoint, JOIN_VARIABLE, SEED_VARIABLE, TUNNEL_PORT};
use skeg_protocol::ports;
use skeg_spec::ServiceType;

use super::{NAME, OWNER_LABEL, Tenant, labels, pod_name};

/// The Service that publishes the API and the tunnel.
pub const SERVICE: &str = "api";
pub(super) const ETCD_SETTINGS: &str = "etcd";
/// The Secret with a copy of the cluster's record, and its one entry.
pub const RECORD: &str = "record";
pub const RECORD_ENTRY: &str = "record.json";
const MOST_REPLICAS: u32 = 5;

/// What an etcd member does with its volume when it starts.
#[derive(Clone, Copy)]
pub enum Beginning<'a> {
    /// An empty one founds the cluster.
    Founding,
    /// The restored data of this name replaces what it holds.
    Restoring(&'a str),
    /// This pod's is empty, and etcd expects it as a new member.
    Joining(&'a str),
    /// An empty one fails, rather than found a cluster twice.
    Founded,
}

impl Tenant<'_> {
    pub fn namespace_object(&self) -> Value {
        let labels = json!({OWNER_LABEL: self.cluster.id, "pod-security.kubernetes.io/enforce": "restricted"});
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}})
    }

    /// `node_ports` are those that the Service had, which it gets again should it be made anew.
    pub fn surroundings(&self, beginning: Beginning, node_ports: Option<&Endpoint>) -> Vec<Value> {
        let mut objects = vec![self.policy(), self.api_service(node_ports), self.etcd_settings(beginning)];
        objects.extend((0..self.most_replicas()).map(|replica| self.peer_service(replica)));
        objects.extend((!self.is_alone()).then(|| self.budget()));
        objects
    }

    /// What only a control plane with more replicas has.
    pub fn surplus(&self) -> Vec<Value> {
        let services = (self.most_replicas()..MOST_REPLICAS).map(|replica| self.peer_service(replica));
        services.chain(self.is_alone().then(|| self.budget())).collect()
    }

    fn peer_service(&self, replica: u32) -> Value {
        let pod = pod_name(replica);
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": self.metadata(&pod),
            "spec": {
                "selector": {"statefulset.kubernetes.io/pod-name": pod},
                "publishNotReadyAddresses": true,
                "ports": [{"name": "etcd-peer", "port": ports::ETCD_PEER}],
            },
        })
    }

    fn budget(&self) -> Value {
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": self.metadata(NAME),
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels()}},
        })
    }

    /// Not in the pods' template, so that neither the end of the founding nor a new member restarts anything.
    pub fn etcd_settings(&self, beginning: Beginning) -> Value {
        let state = if matches!(beginning, Beginning::Founding) { "new" } else { "existing" };
        let mut data = BTreeMap::from([
            ("ETCD_INITIAL_CLUSTER_STATE".to_owned(), state.to_owned()),
            ("ETCD_INITIAL_CLUSTER".into(), self.peers().join(",")),
            ("ETCD_INITIAL_CLUSTER_TOKEN".into(), self.cluster.id.into()),
            (SEED_VARIABLE.into(), if let Beginning::Restoring(seed) = beginning { seed } else { "" }.into()),
            (JOIN_VARIABLE.into(), if let Beginning::Joining(pod) = beginning { pod } else { "" }.into()),
        ]);
        if self.is_alone() {
            data.extend(crate::quick_election(&self.cluster.spec.components.etcd.flags));
        }
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(ETCD_SETTINGS), "data": data})
    }

    /// The pods judge workers' signing requests by it, and put it in their backups. Changing it restarts nothing.
    pub fn record_copy(&self, record: String) -> Value {
        let entries = json!({RECORD_ENTRY: record});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": self.metadata(RECORD), "stringData": entries})
    }

    fn api_service(&self, node_ports: Option<&Endpoint>) -> Value {
        let publish = &self.hosted.publish;
        let port = |name, own: u16, given: Option<u16>, had: Option<u16>| {
            let mut port = json!({"name": name, "port": own, "targetPort": own});
            match publish.service_type {
                ServiceType::NodePort => given.or(had).inspect(|number| port["nodePort"] = json!(number)),
                ServiceType::LoadBalancer => given.inspect(|number| port["port"] = json!(number)),
            };
            port
        };
        let ports = [
            port("api", ports::API, publish.api_port, node_ports.map(|had| had.api_port)),
            port("tunnel", TUNNEL_PORT, publish.tunnel_port, node_ports.map(|had| had.tunnel_port)),
        ];
        let mut service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": self.metadata(SERVICE),
            "spec": {"type": publish.service_type, "selector": labels(), "ports": ports},
        });
        service["metadata"]["annotations"] = json!(publish.annotations);
        // With nobody else to turn to, a client gains nothing by waiting for the kubelet's next probe.
        if self.is_alone() {
            service["spec"]["publishNotReadyAddresses"] = true.into();
        }
        service
    }

    /// The published ports ask for this cluster's credentials. Only its own pods reach anything else.
    fn policy(&self) -> Value {
        let ingress = json!([
            {"ports": [{"port": ports::API}, {"port": TUNNEL_PORT}]},
            {"ports": [{"port": ports::ETCD_PEER}], "from": [{"podSelector": {"matchLabels": labels()}}]},
        ]);
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": self.metadata(NAME),
            "spec": {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": ingress},
        })
    }
}
