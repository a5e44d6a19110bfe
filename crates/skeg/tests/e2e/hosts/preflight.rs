//! Unfit hosts are refused before anything changes.

use super::{Snapshot, assert_says};
use crate::lab::{self, Hosts, eventually};

#[test]
fn every_problem_of_every_host_is_in_one_report() {
    lab::run(Hosts::count(5), |lab| {
        lab.host(1).sh("systemd-run systemd-socket-activate -l 10250 -l /run/docker.sock true").ok();
        eventually("the listeners", || lab.host(1).sh("ls /run/docker.sock").succeeds());
        lab.host(2).sh("mkdir -p /var/lib/etcd/member; echo data >/var/lib/etcd/member/db").ok();
        lab.host(3).sh("cat >/etc/machine-id").stdin(lab.host(2).sh("cat /etc/machine-id").ok()).ok();
        lab.host(4).sh("hostname host3").ok();
        lab.host(5).sh("ip route delete default").ok();
        let before = Snapshot::inventory(lab, &[1, 2, 3, 4, 5]);

        let mut cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4, 5]);
        for command in [cluster.plan(), cluster.apply()] {
            assert_says(
                &command.exits(1),
                &[
                    "nothing was changed",
                    "10.77.0.11: tcp port 10250 is in use",
                    "docker is running",
                    "10.77.0.12: /var/lib/etcd holds data",
                    "10.77.0.12 and 10.77.0.13 have the same machine ID",
                    "10.77.0.13 and 10.77.0.14 have the same node name, `host3`",
                    "10.77.0.15: there is no default IPv4 route",
                ],
            );
        }
        cluster.set_hosts(&[4], &[]).set("controlPlane.virtualIP", "10.79.0.100");
        assert_says(&cluster.apply().exits(1), &["10.77.0.14: the virtual IP 10.79.0.100 is not on its link"]);
        cluster.set("controlPlane.virtualIP", serde_json::Value::Null);
        assert_says(
            &cluster.apply().with_clock("+10m").exits(1),
            &["10.77.0.14: its clock is ", "time synchronization"],
        );
        before.assert_unchanged();
        assert!(!lab.skeg("list").ok().contains("prod"));
    });
}
