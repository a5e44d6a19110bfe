//! The lab's hosts behave as real ones do, or the other tests would prove little.

use crate::lab::{self, Host, Hosts, eventually};

fn reaches(from: &Host, address: &str) -> bool {
    from.sh(&format!("timeout 2 bash -c ': </dev/tcp/{address}/22'")).succeeds()
}

#[test]
fn a_boot_keeps_the_disk_and_nothing_else_and_a_wipe_not_even_that() {
    lab::run(Hosts::count(1), |lab| {
        let host = lab.host(1);
        let key = || host.sh("cat /etc/ssh/ssh_host_ed25519_key.pub").ok();
        let first_key = key();
        let power_cycle = |host: &Host| {
            host.power_off();
            assert_eq!(host.boot_id(), None);
            host.power_on();
        };
        for boot in [Host::reboot, power_cycle] {
            let before = host.boot_id();
            host.sh("touch /etc/mark /var/mark /run/mark; nft add table ip left; sysctl net.ipv4.ip_forward=1").ok();
            boot(&host);
            assert_ne!(host.boot_id(), before);
            let left = host.sh("ls /*/mark; nft list tables; sysctl -n net.ipv4.ip_forward").ok();
            assert_eq!(left, "/etc/mark\n/var/mark\n0");
        }
        host.wipe();
        assert!(!host.sh("ls /*/mark").succeeds());
        assert_eq!(key(), first_key);
        host.wipe_with_new_key();
        assert_ne!(key(), first_key);
    });
}

#[test]
fn hosts_reach_each_other_across_the_router_unless_cut_off() {
    lab::run(Hosts::count(2).routed(1), |lab| {
        let (near, far) = (lab.host(1), lab.host(2));
        assert!(near.sh(&format!("ip route get {}", far.address)).ok().contains(" via "));
        assert_eq!(lab.sh("ip route show default; ip -6 route show default").ok(), "");
        eventually("both families to be routed", || reaches(&near, &far.address) && reaches(&near, &far.address6));
        far.cut_off();
        assert!(!reaches(&near, &far.address));
        far.heal();
        eventually("the host to be back", || reaches(&near, &far.address));
    });
}
