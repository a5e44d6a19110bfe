//! A hosted control plane, and the pools that stay behind its version.

use super::hosts::check_port;
use super::labels;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Target};
use crate::syntax::{is_dns_label, is_dns_subdomain, is_host};
use crate::{
    ARCH_LABEL, Cluster, Hosted, HostedResources, KUBELET_SKEW, Publish, Spec, TolerationOperator, is_default,
};

pub fn check(cluster: &Cluster, report: &mut Report) {
    check_pool_versions(&cluster.spec, report);
    let (Some(hosted), field) = (&cluster.spec.control_plane.hosted, Field::spec("controlPlane.hosted")) else {
        return;
    };
    refuse_settings_of_nodes(&cluster.spec, report);
    if ![1, 3, 5].contains(&cluster.spec.hosted_replicas()) {
        let hint = "three outlive the loss of one";
        report.value(&Field::spec("controlPlane.replicas"), "a hosted control plane has 1, 3 or 5 replicas", hint);
    }
    let namespace = cluster.hosted_namespace();
    if !is_dns_label(&namespace) {
        let hint = "set `namespace` to at most 63 lower-case letters, digits and `-`";
        report.value(&field.key("namespace"), format!("{} cannot be a namespace", quoted(&namespace)), hint);
    }
    if hosted.context.is_some() && hosted.kubeconfig.is_none() {
        report.key(&field.key("context"), "a context needs a `kubeconfig`", "name the file that has it");
    }
    if let Some(registry) = hosted.registry.as_ref().filter(|registry| !crate::is_image_repository(registry)) {
        let hint = "write `HOST[:PORT][/PATH]`, in lower case and with no `https://`";
        report.value(&field.key("registry"), format!("{} is not a place in a registry", quoted(registry)), hint);
    }
    if let Some(class) = hosted.storage.class.as_ref().filter(|class| !is_dns_subdomain(class)) {
        let message = format!("{} cannot be a storage class", quoted(class));
        report.value(&field.key("storage").key("class"), message, "`kubectl get storageclasses` lists them");
    }
    check_quantity(&hosted.storage.size, &field.key("storage").key("size"), report);
    check_publish(&hosted.publish, &field.key("publish"), report);
    check_resources(&hosted.resources, &field.key("resources"), report);
    check_placement(hosted, &field, report);
    check_backups(&cluster.spec, hosted, &field, report);
}

fn refuse_settings_of_nodes(spec: &Spec, report: &mut Report) {
    const ADDRESS: &str = "use `hosted.publish`";
    const WORKERS: &str = "move it to a pool of `workers`";
    let plane = &spec.control_plane;
    let settings = [
        ("hosts", plane.hosts.is_empty(), WORKERS),
        ("virtualIP", plane.virtual_ip.is_none(), ADDRESS),
        ("endpoint", plane.endpoint.is_none(), ADDRESS),
        ("schedulable", plane.schedulable.is_none(), "remove it"),
        ("externalEtcd", plane.external_etcd.is_none(), "remove it: each has an etcd of its own"),
        ("labels", plane.labels.is_empty(), "use `hosted.nodeSelector` to place its pods"),
        ("taints", plane.taints.is_empty(), "use `hosted.tolerations` to place its pods"),
        ("kubelet", is_default(&plane.kubelet), WORKERS),
        ("ports", plane.ports.is_empty(), WORKERS),
        ("machine", is_default(&plane.machine), WORKERS),
        ("upgradeBy", is_default(&plane.upgrade_by), WORKERS),
        ("mounts", plane.mounts.is_empty(), WORKERS),
    ];
    for (key, _, hint) in settings.into_iter().filter(|(_, is_absent, _)| !is_absent) {
        report.key(&Field::spec("controlPlane").key(key), format!("a hosted control plane takes no `{key}`"), hint);
    }
}

/// A pod has no place that outlives its cluster, and no credentials but those that it is given.
fn check_backups(spec: &Spec, hosted: &Hosted, parent: &Field, report: &mut Report) {
    let Some(backups) = &spec.backups else { return };
    if !backups.to.starts_with("s3://") {
        report.key(
            &Field::spec("backups"),
            "a hosted control plane backs up to a bucket",
            "set `to: s3://BUCKET/PREFIX`",
        );
    } else if hosted.backup_credentials_file.is_none() {
        let hint = "name an AWS credentials file in `backupCredentialsFile`";
        report.key(parent, "its pods have no credentials for the bucket of `backups`", hint);
    }
}

fn check_publish(publish: &Publish, field: &Field, report: &mut Report) {
    if let Some(address) = publish.address.as_ref().filter(|address| !is_host(address)) {
        let hint = "write a DNS name or an IP address, with no port and no brackets";
        report.value(&field.key("address"), format!("{} is not a name or address", quoted(address)), hint);
    }
    for (key, port) in [("apiPort", publish.api_port), ("tunnelPort", publish.tunnel_port)] {
        port.into_iter().for_each(|port| check_port(port, &field.key(key), report));
    }
    if publish.api_port.is_some() && publish.api_port == publish.tunnel_port {
        report.value(&field.key("tunnelPort"), "the API has this port", "give the tunnel another");
    }
    for key in publish.annotations.keys() {
        labels::check_key(key, &field.key("annotations").key(key), Target::Key, report);
    }
}

fn check_resources(all: &HostedResources, parent: &Field, report: &mut Report) {
    let components = [
        ("etcd", &all.etcd),
        ("apiServer", &all.api_server),
        ("controllerManager", &all.controller_manager),
        ("scheduler", &all.scheduler),
    ];
    for (component, resources) in components.into_iter().filter_map(|(key, given)| Some((key, given.as_ref()?))) {
        for (kind, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
            for (resource, amount) in amounts {
                check_quantity(amount, &parent.key(component).key(kind).key(resource), report);
            }
        }
    }
}

fn check_quantity(text: &str, field: &Field, report: &mut Report) {
    const UNITS: [&str; 12] = ["", "m", "k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi"];
    let unit = text.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    if !UNITS.contains(&unit) || text[..text.len() - unit.len()].parse::<f64>().is_err() {
        report.value(field, format!("{} is not a quantity", quoted(text)), "write one such as `500m`, `2` or `8Gi`");
    }
}

fn check_placement(hosted: &Hosted, parent: &Field, report: &mut Report) {
    for (key, value) in &hosted.node_selector {
        let field = parent.key("nodeSelector").key(key);
        labels::check_key(key, &field, Target::Key, report);
        if key == ARCH_LABEL && *value != hosted.arch().to_string() {
            report.value(&field, format!("skeg has no programs for {}", quoted(value)), "write `amd64` or `arm64`");
        }
    }
    for (field, toleration) in parent.key("tolerations").items(&hosted.tolerations) {
        toleration.key.iter().for_each(|key| labels::check_key(key, &field.key("key"), Target::Value, report));
        match toleration.operator {
            TolerationOperator::Equal if toleration.key.is_none() => {
                report.value(&field, "this toleration has no key", "give one, or write `operator: Exists`");
            }
            TolerationOperator::Exists if toleration.value.is_some() => {
                report.key(&field.key("value"), "`Exists` takes no value", "remove either");
            }
            _ => {}
        }
    }
}

fn check_pool_versions(spec: &Spec, report: &mut Report) {
    for (pool, request) in Field::spec("workers").items(&spec.workers).filter_map(|(at, it)| Some((at, it.version?))) {
        let field = pool.key("version");
        let (Some(plane), true) = (spec.version, spec.is_hosted()) else {
            let hint = "remove it, or give `controlPlane.hosted` and `spec.version`";
            report.key(&field, "only a pool of a hosted control plane has a version of its own", hint);
            continue;
        };
        let Some(version) = request.exact() else {
            report.value(&field, "a pool's version names its patch", "write one such as `1.33.4`");
            continue;
        };
        if version.minor > plane.minor || plane.exact().is_some_and(|plane| version > plane) {
            report.value(&field, format!("{version} is ahead of the control plane"), "raise `spec.version` too");
        } else if version.minor + KUBELET_SKEW < plane.minor || version.minor < crate::OLDEST_MINOR {
            let oldest = crate::OLDEST_MINOR.max(plane.minor.saturating_sub(KUBELET_SKEW));
            report.value(&field, format!("{version} is too far behind"), format!("write 1.{oldest} or later"));
        }
    }
}
