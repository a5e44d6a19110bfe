//! Flags, feature gates and configuration files of Kubernetes' components.

use skeg_spec::Component::{self, ApiServer, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler};
use skeg_spec::foreign::{quoted, reserved_flag};

use super::arguments::Argument;
use super::{NODE_RANGES, OWN_CERTIFICATES, label_list, taint_list};
use crate::draft::Out;
use crate::source::Node;

/// Gates that old files often have and that were gone by 1.31. An unknown gate stops a component.
const REMOVED_GATES: &str = "CronJobControllerV2 CSIBlockVolume CSIDriverRegistry CSIInlineVolume CSIMigration CSINodeInfo \
    CSIStorageCapacity DynamicKubeletConfig EndpointSlice EndpointSliceProxying EphemeralContainers ExpandCSIVolumes \
    ExpandInUsePersistentVolumes ExpandPersistentVolumes GenericEphemeralVolume IPv6DualStack MixedProtocolLBService \
    PodSecurity RemoveSelfLink SCTPSupport SeccompDefault ServiceTopology StartupProbe TokenRequest TokenRequestProjection \
    TTLAfterFinished VolumeSnapshotDataSource";

/// Flags that old files often have and that were gone by 1.31, which stop a component too.
const REMOVED_FLAGS: &str = "alsologtostderr basic-auth-file enable-swagger-ui experimental-cluster-signing-duration \
    insecure-bind-address insecure-port kubelet-https log-dir log-file log-file-max-size logtostderr \
    pod-eviction-timeout service-account-api-audiences stderrthreshold";

const KUBELET_CERTIFICATES: &str =
    "cert-dir rotate-certificates rotate-server-certificates tls-cert-file tls-private-key-file";
const RENEWED: &str = "skeg issues and renews the kubelet's certificates";

/// These say how the kubelet is wired to its node, which skeg decides, or no longer exist.
const KUBELET_WIRING: &str = "bootstrap-kubeconfig cgroup-driver cgroup-root client-ca-file cluster-dns cni-bin-dir \
    cni-conf-dir container-runtime container-runtime-endpoint network-plugin pod-infra-container-image";
const WIRED: &str = "skeg sets this to suit each node";

pub fn field_of(component: Component) -> &'static str {
    match component {
        Etcd => "components.etcd",
        ApiServer => "components.apiServer",
        ControllerManager => "components.controllerManager",
        Scheduler => "components.scheduler",
        KubeProxy => "components.kubeProxy",
        _ => "components.kubelet",
    }
}

pub fn flags(spec: &mut Out, component: Component, arguments: Vec<Argument>) {
    arguments.into_iter().for_each(|argument| flag(spec.at(field_of(component)), component, argument));
}

/// The kubelet flags of a node, some of which are fields of their own here. `hosts::Nodes` knows this form.
pub fn node_flags(node: &mut Out, arguments: Vec<Argument>) {
    for argument in arguments {
        let Argument { name, value, source } = &argument;
        match name.as_str() {
            "node-labels" => label_list(node, source, value),
            "register-with-taints" => taint_list(node, source, value),
            "hostname-override" => node.set("name", Out::of(source, value.to_lowercase())),
            "node-ip" if ["::", "0.0.0.0"].contains(&value.as_str()) => source.take(),
            "node-ip" => node
                .set("nodeAddresses", value.split(',').map(|address| Out::of(source, address.trim())).collect::<Out>()),
            _ => flag(node.at("kubelet"), Kubelet, argument),
        }
    }
}

fn flag(overrides: &mut Out, component: Component, argument: Argument) {
    let Argument { name, value, source } = &argument;
    let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
    let is_insecure_listener = matches!(component, ControllerManager | Scheduler) && is_among("address port");
    if name == "feature-gates" && component != Etcd {
        source.take();
        for pair in value.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            match pair
                .split_once('=')
                .and_then(|(name, on)| Some((name.trim(), on.trim().to_lowercase().parse().ok()?)))
            {
                Some((name, on)) => gate(overrides, source, name, on),
                None => source.omit(format!("{} is not a feature gate with true or false", quoted(pair))),
            }
        }
    } else if let Some(advice) = reserved_flag(component, name) {
        let advice = if name.starts_with("node-cidr-mask") { NODE_RANGES } else { advice };
        argument.leave(&format!("skeg manages {component}'s flag {}: {advice}", quoted(name)));
    } else if is_among(REMOVED_FLAGS) || is_insecure_listener {
        argument.leave(&format!("{component} no longer has the flag {}", quoted(name)));
    } else if component == Kubelet && is_among(KUBELET_CERTIFICATES) {
        argument.leave(&format!("{}: {RENEWED}", quoted(name)));
    } else if component == Kubelet && is_among(KUBELET_WIRING) {
        argument.leave(&format!("{}: {WIRED}", quoted(name)));
    } else {
        overrides.at("flags").key(name).merge(Out::of(source, value.as_str()));
    }
}

/// `holder` is the spec, or a component's overrides.
pub fn gate(holder: &mut Out, source: &Node, name: &str, on: bool) {
    if REMOVED_GATES.split_whitespace().any(|removed| removed == name) {
        source.omit(format!("Kubernetes no longer has the gate {}", quoted(name)));
    } else {
        holder.at("featureGates").key(name).merge(Out::of(source, on));
    }
}

pub fn gates(holder: &mut Out, gates: &Node) {
    for (name, value) in gates.entries() {
        value.boolean().into_iter().for_each(|on| gate(holder, value, name, on));
    }
}

/// A copy for a configuration file, in which nothing may be left to fill in.
pub fn config_value(node: &Node) -> Out {
    fn refuse_placeholders(node: &Node) {
        match node {
            _ if node.is_map() => node.entries().iter().for_each(|(_, value)| refuse_placeholders(value)),
            _ if node.is_list() => node.items().iter().for_each(refuse_placeholders),
            _ => _ = node.read(),
        }
    }
    refuse_placeholders(node);
    Out::copy(node, &mut Vec::new(), &mut |_, _| {})
}

/// Copies what `wanted` lets through, given each field's dotted path. kubeadm writes every field, most of them empty.
fn config(source: &Node, path: &str, wanted: &mut dyn FnMut(&str, &Node) -> bool) -> Out {
    let mut copy = Out::default();
    for (key, value) in source.entries().iter().filter(|(_, value)| !value.is_empty() || value.is_list()) {
        let path = if path.is_empty() { key.to_string() } else { format!("{path}.{key:.60}") };
        if ["apiVersion", "kind", "metadata"].contains(&path.as_str()) {
            value.take();
        } else if wanted(&path, value) {
            let value = if value.is_map() { config(value, &path, wanted) } else { config_value(value) };
            Some(value).filter(|value| !value.is_nothing()).into_iter().for_each(|value| copy.key(key).merge(value));
        }
    }
    copy
}

/// A KubeletConfiguration, into the overrides of all kubelets or of a pool's.
pub fn kubelet_config(overrides: &mut Out, source: &Node) {
    gates(overrides, &source.get("featureGates"));
    let copy = config(source, "", &mut |path, value| {
        match (path, &*value.peek().unwrap_or_default().to_ascii_lowercase()) {
            ("featureGates", _) => {}
            ("authentication.x509.clientCAFile", _) => {
                value.leave_unless(&["/etc/kubernetes/pki/ca.crt"], OWN_CERTIFICATES)
            }
            ("tlsCertFile" | "tlsPrivateKeyFile", _) => value.leave(OWN_CERTIFICATES),
            ("rotateCertificates" | "serverTLSBootstrap", _) => value.leave(RENEWED),
            ("cgroupDriver", _) => value.leave_unless(&["systemd"], WIRED),
            ("cgroupRoot" | "containerRuntimeEndpoint" | "resolvConf", _) => value.leave(WIRED),
            ("clusterDNS", _) => value.leave("the DNS Service has the tenth address of the service range"),
            ("clusterDomain", _) => value.leave_unless(&["cluster.local"], "kubelets get `spec.network.dnsDomain`"),
            ("healthzPort", _) => value.leave_unless(&["10248"], WIRED),
            ("healthzBindAddress", _) => value.leave_unless(&["127.0.0.1"], WIRED),
            ("staticPodPath", "/etc/kubernetes/manifests") => {
                value.leave("skeg's control plane is not made of static pods")
            }
            // What skeg or the kubelet has anyway. A length of zero means the default.
            ("authentication.anonymous.enabled" | "failSwapOn", "false")
            | ("authentication.webhook.enabled", "true")
            | ("authorization.mode", "webhook")
            | (_, "0s") => value.take(),
            (_, "0") if path.starts_with("logging.") => value.take(),
            _ => return true,
        }
        false
    });
    overrides.set("config", copy);
}

/// A KubeProxyConfiguration.
pub fn kube_proxy_config(spec: &mut Out, source: &Node) {
    gates(spec.at("components.kubeProxy"), &source.get("featureGates"));
    let copy = config(source, "", &mut |path, value| {
        // Elsewhere zero and false mean the default.
        let zero_counts = path.starts_with("conntrack.") && !path.contains("udp") && !path.ends_with("tcpBeLiberal")
            || ["oomScoreAdj", "iptables.localhostNodePorts"].contains(&path);
        match (path, &*value.peek().unwrap_or_default().to_ascii_lowercase()) {
            ("featureGates" | "mode", _) => {}
            ("clusterCIDR", _) => value.leave("kube-proxy gets `spec.network.pods`"),
            ("clientConnection.kubeconfig" | "hostnameOverride" | "healthzBindAddress", _) => {
                value.leave_unless(&["0.0.0.0:10256"], WIRED);
            }
            ("bindAddress", "0.0.0.0") => value.take(),
            (_, "0" | "0s" | "false") if !zero_counts => value.take(),
            _ => return true,
        }
        false
    });
    spec.set("components.kubeProxy.config", copy);
    proxy_mode(spec, &source.get("mode"));
}

pub fn proxy_mode(spec: &mut Out, source: &Node) {
    if let Some(mode) = source.text().filter(|mode| *mode != "nftables") {
        spec.set("components.kubeProxy.config.mode", Out::of(source, mode));
    }
}

/// To be called when all else is in the spec, since it depends on the provider.
pub fn review_proxy_mode(spec: &mut Out) {
    let field = "components.kubeProxy.config.mode";
    if spec.get("provider").is_none() {
        spec.remove(field).leave("local nodes run kube-proxy in its nftables mode, which needs no program of the host");
    } else if let Some(mode) = spec.get(field).filter(|_| spec.get("network.kubeProxy").is_none()) {
        mode.remark("the hosts need this mode's programs, such as iptables; without the field, skeg uses nftables");
    }
}
