//! Registries, the image repository and the bundle.

use super::urls::check_url;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::{Endpoint, Registry, Spec, is_image_repository, is_registry_host};

/// With their mirrors, each of which is looked up among them.
const MOST_REGISTRIES: usize = 1000;

pub fn check(spec: &Spec, report: &mut Report) {
    let artifacts = &spec.artifacts;
    if artifacts.bundle.is_some() && artifacts.download_on_hosts {
        report.key(&Field::spec("artifacts.downloadOnHosts"), "hosts cannot download from a bundle", "remove it");
    }
    if artifacts.image_repository.as_deref().is_some_and(|repository| !is_image_repository(repository)) {
        let hint = "write `HOST[:PORT][/PATH]` in lower case with no scheme, as in `registry.example.com/k8s`";
        report.value(&Field::spec("artifacts.imageRepository"), "this is not how an image's name begins", hint);
    }
    if spec.registries.iter().map(|registry| 1 + registry.mirrors.len()).sum::<usize>() > MOST_REGISTRIES {
        let message = format!("a cluster has at most {MOST_REGISTRIES} registries and mirrors");
        return report.key(&Field::spec("registries"), message, "list fewer; `*` gives mirrors to every registry");
    }
    let mut hosts = Unique::new();
    for (field, registry) in Field::spec("registries").items(&spec.registries) {
        hosts.claim(Registry::api_host(&registry.host), "this registry", &field.key("host"), report);
        check_host(registry, &field, report);
        check_mirrors(spec, registry, &field, report);
    }
}

fn check_host(registry: &Registry, field: &Field, report: &mut Report) {
    let Registry { host, mirrors, plain_http, ca_file, username, password_file, .. } = registry;
    if host == Registry::ANY {
        if mirrors.is_empty() || *plain_http || ca_file.is_some() || username.is_some() {
            let hint = "list its `mirrors`, and give every other setting to the one host that it is for";
            report.value(&field.key("host"), "`*` takes mirrors and nothing else", hint);
        }
    } else if !is_registry_host(host) {
        let hint = "write `HOST` or `HOST:PORT` as images name it, such as `docker.io`, with no scheme, login or path";
        report.value(&field.key("host"), "this is not a registry's host", hint);
    }
    if username.is_some() != password_file.is_some() {
        let given = if username.is_some() { "username" } else { "passwordFile" };
        report.key(&field.key(given), "a login needs both `username` and `passwordFile`", "add the other one");
    }
    if let Some(name) = username.as_ref().filter(|name| name.is_empty() || name.contains(':')) {
        let message = if name.is_empty() { "the value is empty" } else { "a user name cannot hold `:`" };
        report.value(&field.key("username"), message, "write the name alone; the password goes in `passwordFile`");
    }
    if *plain_http && ca_file.is_some() {
        report.key(&field.key("caFile"), "plain HTTP has no certificate to check", "remove it, or `plainHTTP`");
    }
}

fn check_mirrors(spec: &Spec, registry: &Registry, parent: &Field, report: &mut Report) {
    if registry.mirrors_only && registry.mirrors.is_empty() {
        report.key(&parent.key("mirrorsOnly"), "there would be nowhere to pull from", "list `mirrors`, or remove it");
    }
    let mut seen = Unique::new();
    for (field, url) in parent.key("mirrors").items(&registry.mirrors) {
        check_url(url, &["https", "http"], &field, report);
        let mirror = Endpoint::of_mirror(&spec.registries, url);
        let exposed = mirror.settings.filter(|its| its.username.is_some() && !its.plain_http);
        if let Some(its) = exposed.filter(|_| url.starts_with("http:")) {
            let message = format!("the password of {} would be sent without TLS", quoted(&its.host));
            report.value(&field, message, "use `https`, or set `plainHTTP` for that host");
        }
        seen.claim(mirror.api, "this mirror", &field, report);
    }
}
