//! The kubelet and kube-proxy.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_pki::Usage;
use skeg_protocol::{Facts, Probe, Service, paths, ports};

use crate::builder::{Builder, Subject, balancer, joined, pki};

/// The default is under `/usr`, which may be read-only.
pub(crate) const VOLUME_PLUGINS: &str = "/var/lib/kubelet/volume-plugins";
pub(crate) const KUBE_PROXY_GROUP: &str = "skeg:kube-proxies";
const LARGE_DISK: u64 = 100 << 30;

pub(crate) fn kubelet(mut service: Builder) -> Result<Service> {
    let (network, member, facts) = (&service.cluster.spec.network, service.target.member, service.target.facts);
    let user = format!("system:node:{}", member.name);
    let subject = || Subject::user(&user, Some("system:nodes"));
    let stem = |name| format!("{}/pki/{name}", paths::KUBELET_DATA);
    let kubeconfig = service.kubeconfig("kubelet", &stem("kubelet-client"), subject());
    let (certificate, key) = service.certificate(&stem("kubelet"), subject(), Usage::Server, service.own_names());
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": paths::CA}},
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": certificate,
        "tlsPrivateKeyFile": key,
        "cgroupDriver": if facts.systemd { "systemd" } else { "cgroupfs" },
        "containerRuntimeEndpoint": format!("unix://{}", paths::CONTAINERD_SOCKET),
        "clusterDNS": [network.dns_address()],
        "clusterDomain": network.dns_domain,
        "resolvConf": facts.resolv_conf,
        "volumePluginDir": VOLUME_PLUGINS,
        "failSwapOn": false,
        "failCgroupV1": false,
        "featureGates": service.feature_gates(),
    });
    json_patch::merge(&mut config, &disk_thresholds(facts));
    let config = service.overridden(config);
    let config = service.private_file(&format!("{}/config.yaml", paths::KUBELET_DATA), format!("{config:#}\n"));
    service.flag("config", config);
    service.flag("kubeconfig", kubeconfig);
    service.flag("hostname-override", &member.name);
    service.flag("node-ip", joined(member.bare_addresses()));
    service.apply_flag_overrides();
    if let Some(&kubectl) = service.programs.get(1) {
        service.link(paths::BIN, kubectl, "kubectl");
    }
    service.needs.push(Probe::UnixSocket(paths::CONTAINERD_SOCKET.into()));
    // Its rights come from the Node authorizer, so it need not wait until a new API server has written its roles.
    service.needs.push(Probe::AnyHttp(format!("{}/version", balancer())));
    service.finish(&["kubelet"], Probe::Http(format!("http://127.0.0.1:{}/healthz", ports::KUBELET_HEALTH)))
}

/// The kubelet's defaults are shares of the disk, which on a large one evict with plenty left.
fn disk_thresholds(facts: &Facts) -> Value {
    let eviction =
        |free: &str| json!({"memory.available": "100Mi", "nodefs.available": free, "imagefs.available": free});
    match facts {
        // A local node shares a disk whose use it cannot lower.
        Facts { systemd: false, .. } => json!({"evictionHard": eviction("0%"), "imageGCHighThresholdPercent": 100}),
        Facts { disk_bytes: LARGE_DISK.., .. } => {
            let mut thresholds = eviction("5Gi");
            thresholds["nodefs.inodesFree"] = "5%".into();
            json!({"evictionHard": thresholds})
        }
        _ => json!({}),
    }
}

pub(crate) fn kube_proxy(mut service: Builder) -> Result<Service> {
    let (member, facts) = (service.target.member, service.target.facts);
    let user = format!("skeg:kube-proxy:{}", member.name);
    let kubeconfig = service.kubeconfig("kube-proxy", &pki("kube-proxy"), Subject::user(&user, Some(KUBE_PROXY_GROUP)));
    let mut config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "hostnameOverride": member.name,
        "clusterCIDR": joined(service.cluster.spec.network.pod_ranges()),
        "mode": "nftables",
        // This mode writes only what changed, so the default second between writes buys nothing.
        "nftables": {"minSyncPeriod": "50ms"},
        "featureGates": service.feature_gates(),
    });
    if facts.shared_kernel {
        // The size of the connection table is the real machine's to choose.
        config["conntrack"] = json!({"maxPerCore": 0});
    }
    let config = service.overridden(config);
    let config =
        service.private_file(&format!("{}/kube-proxy-config.json", paths::KUBERNETES), format!("{config:#}\n"));
    service.flag("config", config);
    service.apply_flag_overrides();
    service.needs_api();
    service.finish(&["kube-proxy"], Probe::Http(format!("http://127.0.0.1:{}/livez", ports::KUBE_PROXY_HEALTH)))
}
