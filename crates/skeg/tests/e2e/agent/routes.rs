use serde_json::{Value, json};
use skeg_protocol::agent::ADDRESSES_ANNOTATION;

use super::{Agent, install};
use crate::lab::{self, Command, Hosts, Lab, eventually};

fn node(agent: &Agent) -> Value {
    let (host, ranges) = (&agent.host, &agent.config["network"]["nodeRanges"]);
    let annotations = json!({ADDRESSES_ANNOTATION: format!("{},{}", host.address, host.address6)});
    json!({"metadata": {"name": host.name, "uid": host.name, "annotations": annotations}, "spec": {"podCIDRs": ranges}})
}

/// The first address of each of a node's ranges, where its sshd answers in place of a pod.
fn pod_addresses(number: usize) -> [String; 2] {
    [format!("10.244.{number}.1"), format!("fd01:0:0:{number}::1")]
}

fn dial(agent: &Agent, address: &str) -> Command {
    agent.host.sh(&format!("timeout 5 bash -c 'head -c 3 </dev/tcp/{address}/22'"))
}

fn await_path(from: &Agent, to: usize, link: &str) {
    for address in pod_addresses(to) {
        eventually(&format!("a route from {} to {address} by {link}", from.host.name), || {
            from.host.sh(&format!("ip route get {address}")).prints(&format!("dev {link} "))
        });
        eventually(&format!("{address} to answer"), || dial(from, &address).prints("SSH"));
    }
}

fn start_all(lab: &Lab, adjust: impl Fn(&mut Value)) -> (Vec<Agent>, super::StandIn) {
    let (mut agents, mut servers) = install(lab, 1);
    servers[0].set_nodes(&agents.iter().map(node).collect::<Vec<_>>());
    for (number, agent) in (1..).zip(&mut agents) {
        for address in pod_addresses(number) {
            agent.host.sh(&format!("ip address add {address} dev lo")).ok();
        }
        agent.config["network"]["tunnel"] = json!("acrossRouters");
        adjust(&mut agent.config);
        agent.start();
    }
    (agents, servers.remove(0))
}

#[test]
fn routes_are_direct_on_a_link_tunnelled_across_a_router_and_mended() {
    lab::run(Hosts::count(3).routed(1), |lab| {
        let (mut agents, _server) = start_all(lab, |_| {});
        let reachable = |agent| {
            await_path(agent, 2, "eth0");
            await_path(agent, 3, "skeg-vxlan");
        };
        reachable(&agents[0]);
        let flap = "ip link set eth0 down; ip link set eth0 up; ip address replace fd77::11/64 dev eth0 nodad
            ip route add default via 10.77.0.1; ip route replace default via fd77::1";
        for damage in [flap, "ip link set skeg-vxlan down", "ip link delete skeg-vxlan", "ip route flush proto 107"] {
            agents[0].host.sh(damage).ok();
            reachable(&agents[0]);
        }
        for agent in &mut agents {
            agent.config["network"]["tunnel"] = json!("always");
            agent.reload();
        }
        await_path(&agents[0], 2, "skeg-vxlan");
        for agent in &mut agents[..2] {
            agent.config["network"]["tunnel"] = json!("none");
            agent.reload();
        }
        await_path(&agents[0], 2, "eth0");
        assert!(!agents[0].host.sh("ip link").prints("skeg-vxlan"));
    });
}

#[test]
fn routes_go_with_their_node_but_never_with_the_api() {
    lab::run(Hosts::count(2).routed(1), |lab| {
        let (agents, server) = start_all(lab, |config| config["addresses"].as_array_mut().unwrap().reverse());
        let first = &agents[0];
        await_path(first, 2, "skeg-vxlan");
        assert!(first.host.sh("ip link show skeg-vxlan").prints("mtu 1430"), "the tunnel runs over IPv6");

        server.filter("reject with tcp reset");
        first.end("KILL");
        first.start();
        first.await_log("cannot GET /api/v1/nodes");
        await_path(first, 2, "skeg-vxlan");

        let mut greedy = node(&agents[1]);
        greedy["metadata"]["annotations"][ADDRESSES_ANNOTATION] = json!("10.77.0.50,fd77::50");
        greedy["spec"]["podCIDRs"] = json!(["10.77.0.0/25", "10.244.1.128/25", "10.244.0.0/16", "10.244.50.0/24"]);
        server.set_nodes(&[node(first), greedy]);
        server.filter("accept");
        let routes =
            "ip -4 route show proto 107 type unicast | cut -d ' ' -f 1; ip -6 route show proto 107 type unicast
            ip neighbour show dev skeg-vxlan nud permanent; bridge fdb show dev skeg-vxlan";
        eventually("only the one proper range to be routed", || first.host.sh(routes).quiet().ok() == "10.244.50.0/24");

        let received = || first.host.sh("ip -json -stats link show skeg-vxlan").ok();
        let received =
            || serde_json::from_str::<Value>(&received()).unwrap()[0]["stats64"]["rx"]["packets"].as_u64().unwrap();
        eventually("the former node to be unknown", || !first.host.sh("nft list ruleset").prints("fd78::12"));
        let before = received();
        agents[1].host.sh("ip route get 10.244.1.1 | grep skeg-vxlan; bash -c 'echo >/dev/udp/10.244.1.1/9'").ok();
        assert_eq!(received(), before, "only nodes may use the tunnel");

        for unowned in ["10.244.1.9", "10.244.2.1", "10.96.0.9", "fd01:0:0:2::1", "fd02::9"] {
            let complaint = dial(first, unowned).exits(1).stderr;
            assert!(complaint.contains("No route to host") || complaint.contains("refused"), "{complaint}");
        }
    });
}
