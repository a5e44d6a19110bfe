//! Workers come and go, and the rest of the cluster does not notice.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Snapshot, assert_downloads, assert_says, deploy, node_names, web_pod, web_service};
use crate::lab::{self, Cluster, Hosts, Lab, eventually};

/// Nothing listens there, so whatever fails to bypass it fails.
const PROXY: &str = "http://10.77.0.1:3128";

#[test]
fn workers_come_and_go_behind_a_proxy_without_disturbing_others() {
    lab::run(Hosts::count(3), |lab| {
        let everywhere = format!(
            "systemctl set-environment HTTP_PROXY={PROXY} HTTPS_PROXY={PROXY}
             printf '%s={PROXY}\\n' http_proxy https_proxy >/etc/environment"
        );
        lab.hosts().iter().for_each(|host| _ = host.sh(&everywhere).ok());
        let mut cluster = lab.ssh_cluster("prod", &[1], &[2]);
        cluster.set("proxy", json!({"http": PROXY, "https": PROXY}));
        apply_with_a_kill_at_every_step(&cluster);

        // As a kill between writing a certificate and its key leaves it.
        lab.host(1).sh("cd /etc/kubernetes/pki/etcd; cp peer.key healthcheck-client.key").ok();
        lab.host(1).sh(r#"sed -i 's/"settled": *true/"settled": false/' /etc/skeg/services/etcd.json"#).ok();
        assert_says(&cluster.apply().exits(0), &["host1: repair etcd"]);

        a_twin_of_a_member_is_refused(lab, &mut cluster);
        let (blank, others) = (Snapshot::inventory(lab, &[3]), Snapshot::activity(lab, &[1, 2]));
        lab.host(2).sh("systemctl stop ssh").ok();
        // The new host's clock lags, which backdated certificates allow for.
        assert_says(&cluster.apply().with_clock("+100").exits(1), &["`host2` is left as it is", "10.77.0.12"]);
        assert!(cluster.kubectl("get node host3").ok().contains(" Ready "));
        lab.host(2).sh("systemctl start ssh").ok();
        others.assert_unchanged();

        deploy_a_client_and_a_pod_with_a_volume(&cluster);
        assert_downloads(&cluster, "client", "keeper");
        services_outlive_a_restart_of_kube_proxy(lab, &cluster);

        let everyone = Snapshot::activity(lab, &[1, 2, 3]);
        cluster.set_hosts(&[1], &[2]);
        assert_says(&cluster.apply().exits(1), &["`host3` holds the volumes of `default/data`"]);
        everyone.assert_unchanged();
        cluster.kubectl("exec keeper -- ls /data").ok();
        let others = Snapshot::activity(lab, &[1, 2]);
        let removal = cluster.apply().arg("--delete-local-volumes").exits(0);
        assert_says(&removal, &["ends pod `default/keeper`", "host3: drain"]);
        assert_eq!(node_names(&cluster), "host1 host2");
        others.assert_unchanged();
        blank.assert_unchanged();

        a_component_that_keeps_dying_is_no_success(lab, &cluster);
    });
}

#[test]
#[ignore = "long"]
fn founding_three_control_planes_survives_a_kill_at_every_step() {
    lab::run(Hosts::count(4), |lab| {
        let cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4]);
        apply_with_a_kill_at_every_step(&cluster);
        cluster.usable(4);
    });
}

/// Kills each run at the first step that no earlier run has died at.
fn apply_with_a_kill_at_every_step(cluster: &Cluster) {
    let mut steps = BTreeSet::new();
    loop {
        let mut run = cluster.apply().quiet().spawn();
        let is_step = |line: &str| line.starts_with("host") || line.starts_with("cluster: ");
        if !run.until(|line| is_step(line) && !line.contains("failed") && steps.insert(line.to_owned())) {
            let output = run.wait();
            assert_eq!(output.code, Some(0), "after kills at {steps:#?}:\n{}", output.stderr);
            break;
        }
    }
    assert!(steps.iter().any(|step| step.starts_with("host1: found etcd")), "{steps:#?}");
    println!("figure: killed at {} steps", steps.len());
}

/// Leaves host 3 in the file.
fn a_twin_of_a_member_is_refused(lab: &Lab, cluster: &mut Cluster) {
    lab.host(3).sh("hostname host2").ok();
    let refusal = cluster.set_hosts(&[1], &[2, 3]).apply().exits(1);
    assert_says(&refusal, &["10.77.0.12 and 10.77.0.13 have the same node name"]);
    lab.host(3).sh("hostname host3; ! test -e /etc/skeg").ok();
}

fn deploy_a_client_and_a_pod_with_a_volume(cluster: &Cluster) {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    let mut keeper = web_pod("keeper", "host3");
    keeper["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    keeper["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    deploy(cluster, &[claim, keeper, web_service("keeper"), web_pod("client", "host2")]);
}

fn services_outlive_a_restart_of_kube_proxy(lab: &Lab, cluster: &Cluster) {
    lab.host(2).sh("systemctl restart kube-proxy").ok();
    // Only the new process can have written a new Service's rules.
    deploy(cluster, &[web_service("client")]);
    assert_downloads(cluster, "client", "client");
    assert_downloads(cluster, "client", "keeper");
}

fn a_component_that_keeps_dying_is_no_success(lab: &Lab, cluster: &Cluster) {
    let host = lab.host(1);
    host.sh("mkdir /run/systemd/system/kube-scheduler.service.d; cd /run/systemd/system/kube-scheduler.service.d
             printf '[Service]\\nRuntimeMaxSec=4\\n' >short.conf; systemctl daemon-reload; systemctl restart kube-scheduler")
        .ok();
    eventually("it to die", || !host.sh("systemctl show --property NRestarts kube-scheduler").prints("=0"));
    assert_says(&cluster.apply().exits(1), &["host1", "kube-scheduler"]);
}
