//! An InitConfiguration or a JoinConfiguration, or a patch of one.

use crate::draft::{Out, map};
use crate::settings::arguments::arguments;
use crate::settings::components::node_flags;
use crate::settings::{self, API_PORT, ONLY_CONTAINERD, hosts};
use crate::source::Node;

pub const TIMEOUTS: &str = "`--timeout` bounds each of skeg's waits";
const CONTROL_PLANE_TAINTS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// Returns the node, and puts what is about the whole cluster into `spec`.
pub fn node_configuration(spec: &mut Out, source: &Node, is_control_plane: bool) -> Out {
    let registration = source.get("nodeRegistration");
    let mut node = map! {"name": hosts::node_name(&registration.get("name"))};
    node_flags(&mut node, arguments(&registration.get("kubeletExtraArgs")));
    taints(spec, &mut node, &registration.get("taints"), is_control_plane);

    let api = source.get("localAPIEndpoint").or(source.get("controlPlane.localAPIEndpoint"));
    let address = api.get("advertiseAddress");
    match address.text() {
        Some("1.2.3.4") => address.leave("this is the example that `kubeadm config print` writes"),
        Some("0.0.0.0" | "::") | None => {}
        Some(_) => node.set("address", &address),
    }
    api.get("bindPort").leave_unless(&["6443"], API_PORT);

    let socket = registration.get("criSocket");
    if socket.peek().is_some_and(|path| path.contains("containerd")) {
        socket.take()
    } else {
        socket.leave(ONLY_CONTAINERD)
    }
    registration.leave_all("imagePullPolicy imagePullSerial", "skeg's control plane runs from no image");
    registration.get("ignorePreflightErrors").leave("skeg has checks of its own");
    source.leave_all(
        "bootstrapTokens discovery certificateKey controlPlane.certificateKey caCertPath",
        "skeg gives each node its credentials itself, so no token or key is needed, and none is copied",
    );
    source.get("timeouts").leave(TIMEOUTS);
    source
        .get("patches")
        .leave("skeg has no static pods to patch; put flags and configuration under `spec.components`");
    for phase in source.get("skipPhases").items() {
        match phase.text() {
            Some("addon/kube-proxy") => settings::no_kube_proxy(spec, phase),
            Some("mark-control-plane") => spec.set("controlPlane.schedulable", Out::of(phase, true)),
            _ => phase.leave("skeg has no such phase to skip"),
        }
    }
    node
}

/// A list of taints takes the place of the one that keeps pods off a control plane.
fn taints(spec: &mut Out, node: &mut Out, taints: &Node, is_control_plane: bool) {
    let mut keeps_pods_off = false;
    for taint in taints.items() {
        let (key, effect) = (taint.get("key"), taint.get("effect"));
        if is_control_plane
            && key.read().is_some_and(|key| CONTROL_PLANE_TAINTS.contains(&key))
            && effect.read() == Some("NoSchedule")
        {
            keeps_pods_off = true;
            taint.take();
        } else {
            node.at("taints").push(Out::of(taint, map! {"key": key, "value": taint.get("value"), "effect": effect}));
        }
    }
    if is_control_plane && taints.is_list() {
        spec.set("controlPlane.schedulable", Out::of(taints, !keeps_pods_off));
    }
}
