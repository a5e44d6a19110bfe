//! The configuration files of kubeadm, the kubelet and kube-proxy, as parts of a cluster file.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use skeg_protocol::{Facts, paths};
use skeg_spec::{Network, Overrides, Spec};

use super::Findings;
use super::containerd::take;
use super::flags::Flags;

/// skeg issues the certificates, and the Node keeps what it was registered with.
const NOT_NEEDED: [&str; 6] = [
    "rotateCertificates",
    "serverTLSBootstrap",
    "tlsCertFile",
    "tlsPrivateKeyFile",
    "providerID",
    "registerWithTaints",
];

/// What `skeg import` makes of one document. A running cluster may lose nothing, so what it leaves out is a problem.
pub fn import(name: &str, document: &Value, findings: &mut Findings) -> Result<Spec> {
    let file = skeg_import::File { name: name.into(), text: document.to_string() };
    let (spec, notes) = skeg_import::kubeadm_spec(&[file]).map_err(|invalid| anyhow!("{invalid}"))?;
    for note in notes.omitted {
        findings.problem(format!("`{}` of {name} would be lost: {}", note.field, note.reason));
    }
    Ok(spec)
}

/// The cgroup driver, and the overrides that the configuration file makes for.
pub fn kubelet(
    mut config: Value,
    flags: &Flags,
    facts: &Facts,
    network: &Network,
    findings: &mut Findings,
) -> Result<(String, Overrides)> {
    let mut given = |flag: &str, field: &str| {
        let in_file = take(&mut config, field).as_str().filter(|text| !text.is_empty()).map(String::from);
        flags.get(flag).cloned().or(in_file)
    };
    let driver = given("cgroup-driver", "/cgroupDriver").unwrap_or("cgroupfs".into());
    let socket = given("container-runtime-endpoint", "/containerRuntimeEndpoint");
    if socket.is_some_and(|socket| !socket.ends_with(paths::CONTAINERD_SOCKET)) {
        findings.problem(format!("the kubelet does not use containerd's socket {}", paths::CONTAINERD_SOCKET));
    }
    config["cgroupDriver"] = driver.as_str().into();
    NOT_NEEDED.iter().for_each(|field| drop(take(&mut config, &format!("/{field}"))));

    // An imported file leaves these to skeg, but the running pods were made with them.
    let of_the_node = [
        ("cgroupDriver", json!("systemd")),
        ("cgroupRoot", json!("")),
        ("clusterDNS", json!([network.dns_address()])),
        ("clusterDomain", json!(network.dns_domain)),
        ("resolvConf", json!(facts.resolv_conf)),
        ("staticPodPath", json!("")),
    ];
    let edited = of_the_node.into_iter().filter_map(|(field, skegs)| {
        let theirs = take(&mut config, &format!("/{field}"));
        (!theirs.is_null() && theirs != skegs).then(|| (field.to_owned(), theirs))
    });
    let edited: Vec<_> = edited.collect();
    let mut overrides = import("the kubelet's configuration", &config, findings)?.components.kubelet;
    overrides.config.extend(edited);
    Ok((driver, overrides))
}

pub fn kube_proxy(mut config: Value, network: &Network, findings: &mut Findings) -> Result<Overrides> {
    // Each mode leaves the rules of another in place, so the mode must stay.
    if config["mode"].as_str().is_none_or(str::is_empty) {
        config["mode"] = "iptables".into();
    }
    ["/clientConnection/kubeconfig", "/hostnameOverride"].iter().for_each(|field| drop(take(&mut config, field)));
    let ranges = take(&mut config, "/clusterCIDR").as_str().unwrap_or_default().to_owned();
    let mut overrides = import("kube-proxy's configuration", &config, findings)?.components.kube_proxy;
    if !ranges.split(',').eq(network.pod_ranges().iter().map(ToString::to_string)) {
        overrides.config.insert("clusterCIDR".into(), ranges.into());
    }
    Ok(overrides)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_keeps_what_its_pods_were_made_with() {
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "clusterDNS": ["169.254.20.10"], "clusterDomain": "cluster.local", "rotateCertificates": true,
            "syncFrequency": "0s", "serializeImagePulls": false, "providerID": "only-this-node",
        });
        let mut findings = Findings::default();
        let (driver, overrides) =
            kubelet(config, &Flags::new(), &Facts::default(), &Network::default(), &mut findings).unwrap();
        let kept = json!({"cgroupDriver": "cgroupfs", "clusterDNS": ["169.254.20.10"], "serializeImagePulls": false});
        assert_eq!((&*driver, json!(overrides.config), findings.problems), ("cgroupfs", kept, vec![]));
    }

    #[test]
    fn a_cluster_needs_no_endpoint_and_a_range_that_skeg_cannot_have_is_never_replaced_in_silence() {
        let read = |pods| {
            let configuration = json!({
                "apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration",
                "controlPlaneEndpoint": null, "certificateValidityPeriod": null,
                "networking": {"podSubnet": pods, "serviceSubnet": "10.96.0.0/16,fd02::/112", "dnsDomain": "a.test"},
            });
            let mut findings = Findings::default();
            import("it", &configuration, &mut findings).ok().filter(|_| findings.problems.is_empty())
        };
        let spec = read("10.8.0.0/16,fd01::/56").unwrap();
        assert_eq!(
            (spec.network.pods.len(), &*spec.network.dns_domain, spec.control_plane.endpoint),
            (2, "a.test", None)
        );
        assert!(read("10.8.0.0/28,fd01::/56").is_none());
    }

    #[test]
    fn kube_proxy_with_no_mode_stays_with_iptables() {
        let config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
            "mode": "", "clusterCIDR": "10.244.0.0/16", "conntrack": {"maxPerCore": 0, "min": null},
        });
        let overrides = kube_proxy(config, &Network::default(), &mut Findings::default()).unwrap();
        assert_eq!(json!(overrides.config), json!({"mode": "iptables", "conntrack": {"maxPerCore": 0}}));
    }
}
