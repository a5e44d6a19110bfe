//! The node's identity, its agent's configuration, and its copy of the cluster's record.

use anyhow::{Result, ensure};
use serde::Deserialize;
use skeg_pki::Secret;
use skeg_protocol::{Identity, NODE_FORMAT, agent, paths};

use crate::disk::{self, Entry};

pub fn identity() -> Result<Option<Identity>> {
    disk::read_versioned(paths::IDENTITY, NODE_FORMAT)
}

/// The host's identity, if it has one. Another cluster's host is refused.
pub fn identity_in(cluster_id: &str) -> Result<Option<Identity>> {
    let identity = identity()?;
    if let Some(Identity { cluster, node, cluster_id: found, .. }) = &identity {
        ensure!(found == cluster_id, "this host is node `{node}` of another cluster, `{cluster}` (ID {found})");
    }
    Ok(identity)
}

pub fn agent_config() -> Result<Option<agent::Config>> {
    disk::read_versioned(paths::AGENT_CONFIG, agent::FORMAT)
}

pub fn read() -> Result<Option<Secret>> {
    Ok(disk::read(paths::RECORD)?.map(Secret::from))
}

pub fn write(record: &Secret) -> Result<()> {
    disk::put(&[(paths::RECORD.into(), Entry::private(record.expose()))])
}

/// A damaged copy has no serial, so that it is written again.
pub fn serial() -> Option<u64> {
    #[derive(Deserialize)]
    struct Head {
        serial: u64,
    }
    Some(disk::read_json::<Head>(paths::RECORD).ok()??.serial)
}
