//! Address families, routers, endpoints and an etcd that is not skeg's.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use skeg_artifacts::{Artifacts, Origin};
use skeg_pki::{Authority, Issuer, Profile, Usage};
use skeg_protocol::ProgramName;
use skeg_spec::{Arch, DEFAULT_VERSION, Source};

use super::{assert_downloads, assert_says, deploy, web_pod, web_service};
use crate::lab::{self, Cluster, Command, Hosts, Lab, Running, eventually};

/// Both ways, between pods and through a Service, in each of the cluster's families.
fn assert_traffic_flows(cluster: &Cluster, nodes: [&str; 2], families: usize) {
    let (one, two) = (web_pod("one", nodes[0]), web_pod("two", nodes[1]));
    deploy(cluster, &[one, two, web_service("one"), web_service("two")]);
    for (from, to) in [("one", "two"), ("two", "one")] {
        let template = "jsonpath={.items[*].status.podIPs[*].ip} {.items[*].spec.clusterIPs[*]}";
        let addresses = cluster.kubectl(&format!("get pod/{to} service/{to} --output")).arg(template).ok();
        assert_eq!(addresses.split_whitespace().count(), 2 * families, "{addresses}");
        addresses.split_whitespace().chain([to]).for_each(|address| assert_downloads(cluster, from, address));
    }
}

fn pod_mtu(cluster: &Cluster) -> String {
    cluster.kubectl("exec one -- cat /sys/class/net/eth0/mtu").ok()
}

#[test]
fn dual_stack_crosses_a_router_with_a_name_as_endpoint_and_an_outside_etcd() {
    lab::run(Hosts::count(2).routed(1), |lab| {
        lab.write("hosts", "127.0.0.1 localhost\n10.77.0.11 api.prod.test other.prod.test unknown.prod.test\n");
        lab.sh("mount --bind hosts /etc/hosts").ok();
        let (_etcd, external) = start_etcd(lab);
        let mut cluster = lab.ssh_cluster("prod", &[1], &[2]);
        cluster
            .set("network.pods", json!(["10.244.0.0/16", "fd01::/48"]))
            .set("controlPlane.virtualIP", Value::Null)
            .set("controlPlane.endpoint", "api.prod.test")
            .set("controlPlane.certificateNames", json!(["other.prod.test"]))
            .set("controlPlane.externalEtcd", external);
        assert_says(&cluster.apply().exits(0), &["https://api.prod.test:6443"]);
        cluster.kubectl("get nodes --server https://other.prod.test:6443").ok();
        assert_says(&cluster.kubectl("get nodes --server https://unknown.prod.test:6443").exits(1), &["x509"]);
        lab.host(1).sh("! test -e /var/lib/etcd && ! systemctl cat etcd").ok();

        assert_traffic_flows(&cluster, ["host1", "host2"], 2);
        assert_eq!(pod_mtu(&cluster), "1450");
        cluster.kubectl("exec one -- ping -c 1 -s 1422").arg(pod_address(&cluster, "two")).ok();

        // Its data is not on the host, so a blank control plane is only installed again.
        lab.host(1).wipe();
        cluster.apply().ok();
        cluster.kubectl("get service one").ok();
    });
}

fn pod_address(cluster: &Cluster, pod: &str) -> String {
    cluster.kubectl("get pod --output jsonpath={.status.podIP}").arg(pod).ok()
}

#[test]
fn hosts_with_only_ipv6_share_an_ipv6_virtual_ip() {
    lab::run(Hosts::count(2), |lab| {
        for host in lab.hosts() {
            host.sh("ip -4 address flush dev eth0; echo nameserver fd77::1 >/etc/resolv.conf").ok();
        }
        let mut cluster = lab.ssh_cluster("prod", &[1], &[2]);
        cluster
            .set("network.pods", json!(["fd01::/48"]))
            .set("controlPlane.hosts.0", lab.host(1).address6)
            .set("workers.0.hosts.0", lab.host(2).address6)
            .set("controlPlane.virtualIP", "fd77::100");
        assert_says(&cluster.apply().exits(0), &["https://[fd77::100]:6443"]);
        assert_traffic_flows(&cluster, ["host1", "host2"], 1);
        assert_eq!(pod_mtu(&cluster), "1500");
    });
}

#[test]
fn an_endpoint_that_came_back_while_kube_proxy_was_down_gets_its_traffic() {
    lab::run(Hosts::count(1), |lab| {
        lab.ssh_cluster("prod", &[1], &[]).apply().ok();
        let host = lab.host(1);
        // As kube-proxy leaves the chains of a Service that has just lost its endpoint.
        let lose = "nft list table ip kube-proxy | sed -n 's|^\\s*chain \\(.*-default/kubernetes/.*\\) {|\\1|p' |
            while read -r chain; do nft flush chain ip kube-proxy $chain; done";
        let has_rule = || host.sh("nft list table ip kube-proxy").prints("dnat to 10.77.0.11:6444");
        eventually("the rule", has_rule);
        host.sh(&format!("systemctl stop kube-proxy; {lose}")).ok();
        assert!(!has_rule());
        host.sh("systemctl start kube-proxy").ok();
        eventually("the rule to come back", has_rule);
    });
}

/// Runs on the workstation. Also returns the file's `externalEtcd`.
fn start_etcd(lab: &Lab) -> (Running, Value) {
    skeg_pki::install_tls_provider();
    let authority = Authority::generate("outside").unwrap();
    let profile = Profile {
        issuer: Issuer::Etcd,
        common_name: "outside".into(),
        group: None,
        names: vec!["10.77.0.1".into()],
        usage: Usage::Peer,
        lifetime: Duration::from_secs(86_400),
    };
    let pair = authority.issue(&profile).unwrap();
    lab.write("ca.crt", &authority.certificate);
    lab.write("etcd.crt", &pair.certificate);
    lab.write("etcd.key", pair.key.expose());

    let artifacts = Artifacts::new(std::env::var_os("SKEG_CACHE").unwrap().into(), Arc::new(drop));
    let origin = Origin::from(Source::Packages);
    let release = artifacts.cached_release(&origin, DEFAULT_VERSION, Arch::NATIVE).expect("a full cache");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let program = runtime.block_on(artifacts.program(&origin, &release, ProgramName::Etcd)).unwrap();
    let url = "https://10.77.0.1:2379";
    let etcd = Command::new(program.folder.join("bin/etcd"))
        .words(&format!("--data-dir outside --listen-client-urls {url} --advertise-client-urls {url}"))
        .words("--client-cert-auth --trusted-ca-file ca.crt --cert-file etcd.crt --key-file etcd.key");
    (
        etcd.quiet().spawn(),
        json!({"endpoints": [url], "caFile": "ca.crt", "certFile": "etcd.crt", "keyFile": "etcd.key"}),
    )
}
