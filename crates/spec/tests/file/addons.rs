//! Add-ons, the network plug-in and the API server's security settings.

use std::path::Path;

use crate::{assert_each_refused, valid, with_spec};

#[test]
fn paths_of_add_ons_start_at_the_file_and_values_may_hold_lines() {
    let entry = r#"{name: app, chart: {path: app}, values: {text: "a\nb"}, secretValues: {auth.password: secret}}"#;
    let addon = valid(&with_spec(&format!("addons: [{entry}]"))).spec.addons.remove(0);
    assert_eq!(addon.chart.unwrap().path.unwrap(), Path::new("/srv/clusters/app"));
    assert_eq!(addon.secret_values["auth.password"], Path::new("/srv/clusters/secret"));
    assert_eq!(addon.values["text"], "a\nb");
}

#[test]
fn add_ons_that_cannot_work_are_refused() {
    let cases = [
        ("{name: metric-server}", "not in the catalogue (give `manifests`"),
        ("{name: cilium}", "set `spec.network.plugin: cilium`"),
        ("{name: dex}", "add `spec.security.oidc`"),
        ("{name: flux}, {name: flux}", "this name appears twice"),
        ("{name: flux, version: '2.9'}", "not an exact version"),
        ("{name: a, manifests: [a.yaml], kustomize: b}", "one source"),
        ("{name: a, manifests: [a.yaml], values: {b: 1}}", "only charts and catalogue entries take values"),
        ("{name: a, chart: {path: a}, version: 1.0.0}", "a chart's is `chart.version`"),
        ("{name: a, chart: {repository: 'https://example.com', name: a}}", "do not name one chart"),
        ("{name: a, chart: {repository: 'oci://example.com', name: --a, version: 1.0.0}}", "not the name of a chart"),
        ("{name: a, chart: {repository: 'oci://example.com', name: a, version: 1.2.x}}", "not an exact version"),
        ("{name: a, urls: ['https://me:secret@example.com/a.yaml']}", "user name or password"),
        ("{name: a, urls: ['http://example.com/a.yaml']}", "anyone on the way"),
        ("{name: a, urls: ['https://example.com/a.yaml#sha256=abc']}", "not a digest"),
        ("{name: flux, patches: [{kind: Deployment}]}", "exactly one of `merge` and `omit`"),
        ("{name: traefik, secretValues: {a..b: file}}", "not the name of a value"),
    ];
    assert_each_refused(cases.map(|(addons, wanted)| (with_spec(&format!("addons: [{addons}]")), wanted)));
}

#[test]
fn settings_that_would_be_ignored_or_unsafe_are_refused() {
    let oidc = |rest| format!("security: {{oidc: {{issuerURL: 'https://id.example.com', clientID: k8s, {rest}}}}}");
    let cases = [
        ("network: {plugin: flannel, mtu: 1400}".into(), "setting of the `builtin` plug-in"),
        ("network: {kubeProxy: false}".into(), "no Service would work"),
        ("network: {plugin: none, kubeProxy: false}, components: {kubeProxy: {flags: {v: 2}}}".into(), "is off"),
        ("network: {plugin: calico}, addons: [{name: calico, phase: late}]".into(), "no node is Ready without"),
        ("security: {auditLog: {maxAge: 36h}}".into(), "whole days"),
        ("security: {auditLog: }, components: {apiServer: {flags: {audit-policy-file: /a}}}".into(), "would override"),
        (oidc("prefix: ''"), "the cluster's own users"),
        (oidc("prefix: 'system:oidc:'"), "the cluster's own users"),
        (oidc("").replace("https", "http"), "not a usable URL"),
    ];
    assert_each_refused(cases.map(|(entries, wanted): (String, _)| (with_spec(&entries), wanted)));
}
