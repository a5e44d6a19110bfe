//! Control planes that die or come back blank, and state that is lost.

use super::{Snapshot, assert_says, etcd_members, node_names};
use crate::lab::{self, Cluster, Hosts, Lab, eventually};

#[test]
fn lost_control_planes_are_replaced_and_a_cluster_is_never_founded_twice() {
    lab::run(Hosts::count(4), |lab| {
        let mut cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[]);
        cluster.apply().ok();
        cluster.kubectl("create secret generic proof --from-literal word=kept").ok();
        std::fs::copy(cluster.kubeconfig(), lab.path("first.conf")).unwrap();

        the_first_host_and_the_state_are_lost(lab, &cluster);
        a_replacement_that_cannot_catch_up_costs_no_voter(lab, &mut cluster);

        lab.host(2).power_off();
        assert_says(&cluster.apply().exits(0), &["`host2` is out of reach, so it was not cleaned"]);
        assert_eq!(etcd_members(&lab.host(1)), "host1 host3 host4");
        assert_eq!(node_names(&cluster), "host1 host3 host4");
        let secret = lab.kubectl("--kubeconfig first.conf get secret proof --output jsonpath={.data.word}").ok();
        assert_eq!(secret, "a2VwdA==", "the first credentials read what the first encryption key wrote");

        [1, 3, 4].into_iter().for_each(|number| lab.host(number).wipe());
        let blank = Snapshot::inventory(lab, &[1, 3, 4]);
        assert_says(&cluster.apply().exits(1), &["was founded", "skeg restore"]);
        blank.assert_unchanged();
    });
}

fn the_first_host_and_the_state_are_lost(lab: &Lab, cluster: &Cluster) {
    lab.host(1).wipe();
    let status = lab.skeg("status prod").ok();
    assert!(!status.contains("is healthy") && status.contains("nothing is installed on it"), "{status}");
    assert!(lab.skeg("doctor prod").exits(1).stdout.contains("host1: nothing is installed on it"));
    std::fs::remove_dir_all(lab.path("state")).unwrap();
    let (blank, others) = (Snapshot::inventory(lab, &[1]), Snapshot::activity(lab, &[2, 3]));
    let on_others = |script| [2, 3].map(|number| lab.host(number).sh(script).ok());

    on_others("systemctl stop ssh");
    assert_says(&cluster.apply().exits(1), &["no cluster is founded while control plane `10.77.0.12`"]);
    blank.assert_unchanged();
    on_others("systemctl start ssh");

    assert_says(&cluster.apply().exits(0), &["taking the keys and members of `prod` from its control plane"]);
    assert_eq!(etcd_members(&lab.host(1)), "host1 host2 host3");
    others.assert_unchanged();
}

/// Leaves the file with host 4 in place of host 2, and host 4 as a learner.
fn a_replacement_that_cannot_catch_up_costs_no_voter(lab: &Lab, cluster: &mut Cluster) {
    let deafen = "nft 'add table inet deaf; add chain inet deaf in { type filter hook input priority 0; }
                       add rule inet deaf in tcp sport 2380 drop; add rule inet deaf in tcp dport 2380 drop'";
    lab.host(4).sh(deafen).ok();
    let voters = Snapshot::activity(lab, &[1, 2, 3]);
    cluster.set_hosts(&[1, 3, 4], &[]);
    // On a slow machine an earlier step may run out of time first.
    eventually("the join to fail", || {
        let error = cluster.apply().words("--timeout 6s").exits(1).stderr;
        error.contains("host4: cannot join etcd") || error.contains("host4: cannot promote")
    });
    assert_eq!(etcd_members(&lab.host(1)), "(learner) host1 host2 host3");
    voters.assert_unchanged();
    lab.host(4).sh("nft delete table inet deaf").ok();
}

#[test]
#[ignore = "waits a minute for a lock to lapse"]
fn a_run_that_has_fallen_silent_is_waited_out_and_finished_by_the_next() {
    lab::run(Hosts::count(1), |lab| {
        let cluster = lab.ssh_cluster("prod", &[1], &[]);
        let mut first = cluster.apply().spawn();
        assert!(first.until(|line| line.starts_with("host1: copy kube-apiserver")));
        // After a partition a host may hear that the run has ended. Of a frozen one it never does.
        lab.sh(&format!("kill -STOP {}", first.id())).ok();
        let second = cluster.apply().env("SKEG_HOME", lab.path("other-state")).exits(0);
        assert_says(&second, &["waiting for 10.77.0.11, which is locked"]);
    });
}
