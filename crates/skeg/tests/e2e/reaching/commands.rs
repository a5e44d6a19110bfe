//! What only the command itself shows: its terminal, its environment and its death.

use super::TEMPORARY_COPIES;
use crate::lab::{self, Hosts, SKEG, eventually};

#[test]
fn the_sudo_password_comes_from_the_environment_or_one_prompt_and_plan_leaves_hosts_blank() {
    lab::run(Hosts::count(2), |lab| {
        let cluster = lab.ssh_cluster("test", &[1], &[2]);
        let files = "find / /var -xdev -path /var/log -prune -o -path /var/lib/sudo -prune -o -print | sort";
        for host in lab.hosts() {
            host.sh(&format!(
                "echo ops:marker | chpasswd; echo 'ops ALL=ALL' >/etc/sudoers.d/ops; {files} >/run/files"
            ))
            .ok();
        }
        let output = cluster.plan().exits(1);
        assert!([&output.stdout, &output.stderr].iter().any(|text| text.contains("no sudo password")), "{output:?}");
        cluster.plan().env("SKEG_SUDO_PASSWORD", "marker").ok();

        // `script` gives it a terminal. The password is typed only once the prompt is there.
        let typist = "timeout 120 sh -c 'until grep -qs \"sudo password for\" screen; do sleep 0.1; done'; echo marker";
        let screen = lab.sh(&format!("({typist}) | script -qfe -c '{SKEG} plan -f test.yaml' screen")).ok();
        assert_eq!(screen.matches("sudo password for").count(), 1, "{screen}");

        for host in lab.hosts() {
            eventually("the copy to go", || host.sh(TEMPORARY_COPIES).quiet().ok().is_empty());
            assert_eq!(host.sh(&format!("{files} | diff /run/files -")).output().stdout, "");
        }
    });
}

#[test]
fn when_skeg_is_killed_in_mid_upload_its_ssh_and_its_copy_go_too() {
    lab::run(Hosts::count(1), |lab| {
        let host = lab.host(1);
        host.sh("nft add table ip slow; nft add chain ip slow in '{ type filter hook input priority 0; }'
            nft add rule ip slow in tcp dport 22 limit rate over 2 mbytes/second drop")
            .ok();
        let plan = lab.ssh_cluster("test", &[1], &[]).plan().spawn();
        eventually("the upload to begin", || host.sh("test -s /tmp/skeg.*/bin/skeg").succeeds());
        assert_eq!(plan.kill().code, None);
        eventually("the copy to go", || host.sh(TEMPORARY_COPIES).quiet().ok().is_empty());
        eventually("ssh to end", || !lab.sh("pgrep -x ssh").succeeds());
    });
}
