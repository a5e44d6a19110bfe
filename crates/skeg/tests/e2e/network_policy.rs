//! NetworkPolicy on the built-in network, with real traffic within and across nodes.

mod end;
mod site;

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use self::end::End;
use self::end::Port::{self, Sctp, Tcp, Udp};
use self::site::Site;
use crate::lab::{self, BUSYBOX, Hosts, Lab, eventually};

const AGENT: &str = "skeg agent";

fn role(name: &str) -> Value {
    json!({"matchLabels": {"role": name}})
}

fn team(name: &str) -> Value {
    json!({"matchLabels": {"team": name}})
}

fn in_shop(pod: &str) -> bool {
    matches!(pod, "db" | "near" | "far")
}

fn into_db(rule: Value) -> Value {
    json!({"podSelector": role("db"), "ingress": [rule]})
}

fn out_of_db(rule: Value) -> Value {
    json!({"podSelector": role("db"), "policyTypes": ["Egress"], "egress": [rule]})
}

/// In each family, the range with this many bits to spare around `around`, without the address of `except`.
fn blocks(around: &End, spare: u8, except: Option<&End>) -> Vec<Value> {
    let block = |(family, bits): (usize, u8)| {
        let holes = Vec::from_iter(except.map(|end| format!("{}/{bits}", end.addresses[family])));
        json!({"ipBlock": {"cidr": format!("{}/{}", around.addresses[family], bits - spare), "except": holes}})
    };
    [(0, 32), (1, 128)].map(block).into()
}

/// A title, the policies in `shop`, and whether a source may reach a destination's port.
type Case = (&'static str, Vec<Value>, fn(&str, &str, Port) -> bool);

fn cases(site: &Site) -> Vec<Case> {
    let expression = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let by_expressions = json!({
        "namespaceSelector": {"matchExpressions": [expression("kubernetes.io/metadata.name", "In", &["shop", "lab"])]},
        "podSelector": {"matchExpressions": [expression("role", "NotIn", &["frontend"]), expression("role", "Exists", &[])]},
    });
    let far_side = [blocks(site.end("far"), 8, Some(site.end("far"))), blocks(site.end("node1"), 0, None)].concat();
    vec![
        ("deny all ingress", vec![json!({"podSelector": {}})], |_, to, _| !in_shop(to)),
        ("deny all egress", vec![json!({"podSelector": {}, "policyTypes": ["Egress"]})], |from, _, _| !in_shop(from)),
        (
            "allow all adds to deny all",
            vec![
                json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}),
                into_db(json!({})),
                out_of_db(json!({})),
            ],
            |from, to, _| [from, to].iter().all(|pod| !matches!(*pod, "near" | "far")),
        ),
        (
            "pods of its own namespace, not those on the host's network",
            vec![into_db(json!({"from": [{"podSelector": role("frontend")}]}))],
            |from, to, _| to != "db" || in_shop(from),
        ),
        (
            "a namespace and pods in it",
            vec![into_db(json!({"from": [{"namespaceSelector": team("lab"), "podSelector": role("frontend")}]}))],
            |from, to, _| to != "db" || from == "guest",
        ),
        (
            "a namespace or pods",
            vec![into_db(json!({"from": [{"namespaceSelector": team("lab")}, {"podSelector": role("frontend")}]}))],
            |from, to, _| to != "db" || from != "node1",
        ),
        ("expressions", vec![into_db(json!({"from": [by_expressions]}))], |from, to, _| to != "db" || from == "tool"),
        ("from blocks, with an exception", vec![into_db(json!({"from": far_side}))], |from, to, _| {
            to != "db" || matches!(from, "tool" | "node1")
        }),
        (
            "to blocks, its own node among them",
            vec![out_of_db(
                json!({"to": blocks(site.end("node0"), 8, Some(site.end("node1"))), "ports": [{"port": 81}]}),
            )],
            |from, to, port| from != "db" || (to == "node0" && port == Tcp(81)),
        ),
        (
            "protocols",
            vec![
                into_db(json!({"ports": [{"protocol": "SCTP", "port": 80}, {"port": 81}]})),
                out_of_db(json!({"ports": [{"protocol": "UDP"}, {"protocol": "SCTP", "port": 81}]})),
            ],
            |from, to, port| (to != "db" || matches!(port, Sctp(80) | Tcp(81))) && (from != "db" || port == Udp(80)),
        ),
        (
            "ranges of ports, and egress rules that imply both types",
            vec![json!({"podSelector": role("db"), "egress": [
                {"ports": [{"port": 70, "endPort": 80}, {"port": 82, "endPort": 90}]},
            ]})],
            |from, to, port| to != "db" && (from != "db" || port == Tcp(80)),
        ),
        (
            "named ports, inwards",
            vec![json!({"podSelector": {}, "ingress": [{"ports": [{"port": "http"}]}]})],
            |_, to, port| !in_shop(to) || port == Tcp(if to == "near" { 81 } else { 80 }),
        ),
        ("named ports, outwards", vec![out_of_db(json!({"ports": [{"port": "http"}]}))], |from, to, port| {
            from != "db" || matches!((to, port), ("near" | "tool", Tcp(81)) | ("far" | "guest", Tcp(80)))
        }),
        (
            "both ends must agree",
            vec![
                into_db(json!({"ports": [{"port": 80, "endPort": 81}]})),
                json!({"podSelector": role("frontend"), "policyTypes": ["Egress"], "egress": [
                    {"to": [{"podSelector": role("db")}], "ports": [{"port": 80}, {"protocol": "UDP"}]},
                ]}),
            ],
            |from, to, port| match from {
                "near" | "far" => to == "db" && port == Tcp(80),
                _ => to != "db" || matches!(port, Tcp(_)),
            },
        ),
    ]
}

#[test]
fn policies_follow_the_documentation_and_fail_closed() {
    lab::run(Hosts::none(), |lab| {
        let mut site = Site::create(lab);
        site.expect("no policy", |_, _, _| true);
        assert!(forgery_arrives(&site, 1), "without a policy nothing checks an IPv6 source");
        for (title, policies, allowed) in cases(&site) {
            site.set_policies(&policies);
            site.expect(title, allowed);
        }
        discovery_works_for_isolated_pods(&site);
        labels_decide_and_addresses_cannot_be_forged(&site);
        an_absent_agent_or_api_opens_nothing(&mut site);
        no_pod_starts_open_even_after_a_reboot(lab, &mut site);

        site.expect("no policy again", |_, _, _| true);
        for node in ["node0", "node1"] {
            eventually("the table to go", || !site.end(node).sh("nft list tables").contains("skeg-policy"));
        }
    });
}

fn discovery_works_for_isolated_pods(site: &Site) {
    site.set_policies(&[json!({"podSelector": role("db"), "egress": [{"to": [{"namespaceSelector": team("lab")}]}]})]);
    let allowed = |from: &str, to: &str, _| to != "db" && (from != "db" || matches!(to, "guest" | "tool"));
    site.expect("only to a namespace", allowed);
    let (db, tool) = (site.end("db"), site.end("tool"));
    for end in [db, site.end("node0")] {
        end.sh("ip neighbour flush all");
    }
    site.expect("with neighbours forgotten", allowed);

    site.end("node1").sh(&format!("set -- $(ip route get {}); ip link set $3 mtu 1280", tool.addresses[0]));
    for address in tool.addresses {
        eventually("a large datagram to pass the narrow link", || db.is_answered((address, 80).into(), 1400));
    }
}

/// Whether `db` gets a packet that `tool` sends in the name of `far`.
fn forgery_arrives(site: &Site, family: usize) -> bool {
    let (tool, db, stolen) = (site.end("tool"), site.end("db"), site.end("far").addresses[family]);
    tool.sh(&format!("ip address add {stolen} dev lo {}", ["", "nodad"][family]));
    let arrives = (0..3).any(|_| tool.delivers_sctp(stolen, db, (db.addresses[family], 80).into()));
    tool.sh(&format!("ip address delete {stolen}/{} dev lo", [32, 128][family]));
    arrives
}

fn labels_decide_and_addresses_cannot_be_forged(site: &Site) {
    site.set_policies(&[into_db(
        json!({"from": [{"namespaceSelector": team("shop"), "podSelector": role("frontend")}]}),
    )]);
    site.expect("before labels change", |from, to, _| to != "db" || in_shop(from));
    assert!(!forgery_arrives(site, 0) && !forgery_arrives(site, 1));
    site.kubectl("label --overwrite namespace lab team=shop").ok();
    site.kubectl("label --overwrite --namespace shop pod far role=retired").ok();
    site.expect("after labels change", |from, to, _| to != "db" || matches!(from, "near" | "guest"));
}

fn an_absent_agent_or_api_opens_nothing(site: &mut Site) {
    site.set_policies(&[json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]})]);
    let allowed = |_: &str, to: &str, port| !in_shop(to) || port == Tcp(80);
    site.expect("one port", allowed);
    let far = site.pods().into_iter().find(|pod| pod["metadata"]["name"] == "far").unwrap();
    let agent = site.end("node1").process(AGENT).unwrap();
    let api_server = site.ends.iter().filter(|end| end.is_node).find_map(|end| end.process("kube-apiserver")).unwrap();

    // The kubelet replaces a dead sandbox without asking the API.
    kill_process(agent, Signal::STOP).unwrap();
    let end = site.ends.iter_mut().find(|end| end.name == "far").unwrap();
    kill_process(end.sandbox, Signal::KILL).unwrap();
    *end = End::of(&far, Some(end.sandbox));
    let allowed_but_for_far = |from: &str, to: &str, port| from != "far" && to != "far" && allowed(from, to, port);
    site.expect("a sandbox that the agent has not seen", allowed_but_for_far);

    kill_process(api_server, Signal::STOP).unwrap();
    kill_process(agent, Signal::KILL).unwrap();
    eventually("a new agent", || site.end("node1").process(AGENT).is_some_and(|new| new != agent));
    site.expect("a new agent with no API", allowed_but_for_far);
    kill_process(api_server, Signal::CONT).unwrap();
    site.expect("the API is back", allowed);
}

fn no_pod_starts_open_even_after_a_reboot(lab: &Lab, site: &mut Site) {
    let mute = json!({"podSelector": {"matchLabels": {"run": "eager"}}, "policyTypes": ["Egress"]});
    site.set_policies(&[mute, into_db(json!({"from": [{"podSelector": role("frontend")}]}))]);
    let allowed = |from: &str, to: &str, _| to != "db" || from == "near";
    site.expect("before the reboot", allowed);
    let kubelet = site.end("node0").addresses[0];
    let script = format!("until nc -w 1 {kubelet} 10250 </dev/null; do echo closed; done; echo open; sleep 3600");
    let run = format!("run eager --namespace shop --image {BUSYBOX} --command -- sh -c");
    site.kubectl(&run).arg(script).ok();
    let log = |site: &Site| site.kubectl("logs --namespace shop eager").quiet().output().stdout;
    let first_attempt = |site: &Site| {
        let mut first = None;
        eventually("the pod's first attempt", || {
            first = log(site).lines().find(|line| matches!(*line, "open" | "closed")).map(String::from);
            first.is_some()
        });
        first.unwrap()
    };
    assert_eq!(first_attempt(site), "closed");

    lab.skeg("stop test").ok();
    lab.skeg("start test").ok();
    site.find_ends();
    site.expect("after the reboot", allowed);
    let restarts = "get --namespace shop pod eager --output jsonpath={.status.containerStatuses[0].restartCount}";
    eventually("the pod to start again", || site.kubectl(restarts).quiet().ok() != "0");
    assert_eq!(first_attempt(site), "closed");
    site.set_policies(&[]);
    eventually("the same attempt to succeed with no policy", || log(site).contains("open"));
}

#[test]
#[ignore = "a measurement"]
fn a_change_among_a_thousand_policies_is_timed() {
    lab::run(Hosts::none(), |lab| {
        let site = Site::create(lab);
        let (db, far) = (site.end("db"), site.end("far"));
        let agent = site.end("node0").process(AGENT).unwrap();
        let report_memory = |when| {
            let status = fs::read_to_string(format!("/proc/{agent}/status"));
            let lines =
                status.as_ref().unwrap().lines().filter(|line| line.starts_with("Rss") || line.starts_with("VmHWM"));
            println!("the agent {when}: {}", lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "));
        };
        report_memory("with no policy");
        site.set_policies(&[into_db(json!({"ports": [{"port": 1}]}))]);
        site.expect("one policy", |_, to, _| to != "db");
        report_memory("with one policy");

        // All select the same pod, and no two share their ports or their peers.
        let policy = |number: u16| {
            let block = json!({"cidr": format!("172.16.{}.{}/32", number / 256, number % 256)});
            into_db(
                json!({"from": [{"podSelector": role("frontend")}, {"ipBlock": block}], "ports": [{"port": 1000 + number}]}),
            )
        };
        site.set_policies(&(0..1000).map(policy).collect::<Vec<_>>());
        site.expect("a thousand policies", |_, to, _| to != "db");
        // In hundredths of a second, with that of its children.
        let processor_time = || {
            let stat = fs::read_to_string(format!("/proc/{agent}/stat")).unwrap();
            stat.split(' ').skip(13).take(4).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
        };
        let (before, mut times) = (processor_time(), Vec::new());
        for port in [80, 1000].repeat(10) {
            let patch = json!([{"op": "replace", "path": "/spec/ingress/0/ports/0/port", "value": port}]).to_string();
            let patch = site.kubectl("patch --namespace shop networkpolicy policy-0 --type json --patch").arg(patch);
            let started = Instant::now();
            let patching = thread::spawn(|| patch.quiet().ok());
            while far.connects((db.addresses[0], 80).into(), Duration::from_millis(10)) != (port == 80) {
                assert!(started.elapsed() < Duration::from_secs(60), "the change had no effect");
                thread::sleep(Duration::from_millis(5));
            }
            times.push(started.elapsed());
            patching.join().unwrap();
        }
        times.sort();
        println!("from the start of kubectl to the effect: median {:.2?}, longest {:.2?}", times[10], times[19]);
        println!("processor time of the agent and nft for each: {} ms", (processor_time() - before) * 10 / 20);
        report_memory("with a thousand policies");
    });
}
