//! A Cluster of `v1alpha1` or `v1alpha2`.

use skeg_spec::Component::{ApiServer, ControllerManager, Etcd, KubeProxy, Scheduler};

use super::{Endpoint, NO_REGISTRY, addons, hosts, kubelet_number};
use crate::draft::{Draft, Out};
use crate::settings::addons::from_catalogue;
use crate::settings::arguments::arguments;
use crate::settings::components::{self, flags};
use crate::settings::registries::{ALWAYS_VERIFIED, Registries};
use crate::settings::{self, HOST_SETUP, NODE_RANGES, OWN_VERSIONS};
use crate::source::Node;

/// KubeKey's fields, and etcd's flags.
const ETCD_FLAGS: [(&str, &str); 10] = [
    ("heartbeatInterval", "heartbeat-interval"),
    ("electionTimeout", "election-timeout"),
    ("snapshotCount", "snapshot-count"),
    ("autoCompactionRetention", "auto-compaction-retention"),
    ("metrics", "metrics"),
    ("quotaBackendBytes", "quota-backend-bytes"),
    ("maxRequestBytes", "max-request-bytes"),
    ("maxSnapshots", "max-snapshots"),
    ("maxWals", "max-wals"),
    ("logLevel", "log-level"),
];

pub fn convert(document: &Node) -> Draft {
    let mut draft = Draft::named("kubekey");
    draft.name_after(&document.get("metadata.name"));
    document.get("metadata").otherwise("this is about the document, not the cluster");
    let (spec, source) = (&mut draft.spec, document.get("spec"));
    let mut nodes = hosts::convert(spec, &source);
    endpoint(spec, &source.get("controlPlaneEndpoint"));
    network(spec, &source.get("network"));
    kubernetes(spec, &source.get("kubernetes"));
    let [domain, name] = ["kubernetes.dnsDomain", "kubernetes.clusterName"].map(|path| source.get(path));
    // Before there was `dnsDomain`, the name was the domain.
    if document.get("apiVersion").peek().is_some_and(|version| version.ends_with("v1alpha1")) {
        settings::dns_domain(spec, &domain.or(name));
    } else {
        settings::dns_domain(spec, &domain);
        name.leave_unless(&["cluster.local"], "the cluster has the document's name");
    }
    super::kubelet_flags(spec, Some(&mut nodes), &source.get("kubernetes.kubeletArgs"));
    etcd(spec, &source.get("etcd"));
    registry(spec, &source.get("registry"));
    source.get("addons").items().iter().for_each(|addon| addons::convert(spec, addon));

    let servers = source.get("dns.coredns.upstreamDNSServers");
    spec.set("components.coredns.forward", servers.items().iter().collect::<Out>());
    source.get("dns").otherwise("`components.coredns.corefile` takes a whole Corefile, and nodes have no DNS cache");
    source.get("system").leave(HOST_SETUP);
    source.get("storage").leave("every cluster has skeg's own storage class for local volumes");
    source.get("kubesphere.enabled").leave_unless(&["false"], "skeg does not install KubeSphere");
    source.get("kubesphere").otherwise("skeg does not install KubeSphere");
    nodes.write_hosts(spec);
    draft
}

fn endpoint(spec: &mut Out, source: &Node) {
    // Every node of skeg's balances the API by itself, as `haproxy` has it.
    let is_virtual = source.get("internalLoadbalancer").text() == Some("kube-vip");
    source.get("kubevip.mode").leave_unless(&["ARP"], "skeg announces the virtual IP on its link, not by BGP");
    let [domain, address, port] = ["domain", "address", "port"].map(|key| source.get(key));
    Endpoint { domain, address, port, is_virtual, is_in_dns: source.get("externalDNS").is_true() }.write(spec);
}

fn network(spec: &mut Out, source: &Node) {
    // The first releases spelt these with underscores.
    let pods = source.get("kubePodsCIDR").or(source.get("kube_pods_cidr"));
    let services = source.get("kubeServiceCIDR").or(source.get("kube_service_cidr"));
    super::network(spec, &source.get("plugin"), &pods, &services);
    let reason = "skeg sets up its plug-ins in one way; an add-on of the plug-in's name takes `patches`";
    ["calico", "flannel", "kubeovn", "hybridnet"].iter().for_each(|plugin| source.get(plugin).otherwise(reason));
    let multus = source.get("multusCNI.enabled").or(source.get("enableMultusCNI"));
    if multus.is_true() {
        from_catalogue(spec, &multus, "multus", Out::default());
    }
}

fn kubernetes(spec: &mut Out, source: &Node) {
    super::version(spec, &source.get("version"));
    source.get("type").leave_unless(&["kubernetes"], "the cluster runs the stock Kubernetes programs");
    settings::certificate_names(spec, &source.get("apiserverCertExtraSans"));
    components::gates(spec, &source.get("featureGates"));
    for (key, component) in [
        ("apiserverArgs", ApiServer),
        ("controllerManagerArgs", ControllerManager),
        ("schedulerArgs", Scheduler),
        ("kubeProxyArgs", KubeProxy),
    ] {
        flags(spec, component, arguments(&source.get(key)));
    }
    kubelet_number(spec, "maxPods", &source.get("maxPods"), 110);
    kubelet_number(spec, "podPidsLimit", &source.get("podPidsLimit"), 0);
    components::kubelet_config(spec.at("components.kubelet"), &source.get("kubeletConfiguration"));

    components::proxy_mode(spec, &source.get("proxyMode"));
    components::kube_proxy_config(spec, &source.get("kubeProxyConfiguration"));
    if source.get("masqueradeAll").is_true() {
        let has_mode = spec.get("components.kubeProxy.config.mode").is_some();
        let section = spec.at("components.kubeProxy.config").key(if has_mode { "iptables" } else { "nftables" });
        section.set("masqueradeAll", Out::of(&source.get("masqueradeAll"), true));
    }
    if source.get("disableKubeProxy").is_true() {
        settings::no_kube_proxy(spec, &source.get("disableKubeProxy"));
    }
    if source.get("audit.enabled").is_true() {
        spec.set("security.auditLog", Out::empty_map());
    }

    super::runtime(&source.get("containerManager"));
    source.get("containerRuntimeEndpoint").leave(settings::ONLY_CONTAINERD);
    source.get("imageRepo").leave(OWN_VERSIONS);
    source.get("nodeCidrMaskSize").leave_unless(&["24", "0"], NODE_RANGES);
    source.get("nodeCidrMaskSizeIPv6").leave(NODE_RANGES);
    source.get("autoRenewCerts").leave_unless(&["true"], "skeg always renews certificates");
    for switch in ["nodelocaldns", "kata.enabled", "nodeFeatureDiscovery.enabled", "nvidiaRuntime"] {
        source.get(switch).leave_unless(&["false"], "this is not in skeg's catalogue; an add-on can bring it");
    }
}

fn etcd(spec: &mut Out, source: &Node) {
    if source.get("type").text() == Some("external") {
        settings::external_etcd(spec, &source.get("external"), ["caFile", "certFile", "keyFile"]);
        return source.otherwise("the etcd is not skeg's");
    }
    for (key, flag) in ETCD_FLAGS {
        spec.at("components.etcd.flags").set(flag, source.get(key));
    }
    flags(spec, Etcd, arguments(&source.get("extraArgs")));
    source.get("dataDir").leave_unless(&["/var/lib/etcd"], settings::ETCD_DATA);
    for key in ["backupDir", "backupPeriod", "keepBackupNumber", "backupScript"] {
        source.get(key).leave_unless(&["0"], settings::BACKUPS);
    }
}

fn registry(spec: &mut Out, source: &Node) {
    let mut registries = Registries::default();
    source.get("registryMirrors").items().iter().for_each(|url| registries.mirror("docker.io", url));
    source
        .get("remoteMirrors")
        .entries()
        .iter()
        .for_each(|(host, mirror)| registries.mirror(host, &mirror.get("endpoint")));
    source.get("insecureRegistries").items().iter().for_each(|host| registries.insecure(host));
    for (host, login) in source.get("auths").entries() {
        registries.login(host, login);
        registries.host(host).set("plainHTTP", login.get("plainHTTP").is_true().then_some(true));
        login.get("skipTLSVerify").leave_unless(&["false"], ALWAYS_VERIFIED);
        login
            .get("certsPath")
            .leave("this is a folder on the hosts; give the CA on this machine as the registry's `caFile`");
    }
    registries.write(spec);
    let private = source.get("privateRegistry");
    private.read().into_iter().for_each(|text| settings::image_repository(spec, &private, text));
    source.leave_all("namespaceOverride namespaceRewrite", "skeg keeps each image's path");
    source.leave_all("type registryDataDir", NO_REGISTRY);
    source.leave_all("dockerDataDir dataRoot bridgeIP", settings::ONLY_CONTAINERD);
    source.get("containerdDataDir").leave_unless(&["/var/lib/containerd"], "mount the disk at /var/lib/containerd");
}
