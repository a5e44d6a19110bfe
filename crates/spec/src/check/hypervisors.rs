//! What `libvirt` and `kubevirt` ask of a file.

use std::net::IpAddr;

use super::machines::machines;
use super::network::{Ranges, check_list, one_of_each_family};
use super::{labels, node_count};
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Target};
use crate::syntax::{is_dns_label, is_dns_subdomain, is_made_of};
use crate::{AddressRange, Family, Kubevirt, Libvirt, MachineSettings, Spec};

pub fn check(spec: &Spec, ranges: Option<&Ranges>, report: &mut Report) {
    if let Some(libvirt) = &spec.provider.libvirt {
        check_libvirt(spec, libvirt, ranges, report);
    }
    if let Some(kubevirt) = &spec.provider.kubevirt {
        check_kubevirt(spec, kubevirt, ranges, report);
    }
}

fn check_libvirt(spec: &Spec, libvirt: &Libvirt, ranges: Option<&Ranges>, report: &mut Report) {
    let field = Field::spec("provider.libvirt");
    let authority = libvirt.uri().split('/').nth(2).unwrap_or_default();
    if authority.rsplit_once('@').is_some_and(|(login, _)| login.contains(':')) {
        report.value(&field.key("uri"), "the URI holds a password", "the cluster file holds no secret; use an SSH key");
    } else if !libvirt.uri().starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        report.value(&field.key("uri"), "this is not a libvirt URI", "write one such as `qemu+ssh://USER@HOST/system`");
    }
    let names = [
        ("pool", &libvirt.pool),
        ("network", &libvirt.network),
        ("bridge", &libvirt.bridge),
        ("firewallZone", &libvirt.firewall_zone),
    ];
    for (key, _) in names.iter().filter(|(_, name)| name.as_deref() == Some("")) {
        report.value(&field.key(key), "this is empty", "write a name, or remove it");
    }
    if libvirt.network.is_some() && libvirt.bridge.is_some() {
        report.key(&field.key("bridge"), "the nodes have one network", "keep either `network` or `bridge`");
    } else if libvirt.bridge.is_some() && libvirt.addresses.is_empty() && report.is_whole(&field) {
        report.key(&field.key("bridge"), "nodes on a bridge need fixed addresses", "add `addresses`");
    }
    if libvirt.has_own_network() {
        if !libvirt.addresses.is_empty() {
            let hint = "name a `network` or a `bridge`, or use `subnets` instead";
            report.key(&field.key("addresses"), "these are for an existing network", hint);
        }
        check_own_subnets(spec, libvirt, &field.key("subnets"), ranges, report);
    } else {
        let given = [("subnets", !libvirt.subnets.is_empty()), ("firewallZone", libvirt.firewall_zone.is_some())];
        for (key, _) in given.into_iter().filter(|(_, is_given)| *is_given) {
            report.key(&field.key(key), "this is for a network of the cluster's own", "remove it");
        }
        check_addresses(spec, &libvirt.addresses, &field.key("addresses"), ranges, report);
    }
    for (field, range) in field.key("addresses").items(&libvirt.addresses) {
        if range.gateway.is_none() && report.is_whole(&field) {
            report.value(&field, "a node needs a default route", "add the network's `gateway`");
        }
    }
    for (field, machine) in machines(spec) {
        check_image(machine, &["https", "http"], &field, report);
    }
}

fn check_own_subnets(spec: &Spec, libvirt: &Libvirt, list: &Field, ranges: Option<&Ranges>, report: &mut Report) {
    if !check_list(&libvirt.subnets, list, report) {
        return;
    }
    for (field, &subnet) in list.items(&libvirt.subnets) {
        ranges.iter().for_each(|ranges| ranges.keep_apart(subnet, &field, report));
        check_room(spec, AddressRange::behind_gateway(subnet), &field, report);
        if subnet.addr().is_ipv6() && subnet.prefix_len() != 64 {
            report.value(&field, "libvirt takes only a /64", "write one such as `fd10::/64`");
        }
    }
    let mut given = libvirt.subnets.iter().filter_map(|subnet| AddressRange::behind_gateway(*subnet));
    let is_outside = |address: &IpAddr| !given.any(|range| (range.first..=range.last).contains(address));
    if let Some(address) = spec.control_plane.virtual_ip.filter(is_outside) {
        let hint = "remove it and skeg chooses one, or write `provider.libvirt.subnets` that hold it";
        report.value(&Field::spec("controlPlane.virtualIP"), format!("{address} is not free on the network"), hint);
    }
}

/// One address is the API's, and one is for a machine that replaces another.
fn check_room(spec: &Spec, range: Option<AddressRange>, field: &Field, report: &mut Report) {
    let needed = node_count(spec) as usize + 2;
    if range.is_none_or(|range| range.all().nth(needed - 1).is_none()) {
        report.value(
            field,
            "this has too few addresses",
            format!("the cluster needs {needed}: two more than its nodes"),
        );
    }
}

fn check_addresses(spec: &Spec, given: &[AddressRange], list: &Field, ranges: Option<&Ranges>, report: &mut Report) {
    if given.is_empty() || !report.is_whole(list) {
        return;
    }
    one_of_each_family(given.iter().map(|range| range.subnet.addr()), list, report);
    for family in spec.network.families() {
        if !given.iter().any(|range| Family::of(range.subnet.addr()) == family) {
            report.value(list, format!("the nodes need {family:?} addresses"), "add a range of that family");
        }
    }
    for (field, range) in list.items(given) {
        let subnet = range.subnet;
        ranges.iter().for_each(|ranges| ranges.keep_apart(subnet, &field.key("subnet"), report));
        let is_host = |it: &IpAddr| subnet.contains(it) && ![subnet.network(), subnet.broadcast()].contains(it);
        let parts = [("first", Some(range.first)), ("last", Some(range.last)), ("gateway", range.gateway)];
        // An IPv6 router is often named by its link-local address.
        let is_router =
            |key, it: &IpAddr| key == "gateway" && matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
        let strays = |(key, it): (_, Option<IpAddr>)| Some((key, it.filter(|it| !is_host(it) && !is_router(key, it))?));
        if let Some((key, address)) = parts.into_iter().find_map(strays) {
            report.value(&field.key(key), format!("{address} is not a host of {subnet}"), "take an address inside it");
        } else if range.gateway.is_some_and(|gateway| (range.first..=range.last).contains(&gateway)) {
            report.value(&field.key("gateway"), "a machine would get this address", "narrow `first` and `last`");
        } else {
            check_room(spec, Some(*range), &field, report);
        }
    }
}

fn check_image(machine: &MachineSettings, schemes: &[&str], field: &Field, report: &mut Report) {
    let (scheme, rest) = machine.image().split_once("://").unwrap_or_default();
    let is_pinned = machine.image_sha256.is_some();
    if rest.split('/').next().is_some_and(|authority| authority.contains('@')) {
        let hint = "the cluster file holds no secret; take out what stands before the `@`";
        report.value(&field.key("image"), "the URL holds a user name or password", hint);
    } else if machine.image().is_empty() || (!scheme.is_empty() && !schemes.contains(&scheme)) {
        let hint = format!("write a name such as `debian-13`, or a URL that begins with {}", schemes.join(" or "));
        report.value(&field.key("image"), format!("{} is not a usable image", quoted(machine.image())), hint);
    } else if scheme == "http" && !is_pinned {
        report.value(&field.key("image"), "nothing would verify this download", "add `imageSHA256`, or use https");
    }
}

fn check_kubevirt(spec: &Spec, kubevirt: &Kubevirt, ranges: Option<&Ranges>, report: &mut Report) {
    let field = Field::spec("provider.kubevirt");
    if kubevirt.kubeconfig.is_none() && kubevirt.context.is_none() && report.is_whole(&field) {
        let hint = "add `context` or `kubeconfig`, since your current context can change";
        report.key(&field, "this does not say which cluster runs KubeVirt", hint);
    }
    let mut refuse = |field: Field, name: &str, hint| {
        report.value(&field, format!("{} is not a valid name", quoted(name)), hint);
    };
    if !is_dns_label(kubevirt.namespace()) {
        refuse(field.key("namespace"), kubevirt.namespace(), "name a namespace");
    }
    if let Some(class) = kubevirt.storage_class.as_ref().filter(|class| !is_dns_subdomain(class)) {
        refuse(field.key("storageClass"), class, "name a StorageClass");
    }
    let is_reference = |name: &str| name.splitn(2, '/').all(is_dns_subdomain);
    let extra = machines(spec).flat_map(|(field, machine)| field.key("extraNetworks").items(&machine.extra_networks));
    let networks = kubevirt.network.iter().map(|name| (field.key("network"), name)).chain(extra);
    for (field, name) in networks.filter(|(_, name)| !is_reference(name)) {
        refuse(field, name, "name a NetworkAttachmentDefinition, as `NAME` or `NAMESPACE/NAME`");
    }
    for key in kubevirt.service_annotations.keys() {
        labels::check_key(key, &field.key("serviceAnnotations").key(key), Target::Key, report);
    }
    for (field, machine) in machines(spec) {
        check_image(machine, &["https", "http", "docker"], &field, report);
        if !machine.image().is_empty() && !machine.image().contains("://") && !is_made_of(machine.image(), ".-/") {
            let hint = "write a name of the catalogue, a URL, or a DataSource as `NAMESPACE/NAME`";
            report.value(&field.key("image"), format!("{} is not a usable image", quoted(machine.image())), hint);
        }
    }
    let list = field.key("addresses");
    if kubevirt.network.is_some() == kubevirt.addresses.is_empty() && report.is_whole(&field) {
        let key = if kubevirt.network.is_some() { field.key("network") } else { list.clone() };
        report.key(&key, "`network` and `addresses` need each other", "write both, or neither for the pod network");
    } else if kubevirt.network.is_none() && spec.network.families().contains(&Family::IPv6) {
        report.key(&field, "KubeVirt bridges only IPv4 from its pod network", "add `network` and `addresses`");
    }
    check_addresses(spec, &kubevirt.addresses, &list, ranges, report);
    for (field, _) in list.items(&kubevirt.addresses).filter(|(_, range)| range.gateway.is_some()) {
        report.key(&field.key("gateway"), "the machines' way out is the pod network", "remove it");
    }
}
