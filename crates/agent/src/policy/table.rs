//! The kernel's copy of the rules.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::ruleset::{Inventory, Ruleset, TABLE};
use crate::nft;

/// How often the rules are written even if nothing changed, in case someone flushed them.
const REFRESH: Duration = Duration::from_secs(25);

/// Remembers what it wrote last, unless that failed.
#[derive(Default)]
pub struct Table(Option<(Ruleset, Instant)>);

impl Table {
    pub async fn write(&mut self, wanted: Ruleset) -> Result<()> {
        if self.0.as_ref().is_some_and(|(written, when)| *written == wanted && when.elapsed() < REFRESH) {
            return Ok(());
        }
        let present = match self.0.take() {
            Some((written, _)) => written.inventory(),
            None => Inventory::parse(&listing().await?),
        };
        nft::run(TABLE, &wanted.script(&present)).await?;
        self.0 = Some((wanted, Instant::now()));
        Ok(())
    }
}

/// Whether rules are in force, perhaps from an earlier run.
pub async fn has_rules() -> Result<bool> {
    Ok(listing().await?.contains(" drop"))
}

/// Replaces whatever rules there are, in one call. It leaves unused sets and chains to the next [`Table`].
pub async fn overwrite(ruleset: &Ruleset) -> Result<()> {
    nft::run(TABLE, &ruleset.script(&Inventory::default())).await.map(drop)
}

async fn listing() -> Result<String> {
    nft::run(TABLE, &format!("add table {TABLE}\n")).await?;
    nft::run(TABLE, &format!("list table {TABLE}\n")).await
}
