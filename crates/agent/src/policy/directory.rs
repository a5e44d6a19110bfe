//! Which pod has which address, and so which addresses a policy's peer stands for.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use ipnet::IpNet;

use super::pods::{Namespace, Pod};
use super::ranges::Addresses;
use super::sandboxes::Sandbox;
use super::spec::{Peer, Protocol, Selector};

pub struct Directory<'a> {
    /// This node's sandboxes that may be opened.
    pub local: Vec<(&'a Sandbox, &'a Pod)>,
    namespaces: &'a [Arc<Namespace>],
    by_namespace: HashMap<&'a str, Vec<(IpAddr, &'a Pod)>>,
    resolved: HashMap<(&'a str, &'a Peer), Rc<Addresses>>,
}

impl<'a> Directory<'a> {
    pub fn new(
        namespaces: &'a [Arc<Namespace>],
        pods: &'a [Arc<Pod>],
        sandboxes: &'a [Sandbox],
        node_ranges: &[IpNet],
    ) -> Self {
        // Of two pods that report one address, one is out of date, so it counts for neither.
        let mut owners: HashMap<IpAddr, Option<&Pod>> = HashMap::new();
        for pod in pods {
            for address in &pod.addresses {
                owners.entry(*address).and_modify(|owner| *owner = None).or_insert(Some(pod));
            }
        }
        let by_id: HashMap<_, &Pod> = pods.iter().map(|pod| (&pod.id, &**pod)).collect();
        // Until a reused address is reported, other nodes would give its new pod the rights of the old one.
        let mistaken = |sandbox: &Sandbox| {
            sandbox.addresses.iter().filter_map(|address| *owners.get(address)?).any(|owner| owner.id != sandbox.pod)
        };
        let trusted = sandboxes.iter().filter(|sandbox| !mistaken(sandbox));
        let local: Vec<_> = trusted.filter_map(|sandbox| Some((sandbox, *by_id.get(&sandbox.pod)?))).collect();

        owners.retain(|address, _| !node_ranges.iter().any(|range| range.contains(address)));
        for (sandbox, pod) in &local {
            owners.extend(sandbox.addresses.iter().map(|address| (*address, Some(*pod))));
        }
        let mut by_namespace: HashMap<_, Vec<_>> = HashMap::new();
        for (address, pod) in owners.into_iter().filter_map(|(address, owner)| Some((address, owner?))) {
            by_namespace.entry(&*pod.id.namespace).or_default().push((address, pod));
        }
        Self { local, namespaces, by_namespace, resolved: HashMap::new() }
    }

    /// What `peer` means in a policy of the namespace `home`.
    pub fn addresses(&mut self, home: &'a str, peer: &'a Peer) -> Rc<Addresses> {
        let scope = if peer.namespace_selector.is_some() { "" } else { home };
        if let Some(known) = self.resolved.get(&(scope, peer)) {
            return known.clone();
        }
        let addresses = Rc::new(match peer {
            Peer { ip_block: Some(block), .. } => block.addresses(),
            Peer { namespace_selector: Some(selector), pod_selector, .. } => {
                let selected = self.namespaces.iter().filter(|namespace| selector.matches(&namespace.labels));
                selected.flat_map(|namespace| self.select(&namespace.name, pod_selector.as_ref())).collect()
            }
            Peer { pod_selector: Some(selector), .. } => self.select(home, Some(selector)).collect(),
            _ => Addresses::default(),
        });
        self.resolved.insert((scope, peer), addresses.clone());
        addresses
    }

    fn select(&self, namespace: &str, selector: Option<&Selector>) -> impl Iterator<Item = IpAddr> {
        let members = self.by_namespace.get(namespace).into_iter().flatten();
        members.filter(move |(_, pod)| selector.is_none_or(|it| it.matches(&pod.labels))).map(|(address, _)| *address)
    }

    /// The pods `among` these addresses that have a port of this name, by its number.
    pub fn serving(&self, among: &Addresses, name: &str, protocol: Protocol) -> BTreeMap<u16, Vec<IpAddr>> {
        let mut by_number: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (address, pod) in self.by_namespace.values().flatten() {
            if let Some(number) = pod.port_named(name, protocol).filter(|_| among.contains(*address)) {
                by_number.entry(number).or_default().push(*address);
            }
        }
        by_number
    }
}
