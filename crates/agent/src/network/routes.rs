//! The agent's routes, which are told from all others by their protocol number.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::pin::pin;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteType};

use super::peers::Path;
use crate::netlink::{Netlink, unless_gone};

pub const PROTOCOL: RouteProtocol = RouteProtocol::Other(107);
/// Metrics of their own keep these routes from replacing anyone else's, or each other.
const PEER_METRIC: u32 = 107;
const UNREACHABLE_METRIC: u32 = 10_700;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    destination: IpNet,
    /// A link and a gateway on it. Without them the destination is unreachable.
    pub via: Option<(u32, IpAddr)>,
}

/// A route for each path. The rest of the cluster's ranges is unreachable, not left to the default route.
pub fn wanted(cluster_ranges: &[IpNet], paths: &BTreeMap<IpNet, Path>) -> BTreeSet<Route> {
    let unowned = cluster_ranges.iter().map(|range| Route { destination: range.trunc(), via: None });
    let owned = paths.iter().map(|(range, path)| Route { destination: *range, via: Some((path.link, path.gateway)) });
    unowned.chain(owned).collect()
}

/// Adds what is missing, and removes the unwanted routes that `stale` picks. One failure does not stop the rest.
pub async fn converge(netlink: &Netlink, wanted: BTreeSet<Route>, stale: impl Fn(&Route) -> bool) -> Result<()> {
    let mut present = BTreeSet::new();
    let mut listing = pin!(netlink.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute());
    while let Some(message) = listing.try_next().await.context("cannot list routes")? {
        present.extend(Route::of(&message));
    }
    let mut outcome = Ok(());
    for route in wanted.difference(&present) {
        let added = netlink.route().add(route.message()?).replace().execute().await;
        outcome = outcome.and(added.with_context(|| format!("cannot add the route to {}", route.destination)));
    }
    for route in present.difference(&wanted).filter(|route| stale(route)) {
        let removed = unless_gone(netlink.route().del(route.message()?).execute().await);
        outcome = outcome.and(removed.with_context(|| format!("cannot remove the route to {}", route.destination)));
    }
    outcome
}

impl Route {
    fn of(message: &RouteMessage) -> Option<Self> {
        if message.header.protocol != PROTOCOL {
            return None;
        }
        let ip = |address: &RouteAddress| match address {
            RouteAddress::Inet(address) => Some(IpAddr::from(*address)),
            RouteAddress::Inet6(address) => Some(IpAddr::from(*address)),
            _ => None,
        };
        let (mut destination, mut link, mut gateway) = (None, None, None);
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Destination(address) => destination = ip(address),
                RouteAttribute::Gateway(address) => gateway = ip(address),
                RouteAttribute::Oif(index) => link = Some(*index),
                _ => {}
            }
        }
        let destination = IpNet::new(destination?, message.header.destination_prefix_length).ok()?;
        Some(Self { destination, via: link.zip(gateway) })
    }

    fn message(&self) -> Result<RouteMessage> {
        let route = RouteMessageBuilder::<IpAddr>::new().protocol(PROTOCOL);
        let route = route.destination_prefix(self.destination.addr(), self.destination.prefix_len())?;
        let route = match self.via {
            Some((link, gateway)) => route.output_interface(link).gateway(gateway)?.onlink().priority(PEER_METRIC),
            None => route.kind(RouteType::Unreachable).priority(UNREACHABLE_METRIC),
        };
        Ok(route.build())
    }
}
