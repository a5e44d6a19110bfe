//! The cluster's DNS.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skeg_protocol::Image;
use skeg_spec::{Spec, TaintEffect};

use crate::Member;

/// Above 1023, so that it needs no capability to listen.
pub const PORT: u16 = 1053;

pub const DNS_NODE_LABEL: &str = "skeg.dev/dns";

/// The nodes that get CoreDNS's image and may run it: control planes first, and one more than there are replicas.
///
/// Importing the image costs a node more than starting its kubelet does, so the rest are spared.
pub fn dns_nodes<'a>(spec: &Spec, members: impl Iterator<Item = &'a Member>) -> BTreeSet<String> {
    let repels = |member: &Member| {
        let taints = member.pool(spec).map_or(&[][..], |pool| pool.taints);
        taints.iter().any(|taint| taint.effect != TaintEffect::PreferNoSchedule)
    };
    let mut members: Vec<_> = members.collect();
    members.sort_by_key(|member| (repels(member), member.role));
    let count = spec.components.coredns.replicas.unwrap_or(2).max(2) as usize + 1;
    members.into_iter().take(count).map(|member| member.name.clone()).collect()
}

pub fn coredns(spec: &Spec, image: &Image) -> Vec<Value> {
    let labels = json!({"k8s-app": "kube-dns"});
    let metadata = |name| json!({"name": name, "namespace": "kube-system", "labels": labels});
    let nodes: u32 = spec.pools().map(|pool| pool.size).sum();
    let corefile = corefile(spec);
    let rules =
        [("", json!(["endpoints", "services", "pods", "namespaces"])), ("discovery.k8s.io", json!(["endpointslices"]))]
            .map(
                |(group, resources)| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]}),
            );
    let ports = [("dns", "UDP", 53, PORT), ("dns-tcp", "TCP", 53, PORT), ("metrics", "TCP", 9153, 9153)]
        .map(|(name, protocol, port, target)| json!({"name": name, "protocol": protocol, "port": port, "targetPort": target}));
    let account = json!({"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"});
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata("coredns")}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "system:coredns"}, "rules": rules}),
        super::binding("system:coredns", "system:coredns", account),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("coredns"), "data": {"Corefile": corefile}}),
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": metadata("kube-dns"),
            "spec": {"clusterIP": spec.network.dns_address(), "selector": labels, "ports": ports},
        }),
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata("coredns"),
            "spec": {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels}},
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("coredns"),
            "spec": {
                "replicas": spec.components.coredns.replicas.unwrap_or(nodes.min(2)),
                "selector": {"matchLabels": labels},
                "template": {
                    // A new Corefile rolls the pods, so that a bad one never takes all of them down.
                    "metadata": {"labels": labels, "annotations": {"skeg.dev/corefile": skeg_protocol::sha256(&corefile)}},
                    "spec": pod(&labels, image),
                },
            },
        }),
    ]
}

fn corefile(spec: &Spec) -> String {
    let (settings, domain) = (&spec.components.coredns, &spec.network.dns_domain);
    let servers = if settings.forward.is_empty() { "/etc/resolv.conf".into() } else { settings.forward.join(" ") };
    let standard = format!(
        ".:{PORT} {{
    errors
    health {{
        lameduck 1s
    }}
    ready
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
    prometheus :9153
    forward . {servers} {{
        max_concurrent 1000
    }}
    cache 30
    loop
    loadbalance
}}
"
    );
    settings.corefile.clone().unwrap_or(standard)
}

fn pod(labels: &Value, image: &Image) -> Value {
    let container = json!({
        "name": "coredns",
        "image": image.reference,
        "imagePullPolicy": "IfNotPresent",
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": [{"name": "metrics", "containerPort": 9153, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "512Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "failureThreshold": 10},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60, "timeoutSeconds": 5, "failureThreshold": 5},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            // The official program carries this as a file capability, and does not start without it.
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
        },
    });
    json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "nodeSelector": {DNS_NODE_LABEL: "true"},
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532},
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
        ],
        "topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
        }],
        "containers": [container],
        "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
    })
}
