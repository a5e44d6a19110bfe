//! k0s's ClusterConfig.

use skeg_spec::Component::{self, ApiServer, ControllerManager, Etcd, KubeProxy, Scheduler};

use crate::draft::Out;
use crate::settings::arguments::arguments;
use crate::settings::components::{flags, gate, kube_proxy_config};
use crate::settings::{self, API_PORT, OWN_VERSIONS, addons};
use crate::source::Node;

const METRICS_SERVER: &str = "metrics-server";

/// `whole` is where to say what follows from a default of k0s.
pub fn convert(spec: &mut Out, configs: &[Node], whole: &Node) {
    for config in configs {
        ["apiVersion", "kind"].iter().for_each(|key| config.get(key).take());
        let name = whole.get("metadata.name");
        config
            .get("metadata.name")
            .leave_unless(&["k0s", name.peek().unwrap_or_default()], "the cluster has the name of k0sctl's document");
        settings(spec, &config.get("spec"));
    }
    if configs.iter().all(|config| config.get("spec.network.provider").is_empty()) {
        settings::plugin(spec, whole, "kuberouter");
    }
    configs.iter().for_each(|config| super::charts::convert(spec, &config.get("spec.extensions.helm")));
    // k0s brings it unless it is told not to. It would never be ready with no pod network.
    let has = |name| spec.get("addons").is_some_and(|addons| addons.items().iter().any(|addon| is_named(addon, name)));
    if !has(METRICS_SERVER) && (spec.get("network.plugin").and_then(Out::as_str) != Some("none")) {
        addons::from_catalogue(spec, whole, METRICS_SERVER, Out::default());
    }
}

fn is_named(addon: &Out, name: &str) -> bool {
    addon.get("name").and_then(Out::as_str) == Some(name)
}

pub fn without_metrics_server(spec: &mut Out) {
    let is_default = |addon: &Out| is_named(addon, METRICS_SERVER) && addon.get("chart").is_none();
    if spec.get("addons").and_then(|addons| addons.items().last()).is_some_and(is_default) {
        spec.at("addons").pop();
    }
}

fn extra_flags(spec: &mut Out, component: Component, source: &Node) {
    ["extraArgs", "rawArgs"].iter().for_each(|key| flags(spec, component, arguments(&source.get(key))));
}

fn settings(spec: &mut Out, source: &Node) {
    let api = source.get("api");
    spec.set("controlPlane.endpoint", settings::endpoint_with_port(&api.get("externalAddress")));
    settings::certificate_names(spec, &api.get("sans"));
    settings::certificate_lifetime(spec, &api.get("ca.certificatesExpireAfter"));
    api.get("port").leave_unless(&["6443"], API_PORT);
    api.get("address").leave("each control plane uses its host's address, or its `nodeAddresses`");
    api.get("k0sApiPort").leave("skeg opens no port that takes commands");
    extra_flags(spec, ApiServer, &api);
    extra_flags(spec, ControllerManager, &source.get("controllerManager"));
    extra_flags(spec, Scheduler, &source.get("scheduler"));

    let storage = source.get("storage");
    storage.get("type").leave_unless(&["etcd"], "the cluster's data is in etcd");
    storage.get("kine").leave("the cluster's data is in etcd");
    storage.get("etcd.peerAddress").leave("each member uses its host's address");
    extra_flags(spec, Etcd, &storage.get("etcd"));
    let external = storage.get("etcd.externalCluster");
    settings::external_etcd(spec, &external, ["caFile", "clientCertFile", "clientKeyFile"]);
    if spec.get("controlPlane.externalEtcd").is_some() {
        spec.set("components.apiServer.flags.etcd-prefix", external.get("etcdPrefix"));
    }

    network(spec, &source.get("network"));
    source.get("featureGates").items().iter().for_each(|gate| feature_gate(spec, gate));
    let repository = source.get("images.repository");
    repository.read().into_iter().for_each(|text| settings::image_repository(spec, &repository, text));
    source.get("images").otherwise(OWN_VERSIONS);
    source.get("telemetry.enabled").leave_unless(&["false"], "skeg sends no telemetry");
    source.get("konnectivity").leave("control planes are nodes, and reach the others directly");
    source.get("installConfig").leave("skeg makes no users on a host");
    source.get("extensions.storage").leave("every cluster has a storage class for local volumes");
}

fn network(spec: &mut Out, source: &Node) {
    let provider = source.get("provider");
    provider.text().into_iter().for_each(|name| settings::plugin(spec, &provider, name));
    source.leave_all(
        "calico kuberouter",
        "these are settings of k0s's own manifests; an add-on of the plug-in's name takes `patches`",
    );
    let is_dual = source.get("dualStack.enabled").is_true();
    let is_ipv6_first = source.get("primaryAddressFamily").text() == Some("IPv6");
    for (field, key, second, default) in [
        ("network.pods", "podCIDR", "dualStack.IPv6podCIDR", "10.244.0.0/16"),
        ("network.services", "serviceCIDR", "dualStack.IPv6serviceCIDR", "10.96.0.0/12"),
    ] {
        let mut ranges = settings::ranges(&source.get(key), if is_dual { default } else { "" }).items().to_vec();
        if is_dual {
            ranges.extend_from_slice(settings::ranges(&source.get(second), "").items());
        }
        if is_ipv6_first {
            ranges.reverse();
        }
        spec.set(field, ranges.into_iter().collect::<Out>());
    }
    source.get("dualStack").otherwise("dual stack is not enabled");
    settings::dns_domain(spec, &source.get("clusterDomain"));

    let proxy = source.get("kubeProxy");
    if proxy.get("disabled").is_true() {
        settings::no_kube_proxy(spec, &proxy.get("disabled"));
        proxy.otherwise("kube-proxy is off");
    } else {
        let is_config = |key: &str| !["disabled", "extraArgs", "rawArgs", "patches"].contains(&key);
        kube_proxy_config(
            spec,
            &proxy.map_of(proxy.entries().iter().filter(|(key, _)| is_config(key)).cloned().collect()),
        );
        extra_flags(spec, KubeProxy, &proxy);
    }

    source.get("nodeLocalLoadBalancing.enabled").take();
    source.get("nodeLocalLoadBalancing").otherwise("every node balances the API by itself, with nothing to set");
    let balancing = source.get("controlPlaneLoadBalancing");
    balancing.otherwise("skeg's agent holds one virtual IP, with nothing else to set");
    if balancing.get("enabled").is_true() {
        balancing.get("type").take();
        let instances = balancing.get("keepalived.vrrpInstances");
        if let Some(first) =
            instances.items().iter().find_map(|instance| instance.get("virtualIPs").items().first().cloned())
        {
            let address = first.read().and_then(|text| text.split('/').next());
            spec.set("controlPlane.virtualIP", address.map(|address| Out::of(&first, address)));
            if spec.get("controlPlane.endpoint").and_then(Out::as_str) == address {
                spec.remove("controlPlane.endpoint").settle();
            }
        }
    }
}

fn feature_gate(spec: &mut Out, source: &Node) {
    let (name, on, components) = (source.get("name"), source.get("enabled").is_true(), source.get("components"));
    let Some(text) = name.text() else { return };
    if components.items().is_empty() {
        gate(spec, &name, text, on);
    }
    for component in components.items() {
        match component.text().map(str::parse) {
            Some(Ok(known)) => gate(spec.at(settings::components::field_of(known)), &name, text, on),
            _ => component.leave("this is no component of Kubernetes"),
        }
    }
}
