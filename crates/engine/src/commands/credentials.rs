//! Kubeconfigs to give out.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use skeg_pki::Issuer;

use super::access::{ADMIN_LIFETIME, admin_kubeconfig, context_name};
use crate::{Engine, refuse};

const USER_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const LONGEST_NAME: usize = 256;
const MOST_GROUPS: usize = 64;

/// Whom credentials are for, and for how long. The default is an administrator, for a year.
#[derive(Default)]
pub struct Credentials {
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub lifetime: Option<Duration>,
}

impl Engine {
    pub async fn kubeconfig(&self, name: &str, Credentials { user, groups, lifetime }: Credentials) -> Result<Value> {
        if lifetime.is_some_and(|lifetime| !(Duration::from_secs(1)..=ADMIN_LIFETIME).contains(&lifetime)) {
            refuse!("`--ttl` must be from 1s to 365d: a certificate cannot be taken back");
        }
        if groups.len() > MOST_GROUPS {
            refuse!("a user can be in {MOST_GROUPS} groups at most");
        }
        let is_plain = |text: &str| {
            (1..=LONGEST_NAME).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control)
        };
        if let Some(odd) = user.iter().chain(&groups).find(|text| !is_plain(text)) {
            refuse!(
                "{odd:?} cannot name a user or group: use 1 to {LONGEST_NAME} bytes, \
                 with no control character and no space at either end"
            );
        }
        if let Some(delegated) = self.delegated(crate::Subject::Name(name)).await? {
            if user.is_some() || lifetime.is_some() {
                refuse!("another controller issues the credentials of `{name}`, and only an administrator's");
            }
            return delegated.kubeconfig().await;
        }
        if let Some(registration) = self.registration(name).await?.filter(|_| user.is_none() && lifetime.is_none()) {
            return Ok(registration.kubeconfig);
        }
        let record = self.record(name).await?;
        let Some(user) = user else { return admin_kubeconfig(&record, lifetime.unwrap_or(ADMIN_LIFETIME)) };
        let pair = record.keys.issue_user(&user, &groups, lifetime.unwrap_or(USER_LIFETIME))?;
        let (context, trust) = (format!("{user}@{}", context_name(record.name())), record.keys.trust(Issuer::Cluster));
        Ok(skeg_pki::embedded_kubeconfig(&context, &record.endpoint()?, &trust, &pair))
    }
}
