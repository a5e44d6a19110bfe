//! Hosts and how they are reached. Nothing that passes can be taken by `ssh` as an option or by a shell as code.

use std::net::IpAddr;

use super::{labels, pools_of};
use crate::Spec;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{is_bare_ipv6, is_dns_subdomain, is_made_of, is_numeric, split_port};

pub fn check(spec: &Spec, report: &mut Report) {
    let shared = spec.provider.ssh.clone().unwrap_or_default();
    check_connection(shared.user.as_deref(), shared.port, shared.jump.as_deref(), &Field::spec("provider.ssh"), report);

    let (mut targets, mut names) = (Unique::new(), Unique::new());
    for (field, host) in pools_of(spec).flat_map(|(field, pool)| field.key("hosts").items(pool.hosts)) {
        let address = field.key("address");
        check_address(&host.address, &address, report);
        check_connection(host.user.as_deref(), host.port, host.jump.as_deref(), &field, report);
        labels::check(&host.labels, &field, report);

        // One address can lead to several hosts, through different ports or jump hosts.
        let spelling = host.address.parse::<IpAddr>().map_or_else(|_| host.address.to_lowercase(), |ip| ip.to_string());
        let route = (host.port.or(shared.port).unwrap_or(22), host.jump.as_ref().or(shared.jump.as_ref()));
        if !report.is_unread(&field.key("port")) {
            targets.claim((spelling, route), "this host", &address, report);
        }

        let Some(name) = &host.name else { continue };
        names.claim(name, "this node name", &field.key("name"), report);
        // The name is also the value of the label `kubernetes.io/hostname`.
        if name.len() > 63 || !is_dns_subdomain(name) {
            let hint = "use up to 63 lower-case letters, digits, `-` and `.`, with a letter or digit at each end";
            report.value(&field.key("name"), format!("{} is not a valid node name", quoted(name)), hint);
        }
    }
}

fn check_address(address: &str, field: &Field, report: &mut Report) {
    if is_destination(address) {
        return;
    }
    let hint = match split_port(address) {
        _ if address.contains('@') => "give the user apart: `{address: HOST, user: USER}`",
        Some((_, Some(_))) => "give the port apart: `{address: HOST, port: PORT}`",
        _ if address.starts_with('[') => "write an IPv6 address without brackets",
        _ => "write one IP address, host name or alias of the OpenSSH configuration",
    };
    report.value(field, format!("{} is not an address or host name", quoted(address)), hint);
}

pub fn check_connection(
    user: Option<&str>,
    port: Option<u16>,
    jump: Option<&str>,
    parent: &Field,
    report: &mut Report,
) {
    if let Some(user) = user.filter(|user| !is_user(user)) {
        let hint = "use letters, digits, `.`, `_`, `-` and `@`, and no `-` at the start";
        report.value(&parent.key("user"), format!("{} is not a valid user name", quoted(user)), hint);
    }
    if let Some(port) = port {
        check_port(port, &parent.key("port"), report);
    }
    if let Some(jump) = jump.filter(|jump| !jump.split(',').all(is_hop)) {
        let hint = "write `[USER@]HOST[:PORT]`, or several with commas and no spaces between them";
        report.value(&parent.key("jump"), format!("{} is not a list of jump hosts", quoted(jump)), hint);
    }
}

pub fn check_port(port: u16, field: &Field, report: &mut Report) {
    if port == 0 {
        report.value(field, "0 is not a port", "write one from 1 to 65535");
    }
}

fn is_destination(text: &str) -> bool {
    let is_name = text.len() <= 253 && is_made_of(text, "._-") && !text.starts_with(['-', '.']) && !is_numeric(text);
    is_name || text.parse::<IpAddr>().is_ok()
}

fn is_user(text: &str) -> bool {
    is_made_of(text, "._-@") && !text.starts_with('-')
}

fn is_hop(text: &str) -> bool {
    let (user, target) = text.rsplit_once('@').map_or((None, text), |(user, target)| (Some(user), target));
    user.is_none_or(is_user)
        && !is_bare_ipv6(target)
        && split_port(target).is_some_and(|(host, _)| is_destination(host))
}
