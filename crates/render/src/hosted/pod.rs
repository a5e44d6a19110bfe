//! The StatefulSet, and the Secret from which its containers make their files and certificates.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use skeg_protocol::hosted::{KEYS, POD_VARIABLE, RUNTIME, SETTINGS, SKEG, TUNNEL_PORT};
use skeg_protocol::{Service, paths, ports, sha256};
use skeg_spec::{ARCH_LABEL, Component};

use super::surroundings::{ETCD_SETTINGS, RECORD};
use super::{Build, COMPONENTS, EMULATES, FINGERPRINT, NAME, Tenant, VERSION, claim_name, labels};

const USER: u32 = 65532;

pub struct Workload {
    /// Named by its content, so that a pod of the form before can still start.
    pub secret: Value,
    pub stateful_set: Value,
    pub fingerprint: String,
}

impl Tenant<'_> {
    pub fn workload(&self, build: Build) -> Result<Workload> {
        self.workload_of(build, &COMPONENTS)
    }

    /// Pods that only hold their volumes, for a restore to write to.
    pub fn idle_workload(&self, build: Build) -> Result<Workload> {
        self.workload_of(build, &[Component::Agent])
    }

    fn workload_of(&self, build: Build, running: &[Component]) -> Result<Workload> {
        let mut entries = BTreeMap::from([(KEYS.to_owned(), serde_json::to_string(self.cluster.keys)?)]);
        let mut containers = Vec::new();
        for component in COMPONENTS {
            let mut service = self.service(build, component)?;
            let mut mounts = mounts(component);
            // A container can write only below /etc/kubernetes, so the user's other files are mounted.
            let elsewhere = |path: &String, _: &mut _| !path.starts_with(&format!("{}/", paths::KUBERNETES));
            for (number, (path, file)) in service.files.extract_if(.., elsewhere).enumerate() {
                let entry = format!("{component}-file-{number}");
                mounts.push(json!({"name": "settings", "mountPath": path, "subPath": entry}));
                entries.insert(entry, file.content.expose().into());
            }
            entries.insert(format!("{component}.json"), serde_json::to_string(&service)?);
            containers.extend(running.contains(&component).then(|| self.container(&service, build.image, mounts)));
        }
        let secret = format!("{NAME}-{:.16}", sha256(serde_json::to_vec(&entries)?));
        let pod = self.pod(containers, &secret);
        let fingerprint = sha256(format!("{pod} {}", self.renewed));
        let mut annotations = json!({FINGERPRINT: fingerprint, VERSION: build.release.kubernetes.to_string()});
        annotations["kubectl.kubernetes.io/default-container"] = running[running.len().min(2) - 1].name().into();
        build.emulates.inspect(|minor| annotations[EMULATES] = minor.to_string().into());
        let stateful_set = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": self.metadata(NAME),
            "spec": {
                "replicas": self.replicas,
                "serviceName": NAME,
                "selector": {"matchLabels": labels()},
                "podManagementPolicy": "Parallel",
                // A rolling update would take down a healthy member while another is down.
                "updateStrategy": {"type": "OnDelete"},
                "template": {"metadata": {"labels": labels(), "annotations": annotations}, "spec": pod},
                "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": self.claim()}],
            },
        });
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": self.metadata(&secret),
            "immutable": true, "stringData": entries,
        });
        Ok(Workload { secret, stateful_set, fingerprint })
    }

    /// The claims that the StatefulSet would make. With a `node`, their volumes are made before any pod is scheduled.
    pub fn first_claims(&self, node: Option<&str>) -> Vec<Value> {
        let claim = |replica| {
            let mut metadata = self.metadata(&claim_name(replica));
            node.inspect(|node| metadata["annotations"] = json!({"volume.kubernetes.io/selected-node": node}));
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": self.claim()})
        };
        (0..self.replicas).map(claim).collect()
    }

    fn claim(&self) -> Value {
        let storage = &self.hosted.storage;
        let mut claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage.size}}});
        storage.class.iter().for_each(|class| claim["storageClassName"] = class.as_str().into());
        claim
    }

    /// Where any pod of a tenant may run, and as whom.
    pub(super) fn plain_pod(&self, containers: Vec<Value>) -> Value {
        let mut node_selector = self.hosted.node_selector.clone();
        node_selector.insert(ARCH_LABEL.into(), self.hosted.arch().to_string());
        json!({
            "containers": containers,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": node_selector,
            "tolerations": self.hosted.tolerations,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER,
                "fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }

    fn pod(&self, containers: Vec<Value>, secret: &str) -> Value {
        let mut pod = self.plain_pod(containers);
        // The agent restarts the others once it has renewed their certificates.
        pod["shareProcessNamespace"] = true.into();
        // As long as an API server gives its last requests.
        pod["terminationGracePeriodSeconds"] = 70.into();
        pod["topologySpreadConstraints"] = json!([{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": labels()},
        }]);
        pod["volumes"] = json!([
            {"name": "settings", "secret": {"secretName": secret, "defaultMode": 0o440}},
            {"name": "record", "secret": {"secretName": RECORD, "defaultMode": 0o440, "optional": true}},
            {"name": "files", "emptyDir": {"medium": "Memory"}},
            {"name": "runtime", "emptyDir": {"medium": "Memory"}},
            {"name": "audit", "emptyDir": {}},
        ]);
        pod
    }

    fn container(&self, service: &Service, image: &str, mounts: Vec<Value>) -> Value {
        let mut env = vec![json!({"name": POD_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})];
        env.extend(environment(service));
        let mut container = plain_container(service, image);
        container["command"] = json!([SKEG, "hosted", "run", service.component]);
        container["resources"] = self.resources(service.component);
        container["volumeMounts"] = mounts.into();
        let outlive_api_server = json!({"preStop": {"exec": {"command": [SKEG, "hosted", "linger"]}}});
        match service.component {
            Component::Etcd => {
                let pod = format!("$({POD_VARIABLE})");
                env.push(json!({"name": "ETCD_NAME", "value": pod}));
                env.push(json!({"name": "ETCD_INITIAL_ADVERTISE_PEER_URLS", "value": self.peer_url(&pod)}));
                container["envFrom"] = json!([{"configMapRef": {"name": ETCD_SETTINGS}}]);
                container["lifecycle"] = outlive_api_server;
            }
            Component::ApiServer => {
                let ask = json!({"scheme": "HTTPS", "port": ports::API, "path": "/readyz"});
                // One that is ended in its pod must be out of the Service within its five seconds of delay.
                container["readinessProbe"] =
                    json!({"httpGet": ask, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2});
                container["ports"] = json!([{"name": "api", "containerPort": ports::API}]);
            }
            Component::Agent => {
                container["lifecycle"] = outlive_api_server;
                container["ports"] = json!([{"name": "tunnel", "containerPort": TUNNEL_PORT}]);
            }
            _ => {}
        }
        container["env"] = env.into();
        container
    }

    /// By default what an idle control plane uses, and no limit.
    fn resources(&self, component: Component) -> Value {
        let all = &self.hosted.resources;
        let (given, cpu, memory) = match component {
            Component::Etcd => (&all.etcd, "20m", "32Mi"),
            Component::ApiServer => (&all.api_server, "40m", "200Mi"),
            Component::ControllerManager => (&all.controller_manager, "15m", "40Mi"),
            Component::Scheduler => (&all.scheduler, "10m", "20Mi"),
            _ => (&None, "10m", "8Mi"),
        };
        given.as_ref().map_or_else(|| json!({"requests": {"cpu": cpu, "memory": memory}}), |given| json!(given))
    }
}

/// Its `args` are the service's whole command.
pub(super) fn plain_container(service: &Service, image: &str) -> Value {
    json!({
        "name": service.component,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": Value::from_iter(service.command.iter().map(|word| literal(word))),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        },
    })
}

pub(super) fn environment(service: &Service) -> impl Iterator<Item = Value> {
    service.env.iter().map(|(name, value)| json!({"name": name, "value": literal(value)}))
}

/// Kubernetes would expand `$(NAME)` in the user's text.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn mounts(component: Component) -> Vec<Value> {
    let mount = |name, path| json!({"name": name, "mountPath": path});
    let mut mounts = vec![mount("settings", SETTINGS), mount("files", paths::KUBERNETES), mount("runtime", RUNTIME)];
    match component {
        Component::Etcd => mounts.push(mount("data", paths::ETCD_DATA)),
        Component::ApiServer => mounts.push(mount("audit", "/var/log/kubernetes")),
        Component::Agent => {
            mounts.push(mount("data", paths::ETCD_DATA));
            mounts.push(mount("record", "/etc/skeg"));
            mounts.push(json!({"name": "data", "mountPath": "/var/lib/skeg", "subPath": "skeg"}));
        }
        _ => {}
    }
    mounts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelet_finds_no_variable_in_a_flag_or_a_value() {
        let text = "$(SKEG_POD) $$";
        let service = json!({
            "component": "etcd", "version": "3.5.16", "command": [text], "env": {"A": text},
            "files": {}, "links": {}, "certificates": {}, "needs": [], "health": {"http": ""},
        });
        let service = serde_json::from_value(service).unwrap();
        assert_eq!(plain_container(&service, "image")["args"][0], "$$(SKEG_POD) $$$$");
        assert_eq!(environment(&service).next().unwrap()["value"], "$$(SKEG_POD) $$$$");
    }
}
