//! kubeadm's configuration, `v1beta3` and `v1beta4`.

mod cluster;
mod node;

pub use cluster::{MOST_VOLUMES, cluster_configuration, moved};
pub use node::node_configuration;

use super::{Tool, of_kind};
use crate::draft::{Draft, Out};
use crate::settings::components::{kube_proxy_config, kubelet_config};
use crate::settings::hosts::{Nodes, remark_no_hosts};
use crate::source::Node;

/// The documents, with those in kubeadm's ConfigMaps in place of these.
fn unpacked(documents: &[Node]) -> Vec<Node> {
    let unpack = |document: &Node| {
        if !document.is_map() || document.get("kind").peek() != Some("ConfigMap") {
            return vec![document.clone()];
        }
        ["apiVersion", "kind", "metadata"].iter().for_each(|key| document.get(key).take());
        ["ClusterConfiguration", "kubelet", "config.conf"]
            .iter()
            .flat_map(|key| document.get("data").key(key).yaml())
            .collect()
    };
    documents.iter().flat_map(unpack).collect()
}

/// All that is not about one node.
pub fn cluster_wide(documents: &[Node]) -> Draft {
    settings(&unpacked(documents)).0
}

/// With the first ClusterConfiguration.
fn settings(documents: &[Node]) -> (Draft, Option<Node>) {
    let all = |kind| of_kind(documents, Tool::Kubeadm, kind);
    let clusters = all("ClusterConfiguration");
    let mut draft = Draft::named("kubernetes");
    for cluster in &clusters {
        draft.name_after(&cluster.get("clusterName"));
        cluster_configuration(&mut draft.spec, cluster);
    }
    all("KubeletConfiguration").iter().for_each(|kubelet| kubelet_config(draft.spec.at("components.kubelet"), kubelet));
    all("KubeProxyConfiguration").iter().for_each(|proxy| kube_proxy_config(&mut draft.spec, proxy));
    for document in [all("ResetConfiguration"), all("UpgradeConfiguration")].concat() {
        document.leave("it steers one of kubeadm's commands, and is no setting of the cluster");
    }
    (draft, clusters.into_iter().next())
}

pub fn convert(documents: &[Node]) -> Option<Draft> {
    let documents = unpacked(documents);
    let (mut draft, cluster) = settings(&documents);
    let [inits, joins] =
        ["InitConfiguration", "JoinConfiguration"].map(|kind| of_kind(&documents, Tool::Kubeadm, kind));
    let Some(main) = cluster.as_ref().or(inits.first()) else {
        let hint = "give the file with its ClusterConfiguration too, or run `skeg adopt` on the running cluster";
        joins
            .first()?
            .refuse("a JoinConfiguration adds one node to a cluster, and does not describe that cluster", hint);
        return None;
    };

    let spec = &mut draft.spec;
    let mut nodes = Nodes::default();
    nodes.control_planes.extend(inits.iter().map(|init| node_configuration(spec, init, true)));
    if inits.is_empty() {
        nodes.control_planes.push(Out::default());
    }
    for join in &joins {
        let is_control_plane = join.entries().iter().any(|(key, _)| &**key == "controlPlane");
        let node = node_configuration(spec, join, is_control_plane);
        if is_control_plane { nodes.control_planes.push(node) } else { nodes.workers.push(node) }
    }
    if spec.get("network.plugin").is_none() {
        main.remark(
            "kubeadm brings no pod network, so the cluster gets the built-in one; `network.plugin` chooses another",
        );
    }

    for node in nodes.all().filter(|node| node.get("address").is_none()) {
        let first = node.get("nodeAddresses").and_then(|addresses| addresses.items().first()).cloned();
        node.set("address", first);
    }
    if nodes.control_planes[0].get("address").is_none() {
        remark_no_hosts(main);
        nodes.write_replicas(spec);
        return Some(draft);
    }
    // A node that gives no address is at least known by its name.
    for node in nodes.all().filter(|node| node.get("address").is_none()) {
        let name = node.remove("name");
        node.set("address", name);
    }
    for list in [&mut nodes.control_planes, &mut nodes.workers] {
        for node in list.extract_if(.., |node| node.get("address").is_none()) {
            node.leave("its node has no address or name; add the host to the cluster file by hand");
        }
    }
    main.remark("the hosts are those that these files name; add the others, and how to log in under `provider.ssh`");
    nodes.write_hosts(spec);
    Some(draft)
}
