//! A cluster that a cloud runs.

use serde_json::json;

use super::{labels, pools};
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{is_dns_label, is_dns_subdomain, is_made_of};
use crate::{Cloud, Cluster, Eks, Gke, Spec, WorkerPool};

pub fn check(cluster: &Cluster, cloud: Cloud, report: &mut Report) {
    let (spec, field) = (&cluster.spec, Field::spec("provider").key(cloud.name()));
    if spec.version.is_none() {
        let hint = "each cloud offers its own; write one such as `version: \"1.34\"`";
        report.key(&field, "a managed cluster needs a `version`", hint);
    }
    if let Some(name) = cloud.crossplane().provider_config.as_ref().filter(|name| !is_dns_subdomain(name)) {
        let message = format!("{} is not a valid name", quoted(name));
        report.value(&field.key("crossplane").key("providerConfig"), message, "name a ProviderConfig");
    }
    pools::check_workers(cluster, report);
    for (field, pool) in Field::spec("workers").items(&spec.workers) {
        labels::check(&pool.labels, &field, report);
        labels::check_taints(&pool.taints, &field, report);
    }
    match cloud {
        Cloud::Eks(eks) => check_eks(spec, eks, &field, report),
        Cloud::Aks(_) => check_aks(spec, &field, report),
        Cloud::Gke(gke) => check_gke(cluster, gke, &field, report),
    }
    refuse_unused(spec, cloud, report);
}

fn check_place(place: &str, example: &str, field: &Field, report: &mut Report) {
    if !is_dns_label(place) {
        report.value(field, format!("{} is no place in the cloud", quoted(place)), format!("write it as `{example}`"));
    }
}

fn check_zones(zones: &[String], region: &str, field: &Field, report: &mut Report) {
    let mut seen = Unique::new();
    for (field, zone) in field.key("zones").items(zones) {
        seen.claim(zone, "this zone", &field, report);
        if !is_dns_label(zone) || zone.strip_prefix(region).is_none_or(str::is_empty) {
            let message = format!("{} is not a zone of {}", quoted(zone), quoted(region));
            report.value(&field, message, "write the zone's whole name, which begins with its region's");
        }
    }
}

fn check_eks(spec: &Spec, eks: &Eks, field: &Field, report: &mut Report) {
    check_place(&eks.region, "eu-west-1", &field.key("region"), report);
    check_zones(&eks.zones, &eks.region, field, report);
    if let Some(version) = spec.version.filter(|version| version.patch.is_some()) {
        report.value(&Field::spec("version"), "EKS chooses the patch", format!("write \"1.{}\"", version.minor));
    }
    for (key, arn) in [("roleARN", &eks.role_arn), ("nodeRoleARN", &eks.node_role_arn)] {
        if arn.as_ref().is_some_and(|arn| !arn.starts_with("arn:") || !arn.contains(":role/")) {
            report.value(&field.key(key), "this is not a role's ARN", "write `arn:aws:iam::ACCOUNT:role/NAME`");
        }
    }
    let (subnets, mut seen) = (field.key("subnets"), Unique::new());
    let private = subnets.key("private").items(&eks.subnets.private);
    for (field, id) in private.chain(subnets.key("public").items(&eks.subnets.public)) {
        seen.claim(id, "this subnet", &field, report);
        if !id.starts_with("subnet-") || !is_dns_label(id) {
            report.value(&field, format!("{} is not a subnet's ID", quoted(id)), "write it as `subnet-0a1b2c3d`");
        }
    }
    if eks.subnets.private.len() + eks.subnets.public.len() == 1 {
        report.key(&subnets, "EKS needs subnets in two zones", "add one, or remove it for a network of its own");
    }
    if !eks.has_own_network() && (eks.range.is_some() || !eks.zones.is_empty()) {
        report.key(&subnets, "`range` and `zones` are for a network of its own", "remove them, or `subnets`");
    }
    if !(2..=4).contains(&eks.zones().len()) {
        report.key(&field.key("zones"), "a network of its own has two to four zones", "list that many");
    }
    let range = eks.range();
    if !range.addr().is_ipv4() || !(16..=24).contains(&range.prefix_len()) || range != range.trunc() {
        report.value(&field.key("range"), "this cannot be a VPC's range", "write an IPv4 network from /16 to /24");
    }
}

fn check_aks(spec: &Spec, field: &Field, report: &mut Report) {
    spec.provider.aks.iter().for_each(|aks| check_place(&aks.location, "westeurope", &field.key("location"), report));
    match spec.workers.first() {
        None => report.key(field, "AKS needs a pool for its own pods", "add one under `workers`"),
        Some(first) if first.machine.spot || !first.taints.is_empty() || first.replicas == Some(0) => {
            let message = "AKS runs its own pods in the first pool, which takes no taints, no `spot` and no size of 0";
            report.value(&Field::spec("workers").index(0).key("name"), message, "put a plain pool before it");
        }
        Some(_) => {}
    }
    for (field, WorkerPool { name, .. }) in Field::spec("workers").items(&spec.workers) {
        if name.len() > 12 || !is_made_of(name, "") || name.starts_with(char::is_numeric) {
            let hint = "use up to 12 lower-case letters and digits, with a letter first";
            report.value(&field.key("name"), "AKS takes no pool of this name", hint);
        }
    }
}

fn check_gke(cluster: &Cluster, gke: &Gke, field: &Field, report: &mut Report) {
    check_place(&gke.location, "europe-west1-b", &field.key("location"), report);
    check_zones(&gke.zones, &gke.location, field, report);
    if gke.zones.is_empty() && gke.location.ends_with(char::is_numeric) {
        report.value(&field.key("location"), "a region needs `zones`", "list those that get nodes, or name a zone");
    }
    let check_name = |name: &str, field: Field, report: &mut Report| {
        if name.len() > 40 || name.starts_with(char::is_numeric) {
            report.value(&field.key("name"), "GKE takes no such name", "use up to 40 characters, with a letter first");
        }
    };
    check_name(&cluster.metadata.name, Field::default().key("metadata"), report);
    let zones = gke.zones.len().max(1);
    for (field, pool) in Field::spec("workers").items(&cluster.spec.workers) {
        if !(pool.replicas.unwrap_or(1) as usize).is_multiple_of(zones) {
            let hint = format!("write a multiple of {zones}");
            report.value(&field.key("replicas"), "GKE puts as many nodes into each zone", hint);
        }
        check_name(&pool.name, field, report);
    }
}

/// Looks at the stored form, so that a field added later is refused too.
fn refuse_unused(spec: &Spec, cloud: Cloud, report: &mut Report) {
    let (given, blank) = (json!(spec), json!(Spec::default()));
    let mut refuse = |value: &serde_json::Value, blank: &serde_json::Value, field: Field, taken: &[&str]| {
        for (key, _) in value.as_object().into_iter().flatten().filter(|(key, value)| blank[key] != **value) {
            if !taken.contains(&key.as_str()) {
                let hint = format!("remove it; here there are only `{}`", taken.join("`, `"));
                report.key(&field.key(key), format!("a cluster on `{}` does not take this", cloud.name()), hint);
            }
        }
    };
    refuse(&given, &blank, Field::default().key("spec"), &["version", "provider", "workers"]);
    refuse(&given["provider"], &json!({}), Field::spec("provider"), &[cloud.name()]);
    for (field, pool) in Field::spec("workers").items(&spec.workers) {
        refuse(&json!(pool.machine), &json!({}), field.key("machine"), &["type", "diskGiB", "spot"]);
        refuse(&json!(pool), &json!({}), field, &["name", "replicas", "machine", "labels", "taints"]);
    }
}
