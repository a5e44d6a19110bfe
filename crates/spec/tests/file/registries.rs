//! Registries, the image repository and the bundle.

use crate::{assert_each_refused, with_spec};

#[test]
fn a_faulty_registry_gets_one_problem() {
    let login = "username: u, passwordFile: p";
    let exposed = format!("{{host: a.io, mirrors: ['http://b.io']}}, {{host: b.io, {login}}}");
    let entries = [
        ("{host: 'https://a.io'}", "this is not a registry's host"),
        ("{host: ../../etc}", "this is not a registry's host"),
        ("{host: docker.io}, {host: registry-1.docker.io}", "this registry appears twice"),
        ("{host: a.io, username: u}", "needs both"),
        ("{host: a.io, password: p}", "unknown field"),
        ("{host: a.io, plainHTTP: true, caFile: c}", "no certificate to check"),
        ("{host: a.io, mirrorsOnly: true}", "nowhere to pull from"),
        ("{host: a.io, mirrors: [b.io]}", "not a usable URL"),
        (&format!("{{host: '*', mirrors: ['https://b.io'], {login}}}"), "takes mirrors and nothing else"),
        (&exposed, "would be sent without TLS"),
    ];
    assert_each_refused(entries.iter().map(|(entry, why)| (with_spec(&format!("registries: [{entry}]")), *why)));
    let artifacts = [
        ("imageRepository: 'https://a.io'", "not how an image's name begins"),
        ("imageRepository: team/images", "not how an image's name begins"),
        ("bundle: b, downloadOnHosts: true", "cannot download from a bundle"),
    ];
    assert_each_refused(artifacts.iter().map(|(fields, why)| (with_spec(&format!("artifacts: {{{fields}}}")), *why)));
}
