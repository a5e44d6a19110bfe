//! Both managers give a service the same life.

use std::time::Duration;

use skeg_pki::{Issuer, Keys, Profile, Usage};
use skeg_protocol::calls::{self, Converge, Server};
use skeg_protocol::{File, Probe, ProgramName, Service, paths};
use skeg_spec::Component::{self, Etcd, Kubelet, Scheduler};

use super::node::{Manager, Node, WAIT, converge, on_host, service};
use crate::lab::{Lab, eventually};

macro_rules! under_both_managers {
    ($($story:ident),*) => {$(
        mod $story {
            #[test]
            fn systemd() {
                super::on_host(super::Manager::Systemd, super::$story);
            }

            #[test]
            fn supervisor() {
                super::on_host(super::Manager::Supervisor, super::$story);
            }
        }
    )*};
}

under_both_managers!(
    a_bad_form_of_etcd_is_rolled_back_with_its_certificates,
    etcd_founds_a_cluster_only_once,
    arguments_and_variables_stay_text,
    a_start_waits_for_its_needs_and_outlives_its_caller,
    stopped_services_return_at_boot_and_halted_ones_do_not
);

fn public(content: &str) -> File {
    File { content: content.into(), mode: 0o644 }
}

fn profile(lifetime: Duration) -> Profile {
    let names = vec!["127.0.0.1".into()];
    Profile { issuer: Issuer::Etcd, common_name: "etcd".into(), group: None, names, usage: Usage::Peer, lifetime }
}

fn etcd(node: &Node, keys: &Keys) -> Service {
    let (program, stem) = (node.stage(ProgramName::Etcd), paths::ETCD_CLIENT_STEM);
    let flags = format!(
        "{} --data-dir={} --listen-metrics-urls=http://127.0.0.1:2381 --client-cert-auth --trusted-ca-file={} \
         --listen-client-urls=https://127.0.0.1:2379 --advertise-client-urls=https://127.0.0.1:2379 \
         --cert-file={stem}.crt --key-file={stem}.key",
        program.path("etcd"),
        paths::ETCD_DATA,
        paths::ETCD_CA
    );
    let command: Vec<_> = flags.split(' ').collect();
    let mut etcd = service(Etcd, &command, Probe::Http("http://127.0.0.1:2381/health".into()));
    etcd.certificates.insert(stem.into(), profile(Duration::from_secs(3600)));
    etcd.files.insert(paths::ETCD_CA.into(), public(&keys.trust(Issuer::Etcd)));
    etcd.links.insert(format!("{}/etcdctl", paths::BIN), program.path("etcdctl"));
    etcd.env.insert("ETCD_INITIAL_CLUSTER_STATE".into(), "existing".into());
    etcd
}

fn with_new_certificates(service: &Service, keys: &Keys) -> Converge {
    let issue = |(stem, profile): (&String, _)| (stem.clone(), keys.issue(profile).unwrap());
    Converge { key_pairs: service.certificates.iter().map(issue).collect(), ..converge(service) }
}

fn ask_etcd(node: &Node, verb: &str, body: &str) -> String {
    let (method, path) = ("POST".into(), format!("/v3/kv/{verb}"));
    let (status, line) =
        node.line_with(calls::Http { server: Server::Etcd, method, path, headers: Vec::new(), body: body.into() }, "");
    assert_eq!(status, 200, "{line:?}");
    line.unwrap()
}

/// Founds an etcd, and writes a key.
fn found(node: &Node, etcd: &Service, keys: &Keys) {
    node.claim();
    let first_start = [("ETCD_INITIAL_CLUSTER_STATE".into(), "new".into())].into();
    node.call(Converge { first_start, ..with_new_certificates(etcd, keys) }).unwrap();
    ask_etcd(node, "put", r#"{"key":"a2V5","value":"a2VwdA=="}"#);
}

fn holds_the_key(node: &Node) -> bool {
    ask_etcd(node, "range", r#"{"key":"a2V5"}"#).contains("a2VwdA==")
}

fn a_bad_form_of_etcd_is_rolled_back_with_its_certificates(_: &Lab, node: Node) {
    let keys = Keys::generate().unwrap();
    let mut good = etcd(&node, &keys);
    good.files.insert("/etc/old".into(), public("old"));
    found(&node, &good, &keys);
    let before = node.state(Etcd);

    let mut bad = good.clone();
    bad.command.push("--heartbeat-interval=9999".into());
    bad.files.remove("/etc/old");
    bad.files.insert("/etc/mine".into(), public("skeg's"));
    node.sh("echo mine >/etc/mine").ok();
    let error = node.failure(with_new_certificates(&bad, &keys));
    assert!(error.starts_with("etcd ended before it was healthy; its former configuration runs again"), "{error}");
    assert!(error.contains("--heartbeat-interval[9999ms]"), "{error}");

    let after = node.state(Etcd);
    assert_eq!((after.fingerprint, after.healthy, after.restarts), (Some(good.fingerprint()), true, 0));
    assert_eq!(after.certificates, before.certificates);
    assert_eq!(node.sh("cat /etc/mine /etc/old").ok(), "mine\nold");
    assert!(holds_the_key(&node));

    node.sh("chmod 666 /etc/old").ok();
    assert_eq!(node.state(Etcd).fingerprint, None);
    let other_keys = Keys::generate().unwrap();
    let under_another_authority = etcd(&node, &other_keys);
    node.call(with_new_certificates(&under_another_authority, &other_keys)).unwrap();
    assert!(holds_the_key(&node) && !node.sh("ls /etc/old").succeeds());
}

fn etcd_founds_a_cluster_only_once(_: &Lab, node: Node) {
    let keys = Keys::generate().unwrap();
    let etcd = etcd(&node, &keys);
    found(&node, &etcd, &keys);
    let snapshot = node.call(calls::SnapshotEtcd { label: "test".into() }).unwrap();
    assert_eq!(node.sh(&format!("grep -q kept {snapshot}; stat -c %a {snapshot}")).ok(), "600");
    assert!(node.failure(calls::SnapshotEtcd { label: "../x".into() }).contains("cannot name a file"));

    node.sh("mv /var/lib/etcd/member /var/lib/member; kill -9 \"$(pgrep -x etcd)\"").ok();
    eventually("etcd to fail again and again", || node.state(Etcd).restarts > 1);
    assert!(!node.observe().etcd_data);

    node.call(calls::Stop(Etcd)).unwrap();
    node.sh("rm -r /var/lib/etcd/member; mv /var/lib/member /var/lib/etcd").ok();
    node.call(calls::Start { component: Etcd, wait: WAIT }).unwrap();
    assert!(holds_the_key(&node));

    for _ in 0..2 {
        node.call(calls::SetEtcdAside).unwrap();
    }
    let observation = node.observe();
    assert!(observation.services.is_empty() && !observation.etcd_data);
    node.sh("ls /var/lib/skeg/snapshots/etcd-aside-*/wal/*.wal; ! pgrep -x etcd").ok();
    found(&node, &etcd, &keys);
}

#[test]
fn a_renewal_that_fails_does_not_bring_an_expired_certificate_back() {
    on_host(Manager::Systemd, |_, node| {
        let keys = Keys::generate().unwrap();
        let mut kubelet = shell(Kubelet, &[]);
        kubelet.command[2].insert_str(0, "test ! -e /run/broken || exit; ");
        kubelet.certificates.insert("/etc/client".into(), profile(Duration::ZERO));
        node.call(with_new_certificates(&kubelet, &keys)).unwrap();

        node.sh("touch /run/broken").ok();
        let renewed = keys.issue(&profile(Duration::from_secs(3600))).unwrap();
        let key_pairs = [("/etc/client".into(), renewed.clone())].into();
        let error = node.failure(Converge { key_pairs, ..converge(&kubelet) });
        assert!(error.starts_with("kubelet ended before it was healthy; its log ends:"), "{error}");
        assert_eq!(node.sh("cat /etc/client.crt").ok(), renewed.certificate.trim_end());
    });
}

/// A shell that says it is up, in its log and in a file that holds its process number.
fn shell(component: Component, arguments: &[&str]) -> Service {
    let script = format!(
        "echo $$ >/run/{component}.pid; echo {component} is up; echo up >/run/{component}; while sleep 1; do :; done"
    );
    let health = Probe::FileHolds { path: format!("/run/{component}"), text: "up".into() };
    service(component, &[&["/bin/sh", "-c", &script], arguments].concat(), health)
}

fn arguments_and_variables_stay_text(_: &Lab, node: Node) {
    let texts = [
        "",
        ";",
        "\\;",
        "%n %%",
        "$HOME",
        "${HOME}$$",
        "`id`",
        "a\"b'c",
        "end\\",
        "a\\\nb\n#c\n[Unit]\r",
        " é\t ",
        "@-x",
    ];
    let mut kubelet = shell(Kubelet, &texts);
    kubelet.env.extend(texts.iter().enumerate().map(|(number, text)| (format!("V{number}"), text.to_string())));
    let path = format!("/etc/{}", texts.concat());
    kubelet.files.insert(path.clone(), public("found"));
    node.call(converge(&kubelet)).unwrap();
    let hook =
        |command: Vec<String>| node.call(calls::Run { command, env: kubelet.env.clone(), deadline: WAIT.deadline });
    assert_eq!(hook(vec!["cat".into(), path]).unwrap(), "found");
    let words = ["printf", "%s|"].iter().chain(&texts).map(|word| word.to_string());
    assert_eq!(hook(words.collect()).unwrap(), texts.join("|") + "|");
    let of_process = |file: &str| node.sh(&format!("cat /proc/$(cat /run/kubelet.pid)/{file}")).ok();
    assert_eq!(of_process("cmdline"), kubelet.command.join("\0") + "\0");
    let environment = format!("\0{}", of_process("environ"));
    for (name, value) in &kubelet.env {
        assert!(environment.contains(&format!("\0{name}={value}\0")), "{name} in {environment:?}");
    }
    assert!(environment.contains("\0PATH=/opt/skeg/bin:"));

    kubelet.env.insert("A=B\nC".into(), String::new());
    assert!(node.failure(converge(&kubelet)).ends_with("cannot name a variable"));
    assert!(node.state(Kubelet).fingerprint.is_some());
}

fn a_start_waits_for_its_needs_and_outlives_its_caller(_: &Lab, node: Node) {
    let mut kubelet = shell(Kubelet, &[]);
    kubelet.needs.push(Probe::FileHolds { path: "/run/needed".into(), text: "yes".into() });
    let hurried = calls::Wait { deadline: Duration::from_secs(2), ..WAIT };
    let error = node.failure(Converge { wait: hurried, ..converge(&kubelet) });
    assert!(error.starts_with("kubelet was not healthy within 2s: it needs /run/needed"), "{error}");

    let caller = node.another_connection();
    kubelet.command.push("again".into());
    caller.begin(converge(&kubelet));
    eventually("the new form", || node.state(Kubelet).command == kubelet.command);
    drop(caller);
    node.sh("echo yes >/run/needed").ok();
    eventually("the start", || node.state(Kubelet).healthy);
    assert_eq!(node.state(Kubelet).fingerprint, None);
    for follow in [false, true] {
        let ((), line) = node.line_with(calls::Logs { component: Kubelet, lines: 10, follow }, "is up");
        assert_eq!(line.unwrap(), "kubelet is up");
    }
}

fn stopped_services_return_at_boot_and_halted_ones_do_not(_: &Lab, node: Node) {
    node.claim();
    for component in [Kubelet, Scheduler] {
        node.call(converge(&shell(component, &[]))).unwrap();
    }
    node.call(calls::Halt).unwrap();
    assert!(node.observe().services.values().all(|state| state.started.is_none() && state.fingerprint.is_some()));
    node.call(calls::Start { component: Scheduler, wait: WAIT }).unwrap();
    node.call(calls::Stop(Scheduler)).unwrap();
    assert!(!node.state(Scheduler).healthy);

    node.sh("sysctl net.ipv4.ip_forward=0").ok();
    assert_eq!(node.observe().settings, None);
    let node = node.reboot();
    eventually("the scheduler", || node.state(Scheduler).healthy);
    assert_eq!(node.state(Kubelet).started, None);
    assert_eq!(node.observe().settings, Some(super::node::settings()));
}
