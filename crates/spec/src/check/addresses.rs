//! The addresses of nodes and of the API, against each other and against the cluster's ranges.

use std::net::IpAddr;

use super::network::{Ranges, one_of_each_family, special_kind};
use super::pools_of;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{host_and_port, is_host};
use crate::{Family, Spec};

pub fn check(spec: &Spec, ranges: Option<&Ranges>, report: &mut Report) {
    let mut taken = Unique::new();
    for (field, host) in pools_of(spec).flat_map(|(field, pool)| field.key("hosts").items(pool.hosts)) {
        let list = field.key("nodeAddresses");
        one_of_each_family(host.node_addresses.iter().copied(), &list, report);
        for (field, &address) in list.items(&host.node_addresses) {
            check_reachable(address, ranges, &field, report);
            taken.claim(address, "this node address", &field, report);
            if let Some(ranges) = ranges {
                ranges.require_family(address, &field, report);
            }
        }
        // What ssh connects to may be a forwarded port on loopback, so less is asked of it.
        if let (Some(ranges), Ok(address)) = (ranges, host.address.parse::<IpAddr>()) {
            ranges.keep_apart(address.into(), &field.key("address"), report);
        }
    }
    if let Some(address) = spec.control_plane.virtual_ip {
        check_virtual_ip(address, spec, ranges, report);
    }
    if let Some(endpoint) = &spec.control_plane.endpoint {
        check_endpoint(endpoint, ranges, report);
    }
    for (field, name) in Field::spec("controlPlane.certificateNames").items(&spec.control_plane.certificate_names) {
        if !is_host(name.strip_prefix("*.").filter(|domain| domain.parse::<IpAddr>().is_err()).unwrap_or(name)) {
            let hint = "write a DNS name or an IP address, with no port and no brackets";
            report.value(&field, format!("{} cannot be a name in a certificate", quoted(name)), hint);
        }
    }
}

fn check_reachable(address: IpAddr, ranges: Option<&Ranges>, field: &Field, report: &mut Report) {
    if let Some(kind) = special_kind(address.into()) {
        report.value(
            field,
            format!("{address} is one of the {kind} addresses"),
            "write an address that all nodes can reach",
        );
    } else if let Some(ranges) = ranges {
        ranges.keep_apart(address.into(), field, report);
    }
}

fn check_virtual_ip(address: IpAddr, spec: &Spec, ranges: Option<&Ranges>, report: &mut Report) {
    let field = Field::spec("controlPlane.virtualIP");
    check_reachable(address, ranges, &field, report);
    let family = Family::of(address);
    if let Some(primary) = ranges.map(|ranges| ranges.families[0]).filter(|&primary| primary != family) {
        let hint = format!("write an {primary:?} address, or put an {family:?} range first in `spec.network.pods`");
        report.value(&field, format!("{address} is not of the cluster's primary family, {primary:?}"), hint);
    }
    let mut hosts = spec.pools().flat_map(|pool| pool.hosts);
    if let Some(host) = hosts.find(|host| host.address.parse() == Ok(address) || host.node_addresses.contains(&address))
    {
        let message = format!("{address} belongs to the host {}", quoted(&host.address));
        report.value(&field, message, "take a free address on the control planes' link");
    }
    let mut subnets = spec.provider.local.iter().flat_map(|local| &local.subnets);
    let subnet = subnets.find(|subnet| Family::of(subnet.addr()) == family && !subnet.contains(&address));
    if let Some(subnet) = subnet.filter(|_| report.is_whole(&Field::spec("provider.local.subnets"))) {
        report.value(
            &field,
            format!("{address} is outside the nodes' subnet {subnet}"),
            "take a free address inside it",
        );
    }
}

fn check_endpoint(endpoint: &str, ranges: Option<&Ranges>, report: &mut Report) {
    let field = Field::spec("controlPlane.endpoint");
    match host_and_port(endpoint) {
        Some((host, _)) => {
            if let (Some(ranges), Ok(address)) = (ranges, host.parse::<IpAddr>()) {
                ranges.keep_apart(address.into(), &field, report);
            }
        }
        None => {
            let hint = "write `HOST`, `HOST:PORT` or `[IPV6]:PORT`, with no `https://` and no path";
            report.value(&field, format!("{} is not a host with an optional port", quoted(endpoint)), hint);
        }
    }
}
