//! `skeg fleet init`: the objects of the controller, and the wait for it.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_engine::{Delivered, Engine};
use skeg_kube::{Api, object_path, poll};
use skeg_spec::{ARCH_LABEL, Arch, Cluster, VersionRequest};
use skeg_state::SYSTEM_NAMESPACE;

const NAME: &str = "skeg-controller";
const HOSTED: &str = "skeg-controller-hosted";
const RBAC: &str = "rbac.authorization.k8s.io";
const METRICS_PORT: u16 = 8080;

pub struct Installation<'a> {
    /// Has the source of programs, and the registries' logins.
    pub settings: Cluster,
    /// The Kubernetes versions whose programs the image carries.
    pub versions: &'a [VersionRequest],
    pub registry: Option<&'a str>,
    /// Whether resources may have their control planes hosted in this cluster.
    pub hosted: bool,
    pub replicas: u32,
    /// Further arguments of `skeg controller`.
    pub arguments: Vec<String>,
    pub timeout: Duration,
}

/// Installs the controller or brings it up to date, and answers its image once it leads.
pub async fn install(engine: &Engine, api: &Api, installation: Installation<'_>) -> Result<String> {
    let Installation { settings, versions, registry, hosted, replicas, arguments, timeout } = installation;
    let delivered = engine.deliver_controller(api, settings, versions, registry, hosted).await?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE, "labels": labels}});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata()});
    let own = [
        rule("", "secrets", "get list create patch delete"),
        rule("coordination.k8s.io", "leases", "get create patch"),
    ];
    let everywhere = [
        rule("skeg.dev", "clusters", "get list watch patch"),
        rule("skeg.dev", "clusters/status", "patch"),
        rule("", "secrets", "get create patch"),
        rule("", "events", "create"),
    ];
    let roles = [role("Role", metadata(), &own), role("ClusterRole", json!({"name": NAME}), &everywhere)];
    for object in [crate::crd(), namespace, account].iter().chain(roles.as_flattened()) {
        api.apply(object).await?;
    }
    for object in hosted_role() {
        if hosted { api.apply(&object).await.map(drop)? } else { api.delete(&object_path(&object)?).await? }
    }
    let applied = api.apply(&deployment(&delivered, replicas, arguments)).await?;
    let is_rolled_out = |deployment: &Value| {
        let status = &deployment["status"];
        let is_current = status["observedGeneration"].as_i64() >= applied["metadata"]["generation"].as_i64();
        let is_whole = ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|it| status[it] == replicas);
        let why = || format!("its pods are not all ready; see `kubectl describe pods -n {SYSTEM_NAMESPACE}`");
        (is_current && is_whole).then_some(()).ok_or_else(why)
    };
    let deployments = format!("/apis/apps/v1/namespaces/{SYSTEM_NAMESPACE}/deployments");
    api.wait(&deployments, NAME, timeout, is_rolled_out).await.context("the controller does not start")?;
    let leads = || async { Ok((!skeg_state::has_leader(api).await?).then(|| "no controller leads".into())) };
    poll(timeout, leads).await.map(|()| delivered.image)
}

fn metadata() -> Value {
    json!({"name": NAME, "namespace": SYSTEM_NAMESPACE})
}

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let [resources, verbs] = [resources, verbs].map(|words| Value::from_iter(words.split(' ')));
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// A role, and its binding to the controller.
fn role(kind: &str, named: Value, rules: &[Value]) -> [Value; 2] {
    let version = format!("{RBAC}/v1");
    let binding = json!({
        "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": named,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": named["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": SYSTEM_NAMESPACE}],
    });
    [json!({"apiVersion": version, "kind": kind, "metadata": named, "rules": rules}), binding]
}

/// Each hosted control plane has a new namespace, so these cannot be limited to any.
fn hosted_role() -> [Value; 2] {
    let keep = "get create patch delete";
    let rules = [
        rule("", "namespaces", "get create delete"),
        rule("", "nodes events secrets", "list"),
        rule("", "persistentvolumeclaims", "get list create delete"),
        rule("", "pods", "get list watch create delete"),
        rule("", "pods/log", "get"),
        rule("", "services configmaps secrets", keep),
        rule("apps", "statefulsets", keep),
        rule("networking.k8s.io", "networkpolicies", keep),
        rule("policy", "poddisruptionbudgets", keep),
    ];
    role("ClusterRole", json!({"name": HOSTED}), &rules)
}

fn deployment(delivered: &Delivered, replicas: u32, further: Vec<String>) -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME});
    let loaded = delivered.confinement.loaded_images.iter().map(|image| format!("--loaded-image={image}"));
    let own = ["controller".into(), "--metrics-address=$(POD_IP)".into(), format!("--metrics-port={METRICS_PORT}")];
    let container = json!({
        "name": "controller", "image": delivered.image, "imagePullPolicy": "IfNotPresent",
        "args": own.into_iter().chain(loaded).chain(further).collect::<Vec<String>>(),
        "env": [
            {"name": "SKEG_HOME", "value": "/var/lib/skeg/home"},
            {"name": "SKEG_CACHE", "value": "/var/lib/skeg/cache"},
            {"name": "SKEG_SOURCE", "value": delivered.source},
            {"name": "KUBECONFIG", "value": "/dev/null"},
            {"name": "USER", "value": "skeg"},
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT}],
        "resources": {"requests": {"cpu": "50m", "memory": "150Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "work", "mountPath": "/var/lib/skeg"}, {"name": "tmp", "mountPath": "/tmp"}],
    });
    let pod = json!({
        "serviceAccountName": NAME,
        "enableServiceLinks": false,
        "nodeSelector": {ARCH_LABEL: Arch::NATIVE, "kubernetes.io/os": "linux"},
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "work", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
