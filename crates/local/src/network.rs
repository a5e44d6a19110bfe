//! A cluster's network.
//!
//! The bridge is in a namespace of its own, the edge, where the host's firewall cannot come between nodes.
//! The host is on it through one link, and is the nodes' default gateway. The edge has an address too: it
//! relays DNS, and refuses whatever is sent to a Service that no node has translated.

mod firewall;
mod forwarding;
mod netlink;

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use skeg_providers::local::{Site, routes};

pub use self::firewall::Firewall;
pub use self::forwarding::{forwards_already, routed_subnets, turn_on_forwarding};
use self::netlink::{Netlink, Target};
use crate::{files, sys, wait};

const BRIDGE: &str = "bridge";
const HOST_PORT: &str = "host";
const NODE_LINK: &str = "eth0";
/// Nobody else has these addresses, and checking would cost IPv6 a second. Nothing here sends advertisements.
const QUIET_IPV6: [(&str, &str); 3] =
    [("ipv6/conf/all/accept_dad", "0"), ("ipv6/conf/default/accept_dad", "0"), ("ipv6/conf/default/accept_ra", "0")];
/// The edge refuses at once and every time, and no unowned address answers a ping.
const REFUSING: [(&str, &str); 4] = [
    ("ipv4/icmp_ratemask", "0"),
    ("ipv4/icmp_echo_ignore_all", "1"),
    ("ipv6/icmp/ratelimit", "0"),
    ("ipv6/icmp/echo_ignore_all", "1"),
];

pub fn own_path(namespace: &File) -> PathBuf {
    format!("/proc/self/fd/{}", namespace.as_raw_fd()).into()
}

/// A path by which another process can open the namespace, while this one holds it.
pub fn path_for_children(namespace: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd()).into()
}

/// Runs `work` in a network namespace.
pub fn inside<T: Send>(namespace: &File, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    wait::on_own_thread(|| {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        work()
    })
}

fn current_namespace() -> Result<File> {
    Ok(File::open("/proc/thread-self/ns/net")?)
}

/// Changes settings of the calling thread's network namespace. Those of IPv6 are skipped where it is absent.
fn set(settings: &[(&str, &str)]) -> Result<()> {
    let has_ipv6 = std::path::Path::new("/proc/sys/net/ipv6").exists();
    let mut possible = settings.iter().filter(|(name, _)| has_ipv6 || !name.starts_with("ipv6/"));
    possible.try_for_each(|(name, value)| files::write(format!("/proc/sys/net/{name}"), value))
}

/// Gives a node's addresses the prefixes of their subnets.
pub fn with_prefixes(site: &Site, addresses: &[IpAddr]) -> Result<Vec<IpNet>> {
    ensure!(addresses.len() == site.subnets.len(), "it needs one address in each of {:?}", site.subnets);
    let with_prefix = |(address, subnet): (&IpAddr, &IpNet)| {
        ensure!(subnet.contains(address), "its address {address} is outside the cluster's subnet {subnet}");
        Ok(IpNet::new(*address, subnet.prefix_len())?)
    };
    addresses.iter().zip(&site.subnets).map(with_prefix).collect()
}

fn low_bits(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    }
}

/// The name of a node's port of the bridge.
pub fn port_name(address: IpAddr) -> String {
    format!("node{:08x}", low_bits(address))
}

/// The same at every boot, so that no neighbour remembers a wrong one.
fn hardware_address(addresses: &[IpNet]) -> Vec<u8> {
    [&[0x02, 0x6b][..], &low_bits(addresses[0].addr()).to_be_bytes()].concat()
}

/// Returns the new namespace, which ends when nothing holds it.
pub fn make_edge(site: &Site) -> Result<File> {
    wait::on_own_thread(|| {
        sys::unshare(UnshareFlags::NEWNET)?;
        set(&QUIET_IPV6)?;
        set(&REFUSING)?;
        let (netlink, addresses) = (Netlink::open()?, site.edge_addresses());
        let loopback = netlink.configure("lo", &[])?;
        netlink.add_bridge(BRIDGE, hardware_address(&addresses))?;
        netlink.configure(BRIDGE, &addresses)?;
        site.services.iter().try_for_each(|range| netlink.add_route(*range, Target::Local(loopback)))?;
        current_namespace()
    })
}

/// Makes `link` in the calling thread's namespace, with its other end as `port` of the bridge.
fn attach(edge: &File, port: &str, link: &str, addresses: &[IpNet]) -> Result<()> {
    let here = current_namespace()?;
    inside(edge, || {
        let netlink = Netlink::open()?;
        netlink.remove(port)?;
        netlink.add_port(BRIDGE, port, link, hardware_address(addresses), &here)
    })
}

/// Connects the calling thread's new namespace, as a node.
pub fn plug_in(site: &Site, edge: &File, addresses: &[IpNet]) -> Result<()> {
    set(&QUIET_IPV6)?;
    attach(edge, &port_name(addresses[0].addr()), NODE_LINK, addresses)?;
    let netlink = Netlink::open()?;
    netlink.configure("lo", &[])?;
    netlink.configure(NODE_LINK, addresses)?;
    for host in site.host_addresses() {
        netlink.add_route(IpNet::new(host.addr(), 0)?.trunc(), Target::Gateway(host.addr()))?;
    }
    // A Service needs a real route, which is looked up before kube-proxy's rules translate the address.
    for (range, edge) in site.services.iter().zip(site.edge_addresses()) {
        netlink.add_route(*range, Target::Gateway(edge.addr()))?;
    }
    site.pods.iter().try_for_each(|range| netlink.add_route(*range, Target::Unreachable))
}

pub fn unplug(edge: &File, port: &str) -> Result<()> {
    inside(edge, || Netlink::open()?.remove(port))
}

/// Whether the host has its way into the cluster.
pub fn has_uplink(site: &Site) -> Result<bool> {
    let (routes, link) = (routes::read()?, site.label());
    Ok(site.subnets.iter().all(|subnet| routes.iter().any(|route| route.link == link && route.destination == *subnet)))
}

pub fn add_uplink(site: &Site, edge: &File) -> Result<()> {
    if has_uplink(site)? {
        return Ok(());
    }
    check_free(site)?;
    let (link, addresses) = (site.label(), site.host_addresses());
    let add = || -> Result<()> {
        remove_uplink(site)?;
        attach(edge, HOST_PORT, &link, &addresses)?;
        let without_ipv6 = if addresses.iter().any(|address| address.addr().is_ipv6()) { "0" } else { "1" };
        for (setting, value) in [("accept_ra", "0"), ("accept_dad", "0"), ("disable_ipv6", without_ipv6)] {
            set(&[(&format!("ipv6/conf/{link}/{setting}"), value)])?;
        }
        Netlink::open()?.configure(&link, &addresses).map(drop)
    };
    add().with_context(|| format!("cannot make the link {link}"))?;
    // Another cluster may have taken the subnet at the same moment.
    check_free(site).inspect_err(|_| _ = remove_uplink(site))
}

pub fn remove_uplink(site: &Site) -> Result<()> {
    Netlink::open()?.remove(&site.label())
}

/// A wider route through a gateway is no collision: it only loses a part to the cluster.
fn check_free(site: &Site) -> Result<()> {
    let link = site.label();
    for route in routes::read()?.iter().filter(|route| route.link != link && !route.is_catch_all()) {
        let (range, owner) = (&route.destination, &route.link);
        let collides = |subnet: &&IpNet| subnet.contains(range) || (range.contains(*subnet) && !route.through_gateway);
        if let Some(subnet) = site.subnets.iter().find(collides) {
            bail!(
                "the cluster's subnet {subnet} overlaps this machine's route to {range} on {owner}; \
                 remove that route, or make the cluster anew with other `provider.local.subnets`"
            );
        }
    }
    Ok(())
}
