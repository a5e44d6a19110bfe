//! The host's addresses and default routes.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use skeg_protocol::{LinkAddress, agent};
use skeg_spec::Family;

use super::ledger;
use crate::record;

/// The addresses that could be the node's own, those on the default route's link first.
pub async fn of_node() -> Result<Vec<LinkAddress>> {
    let pods = ledger::read()?.and_then(|ledger| ledger.settings).map(|settings| settings.pods).unwrap_or_default();
    let default_links: Vec<_> = [Family::IPv4, Family::IPv6].into_iter().filter_map(default_link).collect();
    Ok(choose(global().await?, &pods, virtual_ip().map(|shared| shared.address), &default_links))
}

/// The virtual IP that this node's agent may hold.
pub fn virtual_ip() -> Option<agent::VirtualIp> {
    record::agent_config().ok()??.virtual_ip
}

fn choose(mut all: Vec<LinkAddress>, pods: &[IpNet], virtual_ip: Option<IpAddr>, first: &[String]) -> Vec<LinkAddress> {
    all.retain(|found| {
        let address = found.address.addr();
        Some(address) != virtual_ip && !pods.iter().any(|range| range.contains(&address))
    });
    // An address with no prefix of its own is more likely a floating one than the link's.
    all.sort_by_key(|found| {
        let rank = first.iter().position(|link| *link == found.link).unwrap_or(usize::MAX);
        (rank, found.address.prefix_len() == found.address.max_prefix_len())
    });
    all
}

/// Every lasting address of global scope.
pub async fn global() -> Result<Vec<LinkAddress>> {
    let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
    let messages: Vec<_> = tokio::select! {
        messages = handle.address().get().execute().try_collect() => messages.context("cannot list addresses")?,
        () = connection => anyhow::bail!("the netlink socket closed"),
    };
    let any_socket = UnixDatagram::unbound()?;
    let named = |message: &AddressMessage| {
        let address = lasting_address(message)?;
        Some(LinkAddress {
            link: rustix::net::netdevice::index_to_name(&any_socket, message.header.index).ok()?,
            address,
        })
    };
    Ok(messages.iter().filter_map(named).collect())
}

fn lasting_address(message: &AddressMessage) -> Option<IpNet> {
    // On a point-to-point link, `Address` is the other end's.
    let candidates = message.attributes.iter().filter_map(|attribute| match attribute {
        AddressAttribute::Local(address) => Some((0, *address)),
        AddressAttribute::Address(address) => Some((1, *address)),
        _ => None,
    });
    let (_, address) = candidates.min()?;
    // For IPv6, the flag of secondary addresses marks temporary ones.
    let fleeting = address.is_ipv6()
        && message.header.flags.intersects(AddressHeaderFlags::Secondary | AddressHeaderFlags::Dadfailed);
    IpNet::new(address, message.header.prefix_len)
        .ok()
        .filter(|_| message.header.scope == AddressScope::Universe && !fleeting)
}

/// The link of a family's default route.
pub fn default_link(family: Family) -> Option<String> {
    let table = if family == Family::IPv4 { "/proc/net/route" } else { "/proc/net/ipv6_route" };
    let mut routes = BufReader::new(std::fs::File::open(table).ok()?).lines().map_while(Result::ok);
    routes.find_map(|route| match (family, &route.split_whitespace().collect::<Vec<_>>()[..]) {
        (Family::IPv4, [link, "00000000", _, _, _, _, _, "00000000", ..]) if *link != "*" => Some((*link).to_owned()),
        (Family::IPv6, [_, "00", .., link]) if *link != "lo" => Some((*link).to_owned()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_links_own_address_leads_and_pod_and_virtual_ones_are_left_out() {
        let on = |link: &str, address: &str| LinkAddress { link: link.into(), address: address.parse().unwrap() };
        let (own, floating, other) =
            (on("eth1", "10.0.0.5/24"), on("eth1", "10.0.0.9/32"), on("eth0", "192.168.0.2/24"));
        let all = vec![
            other.clone(),
            on("veth1", "10.244.0.1/32"),
            on("eth1", "10.0.0.100/32"),
            floating.clone(),
            own.clone(),
        ];
        let chosen = choose(all, &["10.244.0.0/16".parse().unwrap()], "10.0.0.100".parse().ok(), &["eth1".into()]);
        assert_eq!(chosen, [own, floating, other]);
    }
}
