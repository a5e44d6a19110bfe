use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::Shutdown;

use serde_json::json;
use skeg_pki::Authority;

use super::stand_in::StandIn;
use super::{Agent, Call, install};
use crate::lab::{self, Hosts, eventually};

/// Which servers answer a dozen new connections, none of which may fail.
fn answering(agent: &Agent) -> BTreeSet<u8> {
    (0..12).map(|_| Call::open(&agent.host.address).unwrap().server).collect()
}

#[test]
fn connections_go_to_the_best_servers_and_never_fail_while_one_listens() {
    lab::run(Hosts::count(1), |lab| {
        let (mut agents, servers) = install(lab, 3);
        let agent = &mut agents[0];
        let impostor = StandIn::start(&Authority::generate("other").unwrap(), 3);
        agent.config["apiServers"].as_array_mut().unwrap().push(json!(impostor.address));
        agent.start();
        eventually("the verified servers to share the load", || answering(agent) == [0, 1, 2].into());
        assert!(Call::eventually(&agent.host.address6).echoes());

        let mut earlier = std::iter::repeat_with(|| Call::eventually(&agent.host.address))
            .take(12)
            .find(|call| call.server == 0)
            .unwrap();
        servers[0].set_ready(false);
        eventually("the unready server to be spared", || answering(agent) == [1, 2].into());
        assert!(earlier.echoes(), "an unready server's connections are left to finish");

        servers[1].filter("reject with tcp reset");
        assert!(!answering(agent).contains(&1));
        servers[2].filter("drop");
        assert!(!answering(agent).contains(&2));
        eventually("the server that answers at all to be preferred", || answering(agent) == [0].into());

        servers[0].filter("drop");
        earlier.stream.write_all(b"into the void").unwrap();
        assert!(earlier.is_ended(), "a connection to a dead server ends");
    });
}

#[test]
fn a_large_stream_with_a_slow_reader_and_a_half_close_arrives_whole() {
    lab::run(Hosts::count(1), |lab| {
        let (agents, _servers) = install(lab, 1);
        agents[0].start();
        agents[0].await_log(": ready");
        let stream = Call::eventually(&agents[0].host.address).stream;
        let sent: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(256 * 1024);
        let mut received = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
            // Every window on the way stays full for longer than a dead server is given.
            std::thread::sleep(std::time::Duration::from_secs(7));
            (&stream).read_to_end(&mut received).unwrap();
        });
        assert!(received == sent, "{} of {} bytes arrived", received.len(), sent.len());
    });
}

#[test]
fn a_worker_without_ipv6_listens_on_loopback_only() {
    lab::run(Hosts::count(1), |lab| {
        let (mut agents, _servers) = install(lab, 1);
        let agent = &mut agents[0];
        agent.host.sh("sysctl -q net.ipv6.conf.all.disable_ipv6=1").ok();
        for list in ["/addresses", "/network/nodeRanges", "/network/clusterRanges", "/network/serviceRanges"] {
            agent.config.pointer_mut(list).unwrap().as_array_mut().unwrap().pop();
        }
        agent.start();
        assert!(Call::eventually(&agent.host.address).echoes());

        agent.config["role"] = json!("worker");
        agent.reload();
        assert!(Call::open(&agent.host.address).is_err());
        assert_eq!(agent.host.sh("bash -c 'exec 3<>/dev/tcp/127.0.0.1/6443; echo >&3; head -c 1 <&3'").ok(), "0");
    });
}
