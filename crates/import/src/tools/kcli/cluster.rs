//! One `generic` cluster.

use std::collections::HashMap;

use super::parameters::Parameters;
use super::{apps, machines};
use crate::Options;
use crate::draft::{Draft, Out, plain_name};
use crate::settings::components::gate;
use crate::settings::registries::Registries;
use crate::settings::{self, ONLY_CONTAINERD, OWN_VERSIONS};
use crate::source::Node;

/// These say how kcli goes about its work, or are what it noted when it had.
const OF_THE_COMMAND: &str = "async auth_pass automatic_api_ip cert_key ctlplanes_threaded first_ip force ignore_hosts notify \
    notifycmd plan storedparameters tempkey threaded token ubuntu workers_threaded";

/// A plan names a cluster by its `entry`.
pub fn convert(
    parameters: &Parameters,
    entry: Option<(&str, &Node)>,
    networks: &HashMap<&str, &Node>,
    options: &Options,
) -> Draft {
    let named = parameters.get("cluster");
    let own_name = match entry {
        Some((name, source)) => {
            named.leave_unless(&[name], "a plan's cluster has the name of its entry");
            plain_name(&source.map_of(Vec::new()), name)
        }
        None => Out::from(named.text().map(|name| plain_name(&named, name))).or("mykube"),
    };
    let name = options.name.as_deref().or(own_name.as_str()).unwrap_or_default();
    let mut draft = Draft::named(name);
    let spec = &mut draft.spec;
    for (key, value) in parameters.all().filter(|(key, _)| key.contains("master")) {
        value.refuse(
            "kcli no longer reads this parameter",
            format!("write {}", skeg_spec::foreign::quoted(&key.replace("master", "ctlplane"))),
        );
    }

    let version = parameters.get("version");
    version.read().into_iter().for_each(|text| settings::version(spec, &version, text));
    machines::convert(spec, parameters, networks, options.provider.as_deref().unwrap_or("libvirt"));
    network(spec, parameters, name);
    for source in parameters.get("feature_gates").items() {
        source.text().into_iter().for_each(|name| gate(spec, source, name, true));
    }
    let apis = parameters.get("runtime_config");
    let enabled: Vec<_> = apis.items().iter().filter_map(|api| Some(format!("{}=true", api.text()?))).collect();
    spec.set(
        "components.apiServer.flags.runtime-config",
        (!enabled.is_empty()).then(|| Out::of(&apis, enabled.join(","))),
    );
    registries(spec, parameters);
    apps::convert(spec, parameters);

    let leave = |keys: &str, reason| keys.split_whitespace().for_each(|key| parameters.get(key).otherwise(reason));
    parameters.get("engine").leave_unless(&["containerd"], ONLY_CONTAINERD);
    parameters.get("coredns").leave_unless(&["true"], "skeg always runs CoreDNS");
    parameters.get("info").take();
    leave("engine_version sdn_version calico_version flannel_version", OWN_VERSIONS);
    leave(OF_THE_COMMAND, "it steers kcli's command, and is no setting of the cluster");
    leave("virtual_router_id", "skeg's agent holds the virtual IP, with nothing else to set");
    leave("postscripts", "skeg runs no script after it has made a cluster; an add-on can bring objects");
    leave("client", "that entry of kcli's own configuration is not read; `--provider` says what makes the machines");
    leave("clusterprofile baseplan", "what it names is not read; give that file before this one");
    draft
}

fn network(spec: &mut Out, parameters: &Parameters, name: &str) {
    let (address, domain) = (parameters.get("api_ip"), parameters.get("domain"));
    // With no address given, kcli takes one of the network's.
    let subnet = spec.get("provider.libvirt.subnets").and_then(|subnets| subnets.items().first()?.as_str());
    let is_ipv6 = address.read().or(subnet).is_some_and(|address| address.contains(':'));
    let is_dual = parameters.get("dualstack").is_true();
    for (field, key, defaults) in [
        ("network.pods", "cluster", ["10.244.0.0/16", "fd01::/48"]),
        ("network.services", "service", ["10.96.0.0/12", "fd02::/112"]),
    ] {
        let listed = parameters.get(&format!("{key}_networks"));
        let mut ranges: Vec<_> = listed.items().iter().map(|range| settings::ranges(range, "")).collect();
        for (family, default, is_wanted) in [(4, defaults[0], !is_ipv6), (6, defaults[1], is_ipv6)] {
            let source = parameters.get(&format!("{key}_network_ipv{family}"));
            source.otherwise("the cluster does not use this range");
            if listed.is_empty() && (is_wanted || is_dual) {
                ranges.push(settings::ranges(&source, if is_ipv6 || is_dual { default } else { "" }));
            }
        }
        // The virtual IP is of the first family.
        if is_ipv6 && listed.is_empty() {
            ranges.reverse();
        }
        spec.set(field, ranges.iter().flat_map(Out::items).cloned().collect::<Out>());
    }

    let zone = format!("{name}.{}", domain.text().unwrap_or("karmalabs.corp"));
    let by_address = address
        .read()
        .filter(|_| parameters.get("sslip").is_true())
        .map(|it| it.replace(['.', ':'], "-") + ".sslip.io");
    parameters
        .get("sslip")
        .leave_unless(&["false", if by_address.is_some() { "true" } else { "" }], "that name needs `api_ip`");
    spec.at("controlPlane.certificateNames")
        .push(Out::of(&domain, format!("api.{}", by_address.as_ref().unwrap_or(&zone))));
    spec.set("network.dnsDomain", Out::of(&domain, zone));

    let plugin = parameters.get("sdn");
    let default = if parameters.given("sdn").is_some() { "none" } else { "flannel" };
    settings::plugin(spec, &plugin, &plugin.text().unwrap_or(default).to_lowercase());
    if parameters.get("kube_proxy").boolean() == Some(false) {
        settings::no_kube_proxy(spec, &parameters.get("kube_proxy"));
    }
}

fn registries(spec: &mut Out, parameters: &Parameters) {
    let mut registries = Registries::default();
    let mut login = |host: &str, prefix: &str| {
        let [user, password] = ["user", "password"].map(|key| parameters.get(&format!("{prefix}_{key}")));
        registries.login(host, &user.map_of(vec![("username".into(), user.clone()), ("password".into(), password)]));
    };
    login("docker.io", "docker");
    let mirror = parameters.get("disconnected_url");
    if let Some(host) = mirror.read() {
        settings::image_repository(spec, &mirror, host);
        login(host, "disconnected");
    }
    registries.write(spec);
    for (key, value) in parameters.all().filter(|(key, _)| key.starts_with("disconnected")) {
        if value.peek().is_some_and(|text| text.eq_ignore_ascii_case("false"))
            || (&**key == "disconnected" && !mirror.is_empty())
        {
            value.take();
        }
        value.otherwise("skeg makes no registry machine; `skeg bundle` serves a site with no way out");
    }
}
