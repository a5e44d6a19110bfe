//! `skeg capi`, and clusters that Cluster API runs. No provider's controller runs here: the tests write its statuses.

mod declared;
mod figures;
mod fleet;
mod moves;
mod providers;
mod reference;
mod releases;
mod sites;
mod templates;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};
use skeg_kube::{Api, Id, Kinds};
use tokio::runtime::Runtime;

use crate::lab::{Command, Lab};

/// `skeg capi` with the configuration file that [`releases`] wrote.
fn capi(lab: &Lab, words: &str) -> Command {
    lab.skeg("capi --timeout 60s").words(words).env("XDG_CONFIG_HOME", lab.path(""))
}

fn documents(yaml: &str) -> Vec<Value> {
    skeg_addons::parse(yaml).unwrap()
}

#[track_caller]
fn assert_says(text: &str, wanted: &[&str]) {
    wanted.iter().for_each(|words| assert!(text.contains(words), "`{words}` is not in:\n{text}"));
}

/// A local cluster, reached without a process for each request.
struct Server {
    /// The name of its kubeconfig in the scratch folder.
    conf: String,
    api: Api,
    runtime: Runtime,
}

impl Server {
    /// All at once.
    fn start<const N: usize>(lab: &Lab, names: [&str; N]) -> [Self; N] {
        let mut clusters = names.map(|name| lab.local_cluster(name, 1, 0));
        // Two that start together could choose the same network.
        for (index, cluster) in clusters.iter_mut().enumerate() {
            cluster.set("provider.local.subnets", json!([format!("172.29.{index}.0/24")]));
        }
        for applying in clusters.each_ref().map(|cluster| cluster.apply().quiet().spawn()) {
            let output = applying.wait();
            assert_eq!(output.code, Some(0), "{}", output.stderr);
        }
        clusters.map(|cluster| Self::at(cluster.kubeconfig()))
    }

    fn at(kubeconfig: PathBuf) -> Self {
        skeg_pki::install_tls_provider();
        let runtime = Runtime::new().unwrap();
        let api = runtime.block_on(Api::connect(Some(&kubeconfig), None)).unwrap();
        Self { conf: kubeconfig.file_name().unwrap().to_string_lossy().into(), api, runtime }
    }

    fn capi(&self, lab: &Lab, words: &str) -> Command {
        capi(lab, words).arg("--kubeconfig").arg(&self.conf)
    }

    fn kubectl(&self, lab: &Lab, words: &str) -> Command {
        lab.kubectl(words).env("KUBECONFIG", &self.conf)
    }

    /// The collection of an object's kind, in its namespace.
    async fn collection(&self, object: &Value) -> String {
        let (id, mut kinds) = (Id::of(object), Kinds::default());
        self.api.discover(&mut kinds, [&id]).await.unwrap();
        kinds.collection(&id).unwrap_or_else(|| panic!("{id} is not served"))
    }

    fn create(&self, object: &Value) -> Value {
        self.runtime.block_on(async { self.api.create(&self.collection(object).await, object).await }).unwrap()
    }

    fn get(&self, path: &str) -> Option<Value> {
        self.runtime.block_on(self.api.get(path)).unwrap()
    }

    #[track_caller]
    fn merge(&self, path: &str, patch: Value) {
        self.runtime.block_on(self.api.merge(path, &patch)).unwrap();
    }

    fn delete(&self, path: &str) {
        self.runtime.block_on(self.api.delete(path)).unwrap();
    }

    /// The objects of a collection that have clusterctl's label.
    fn labelled(&self, collection: &str) -> Vec<Value> {
        self.runtime.block_on(self.api.list_labelled(collection, "clusterctl.cluster.x-k8s.io")).unwrap()
    }

    /// `Kind namespace/name` of all that `kubectl get` finds with clusterctl's label, in any kind that a release has.
    fn installed(&self, lab: &Lab) -> BTreeSet<String> {
        let kinds = "namespaces,customresourcedefinitions,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,\
                     services,secrets,configmaps,deployments,mutatingwebhookconfigurations,validatingwebhookconfigurations,\
                     certificates,issuers,providers";
        let found = self.kubectl(lab, "get -A -l clusterctl.cluster.x-k8s.io -o json").arg(kinds).quiet().ok();
        serde_json::from_str::<Value>(&found).unwrap()["items"].as_array().unwrap().iter().map(title).collect()
    }
}

fn title(object: &Value) -> String {
    let Id { kind, namespace, name, .. } = Id::of(object);
    format!("{kind} {}{name}", namespace.map(|namespace| namespace + "/").unwrap_or_default())
}
