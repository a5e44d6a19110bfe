//! What Hetzner Cloud and AWS ask of a file.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::machines::machines;
use super::network::Ranges;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{is_dns_label, is_made_of};
use crate::{Aws, Family, Hetzner, MOST_AWS_ZONES, MachineSettings, Spec};

/// A security group has room for 60 rules, and a firewall's rule for 100 ranges.
const MOST_SOURCES: usize = 50;

pub fn check(spec: &Spec, ranges: Option<&Ranges>, report: &mut Report) {
    if let Some(hetzner) = &spec.provider.hetzner {
        check_hetzner(spec, hetzner, ranges, report);
    } else if let Some(aws) = &spec.provider.aws {
        check_aws(spec, aws, ranges, report);
    } else {
        return;
    }
    if spec.network.families().contains(&Family::IPv6) {
        let message = format!("nodes on `{}` have no IPv6 among themselves", spec.provider.name());
        report.key(&Field::spec("network"), message, "give only IPv4 ranges");
    }
}

fn check_names(names: &[String], list: &Field, example: &str, report: &mut Report) {
    let mut seen = Unique::new();
    let prefix = example.split_once("-0").map_or("", |(prefix, _)| prefix);
    for (field, name) in list.items(names) {
        if !is_dns_label(name) || !name.starts_with(prefix) {
            report.value(
                &field,
                format!("{} does not have the right form", quoted(name)),
                format!("write one like `{example}`"),
            );
        }
        seen.claim(name.clone(), "this", &field, report);
    }
}

fn check_sources(sources: &[IpNet], list: &Field, report: &mut Report) {
    for (field, source) in list.items(sources).filter(|(_, it)| it.addr().is_ipv6() || it.trunc() != **it) {
        report.value(
            &field,
            format!("{source} is not an IPv4 range"),
            "write one like `192.0.2.0/24` or `192.0.2.7/32`",
        );
    }
    if sources.len() > MOST_SOURCES {
        report.key(list, format!("a firewall has room for {MOST_SOURCES} of these"), "list fewer, wider ranges");
    }
}

fn check_range(range: IpNet, lengths: RangeInclusive<u8>, ranges: Option<&Ranges>, field: &Field, report: &mut Report) {
    let is_private =
        matches!(range, IpNet::V4(range) if range.network().is_private() && range.broadcast().is_private());
    if !is_private || range.trunc() != range || !lengths.contains(&range.prefix_len()) {
        let hint =
            format!("write a private IPv4 range from /{} to /{}, like `10.0.0.0/16`", lengths.start(), lengths.end());
        report.value(field, format!("{range} cannot be the network's range"), hint);
    } else if let Some(ranges) = ranges {
        ranges.keep_apart(range, field, report);
    }
}

fn check_disks(sizes: &[u32], allowed: RangeInclusive<u32>, machine: &Field, report: &mut Report) {
    for (field, _) in
        machine.key("extraDisksGiB").items(sizes).filter(|(_, size)| **size > 0 && !allowed.contains(size))
    {
        report.value(&field, "no volume has this size", format!("write {} to {}", allowed.start(), allowed.end()));
    }
}

fn check_image(settings: &MachineSettings, machine: &Field, own: &str, report: &mut Report) {
    if settings.image().contains("://") {
        report.value(
            &machine.key("image"),
            "a cloud boots no image from a URL",
            format!("write a name from the catalogue, or {own}"),
        );
    }
}

fn refuse_private(field: &Field, key: &str, report: &mut Report) {
    let hint = format!("name under `{key}` where your jump host or VPN, and a way out to the internet, already are");
    report.key(&field.key("private"), "nothing could reach machines in a network of their own", hint);
}

fn check_hetzner(spec: &Spec, hetzner: &Hetzner, ranges: Option<&Ranges>, report: &mut Report) {
    let field = Field::spec("provider.hetzner");
    if hetzner.context.is_some() && hetzner.token_file.is_some() {
        report.key(&field.key("tokenFile"), "a context has its token", "keep either `context` or `tokenFile`");
    }
    check_names(&hetzner.locations, &field.key("locations"), "fsn1", report);
    check_sources(&hetzner.allow_from, &field.key("allowFrom"), report);
    match (&hetzner.network, hetzner.range) {
        (Some(_), Some(_)) => {
            report.key(&field.key("range"), "an existing network has its range", "keep either `network` or `range`")
        }
        (None, _) if hetzner.private => refuse_private(&field, "network", report),
        (None, _) => check_range(hetzner.range(), 8..=24, ranges, &field.key("range"), report),
        (Some(_), None) => {}
    }
    for (field, machine) in machines(spec) {
        check_disks(&machine.extra_disks_gib, 10..=10_240, &field, report);
        check_image(machine, &field, "a snapshot's ID or label", report);
        if machine.extra_networks.len() > 2 {
            report.key(&field.key("extraNetworks"), "a server joins at most three networks in all", "list at most two");
        }
    }
}

fn check_aws(spec: &Spec, aws: &Aws, ranges: Option<&Ranges>, report: &mut Report) {
    let field = Field::spec("provider.aws");
    if !is_dns_label(&aws.region) {
        report.value(&field.key("region"), "the file must name the region", "write one like `eu-central-1`");
    }
    let names = [
        ("profile", &aws.profile),
        ("instanceProfile", &aws.instance_profile),
        ("controlPlaneInstanceProfile", &aws.control_plane_instance_profile),
    ];
    for (key, _) in names.into_iter().filter(|(_, name)| name.as_ref().is_some_and(|name| !is_made_of(name, "+=,.@_-")))
    {
        report.value(&field.key(key), "this is not a profile's name", "use letters, digits and `+=,.@_-`");
    }
    if aws.profile.is_some() && aws.credentials_file.is_some() {
        report.key(
            &field.key("credentialsFile"),
            "a profile has its keys",
            "keep either `profile` or `credentialsFile`",
        );
    }
    check_names(&aws.subnets, &field.key("subnets"), "subnet-0123abcd", report);
    check_names(&aws.security_groups, &field.key("securityGroups"), "sg-0123abcd", report);
    check_names(&aws.zones, &field.key("zones"), "eu-central-1a", report);
    check_sources(&aws.allow_from, &field.key("allowFrom"), report);
    if aws.zones.len() > MOST_AWS_ZONES {
        report.key(&field.key("zones"), format!("the range is split for at most {MOST_AWS_ZONES} zones"), "list fewer");
    }
    let is_reserved =
        |key: &&String| *key == "Name" || ["aws:", "skeg.dev/", "kubernetes.io/"].iter().any(|it| key.starts_with(it));
    for key in aws.tags.keys().filter(is_reserved) {
        report.key(&field.key("tags").key(key), "skeg or AWS sets this tag", "remove it");
    }
    if !aws.subnets.is_empty() {
        for (key, _) in [("range", aws.range.is_some()), ("zones", !aws.zones.is_empty())].iter().filter(|it| it.1) {
            report.key(&field.key(key), "existing subnets have their ranges and zones", "remove it, or `subnets`");
        }
    } else if aws.private {
        refuse_private(&field, "subnets", report);
    } else {
        check_range(aws.range(), 16..=24, ranges, &field.key("range"), report);
    }
    for (field, machine) in machines(spec) {
        check_disks(&machine.extra_disks_gib, 1..=65_536, &field, report);
        check_image(machine, &field, "an AMI's ID", report);
        check_names(&machine.extra_networks, &field.key("extraNetworks"), "subnet-0123abcd", report);
        if !machine.extra_networks.is_empty() && !aws.private {
            let message = "AWS gives no public address to an instance with several interfaces";
            report.key(&field.key("extraNetworks"), message, "remove it, or set `provider.aws.private`");
        }
    }
}
