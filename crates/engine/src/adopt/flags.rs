//! Command lines, and which of their flags are somebody's own rather than kubeadm's.

use std::collections::BTreeMap;
use std::net::IpAddr;

use skeg_spec::Component::{self, ApiServer, Containerd, ControllerManager, Etcd, Kubelet, Scheduler};
use skeg_spec::Overrides;
use skeg_spec::foreign::reserved_flag;

use super::Findings;

pub type Flags = BTreeMap<String, String>;

/// What kubeadm writes, or skeg has in its place. A name alone stands for any value.
const STANDARD: [(Component, &str); 6] = [
    (
        Etcd,
        "name advertise-client-urls initial-cluster initial-cluster-state initial-cluster-token
        initial-advertise-peer-urls=https://HOST:2380 listen-peer-urls=https://HOST:2380
        listen-client-urls=https://127.0.0.1:2379,https://HOST:2379 listen-client-urls=https://[::1]:2379,https://HOST:2379
        listen-metrics-urls=http://127.0.0.1:2381 listen-metrics-urls=http://[::1]:2381 data-dir=/var/lib/etcd
        cert-file=PKI/etcd/server.crt key-file=PKI/etcd/server.key trusted-ca-file=PKI/etcd/ca.crt client-cert-auth=true
        peer-cert-file=PKI/etcd/peer.crt peer-key-file=PKI/etcd/peer.key peer-trusted-ca-file=PKI/etcd/ca.crt
        peer-client-cert-auth=true snapshot-count=10000 experimental-initial-corrupt-check=true
        feature-gates=InitialCorruptCheck=true experimental-watch-progress-notify-interval=5s
        watch-progress-notify-interval=5s",
    ),
    (
        ApiServer,
        "advertise-address bind-address=0.0.0.0 bind-address=:: bind-address=ADDRESS secure-port=6443
        allow-privileged=true authorization-mode=Node,RBAC enable-admission-plugins=NodeRestriction profiling=false
        enable-bootstrap-token-auth etcd-servers etcd-cafile etcd-certfile etcd-keyfile encryption-provider-config
        client-ca-file=PKI/ca.crt tls-cert-file=PKI/apiserver.crt tls-private-key-file=PKI/apiserver.key
        kubelet-client-certificate=PKI/apiserver-kubelet-client.crt kubelet-client-key=PKI/apiserver-kubelet-client.key
        kubelet-certificate-authority kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
        proxy-client-cert-file=PKI/front-proxy-client.crt proxy-client-key-file=PKI/front-proxy-client.key
        requestheader-allowed-names=front-proxy-client requestheader-client-ca-file=PKI/front-proxy-ca.crt
        requestheader-extra-headers-prefix=X-Remote-Extra- requestheader-group-headers=X-Remote-Group
        requestheader-username-headers=X-Remote-User service-account-issuer=https://kubernetes.default.svc.DOMAIN
        service-account-key-file service-account-signing-key-file service-cluster-ip-range",
    ),
    (
        ControllerManager,
        "kubeconfig authentication-kubeconfig authorization-kubeconfig bind-address=127.0.0.1 leader-elect=true
        allocate-node-cidrs cluster-cidr node-cidr-mask-size node-cidr-mask-size-ipv4 node-cidr-mask-size-ipv6
        service-cluster-ip-range cluster-name=kubernetes client-ca-file=PKI/ca.crt root-ca-file=PKI/ca.crt
        cluster-signing-cert-file=PKI/ca.crt cluster-signing-key-file=PKI/ca.key service-account-private-key-file
        requestheader-client-ca-file=PKI/front-proxy-ca.crt controllers=*,bootstrapsigner,tokencleaner
        use-service-account-credentials=true profiling=false",
    ),
    (
        Scheduler,
        "kubeconfig authentication-kubeconfig authorization-kubeconfig bind-address=127.0.0.1 leader-elect=true
        profiling=false",
    ),
    (
        Kubelet,
        "bootstrap-kubeconfig kubeconfig config container-runtime-endpoint pod-infra-container-image cgroup-driver
        hostname-override node-ip node-labels register-with-taints provider-id root-dir=/var/lib/kubelet
        cluster-domain=DOMAIN cert-dir rotate-certificates rotate-server-certificates tls-cert-file tls-private-key-file",
    ),
    (Containerd, "config c address=/run/containerd/containerd.sock"),
];

/// Reads `--name=value`, `--name value` and `--name`.
pub fn parse(component: Component, arguments: &[String], findings: &mut Findings) -> Flags {
    let (mut flags, mut words) = (Flags::new(), arguments.iter().peekable());
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            findings.problem(format!("{component} has an argument that is not a flag"));
            continue;
        }
        let bare = word.trim_start_matches('-');
        let apart = || (bare, words.next_if(|next| !next.starts_with('-')).map_or("true", String::as_str));
        let (name, value) = bare.split_once('=').unwrap_or_else(apart);
        let name = name.replace('_', "-");
        let value = match flags.get(&name) {
            Some(earlier) if name == "feature-gates" => format!("{earlier},{value}"),
            Some(earlier) if earlier != value => {
                findings.problem(format!("{component} has `--{name}` twice, and a cluster file gives a flag once"));
                continue;
            }
            _ => value.to_owned(),
        };
        flags.insert(name, value);
    }
    flags
}

/// The flags that somebody has added or changed on the node with this address.
pub fn edits(component: Component, flags: &Flags, address: IpAddr, domain: &str, findings: &mut Findings) -> Overrides {
    let host = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    let standard = STANDARD.iter().find(|(own, _)| *own == component).map_or("", |(_, standard)| standard);
    let standard = standard
        .replace("HOST", &host)
        .replace("ADDRESS", &address.to_string())
        .replace("PKI", skeg_protocol::paths::PKI)
        .replace("DOMAIN", domain);
    let mut overrides = Overrides::default();
    for (name, value) in flags {
        if standard.split_whitespace().any(|known| known == name || known == format!("{name}={value}")) {
            continue;
        }
        if name == "feature-gates" && component != Etcd {
            let gates = value.split(',').filter_map(|gate| gate.split_once('='));
            let is_on = |text: &str| ["1", "t", "true"].contains(&&*text.trim().to_lowercase());
            overrides.feature_gates.extend(gates.map(|(gate, on)| (gate.trim().to_owned(), is_on(on))));
        } else if reserved_flag(component, name).is_some() && (component, name.as_str()) != (Scheduler, "config") {
            findings.problem(format!("{component}'s `--{name}` is not as kubeadm sets it, and skeg could not keep it"));
        } else if (component, name.as_str(), value.as_str()) == (ApiServer, "anonymous-auth", "false") {
            findings.problem(
                "skeg asks for `/readyz` with no credentials; use `--authentication-config` to allow that alone",
            );
        } else {
            overrides.flags.insert(name.clone(), value.clone());
        }
    }
    overrides
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(component: Component, address: &str, line: &str) -> (serde_json::Value, Vec<String>) {
        let (mut findings, words) = (Findings::default(), line.split(' ').map(String::from).collect::<Vec<_>>());
        let flags = parse(component, &words, &mut findings);
        (json!(edits(component, &flags, address.parse().unwrap(), "cluster.local", &mut findings)), findings.problems)
    }

    #[test]
    fn only_what_differs_from_kubeadms_own_is_an_edit_however_it_is_written() {
        let line = "--kubeconfig=/k --max_pods 50 -v=2 --runonce --feature-gates=A=true --feature-gates B=False";
        let edits =
            json!({"flags": {"max-pods": "50", "runonce": "true", "v": "2"}, "featureGates": {"A": true, "B": false}});
        assert_eq!(read(Kubelet, "10.0.0.1", line), (edits, vec![]));
        let line = "--listen-peer-urls=https://[fd00::10]:2380 --snapshot-count=10000 --quota-backend-bytes=8";
        assert_eq!(read(Etcd, "fd00::10", line), (json!({"flags": {"quota-backend-bytes": "8"}}), vec![]));
    }

    #[test]
    fn what_a_cluster_file_cannot_say_is_a_problem_that_quotes_no_value() {
        let line =
            "--secure-port=7443 --service-account-issuer=one --service-account-issuer=two --anonymous-auth=false";
        let (_, problems) = read(ApiServer, "10.0.0.1", line);
        assert_eq!(problems.len(), 3, "{problems:?}");
        assert!(!problems.concat().contains("7443"));
        assert!(read(Etcd, "10.0.0.10", "--data-dir=/data/etcd").1[0].contains("`--data-dir`"));
    }
}
