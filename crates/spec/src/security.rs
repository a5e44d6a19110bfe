//! What the API server admits, records and accepts as a login.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Span, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Security {
    #[serde(skip_serializing_if = "is_default")]
    pub pod_security: PodSecurity,
    /// Has every API server write an audit log.
    #[serde(skip_serializing_if = "is_default")]
    pub audit_log: Option<AuditLog>,
    #[serde(skip_serializing_if = "is_default")]
    pub oidc: Option<Oidc>,
}

/// The Pod Security levels of namespaces that have no labels of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PodSecurity {
    #[serde(skip_serializing_if = "is_default")]
    pub enforce: Option<PodSecurityLevel>,
    /// Default: that of `enforce`.
    #[serde(skip_serializing_if = "is_default")]
    pub warn: Option<PodSecurityLevel>,
    /// Default: that of `enforce`.
    #[serde(skip_serializing_if = "is_default")]
    pub audit: Option<PodSecurityLevel>,
    /// Besides `kube-system`.
    #[serde(skip_serializing_if = "is_default")]
    pub exempt_namespaces: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PodSecurityLevel {
    Privileged,
    Baseline,
    Restricted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditLog {
    /// An audit policy. Default: who did what, without bodies and without routine traffic.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub policy_file: Option<PathBuf>,
    /// How long a full file is kept, in whole days.
    pub max_age: Span,
    /// How many full files of 100 MB are kept.
    pub max_files: u32,
}

impl Default for AuditLog {
    fn default() -> Self {
        Self { policy_file: None, max_age: Span::seconds(30 * 24 * 3600), max_files: 10 }
    }
}

/// An OpenID Connect provider whose tokens the API accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Oidc {
    #[serde(rename = "issuerURL")]
    pub issuer_url: String,
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// The CA of the provider's certificate. Default: the host's.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_file: Option<PathBuf>,
    #[serde(default = "Oidc::default_username_claim")]
    pub username_claim: String,
    #[serde(default = "Oidc::default_groups_claim")]
    pub groups_claim: String,
    /// Put before every user's and group's name, so that none passes for one of the cluster's own.
    #[serde(default = "Oidc::default_prefix")]
    pub prefix: String,
}

impl Oidc {
    fn default_username_claim() -> String {
        "email".into()
    }

    fn default_groups_claim() -> String {
        "groups".into()
    }

    fn default_prefix() -> String {
        "oidc:".into()
    }
}

impl Security {
    /// The files on this machine that it refers to.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let policy = self.audit_log.iter().flat_map(|log| &log.policy_file);
        policy.chain(self.oidc.iter().flat_map(|oidc| &oidc.ca_file))
    }
}
