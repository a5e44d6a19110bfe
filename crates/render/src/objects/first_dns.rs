//! The DNS pods of a new cluster, made ahead of their controllers, which then adopt them.

use serde_json::{Value, json};
use skeg_pki::Issuer;
use skeg_protocol::{Image, ports};

use crate::{Cluster, Member};

const NAME: &str = "coredns-first";

/// What the pods need, and then the pods with their ReplicaSet. There is at most one on each control plane.
pub fn first_dns_pods(cluster: &Cluster, image: &Image, control_planes: &[&Member]) -> [Vec<Value>; 2] {
    let mut needs = super::coredns(cluster.spec, image);
    let mut spec = needs
        .iter()
        .find(|object| object["kind"] == "Deployment")
        .map(|object| object["spec"].clone())
        .unwrap_or_default();
    needs.retain(|object| {
        ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "ConfigMap"].iter().any(|kind| object["kind"] == *kind)
    });
    // The API server and the controller manager keep these two, but would write them a second or two later.
    needs.push(json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "system-cluster-critical"},
        "value": 2_000_000_000,
    }));
    needs.push(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt", "namespace": "kube-system"},
        "data": {"ca.crt": cluster.keys.trust(Issuer::Cluster)},
    }));

    spec["selector"]["matchLabels"]["pod-template-hash"] = "first".into();
    spec["template"]["metadata"]["labels"]["pod-template-hash"] = "first".into();
    let pod = |(number, member): (u64, &&Member)| {
        let mut pod = spec["template"].clone();
        (pod["apiVersion"], pod["kind"], pod["spec"]["nodeName"]) =
            ("v1".into(), "Pod".into(), member.name.as_str().into());
        (pod["metadata"]["name"], pod["metadata"]["namespace"]) =
            (format!("{NAME}-{number}").into(), "kube-system".into());
        // The API's Service does not exist yet. The node's own balancer serves as well, for as long as the pod lives.
        pod["spec"]["containers"][0]["env"] = json!([
            {"name": "KUBERNETES_SERVICE_HOST", "value": member.address()},
            {"name": "KUBERNETES_SERVICE_PORT", "value": ports::API.to_string()},
        ]);
        pod
    };
    let untainted = control_planes.iter().filter(|_| cluster.spec.control_plane.taints.is_empty());
    let mut pods: Vec<_> = (1..=spec["replicas"].as_u64().unwrap_or_default()).zip(untainted).map(pod).collect();
    let metadata = json!({"name": NAME, "namespace": "kube-system", "labels": spec["template"]["metadata"]["labels"]});
    pods.push(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}));
    [needs, pods]
}
