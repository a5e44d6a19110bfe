//! Plays Crossplane and Flux, neither of which can run here, by writing the statuses that they would.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lab::{Command, Lab, Output, eventually};

pub struct Cloud<'a> {
    lab: &'a Lab,
    /// Crossplane's kinds, as `kubectl get` takes them.
    kinds: String,
}

/// A definition that takes anything.
fn stand_in(api_version: &str, kind: &str) -> Value {
    let ((group, version), plural) = (api_version.split_once('/').unwrap(), kind.to_lowercase() + "s");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let scope = if kind == "Kustomization" { "Namespaced" } else { "Cluster" };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

fn list(items: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn condition(object: &Value, kind: &str) -> Value {
    let (generation, time) = (&object["metadata"]["generation"], "2027-01-01T00:00:00Z");
    json!({"type": kind, "status": "True", "reason": "Played", "message": "", "lastTransitionTime": time, "observedGeneration": generation})
}

impl<'a> Cloud<'a> {
    /// Defines the kinds of `objects`: by the manifests in `definitions`, or else by stand-ins.
    pub fn new(lab: &'a Lab, objects: &[Value], definitions: Option<String>) -> Self {
        let kinds: BTreeSet<_> =
            objects.iter().map(|it| (it["apiVersion"].as_str().unwrap(), it["kind"].as_str().unwrap())).collect();
        let all = kinds.iter().copied().chain([("kustomize.toolkit.fluxcd.io/v1", "Kustomization")]);
        let stand_ins: Vec<_> = all.clone().map(|(api, kind)| stand_in(api, kind)).collect();
        lab.kubectl("create --validate=false -f -").stdin(definitions.unwrap_or(list(&stand_ins))).ok();
        let name = |(api, kind): (&str, &str)| format!("{}s.{}", kind.to_lowercase(), api.split('/').next().unwrap());
        for (api, kind) in all {
            eventually(kind, || lab.kubectl("get --raw").arg(format!("/apis/{api}")).prints(&format!("\"{kind}\"")));
        }
        let cloud = Self { lab, kinds: kinds.into_iter().map(name).collect::<Vec<_>>().join(",") };
        eventually("the kinds to be served", || lab.kubectl("get").arg(&cloud.kinds).succeeds());
        cloud
    }

    fn get(&self, kinds: &str) -> Vec<Value> {
        let listed: Value = serde_json::from_str(&self.lab.kubectl("get -A -o json").arg(kinds).quiet().ok()).unwrap();
        listed["items"].as_array().unwrap().clone()
    }

    pub fn objects(&self) -> Vec<Value> {
        self.get(&self.kinds)
    }

    fn report(&self, objects: &[Value]) {
        if !objects.is_empty() {
            self.lab.kubectl("replace --subresource status --validate=false -f -").stdin(list(objects)).quiet().ok();
        }
    }

    /// Reports each object that has changed as Synced and Ready. With `done`, the cloud has made the change too.
    pub fn work(&self, done: bool) {
        let (mut objects, mut secrets) = (self.objects(), Vec::new());
        let mark = if done { "Played" } else { "Begun" };
        objects.retain(|it| {
            let last = &it["status"]["conditions"][0];
            last["observedGeneration"] != it["metadata"]["generation"] || (done && last["reason"] != mark)
        });
        for object in &mut objects {
            object["status"]["conditions"] = json!(["Synced", "Ready"].map(|kind| condition(object, kind)));
            object["status"]["conditions"][0]["reason"] = json!(mark);
            if !done {
                continue;
            }
            let mut seen = object["spec"]["forProvider"].clone();
            seen["id"] = json!(format!("id-{}", object["metadata"]["name"].as_str().unwrap()));
            seen["currentKubernetesVersion"] = seen["kubernetesVersion"].clone();
            seen["masterVersion"] = json!("1.34.2-gke.100");
            object["status"]["atProvider"] = seen;
            if let Some(place) = object["spec"].get("writeConnectionSecretToRef") {
                // Every cluster that the cloud makes is the management cluster over again.
                let data = json!({"kubeconfig": std::fs::read_to_string("management.conf").unwrap()});
                secrets.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": place, "stringData": data}));
            }
        }
        self.report(&objects);
        if !secrets.is_empty() {
            self.lab.kubectl("apply --server-side --validate=false -f -").stdin(list(&secrets)).quiet().ok();
        }
    }

    /// Runs a command to its end while the cloud does all that is asked of it.
    pub fn serve(&self, command: Command) -> Output {
        self.finish(command.spawn())
    }

    pub fn finish(&self, mut running: crate::lab::Running) -> Output {
        eventually("skeg to end", || {
            running.has_ended() || {
                self.work(true);
                running.has_ended()
            }
        });
        let output = running.wait();
        assert_eq!(output.code, Some(0), "{output:?}");
        output
    }

    /// Reports the Kustomization as applied.
    pub fn reconcile(&self, name: &str) {
        let mut objects = self.get("kustomizations");
        objects.retain(|object| object["metadata"]["name"] == name);
        objects.iter_mut().for_each(|object| object["status"] = json!({"conditions": [condition(object, "Ready")]}));
        self.report(&objects);
    }
}
