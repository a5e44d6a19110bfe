//! Pod Security, the audit log and OIDC.

use super::settings::check_name;
use super::urls::check_url;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::Report;
use crate::{AuditLog, Oidc, PodSecurity, Security, Spec};

const DAY: u64 = 24 * 3600;

pub fn check(spec: &Spec, report: &mut Report) {
    let (Security { pod_security, audit_log, oidc }, parent) = (&spec.security, Field::spec("security"));
    for (field, namespace) in parent.key("podSecurity").key("exemptNamespaces").items(&pod_security.exempt_namespaces) {
        check_name(namespace, 63, &field, report);
    }
    audit_log.iter().for_each(|log| check_audit_log(log, &parent.key("auditLog"), report));
    oidc.iter().for_each(|oidc| check_oidc(oidc, &parent.key("oidc"), report));

    let rivals = [
        ("podSecurity", *pod_security != PodSecurity::default(), "admission-control-config-file"),
        ("auditLog", audit_log.is_some(), "audit-policy-file"),
        ("oidc", oidc.is_some(), "authentication-config"),
    ];
    for (key, _, flag) in
        rivals.iter().filter(|(_, given, flag)| *given && spec.components.api_server.flags.contains_key(*flag))
    {
        report.key(
            &parent.key(key),
            format!("the API server's flag `{flag}` would override this"),
            "remove one of them",
        );
    }
}

fn check_audit_log(log: &AuditLog, parent: &Field, report: &mut Report) {
    let seconds = log.max_age.0.as_secs();
    if !(DAY..=3650 * DAY).contains(&seconds) || !seconds.is_multiple_of(DAY) {
        let message = format!("{} is out of range", log.max_age);
        report.value(&parent.key("maxAge"), message, "write whole days from 1d to 3650d");
    }
    if log.max_files == 0 {
        report.value(&parent.key("maxFiles"), "0 is out of range", "keep at least one file");
    }
}

fn check_oidc(oidc: &Oidc, parent: &Field, report: &mut Report) {
    check_url(&oidc.issuer_url, &["https"], &parent.key("issuerURL"), report);
    let texts =
        [("clientID", &oidc.client_id), ("usernameClaim", &oidc.username_claim), ("groupsClaim", &oidc.groups_claim)];
    for (key, _) in texts.iter().filter(|(_, text)| text.is_empty()) {
        report.value(&parent.key(key), "the value is empty", "write what the provider's tokens have");
    }
    // To the API server, `-` means no prefix.
    let prefix = oidc.prefix.as_str();
    if prefix == "-" || ["system:", "skeg:"].iter().any(|own| own.starts_with(prefix) || prefix.starts_with(own)) {
        let message = format!("with {}, a token could name one of the cluster's own users or groups", quoted(prefix));
        report.value(&parent.key("prefix"), message, "use a prefix such as `oidc:`");
    }
}
