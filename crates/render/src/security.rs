//! The API server's Pod Security levels, audit log and OIDC login.

use anyhow::Result;
use serde_json::json;
use skeg_protocol::paths;
use skeg_spec::{AuditLog, Oidc, PodSecurity, PodSecurityLevel};

use crate::builder::{Builder, pki};

pub(crate) fn secure(service: &mut Builder) -> Result<()> {
    let security = &service.cluster.spec.security;
    if security.pod_security != PodSecurity::default() {
        pod_security(service, &security.pod_security);
    }
    security.audit_log.iter().try_for_each(|log| audit_log(service, log))?;
    security.oidc.iter().try_for_each(|settings| oidc(service, settings))
}

fn pod_security(service: &mut Builder, levels: &PodSecurity) {
    let enforce = levels.enforce.unwrap_or(PodSecurityLevel::Privileged);
    let others = levels.exempt_namespaces.iter().map(String::as_str);
    // The API server refuses a namespace that is listed twice.
    let exempt: std::collections::BTreeSet<_> = others.chain(["kube-system"]).collect();
    let configuration = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": enforce, "warn": levels.warn.unwrap_or(enforce), "audit": levels.audit.unwrap_or(enforce)},
        "exemptions": {"namespaces": exempt},
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": configuration}],
    });
    let file = service.private_file(&format!("{}/admission.json", paths::KUBERNETES), format!("{admission:#}\n"));
    service.flag("admission-control-config-file", file);
}

fn audit_log(service: &mut Builder, log: &AuditLog) -> Result<()> {
    let policy = log.policy_file.as_ref().map(|file| service.input(file)).transpose()?;
    let policy = policy.unwrap_or_else(|| include_str!("audit-policy.yaml").into());
    let file = service.private_file(&format!("{}/audit-policy.yaml", paths::KUBERNETES), policy);
    service.flag("audit-policy-file", file);
    service.flag("audit-log-path", "/var/log/kubernetes/audit.log");
    service.flag("audit-log-maxage", log.max_age.0.as_secs() / (24 * 3600));
    service.flag("audit-log-maxbackup", log.max_files);
    service.flag("audit-log-maxsize", 100);
    Ok(())
}

fn oidc(service: &mut Builder, oidc: &Oidc) -> Result<()> {
    service.flag("oidc-issuer-url", &oidc.issuer_url);
    service.flag("oidc-client-id", &oidc.client_id);
    service.flag("oidc-username-claim", &oidc.username_claim);
    service.flag("oidc-username-prefix", &oidc.prefix);
    service.flag("oidc-groups-claim", &oidc.groups_claim);
    service.flag("oidc-groups-prefix", &oidc.prefix);
    if let Some(ca) = &oidc.ca_file {
        let file = service.public_file(&pki("oidc-ca.crt"), service.input(ca)?);
        service.flag("oidc-ca-file", file);
    }
    Ok(())
}
