//! The VXLAN device. It learns nothing: each node's hardware address follows from its IP address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::pin::pin;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::{LinkUnspec, LinkVxlan};
use skeg_protocol::{ports, sha256};

use super::peers::Path;
use crate::netlink::{Link, Netlink, unless_gone};

pub const NAME: &str = "skeg-vxlan";
pub const NETWORK_ID: u32 = 107;

/// Ethernet, VXLAN, UDP and the outer IP header.
pub fn header_size(outer: IpAddr) -> u32 {
    14 + 8 + 8 + if outer.is_ipv4() { 20 } else { 40 }
}

fn mac(node: IpAddr) -> [u8; 6] {
    let hash = u64::from_str_radix(&sha256(node.to_string())[..12], 16).expect("a digest is hexadecimal");
    let [_, _, mut mac @ ..] = hash.to_be_bytes();
    // Unicast, and locally administered.
    mac[0] = mac[0] & 0xfc | 0x02;
    mac
}

/// The next hop that stands for `node` inside the tunnel. It only selects a neighbour entry.
pub fn gateway(range: IpNet, node: IpAddr) -> IpAddr {
    let [a, b, c, d, e, f] = mac(node);
    match range {
        IpNet::V4(_) => range.network(),
        // The kernel refuses a global gateway that it can reach through another link.
        IpNet::V6(_) => Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, a, b, c, d, e, f]).into(),
    }
}

/// Returns the device's index.
pub async fn set_up(netlink: &Netlink, own: IpAddr, mtu: u32, node_ranges: &[IpNet]) -> Result<u32> {
    let device = match netlink.link_named(NAME).await? {
        Some(device) if device.mac == Some(mac(own)) => device,
        _ => create(netlink, own).await.with_context(|| format!("cannot create the VXLAN device {NAME}"))?,
    };
    if !device.up || device.mtu != mtu {
        let change = netlink.link().set(LinkUnspec::new_with_index(device.index).mtu(mtu).up().build());
        change.execute().await.with_context(|| format!("cannot bring up {NAME} with an MTU of {mtu}"))?;
    }
    // The host speaks from the one address of its range that no pod gets, so that answers come back by the tunnel.
    for range in node_ranges {
        netlink.put_address(device.index, range.network(), None).await?;
    }
    Ok(device.index)
}

async fn create(netlink: &Netlink, own: IpAddr) -> Result<Link> {
    remove(netlink).await?;
    let device = LinkVxlan::new(NAME, NETWORK_ID).port(ports::VXLAN).learning(false).address(mac(own).into());
    let device = match own {
        IpAddr::V4(own) => device.local(own),
        IpAddr::V6(own) => device.local6(own),
    };
    netlink.link().add(device.build()).execute().await?;
    netlink.link_named(NAME).await?.context("it vanished")
}

pub async fn remove(netlink: &Netlink) -> Result<()> {
    let Some(device) = netlink.link_named(NAME).await? else { return Ok(()) };
    unless_gone(netlink.link().del(device.index).execute().await).with_context(|| format!("cannot remove {NAME}"))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    /// From a hardware address to the node that has it.
    Forwarding,
    /// From a gateway to its hardware address.
    Neighbours,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    table: Table,
    address: IpAddr,
    mac: [u8; 6],
}

/// Makes the device's entries those that `paths` need.
pub async fn converge(netlink: &Netlink, device: u32, paths: &BTreeMap<IpNet, Path>) -> Result<()> {
    let mut wanted = BTreeSet::new();
    for (gateway, node) in paths.values().filter_map(|path| Some((path.gateway, path.endpoint?))) {
        let mac = mac(node);
        wanted.insert(Entry { table: Table::Forwarding, address: node, mac });
        wanted.insert(Entry { table: Table::Neighbours, address: gateway, mac });
    }
    let mut present = BTreeSet::new();
    for family in [AddressFamily::Bridge, AddressFamily::Unspec] {
        let mut listing = pin!(netlink.neighbours().get().set_address_family(family).execute());
        while let Some(message) = listing.try_next().await.context("cannot list neighbours")? {
            present.extend(Entry::of(&message, device));
        }
    }
    let mut outcome = Ok(());
    for entry in present.difference(&wanted) {
        let removed =
            unless_gone(netlink.neighbours().del(entry.request(netlink, device).message_mut().clone()).execute().await);
        outcome = outcome.and(removed.with_context(|| format!("cannot remove {} from {NAME}", entry.address)));
    }
    for entry in wanted.difference(&present) {
        let added = entry.request(netlink, device).replace().execute().await;
        outcome = outcome.and(added.with_context(|| format!("cannot add {} to {NAME}", entry.address)));
    }
    outcome
}

impl Entry {
    fn of(message: &NeighbourMessage, device: u32) -> Option<Self> {
        let table = if message.header.family == AddressFamily::Bridge { Table::Forwarding } else { Table::Neighbours };
        let learnt = table == Table::Neighbours && message.header.state != NeighbourState::Permanent;
        if message.header.ifindex != device || learnt {
            return None;
        }
        let (mut address, mut mac) = (None, None);
        for attribute in &message.attributes {
            match attribute {
                NeighbourAttribute::Destination(destination) => address = ip(destination),
                NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.as_slice().try_into().ok(),
                _ => {}
            }
        }
        Some(Self { table, address: address?, mac: mac? })
    }

    fn request(&self, netlink: &Netlink, device: u32) -> rtnetlink::NeighbourAddRequest {
        let neighbours = netlink.neighbours();
        match self.table {
            Table::Forwarding => {
                neighbours.add_bridge(device, &self.mac).destination(self.address).flags(NeighbourFlags::Own)
            }
            Table::Neighbours => neighbours.add(device, self.address).link_layer_address(&self.mac),
        }
    }
}

fn ip(address: &NeighbourAddress) -> Option<IpAddr> {
    match address {
        NeighbourAddress::Inet(address) => Some((*address).into()),
        NeighbourAddress::Inet6(address) => Some((*address).into()),
        // A forwarding entry does not state its family.
        NeighbourAddress::Other(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes.as_slice()).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes.as_slice()).map(IpAddr::from)).ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    /// Nodes work out each other's, and run different releases during an upgrade.
    #[test]
    fn a_nodes_hardware_address_never_changes() {
        assert_eq!(super::mac([10, 0, 0, 11].into()), [0x8a, 0x51, 0xba, 0xea, 0x68, 0xb1]);
    }
}
