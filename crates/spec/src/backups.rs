//! The schedule of a cluster's own backups.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Backups {
    /// The public age keys to encrypt to.
    pub recipients: Vec<String>,
    /// The time from one backup to the next.
    pub every: Span,
    /// How many of the newest are kept.
    pub keep: u32,
    /// A folder on each control plane, or `s3://BUCKET/PREFIX`.
    pub to: String,
}

impl Default for Backups {
    fn default() -> Self {
        Self { recipients: Vec::new(), every: Span::seconds(6 * 3600), keep: 12, to: "/var/lib/skeg/backups".into() }
    }
}
