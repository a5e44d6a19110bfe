//! This machine's main routing table, as any user can read it.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;

const GATEWAY: u32 = 0x2;
const REJECT: u32 = 0x200;

#[derive(Debug, PartialEq)]
pub struct Route {
    pub destination: IpNet,
    pub link: String,
    pub through_gateway: bool,
}

impl Route {
    /// A default route, or one of the halves with which a VPN overrides it.
    pub fn is_catch_all(&self) -> bool {
        self.destination.prefix_len() < 8
    }
}

pub fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

/// The routes that lead somewhere. A family that the kernel lacks has none.
pub fn read() -> Result<Vec<Route>> {
    let table = |path| match std::fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| format!("cannot read {path}")),
    };
    let (v4, v6) = (table("/proc/net/route")?, table("/proc/net/ipv6_route")?);
    Ok(v4.lines().filter_map(parse_v4).chain(v6.lines().filter_map(parse_v6)).collect())
}

fn parse_v4(line: &str) -> Option<Route> {
    let [link, destination, _, flags, _, _, _, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let address = |hex| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()).into());
    route(IpNet::with_netmask(address(destination)?, address(mask)?).ok()?, link, flags)
}

fn parse_v6(line: &str) -> Option<Route> {
    let [destination, prefix, .., flags, link] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let address = Ipv6Addr::from_bits(u128::from_str_radix(destination, 16).ok()?);
    route(IpNet::new(address.into(), u8::from_str_radix(prefix, 16).ok()?).ok()?, link, flags)
}

fn route(destination: IpNet, link: &str, flags: &str) -> Option<Route> {
    let flags = u32::from_str_radix(flags, 16).ok()?;
    (flags & REJECT == 0).then(|| Route { destination, link: link.into(), through_gateway: flags & GATEWAY != 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv4_routes_are_read_in_the_kernels_byte_order() {
        let hex = |bytes| format!("{:08X}", u32::from_ne_bytes(bytes));
        let line = format!("eth0\t{}\t00000000\t0003\t0\t0\t0\t{}\t0\t0\t0", hex([10, 8, 0, 0]), hex([255, 252, 0, 0]));
        let expected =
            Route { destination: "10.8.0.0/14".parse().unwrap(), link: "eth0".into(), through_gateway: true };
        assert_eq!(parse_v4(&line), Some(expected));
        assert_eq!(parse_v4("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU"), None);
    }

    #[test]
    fn the_kernels_rejecting_ipv6_default_is_no_route() {
        let zero = "0".repeat(32);
        let rejecting = format!("{zero} 00 {zero} 00 {zero} ffffffff 00000001 00000000 00200200       lo");
        assert_eq!(parse_v6(&rejecting), None);
        let connected = format!("fd77{} 40 {zero} 00 {zero} 00000100 00000001 00000000 00000001  lab", &zero[4..]);
        assert_eq!(parse_v6(&connected).unwrap().destination.to_string(), "fd77::/64");
    }
}
