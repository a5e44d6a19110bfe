//! The API server, the controller manager and the scheduler.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use serde_json::json;
use skeg_pki::{Issuer, Usage};
use skeg_protocol::agent::API_SERVER_NOTICE;
use skeg_protocol::{Probe, Service, paths, ports};
use skeg_spec::nth_address;

use crate::builder::{Builder, Subject, joined, pki};
use crate::kubelet::VOLUME_PLUGINS;

/// The group of the kubeconfigs that skeg gives out. Unlike `system:masters`, its rights can be taken away.
pub const ADMIN_GROUP: &str = "skeg:admins";
pub(crate) const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
const SERVING: [&str; 2] = ["tls-cert-file", "tls-private-key-file"];

pub(crate) fn api_server(mut service: Builder) -> Result<Service> {
    let (network, address) = (&service.cluster.spec.network, service.target.member.address());
    service.flag("advertise-address", address);
    service.flag("bind-address", address);
    service.flag("secure-port", ports::API_SERVER);
    service.flag("allow-privileged", true);
    service.flag("service-cluster-ip-range", joined(network.service_ranges()));
    service.flag("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname");
    // Time for every balancer to see it unready, and then for its watches to end rather than hold it up.
    service.flag("shutdown-delay-duration", format!("{}s", API_SERVER_NOTICE.as_secs()));
    service.flag("shutdown-watch-termination-grace-period", "1s");
    service.flag("authorization-mode", "Node,RBAC");
    credentials(&mut service);
    storage(&mut service)?;
    crate::security::secure(&mut service)?;
    common_flags(&mut service);
    let flags = &mut service.flags;
    if flags.contains_key("authorization-config") {
        flags.remove("authorization-mode");
    }
    // Enabling a further plug-in must not lift the limits on kubelets.
    if !flags.get("disable-admission-plugins").is_some_and(|plugins| plugins.contains("NodeRestriction")) {
        let given = flags.remove("enable-admission-plugins").unwrap_or_default();
        let plugins: BTreeSet<_> =
            given.split(',').filter(|name| !name.is_empty()).chain(["NodeRestriction"]).collect();
        flags.insert("enable-admission-plugins".into(), joined(plugins));
    }
    let health = format!("https://{}/readyz", SocketAddr::new(address, ports::API_SERVER));
    service.finish(&["kube-apiserver"], Probe::Http(health))
}

fn credentials(service: &mut Builder) {
    let (keys, domain) = (service.cluster.keys, &service.cluster.spec.network.dns_domain);
    let user = |name| Subject::user(name, None);
    service.certificate_flags(SERVING, &pki("apiserver"), user("kube-apiserver"), Usage::Server, api_names(service));
    service.flag("client-ca-file", paths::CA);
    service.flag("kubelet-certificate-authority", paths::CA);
    let (flags, stem) = (["kubelet-client-certificate", "kubelet-client-key"], pki("apiserver-kubelet-client"));
    service.certificate_flags(flags, &stem, user(KUBELET_CLIENT), Usage::Client, Vec::new());
    service.kubeconfig("admin", paths::ADMIN_STEM, Subject::user("skeg", Some("system:masters")));

    let front_proxy = Subject { issuer: Issuer::FrontProxy, name: FRONT_PROXY_CLIENT, group: None };
    let flags = ["proxy-client-cert-file", "proxy-client-key-file"];
    service.certificate_flags(flags, &pki(FRONT_PROXY_CLIENT), front_proxy, Usage::Client, Vec::new());
    service.authority_key(Issuer::FrontProxy);
    let trust = service.trust(Issuer::FrontProxy);
    service.flag("requestheader-client-ca-file", trust);
    service.flag("requestheader-allowed-names", FRONT_PROXY_CLIENT);
    service.flag("requestheader-username-headers", "X-Remote-User");
    service.flag("requestheader-group-headers", "X-Remote-Group");
    service.flag("requestheader-extra-headers-prefix", "X-Remote-Extra-");

    let public: String = keys.service_account.iter().map(|key| key.public.as_str()).collect();
    let (public, private) = (service.public_file(&pki("sa.pub"), public), signing_key(service));
    service.flag("service-account-key-file", public);
    service.flag("service-account-signing-key-file", private);
    service.flag("service-account-issuer", format!("https://kubernetes.default.svc.{domain}"));
}

fn signing_key(service: &mut Builder) -> String {
    service.private_file(&pki("sa.key"), service.cluster.keys.service_account[0].private.clone())
}

fn api_names(service: &Builder) -> Vec<String> {
    let (cluster, spec) = (service.cluster, service.cluster.spec);
    let fixed = ["localhost", "127.0.0.1", "::1", "kubernetes", "kubernetes.default", "kubernetes.default.svc"];
    let service_addresses = spec.network.service_ranges().into_iter().map(|range| nth_address(range, 1));
    let names: BTreeSet<_> = (fixed.map(String::from).into_iter())
        .chain([format!("kubernetes.default.svc.{}", spec.network.dns_domain)])
        .chain(service_addresses.chain(cluster.virtual_ip).map(|address| address.to_string()))
        .chain(spec.control_plane.endpoint_parts().map(|(host, _)| host))
        .chain(spec.control_plane.certificate_names.iter().chain(cluster.api_names).cloned())
        .chain(spec.provider.maker().into_iter().flat_map(|_| service.own_names()))
        .collect();
    names.into_iter().collect()
}

fn storage(service: &mut Builder) -> Result<()> {
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": service.cluster.keys.encryption_rules()?,
    });
    let encryption = service.private_file(&pki("encryption.json"), format!("{encryption:#}\n"));
    service.flag("encryption-provider-config", encryption);

    if let Some(etcd) = &service.cluster.spec.control_plane.external_etcd {
        service.flag("etcd-servers", joined(&etcd.endpoints));
        let files = [
            ("cafile", "ca.crt", &etcd.ca_file),
            ("certfile", "client.crt", &etcd.cert_file),
            ("keyfile", "client.key", &etcd.key_file),
        ];
        for (flag, name, from) in files {
            let path = service.private_file(&pki(&format!("external-etcd/{name}")), service.input(from)?);
            service.flag(&format!("etcd-{flag}"), path);
        }
        return Ok(());
    }
    let etcd = SocketAddr::from((Ipv4Addr::LOCALHOST, ports::ETCD_CLIENT));
    service.needs.push(Probe::Tcp(etcd));
    service.flag("etcd-servers", format!("https://{etcd}"));
    service.flag("etcd-cafile", paths::ETCD_CA);
    let subject = Subject { issuer: Issuer::Etcd, name: "kube-apiserver-etcd-client", group: None };
    let (flags, stem) = (["etcd-certfile", "etcd-keyfile"], pki("apiserver-etcd-client"));
    service.certificate_flags(flags, &stem, subject, Usage::Client, Vec::new());
    Ok(())
}

pub(crate) fn controller_manager(mut service: Builder) -> Result<Service> {
    let (kubeconfig, health) = controller(&mut service, "controller-manager", ports::CONTROLLER_MANAGER);
    service.flag("kubeconfig", kubeconfig);
    service.flag("use-service-account-credentials", true);
    // The default of 20 requests a second is most of the time that it takes to start.
    service.flag("kube-api-qps", 200);
    service.flag("kube-api-burst", 400);
    service.flag("root-ca-file", paths::CA);
    service.flag("flex-volume-plugin-dir", VOLUME_PLUGINS);
    let token_key = signing_key(&mut service);
    service.flag("service-account-private-key-file", token_key);
    // It accepts a single certificate here, and `ca.crt` holds two during a rotation.
    let signer = service.cluster.keys.signer(Issuer::Cluster).certificate.clone();
    let (signer, key) = (service.public_file(&pki("ca-signer.crt"), signer), service.authority_key(Issuer::Cluster));
    service.flag("cluster-signing-cert-file", signer);
    service.flag("cluster-signing-key-file", key);
    common_flags(&mut service);
    service.finish(&["kube-controller-manager"], health)
}

pub(crate) fn scheduler(mut service: Builder) -> Result<Service> {
    let (kubeconfig, health) = controller(&mut service, "scheduler", ports::SCHEDULER);
    let config = service.overridden(json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "enableProfiling": false,
    }));
    let config = service.private_file(&format!("{}/scheduler-config.json", paths::KUBERNETES), format!("{config:#}\n"));
    service.flag("config", config);
    common_flags(&mut service);
    service.finish(&["kube-scheduler"], health)
}

/// What the two leader-elected components share. Returns the kubeconfig and the health probe.
fn controller(service: &mut Builder, name: &str, port: u16) -> (String, Probe) {
    let user = format!("system:kube-{name}");
    let kubeconfig = service.kubeconfig(name, &pki(&format!("{name}-client")), Subject::user(&user, None));
    let names = [service.own_names(), vec!["localhost".into(), "127.0.0.1".into()]].concat();
    service.certificate_flags(SERVING, &pki(name), Subject::user(&format!("kube-{name}"), None), Usage::Server, names);
    service.flag("bind-address", Ipv4Addr::LOCALHOST);
    service.flag("authentication-kubeconfig", &kubeconfig);
    service.flag("authorization-kubeconfig", &kubeconfig);
    // It has the CA on disk, so it need not wait for the API server to publish it.
    service.flag("authentication-skip-lookup", true);
    service.flag("client-ca-file", paths::CA);
    service.needs_api();
    (kubeconfig, Probe::Http(format!("https://127.0.0.1:{port}/healthz")))
}

fn common_flags(service: &mut Builder) {
    service.flag("profiling", false);
    let gates = service.feature_gates();
    if !gates.is_empty() {
        service.flag("feature-gates", joined(gates.iter().map(|(gate, on)| format!("{gate}={on}"))));
    }
    if let Some(minor) = service.target.emulates {
        service.flag("emulated-version", format!("1.{minor}"));
    }
    service.apply_flag_overrides();
}
