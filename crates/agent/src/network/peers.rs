//! The other nodes, and by which path each one's pods are reached.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use skeg_protocol::agent::{ADDRESSES_ANNOTATION, PodNetwork, Tunnel};

use super::tunnel;
use crate::api::{Metadata, Mirrored};
use crate::netlink::Address;

#[derive(Deserialize)]
pub struct Node {
    metadata: Metadata,
    #[serde(default)]
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
struct NodeSpec {
    #[serde(default, rename = "podCIDRs")]
    ranges: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub addresses: Vec<IpAddr>,
    ranges: Vec<IpNet>,
}

impl Peer {
    /// Whether the address is the node's, or one of its pods'.
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Mirrored for Node {
    type Summary = Peer;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<Peer> {
        let addresses = self.metadata.annotations.get(ADDRESSES_ANNOTATION)?.split(',');
        Some(Peer {
            addresses: addresses.filter_map(|address| address.trim().parse().ok()).take(2).collect(),
            ranges: self.spec.ranges.iter().filter_map(|range| range.parse().ok().as_ref().map(IpNet::trunc)).collect(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    pub link: u32,
    pub gateway: IpAddr,
    /// The node at the other end, if the link is the tunnel.
    pub endpoint: Option<IpAddr>,
}

/// Where this node stands.
pub struct Site<'a> {
    pub primary: IpAddr,
    /// The node's own addresses, as its links have them.
    pub subnets: &'a [Address],
    pub pods: &'a PodNetwork,
    pub tunnel: Option<u32>,
}

impl Site<'_> {
    pub fn paths(&self, peers: &[&Peer]) -> BTreeMap<IpNet, Path> {
        let others = peers.iter().filter(|peer| !peer.addresses.contains(&self.primary));
        let ranges = others.flat_map(|peer| peer.ranges.iter().map(move |range| (*range, *peer)));
        let routable = ranges.filter(|(range, _)| self.belongs_to_others(range));
        routable.filter_map(|(range, peer)| Some((range, self.path(range, peer)?))).collect()
    }

    fn belongs_to_others(&self, range: &IpNet) -> bool {
        self.pods.cluster_ranges.iter().any(|cluster| cluster.contains(range))
            && !self.pods.node_ranges.iter().any(|own| own.contains(range) || range.contains(own))
    }

    fn path(&self, range: IpNet, peer: &Peer) -> Option<Path> {
        let address_like = |model: IpAddr| peer.addresses.iter().copied().find(|it| it.is_ipv4() == model.is_ipv4());
        let direct = address_like(range.addr()).and_then(|gateway| {
            let subnet = self.subnets.iter().find(|subnet| match self.pods.tunnel {
                Tunnel::None => subnet.net.addr().is_ipv4() == gateway.is_ipv4(),
                Tunnel::AcrossRouters => subnet.net.contains(&gateway),
                Tunnel::Always => false,
            })?;
            Some(Path { link: subnet.link, gateway, endpoint: None })
        });
        direct.or_else(|| {
            let endpoint = address_like(self.primary)?;
            Some(Path { link: self.tunnel?, gateway: tunnel::gateway(range, endpoint), endpoint: Some(endpoint) })
        })
    }
}
