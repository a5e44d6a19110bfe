//! Three control planes and a worker, from blank hosts through failures back to blank hosts.

use std::thread;

use super::writer::Writer;
use super::{Snapshot, assert_says, etcdctl};
use crate::lab::{self, Cluster, Host, Hosts, Lab, VIRTUAL_IP, eventually};

const ALL: [usize; 4] = [1, 2, 3, 4];

#[test]
fn a_cluster_outlives_failures_and_leaves_its_hosts_as_they_were() {
    lab::run(Hosts::count(4), |lab| {
        lab.kubectl("config set-cluster other --server https://other.test").ok();
        lab.host(4).sh("mkdir /srv/volume; echo mine >/srv/volume/data").ok();
        let blank = Snapshot::inventory(lab, &ALL);
        let cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4]);
        assert!(cluster.plan().arg("--exit-code").exits(3).stdout.contains("found etcd"));
        blank.assert_unchanged();

        cluster.apply().ok();
        let settled = Snapshot::activity(lab, &ALL);
        assert_says(&cluster.apply().exits(0), &["is up to date", &format!("https://{VIRTUAL_IP}:6443")]);
        cluster.plan().arg("--exit-code").ok();
        settled.assert_unchanged();
        assert_eq!(lab.skeg("ssh prod host4 -- hostname").ok(), "host4");
        lab.skeg("ssh prod host4 -- sh -c").arg("exit 7").exits(7);

        let writer = Writer::start(lab, &cluster);
        let holder = leading_holder(lab);
        writer.measure("the holder and etcd leader is cut off", || holder.cut_off());
        holder.heal();
        await_healthy(lab);
        let holder = leading_holder(lab);
        writer.measure("the holder and etcd leader loses power", || holder.power_off());
        assert!(lab.skeg("status prod").ok().contains("is degraded"));

        // The others follow, so that all four boot together.
        on_all(lab, |host| if host.name == holder.name { host.power_on() } else { host.reboot() });
        await_healthy(lab);
        cluster.usable(4);
        writer.assert_nothing_lost(&cluster);
        cluster.plan().arg("--exit-code").ok();

        stops_and_starts(lab, &cluster);
        deletes(lab);
        blank.assert_unchanged();
        assert_eq!(lab.kubectl("config get-clusters").ok(), "NAME\nother");
        let history = lab.skeg("history prod").ok();
        let column = |line: &str| line.split("skeg ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
        let commands: Vec<_> = history.lines().skip(1).map(column).collect();
        assert_eq!(commands, ["apply", "stop", "start", "delete", "delete"], "{history}");
        assert!(history.contains("failed: host4"), "{history}");
    });
}

fn on_all(lab: &Lab, action: impl Fn(&Host) + Sync) {
    let hosts = lab.hosts();
    thread::scope(|scope| hosts.iter().for_each(|host| _ = scope.spawn(|| action(host))));
}

fn await_healthy(lab: &Lab) {
    eventually("a healthy cluster", || lab.skeg("status prod").prints("is healthy"));
}

/// The holder of the virtual IP, made etcd's leader too: its loss is the worst that one host can do.
fn leading_holder(lab: &Lab) -> Host {
    let mut holders = Vec::new();
    eventually("exactly one holder", || {
        holders = lab.hosts();
        holders.retain(|host| host.sh("ip -brief address").prints(VIRTUAL_IP));
        holders.len() == 1
    });
    let holder = holders.remove(0);
    let members = etcdctl(&holder, "member list").quiet().ok();
    let id = members.lines().find(|line| line.contains(&holder.name)).unwrap().split(',').next().unwrap();
    let endpoints = [1, 2, 3].map(|number| format!("https://{}:2379", lab.host(number).address)).join(",");
    eventually("it to lead", || etcdctl(&holder, &format!("--endpoints {endpoints} move-leader {id}")).succeeds());
    holder
}

fn stops_and_starts(lab: &Lab, cluster: &Cluster) {
    lab.skeg("stop prod").ok();
    assert!(lab.skeg("status prod").ok().contains("is stopped"));
    let diagnosis = lab.skeg("doctor prod").exits(1).stdout;
    assert!(diagnosis.contains("the cluster is stopped") && !diagnosis.contains("restore"), "{diagnosis}");
    assert_says(&lab.skeg("image load prod").arg(lab.prepared("busybox/image.tar")).exits(1), &["is not running"]);
    on_all(lab, |host| assert_eq!(host.sh("pgrep -l 'kube|etcd|containerd|coredns'").output().stdout, ""));
    lab.skeg("start prod").ok();
    cluster.usable(4);
}

fn deletes(lab: &Lab) {
    let (worker, volume) = (lab.host(4), "/var/lib/kubelet/plugins/volume");
    let user = format!("systemd-run --unit user --service-type=exec --working-directory={volume} tail -f data");
    worker.sh(&format!("mkdir -p {volume}; mount --bind /srv/volume {volume}; {user}")).ok();
    assert_says(&lab.skeg("delete prod").exits(2), &["--yes"]);
    assert_says(&lab.skeg("delete prod --yes").exits(1), &["host4", volume]);
    assert!(lab.skeg("list").ok().contains("prod"));
    worker.sh("systemctl stop user").ok();
    lab.skeg("delete prod --yes").ok();
    assert_eq!(worker.sh("cat /srv/volume/data").ok(), "mine");
    assert!(!lab.skeg("list").ok().contains("prod"));
}
