//! The control plane grows and shrinks under a writer.

use super::writer::Writer;
use super::{Snapshot, etcd_members, etcdctl, node_names};
use crate::lab::{self, Hosts};

#[test]
#[ignore = "takes minutes"]
fn one_control_plane_becomes_three_then_five_then_one_and_no_write_is_lost() {
    lab::run(Hosts::count(5), |lab| {
        let blank = Snapshot::inventory(lab, &[1, 2, 3, 4]);
        let mut cluster = lab.ssh_cluster("prod", &[1], &[]);
        cluster.apply().ok();
        let writer = Writer::start(lab, &cluster);
        // The API server restarts, for a certificate with the new names.
        let first =
            Snapshot::take(lab, &[1], "systemctl show --property InvocationID etcd containerd kubelet skeg-agent");

        // What an aborted join leaves: a member that never started, and no Node.
        etcdctl(&lab.host(1), "member add aborted --learner --peer-urls https://10.77.0.13:2380").ok();
        writer.measure("from one to three", || _ = cluster.set_hosts(&[1, 2, 3], &[]).apply().ok());
        assert_eq!(etcd_members(&lab.host(1)), "host1 host2 host3");

        cluster.set_hosts(&[1, 2, 3, 4, 5], &[]).apply().kill_at("host4: join etcd");
        writer.measure("from three to five", || _ = cluster.apply().ok());
        assert_eq!(etcd_members(&lab.host(1)), "host1 host2 host3 host4 host5");
        first.assert_unchanged();

        // The one that stays is the newest, so the virtual IP and etcd's leadership must both move.
        cluster.set_hosts(&[5], &[]);
        lab.skeg("apply -f").arg(cluster.file()).exits(2);
        writer.measure("from five to one", || _ = cluster.apply().ok());
        assert_eq!(etcd_members(&lab.host(5)), "host5");
        assert_eq!(node_names(&cluster), "host5");
        writer.assert_nothing_lost(&cluster);
        cluster.usable(1);
        blank.assert_unchanged();
    });
}
