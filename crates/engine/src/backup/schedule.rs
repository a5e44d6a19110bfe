//! The backups that a control plane takes by itself. The files are the only memory of when the last one was.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use skeg_protocol::Connection;
use skeg_protocol::calls::StreamEtcd;
use skeg_spec::Component;

use super::archive::Contents;
use super::place::Place;
use super::{EXTENSION, Written, blocking, data_version, file_name, write};
use crate::machines::observe;
use crate::record::Record;
use crate::survey::{is_healthy, level};

/// With the ID in it, a new cluster of the same name cannot push out the backups of a lost one.
pub(crate) fn scheduled_stem(record: &Record) -> String {
    format!("{}-{:.8}", record.name(), record.id)
}

/// Older backups go only after a new one has been read back.
pub async fn back_up_if_due(node: Connection) -> Result<Option<Written>> {
    let record = Record::copy_on(&node).await.context("no backup was taken")?;
    let is_settled = record.founded && record.restoring.is_none();
    let Some(schedule) = record.spec().backups.clone().filter(|_| is_settled) else { return Ok(None) };
    let stem = scheduled_stem(&record);
    let place = Place::parse(&schedule.to)?;
    let folder = place.clone();
    let listed = blocking(move || folder.make_folder().and_then(|()| folder.entries())).await;
    let mut ours = listed.with_context(|| format!("no backup was taken: cannot list {}", place.name))?;
    ours.retain(|(name, ..)| name.starts_with(&format!("{stem}-")) && name.ends_with(EXTENSION));
    ours.sort();
    if ours.iter().any(|(.., written)| Timestamp::now().duration_since(*written).unsigned_abs() < schedule.every.0) {
        return Ok(None);
    }

    let api_server = if record.spec().is_hosted() {
        Some(crate::hosted::level_in_this_pod(&node).await?)
    } else {
        let seen = observe(&node).await?;
        ensure!(is_healthy(&seen, Component::Etcd), "no backup was taken: this node's etcd member is not healthy");
        seen.services.get(&Component::ApiServer).map(level)
    };
    let version = data_version(&record, api_server.into_iter())?;
    let (size, snapshot) = node.download(StreamEtcd).await?;
    let contents = Contents::new(record, version, size)?;
    let file = place.join(&file_name(&stem, &contents));
    let written = write(contents, snapshot, schedule.recipients, file).await?;
    blocking(move || {
        let surplus = ours.iter().rev().skip(schedule.keep.saturating_sub(1) as usize);
        for old in surplus.map(|(name, ..)| place.join(name)).filter(|old| old.name != written.location) {
            old.remove().with_context(|| format!("cannot remove the old backup {}", old.name))?;
        }
        Ok(Some(written))
    })
    .await
}
