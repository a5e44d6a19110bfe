//! KubeKey's files: a Cluster up to version 3, and an Inventory with a Config from version 4.

mod addons;
mod cluster;
mod config;
mod hosts;
mod inventory;

use skeg_spec::foreign::quoted;

use super::{Tool, of_kind};
use crate::draft::{Draft, Out};
use crate::settings::arguments::arguments;
use crate::settings::components::node_flags;
use crate::settings::hosts::{Nodes, remark_no_hosts};
use crate::settings::{self, ONLY_CONTAINERD};
use crate::source::Node;

const PODS: &str = "10.233.64.0/18";
const SERVICES: &str = "10.233.0.0/18";
const NO_REGISTRY: &str = "skeg installs no registry on a host; the catalogue's `registry` runs in the cluster";

pub fn convert(documents: &[Node]) -> Vec<Draft> {
    let all = |kind| of_kind(documents, Tool::KubeKey, kind);
    let mut drafts: Vec<_> = all("Cluster").iter().map(cluster::convert).collect();
    let (inventories, configs) = (all("Inventory"), all("Config"));
    for second in [inventories.get(1), configs.get(1)].into_iter().flatten() {
        second.refuse("this is the second document of its kind", "import one Inventory with one Config");
    }
    if let Some(first) = inventories.first().or(configs.first()) {
        let mut draft = Draft::named("kubekey");
        let mut nodes = inventories.first().map(|inventory| inventory::convert(&mut draft.spec, inventory));
        let absent = first.map_of(Vec::new());
        if configs.is_empty() {
            first.remark("with no Config, KubeKey's defaults apply; give that file too if there is one");
        }
        config::convert(&mut draft, configs.first().unwrap_or(&absent), nodes.as_mut());
        match nodes {
            Some(nodes) => nodes.write_hosts(&mut draft.spec),
            None => remark_no_hosts(first),
        }
        drafts.push(draft);
    }
    drafts
}

/// A suffix of the version picks another distribution.
fn version(spec: &mut Out, source: &Node) {
    let Some(text) = source.read() else { return };
    settings::version(spec, source, text);
    if let Some(other) = ["k3s", "k8e"].iter().find(|other| text.ends_with(*other)) {
        source.omit(format!("the cluster runs the stock Kubernetes programs, not {}", quoted(other)));
    }
}

fn network(spec: &mut Out, plugin: &Node, pods: &Node, services: &Node) {
    settings::plugin(spec, plugin, plugin.text().unwrap_or("calico"));
    spec.set("network.pods", settings::ranges(pods, PODS));
    spec.set("network.services", settings::ranges(services, SERVICES));
}

fn runtime(source: &Node) {
    source.leave_unless(&["containerd"], ONLY_CONTAINERD);
}

/// A number of the kubelet's configuration, unless it is the kubelet's own `default`.
fn kubelet_number(spec: &mut Out, key: &str, source: &Node, default: u64) {
    let number = source.number().filter(|number| ![0, default].contains(number));
    spec.at("components.kubelet.config").set(key, number.map(|number| Out::of(source, number)));
}

/// Flags of all kubelets. Those that are fields of a pool or a host here go to each node.
fn kubelet_flags(spec: &mut Out, nodes: Option<&mut Nodes>, source: &Node) {
    let mut shared = Out::default();
    node_flags(&mut shared, arguments(source));
    spec.set("components.kubelet", shared.remove("kubelet"));
    for field in ["name", "nodeAddresses"] {
        shared.remove(field).leave("each host has its own");
    }
    if shared.has_content() {
        nodes
            .into_iter()
            .flat_map(Nodes::all)
            .take_while(|_| source.may_repeat())
            .for_each(|node| node.merge(shared.clone()));
    }
}

/// KubeKey writes `domain` into each host's /etc/hosts, so only an address or a name in the DNS leads to the API.
struct Endpoint {
    domain: Node,
    address: Node,
    port: Node,
    is_virtual: bool,
    is_in_dns: bool,
}

impl Endpoint {
    fn write(self, spec: &mut Out) {
        let address = self.address.text().filter(|address| *address != "127.0.0.1");
        let outside = if self.is_in_dns {
            self.domain.text().map(|name| (&self.domain, name))
        } else {
            address.map(|it| (&self.address, it))
        };
        match (address, outside) {
            (Some(_), _) if self.is_virtual => spec.set("controlPlane.virtualIP", &self.address),
            (_, Some((source, host))) => {
                spec.set("controlPlane.endpoint", settings::endpoint(source, host, self.port.number()))
            }
            _ => {}
        }
        if !self.port.is_used() {
            self.port.leave_unless(&["6443"], settings::API_PORT);
        }
        if !self.is_in_dns {
            spec.at("controlPlane.certificateNames").push(&self.domain);
        }
    }
}

/// Puts each host into its list. One that is both a control plane and a worker is a control plane that takes pods.
fn sort_hosts(spec: &mut Out, hosts: Vec<(Node, Out, [bool; 2])>, groups: &Node) -> Nodes {
    let (mut nodes, mut both) = (Nodes::default(), 0);
    for (source, node, [is_control_plane, is_worker]) in hosts {
        both += usize::from(is_control_plane && is_worker);
        match (is_control_plane, is_worker) {
            (true, _) => nodes.control_planes.push(node),
            (_, true) => nodes.workers.push(node),
            _ => source.leave("it is neither a control plane nor a worker, and skeg has no other hosts"),
        }
    }
    if nodes.control_planes.is_empty() && !groups.has_refusals() {
        groups.refuse("a cluster needs a control plane", "name a host in the control plane's group");
    }
    if both > 0 && !nodes.workers.is_empty() {
        spec.set("controlPlane.schedulable", true);
    }
    if both > 0 && both < nodes.control_planes.len() {
        groups.remark("some control planes are workers too; they are alike in skeg, so all of them take pods");
    }
    nodes
}

fn leave_etcd_group(group: &Node, is_control_plane: bool) {
    if is_control_plane {
        group.take()
    } else {
        group.leave("etcd runs on the control planes, each of which is a member")
    }
}
