//! Diagnosis, the support archive, and defragmentation.

use serde_json::{Value, json};

use crate::lab::{self, Command, Hosts, Lab, eventually};
use crate::local::secrecy;
use crate::rolls::watchers;

const MARKERS: [&str; 4] = ["hook-marker-4f1c", "env-marker-77ab", "file-marker-90de", "object-marker-c3e5"];
const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; export ETCDCTL_CACERT=ca.crt ETCDCTL_COMMAND_TIMEOUT=60s \
    ETCDCTL_CERT=healthcheck-client.crt ETCDCTL_KEY=healthcheck-client.key";

/// Each finding as `SEVERITY AREA NODE: WHAT`.
fn findings(command: Command) -> String {
    let output = command.words("-o json").quiet().output();
    let diagnosis: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr));
    let line = |finding: &Value| {
        let [severity, area, node, what, remedy] =
            ["severity", "area", "node", "what", "remedy"].map(|field| finding[field].as_str().unwrap_or("-"));
        format!("{severity} {area} {node}: {what} => {remedy}\n")
    };
    // The real disk may well be low.
    let lines = diagnosis["findings"].as_array().unwrap().iter().map(line);
    let text: String = lines.filter(|line| !line.starts_with("warning disk")).collect();
    assert_eq!(output.code, Some(text.starts_with("problem").into()), "{text}");
    text
}

#[track_caller]
fn await_findings(lab: &Lab, wanted: &[&str]) {
    eventually(&format!("the findings {wanted:?}"), || {
        let found = findings(lab.skeg("doctor ill"));
        println!("found:\n{found}");
        wanted.iter().all(|part| found.contains(part)) && wanted.is_empty() == found.is_empty()
    });
}

#[test]
fn doctor_names_each_fault_also_with_the_api_down_and_defrag_revives_a_full_etcd() {
    lab::run(Hosts::none(), |lab| {
        let (plane, worker) = ("ill-control-plane-1", "ill-general-1");
        let on = |node: &str, script: &str| lab.skeg(&format!("ssh ill {node} -- sh -ec")).arg(script);
        let recipient = lab.sh("age-keygen | age-keygen -y").quiet().ok();
        let mut cluster = lab.local_cluster("ill", 1, 1);
        cluster
            .set("backups", json!({"recipients": [recipient], "every": "10s", "keep": 1}))
            .set("components.etcd.flags", json!({"quota-backend-bytes": "16000000"}))
            .set("hooks.beforeRoll", json!([{"command": ["notify", MARKERS[0]]}]))
            .set("components.etcd.env.ETCD_UNKNOWN", MARKERS[1])
            .set("components.apiServer.files", json!([{"path": "/etc/note", "from": lab.write("note", MARKERS[2])}]));
        cluster.apply().ok();
        cluster.kubectl(&format!("create secret generic secret --from-literal word={}", MARKERS[3])).ok();
        await_findings(lab, &[]);
        assert!(
            findings(lab.skeg("doctor ill").with_clock("+10m"))
                .contains("problem clock ill-control-plane-1: its clock is ")
        );

        on(
            plane,
            &format!(
                "{ETCDCTL}; for n in $(seq 99); do head -c 1000000 /dev/urandom | etcdctl put ballast || exit 0; done"
            ),
        )
        .ok();
        await_findings(lab, &[&format!("problem etcd {plane}: etcd is full"), "skeg defrag ill"]);
        let report: Value = serde_json::from_str(&lab.skeg("defrag ill -o json").ok()).unwrap();
        assert!(report[0]["bytesAfter"].as_u64().unwrap() * 3 < report[0]["bytesBefore"].as_u64().unwrap(), "{report}");
        cluster.kubectl("create configmap written-again").ok();

        let pid = |node, pattern: &str| on(node, &format!("pgrep -f '^/opt/skeg/.*bin/{pattern}'")).ok();
        on(worker, &format!("kill -STOP {} $(pgrep -x coredns); ip route flush proto 107", pid(worker, "skeg agent")))
            .ok();
        on(worker, "mount -t tmpfs -o size=8m none /var/lib/kubelet").ok();
        on(worker, "echo damaged >/etc/kubernetes/pki/kube-proxy.crt").ok();
        on(
            plane,
            &format!(
                "echo '# edited' >>/etc/containerd/config.toml; kill -STOP {} $(pgrep -x coredns)",
                pid(plane, "etcd ")
            ),
        )
        .ok();
        await_findings(
            lab,
            &[
                &format!("problem disk {worker}: the disk of /var/lib/kubelet has "),
                &format!("problem routes {worker}: it has no route to the pods of `{plane}`"),
                &format!("problem dns {worker}"),
                &format!("problem certificates {worker}: /etc/kubernetes/pki/kube-proxy.crt: it is missing or damaged"),
                "problem etcd -: etcd has no quorum",
                &format!("--from-member {plane}"),
                &format!("problem units {plane}: etcd is "),
                "problem api -: ",
                &format!("warning units {plane}: the files of containerd"),
            ],
        );

        let said = lab.skeg("doctor ill --archive support.tar.gz").exits(1).stdout;
        assert!(said.contains("problem: etcd has no quorum\n  bring a majority"), "{said}");
        assert!(lab.skeg("doctor ill --archive support.tar.gz").exits(2).stderr.contains("already exists"));
        lab.sh("tar -xf support.tar.gz").ok();
        let etcd_log = std::fs::read_to_string(format!("ill-support/nodes/{plane}/etcd.log")).unwrap();
        assert!(etcd_log.contains("ETCD_UNKNOWN=[redacted]"), "{etcd_log:.2000}");
        lab.sh(&format!(
            "grep -q quota-backend-bytes ill-support/cluster.json; test -s ill-support/nodes/{worker}/kubelet.log"
        ))
        .ok();
        assert_eq!(secrecy::holders(lab, &secrecy::secrets(lab, "ill", &MARKERS), "ill-support"), "");
    });
}

#[test]
#[ignore = "needs the machine to itself"]
fn three_members_are_defragmented_in_turn_and_a_killed_run_is_finished() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("ill", 3, 0);
        cluster.apply().ok();
        let waste = "for n in $(seq 150); do head -c 1000000 /dev/urandom | etcdctl put ballast; done
            etcdctl compact --physical $(etcdctl del ballast -w fields | sed -n 's/\"Revision\" : //p')
            etcdctl put settled 1";
        lab.skeg("ssh ill -- sh -ec").arg(format!("{ETCDCTL}; {waste}")).ok();
        await_findings(lab, &["etcd's file is mostly empty"]);
        lab.skeg("defrag ill").kill_at(": defragment etcd");

        let [reader, _] = watchers::api_clients(lab, "ill");
        assert_eq!(lab.skeg("defrag ill").ok().lines().count(), 4);
        // Only a request that is in flight as etcd's leadership moves may fail.
        assert!(reader.finish("reads").failures.len() <= 2);
        await_findings(lab, &[]);
        lab.skeg("doctor ill --archive support.tar.gz").ok();
        lab.sh("tar -xOf support.tar.gz ill-support/api/system-pods.json | grep -q coredns").ok();

        let recipient = lab.sh("age-keygen | age-keygen -y").quiet().ok();
        cluster.set("backups", json!({"recipients": [recipient], "every": "10s", "to": "/var/backups"})).apply().ok();
        await_findings(lab, &[]);
        for number in 1..=3 {
            lab.skeg(&format!("ssh ill ill-control-plane-{number} -- mount -o bind,ro /var/backups /var/backups"))
                .output();
        }
        await_findings(lab, &["warning backups -: the newest backup is of"]);
    });
}
