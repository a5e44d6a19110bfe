//! A dual-stack cluster of two nodes, with pods in two namespaces on each.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::end::{End, PATIENCE, PORTS, Port};
use crate::lab::{BUSYBOX, Command, Lab, eventually};

/// Namespace, name, node, the label `role`, and the number of the port `http`. `db` also has a Service.
const PODS: [(&str, &str, usize, &str, u16); 7] = [
    ("shop", "db", 0, "db", 80),
    ("shop", "near", 0, "frontend", 81),
    ("shop", "far", 1, "frontend", 80),
    ("lab", "guest", 0, "frontend", 80),
    ("lab", "tool", 1, "tool", 81),
    ("shop", "node0", 0, "frontend", 82),
    ("shop", "node1", 1, "frontend", 82),
];

pub struct Site<'a> {
    lab: &'a Lab,
    kubeconfig: PathBuf,
    pub ends: Vec<End>,
    service: Vec<IpAddr>,
}

impl<'a> Site<'a> {
    pub fn create(lab: &'a Lab) -> Self {
        let mut cluster = lab.local_cluster("test", 1, 1);
        cluster.set(
            "network",
            json!({"pods": ["10.244.0.0/16", "fd01::/48"], "services": ["10.96.0.0/12", "fd02::/112"]}),
        );
        cluster.apply().ok();
        let mut site = Self { lab, kubeconfig: cluster.kubeconfig(), ends: Vec::new(), service: Vec::new() };
        let nodes = site.kubectl("get nodes --output jsonpath={.items[*].metadata.name}").ok();
        let nodes: Vec<_> = nodes.split(' ').collect();
        let namespaces = ["shop", "lab"].map(|name| {
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": name}}})
        });
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "db"}, "spec": {
            "selector": {"role": "db"}, "ipFamilyPolicy": "RequireDualStack", "ports": [{"port": 81, "targetPort": 80}],
        }});
        site.create_all(namespaces.into_iter().chain([service]));
        eventually("service accounts", || {
            site.kubectl("get serviceaccounts --all-namespaces")
                .quiet()
                .ok()
                .lines()
                .filter(|line| line.starts_with("shop ") || line.starts_with("lab "))
                .count()
                == 2
        });
        site.create_all(PODS.map(|(namespace, name, node, role, http)| {
            let metadata = json!({"namespace": namespace, "name": name, "labels": {"role": role}});
            let ports = json!([{"name": "http", "containerPort": http}]);
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
                "nodeName": nodes[node],
                "hostNetwork": name.starts_with("node"),
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": BUSYBOX, "args": ["sleep", "3600"], "ports": ports}],
            }})
        }));
        eventually("the pods to run", || site.pods().iter().all(|pod| pod["status"]["phase"] == "Running"));
        site.find_ends();
        let service = site.kubectl("get --namespace shop service db --output jsonpath={.spec.clusterIPs}").ok();
        site.service = serde_json::from_str(&service).unwrap();
        site
    }

    pub fn find_ends(&mut self) {
        self.ends = self.pods().iter().map(|pod| End::of(pod, None)).collect();
    }

    pub fn kubectl(&self, words: &str) -> Command {
        self.lab.kubectl(words).env("KUBECONFIG", &self.kubeconfig)
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
        self.kubectl("create --validate=false --filename -").stdin(list.to_string()).quiet().ok();
    }

    pub fn pods(&self) -> Vec<Value> {
        let list = self.kubectl("get pods --all-namespaces --selector role --output json").quiet().ok();
        serde_json::from_value(serde_json::from_str::<Value>(&list).unwrap()["items"].take()).unwrap()
    }

    pub fn end(&self, name: &str) -> &End {
        self.ends.iter().find(|end| end.name == name).unwrap()
    }

    /// Replaces all policies with these, in `shop`.
    pub fn set_policies(&self, specs: &[Value]) {
        self.kubectl("delete --raw /apis/networking.k8s.io/v1/namespaces/shop/networkpolicies").quiet().ok();
        if !specs.is_empty() {
            self.create_all(specs.iter().enumerate().map(|(number, spec)| {
                let metadata = json!({"namespace": "shop", "name": format!("policy-{number}")});
                json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
            }));
        }
    }

    /// Waits until all ends reach each other exactly as `allowed` says, in both families.
    /// Traffic from a pod to itself, or from its own node, is always expected to pass.
    #[track_caller]
    pub fn expect(&self, case: &str, allowed: impl Fn(&str, &str, Port) -> bool) {
        let started = Instant::now();
        let expected = |from: &End, to: &End, port| {
            from.name == to.name || (from.is_node && from.node == to.node) || allowed(&from.name, &to.name, port)
        };
        loop {
            let surprises = self.surprises(expected);
            if surprises.is_empty() {
                return println!("{case}: as expected after {:.1?}", started.elapsed());
            }
            assert!(started.elapsed() < Duration::from_secs(60), "{case}:\n{}", surprises.join("\n"));
        }
    }

    fn surprises(&self, expected: impl Fn(&End, &End, Port) -> bool) -> Vec<String> {
        thread::scope(|scope| {
            let mut probes = Vec::new();
            for (from, family) in self.ends.iter().flat_map(|end| [(end, 0), (end, 1)]) {
                for (to, port) in self.ends.iter().flat_map(|end| PORTS.map(|port| (end, port))) {
                    let title = format!("{} to {} at {}, {port:?}", from.name, to.name, to.addresses[family]);
                    probes.push((title, expected(from, to, port), scope.spawn(move || from.reaches(to, family, port))));
                }
                let service = SocketAddr::new(self.service[family], 81);
                let probe = scope.spawn(move || from.connects(service, PATIENCE));
                probes.push((
                    format!("{} to {service}", from.name),
                    expected(from, self.end("db"), Port::Tcp(80)),
                    probe,
                ));
            }
            let judged = probes.into_iter().map(|(title, expected, probe)| (title, expected, probe.join().unwrap()));
            let wrong = judged.filter(|(_, expected, passed)| expected != passed);
            wrong.map(|(title, _, passed)| format!("{title} is {}", if passed { "open" } else { "closed" })).collect()
        })
    }
}
