//! Certificates that grow old, and certificates that have expired.

use std::time::{Duration, Instant, SystemTime};

use skeg_pki::{Authority, Issuer, Profile, SigningRequest, Usage};

use super::*;
use crate::rolls::watchers;

const SIGN_AGAIN: &str = "openssl x509 -in old.pem -noout -pubkey >public.pem
    openssl x509 -in old.pem -x509toreq -key ca.pem -copy_extensions copy |
    openssl x509 -req -copy_extensions copy -force_pubkey public.pem -CA ca.pem -CAkey ca.pem -days 365";

fn seconds(time: &Value) -> i64 {
    time.as_str().map_or(0, |time| time.parse::<jiff::Timestamp>().unwrap().as_second())
}

fn now() -> i64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64
}

/// Has openssl sign each of a node's certificates again, for a year, as if that were `days` ago.
fn backdate(lab: &Lab, cluster: &Cluster, node: &str, days: u32) {
    let state: Value =
        serde_json::from_slice(&std::fs::read(lab.path(&format!("state/{}/state.json", cluster.name))).unwrap())
            .unwrap();
    let report = report(lab, cluster);
    let entries: Vec<_> = managed(&report).filter(|entry| entry["place"] == node).collect();
    let paths: Vec<_> = entries.iter().map(|entry| entry["name"].as_str().unwrap()).collect();
    let all = on_node(lab, cluster, node, &format!("for file in {}; do cat $file; echo @; done", paths.join(" ")));
    let mut script = String::new();
    for ((entry, path), old) in entries.iter().zip(paths).zip(all.quiet().ok().split('@')) {
        let issuer = match entry["issuer"].as_str().unwrap() {
            "CN=etcd-ca" => "etcd",
            "CN=front-proxy-ca" => "frontProxy",
            _ => "cluster",
        };
        let authority = &state["document"]["keys"][issuer][0];
        lab.write("ca.pem", ["certificate", "key"].map(|part| authority[part].as_str().unwrap()).concat());
        lab.write("old.pem", old);
        let aged = lab.sh(SIGN_AGAIN).with_clock(&format!("-{days}d")).quiet().ok();
        script += &format!("echo '{aged}' >{path}.new; mv {path}.new {path}\n");
    }
    on_node(lab, cluster, node, &script).quiet().ok();
}

/// Whether a node's certificates are all from today, and its services have taken them up.
fn is_renewed(lab: &Lab, cluster: &Cluster, node: &str) -> bool {
    let is_fresh = |entry: &Value| seconds(&entry["notBefore"]) > now() - 86_400 && entry["problem"].is_null();
    managed(&report(lab, cluster)).filter(|entry| entry["place"] == node).all(is_fresh)
        && !on_node(lab, cluster, node, "ls /run/skeg").prints(".restart-by")
}

pub fn old_certificates_are_renewed_with_nobody_at_hand(lab: &Lab, cluster: &Cluster) {
    for node in [WORKER, CONTROL_PLANE] {
        backdate(lab, cluster, node, 250);
        assert!(!is_renewed(lab, cluster, node));
        // An agent looks when it starts, and then every hour.
        on_node(lab, cluster, node, "kill $(pgrep -P 1 -f 'bin/skeg agent$')").ok();
        eventually(&format!("{node} to renew"), || is_renewed(lab, cluster, node));
    }
    let signed = cluster.kubectl("get csr -o jsonpath={.items[?(@.status.certificate)].spec.username}").ok();
    assert!(signed.split(' ').all(|user| user == format!("skeg:agent:{WORKER}")), "{signed}");
    await_logs_and_exec(cluster);
}

pub fn expired_certificates_are_renewed_without_the_api(lab: &Lab, cluster: &Cluster) {
    [WORKER, CONTROL_PLANE].into_iter().for_each(|node| backdate(lab, cluster, node, 400));
    eventually("the API to be unusable", || !cluster.kubectl("get nodes").succeeds());
    let expired = report(lab, cluster);
    assert!(managed(&expired).all(|entry| entry["problem"].as_str().unwrap().contains("it expired at")));
    lab.skeg("certs dev --renew").ok();
    assert_eq!(problems(&report(lab, cluster)), [""; 0]);
    await_logs_and_exec(cluster);
}

pub fn the_report_has_what_is_embedded_and_what_is_served(lab: &Lab, cluster: &Cluster) {
    let report = report(lab, cluster);
    assert_eq!(problems(&report), [""; 0]);
    let has = |place: &str, subject: &str| report.iter().any(|it| it["place"] == place && it["subject"] == subject);
    assert!(has("(state)", "CN=etcd-ca") && has("(kubeconfig)", "CN=skeg-admin, O=skeg:admins"));
    assert!(has(CONTROL_PLANE, "CN=webhook") && has(CONTROL_PLANE, "CN=system:kube-scheduler"));
    assert!(has(WORKER, &format!("CN=skeg:kube-proxy:{WORKER}, O=skeg:kube-proxies")));
    let served = managed(&report).filter(|entry| entry["served"]["serial"] == entry["serial"]);
    assert_eq!(served.count(), 7, "etcd twice, the API server, both controllers and both kubelets");
    assert!(lab.skeg("certs dev").ok().contains("ok, served"));
}

pub fn a_worker_gets_no_certificate_for_another_name(lab: &Lab, cluster: &Cluster) {
    let agent = users::credentials(lab, cluster, &format!("--user skeg:agent:{WORKER} --group skeg:agents"));
    let address = cluster.kubectl(&format!("get node {WORKER} -o jsonpath={{.status.addresses[0].address}}")).ok();
    let (own, other) = ([WORKER, &address], [WORKER, "192.0.2.1"]);
    let asked = [("own", WORKER, &own[..]), ("address", WORKER, &other[..]), ("name", CONTROL_PLANE, &[])];
    let items = asked.map(|(name, node, names)| {
        let profile = Profile {
            issuer: Issuer::Cluster,
            common_name: format!("system:node:{node}"),
            group: Some("system:nodes".into()),
            names: names.iter().map(|name| name.to_string()).collect(),
            usage: Usage::Server,
            lifetime: Duration::ZERO,
        };
        let request = SigningRequest::write(&profile, &Authority::generate("key").unwrap().key).unwrap();
        json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": {"name": name, "labels": {"skeg.dev/renewal": ""}},
            "spec": {"request": BASE64_STANDARD.encode(request), "signerName": "skeg.dev/node", "usages": ["server auth"]},
        })
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    lab.kubectl("create --validate=false -f -").env("KUBECONFIG", agent).stdin(list).ok();
    let verdicts = "get csr own address name -o jsonpath={.items[*].status.conditions[*].type}";
    eventually("the verdicts", || cluster.kubectl(verdicts).prints("Approved Denied Denied"));
}

#[test]
#[ignore = "takes six minutes"]
fn a_cluster_left_alone_stays_healthy_across_two_lifetimes() {
    const LIFETIME: Duration = Duration::from_secs(150);
    lab::run(Hosts::count(4), |lab| {
        let mut cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4]);
        cluster.set("certificates.lifetime", format!("{}s", LIFETIME.as_secs())).apply().ok();
        let (began, created) = (Instant::now(), now());
        start_app(&cluster);
        let clients = watchers::api_clients(lab, "prod");
        let admin = cluster.kubeconfig();
        let kubectl = |words| lab.kubectl(words).env("KUBECONFIG", &admin).quiet();
        while began.elapsed() < 2 * LIFETIME {
            let ready = kubectl(r#"get nodes -o jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}"#);
            assert_eq!(ready.ok(), "True True True True", "after {:?}", began.elapsed());
            eventually("logs", || kubectl("logs app").prints("hello"));
            std::thread::sleep(Duration::from_secs(5));
        }
        // Each certificate there is now was asked for with credentials that had themselves been renewed.
        let first_end = created + LIFETIME.as_secs() as i64;
        let last = report(lab, &cluster);
        assert!(managed(&last).all(|entry| seconds(&entry["notAfter"]) > first_end + LIFETIME.as_secs() as i64));
        await_logs_and_exec(&cluster);
        cluster.usable(4);
        clients.into_iter().for_each(|client| client.saw_no_failure("a client of the API"));
    });
}

#[test]
#[ignore = "takes minutes"]
fn hosts_that_come_back_after_everything_has_expired_are_renewed_through_ssh_alone() {
    lab::run(Hosts::count(4), |lab| {
        let cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4]);
        cluster.apply().ok();
        lab.hosts().iter().for_each(|host| backdate(lab, &cluster, &host.name, 400));
        lab.skeg("stop prod").ok();
        lab.skeg("certs prod --renew").ok();
        eventually("a clean report", || problems(&report(lab, &cluster)).is_empty());
        start_app(&cluster);
    });
}
