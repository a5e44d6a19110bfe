//! The Config of KubeKey 4.

use skeg_spec::Component::{ApiServer, ControllerManager, Scheduler};

use super::{Endpoint, NO_REGISTRY, kubelet_number};
use crate::draft::{Draft, Out, map};
use crate::settings::addons::from_catalogue;
use crate::settings::arguments::arguments;
use crate::settings::components::{self, flags};
use crate::settings::hosts::Nodes;
use crate::settings::registries::{ALWAYS_VERIFIED, Registries};
use crate::settings::{self, HOST_SETUP, NODE_RANGES, OWN_VERSIONS, containerd};
use crate::source::Node;

/// KubeKey's fields, and etcd's flags.
const ETCD_FLAGS: [(&str, &str); 10] = [
    ("heartbeat_interval", "heartbeat-interval"),
    ("election_timeout", "election-timeout"),
    ("snapshot_count", "snapshot-count"),
    ("compaction_retention", "auto-compaction-retention"),
    ("metrics", "metrics"),
    ("quota_backend_bytes", "quota-backend-bytes"),
    ("max_request_bytes", "max-request-bytes"),
    ("max_snapshots", "max-snapshots"),
    ("max_wals", "max-wals"),
    ("log_level", "log-level"),
];

pub fn convert(draft: &mut Draft, document: &Node, nodes: Option<&mut Nodes>) {
    let source = document.get("spec");
    draft.name_after(&source.get("kubernetes.cluster_name"));
    let spec = &mut draft.spec;
    leave_versions(&source);
    cni(spec, &source.get("cni"));
    kubernetes(spec, &source.get("kubernetes"));
    super::kubelet_flags(spec, nodes, &source.get("kubernetes.kubelet.extra_args"));
    registries(spec, &source);
    super::runtime(&source.get("cri.container_manager"));

    for (key, flag) in ETCD_FLAGS {
        spec.at("components.etcd.flags").set(flag, source.get("etcd.env").key(key));
    }
    source.get("etcd.env.data_dir").leave_unless(&["/var/lib/etcd"], settings::ETCD_DATA);
    source.get("etcd.deployment_type").take();
    source.get("etcd.backup").leave(settings::BACKUPS);
    settings::dns_domain(spec, &source.get("dns.domain"));
    source
        .get("dns.nodelocaldns.enabled")
        .leave_unless(&["false"], "this is not in skeg's catalogue; an add-on can bring it");
    source.get("native").leave(HOST_SETUP);

    let storage = source.get("storage_class");
    ["local.enabled", "local.default"]
        .iter()
        .for_each(|key| storage.get(key).leave_unless(&["true"], "local volumes are built in"));
    if storage.get("nfs.enabled").is_true() {
        let share = Out::from(storage.get("nfs.path")).or("/share/kubernetes");
        match Out::from(storage.get("nfs.server")) {
            server if server.is_nothing() => {
                storage.get("nfs").leave("the catalogue's `nfs` needs a server, and installs none")
            }
            server => {
                from_catalogue(spec, &storage.get("nfs"), "nfs", map! {"values.server": server, "values.share": share})
            }
        }
    }
}

/// Most of a Config pins the versions and images of KubeKey's programs.
fn leave_versions(source: &Node) {
    for (key, value) in source.entries() {
        if &**key != "kube_version"
            && (key.ends_with("_version") || key.ends_with("image") || &**key == "image_manifests")
        {
            value.leave(OWN_VERSIONS);
        } else if value.is_map() {
            leave_versions(value);
        }
    }
}

fn cni(spec: &mut Out, source: &Node) {
    super::network(spec, &source.get("type"), &source.get("pod_cidr"), &source.get("service_cidr"));
    source.get("ipv4_mask_size").leave_unless(&["24"], NODE_RANGES);
    source.get("ipv6_mask_size").leave_unless(&["64"], NODE_RANGES);
    let second = source.get("multi_cni");
    match second.text() {
        Some("multus") => from_catalogue(spec, &second, "multus", Out::default()),
        _ => second.leave_unless(&["none"], "this is not in skeg's catalogue; an add-on can bring it"),
    }
}

fn kubernetes(spec: &mut Out, source: &Node) {
    super::version(spec, &source.get("kube_version"));
    settings::certificate_names(spec, &source.get("apiserver.certSANs"));
    source.get("apiserver.port").leave_unless(&["6443"], settings::API_PORT);
    for (key, component) in
        [("apiserver", ApiServer), ("controller_manager", ControllerManager), ("scheduler", Scheduler)]
    {
        flags(spec, component, arguments(&source.key(key).key("extra_args")));
    }
    let kubelet = source.get("kubelet");
    kubelet_number(spec, "maxPods", &kubelet.get("max_pods"), 110);
    kubelet_number(spec, "podPidsLimit", &kubelet.get("pod_pids_limit"), 0);
    kubelet_number(spec, "containerLogMaxFiles", &kubelet.get("container_log_max_files"), 5);
    spec.set("components.kubelet.config.containerLogMaxSize", kubelet.get("container_log_max_size"));
    components::gates(spec.at("components.kubelet"), &kubelet.get("feature_gates"));
    components::proxy_mode(spec, &source.get("kube_proxy.mode"));
    components::kube_proxy_config(spec, &source.get("kube_proxy.config"));
    source.get("certs.renew").leave_unless(&["true"], "skeg always renews certificates");
    source.get("certs").otherwise(settings::OWN_CERTIFICATES);
    for phase in source.get("skip_phases").items().iter().filter(|phase| phase.peek() == Some("addon/kube-proxy")) {
        settings::no_kube_proxy(spec, phase);
    }

    let endpoint = source.get("control_plane_endpoint");
    let is_virtual = matches!(endpoint.get("type").text(), Some("kube-vip" | "kube_vip"));
    let address = endpoint.get(if is_virtual { "kube_vip.address" } else { "local.address" });
    Endpoint { domain: endpoint.get("host"), address, port: endpoint.get("port"), is_virtual, is_in_dns: false }
        .write(spec);
}

fn registries(spec: &mut Out, source: &Node) {
    let (mut registries, runtime) = (Registries::default(), source.get("cri"));
    runtime.get("registry.mirrors").items().iter().for_each(|url| registries.mirror("docker.io", url));
    runtime.get("registry.insecure_registries").items().iter().for_each(|host| registries.insecure(host));
    containerd::configure(spec, &mut registries, &runtime.get("containerd.config"), &|_| None);
    let own = source.get("image_registry.auth");
    for login in runtime.get("registry.auths").items().iter().chain([&own]) {
        let named = login.get("registry");
        let Some(host) = named.text() else { continue };
        registries.login(host, login);
        let settings =
            map! {"plainHTTP": login.get("plain_http").is_true().then_some(true), "caFile": login.get("ca_file")};
        registries.host(host).merge(settings);
        login.get("skip_tls_verify").leave_unless(&["false"], ALWAYS_VERIFIED);
    }
    registries.write(spec);
    let repository = own.get("registry");
    repository.read().into_iter().for_each(|text| settings::image_repository(spec, &repository, text));
    source.leave_all("image_registry.type image_registry.ha_vip", NO_REGISTRY);
}
