//! Backups, and what comes back from them.

mod figures;

use std::fs;

use serde_json::{Value, json};

use crate::lab::{self, BUSYBOX, Cluster, Command, Hosts, Lab, SKEG, eventually};

/// Makes an age key file, and returns its recipient.
fn new_key(lab: &Lab, file: &str) -> String {
    lab.sh(&format!("age-keygen -o {file} && age-keygen -y {file}")).quiet().ok()
}

fn restore(lab: &Lab, cluster: &Cluster, from: &str) -> Command {
    lab.skeg("restore --yes --identity backup.key --from").arg(from).arg("-f").arg(cluster.file())
}

#[track_caller]
fn fails(command: Command, code: i32, cause: &str) {
    let stderr = command.exits(code).stderr;
    assert!(stderr.contains(cause), "`{cause}` is not in: {stderr}");
}

fn write_secret(cluster: &Cluster, name: &str) {
    cluster.kubectl("create secret generic --from-literal word=swordfish").arg(name).ok();
}

#[track_caller]
fn assert_secrets(cluster: &Cluster, names: &str) {
    let template = "go-template={{range .items}}{{.metadata.name}}={{.data.word | base64decode}} {{end}}";
    let wanted: Vec<_> = names.split(' ').map(|name| format!("{name}=swordfish")).collect();
    assert_eq!(cluster.kubectl("get secrets -o").arg(template).ok(), wanted.join(" "));
}

fn deploy(cluster: &Cluster) {
    cluster
        .kubectl(&format!("create deployment app --image {BUSYBOX} -- sh -c"))
        .arg("trap exit TERM; sleep 86400 & wait")
        .ok();
    await_app(cluster);
}

/// A pod's status is restored too, so only a command that runs in it shows that it is there.
fn await_app(cluster: &Cluster) {
    eventually("the Deployment to run", || cluster.kubectl("exec deployment/app -- true").succeeds());
}

fn nodes(cluster: &Cluster) -> String {
    cluster.kubectl("get nodes -o jsonpath={.items[*].metadata.name}").ok()
}

fn revision(cluster: &Cluster) -> u64 {
    let list: Value = serde_json::from_str(&cluster.kubectl("get --raw /api/v1/namespaces?limit=1").ok()).unwrap();
    list["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_cluster_outlives_its_hosts_and_its_state_and_then_its_quorum() {
    lab::run(Hosts::count(4), |lab| {
        let (mut cluster, recipient) = (lab.ssh_cluster("prod", &[1], &[]), new_key(lab, "backup.key"));
        cluster.set("controlPlane.schedulable", true).apply().ok();
        write_secret(&cluster, "before");
        deploy(&cluster);
        lab.skeg("backup prod --to prod.age --recipient").arg(&recipient).ok();
        lab.host(1).power_off();
        lab.sh(r#"rm -r "$SKEG_HOME" "$KUBECONFIG""#).ok();

        fails(restore(lab, cluster.set_hosts(&[2], &[1]), "prod.age"), 1, "nothing was changed");
        lab.host(2).sh("test ! -e /etc/skeg").ok();
        assert_eq!(lab.skeg("list -o json").ok(), "[]");

        cluster.set_hosts(&[2, 3, 4], &[]).set("controlPlane.virtualIP", "10.77.0.101");
        restore(lab, &cluster, "prod.age").ok();
        assert_secrets(&cluster, "before");
        assert_eq!(nodes(&cluster), "host2 host3 host4");
        await_app(&cluster);
        cluster.plan().arg("--exit-code").ok();

        let recover = |cluster: &Cluster| lab.skeg("restore --yes --from-member host3 -f").arg(cluster.file());
        fails(recover(&cluster), 2, "etcd has a quorum");
        write_secret(&cluster, "later");
        eventually("host3 to have the write", || {
            lab.host(3).sh("grep -qa /registry/secrets/default/later /var/lib/etcd/member/snap/db").succeeds()
        });
        [2, 4].into_iter().for_each(|number| lab.host(number).power_off());
        cluster.set_hosts(&[3], &[]).set("components.apiServer.flags.event-ttl", "2h");
        recover(&cluster).ok();
        lab.host(3).sh("pgrep -a kube-apiserver | grep -q event-ttl=2h").ok();
        assert_secrets(&cluster, "before later");
        assert_eq!(nodes(&cluster), "host3");
        await_app(&cluster);
    });
}

#[test]
fn a_restore_in_place_survives_kills_and_whatever_fails_changes_nothing() {
    lab::run(Hosts::none(), |lab| {
        let (mut cluster, recipient) = (lab.local_cluster("dev", 1, 0), new_key(lab, "backup.key"));
        let backup = |to: &str| lab.skeg("backup dev --recipient").arg(&recipient).arg("--to").arg(to);
        let on_node = |script: &str| lab.skeg("ssh dev -- sh -ec").arg(script);
        cluster.set("backups", json!({"recipients": [recipient], "every": "10s", "keep": 1})).apply().ok();
        write_secret(&cluster, "before");
        deploy(&cluster);
        let scheduled = || on_node("ls /var/lib/skeg/backups").quiet().output().stdout;
        eventually("a scheduled backup", || !scheduled().is_empty());
        let first_scheduled = scheduled();
        fs::create_dir("kept").unwrap();
        let written: Value = serde_json::from_str(&backup("kept").words("-o json").ok()).unwrap();
        let good = written["location"].as_str().unwrap();
        assert!(lab.sh(&format!("sha256sum {good}")).ok().starts_with(written["sha256"].as_str().unwrap()));
        assert!(lab.skeg("backups list kept").ok().contains(good));
        assert!(lab.skeg("backups verify --identity backup.key").arg(good).ok().contains("Kubernetes 1.34.3"));
        let listing = lab.sh(&format!("age -d -i backup.key {good} | zstd -d | tar -t")).ok();
        assert_eq!(listing, "manifest.json\nrecord.json\ncluster.yaml\netcd.db");
        write_secret(&cluster, "later");

        fails(backup("backup.key"), 2, "something other than a backup");
        fails(lab.skeg("backup dev --to new.age --recipient age1nonsense"), 2, "not an age recipient");
        let bytes = fs::read(good).unwrap();
        lab.sh(&format!("mkdir small; mount -t tmpfs -o size={} none small", bytes.len() + 8192)).ok();
        lab.write("small/dev.age", &bytes);
        fails(backup("small/dev.age"), 1, "No space left");
        assert!(fs::read("small/dev.age").unwrap() == bytes && fs::read_dir("small").unwrap().count() == 1);
        lab.sh("umount small").ok();

        let mut altered = bytes.clone();
        altered[bytes.len() / 2] ^= 1;
        for damaged in [&bytes[..bytes.len() - 1], &bytes[..bytes.len() / 2], &altered] {
            lab.write("damaged.age", damaged);
            fails(restore(lab, &cluster, "damaged.age"), 1, "cut short or altered");
        }
        let stranger = new_key(lab, "other.key");
        lab.skeg("backup dev --to theirs.age --recipient").arg(stranger).ok();
        fails(restore(lab, &cluster, "theirs.age"), 1, "not encrypted to the key in backup.key");
        fails(restore(lab, cluster.set("version", "1.33.4"), good), 2, "restore with `version: 1.34.3`");
        cluster.set("version", "1.34.3");
        fails(lab.skeg("restore --identity backup.key -f dev.yaml --from").arg(good), 2, "--yes");
        // The running etcd keeps the files that it has open.
        on_node("mount -t tmpfs -o size=1m none /var/lib/etcd; cd /var/lib/etcd; mkdir -p member/wal member/snap").ok();
        fails(restore(lab, &cluster, good), 1, "MiB free, and the restore needs");
        on_node("umount /var/lib/etcd").ok();
        cluster.plan().arg("--exit-code").ok();
        assert_secrets(&cluster, "before later");

        eventually("the first scheduled backup to give way", || {
            let now = scheduled();
            now.lines().count() == 1 && now != first_scheduled
        });
        lab.sh(&format!(
            "{SKEG} ssh dev -- sh -c 'cat /var/lib/skeg/backups/$(ls /var/lib/skeg/backups | tail -1)' >own.age"
        ))
        .ok();
        lab.skeg("backups verify own.age --identity backup.key").ok();

        let seen = revision(&cluster);
        for step in ["stop the old cluster", "found etcd", "install kubelet"] {
            restore(lab, &cluster, good).kill_at(&format!(": {step}"));
            fails(cluster.apply(), 1, "a restore has not finished");
        }
        restore(lab, &cluster, good).ok();
        assert_secrets(&cluster, "before");
        await_app(&cluster);
        assert!(revision(&cluster) > seen + 1_000_000);
        let watch = format!("/api/v1/namespaces?watch=1&timeoutSeconds=5&resourceVersion={seen}");
        assert!(cluster.kubectl("get --raw").arg(watch).output().stdout.contains("too old resource version"));
        on_node("grep -qa /registry/secrets/default/later /var/lib/skeg/snapshots/etcd-aside-*/snap/db").ok();
        cluster.plan().arg("--exit-code").ok();

        let moto = Command::new(lab.prepared("venv/bin/moto_server")).words("-H 127.0.0.1 -p 5000").quiet().spawn();
        let make_bucket =
            "import urllib.request as u; u.urlopen(u.Request('http://127.0.0.1:5000/safe', method='PUT'))";
        eventually("moto", || Command::new(lab.prepared("venv/bin/python")).arg("-c").arg(make_bucket).succeeds());
        let aws = |command: Command| {
            let settings =
                [("ENDPOINT_URL", "http://127.0.0.1:5000"), ("ACCESS_KEY_ID", "a"), ("SECRET_ACCESS_KEY", "b")];
            settings.iter().fold(command, |command, (name, value)| command.env(&format!("AWS_{name}"), value))
        };
        let object = aws(backup("s3://safe/dev/")).ok();
        let listed: Value = serde_json::from_str(&aws(lab.skeg("backups list s3://safe/dev -o json")).ok()).unwrap();
        assert_eq!((&listed[0]["location"], &listed[1]), (&json!(object), &Value::Null));
        fails(aws(backup("s3://missing/dev.age")), 1, "the bucket does not exist");
        lab.skeg("delete dev --yes").ok();
        let copy = lab.local_cluster("copy", 1, 1);
        aws(restore(lab, &copy, &object)).kill_at("prepare the restored data");
        fails(copy.apply(), 1, "skeg restore");
        aws(restore(lab, &copy, &object)).ok();
        drop(moto);
        assert_secrets(&copy, "before");
        assert_eq!(nodes(&copy), "copy-control-plane-1 copy-general-1");
        await_app(&copy);
    });
}

#[test]
#[ignore = "takes a minute"]
fn a_restore_goes_back_a_minor_and_removes_the_nodes_that_left_the_file() {
    lab::run(Hosts::count(2), |lab| {
        let (mut cluster, recipient) = (lab.ssh_cluster("prod", &[1], &[]), new_key(lab, "backup.key"));
        cluster.set("version", "1.33.4").apply().ok();
        write_secret(&cluster, "before");
        deploy(&cluster);
        lab.skeg("backup prod --to prod.age --recipient").arg(&recipient).ok();
        cluster.set("version", "1.34.3").set_hosts(&[1], &[2]).apply().ok();
        restore(lab, cluster.set("version", "1.33.4").set_hosts(&[1], &[]), "prod.age").ok();
        assert_secrets(&cluster, "before");
        assert_eq!(cluster.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}").ok(), "v1.33.4");
        await_app(&cluster);
        lab.host(2).sh("test ! -e /etc/skeg").ok();
    });
}
