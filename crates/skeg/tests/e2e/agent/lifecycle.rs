use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use skeg_protocol::paths;

use super::virtual_ip::share;
use super::{Call, PROGRAM, install};
use crate::lab::{self, Hosts, VIRTUAL_IP, eventually};

#[test]
fn a_new_program_takes_over_the_address_and_every_connection() {
    lab::run(Hosts::count(2), |lab| {
        let (mut agents, _servers) = install(lab, 1);
        agents[0].config["virtualIp"] = json!({"address": VIRTUAL_IP, "peers": []});
        agents[0].start();
        share(&mut agents, VIRTUAL_IP);
        agents[0].reload();
        agents[1].start();
        let (mut idle, mut busy) = (Call::eventually(VIRTUAL_IP), Call::eventually(VIRTUAL_IP).stream);
        let done = AtomicBool::new(false);
        let traffic = || {
            let sent: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(100);
            let mut received = vec![0; sent.len()];
            while !done.load(Ordering::Relaxed) {
                busy.write_all(&sent).and_then(|()| busy.read_exact(&mut received)).unwrap();
                assert!(received == sent && Call::open(VIRTUAL_IP).unwrap().echoes());
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        };
        let agent = &mut agents[0];
        let replacements = || {
            for round in 0..5 {
                let program = format!("{PROGRAM}{round}");
                // A program that brings its own C library is started by a script like this.
                let launcher =
                    format!("#!/bin/sh\nexport SKEG_PROGRAM=$(command -p readlink -f \"$0\")\nexec {program} \"$@\"\n");
                agent
                    .host
                    .sh(&format!("ln {PROGRAM} {program}; cat >{program}.sh; chmod +x {program}.sh"))
                    .stdin(launcher)
                    .ok();
                agent.config["program"] = json!(if round % 2 == 0 { format!("{program}.sh") } else { program.clone() });
                agent.write_config();
                // Some of these land in the middle of the exec.
                let pid = "$(systemctl show --value -p MainPID agent)";
                agent.host.sh(&format!("p={pid}; for i in $(seq 30); do kill -HUP $p; sleep 0.001; done")).ok();
                agent.await_ready();
                assert_eq!(agent.host.sh(&format!("readlink /proc/{pid}/exe")).ok(), program);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(traffic);
            let outcome = scope.spawn(replacements).join();
            done.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        assert!(idle.echoes());
        assert!(!agents[1].log().contains("holding"));
    });
}

#[test]
fn a_bad_reload_is_reported_and_disturbs_nothing() {
    lab::run(Hosts::count(1), |lab| {
        let (mut agents, _servers) = install(lab, 1);
        let agent = &mut agents[0];
        agent.start();
        let (good, mut call) = (agent.config.clone(), Call::eventually(&agent.host.address));
        for (field, value, complaint) in [
            ("program", json!("/missing"), "cannot run /missing"),
            ("format", json!(99), "it has format 99"),
            ("addresses", json!([]), "the node has no address"),
            ("addresses", json!(["10.77.0.99"]), "no link has the node's address 10.77.0.99"),
            ("virtualIp", json!({"address": agent.host.address, "peers": []}), "is this node's own address"),
        ] {
            agent.config[field] = value;
            agent.write_config();
            agent.signal("HUP");
            agent.await_log(complaint);
            assert!(!agent.is_ready());
            assert!(call.echoes() && Call::open(&agent.host.address).unwrap().echoes());
            agent.config = good.clone();
            agent.reload();
        }
    });
}

#[test]
fn it_needs_no_api_server_and_cleans_up_after_itself() {
    lab::run(Hosts::count(1), |lab| {
        let (mut agents, servers) = install(lab, 1);
        servers[0].filter("drop");
        let agent = &mut agents[0];
        let settings = "ip -4 route; ip -6 route; ip -brief link; ip -brief address show scope global; nft list ruleset
            find /etc/cni /run/skeg -type f || true; sysctl net.ipv6.conf.default.accept_dad";
        let before = agent.host.sh(settings).ok();
        agent.config["virtualIp"] = json!({"address": VIRTUAL_IP, "peers": []});
        agent.config["network"]["tunnel"] = json!("always");
        agent.start();
        assert!(agent.has_address(VIRTUAL_IP));
        assert!(agent.host.sh(&format!("cat {}/10-skeg.conflist", paths::CNI_CONFIG)).prints(r#""mtu": 1450"#));

        agent.end("KILL");
        for _ in 0..2 {
            agent.host.sh("skeg agent clean-up").ok();
            assert_eq!(agent.host.sh(settings).ok(), before);
        }
    });
}

#[test]
fn a_rebooted_node_keeps_pods_closed_until_it_knows_of_no_policy() {
    lab::run(Hosts::count(1), |lab| {
        let (agents, servers) = install(lab, 1);
        let closed = || agents[0].host.sh("nft list table inet skeg-policy").prints("10.244.1.0");
        agents[0].host.sh("mkdir -p /var/lib/cni/results").ok();
        servers[0].filter("reject with tcp reset");
        agents[0].start();
        assert!(closed());
        servers[0].filter("accept");
        eventually("the filter to go", || !closed());
    });
}
