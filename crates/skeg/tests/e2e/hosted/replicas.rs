//! More replicas, fewer, and the loss of most.

use super::{await_tunnels, refuses, set_word, status, with_shop, word};
use crate::lab::{Cluster, eventually};

/// What is made for each replica, and for several.
fn objects(management: &Cluster) -> String {
    management.kubectl("get pods,pvc,services,pdb -n skeg-shop -o jsonpath={..metadata.name}").ok()
}

fn kill_when_scaled(shop: &Cluster, management: &Cluster, replicas: &str) {
    let mut applying = shop.apply().spawn();
    let scale = || management.kubectl("get statefulset control-plane -n skeg-shop -o jsonpath={.spec.replicas}");
    eventually("the StatefulSet to be scaled", || applying.has_ended() || scale().prints(replicas));
    assert_eq!(applying.kill().code, None);
}

#[test]
#[ignore = "three replicas take minutes"]
fn one_replica_becomes_three_and_one_again_through_kills_and_a_change_of_mind() {
    with_shop(1, |lab, management, mut shop| {
        shop.apply().ok();
        set_word(&shop, "kept");
        let alone = objects(management);

        kill_when_scaled(shop.set("controlPlane.replicas", 3), management, "2");
        shop.apply().ok();
        shop.plan().arg("--exit-code").ok();
        await_tunnels(lab, 3);
        let three = objects(management);
        assert!(three.contains("data-control-plane-2") && three.ends_with(" control-plane"), "{three}");

        refuses(lab.skeg("apply -f").arg(shop.set("controlPlane.replicas", 1).file()), "--yes");
        kill_when_scaled(&shop, management, "2");
        assert!(shop.set("controlPlane.replicas", 3).apply().exits(0).stderr.contains("pod 2 join etcd anew"));
        assert_eq!(objects(management), three);

        shop.set("controlPlane.replicas", 1).apply().ok();
        shop.plan().arg("--exit-code").ok();
        assert_eq!((objects(management), word(shop.kubectl(""))), (alone, "kept".into()));
    });
}

#[test]
#[ignore = "three replicas take minutes"]
fn the_last_of_three_volumes_brings_the_cluster_back() {
    with_shop(0, |lab, management, mut shop| {
        shop.set("controlPlane.replicas", 3).apply().ok();
        set_word(&shop, "kept");
        let recover = |pod: &str| lab.skeg("restore --yes -f").arg(shop.file()).arg("--from-member").arg(pod);
        refuses(recover("control-plane-2"), "etcd has a quorum");
        refuses(recover("control-plane-3"), "has no replica `control-plane-3`");

        let lost = "pvc/data-control-plane-0 pvc/data-control-plane-1 pod/control-plane-0 pod/control-plane-1";
        management.kubectl("delete -n skeg-shop --grace-period 1").words(lost).ok();
        let failure = shop.apply().exits(1).stderr;
        assert!(failure.contains("etcd has no quorum; use `skeg restore`"), "{failure}");
        refuses(recover("control-plane-0"), "holds no etcd data");
        recover("control-plane-2").kill_at("prepare the restored data");
        recover("control-plane-2").ok();
        assert_eq!(word(shop.kubectl("")), "kept");
        shop.plan().arg("--exit-code").ok();
        assert_eq!(status(lab, "shop")["state"], "healthy");
    });
}

#[test]
#[ignore = "three replicas take minutes"]
fn a_removed_api_that_only_one_replica_has_served_stops_an_upgrade() {
    with_shop(0, |_, _, mut shop| {
        shop.set("version", "1.31.4").set("controlPlane.replicas", 3).apply().ok();
        shop.kubectl("get --raw /apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas").quiet().ok();
        shop.set("version", "1.32.3");
        // Each run would come upon another replica, if it asked only one.
        for _ in 0..4 {
            assert!(shop.apply().exits(1).stderr.contains("v1beta3 flowschemas` is still in use"));
        }
    });
}
