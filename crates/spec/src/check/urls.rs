//! The mirror, the proxy and an external etcd.

use crate::Spec;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{host_and_port, is_bare_ipv6, is_made_of};

const WEB: &[&str] = &["https", "http"];
const PROXY: &[&str] = &["http", "https", "socks5"];

pub fn check(spec: &Spec, report: &mut Report) {
    let urls = [
        ("artifacts.mirror", &spec.artifacts.mirror, WEB),
        ("proxy.http", &spec.proxy.http, PROXY),
        ("proxy.https", &spec.proxy.https, PROXY),
    ];
    for (path, url, schemes) in urls {
        url.iter().for_each(|url| check_url(url, schemes, &Field::spec(path), report));
    }
    for (field, entry) in Field::spec("proxy.noProxy").items(&spec.proxy.no_proxy) {
        if !is_made_of(entry, ".-_:/*[]") || entry.contains("//") {
            let hint = "list each name, `.domain`, address or range as an item of its own";
            report.value(&field, format!("{} is not a name, address or range", quoted(entry)), hint);
        }
    }

    let Some(etcd) = &spec.control_plane.external_etcd else { return };
    let list = Field::spec("controlPlane.externalEtcd.endpoints");
    if etcd.endpoints.is_empty() {
        report.value(&list, "an external etcd needs an endpoint", "list its members, as in `[https://10.0.0.5:2379]`");
    }
    let mut seen = Unique::new();
    for (field, endpoint) in list.items(&etcd.endpoints) {
        check_url(endpoint, &["https"], &field, report);
        seen.claim(endpoint, "this endpoint", &field, report);
    }
}

pub fn check_url(url: &str, schemes: &[&str], field: &Field, report: &mut Report) {
    if url.contains('@') {
        let hint = "the cluster file holds no secret; take out what stands before the `@`";
        report.value(field, "the URL holds a user name or password", hint);
    } else if !is_url(url, schemes) {
        let hint = format!(
            "write `{}://HOST` or `{0}://HOST:PORT`; the schemes allowed are: {}",
            schemes[0],
            schemes.join(", ")
        );
        report.value(field, format!("{} is not a usable URL", quoted(url)), hint);
    }
}

fn is_url(url: &str, schemes: &[&str]) -> bool {
    let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| schemes.contains(scheme)) else { return false };
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    host_and_port(authority).is_some() && !is_bare_ipv6(authority) && (path.is_empty() || is_made_of(path, "/-._~%+:="))
}
