//! kind's cluster configuration, which becomes a local cluster.

mod node;
mod patches;

use super::kubeadm::{MOST_VOLUMES, moved};
use crate::draft::{Draft, Out, map};
use crate::settings::hosts::Nodes;
use crate::settings::registries::Registries;
use crate::settings::{self, components, containerd};
use crate::source::Node;
use patches::{Patches, Role};

pub fn convert(source: &Node) -> Draft {
    let mut draft = Draft::named("kind");
    draft.name_after(&source.get("name"));
    let spec = &mut draft.spec;
    networking(spec, &source.get("networking"));
    components::gates(spec, &source.get("featureGates"));
    let apis = source.get("runtimeConfig");
    let apis: Vec<_> =
        apis.entries().iter().filter_map(|(api, value)| Some(format!("{api}={}", value.text()?))).collect();
    if !apis.is_empty() {
        spec.set("components.apiServer.flags.runtime-config", Out::of(&source.get("runtimeConfig"), apis.join(",")));
    }

    let mut nodes = nodes(spec, source);
    let path = |mount: &Out, key| Some(mount.get(key)?.as_str()?.to_owned());
    let mounts = nodes.all().filter_map(|node| node.get("mounts")).flat_map(Out::items).take(MOST_VOLUMES);
    let mounts: Vec<_> = mounts.filter_map(|mount| path(mount, "nodePath").zip(path(mount, "hostPath"))).collect();
    let mut registries = Registries::default();
    for patch in patches::containerd(source) {
        containerd::configure(spec, &mut registries, &patch, &|path| moved(path, &mounts));
    }
    registries.write(spec);
    nodes.write_replicas(spec);
    draft
}

fn nodes(spec: &mut Out, source: &Node) -> Nodes {
    let (listed, shared) = (source.get("nodes"), Patches::of(source));
    let lone = [listed.map_of(Vec::new())];
    let mut nodes = Nodes::default();
    let mut sources: Vec<_> = Vec::new();
    for node in if listed.items().is_empty() { &lone } else { listed.items() } {
        let role = match node.get("role").text() {
            None | Some("control-plane") if nodes.control_planes.is_empty() => Role::Founder,
            None | Some("control-plane") => Role::ControlPlane,
            Some("worker") => Role::Worker,
            Some(_) => {
                node.get("role").refuse_unknown("control-plane, worker");
                continue;
            }
        };
        let mut out = node::convert(node, role);
        shared.apply(spec, &mut out, role, true);
        Patches::of(node).apply(spec, &mut out, role, false);
        if role == Role::Worker {
            nodes.workers.push(out)
        } else {
            nodes.control_planes.push(out)
        }
        sources.insert(if role == Role::Founder { 0 } else { sources.len() }, node.get("image"));
    }
    if nodes.control_planes.is_empty() {
        listed.refuse("a cluster needs a control plane", "add a node with `role: control-plane`");
    }
    node::versions(spec, &sources);
    nodes
}

fn networking(spec: &mut Out, source: &Node) {
    let family = source.get("ipFamily");
    let (pods, services) = match family.text() {
        None | Some("ipv4") => ("", "10.96.0.0/16"),
        Some("ipv6") => ("fd00:10:244::/56", "fd00:10:96::/112"),
        Some("dual" | "DualStack") => ("10.244.0.0/16,fd00:10:244::/56", "10.96.0.0/16,fd00:10:96::/112"),
        Some(_) => return family.refuse_unknown("ipv4, ipv6, dual"),
    };
    spec.set("network.pods", settings::ranges(&source.get("podSubnet"), pods));
    spec.set("network.services", settings::ranges(&source.get("serviceSubnet"), services));
    if source.get("disableDefaultCNI").is_true() {
        settings::no_plugin(spec, &source.get("disableDefaultCNI"));
    }
    let mode = source.get("kubeProxyMode");
    match mode.text() {
        Some("none") => settings::no_kube_proxy(spec, &mode),
        None | Some("iptables" | "ipvs" | "nftables") => components::proxy_mode(spec, &mode),
        Some(_) => mode.refuse_unknown("iptables, ipvs, nftables, none"),
    }
    source.get("dnsSearch").leave("local nodes have no search domains of the host's");

    let (address, port) = (source.get("apiServerAddress"), source.get("apiServerPort"));
    let listener = address.text().filter(|address| *address != "127.0.0.1");
    match port.text().and_then(|port| port.parse::<u64>().ok()).filter(|port| *port > 0) {
        Some(number) => {
            port.remark("the API is published there, though your kubeconfig names the cluster's virtual IP");
            let mapping = map! {"hostPort": number, "nodePort": 6443, "listenAddress": listener};
            spec.at("controlPlane.ports").push(Out::of(&port, mapping));
            if listener.is_some_and(|address| !["0.0.0.0", "::", "::1"].contains(&address)) {
                spec.at("controlPlane.certificateNames").push(&address);
            }
        }
        None => {
            let reason = "the API is at the cluster's virtual IP; give `apiServerPort` a number to publish it too";
            address.leave_unless(&["127.0.0.1", "::1"], reason);
            port.leave_unless(&["0", "-1"], reason);
        }
    }
}
