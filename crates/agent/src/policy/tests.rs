use std::net::IpAddr;

use serde_json::{Value, json};

use super::access::{Access, Cluster};
use super::pods::{NamespaceObject, PodId, PodObject};
use super::ruleset::{Inventory, Ruleset};
use super::sandboxes::Sandbox;
use super::spec::Direction::{self, Egress, Ingress};
use super::spec::PolicyObject;
use super::spec::Protocol::{self, Sctp, Tcp, Udp};
use crate::api::Mirrored;

fn summary<T: Mirrored>(object: Value) -> Option<T::Summary> {
    serde_json::from_value::<T>(object).unwrap().summary()
}

/// A node with the range 10.0.0.0/24. Its pod `web` is in the namespace `shop`, as all policies are.
struct Node {
    cluster: Cluster,
    sandboxes: Vec<Sandbox>,
}

impl Node {
    fn new() -> Self {
        let namespace =
            |name| summary::<NamespaceObject>(json!({"metadata": {"name": name, "labels": {"team": name}}}));
        let namespaces = ["shop", "lab"].into_iter().filter_map(namespace).collect();
        let cluster = Cluster { policies: Vec::new(), namespaces, pods: Vec::new() };
        let mut node = Self { cluster, sandboxes: Vec::new() };
        node.pod("shop/web", &["10.0.0.2"], port("http", 80)).sandbox("shop/web", "10.0.0.2");
        node.pod("shop/db", &["10.0.1.2", "fd01:1::2"], port("http", 8080));
        node.pod("lab/db", &["10.0.1.3"], json!({})).pod("lab/tool", &["10.0.1.4"], port("http", 81));
        node
    }

    /// Its name is also its UID and its label `app`.
    fn pod(&mut self, path: &str, addresses: &[&str], mut object: Value) -> &mut Self {
        let (namespace, name) = path.split_once('/').unwrap();
        for (field, value) in [("namespace", namespace), ("name", name), ("uid", name)] {
            object["metadata"][field] = value.into();
        }
        object["metadata"]["labels"] = json!({"app": name});
        object["status"]["podIPs"] = addresses.iter().map(|address| json!({"ip": address})).collect();
        self.cluster.pods.retain(|pod| pod.id.namespace != namespace || pod.id.name != name);
        self.cluster.pods.extend(summary::<PodObject>(object));
        self
    }

    fn sandbox(&mut self, path: &str, address: &str) -> &mut Self {
        let (namespace, name) = path.split_once('/').unwrap();
        let pod = PodId { namespace: namespace.into(), name: name.into(), uid: name.into() };
        self.sandboxes.push(Sandbox { pod, link: link(address), addresses: vec![address.parse().unwrap()] });
        self
    }

    fn policy(&mut self, spec: Value) -> &mut Self {
        let object = json!({"metadata": {"namespace": "shop", "name": "rules"}, "spec": spec});
        self.cluster.policies.extend(summary::<PolicyObject>(object));
        self
    }

    fn access(&self) -> Access {
        Access::of(&self.cluster, &self.sandboxes, &["10.0.0.0/24".parse().unwrap()])
    }

    fn ruleset(&self) -> Ruleset {
        Ruleset::new(&self.access(), &["10.0.0.0/24".parse().unwrap()])
    }

    fn is_closed(&self, address: &str) -> bool {
        !self.access().links.contains_key(&link(address))
    }

    /// What `web` may do.
    fn allows(&self, direction: Direction, peer: &str, protocol: Protocol, port: u128) -> bool {
        let access = self.access();
        let Some(list) = access.links[&link("10.0.0.2")][direction as usize] else { return true };
        access.lists[list].1.iter().any(|grant| {
            grant.peers.contains(peer.parse().unwrap())
                && grant.ports.as_ref().is_none_or(|(granted, ports)| {
                    *granted == protocol && ports.iter().any(|(first, last)| (first..=last).contains(&port))
                })
        })
    }

    fn admits(&self, peer: &str) -> bool {
        self.allows(Ingress, peer, Tcp, 80)
    }
}

fn link(address: &str) -> String {
    format!("veth{}", address.replace('.', ""))
}

fn port(name: &str, number: u16) -> Value {
    json!({"spec": {"containers": [{"ports": [{"name": name, "containerPort": number}]}]}})
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

fn from(peers: Value) -> Node {
    let mut node = Node::new();
    node.policy(json!({"ingress": [{"from": peers}]}));
    node
}

#[test]
fn a_policy_isolates_the_directions_that_it_names_or_implies() {
    let elsewhere = json!([{"ports": [{"port": 1}]}]);
    for (spec, open) in [
        (json!({}), [false, true]),
        (json!({"egress": []}), [false, true]),
        (json!({"egress": elsewhere}), [false, false]),
        (json!({"policyTypes": ["Egress"], "ingress": elsewhere}), [true, false]),
        (json!({"policyTypes": ["Ingress"], "egress": elsewhere}), [false, true]),
        (json!({"ingress": [{}], "egress": [{"to": [], "ports": []}]}), [true, true]),
        (json!({"podSelector": app("db"), "policyTypes": ["Ingress", "Egress"]}), [true, true]),
    ] {
        let mut node = Node::new();
        node.policy(spec.clone());
        assert_eq!([Ingress, Egress].map(|direction| node.allows(direction, "fd09::1", Udp, 53)), open, "{spec}");
    }
}

#[test]
fn selectors_combine_by_and_within_a_peer_and_by_or_between_peers() {
    let lab = json!({"matchLabels": {"team": "lab"}});
    let pods = |key, operator, values: &[&str]| {
        let expression = json!({"key": key, "operator": operator, "values": values});
        json!([{"namespaceSelector": {}, "podSelector": {"matchExpressions": [expression]}}])
    };
    for (peers, admitted) in [
        (json!([{"podSelector": app("db")}]), [true, false, false]),
        (json!([{"podSelector": app("nobody")}]), [false, false, false]),
        (json!([{"namespaceSelector": lab}]), [false, true, true]),
        (json!([{"namespaceSelector": lab, "podSelector": app("db")}]), [false, true, false]),
        (json!([{"namespaceSelector": lab}, {"podSelector": app("db")}]), [true, true, true]),
        (json!([{}]), [false, false, false]),
        (pods("app", "In", &["tool", "other"]), [false, false, true]),
        (pods("app", "NotIn", &["tool"]), [true, true, false]),
        (pods("absent", "NotIn", &["tool"]), [true, true, true]),
        (pods("app", "Exists", &[]), [true, true, true]),
        (pods("absent", "Exists", &[]), [false, false, false]),
        (pods("app", "DoesNotExist", &[]), [false, false, false]),
    ] {
        let node = from(peers.clone());
        assert_eq!(["10.0.1.2", "10.0.1.3", "10.0.1.4"].map(|peer| node.admits(peer)), admitted, "{peers}");
        assert_eq!(node.admits("fd01:1::2"), admitted[0], "{peers}");
        assert!(!node.admits("10.0.1.5"), "{peers}");
    }
}

#[test]
fn a_block_holds_its_own_family_less_its_exceptions() {
    for (cidr, except, inside, outside) in [
        ("172.17.0.0/16", "172.17.1.0/24", ["172.17.0.255", "172.17.2.0"], ["172.17.1.0", "172.18.0.0"]),
        ("0.0.0.0/0", "0.0.0.0/1", ["128.0.0.0", "255.255.255.255"], ["0.0.0.0", "::ffff:ffff"]),
        ("::/0", "8000::/1", ["::", "7fff::1"], ["ffff::1", "0.0.0.1"]),
        ("010.0.0.77/08", "::ffff:10.01.0.0/112", ["10.0.0.0", "10.2.0.0"], ["8.0.0.1", "10.1.255.255"]),
    ] {
        let node = from(json!([{"ipBlock": {"cidr": cidr, "except": [except]}}]));
        assert_eq!((inside.map(|it| node.admits(it)), outside.map(|it| node.admits(it))), ([true; 2], [false; 2]));
    }
    assert!(!from(json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["nonsense"]}}])).admits("10.0.1.2"));
}

#[test]
fn an_exception_takes_nothing_from_another_policy() {
    let mut node = from(json!([{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.1.0/24"]}}]));
    node.policy(json!({"ingress": [{"from": [{"podSelector": app("db")}]}]}));
    assert_eq!(["10.0.1.2", "10.0.1.3", "10.0.2.3"].map(|peer| node.admits(peer)), [true, false, true]);
}

#[test]
fn ports_go_by_protocol_and_stay_with_the_peers_of_their_rule() {
    let mut node = Node::new();
    node.policy(json!({"ingress": [
        {"ports": [{"port": 100, "endPort": 200}, {"protocol": "UDP"}, {"protocol": "SCTP", "port": 9}]},
        {"ports": [{"port": 5432}], "from": [{"podSelector": app("db")}]},
    ]}));
    let open = |(protocol, port)| node.allows(Ingress, "10.0.1.3", protocol, port);
    assert_eq!([(Tcp, 100), (Tcp, 200), (Udp, 65535), (Sctp, 9)].map(open), [true; 4]);
    assert_eq!([(Tcp, 99), (Tcp, 201), (Tcp, 9), (Sctp, 100), (Tcp, 5432)].map(open), [false; 5]);
    assert!(node.allows(Ingress, "10.0.1.2", Tcp, 5432));
}

#[test]
fn a_named_port_is_the_destinations_own() {
    let ports = json!([{"port": "http"}, {"port": "absent"}, {"port": "http", "protocol": "UDP"}]);
    let mut node = Node::new();
    let outside_the_tool = json!([{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.1.4/32"]}}]);
    node.policy(json!({"ingress": [{"ports": ports}], "egress": [{"ports": ports, "to": outside_the_tool}]}));
    let inward = |(protocol, port)| node.allows(Ingress, "10.0.1.2", protocol, port);
    assert_eq!([(Tcp, 80), (Tcp, 8080), (Udp, 80)].map(inward), [true, false, false]);
    let targets = [("10.0.1.2", 8080), ("10.0.1.2", 80), ("10.0.1.3", 8080), ("10.0.1.4", 81), ("10.9.9.9", 8080)];
    assert_eq!(targets.map(|(peer, port)| node.allows(Egress, peer, Tcp, port)), [true, false, false, false, false]);
}

#[test]
fn sidecars_name_ports_and_other_init_containers_do_not() {
    for (restart, open) in [("Always", true), ("", false)] {
        let container = json!({"restartPolicy": restart, "ports": [{"name": "http", "containerPort": 80}]});
        let mut node = Node::new();
        node.pod("shop/web", &[], json!({"spec": {"containers": null, "initContainers": [container]}}));
        assert_eq!(node.policy(json!({"ingress": [{"ports": [{"port": "http"}]}]})).admits("10.0.1.2"), open);
    }
}

#[test]
fn finished_pods_and_pods_on_the_hosts_network_are_no_peers() {
    let phase = |phase| json!({"status": {"phase": phase}});
    for object in [phase("Succeeded"), phase("Failed"), json!({"spec": {"hostNetwork": true}})] {
        assert!(!from(json!([{"podSelector": {}}])).pod("shop/db", &["10.0.1.2"], object).admits("10.0.1.2"));
    }
}

#[test]
fn a_local_pod_is_closed_until_it_is_known_and_needs_no_reported_address() {
    let mut node = from(json!([{"podSelector": app("new")}]));
    assert!(node.sandbox("shop/new", "10.0.0.3").is_closed("10.0.0.3"));
    node.pod("shop/new", &[], json!({}));
    assert!(!node.is_closed("10.0.0.3") && node.admits("10.0.0.3"));
    node.sandboxes[1].pod.uid = "a namesake".into();
    assert!(node.is_closed("10.0.0.3") && !node.admits("10.0.0.3"));
    node.pod("shop/new", &[], json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "a namesake"}}}));
    assert!(!node.is_closed("10.0.0.3"));
}

#[test]
fn a_reused_address_carries_no_rights_of_its_former_pod() {
    let mut node = from(json!([{"podSelector": app("db")}]));
    node.pod("lab/heir", &["10.0.1.2"], json!({}));
    assert!(!node.admits("10.0.1.2"), "on another node");

    node.pod("shop/db", &["10.0.0.3"], json!({})).pod("lab/heir", &[], json!({})).sandbox("lab/heir", "10.0.0.3");
    assert!(node.is_closed("10.0.0.3") && !node.admits("10.0.0.3"), "while other nodes are mistaken");
    node.pod("lab/heir", &["10.0.0.3"], json!({}));
    assert!(!node.is_closed("10.0.0.3") && !node.admits("10.0.0.3"), "once it is reported");
}

#[test]
fn a_record_counts_only_with_its_lease_and_a_plain_link() {
    let parse = |link: &str, holder: &str| {
        let record = json!({
            "containerId": "abc",
            "cniArgs": [["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", "web"], ["K8S_POD_UID", "web"]],
            "result": {
                "interfaces": [{"name": "eth0", "sandbox": "/run/netns/x"}, {"name": link}],
                "ips": [{"address": "10.0.0.2/24"}],
            },
        });
        Sandbox::parse(record.to_string().as_bytes(), |_: IpAddr| Some(holder.into()))
    };
    assert_eq!(parse("veth10002", "abc"), Node::new().sandboxes.pop());
    assert_eq!(
        [parse("veth10002", "other"), parse("veth\" : accept", "abc"), parse("eth0", "abc")],
        [None, None, None]
    );
}

#[test]
fn names_and_labels_stay_out_of_the_rules() {
    let name = "marker\"; flush ruleset";
    let mut node = Node::new();
    node.pod(&format!("shop/{name}"), &[], port(name, 4321)).sandbox(&format!("shop/{name}"), "10.0.0.3");
    let peers = json!([{"podSelector": app(name)}, {"ipBlock": {"cidr": name}}]);
    node.policy(json!({"podSelector": app(name), "ingress": [{"from": peers, "ports": [{"port": name}]}]}));
    let script = node.ruleset().script(&Inventory::default());
    assert!(script.contains("meta l4proto 6 th dport 4321 ip saddr 10.0.0.3 accept\ndrop\n"), "{script}");
    assert!(["marker", "shop", "web", "rules"].iter().all(|text| !script.contains(text)), "{script}");
}

#[test]
fn an_update_keeps_the_sets_that_it_needs_and_deletes_the_rest() {
    let scattered = from(json!([{"namespaceSelector": {}}])).ruleset();
    let present = scattered.inventory();
    assert_eq!((present.sets.len(), present.chains.len()), (1, 1));
    let again = scattered.script(&present);
    assert!(!again.contains("elements") && !again.contains("delete"), "{again}");
    assert_eq!(Node::new().ruleset().script(&present).matches("delete ").count(), 2);
}

#[test]
fn a_listing_yields_sets_and_chains_but_no_hook() {
    let listing = "table inet t {\n\tset set-1 {\n\t}\n\tchain to-node {\n\t}\n\tchain pods-2 {\n\t\tdrop\n\t}\n}\n";
    let Inventory { sets, chains } = Inventory::parse(listing);
    assert_eq!((Vec::from_iter(sets), Vec::from_iter(chains)), (vec!["set-1".into()], vec!["pods-2".into()]));
}
