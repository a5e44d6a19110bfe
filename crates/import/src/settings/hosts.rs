//! Sorts the nodes of a tool that describes each by itself into pools.

use std::collections::HashMap;

use crate::draft::Out;
use crate::source::Node;

/// What a node has in common with its pool.
const OF_POOL: [&str; 3] = ["taints", "kubelet", "mounts"];
/// What is said once if all hosts agree.
const OF_CONNECTION: [&str; 4] = ["user", "port", "identityFile", "jump"];

/// Each node is a mapping with the fields of a host and those of a pool.
#[derive(Default)]
pub struct Nodes {
    pub control_planes: Vec<Out>,
    pub workers: Vec<Out>,
}

impl Nodes {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Out> {
        self.control_planes.iter_mut().chain(&mut self.workers)
    }

    /// As hosts that are reached over SSH.
    pub fn write_hosts(mut self, spec: &mut Out) {
        spec.set("provider.ssh", Out::empty_map());
        for field in OF_CONNECTION {
            let shared = self.take_shared(field);
            spec.at("provider.ssh").set(field, shared);
        }
        self.write(spec, &OF_POOL, |pool, mut host| {
            let address = host.get("address").map(Out::json);
            if matches!(host.get("nodeAddresses").map(Out::items), Some([only]) if Some(only.json()) == address) {
                host.remove("nodeAddresses").settle();
            }
            let is_bare = host.entries().all(|(key, value)| key == "address" || value.is_nothing());
            pool.at("hosts").push(if is_bare { host.remove("address") } else { host });
        });
    }

    /// As local nodes, which have no names or addresses of their own choosing.
    pub fn write_replicas(self, spec: &mut Out) {
        self.write(spec, &["labels", "taints", "kubelet", "mounts"], |pool, mut node| {
            let count = pool.remove("replicas").json().as_u64().unwrap_or(0);
            pool.set("replicas", count + 1);
            node.remove("ports").items().iter().for_each(|port| pool.at("ports").push(port.clone()));
            node.entries().for_each(|(_, value)| value.leave("skeg names its local nodes and gives them addresses"));
        });
        if spec.get("controlPlane.replicas").is_some_and(|count| count.json() == 1) {
            spec.remove("controlPlane.replicas");
        }
    }

    /// Takes a field out of all nodes if they agree on it.
    fn take_shared(&mut self, field: &str) -> Out {
        let values: Vec<_> = self.all().map(|node| node.get(field).map(Out::json)).collect();
        let mut shared = Out::default();
        if values.windows(2).all(|pair| pair[0] == pair[1]) {
            self.all().for_each(|node| shared.merge(node.remove(field)));
        }
        shared
    }

    /// Workers that agree in `fields` share a pool. `add` gets the rest of each node.
    fn write(mut self, spec: &mut Out, fields: &[&str], add: impl Fn(&mut Out, Out)) {
        for field in ["kubelet.flags", "kubelet.featureGates", "kubelet.config"] {
            let shared = self.take_shared(field);
            spec.at("components").set(field, shared);
        }
        let common = |node: &mut Out| {
            let mut settings = Out::default();
            fields.iter().for_each(|field| settings.set(field, Some(node.remove(field)).filter(Out::has_content)));
            settings
        };
        let settings = self.control_planes.iter_mut().map(common).collect();
        unite(spec.at("controlPlane"), settings);
        self.control_planes.into_iter().for_each(|node| add(spec.at("controlPlane"), node));

        let (mut pools, mut by_settings) = (Vec::<Out>::new(), HashMap::new());
        for mut node in self.workers {
            let settings = common(&mut node);
            let likeness = settings.json().to_string();
            // Ports lead to a pool's first node.
            match by_settings.get(&likeness).filter(|_| node.get("ports").is_none()) {
                Some(_) => settings.settle(),
                None => {
                    by_settings.insert(likeness.clone(), pools.len());
                    pools.push(settings);
                }
            }
            add(&mut pools[by_settings[&likeness]], node);
        }
        for (index, mut pool) in pools.into_iter().enumerate() {
            pool.set("name", if index == 0 { "worker".into() } else { format!("worker{}", index + 1) });
            spec.at("workers").push(pool);
        }
    }
}

/// The control plane is one pool, so each of its nodes gets what any has.
fn unite(pool: &mut Out, nodes: Vec<Out>) {
    let (mut counts, total) = (HashMap::new(), nodes.len());
    nodes.iter().for_each(|node| *counts.entry(node.json().to_string()).or_insert(0) += 1);
    let mut listed = std::collections::HashSet::new();
    for mut node in nodes {
        if counts[&node.json().to_string()] < total {
            node.entries()
                .for_each(|(_, value)| value.remark("control planes are alike in skeg, so all of them get this"));
        }
        for field in ["taints", "mounts"] {
            for item in node.remove(field).items() {
                if listed.insert(item.json().to_string()) { pool.at(field).push(item.clone()) } else { item.settle() }
            }
        }
        pool.merge(node);
    }
}

/// A port, unless it is SSH's own.
pub fn ssh_port(source: &Node) -> Out {
    source.number().filter(|port| ![0, 22].contains(port)).map(|port| Out::of(source, port)).into()
}

pub fn node_name(source: &Node) -> Out {
    source.read().map(|name| Out::of(source, name.to_lowercase())).into()
}

pub fn leave_password(source: &Node) {
    source.leave("no password is copied: skeg logs in with a key, and takes sudo's password from `sudoPasswordFile`");
}

pub fn remark_localhost(source: &Node) {
    source.remark("skeg reaches this machine like any other host, so it needs an SSH server");
}

/// For a file that says nothing of machines.
pub fn remark_no_hosts(source: &Node) {
    source.remark("it names no hosts, so this is a local cluster; for real hosts add `provider.ssh` and `hosts`");
}
