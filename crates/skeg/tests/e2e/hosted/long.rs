//! The stories that take minutes.

use serde_json::{Value, json};

use super::{Witness, await_tunnels, backup_key, refuses, restore, set_word, status, with_shop, word};
use crate::bundles::registry;
use crate::lab::{self, BUSYBOX, Cluster, Hosts, eventually};
use crate::rolls::watchers;

fn kubelets(cluster: &Cluster) -> String {
    cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").ok()
}

#[test]
#[ignore = "three replicas take minutes"]
fn three_replicas_upgrade_with_no_failed_request_and_a_pool_follows_when_it_is_told() {
    with_shop(1, |lab, _, mut shop| {
        shop.set("version", "1.33.4").set("workers.0.version", "1.33.4").set("controlPlane.replicas", 3).apply().ok();

        let clients = watchers::api_clients(lab, "shop");
        shop.set("version", "1.34.3").apply().ok();
        for (client, what) in clients.into_iter().zip(["reads", "writes"]) {
            client.saw_no_failure(what);
        }
        assert!(shop.kubectl("version").ok().contains("Server Version: v1.34.3"));
        assert_eq!(kubelets(&shop), "v1.33.4");
        shop.plan().arg("--exit-code").ok();
        await_tunnels(lab, 3);
        shop.set("workers.0.version", Value::Null).apply().ok();
        assert_eq!(kubelets(&shop), "v1.34.3");
    });
}

#[test]
#[ignore = "three replicas take minutes"]
fn three_replicas_outlive_a_lost_volume_and_a_bad_flag_and_go_back_to_a_backup() {
    with_shop(0, |lab, management, mut shop| {
        shop.set("controlPlane.replicas", 3).apply().ok();
        set_word(&shop, "before");
        let recipient = backup_key(lab);
        lab.skeg("backup shop --to shop.age --recipient").arg(recipient).ok();

        management.kubectl("delete -n skeg-shop pvc/data-control-plane-1 pod/control-plane-1").ok();
        assert!(shop.apply().exits(0).stderr.contains("have control-plane pod 1 join etcd anew"));
        assert_eq!(status(lab, "shop")["state"], "healthy");
        assert_eq!(lab.skeg("defrag shop").ok().matches("control-plane-").count(), 3);

        // A setting that kills its component goes no further than the first pod, and is taken back there.
        let failure = shop.set("components.apiServer.flags.no-such-flag", "1").apply().exits(1).stderr;
        assert!(failure.contains("kube-apiserver does not stay up") && failure.contains("no-such-flag"), "{failure}");
        assert_eq!(status(lab, "shop")["state"], "healthy");
        shop.set("components", Value::Null);

        shop.kubectl("delete secret word").ok();
        restore(lab, &shop, "shop.age").kill_at("prepare the restored data");
        assert!(shop.apply().exits(1).stderr.contains("a restore has not finished"));
        restore(lab, &shop, "shop.age").ok();
        assert_eq!(word(shop.kubectl("")), "before");
        shop.plan().arg("--exit-code").ok();
    });
}

#[test]
#[ignore = "it waits for certificates to age"]
fn certificates_renew_themselves_and_keys_are_rotated() {
    with_shop(1, |lab, management, mut shop| {
        shop.set("certificates.lifetime", "2m").apply().ok();
        set_word(&shop, "kept");
        let serials = || {
            let report: Value = serde_json::from_str(&lab.skeg("certs shop -o json").quiet().output().stdout).ok()?;
            let managed = report["certificates"].as_array()?.iter().filter(|it| it["managed"] == true);
            Some(managed.map(|it| (it["place"].to_string(), it["serial"].to_string())).collect::<Vec<_>>())
        };
        let first = serials().unwrap();
        assert!(
            ["control-plane-0", "general-1"].iter().all(|name| first.iter().any(|(place, _)| place.contains(name)))
        );
        eventually("every certificate to be renewed", || {
            serials().is_some_and(|now| now.len() == first.len() && now.iter().all(|it| !first.contains(it)))
        });
        let restarts = "get pod control-plane-0 -n skeg-shop -o jsonpath={..restartCount}";
        eventually("three restarts", || management.kubectl(restarts).quiet().ok() == "0 1 1 1 0");
        shop.set("certificates", Value::Null).apply().ok();

        let old = lab.write("old.conf", std::fs::read(shop.kubeconfig()).unwrap());
        lab.skeg("certs shop --yes --rotate ca,service-account,encryption --grace 1s").ok();
        assert_eq!(word(shop.kubectl("")), "kept");
        lab.kubectl("get secrets --kubeconfig").arg(old).exits(1);
        lab.skeg("certs shop --renew").ok();
        lab.skeg("doctor shop").ok();
        shop.usable(1);
    });
}

#[test]
#[ignore = "it needs a registry and two hosts"]
fn hosts_join_through_a_load_balancer_a_control_plane_whose_image_came_from_a_registry() {
    lab::run(Hosts::count(3), |lab| {
        let (entry, _registry) = (registry::set_up(lab), registry::start());
        let mut management = lab.ssh_cluster("management", &[1], &[]);
        management.set("registries", json!([entry])).apply().quiet().ok();
        let _witness = Witness(&management);
        let mut shop = lab.ssh_cluster("shop", &[], &[2]);
        let hosted =
            json!({"kubeconfig": management.kubeconfig(), "publish": {"type": "LoadBalancer", "apiPort": 7443}});
        shop.set("controlPlane", json!({"hosted": hosted})).set("registries", json!([entry]));
        let own_state = |command: lab::Command| command.env("SKEG_HOME", lab.path("tenant"));
        let kubectl = |words| lab.kubectl("--context skeg-shop").words(words);

        // The test plays the cloud: it gives the Service an address that leads to the management node.
        let applying = own_state(shop.apply()).spawn();
        lab.host(1).sh("ip address add 10.77.0.200/32 dev lo").ok();
        let address = json!({"status": {"loadBalancer": {"ingress": [{"ip": "10.77.0.200"}]}}}).to_string();
        eventually("the Service", || {
            management.kubectl("patch service api -n skeg-shop --subresource status --patch").arg(&address).succeeds()
        });
        assert!(applying.wait().stderr.contains("name a `controlPlane.hosted.registry`"));
        shop.set("controlPlane.hosted.registry", format!("{}/skeg", registry::REGISTRY));
        assert!(own_state(shop.apply()).exits(0).stderr.contains("https://10.77.0.200:7443"));

        // A new pool replaces the old one, whose pods move over.
        kubectl("create deployment app --image")
            .arg(BUSYBOX)
            .words("-- sh -c")
            .arg("trap exit TERM; sleep 999 & wait")
            .ok();
        shop.set("workers", json!([{"name": "next", "hosts": [lab.host(3).address]}]));
        own_state(shop.apply()).ok();
        assert_eq!(kubectl("get nodes -o name").ok(), "node/host3");
        eventually("the Deployment to run", || kubectl("exec deployment/app -- true").succeeds());
        assert!(!lab.host(2).sh("ip address").ok().contains("10.244.255.255"));

        let recipient = backup_key(lab);
        own_state(lab.skeg("backup shop --to shop.age --recipient").arg(recipient)).ok();
        kubectl("delete deployment app").ok();
        own_state(restore(lab, &shop, "shop.age")).ok();
        eventually("the restored Deployment to run", || kubectl("exec deployment/app -- true").succeeds());

        let elsewhere = lab.local_cluster("elsewhere", 1, 0);
        elsewhere.apply().quiet().ok();
        shop.set("controlPlane.hosted.kubeconfig", elsewhere.kubeconfig().to_str().unwrap());
        refuses(own_state(shop.apply()), "another management cluster");
        own_state(lab.skeg("delete shop --yes")).ok();
    });
}

#[test]
#[ignore = "it packs two images"]
fn a_flag_that_the_next_minor_has_dropped_stops_the_upgrade_before_any_pod_is_touched() {
    with_shop(0, |_, management, mut shop| {
        shop.set("version", "1.32.3").set("components.apiServer.flags.cloud-provider", "external").apply().ok();
        let pods = || management.kubectl("get pods -n skeg-shop -o jsonpath={..uid}").ok();
        let before = pods();
        let failure = shop.set("version", "1.33.4").apply().exits(1).stderr;
        let cause = "kube-apiserver 1.33.4 refuses its settings: Error: unknown flag: --cloud-provider";
        assert!(failure.contains(cause), "{failure}");
        assert_eq!(pods(), before);
        shop.set("components", Value::Null).apply().ok();
        assert!(shop.kubectl("version").ok().contains("Server Version: v1.33.4"));
    });
}
