//! IP forwarding, the one setting of the host that skeg changes.

use anyhow::Result;
use ipnet::IpNet;
use skeg_providers::local::{Site, routes};
use skeg_spec::Family;

use crate::files;

/// The cluster's subnets of the families in which the host has a route out.
pub fn routed_subnets(site: &Site) -> Result<Vec<IpNet>> {
    let mut routes = routes::read()?;
    routes.retain(|route| route.through_gateway || route.is_catch_all());
    let routed = |subnet: &IpNet| routes.iter().any(|route| family(&route.destination) == family(subnet));
    Ok(site.subnets.iter().copied().filter(routed).collect())
}

pub fn forwards_already(site: &Site) -> bool {
    site.subnets.iter().any(forwards)
}

fn family(range: &IpNet) -> Family {
    Family::of(range.addr())
}

fn switch(subnet: &IpNet) -> &'static str {
    match subnet {
        IpNet::V4(_) => "/proc/sys/net/ipv4/ip_forward",
        IpNet::V6(_) => "/proc/sys/net/ipv6/conf/all/forwarding",
    }
}

fn forwards(subnet: &IpNet) -> bool {
    files::read(switch(subnet)).is_ok_and(|value| value.trim() != "0")
}

/// It is never turned off again, since others may have come to rely on it.
pub fn turn_on_forwarding(subnet: &IpNet) -> Result<()> {
    if forwards(subnet) {
        return Ok(());
    }
    eprintln!("note: turning on {:?} forwarding on this machine, so that nodes can reach the outside", family(subnet));
    if family(subnet) == Family::IPv6 {
        keep_router_advertisements()?;
    }
    files::write(switch(subnet), "1")
}

/// A forwarding host drops its advertised routes and ignores new ones, except on links where `accept_ra` is 2.
fn keep_router_advertisements() -> Result<()> {
    for link in files::entries("/proc/sys/net/ipv6/conf")? {
        let is = |setting, value| files::read(link.join(setting)).is_ok_and(|text| text.trim() == value);
        if is("accept_ra", "1") && is("forwarding", "0") {
            files::write(link.join("accept_ra"), "2")?;
        }
    }
    Ok(())
}
