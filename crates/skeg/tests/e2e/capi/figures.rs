//! How long a large move takes, and how much memory, with Cluster API's real CRDs.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::time::Instant;

use super::fleet::{Fleet, assert_same};
use super::{Server, moves, reference};
use crate::lab::{self, Hosts, Lab};

/// Makes its kubeconfig lead through a relay that adds a round-trip time.
fn put_at_a_distance(lab: &Lab, server: &Server, milliseconds: String) {
    let (listener, config) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::fs::read_to_string(&server.conf).unwrap());
    let host = config.split_once("https://").unwrap().1.split_once(':').unwrap().0.to_owned();
    lab.write(&server.conf, config.replace(&format!("{host}:6443"), &listener.local_addr().unwrap().to_string()));
    let mut relay = std::process::Command::new(lab.prepared("delay/delay"));
    relay.args([&milliseconds, &host, "6443"]);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            client.set_nodelay(true).unwrap();
            let [input, output] = [client.try_clone().unwrap(), client].map(OwnedFd::from);
            let mut child = relay.stdin(input).stdout(output).spawn().unwrap();
            std::thread::spawn(move || child.wait());
        }
    });
}

/// `CLUSTERS` changes their number, and `ROUND_TRIP` adds that many milliseconds to each request.
#[test]
#[ignore = "a measurement; needs SKEG_REFERENCE"]
fn two_hundred_clusters_move_in_parallel_and_one_request_at_a_time() {
    lab::run(Hosts::none(), |lab| {
        let count = std::env::var("CLUSTERS").map_or(200, |count| count.parse().unwrap());
        reference::publish_real(lab);
        let servers = Server::start(lab, ["one", "two"]);
        for server in &servers {
            moves::init(lab, server, "-i toy:v0.2.0");
            // No controller runs that could answer them.
            let webhooks = "delete mutatingwebhookconfigurations,validatingwebhookconfigurations,deployments -A -l cluster.x-k8s.io/provider";
            server.kubectl(lab, webhooks).quiet().ok();
        }
        let [one, two] = servers.each_ref().map(|server| Fleet { server, namespace: "fleet" });
        one.make_namespace();
        one.add_clusters(&Vec::from_iter((0..count).map(|number| format!("cluster-{number}"))), 3);
        let whole = one.picture();
        if let Ok(milliseconds) = std::env::var("ROUND_TRIP") {
            servers.iter().for_each(|server| put_at_a_distance(lab, server, milliseconds.clone()));
        }

        let [parallel, serial] = [(one, two, "32"), (two, one, "1")].map(|(from, to, parallelism)| {
            let started = Instant::now();
            let (mut running, mut peak) =
                (moves::moving(lab, from, to).arg("--parallelism").arg(parallelism).spawn(), 0);
            let status = format!("/proc/{}/status", running.id());
            while !running.has_ended() {
                let status = std::fs::read_to_string(&status).unwrap_or_default();
                let high = status
                    .lines()
                    .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
                peak = high.unwrap_or(peak);
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            let seconds = started.elapsed().as_secs_f64();
            assert_eq!(running.wait().code, Some(0));
            assert_same(&to.picture(), &whole);
            assert_same(&from.picture(), &[].into());
            println!(
                "{count} clusters, {} objects, parallelism {parallelism}: {seconds:.1} s, {} MiB",
                whole.len(),
                peak / 1024
            );
            assert!(peak < 200 * 1024);
            seconds
        });
        println!("{:.2} times as fast", serial / parallel);
    });
}
