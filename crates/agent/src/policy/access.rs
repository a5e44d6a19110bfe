//! From policies to what each of this node's links may carry. Nothing here but numbers and link names comes out.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use ipnet::IpNet;

use super::directory::Directory;
use super::pods::{Namespace, Pod};
use super::ranges::{Addresses, Ranges};
use super::sandboxes::Sandbox;
use super::spec::{Direction, Policy, Port, PortId, Protocol, Rule};

pub struct Cluster {
    pub policies: Vec<Arc<Policy>>,
    pub namespaces: Vec<Arc<Namespace>>,
    pub pods: Vec<Arc<Pod>>,
}

/// A link that is not listed is closed.
#[derive(Default)]
pub struct Access {
    /// Pods that the same rules apply to share a list.
    pub lists: Vec<(Direction, Vec<Grant>)>,
    pub links: BTreeMap<String, Isolation>,
}

/// For each [`Direction`] in which a pod is isolated, its place in [`Access::lists`].
pub type Isolation = [Option<usize>; 2];

pub struct Grant {
    pub peers: Addresses,
    /// Without them, every protocol.
    pub ports: Option<(Protocol, Ranges)>,
}

/// A protocol with its first and last port, or everything.
type Span = Option<(Protocol, u16, u16)>;

impl Access {
    pub fn unrestricted(sandboxes: &[Sandbox]) -> Self {
        Self { lists: Vec::new(), links: sandboxes.iter().map(|sandbox| (sandbox.link.clone(), [None; 2])).collect() }
    }

    pub fn of(cluster: &Cluster, sandboxes: &[Sandbox], node_ranges: &[IpNet]) -> Self {
        let mut directory = Directory::new(&cluster.namespaces, &cluster.pods, sandboxes, node_ranges);
        let mut by_namespace: HashMap<&str, Vec<(usize, &Policy)>> = HashMap::new();
        for (number, policy) in cluster.policies.iter().enumerate() {
            by_namespace.entry(&policy.namespace).or_default().push((number, policy));
        }
        let mut access = Self::default();
        let mut places = BTreeMap::new();
        for (sandbox, pod) in directory.local.clone() {
            let candidates = by_namespace.get(&*pod.id.namespace).into_iter().flatten();
            let selecting: Vec<_> = candidates.filter(|(_, policy)| policy.pods.matches(&pod.labels)).collect();
            let isolation = [Direction::Ingress, Direction::Egress].map(|direction| {
                let (numbers, rules): (Vec<_>, Vec<_>) =
                    selecting.iter().filter_map(|(number, policy)| Some((*number, policy.rules(direction)?))).unzip();
                (!numbers.is_empty()).then(|| {
                    *places.entry((direction, numbers, &pod.named_ports)).or_insert_with(|| {
                        let list = grants(&mut directory, pod, direction, rules.into_iter().flatten());
                        access.lists.push((direction, list));
                        access.lists.len() - 1
                    })
                })
            });
            access.links.insert(sandbox.link.clone(), isolation);
        }
        access
    }
}

fn grants<'a>(
    directory: &mut Directory<'a>,
    pod: &'a Pod,
    direction: Direction,
    rules: impl Iterator<Item = &'a Rule>,
) -> Vec<Grant> {
    let mut by_span: BTreeMap<Span, Vec<Rc<Addresses>>> = BTreeMap::new();
    for rule in rules {
        let mut peers: Vec<_> = rule.peers.iter().map(|peer| directory.addresses(&pod.id.namespace, peer)).collect();
        if peers.is_empty() {
            peers.push(Rc::new(Addresses::all()));
        }
        let mut allow = |span, peers: &[_]| by_span.entry(span).or_default().extend_from_slice(peers);
        if rule.ports.is_empty() {
            allow(None, &peers);
        }
        for &Port { protocol, ref port, end_port } in &rule.ports {
            match (port, direction) {
                (None, _) => allow(Some((protocol, 0, u16::MAX)), &peers),
                (&Some(PortId::Number(first)), _) => allow(Some((protocol, first, end_port.unwrap_or(first))), &peers),
                (Some(PortId::Name(name)), Direction::Ingress) => {
                    if let Some(number) = pod.port_named(name, protocol) {
                        allow(Some((protocol, number, number)), &peers);
                    }
                }
                (Some(PortId::Name(name)), Direction::Egress) => {
                    for (number, servers) in directory.serving(&Addresses::union(&peers), name, protocol) {
                        allow(Some((protocol, number, number)), &[Rc::new(servers.into_iter().collect())]);
                    }
                }
            }
        }
    }
    merge(by_span)
}

/// Rules that share their ports or their peers become one, since a packet meets them in turn.
fn merge(by_span: BTreeMap<Span, Vec<Rc<Addresses>>>) -> Vec<Grant> {
    let mut by_peers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (span, mut peers) in by_span {
        peers.sort_by_key(Rc::as_ptr);
        peers.dedup_by_key(|peers| Rc::as_ptr(peers));
        let ports = by_peers.entry((span.map(|(protocol, ..)| protocol), Addresses::union(&peers))).or_default();
        ports.extend(span.map(|(_, first, last)| (u128::from(first), u128::from(last))));
    }
    let grant = |((protocol, peers), ports): ((Option<_>, _), Vec<_>)| Grant {
        peers,
        ports: protocol.map(|protocol| (protocol, ports.into_iter().collect())),
    };
    by_peers.into_iter().map(grant).collect()
}
