//! Host keys, jump hosts and the user's own configuration.

use std::fs;
use std::path::Path;

use skeg_spec::Ssh;

use super::{Client, settings};
use crate::lab::{self, Host, Hosts, Lab};

fn recorded_names(file: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_to_string(file).unwrap().lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    names.sort();
    names
}

fn fingerprint(host: &Host) -> String {
    host.sh("ssh-keygen -l -f /etc/ssh/ssh_host_ed25519_key.pub | cut -d ' ' -f 2").ok()
}

fn configured(lab: &Lab, config: &str) -> Client {
    Client::new(Ssh { config_file: Some(lab.write("config", config)), ..settings(lab) })
}

#[test]
fn thirty_hosts_are_reached_through_one_bastion_and_each_key_is_recorded_once() {
    lab::run(Hosts::count(2), |lab| {
        let (bastion, target) = (lab.host(1), lab.host(2));
        Client::new(settings(lab)).install_skeg(&target.address);
        let addresses: Vec<_> = (101..=130).map(|number| format!("10.77.0.{number}")).collect();
        bastion.sh("printf 'Port 2222\nMaxStartups 10\n' >>/etc/ssh/sshd_config; systemctl restart ssh").ok();
        target.sh(&format!("for a in {}; do ip addr add $a/24 dev eth0; done", addresses.join(" "))).ok();
        lab.sh("ip route add unreachable 10.77.0.96/27; ip route add unreachable 10.77.0.128/27").ok();

        let (key, known_hosts) = (lab.path("it's 100% \"my\" key"), lab.path("new folder/%h's \\ hosts"));
        fs::rename(lab.path("key"), &key).unwrap();
        let client = Client::new(Ssh {
            jump: Some(format!("root@[{}]:2222", bastion.address6)),
            identity_file: Some(key),
            known_hosts_file: Some(known_hosts.clone()),
            ..settings(lab)
        });
        std::thread::scope(|threads| {
            for address in &addresses {
                threads.spawn(|| client.becomes_root(address));
            }
        });
        assert_eq!(recorded_names(&known_hosts), [addresses, vec![format!("[{}]:2222", bastion.address6)]].concat());
    });
}

#[test]
fn the_users_aliases_and_jump_hosts_are_followed_and_a_bastions_changed_key_stops_the_run() {
    lab::run(Hosts::count(3), |lab| {
        let [outer, inner, target] = [1, 2, 3].map(|number| lab.host(number));
        let client = configured(
            lab,
            &format!(
                "Host outer\n HostName {}\nHost inner\n HostName {}\nHost node\n HostName {}\n ProxyJump outer,inner\n\
                 Host *\n User root\n RequestTTY force\n RemoteCommand top\n LogLevel QUIET\n",
                outer.address, inner.address, target.address6
            ),
        );
        client.becomes_root("node");
        assert!(target.sh("journalctl --unit ssh").ok().contains(&format!("for ops from {}", inner.address6)));
        assert_eq!(recorded_names(&lab.path("known_hosts")), [&*outer.address, &inner.address, &target.address6]);

        let old = fingerprint(&outer);
        outer.wipe_with_new_key();
        client.untrusted("node", &[&outer.address, &old, &fingerprint(&outer)]);
    });
}

#[test]
fn a_changed_key_stops_the_run_and_shows_both_fingerprints() {
    lab::run(Hosts::count(1), |lab| {
        let (host, client) = (lab.host(1), configured(lab, "HashKnownHosts yes\nStrictHostKeyChecking no\n"));
        client.becomes_root(&host.address);
        let (old, recorded) = (fingerprint(&host), fs::read(lab.path("known_hosts")).unwrap());
        host.wipe_with_new_key();
        let message = client.untrusted(&host.address, &[&host.address, &old, &fingerprint(&host)]);
        assert_eq!(fs::read(lab.path("known_hosts")).unwrap(), recorded);

        let advice = message.split('`').nth(1).unwrap();
        lab.sh(advice).ok();
        client.becomes_root(&host.address);
    });
}

#[test]
fn the_known_type_of_key_is_asked_for() {
    lab::run(Hosts::count(1), |lab| {
        let host = lab.host(1);
        let key = host.sh("ssh-keygen -A >&2; systemctl restart ssh; cat /etc/ssh/ssh_host_rsa_key.pub").ok();
        let known_hosts = lab.write("known_hosts", format!("{} {key}\n", host.address));
        Client::new(settings(lab)).becomes_root(&host.address);
        assert_eq!(recorded_names(&known_hosts), [host.address]);
    });
}

#[test]
fn the_users_stricter_settings_hold() {
    lab::run(Hosts::count(1), |lab| {
        let host = lab.host(1);
        configured(lab, "StrictHostKeyChecking yes\n").untrusted(&host.address, &["host key is known"]);
        assert!(!lab.path("known_hosts").exists());

        host.sh("echo 'Ciphers aes128-gcm@openssh.com' >>/etc/ssh/sshd_config; systemctl restart ssh").ok();
        configured(lab, "Ciphers aes256-ctr\n").unreachable(&host.address, &["no matching cipher"]);
    });
}
