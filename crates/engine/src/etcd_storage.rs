//! The size of etcd's members, and making them smaller.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use skeg_providers::Machine;
use skeg_spec::Spec;

use crate::control_plane::ControlPlane;

const DEFAULT_QUOTA: u64 = 2 << 30;
const COMPACTION_DEADLINE: Duration = Duration::from_secs(600);

/// A member gives this even without a quorum.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MemberStatus {
    header: Value,
    db_size: String,
    db_size_in_use: String,
    /// The alarms of the whole cluster, among others.
    pub errors: Vec<String>,
}

impl MemberStatus {
    pub fn size(&self) -> u64 {
        self.db_size.parse().unwrap_or_default()
    }

    pub fn size_in_use(&self) -> u64 {
        self.db_size_in_use.parse().unwrap_or_default()
    }

    pub fn has_alarm(&self, alarm: &str) -> bool {
        self.errors.iter().any(|error| error.contains(alarm))
    }
}

pub(crate) fn quota(spec: &Spec) -> u64 {
    let given = spec.components.etcd.flags.get("quota-backend-bytes").and_then(|text| text.parse::<i64>().ok());
    // To etcd, zero means the default and a negative number no limit.
    given.filter(|&bytes| bytes != 0).map_or(DEFAULT_QUOTA, |bytes| bytes.try_into().unwrap_or(u64::MAX))
}

impl ControlPlane {
    pub async fn etcd_status(&self, node: &Machine) -> Result<MemberStatus> {
        self.etcd(node, "maintenance/status", json!({})).await
    }

    /// API servers do this every five minutes, but cannot on a full etcd.
    pub async fn compact(&self, node: &Machine, status: &MemberStatus) -> Result<()> {
        let request = json!({"revision": status.header["revision"], "physical": true});
        match self.etcd_within::<Value>(node, "kv/compaction", request, COMPACTION_DEADLINE).await {
            Err(error) if !format!("{error:#}").contains("has been compacted") => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn defragment(&self, node: &Machine, deadline: Duration) -> Result<()> {
        self.etcd_within::<Value>(node, "maintenance/defragment", json!({}), deadline).await.map(drop)
    }

    pub async fn lift_space_alarms(&self, node: &Machine) -> Result<()> {
        let raised: Value = self.etcd(node, "maintenance/alarm", json!({"action": "GET"})).await?;
        for alarm in raised["alarms"].as_array().into_iter().flatten().filter(|alarm| alarm["alarm"] == "NOSPACE") {
            let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
            self.etcd::<Value>(node, "maintenance/alarm", request).await?;
        }
        Ok(())
    }
}
