//! Flags that the rest of the cluster depends on, and what to do instead of setting them.

use crate::Component::{self, ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler};

const KUBERNETES: &[Component] = &[ApiServer, ControllerManager, Scheduler, Kubelet, KubeProxy];
const FIXED: &str = "remove it: other parts of the cluster rely on its value";

/// Components, their flags (a final `*` stands for any ending) and the advice.
const RESERVED: &[(&[Component], &[&str], &str)] = &[
    (KUBERNETES, &["feature-gates"], "use `featureGates`"),
    (KUBERNETES, &["emulated-version"], "use `spec.upgrade.trial`"),
    (KUBERNETES, &["secure-port", "kubeconfig"], FIXED),
    (&[Scheduler, Kubelet, KubeProxy, Containerd], &["config"], "use `config`, which is merged into skeg's file"),
    (&[Kubelet, KubeProxy], &["hostname-override"], "use the host's `name`"),
    (&[ApiServer, ControllerManager], &["service-cluster-ip-range"], "use `spec.network.services`"),
    (&[ControllerManager, KubeProxy], &["cluster-cidr"], "use `spec.network.pods`"),
    (
        &[ControllerManager],
        &["allocate-node-cidrs", "node-cidr-mask-size*"],
        "use `spec.network.pods`, which skeg divides among the nodes",
    ),
    (
        &[ApiServer],
        &["etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"],
        "use `spec.controlPlane.externalEtcd`",
    ),
    (&[ApiServer], &["advertise-address", "bind-address"], "use the host's `nodeAddresses`"),
    (
        &[ApiServer],
        &["tls-cert-file", "tls-private-key-file"],
        "use `spec.controlPlane.certificateNames`, or the flag `tls-sni-cert-key`",
    ),
    (&[ApiServer], &["client-ca-file", "encryption-provider-config"], FIXED),
    (&[Kubelet], &["node-ip"], "use the host's `nodeAddresses`"),
    (&[Kubelet], &["node-labels"], "use the pool's `labels`"),
    (&[Kubelet], &["register-with-taints"], "use the pool's `taints`"),
    (&[Kubelet], &["cluster-domain"], "use `spec.network.dnsDomain`"),
    (&[Kubelet], &["root-dir"], FIXED),
    (&[Containerd], &["address"], FIXED),
    (&[Etcd], &["name"], "use the host's `name`"),
    (&[Etcd], &["config-file"], "use `flags`: etcd ignores them all once it has a file"),
    (
        &[Etcd],
        &["initial-cluster*", "force-new-cluster"],
        "use the control plane's `hosts` or `replicas`; skeg keeps the members",
    ),
    (
        &[Etcd],
        &["initial-advertise-peer-urls", "advertise-client-urls", "listen-peer-urls", "listen-client-urls"],
        "use the host's `nodeAddresses`",
    ),
    (&[Etcd], &["data-dir", "wal-dir"], "mount the disk at /var/lib/etcd"),
];

/// The advice for a flag that may not be set.
pub fn advice(component: Component, flag: &str) -> Option<&'static str> {
    // Kubernetes reads `_` in a flag's name as `-`.
    let flag = flag.replace('_', "-");
    let is_flag = |pattern: &&str| pattern.strip_suffix('*').map_or(*pattern == flag, |start| flag.starts_with(start));
    let rule =
        RESERVED.iter().find(|(components, flags, _)| components.contains(&component) && flags.iter().any(is_flag));
    rule.map(|&(_, _, advice)| advice)
}
