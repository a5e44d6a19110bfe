//! One of kind's nodes.

use super::Role;
use crate::draft::{Out, map};
use crate::settings;
use crate::source::Node;

pub fn convert(source: &Node, role: Role) -> Out {
    let mut node = Out::default();
    settings::labels(&mut node, &source.get("labels"));
    node.set("mounts", source.get("extraMounts").items().iter().map(mount).collect::<Out>());
    let ports = source.get("extraPortMappings");
    node.set("ports", ports.items().iter().map(port).collect::<Out>());
    if role == Role::ControlPlane && node.get("ports").is_some() {
        ports.remark("these now lead to the first control plane");
    }
    node
}

fn mount(source: &Node) -> Out {
    let inner = source.get("containerPath");
    let parts = inner.read().map(|path| path.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>());
    source.get("propagation").leave_unless(&["None"], "a local node's mounts are its own");
    source.get("selinuxRelabel").leave_unless(&["false"], "skeg changes no label of your files");
    let mount = map! {
        "hostPath": source.get("hostPath"),
        "nodePath": parts.map(|parts| Out::of(&inner, format!("/{}", parts.join("/")))),
        "readOnly": source.get("readOnly").is_true().then_some(true),
    };
    if mount.get("hostPath").is_none() || mount.get("nodePath").is_none() {
        source.refuse("a mount needs `hostPath` and `containerPath`", "add the other one");
    }
    Out::of(source, mount)
}

fn port(source: &Node) -> Option<Out> {
    let (outer, address, protocol) = (source.get("hostPort"), source.get("listenAddress"), source.get("protocol"));
    let is_udp = match protocol.text().map(str::to_ascii_uppercase).as_deref() {
        None | Some("TCP") => false,
        Some("UDP") => true,
        Some("SCTP") => {
            source.leave("skeg publishes TCP and UDP ports");
            return None;
        }
        Some(_) => {
            protocol.refuse_unknown("TCP, UDP, SCTP");
            return None;
        }
    };
    if matches!(outer.read(), None | Some("0" | "-1")) {
        source.leave("skeg does not pick a free port; give `hostPort` a number");
        return None;
    }
    if address.is_empty() {
        source
            .remark("it is published on 127.0.0.1; `listenAddress: 0.0.0.0` opens it to other machines, as kind does");
    }
    let mapping = map! {
        "hostPort": outer.number(),
        "nodePort": source.get("containerPort").number().unwrap_or(0),
        "listenAddress": address.text().filter(|address| *address != "127.0.0.1"),
        "protocol": is_udp.then_some("UDP"),
    };
    Some(Out::of(source, mapping))
}

/// The first of the nodes' images gives the cluster's version.
pub fn versions(spec: &mut Out, images: &[Node]) {
    let mut first = None;
    for (source, image) in images.iter().filter_map(|source| Some((source, source.read()?))) {
        let named = image.split('@').next().unwrap_or_default();
        let Some((name, tag)) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) else {
            source.leave("local nodes need no image, and this one has no tag that names a version");
            continue;
        };
        if *first.get_or_insert(tag) != tag {
            source.leave("all nodes of a cluster run one version");
            continue;
        }
        settings::version(spec, source, tag);
        if !name.ends_with("kindest/node") {
            source.omit("local nodes need no image, so only its tag is used, as the version");
        }
    }
}
