//! The ports and mounts of local nodes.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use super::hosts::check_port;
use super::pools_of;
use super::text::check_node_path;
use crate::Spec;
use crate::field::Field;
use crate::report::{Report, Unique};

const MOST_PORTS: usize = 1000;

pub fn check(spec: &Spec, report: &mut Report) {
    check_ports(spec, report);
    check_mounts(spec, report);
}

fn check_ports(spec: &Spec, report: &mut Report) {
    let mut mappings = pools_of(spec).flat_map(|(field, pool)| field.key("ports").items(pool.ports));
    let mut published = HashMap::<_, Vec<(IpAddr, Field)>>::new();
    for (field, mapping) in mappings.by_ref().take(MOST_PORTS) {
        let host_port = field.key("hostPort");
        check_port(mapping.host_port, &host_port, report);
        check_port(mapping.node_port, &field.key("nodePort"), report);
        if mapping.host_port == 0 || ["protocol", "listenAddress"].iter().any(|key| report.is_unread(&field.key(key))) {
            continue;
        }
        let address = mapping.listen_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let listeners = published.entry((mapping.host_port, mapping.protocol as u8, address.is_ipv4())).or_default();
        let clashes = |other: IpAddr| other == address || other.is_unspecified() || address.is_unspecified();
        match listeners.iter().find(|(other, _)| clashes(*other)) {
            Some((_, first)) => {
                let hint = format!("it is also at {first}; change or remove one");
                report.value(&host_port, format!("the host port {} appears twice", mapping.host_port), hint);
            }
            None => listeners.push((address, host_port)),
        }
    }
    if let Some((field, _)) = mappings.next() {
        report.value(&field, format!("a cluster publishes at most {MOST_PORTS} ports"), "list fewer");
    }
}

fn check_mounts(spec: &Spec, report: &mut Report) {
    for (field, pool) in pools_of(spec) {
        let mut paths = Unique::new();
        for (field, mount) in field.key("mounts").items(pool.mounts) {
            let path = mount.node_path.strip_suffix('/').filter(|path| !path.is_empty()).unwrap_or(&mount.node_path);
            check_node_path(path, &field.key("nodePath"), report);
            paths.claim(path, "this path", &field.key("nodePath"), report);
        }
    }
}
