//! A claim opens a real firewall for the cluster alone, and a reset closes it again.

use skeg_protocol::calls;

use super::node::{CLUSTER_ID, Manager, on};
use crate::lab::{Hosts, eventually};

/// Listens on two of the cluster's ports and on one of the user's, and in a stand-in for a pod.
const LISTENERS: &str = "
    systemd-run systemd-socket-activate --accept -l 10250 -l 6444 -l 9999 true
    ip netns add pod; ip link add veth1 up type veth peer name eth0 netns pod; ip address add 10.244.0.1/24 dev veth1
    ip -n pod address add 10.244.0.2/24 dev eth0; ip -n pod link set eth0 up; ip -n pod route add default via 10.244.0.1
    systemd-run ip netns exec pod systemd-socket-activate --accept -l 80 true";
const SETTINGS: &str = "find /etc/ufw /etc/firewalld -printf '%p %m %s\\n' | sort";

fn opens_and_closes(turn_on: &str) {
    on(Hosts::count(1).image("firewalls"), Manager::Systemd, |lab, node| {
        node.sh(&format!("{turn_on}\n{LISTENERS}")).ok();
        lab.sh("ip route add 10.244.0.0/24 via 10.77.0.11").ok();
        let connect = |target: &str| format!("timeout 1 bash -c ': </dev/tcp/{target}'");
        let reached = || {
            let from_outside = ["10.77.0.11/10250", "fd77::11/6444", "10.244.0.2/80", "10.77.0.11/9999"];
            let from_pod = node.sh(&format!("ip netns exec pod {}", connect("10.77.0.11/9999"))).succeeds();
            (from_outside.map(|target| lab.sh(&connect(target)).succeeds()), from_pod)
        };
        let before = node.sh(SETTINGS).ok();
        assert_eq!(reached(), ([false; 4], false));
        node.claim();
        eventually("the cluster's traffic alone to pass", || reached() == ([true, true, true, false], true));
        node.call(calls::Reset { cluster_id: CLUSTER_ID.into() }).unwrap();
        assert_eq!(reached(), ([false; 4], false));
        assert_eq!(node.sh(SETTINGS).ok(), before);
    });
}

#[test]
#[ignore = "builds a disk of its own"]
fn firewalld_lets_the_cluster_through_until_a_reset() {
    opens_and_closes("systemctl start firewalld; firewall-cmd --state");
}

#[test]
#[ignore = "builds a disk of its own"]
fn ufw_lets_the_cluster_through_until_a_reset() {
    opens_and_closes("ufw --force enable");
}
