//! Clusters on the emulations of Hetzner Cloud and AWS.

#[path = "../../../makers/tests/makers/clouds/emulated/mod.rs"]
pub mod emulated;
pub mod site;

use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::{self, Hosts, Lab};
use emulated::{Aws, Cloud, Fault, Hetzner, Request, Service};
use site::Site;

const BOTH: &str = "control-plane-1 general-1";
const OWN_DATA: &str = "\u{feff}#cloud-config\r\nhostname: other\r\nusers: [{name: alice}]\r\n\
                        write_files: [{path: /etc/greeting, content: grüß dich}]\r\n";
const OF_WORKLOADS: &str = "
apiVersion: v1
kind: Service
metadata: {name: shop, finalizers: [service.kubernetes.io/load-balancer-cleanup]}
spec: {type: LoadBalancer, ports: [{port: 80}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: orders}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 10Gi}, csi: {driver: csi.hetzner.cloud, volumeHandle: '4711'}}
";

fn hosts(count: usize) -> Hosts {
    Hosts::count(count).image("cloud")
}

#[test]
fn a_cluster_comes_and_goes_although_skeg_is_killed_after_every_change() {
    lab::run(hosts(2), |lab| {
        let mut site = Site::<Hetzner>::new(lab, 1, 1);
        lab.write("own.yaml", OWN_DATA);
        site.set("workers.0.machine", json!({"extraDisksGiB": [10], "userDataFile": "own.yaml"}));
        site.signed_in(site.cluster.plan()).ok();
        assert_eq!(site.cloud.account(), site.before);
        let kills = (0..30).take_while(|_| site.kill_at(1, Request::changes, site.apply(), || false)).count();
        assert!((10..30).contains(&kills), "{kills}");
        site.assert_has(BOTH);
        site.cluster.usable(2);
        site.signed_in(site.cluster.plan()).arg("--exit-code").ok();

        let facts =
            "{.spec.providerID} {.metadata.labels.topology\\.kubernetes\\.io/region} {.status.addresses[0].address}";
        let facts = site.cluster.kubectl("get node prod-general-1 -o").arg(format!("jsonpath={facts}")).ok();
        assert!(facts.starts_with("hcloud://") && facts.contains(" fsn1 10.77.0."), "{facts}");
        let inside = |script: &str| site.skeg("ssh prod prod-general-1 -- sudo sh -ec").arg(script).ok();
        assert_eq!(inside("id -un alice; hostname; cat /etc/greeting"), "alice\nprod-general-1\ngrüß dich");
        let host_key = inside("cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub");
        let first_key = inside("grep -a ed25519_public /var/lib/cloud/instance/cloud-config.txt");
        assert!(host_key.starts_with("AAAA") && !first_key.contains(&host_key));
        let [one, other] = ["control-plane", "general"]
            .map(|pool| site.skeg(&format!("ssh prod prod-{pool}-1 -- cat .ssh/authorized_keys")).ok());
        assert!(one.starts_with("ssh-ed25519 ") && one != other);

        let elsewhere = Cloud::<Hetzner>::start(Box::new(|_, _| {}));
        let blank = elsewhere.account();
        let astray = |command: lab::Command| command.env("HCLOUD_ENDPOINT", elsewhere.url()).exits(1).stderr;
        assert!(astray(site.apply()).contains("restore"));
        assert!(astray(site.skeg("delete prod --yes")).contains("has nothing of this cluster"));
        assert_eq!(elsewhere.account(), blank);

        site.cluster.kubectl("create -f -").stdin(OF_WORKLOADS).ok();
        let asked = site.skeg("delete prod").output().stderr;
        let listed = ["load balancer prod-api", "Service default/shop", "the volume 4711 of csi.hetzner.cloud"];
        assert!(listed.iter().all(|thing| asked.contains(thing)) && !asked.contains("bystander"), "{asked}");
        assert!(site.skeg("delete prod --yes --timeout 2s").exits(1).stderr.contains("shop is still there"));
        assert_eq!(site.running(), BOTH);
        // As the cloud's controller would, once it has removed the load balancer.
        site.cluster.kubectl(r#"patch service shop --type merge -p {"metadata":{"finalizers":null}}"#).ok();
        assert!((0..30).any(|_| !site.kill_at(1, Request::changes, site.skeg("delete prod --yes"), || false)));
        site.assert_is_gone();
    });
}

#[test]
fn delete_waits_until_aws_lists_what_a_killed_apply_made() {
    lab::run(Hosts::none(), |lab| {
        let site = Site::<Aws>::new(lab, 1, 0);
        site.cloud.state().service.lag = 0;
        assert!(site.kill_at(1, |request| request.get("Action") == "CreateVpc", site.apply(), || false));
        site.cloud.state().service.lags_until = Instant::now() + Duration::from_secs(2);
        let asked = site.skeg("delete prod --timeout 2s").output().stderr;
        assert!(asked.contains("waiting 2 s") && asked.contains("VPC vpc-"), "{asked}");
    });
}

/// With calls that keep failing in every way.
fn whole_life<S: Service>(lab: &Lab, size: usize) {
    let names = |planes: Vec<usize>, workers: Vec<usize>| {
        let planes = planes.into_iter().map(|number| format!("control-plane-{number}"));
        planes.chain(workers.into_iter().map(|number| format!("general-{number}"))).collect::<Vec<_>>().join(" ")
    };
    let from = |first| Vec::from_iter(first..first + size);
    let mut site = Site::<S>::new(lab, size, size);
    site.cloud.misbehave(&[Fault::LoseReply]);
    site.set("version", "1.34.0")
        .set("controlPlane.upgradeBy", "replacement")
        .set("workers.0.upgradeBy", "replacement");
    site.set("workers.0.maxSurge", size).set("workers.0.machine.extraDisksGiB", json!([10])).apply().ok();
    site.assert_has(&names(from(1), from(1)));
    site.cluster.kubectl("create secret generic kept").ok();

    site.set("workers.0.replicas", size + 1).apply().ok();
    site.assert_has(&names(from(1), Vec::from_iter(1..=size + 1)));
    site.cloud.state().service.delete_machine("prod-general-1");
    site.set("workers.0.replicas", size).apply().ok();
    site.assert_has(&names(from(1), [&from(1)[1..], &[size + 2]].concat()));

    site.skeg("stop prod").ok();
    assert_eq!(site.running(), "");
    site.skeg("start prod").ok();

    site.set("version", "1.34.3").apply().ok();
    site.assert_has(&names(from(size + 1), from(size + 3)));
    let versions = site.cluster.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}").ok();
    assert!(versions.split(' ').all(|version| version.starts_with("v1.34.3")), "{versions}");
    site.cluster.kubectl("get secret kept").ok();
    site.cluster.usable(2 * size);
    site.skeg("delete prod --yes").ok();
    site.assert_is_gone();
}

#[test]
#[ignore = "takes minutes"]
fn one_plus_one_are_scaled_stopped_and_replaced() {
    lab::run(hosts(4), |lab| whole_life::<Aws>(lab, 1));
}

#[test]
#[ignore = "takes minutes, and needs the machine to itself"]
fn three_plus_three_are_scaled_stopped_and_replaced_on_hetzner() {
    lab::run(hosts(9), |lab| whole_life::<Hetzner>(lab, 3));
}

#[test]
#[ignore = "takes minutes, and needs the machine to itself"]
fn three_plus_three_are_scaled_stopped_and_replaced_on_aws() {
    lab::run(hosts(9), |lab| whole_life::<Aws>(lab, 3));
}

#[test]
#[ignore = "takes minutes"]
fn a_backup_brings_back_the_state_and_the_control_plane_of_a_private_cluster() {
    lab::run(hosts(3), |lab| {
        let mut site = Site::<Hetzner>::new(lab, 1, 1);
        let config = lab.write("jump_config", format!("IdentityFile {}", lab.path("key").display()));
        let ssh = json!({"jump": format!("ops@{}", lab.host(3).address), "configFile": config, "knownHostsFile": "known_hosts"});
        site.set("provider.hetzner", json!({"network": "bystander", "private": true, "ssh": ssh})).apply().ok();
        lab.host(3).sh("journalctl --unit ssh | grep 'Accepted publickey for ops'").quiet().ok();
        site.cluster.kubectl("create secret generic kept").ok();
        let recipient = lab.sh("age-keygen -o backup.key && age-keygen -y backup.key").quiet().ok();
        site.skeg("backup prod --to prod.age --recipient").arg(recipient).ok();
        let whole = site.cloud.census();
        site.cloud.state().service.delete_machine("prod-control-plane-1");
        assert!(site.apply().exits(1).stderr.contains("restore"));
        assert_eq!(site.running(), "general-1");

        lab.sh(r#"rm -r "$SKEG_HOME" "$KUBECONFIG""#).ok();
        site.skeg("restore --yes --identity backup.key --from prod.age -f").arg(site.cluster.file()).ok();
        site.assert_has("control-plane-2 general-1");
        assert_eq!(site.cloud.census(), whole);
        site.cluster.kubectl("get secret kept").ok();
        site.cluster.usable(2);
        site.skeg("delete prod --yes").ok();
        site.assert_is_gone();
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_vanished_control_plane_is_replaced() {
    lab::run(hosts(4), |lab| {
        let site = Site::<Hetzner>::new(lab, 3, 0);
        site.apply().ok();
        site.cloud.state().service.delete_machine("prod-control-plane-1");
        site.apply().ok();
        site.assert_has("control-plane-2 control-plane-3 control-plane-4");
        site.skeg("delete prod --yes").ok();
        site.assert_is_gone();
    });
}

/// No host stands behind the machines, so `apply` gets as far as waiting for their first login.
fn kills_at_every_call<S: Service>(lab: &Lab, counts: fn(&Request) -> bool) {
    let mut site = Site::<S>::new(lab, 1, 1);
    site.set("workers.0.machine.extraDisksGiB", json!([10]));
    let are_made = || site.running() == BOTH && site.cloud.state().service.targets().len() == 1;
    let mut whole = None;
    // The emulation's listings lag by calls, not by seconds, so it is no use waiting long for them.
    let delete = || site.skeg("delete prod --yes --timeout 10s").quiet();
    for call in 1..1000 {
        let in_creation = site.kill_at(call, counts, site.apply().quiet(), are_made);
        site.kill_at(usize::MAX, counts, site.apply().quiet(), are_made);
        assert_eq!(*whole.get_or_insert_with(|| site.cloud.census()), site.cloud.census(), "at call {call}");
        let in_deletion = site.kill_at(call, counts, delete(), || false);
        if in_deletion {
            delete().ok();
        }
        site.assert_is_gone();
        println!("killed at call {call}: of creation {in_creation}, of deletion {in_deletion}");
        if !in_creation && !in_deletion {
            return;
        }
    }
    panic!("the calls do not end");
}

#[test]
#[ignore = "takes minutes"]
fn kill_9_at_any_call_leaves_no_duplicate_and_no_leak_on_hetzner() {
    lab::run(Hosts::none(), |lab| kills_at_every_call::<Hetzner>(lab, |_| true));
}

/// A kill at a call that only reads is as one at the change before it.
#[test]
#[ignore = "takes minutes"]
fn kill_9_at_any_change_leaves_no_duplicate_and_no_leak_on_aws() {
    lab::run(Hosts::none(), |lab| kills_at_every_call::<Aws>(lab, Request::changes));
}

/// Their images are out of reach, so nothing of them runs. Returns the pods' templates.
fn accepts_add_ons<S: Service>(lab: &Lab, add_ons: serde_json::Value) -> String {
    let charts = std::env::var("SKEG_CHARTS").unwrap();
    let _mirror = lab::Command::new("busybox").words("httpd -f -p 127.0.0.1:8080 -h").arg(charts).spawn();
    let mut site = Site::<S>::new(lab, 1, 0);
    site.set("artifacts.mirror", "http://127.0.0.1:8080").set("addons", add_ons).apply().ok();
    site.signed_in(site.cluster.plan()).arg("--exit-code").ok();
    assert_eq!(site.cluster.kubectl("get storageclasses").ok().matches("(default)").count(), 1);
    site.cluster.kubectl("get deployments,daemonsets,secrets -n kube-system -o yaml").quiet().ok()
}

#[test]
#[ignore = "needs SKEG_CHARTS"]
fn the_add_ons_of_hetzner_are_accepted() {
    lab::run(hosts(1), |lab| {
        lab.write("token", "swordfish\n");
        let add_on = |name| json!({"name": name, "wait": false, "secretValues": {"token": "token"}});
        let objects = accepts_add_ons::<Hetzner>(lab, ["hetzner-cloud-controller", "hetzner-csi"].map(add_on).into());
        assert!(objects.contains("--controllers=service-lb-controller") && objects.contains("value: prod"));
        assert_eq!(objects.matches("token: c3dvcmRmaXNo").count(), 2);
    });
}

#[test]
#[ignore = "needs SKEG_CHARTS"]
fn the_add_ons_of_aws_are_accepted() {
    lab::run(hosts(1), |lab| {
        let add_on = |name| json!({"name": name, "wait": false});
        let objects = accepts_add_ons::<Aws>(lab, ["aws-cloud-controller", "aws-ebs-csi"].map(add_on).into());
        assert!(objects.contains("cloud-controller-manager:v1.34.0") && objects.contains(Aws::REGION));
        assert_eq!(objects.matches("hostNetwork: true").count(), 2);
    });
}
