//! A ClusterConfiguration, or a patch of one.

use skeg_spec::Component::{self, ApiServer, ControllerManager, Etcd, Scheduler};

use crate::draft::Out;
use crate::settings::arguments::arguments;
use crate::settings::components::flags;
use crate::settings::{self, OWN_CERTIFICATES, OWN_VERSIONS};
use crate::source::Node;

/// Each flag is held against each of these.
pub const MOST_VOLUMES: usize = 100;

pub fn cluster_configuration(spec: &mut Out, source: &Node) {
    let version = source.get("kubernetesVersion");
    version.read().into_iter().for_each(|text| settings::version(spec, &version, text));
    spec.set("controlPlane.endpoint", settings::endpoint_with_port(&source.get("controlPlaneEndpoint")));
    settings::certificate_names(spec, &source.get("apiServer.certSANs"));
    spec.set("network.pods", settings::ranges(&source.get("networking.podSubnet"), ""));
    spec.set("network.services", settings::ranges(&source.get("networking.serviceSubnet"), ""));
    settings::dns_domain(spec, &source.get("networking.dnsDomain"));
    let repository = source.get("imageRepository");
    repository.read().into_iter().for_each(|text| settings::image_repository(spec, &repository, text));

    for (key, which) in [("apiServer", ApiServer), ("controllerManager", ControllerManager), ("scheduler", Scheduler)] {
        component(spec, key, which, &source.get(key));
    }
    component(spec, "etcd", Etcd, &source.get("etcd.local"));
    settings::external_etcd(spec, &source.get("etcd.external"), ["caFile", "certFile", "keyFile"]);
    source.get("etcd.local.dataDir").leave_unless(&["/var/lib/etcd"], settings::ETCD_DATA);
    source.leave_all("etcd.local.serverCertSANs etcd.local.peerCertSANs", "etcd's certificates name their own node");
    source.leave_all("etcd.local.imageRepository etcd.local.imageTag dns.imageRepository dns.imageTag", OWN_VERSIONS);

    if source.get("proxy.disabled").is_true() {
        settings::no_kube_proxy(spec, &source.get("proxy.disabled"));
    }
    source.get("dns.disabled").leave_unless(&["false"], "skeg always runs CoreDNS");
    source.get("dns.type").leave_unless(&["CoreDNS"], "skeg always runs CoreDNS");
    settings::certificate_lifetime(spec, &source.get("certificateValidityPeriod"));
    source
        .get("caCertificateValidityPeriod")
        .leave_unless(&["87600h", "87600h0m0s"], "skeg's authorities last ten years");
    source.get("certificatesDir").leave_unless(&["/etc/kubernetes/pki"], OWN_CERTIFICATES);
    source.get("encryptionAlgorithm").leave_unless(&["ECDSA-P256"], "the keys that skeg makes are ECDSA P-256");
    source.get("featureGates").leave("these gates are kubeadm's own");
    source.get("apiServer.timeoutForControlPlane").leave(super::node::TIMEOUTS);
}

fn component(spec: &mut Out, key: &str, component: Component, source: &Node) {
    let volumes = source.get("extraVolumes");
    volumes.leave("skeg's components are services of the node and see its files; flags name them by their paths there");
    let paths =
        |volume: &Node| Some((volume.get("mountPath").read()?.to_owned(), volume.get("hostPath").read()?.to_owned()));
    let moves: Vec<_> = volumes.items().iter().take(MOST_VOLUMES).filter_map(paths).collect();
    let mut arguments = arguments(&source.get("extraArgs"));
    for argument in &mut arguments {
        if let Some(path) = moved(&argument.value, &moves) {
            argument.value = path;
        }
    }
    flags(spec, component, arguments);
    for variable in source.get("extraEnvs").items() {
        let (name, value) = (variable.get("name"), variable.get("value"));
        match name.read().filter(|_| !value.is_null()) {
            Some(name) => spec.at("components").key(key).key("env").key(name).merge(&value),
            None => variable.leave("a service has no pod to take a value from"),
        }
        name.take();
    }
}

/// Where `path` is on the outside, given pairs of inner and outer paths.
pub fn moved(path: &str, mounts: &[(String, String)]) -> Option<String> {
    let within = |(inner, outer): &(String, String)| {
        let rest =
            path.strip_prefix(inner.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some((inner.len(), format!("{}{rest}", outer.trim_end_matches('/'))))
    };
    mounts.iter().filter(|_| path.starts_with('/')).filter_map(within).max().map(|(_, path)| path)
}
