use std::time::Instant;

use serde_json::json;
use skeg_protocol::paths;

use super::{Agent, Call, install};
use crate::lab::{self, Hosts, Lab, VIRTUAL_IP, eventually};

/// Configures the agents as each other's peers.
pub fn share(agents: &mut [Agent], address: &str) {
    let all: Vec<_> = agents.iter().map(|agent| agent.config["addresses"][0].clone()).collect();
    for agent in agents {
        let peers: Vec<_> = all.iter().filter(|peer| **peer != agent.config["addresses"][0]).collect();
        agent.config["virtualIp"] = json!({"address": address, "peers": peers});
    }
}

/// Waits until exactly one of the agents has the address, and the workstation reaches it there.
fn holder<'a>(agents: impl IntoIterator<Item = &'a Agent> + Clone, address: &str) -> &'a Agent {
    let mut holders = Vec::new();
    eventually("a single holder that answers", || {
        holders = agents.clone().into_iter().filter(|agent| agent.has_address(address)).collect();
        let [holder] = holders[..] else { return false };
        Call::open(address).is_ok_and(|call| {
            holder.host.sh(&format!("ss -Htn dport = :{}", call.stream.local_addr().unwrap().port())).prints("ESTAB")
        })
    });
    holders[0]
}

fn successor<'a>(agents: &'a [Agent], former: &Agent, address: &str) -> &'a Agent {
    let started = Instant::now();
    let successor = holder(agents.iter().filter(|agent| agent.host.name != former.host.name), address);
    println!("{} answered within {:.2?}", successor.host.name, started.elapsed());
    successor
}

fn survive_every_loss(lab: &Lab, address: &str) {
    let (mut agents, _servers) = install(lab, 1);
    if address.contains(':') {
        agents.iter_mut().for_each(|agent| agent.config["addresses"].as_array_mut().unwrap().reverse());
    }
    share(&mut agents, address);
    agents.iter().for_each(Agent::start);

    let cut = holder(&agents, address);
    let neighbour = if address.contains(':') { "fd77::1" } else { "10.77.0.1" };
    assert!(!cut.host.sh(&format!("ip route get {neighbour}")).ok().contains(address), "it is never the source");
    cut.host.cut_off();
    successor(&agents, cut, address);
    cut.host.heal();

    let frozen = holder(&agents, address);
    frozen.signal("STOP");
    let next = successor(&agents, frozen, address);
    eventually("a frozen agent's address to expire", || !frozen.has_address(address));
    frozen.signal("CONT");
    assert_eq!(holder(&agents, address).host.name, next.host.name);

    next.end("KILL");
    let resigning = successor(&agents, next, address);
    next.start();
    assert!(!next.has_address(address), "a returning member does not preempt");

    let mut call = Call::eventually(address);
    resigning.host.sh(&format!("touch {}", paths::AGENT_RESIGN)).ok();
    let stopping = successor(&agents, resigning, address);
    assert!(call.is_ended(), "a client is not left hanging");

    stopping.end("TERM");
    assert!(!stopping.has_address(address));
    let last = successor(&agents, stopping, address);
    assert_ne!(last.host.name, resigning.host.name);

    resigning.host.sh(&format!("rm {}", paths::AGENT_RESIGN)).ok();
    last.host.power_off();
    assert_eq!(successor(&agents, last, address).host.name, resigning.host.name);
}

#[test]
fn an_ipv4_address_survives_every_loss_of_its_holder() {
    lab::run(Hosts::count(3), |lab| survive_every_loss(lab, VIRTUAL_IP));
}

#[test]
fn an_ipv6_address_survives_every_loss_of_its_holder() {
    lab::run(Hosts::count(3), |lab| survive_every_loss(lab, "fd77::100"));
}

#[test]
fn the_holder_keeps_the_address_while_members_come_and_go() {
    lab::run(Hosts::count(3), |lab| {
        let (mut agents, _servers) = install(lab, 1);
        // The weakest member founds the cluster, and hears of the others last.
        agents.reverse();
        share(&mut agents[..1], VIRTUAL_IP);
        agents[0].start();
        let mut call = Call::eventually(VIRTUAL_IP);
        share(&mut agents, VIRTUAL_IP);
        agents[1..].iter().for_each(Agent::start);
        // Long enough for a newcomer that hears nothing to take the address.
        std::thread::sleep(std::time::Duration::from_secs(2));
        agents[0].reload();
        for agent in &agents[1..] {
            agent.end("TERM");
            assert!(!agent.log().contains("holding"));
        }
        share(&mut agents[..1], VIRTUAL_IP);
        agents[0].reload();
        agents[0].host.sh(&format!("touch {}", paths::AGENT_RESIGN)).ok();
        agents[0].signal("HUP");
        assert!(call.echoes() && agents[0].has_address(VIRTUAL_IP));

        share(&mut agents[..1], "10.77.0.101");
        agents[0].reload();
        assert!(!agents[0].has_address(VIRTUAL_IP) && Call::eventually("10.77.0.101").echoes());
    });
}

#[test]
fn another_clusters_adverts_are_ignored() {
    lab::run(Hosts::count(2), |lab| {
        let (mut agents, _servers) = install(lab, 1);
        share(&mut agents, VIRTUAL_IP);
        agents[1].config["clusterId"] = json!("other");
        agents.iter().for_each(Agent::start);
        eventually("each cluster to elect its own holder", || agents.iter().all(|agent| agent.has_address(VIRTUAL_IP)));
    });
}
