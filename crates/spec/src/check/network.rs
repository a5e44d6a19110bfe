//! The address ranges, the DNS domain and the MTU.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{most_nodes, node_count};
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::Report;
use crate::syntax::is_dns_subdomain;
use crate::{Family, Network, Spec, node_pod_range};

/// Ranges that carry no ordinary traffic between machines.
const SPECIAL: [(&str, &str); 8] = [
    ("0.0.0.0/8", "unspecified"),
    ("127.0.0.0/8", "loopback"),
    ("169.254.0.0/16", "link-local"),
    ("224.0.0.0/4", "multicast"),
    ("255.255.255.255/32", "broadcast"),
    ("::/80", "reserved"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
];

/// The pod and service ranges in effect, given or not.
pub struct Ranges {
    /// The primary one first.
    pub families: Vec<Family>,
    all: Vec<Range>,
}

struct Range {
    net: IpNet,
    /// The field under `network`.
    key: &'static str,
    given: bool,
}

impl Ranges {
    /// Refuses an address or subnet that meets one of the ranges.
    pub fn keep_apart(&self, net: IpNet, field: &Field, report: &mut Report) {
        if let Some(range) = self.all.iter().find(|range| overlap(range.net, net)) {
            let subject = if net.prefix_len() == net.max_prefix_len() {
                format!("{} lies inside", net.addr())
            } else {
                format!("{} overlaps", extent(net))
            };
            let (default, noun) = (if range.given { "" } else { "default " }, range.key.trim_end_matches('s'));
            let message = format!("{subject} the {default}{noun} range {}", extent(range.net));
            report.value(field, message, format!("set `spec.network.{}` to a range that nothing else uses", range.key));
        }
    }

    pub fn require_family(&self, address: IpAddr, field: &Field, report: &mut Report) {
        let family = Family::of(address);
        if !self.families.contains(&family) {
            let hint = format!("remove it, or put an {family:?} range in `spec.network.pods`");
            report.value(field, format!("{address} is {family:?}, which the cluster does not use"), hint);
        }
    }
}

/// Returns the ranges, unless they are too wrong to judge addresses by.
pub fn check(spec: &Spec, report: &mut Report) -> Option<Ranges> {
    let network = &spec.network;
    check_domain(&network.dns_domain, report);
    let (pods, services) = (Field::spec("network.pods"), Field::spec("network.services"));
    let sound = check_list(&network.pods, &pods, report) & check_list(&network.services, &services, report);
    check_mtu(network, report);
    for (field, range) in services.items(&network.services) {
        check_service_size(*range, &field, report);
    }
    // A count past the limit has been reported, and no range would suit it.
    let nodes = Some(node_count(spec)).filter(|&nodes| nodes <= most_nodes(spec)).unwrap_or(1);
    for (field, range) in pods.items(&network.pod_ranges()) {
        check_pod_size(*range, nodes.max(1) as u32, &field, report);
    }
    if !sound || !families_match(network, report) {
        return None;
    }

    let of = |key, nets: Vec<IpNet>, given| nets.into_iter().map(move |net| Range { net, key, given });
    let ranges = |all| Ranges { families: network.families(), all };
    let pod_ranges = ranges(of("pods", network.pod_ranges(), !network.pods.is_empty()).collect());
    let service_ranges = ranges(of("services", network.service_ranges(), !network.services.is_empty()).collect());
    // The problem is shown at a range that the file holds.
    let (field, given, others) = if network.services.is_empty() {
        (pods, &network.pods, &service_ranges)
    } else {
        (services, &network.services, &pod_ranges)
    };
    field.items(given).for_each(|(field, net)| others.keep_apart(*net, &field, report));
    let ranges = ranges(pod_ranges.all.into_iter().chain(service_ranges.all).collect());
    check_subnets(spec, &ranges, nodes, report);
    Some(ranges)
}

/// Checks a list of one range for each family, and says whether it is usable.
pub fn check_list(ranges: &[IpNet], list: &Field, report: &mut Report) -> bool {
    let mut usable = report.is_whole(list) & one_of_each_family(ranges.iter().map(IpNet::addr), list, report);
    for (field, &range) in list.items(ranges) {
        if let Some(kind) = special_kind(range) {
            report.value(
                &field,
                format!("{range} holds {kind} addresses"),
                "take a private range, such as one in 10.0.0.0/8 or fd00::/8",
            );
            report.mark_unread(&field);
            usable = false;
        } else if range != range.trunc() {
            report.value(
                &field,
                format!("{range} has host bits set"),
                format!("the range that holds it is {}", extent(range.trunc())),
            );
        }
    }
    usable
}

pub fn one_of_each_family(addresses: impl Iterator<Item = IpAddr>, list: &Field, report: &mut Report) -> bool {
    let mut seen = Vec::new();
    for (index, family) in addresses.map(Family::of).enumerate() {
        if seen.contains(&family) {
            report.value(
                &list.index(index),
                format!("this is a second {family:?} entry"),
                "give at most one of each family",
            );
            return false;
        }
        seen.extend((!report.is_unread(&list.index(index))).then_some(family));
    }
    true
}

fn families_match(network: &Network, report: &mut Report) -> bool {
    let services: Vec<_> = network.service_ranges().iter().map(|range| Family::of(range.addr())).collect();
    let pods = network.families();
    if pods != services {
        let message = format!("the families of the services, {services:?}, differ from those of the pods, {pods:?}");
        report.key(&Field::spec("network.services"), message, "give both the same families in the same order");
    }
    pods == services
}

/// The API server takes up to 2^20 addresses, and the DNS Service has the tenth.
fn check_service_size(range: IpNet, field: &Field, report: &mut Report) {
    let (widest, narrowest) = (range.max_prefix_len() - 20, range.max_prefix_len() - 4);
    if !(widest..=narrowest).contains(&range.prefix_len()) {
        let fault = if range.prefix_len() < widest {
            "is larger than the API server accepts"
        } else {
            "has no room for the DNS address"
        };
        report.value(field, format!("{range} {fault}"), format!("use a prefix from /{widest} to /{narrowest}"));
    }
}

fn check_pod_size(range: IpNet, nodes: u32, field: &Field, report: &mut Report) {
    let fits = |range: IpNet| node_pod_range(range, nodes - 1).is_some();
    if !fits(range) {
        let wider = std::iter::successors(Some(range), IpNet::supernet).find(|&wider| fits(wider));
        let hint = format!(
            "set `spec.network.pods` to a /{} or larger; each node takes its own share",
            wider.map_or(0, |wider| wider.prefix_len())
        );
        report.value(
            field,
            format!("the pod range {range} is too small for {nodes} node{}", if nodes == 1 { "" } else { "s" }),
            hint,
        );
    }
}

fn check_subnets(spec: &Spec, ranges: &Ranges, nodes: u64, report: &mut Report) {
    let (Some(local), list) = (&spec.provider.local, Field::spec("provider.local.subnets")) else { return };
    check_list(&local.subnets, &list, report);
    for (field, &subnet) in list.items(&local.subnets) {
        ranges.keep_apart(subnet, &field, report);
        ranges.require_family(subnet.addr(), &field, report);
        // The first and the last address are not usable, and one is the gateway's.
        let bits = (nodes + 3).next_power_of_two().ilog2() as u8;
        if subnet.max_prefix_len() - subnet.prefix_len() < bits {
            let hint = format!("use a /{} or larger", subnet.max_prefix_len() - bits);
            report.value(&field, format!("{subnet} is too small for the nodes and their gateway"), hint);
        }
    }
}

fn check_domain(domain: &str, report: &mut Report) {
    let field = Field::spec("network.dnsDomain");
    if domain == "local" {
        report.value(&field, "`local` belongs to multicast DNS", "use a domain such as `cluster.local`");
    } else if !is_dns_subdomain(domain) || !is_dns_subdomain(&format!("kubernetes.default.svc.{domain}")) {
        let hint = "write lower-case DNS labels with dots between them and none at the ends, as in `cluster.local`";
        report.value(&field, format!("{} is not a valid domain", quoted(domain)), hint);
    }
}

fn check_mtu(network: &Network, report: &mut Report) {
    let least = if network.families().contains(&Family::IPv6) { 1280 } else { 576 };
    if let Some(mtu) = network.mtu.filter(|mtu| !(least..=65535).contains(mtu)) {
        report.value(
            &Field::spec("network.mtu"),
            format!("{mtu} is out of range"),
            format!("write one from {least} to 65535, or leave it out"),
        );
    }
}

/// What is special about some address of `net`, if anything is.
pub fn special_kind(net: IpNet) -> Option<&'static str> {
    if net.addr().is_loopback() {
        return Some("loopback");
    }
    SPECIAL
        .iter()
        .find(|(special, _)| special.parse().is_ok_and(|special| overlap(special, net)))
        .map(|&(_, kind)| kind)
}

fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other.network()) || other.contains(&one.network())
}

fn extent(net: IpNet) -> String {
    format!("{net} ({} to {})", net.network(), net.broadcast())
}
