//! Tells each network plug-in of the cluster's ranges.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skeg_protocol::ports;
use skeg_spec::{Family, Network, Plugin, Spec};

fn pod_range(network: &Network, family: Family) -> Option<String> {
    network.pod_ranges().into_iter().find(|range| Family::of(range.addr()) == family).map(|range| range.to_string())
}

/// For a plug-in that comes as a chart.
pub(crate) fn values(spec: &Spec) -> Value {
    if spec.network.plugin != Plugin::Cilium {
        return json!({});
    }
    let [v4, v6] = [Family::IPv4, Family::IPv6].map(|family| pod_range(&spec.network, family).is_some());
    let mut values = json!({
        // Pods get addresses from their Node's ranges.
        "ipam": {"mode": "kubernetes"},
        "k8s": {"requireIPv4PodCIDR": v4, "requireIPv6PodCIDR": v6},
        "ipv4": {"enabled": v4},
        "ipv6": {"enabled": v6},
        "underlayProtocol": if v4 { "ipv4" } else { "ipv6" },
        // No two of them share a node.
        "operator": {"replicas": spec.pools().map(|pool| pool.size).sum::<u32>().min(2)},
        // Otherwise it sets Multus's file aside.
        "cni": {"exclusive": spec.addons.iter().all(|addon| addon.name != "multus")},
    });
    if !spec.network.runs_kube_proxy() {
        let replacement =
            json!({"kubeProxyReplacement": "true", "k8sServiceHost": "127.0.0.1", "k8sServicePort": ports::API});
        json_patch::merge(&mut values, &replacement);
    }
    values
}

pub(crate) fn give_ranges(network: &Network, objects: &mut [Value]) -> Result<()> {
    let find = |kind: &str, name: &str| {
        let place = objects.iter().position(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        place.with_context(|| format!("it has no {kind} `{name}` to put the pod ranges in"))
    };
    match network.plugin {
        Plugin::Flannel => {
            let place = find("ConfigMap", "kube-flannel-cfg")?;
            flannel(network, &mut objects[place]).context("cannot change flannel's `net-conf.json`")
        }
        Plugin::Calico => find("Installation", "default").map(|place| calico(network, &mut objects[place])),
        _ => Ok(()),
    }
}

fn flannel(network: &Network, settings: &mut Value) -> Result<()> {
    let file = settings.pointer_mut("/data/net-conf.json").context("the ConfigMap lacks it")?;
    let mut config: Value = serde_json::from_str(file.as_str().unwrap_or_default())?;
    ensure!(config.is_object(), "it is not a mapping");
    let [v4, v6] = [Family::IPv4, Family::IPv6].map(|family| pod_range(network, family));
    let ranges = json!({"Network": v4, "EnableIPv4": v4.is_some(), "IPv6Network": v6, "EnableIPv6": v6.is_some()});
    json_patch::merge(&mut config, &ranges);
    *file = format!("{config:#}\n").into();
    Ok(())
}

fn calico(network: &Network, installation: &mut Value) {
    // It routes in kube-proxy's nftables, and through VXLAN alone, which needs no IPv4 router ID.
    let mut settings = json!({"linuxDataplane": "Nftables", "bgp": "Disabled"});
    let mut pools = Vec::new();
    for (family, digit) in [(Family::IPv4, 4), (Family::IPv6, 6)] {
        let Some(range) = pod_range(network, family) else { continue };
        settings[format!("nodeAddressAutodetectionV{digit}")] = json!({"kubernetes": "NodeInternalIP"});
        pools.push(json!({
            "name": format!("default-ipv{digit}-ippool"),
            "cidr": range,
            "encapsulation": "VXLANCrossSubnet",
            "natOutgoing": "Enabled",
            "nodeSelector": "all()",
        }));
    }
    settings["ipPools"] = pools.into();
    json_patch::merge(installation, &json!({"spec": {"calicoNetwork": settings}}));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(plugin: Plugin, pods: &[&str]) -> Network {
        Network { plugin, pods: pods.iter().map(|range| range.parse().unwrap()).collect(), ..Network::default() }
    }

    #[test]
    fn flannel_gets_exactly_the_clusters_families_and_keeps_its_backend() {
        let configured = |pods: &[&str]| {
            let file = r#"{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}"#;
            let mut objects = [
                json!({"kind": "ConfigMap", "metadata": {"name": "kube-flannel-cfg"}, "data": {"net-conf.json": file}}),
            ];
            give_ranges(&network(Plugin::Flannel, pods), &mut objects).unwrap();
            serde_json::from_str::<Value>(objects[0]["data"]["net-conf.json"].as_str().unwrap()).unwrap()
        };
        let backend = json!({"Type": "vxlan"});
        assert_eq!(
            configured(&["fd01::/48"]),
            json!({"EnableIPv4": false, "EnableIPv6": true, "IPv6Network": "fd01::/48", "Backend": backend})
        );
        let dual = configured(&["fd01::/48", "10.8.0.0/16"]);
        assert_eq!((&dual["Network"], &dual["EnableIPv4"]), (&json!("10.8.0.0/16"), &json!(true)));
    }

    #[test]
    fn calico_gets_a_pool_for_each_family_and_none_of_its_own() {
        let spec = json!({"calicoNetwork": {"ipPools": [{"cidr": "192.168.0.0/16"}]}});
        let mut objects = [json!({"kind": "Installation", "metadata": {"name": "default"}, "spec": spec})];
        give_ranges(&network(Plugin::Calico, &["10.8.0.0/16", "fd01::/48"]), &mut objects).unwrap();
        let pools = objects[0]["spec"]["calicoNetwork"]["ipPools"].as_array().unwrap();
        assert_eq!(pools.iter().map(|pool| &pool["cidr"]).collect::<Vec<_>>(), ["10.8.0.0/16", "fd01::/48"]);
    }

    #[test]
    fn a_manifest_with_no_place_for_the_ranges_is_refused() {
        let error = give_ranges(&network(Plugin::Calico, &[]), &mut []).unwrap_err();
        assert_eq!(error.to_string(), "it has no Installation `default` to put the pod ranges in");
    }
}
