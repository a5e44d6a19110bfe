//! Add-ons and the network plug-in.

use super::settings::check_name;
use super::urls::check_url;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{is_made_of, is_word};
use crate::{Addon, CATALOGUE, Chart, Encapsulation, Overrides, Phase, Plugin, Spec, split_pin};

/// Helm's limit for a release.
const LONGEST_NAME: usize = 53;

pub fn check(spec: &Spec, report: &mut Report) {
    check_plugin(spec, report);
    let mut names = Unique::new();
    for (field, addon) in Field::spec("addons").items(&spec.addons) {
        check_name(&addon.name, LONGEST_NAME, &field.key("name"), report);
        names.claim(&addon.name, "this name", &field.key("name"), report);
        addon.namespace.iter().for_each(|namespace| check_name(namespace, 63, &field.key("namespace"), report));
        if report.is_whole(&field) {
            check_source(spec, addon, &field, report);
        }
        check_edits(addon, &field, report);
        if spec.network.plugin.addon() == Some(&addon.name) && addon.phase == Some(Phase::Late) {
            report.value(&field.key("phase"), "no node is Ready without its network plug-in", "remove `phase`");
        }
    }
}

fn check_plugin(spec: &Spec, report: &mut Report) {
    let (network, parent) = (&spec.network, Field::spec("network"));
    let builtin_settings =
        [("mtu", network.mtu.is_some()), ("encapsulation", network.encapsulation != Encapsulation::Auto)];
    for (key, _) in builtin_settings.iter().filter(|(_, given)| *given && network.plugin != Plugin::Builtin) {
        let hint = "remove it, and use the plug-in's own setting";
        report.key(&parent.key(key), "this is a setting of the `builtin` plug-in", hint);
    }
    if network.runs_kube_proxy() {
        return;
    }
    if !matches!(network.plugin, Plugin::Cilium | Plugin::External | Plugin::None) {
        let hint = "set `plugin: cilium`, or `plugin: none` and bring a replacement as an add-on";
        report.value(&parent.key("kubeProxy"), "without kube-proxy, no Service would work with this plug-in", hint);
    }
    if spec.components.kube_proxy != Overrides::default() {
        let hint = "remove either this or `network.kubeProxy`";
        report.key(&Field::spec("components.kubeProxy"), "kube-proxy is off in this cluster", hint);
    }
}

fn check_source(spec: &Spec, addon: &Addon, field: &Field, report: &mut Report) {
    let sources = [addon.has_manifests(), addon.kustomize.is_some(), addon.chart.is_some()];
    if sources.into_iter().filter(|given| *given).count() > 1 {
        let hint = "keep one of `manifests` with `urls`, `kustomize` and `chart`, and make further add-ons of the rest";
        report.value(field, "an add-on has one source", hint);
    }
    for (field, url) in field.key("urls").items(&addon.urls) {
        check_download(url, &field, report);
    }
    addon.chart.iter().for_each(|chart| check_chart(chart, &field.key("chart"), report));
    if !addon.has_source() {
        return check_entry(spec, addon, field, report);
    }
    if addon.version.is_some() {
        report.key(&field.key("version"), "only a catalogue entry has a `version`", "a chart's is `chart.version`");
    }
    let values = [
        ("values", addon.values.is_empty()),
        ("valuesFiles", addon.values_files.is_empty()),
        ("secretValues", addon.secret_values.is_empty()),
    ];
    for (key, _) in values.iter().filter(|(_, is_empty)| !is_empty && addon.chart.is_none()) {
        report.key(&field.key(key), "only charts and catalogue entries take values", "use `patches`");
    }
}

fn check_entry(spec: &Spec, addon: &Addon, field: &Field, report: &mut Report) {
    let name = addon.name.as_str();
    if spec.network.plugin.addon() != Some(name) && !CATALOGUE.contains(&name) {
        let hint = match Plugin::ADDONS.map(Plugin::addon).contains(&Some(name)) {
            true => format!("set `spec.network.plugin: {name}`"),
            false => format!("give `manifests`, `urls`, `kustomize` or `chart`, or one of: {}", CATALOGUE.join(", ")),
        };
        report.value(&field.key("name"), format!("{} is not in the catalogue", quoted(name)), hint);
    }
    if name == "dex" && spec.security.oidc.is_none() {
        let hint = "add `spec.security.oidc`, with the URL at which Dex will be served as `issuerURL`";
        report.value(&field.key("name"), "Dex takes its issuer and client from the API server's settings", hint);
    }
    addon.version.iter().for_each(|version| check_version(version, &field.key("version"), report));
}

fn check_chart(chart: &Chart, field: &Field, report: &mut Report) {
    let Chart { path, url, repository, name, version, api_versions } = chart;
    let given = [path.is_some(), url.is_some(), repository.is_some(), name.is_some(), version.is_some()];
    if !matches!(
        given,
        [true, false, false, false, false] | [false, true, false, false, false] | [false, false, true, true, true]
    ) {
        let hint = "give a `path`, or a `url`, or all of `repository`, `name` and `version`";
        report.key(field, "these fields do not name one chart", hint);
    }
    url.iter().for_each(|url| check_download(url, &field.key("url"), report));
    repository.iter().for_each(|url| check_url(url, &["https", "http", "oci"], &field.key("repository"), report));
    if let Some(name) = name.as_ref().filter(|name| !is_word(name, "-_.")) {
        let hint = "write the name alone; what comes before it belongs in `repository`";
        report.value(&field.key("name"), format!("{} is not the name of a chart", quoted(name)), hint);
    }
    version.iter().for_each(|version| check_version(version, &field.key("version"), report));
    for (field, api) in field.key("apiVersions").items(api_versions).filter(|(_, api)| !is_made_of(api, "./-")) {
        report.value(&field, format!("{} is not an API", quoted(api)), "write `GROUP/VERSION` or `GROUP/VERSION/KIND`");
    }
}

/// A range would give another chart on another day.
fn check_version(version: &str, field: &Field, report: &mut Report) {
    let core = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let is_exact = core.split('.').count() == 3 && core.split('.').all(|number| number.parse::<u64>().is_ok());
    if !is_exact || !is_word(version, ".-+") {
        report.value(field, format!("{} is not an exact version", quoted(version)), "write one such as `1.2.3`");
    }
}

fn check_download(url: &str, field: &Field, report: &mut Report) {
    let (url, pin) = split_pin(url);
    check_url(url, &["https", "http"], field, report);
    let is_digest = |pin: &str| pin.len() == 64 && pin.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if pin.is_some_and(|pin| !is_digest(pin)) {
        report.value(
            field,
            "what follows `#sha256=` is not a digest",
            "write the 64 characters that `sha256sum` prints",
        );
    } else if pin.is_none() && url.starts_with("http:") {
        report.value(field, "anyone on the way could change this download", "use `https`, or add `#sha256=DIGEST`");
    }
}

fn check_edits(addon: &Addon, parent: &Field, report: &mut Report) {
    for (field, patch) in parent.key("patches").items(&addon.patches) {
        if report.is_whole(&field) && patch.omit != patch.merge.is_empty() {
            report.value(&field, "a patch needs exactly one of `merge` and `omit`", "give the changes in `merge`");
        }
    }
    for name in addon.secret_values.keys().filter(|name| name.split('.').any(str::is_empty)) {
        let hint = "join its keys with dots, as in `auth.password` or `users.0.password`";
        report.key(&parent.key("secretValues").key(name), format!("{} is not the name of a value", quoted(name)), hint);
    }
}
