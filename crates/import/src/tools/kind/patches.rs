//! The patches that kind applies to kubeadm's and containerd's configuration.

use crate::draft::Out;
use crate::settings::components::{kube_proxy_config, kubelet_config};
use crate::source::Node;
use crate::tools::kubeadm::{cluster_configuration, node_configuration};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The first control plane, where `kubeadm init` runs.
    Founder,
    ControlPlane,
    Worker,
}

/// Parts of kubeadm's documents, each with its kind.
pub struct Patches(Vec<(String, Node)>);

impl Patches {
    /// Those of the cluster, or of a node.
    pub fn of(holder: &Node) -> Self {
        let mut patches = Vec::new();
        for patch in holder.get("kubeadmConfigPatches").items().iter().flat_map(Node::yaml) {
            ["apiVersion", "metadata"].iter().for_each(|key| patch.get(key).take());
            patches.push((patch.get("kind").text().unwrap_or_default().to_owned(), patch.clone()));
            patch.otherwise("skeg has no such setting, or kubeadm would not read it on this node");
        }
        for patch in holder.get("kubeadmConfigPatchesJSON6902").items() {
            ["group", "version", "name"].iter().for_each(|key| patch.get(key).take());
            let kind = patch.get("kind").text().unwrap_or_default().to_owned();
            patches.extend(operations(&patch.get("patch")).into_iter().map(|part| (kind.clone(), part)));
        }
        Self(patches)
    }

    /// The cluster's patches are `shared` by all nodes, and kubeadm reads only some of them on each.
    pub fn apply(&self, spec: &mut Out, node: &mut Out, role: Role, shared: bool) {
        for (kind, patch) in self.0.iter().take_while(|(_, patch)| !shared || patch.may_repeat()) {
            match (kind.as_str(), role) {
                ("ClusterConfiguration", Role::Founder) => cluster_configuration(spec, patch),
                ("KubeProxyConfiguration", Role::Founder) => kube_proxy_config(spec, patch),
                ("KubeletConfiguration", Role::Founder) => kubelet_config(spec.at("components.kubelet"), patch),
                ("KubeletConfiguration", _) if !shared => {
                    patch.remark("kind reads this on the first control plane only; here it applies to this node");
                    kubelet_config(node.at("kubelet"), patch);
                }
                ("InitConfiguration", Role::Founder) | ("JoinConfiguration", Role::ControlPlane | Role::Worker) => {
                    node.merge(node_configuration(spec, patch, role != Role::Worker));
                }
                _ => {}
            }
        }
    }
}

/// Parts of containerd's configuration.
pub fn containerd(cluster: &Node) -> Vec<Node> {
    let merged: Vec<_> = cluster.get("containerdConfigPatches").items().iter().flat_map(Node::toml).collect();
    merged
        .into_iter()
        .chain(cluster.get("containerdConfigPatchesJSON6902").items().iter().flat_map(operations))
        .collect()
}

/// Each operation of a JSON patch that sets a value, as a document that holds only that value.
fn operations(patch: &Node) -> Vec<Node> {
    let part = |operation: &Node| {
        let (verb, path) = (operation.get("op"), operation.get("path"));
        let is_short = |path: &&str| path.matches('/').count() <= skeg_spec::foreign::MOST_DEPTH;
        let (Some("add" | "replace"), Some(path)) = (verb.text(), path.text().filter(is_short)) else {
            operation.leave("it changes what kind generates, and skeg starts from other settings");
            return None;
        };
        Some(path.rsplit('/').filter(|step| !step.is_empty()).fold(operation.get("value"), |value, step| {
            if step == "-" || step.parse::<usize>().is_ok() {
                operation.list_of(vec![value])
            } else {
                operation.map_of(vec![(step.replace("~1", "/").replace("~0", "~").into(), value)])
            }
        }))
    };
    patch.yaml().iter().flat_map(Node::items).filter_map(part).collect()
}
