//! Provisioned clusters, as their controllers would have left them. They fit the real CRDs too.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skeg_kube::in_parallel;

use super::{Server, title};

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const TOY: &str = "infrastructure.cluster.x-k8s.io/v1beta2";
const PLANE: &str = "controlplane.cluster.x-k8s.io/v1beta2";
const BOOT: &str = "bootstrap.cluster.x-k8s.io/v1beta2";
const KINDS: [(&str, &str, &str); 12] = [
    (CORE, "Cluster", "clusters"),
    (CORE, "ClusterClass", "clusterclasses"),
    (CORE, "MachineDeployment", "machinedeployments"),
    (CORE, "MachineSet", "machinesets"),
    (CORE, "Machine", "machines"),
    (PLANE, "KubeadmControlPlane", "kubeadmcontrolplanes"),
    (BOOT, "KubeadmConfig", "kubeadmconfigs"),
    (TOY, "ToyCluster", "toyclusters"),
    (TOY, "ToyMachine", "toymachines"),
    (TOY, "ToyTemplate", "toytemplates"),
    ("v1", "Secret", "secrets"),
    ("v1", "ConfigMap", "configmaps"),
];

fn api_version(kind: &str) -> &'static str {
    KINDS.iter().find(|known| known.1 == kind).unwrap().0
}

fn reference(kind: &str, name: &str) -> Value {
    json!({"apiGroup": api_version(kind).split('/').next(), "kind": kind, "name": name})
}

fn condition(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

/// One namespace of one server.
#[derive(Clone, Copy)]
pub struct Fleet<'a> {
    pub server: &'a Server,
    pub namespace: &'a str,
}

impl Fleet<'_> {
    pub fn path(&self, kind: &str, name: &str) -> String {
        let (api_version, _, plural) = KINDS.iter().find(|known| known.1 == kind).unwrap();
        let root = if *api_version == "v1" { "api" } else { "apis" };
        format!("/{root}/{api_version}/namespaces/{}/{plural}/{name}", self.namespace).trim_end_matches('/').into()
    }

    pub fn make_namespace(&self) {
        self.server.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}));
    }

    /// Makes an object with its status. One with an owner belongs to the owner's cluster.
    async fn make(&self, kind: &str, name: &str, owner: Option<&Value>, mut object: Value) -> Value {
        (object["apiVersion"], object["kind"], object["metadata"]["name"]) =
            (api_version(kind).into(), kind.into(), name.into());
        if let Some(owner) = owner {
            let of = &owner["metadata"];
            let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": of["name"], "uid": of["uid"], "controller": true, "blockOwnerDeletion": true});
            (object["metadata"]["ownerReferences"], object["metadata"]["labels"]) =
                (json!([reference]), of["labels"].clone());
        }
        let made = self.server.api.create(&self.path(kind, ""), &object).await.unwrap();
        if let Some(status) = object.get("status") {
            self.server.api.merge(&(self.path(kind, name) + "/status"), &json!({"status": status})).await.unwrap();
        }
        made
    }

    pub fn add(&self, kind: &str, name: &str, owner: Option<&Value>, object: Value) -> Value {
        self.server.runtime.block_on(self.make(kind, name, owner, object))
    }

    /// Each has one control plane, and 13 objects and four more for each worker.
    pub fn add_clusters(&self, names: &[String], workers: usize) {
        let clusters = names.iter().map(|name| async move {
            self.cluster(name, workers).await;
            Ok(())
        });
        self.server.runtime.block_on(in_parallel(clusters)).unwrap();
    }

    async fn cluster(&self, name: &str, workers: usize) {
        let labels = json!({"cluster.x-k8s.io/cluster-name": name});
        let held = json!({"finalizers": ["cluster.x-k8s.io/controller"], "labels": labels});
        let spec = json!({
            "controlPlaneEndpoint": {"host": format!("{name}.test"), "port": 6443},
            "controlPlaneRef": reference("KubeadmControlPlane", name),
            "infrastructureRef": reference("ToyCluster", name),
        });
        let initialization = json!({"infrastructureProvisioned": true, "controlPlaneInitialized": true});
        let status = json!({"initialization": initialization, "conditions": [condition("Available"), condition("ControlPlaneInitialized")]});
        let cluster = self.make("Cluster", name, None, json!({"metadata": held, "spec": spec, "status": status})).await;
        let infrastructure =
            json!({"metadata": held, "spec": {"secretRef": {"name": "login"}}, "status": {"network": name}});
        self.make("ToyCluster", name, Some(&cluster), infrastructure).await;
        self.make("ToyTemplate", name, Some(&cluster), json!({"spec": {"size": "small"}})).await;
        let secret = json!({"stringData": {"value": "hunter2".repeat(200)}});
        self.make("Secret", &format!("{name}-ca"), None, secret.clone()).await;

        let template = reference("ToyTemplate", name);
        let spec =
            json!({"replicas": 1, "version": "v1.34.3", "machineTemplate": {"spec": {"infrastructureRef": template}}});
        let plane =
            self.make("KubeadmControlPlane", name, Some(&cluster), json!({"metadata": held, "spec": spec})).await;
        for purpose in ["kubeconfig", "sa"] {
            self.make("Secret", &format!("{name}-{purpose}"), Some(&plane), secret.clone()).await;
        }
        let machine = |infrastructure: Value, config: &str| json!({"clusterName": name, "infrastructureRef": infrastructure, "bootstrap": {"configRef": reference("KubeadmConfig", config)}});
        let spec = json!({"clusterName": name, "replicas": workers, "selector": {"matchLabels": labels}, "template": {"spec": machine(template, name)}});
        let deployment = self.make("MachineDeployment", name, Some(&cluster), json!({"spec": spec})).await;
        let set = self.make("MachineSet", name, Some(&deployment), json!({"spec": spec})).await;
        for (index, owner) in std::iter::once(&plane).chain(std::iter::repeat_n(&set, workers)).enumerate() {
            let name = &format!("{name}-{index}");
            let status = json!({"nodeRef": {"name": name}, "conditions": [condition("Ready")]});
            let object =
                json!({"metadata": held, "spec": machine(reference("ToyMachine", name), name), "status": status});
            let made = self.make("Machine", name, Some(owner), object).await;
            let status = json!({"instance": name, "conditions": [condition("Ready")]});
            self.make(
                "ToyMachine",
                name,
                Some(&made),
                json!({"metadata": held, "spec": {"size": "small"}, "status": status}),
            )
            .await;
            let config =
                self.make("KubeadmConfig", name, Some(&made), json!({"spec": {"format": "cloud-config"}})).await;
            self.make("Secret", name, Some(&config), secret.clone()).await;
        }
    }

    /// Every object without what its server assigns. An owner reference says whether its UID is that of its owner.
    pub fn picture(&self) -> BTreeMap<String, Value> {
        let mut objects = BTreeMap::new();
        for (_, kind, _) in KINDS {
            for mut object in
                self.server.runtime.block_on(self.server.api.list::<Value>(&self.path(kind, ""), None)).unwrap()
            {
                object["kind"] = kind.into();
                objects.insert(title(&object), object);
            }
        }
        objects.retain(|title, _| !title.ends_with("/kube-root-ca.crt"));
        let titles: BTreeMap<_, _> =
            objects.iter().map(|(title, it)| (it["metadata"]["uid"].to_string(), title.clone())).collect();
        for metadata in objects.values_mut().map(|object| object["metadata"].as_object_mut().unwrap()) {
            metadata.retain(|key, _| {
                !["uid", "resourceVersion", "generation", "creationTimestamp"].contains(&key.as_str())
            });
            for owner in metadata.get_mut("ownerReferences").and_then(Value::as_array_mut).into_iter().flatten() {
                owner["uid"] = json!(titles.get(&owner["uid"].to_string()));
            }
            // Pausing leaves its own traces.
            if let Some(Value::Array(managers)) = metadata.get_mut("managedFields") {
                managers.retain(|entry| entry["manager"] != "skeg-move");
            }
        }
        objects
    }
}

/// Names what differs, since whole pictures are too large to read.
#[track_caller]
pub fn assert_same(found: &BTreeMap<String, Value>, wanted: &BTreeMap<String, Value>) {
    assert_eq!(skeg_kube::changed_fields(&json!(wanted), &json!(found)), [""; 0]);
}
