//! Settings that several tools have, each put into a spec in one way.

pub mod addons;
pub mod arguments;
pub mod components;
pub mod containerd;
pub mod hosts;
pub mod registries;

use ipnet::IpNet;
use skeg_spec::foreign::{quoted, split_port};
use skeg_spec::{DEFAULT_VERSION, OLDEST_MINOR, Span, VersionRequest};

use crate::draft::{Out, map};
use crate::source::Node;

pub const API_PORT: &str = "the API is on port 6443 of every control plane";
pub const OWN_CERTIFICATES: &str =
    "skeg makes the cluster's keys and certificates; `skeg adopt` keeps those of a running one";
pub const OWN_VERSIONS: &str = "skeg chooses the programs and images that go with the Kubernetes version";
pub const HOST_SETUP: &str = "skeg leaves the hosts' system as it is; set this up beforehand";
pub const ONLY_CONTAINERD: &str = "skeg's nodes run containerd";
pub const ETCD_DATA: &str = "etcd's data is in /var/lib/etcd; mount the disk there";
pub const BACKUPS: &str = "skeg encrypts its backups, so `spec.backups` needs your age key first";
pub const NODE_RANGES: &str = "each node gets a /24 of the IPv4 pod range, and a /64 or /120 of the IPv6 one";

/// `text` is the version in `source`, with whatever follows its numbers.
pub fn version(spec: &mut Out, source: &Node, text: &str) {
    let numbers = text.strip_prefix("stable-").unwrap_or(text).split(['+', '-', '_']).next().unwrap_or_default();
    if ["-alpha", "-beta", "-rc"].iter().any(|stage| text.contains(stage)) {
        source.remark("skeg runs releases only, so this is taken for the release that it led to");
    }
    match numbers.parse::<VersionRequest>() {
        Ok(version) if version.minor >= OLDEST_MINOR => spec.set("version", Out::of(source, version.to_string())),
        _ if ["1", "stable", "latest"].contains(&numbers) => source.take(),
        // k0s counted its own releases before it followed Kubernetes.
        parsed if parsed.is_ok() || numbers.trim_start_matches('v').starts_with("0.") => source.leave(format!(
            "{} is too old: skeg runs Kubernetes 1.{OLDEST_MINOR} and later, so the cluster gets {DEFAULT_VERSION}; check that its flags and gates still exist",
            quoted(text)
        )),
        _ => source.leave(format!("{} names no Kubernetes release, so the cluster gets {DEFAULT_VERSION}", quoted(text))),
    }
}

/// Ranges with commas between them, or else the tool's `default`.
pub fn ranges(source: &Node, default: &str) -> Out {
    // Other tools take any address of a range for the range.
    let range = |text: &str| text.parse::<IpNet>().map_or_else(|_| text.into(), |range| range.trunc().to_string());
    let parts = source.read().unwrap_or(default).split(',').map(str::trim).filter(|part| !part.is_empty());
    parts.map(|part| Out::of(source, range(part))).collect()
}

/// `HOST[:PORT]`, without the usual port.
pub fn endpoint(source: &Node, host: &str, port: Option<u64>) -> Out {
    let bracketed = if host.contains(':') { format!("[{host}]") } else { host.into() };
    match port.filter(|port| ![0, 6443].contains(port)) {
        Some(port) => {
            source.remark(format!("what answers there on port {port} must forward to 6443 on the control planes"));
            Out::of(source, format!("{bracketed}:{port}"))
        }
        None if host.contains(':') => Out::of(source, format!("{bracketed}:6443")),
        None => Out::of(source, host),
    }
}

pub fn endpoint_with_port(source: &Node) -> Out {
    match source.read().and_then(split_port) {
        Some((host, port)) => endpoint(source, host, port.map(u64::from)),
        None => source.into(),
    }
}

pub fn certificate_names(spec: &mut Out, names: &Node) {
    names.items().iter().for_each(|name| spec.at("controlPlane.certificateNames").push(name));
}

pub fn dns_domain(spec: &mut Out, source: &Node) {
    let domain = source.text().map(|domain| domain.trim_end_matches('.')).filter(|domain| *domain != "cluster.local");
    spec.set("network.dnsDomain", domain.map(|domain| Out::of(source, domain)));
}

/// A length of time, unless it is skeg's `default`.
pub fn span(source: &Node, default: Span) -> Out {
    match source.text().map(str::parse::<Span>) {
        Some(Ok(span)) if span == default => Out::default(),
        Some(Ok(Span(time))) if time.as_secs() % 86400 == 0 => Out::of(source, format!("{}d", time.as_secs() / 86400)),
        Some(Ok(span)) => Out::of(source, span.to_string().replace(' ', "")),
        _ => source.into(),
    }
}

pub fn certificate_lifetime(spec: &mut Out, source: &Node) {
    spec.set("certificates.lifetime", span(source, Span::seconds(365 * 86400)));
}

/// `files` are the fields of `etcd` with its CA, and the client's certificate and key.
pub fn external_etcd(spec: &mut Out, etcd: &Node, files: [&str; 3]) {
    let endpoints: Out = etcd.get("endpoints").items().iter().collect();
    let [ca, certificate, key] = files.map(|field| Out::from(etcd.get(field)));
    if endpoints.is_nothing() {
    } else if ca.is_nothing() || certificate.is_nothing() || key.is_nothing() {
        etcd.leave(
            "skeg reaches an outside etcd only with a CA, a certificate and a key, so the cluster gets one of its own",
        );
    } else {
        ca.remark("skeg reads this file, the certificate and the key on the machine where it runs, not on the hosts");
        let settings = map! {"endpoints": endpoints, "caFile": ca, "certFile": certificate, "keyFile": key};
        spec.set("controlPlane.externalEtcd", Out::of(etcd, settings));
    }
}

/// `name` is the tool's word for the network plug-in.
pub fn plugin(spec: &mut Out, source: &Node, name: &str) {
    match name {
        "flannel" | "calico" | "cilium" => spec.set("network.plugin", Out::of(source, name)),
        "none" | "custom" | "other" => no_plugin(spec, source),
        _ => source.omit(format!("skeg does not bring {}, so the cluster gets the built-in pod network", quoted(name))),
    }
}

pub fn no_plugin(spec: &mut Out, source: &Node) {
    spec.set("network.plugin", Out::of(source, "none"));
}

pub fn no_kube_proxy(spec: &mut Out, source: &Node) {
    spec.set("network.kubeProxy", Out::of(source, false));
    if spec.get("network.plugin").is_none() {
        source.remark("the built-in pod network needs kube-proxy, so there is none; `plugin: cilium` replaces both");
        no_plugin(spec, source);
    }
}

pub fn image_repository(spec: &mut Out, source: &Node, repository: &str) {
    if ["registry.k8s.io", "k8s.gcr.io"].contains(&repository) {
        return source.take();
    }
    source.remark("skeg keeps each image's path below it, as in `coredns/coredns`, and looks there for add-ons too");
    spec.set("artifacts.imageRepository", Out::of(source, repository.trim_end_matches('/')));
}

pub fn labels(pool: &mut Out, labels: &Node) {
    for (key, value) in labels.entries().iter().filter(|(_, value)| !value.is_secret()) {
        pool.at("labels").key(key).merge(Out::of(value, value.read().unwrap_or_default()));
    }
}

/// `KEY=VALUE,...`
pub fn label_list(pool: &mut Out, source: &Node, text: &str) {
    for label in text.split(',').map(str::trim).filter(|label| !label.is_empty()) {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        pool.at("labels").key(key).merge(Out::of(source, value));
    }
}

/// `KEY[=VALUE]:EFFECT,...`
pub fn taint_list(pool: &mut Out, source: &Node, text: &str) {
    for taint in text.split(',').map(str::trim).filter(|taint| !taint.is_empty()) {
        let (label, effect) = taint.rsplit_once(':').unwrap_or((taint, ""));
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        let value = Some(value).filter(|value| !value.is_empty());
        pool.at("taints").push(Out::of(source, map! {"key": key, "value": value, "effect": effect}));
    }
}
