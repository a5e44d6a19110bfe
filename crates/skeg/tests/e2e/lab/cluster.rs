//! A cluster file that a test edits and applies.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Command, Lab, VIRTUAL_IP, script};

/// Its file is `NAME.yaml` in the scratch folder, and is written at every change.
pub struct Cluster<'a> {
    lab: &'a Lab,
    pub name: String,
    spec: Value,
}

impl Lab {
    pub fn local_cluster(&self, name: &str, control_planes: usize, workers: usize) -> Cluster<'_> {
        let mut cluster = Cluster::new(self, name, json!({"local": {}}));
        cluster.set("controlPlane.replicas", control_planes);
        if workers > 0 {
            cluster.set("workers", json!([{"name": "general", "replicas": workers}]));
        }
        cluster
    }

    /// On the hosts with these numbers, behind [`VIRTUAL_IP`].
    pub fn ssh_cluster(&self, name: &str, control_planes: &[usize], workers: &[usize]) -> Cluster<'_> {
        let ssh = json!({"user": "ops", "identityFile": self.path("key"), "knownHostsFile": self.path("known_hosts")});
        let mut cluster = Cluster::new(self, name, json!({"ssh": ssh}));
        cluster.set("controlPlane.virtualIP", VIRTUAL_IP).set_hosts(control_planes, workers);
        cluster
    }
}

impl<'a> Cluster<'a> {
    fn new(lab: &'a Lab, name: &str, provider: Value) -> Self {
        let artifacts = json!({"source": "packages", "images": [lab.prepared("busybox/image.tar")]});
        Self {
            lab,
            name: name.into(),
            spec: json!({"version": "1.34.3", "artifacts": artifacts, "provider": provider}),
        }
    }

    pub fn file(&self) -> PathBuf {
        self.lab.path(&format!("{}.yaml", self.name))
    }

    /// Sets a field below `spec`, such as `workers.0.replicas`. `Value::Null` removes it.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) -> &mut Self {
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap();
        let parent = keys.fold(&mut self.spec, field);
        match value.into() {
            Value::Null => _ = parent.as_object_mut().unwrap().remove(last),
            value => *field(parent, last) = value,
        }
        let document = json!({"apiVersion": "skeg.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": self.name}, "spec": self.spec});
        std::fs::write(self.file(), format!("{document:#}\n")).unwrap();
        self
    }

    /// The workers become one pool, `general`.
    pub fn set_hosts(&mut self, control_planes: &[usize], workers: &[usize]) -> &mut Self {
        let lab = self.lab;
        let addresses = |numbers: &[usize]| numbers.iter().map(|&n| lab.host(n).address).collect::<Vec<_>>();
        let pool = (!workers.is_empty()).then(|| json!({"name": "general", "hosts": addresses(workers)}));
        self.set("controlPlane.hosts", addresses(control_planes)).set("workers", Vec::from_iter(pool))
    }

    pub fn apply(&self) -> Command {
        self.lab.skeg("apply --yes -f").arg(self.file())
    }

    pub fn plan(&self) -> Command {
        self.lab.skeg("plan -f").arg(self.file())
    }

    /// A file with the credentials that `skeg kubeconfig` prints now.
    pub fn kubeconfig(&self) -> PathBuf {
        let path = self.lab.path(&format!("{}.conf", self.name));
        let content = self.lab.skeg("kubeconfig").arg(&self.name).quiet().ok();
        // Another thread's kubectl may be reading it.
        if std::fs::read_to_string(&path).ok().as_ref() != Some(&content) {
            std::fs::write(&path, content).unwrap();
        }
        path
    }

    pub fn kubectl(&self, words: &str) -> Command {
        self.lab.kubectl(words).env("KUBECONFIG", self.kubeconfig())
    }

    /// Waits until that many nodes are Ready and a new pod has resolved a Service's name.
    #[track_caller]
    pub fn usable(&self, nodes: usize) {
        Command::new(script("usable")).arg(self.kubeconfig()).arg(nodes.to_string()).ok();
        self.kubectl("delete pods --selector lab=usable --force --wait=false").quiet().ok();
    }
}

fn field<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    match key.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[key],
    }
}
