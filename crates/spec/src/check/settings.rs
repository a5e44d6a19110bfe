//! The metadata, the version, and settings that stand alone.

use super::labels;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Target};
use crate::syntax::is_dns_label;
use crate::{API_VERSION, Cluster, Hooks, KIND, Metadata, OLDEST_MINOR, Source, Span, Spec};

const DAY: u64 = 24 * 3600;

pub fn check(cluster: &Cluster, report: &mut Report) {
    for (key, found, wanted) in [("apiVersion", &cluster.api_version, API_VERSION), ("kind", &cluster.kind, KIND)] {
        if found != wanted {
            let message = format!("{} is not a known value", quoted(found));
            report.value(&Field::default().key(key), message, format!("write `{wanted}`"));
        }
    }
    check_metadata(&cluster.metadata, report);

    let spec = &cluster.spec;
    check_version(spec, report);
    if spec.artifacts.download_on_hosts && spec.artifacts.source == Some(Source::Packages) {
        let hint = "remove it, or set `source: upstream`";
        report.key(&Field::spec("artifacts.downloadOnHosts"), "hosts cannot download from `packages`", hint);
    }
    // The longest is that of the certificate authorities.
    check_span(
        spec.certificates.lifetime,
        (120, 3650 * DAY),
        "from 2m to 3650d",
        &Field::spec("certificates.lifetime"),
        report,
    );
    check_timeout(spec.upgrade.drain_timeout, &Field::spec("upgrade.drainTimeout"), report);
    check_hooks(&spec.hooks, report);
    check_backups(spec, report);
}

fn check_backups(spec: &Spec, report: &mut Report) {
    let (Some(backups), field) = (&spec.backups, Field::spec("backups")) else { return };
    if spec.control_plane.external_etcd.is_some() {
        report.key(&field, "skeg does not back up an external etcd", "use that etcd's own tools");
    }
    if backups.recipients.is_empty() || !backups.recipients.iter().all(|key| key.starts_with("age1")) {
        // Reported at the key, since the line of a wrong value could hold a secret one.
        report.key(&field, "`recipients` must list public age keys", "`age-keygen -y KEY_FILE` prints one");
    }
    check_span(backups.every, (10, 365 * DAY), "from 10s to 365d", &field.key("every"), report);
    if backups.keep == 0 {
        report.value(&field.key("keep"), "no backup would be kept", "write 1 or more");
    }
    if !backups.to.starts_with('/') && !backups.to.starts_with("s3://") {
        let message = format!("{} is no place on a node", quoted(&backups.to));
        report.value(&field.key("to"), message, "write an absolute path, or s3://BUCKET/PREFIX");
    }
}

pub fn check_name(name: &str, longest: usize, field: &Field, report: &mut Report) {
    if name.len() > longest {
        let hint = format!("use at most {longest}, so that the names made from it fit in the 63 of a host name");
        report.value(field, format!("the name is too long, with {} characters", name.chars().count()), hint);
    } else if !is_dns_label(name) {
        let hint = "use lower-case letters, digits and `-`, with a letter or digit at each end";
        report.value(field, format!("{} is not a valid name", quoted(name)), hint);
    }
}

fn check_metadata(metadata: &Metadata, report: &mut Report) {
    let field = Field::default().key("metadata");
    check_name(&metadata.name, super::pools::LONGEST_CLUSTER_NAME, &field.key("name"), report);
    if let Some(namespace) = &metadata.namespace {
        check_name(namespace, 63, &field.key("namespace"), report);
    }
    labels::check(&metadata.labels, &field, report);
    for key in metadata.annotations.keys() {
        // Unlike a label's, an annotation's prefix may have capitals.
        labels::check_key(&key.to_ascii_lowercase(), &field.key("annotations").key(key), Target::Key, report);
    }
}

fn check_version(spec: &Spec, report: &mut Report) {
    let Some(version) = spec.version.filter(|version| version.minor < OLDEST_MINOR) else { return };
    let mut hint = format!("skeg runs 1.{OLDEST_MINOR} and later");
    if version.patch.is_none() && version.minor * 10 >= OLDEST_MINOR && version.minor < 10 {
        hint += &format!("; if a tool made this of {version}0, put that in quotes");
    }
    report.value(&Field::spec("version"), format!("Kubernetes {version} is too old"), hint);
}

fn check_hooks(hooks: &Hooks, report: &mut Report) {
    let Hooks { before_roll, after_roll, before_drain, before_reboot, after_reboot, after_start } = hooks;
    let moments = [
        ("beforeRoll", before_roll),
        ("afterRoll", after_roll),
        ("beforeDrain", before_drain),
        ("beforeReboot", before_reboot),
        ("afterReboot", after_reboot),
        ("afterStart", after_start),
    ];
    for (moment, hooks) in moments {
        for (field, hook) in Field::spec("hooks").key(moment).items(hooks) {
            if hook.command.first().is_none_or(|program| program.trim().is_empty()) {
                let hint = "list the program and its arguments, as in `[systemctl, stop, app]`";
                report.value(&field.key("command").index(0), "the command has no program", hint);
            }
            check_timeout(hook.timeout, &field.key("timeout"), report);
        }
    }
}

fn check_timeout(timeout: Span, field: &Field, report: &mut Report) {
    check_span(timeout, (1, 7 * DAY), "from 1s to 7d", field, report);
}

fn check_span(span: Span, (shortest, longest): (u64, u64), range: &str, field: &Field, report: &mut Report) {
    if !(Span::seconds(shortest)..=Span::seconds(longest)).contains(&span) {
        report.value(field, format!("{span} is out of range"), format!("write a time {range}"));
    }
}
