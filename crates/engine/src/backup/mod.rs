//! Backups: taking them, looking at them, and restoring from them.

mod archive;
mod bucket;
mod place;
mod restore;
mod schedule;
mod source;
mod tidy;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use skeg_protocol::Body;
use skeg_protocol::calls::StreamEtcd;
use skeg_spec::{Component, Spec, Version, bad_input};
use skeg_state::encryption::encryptor;
use tokio_util::io::SyncIoBridge;

pub use archive::Manifest;
pub use place::BackupFile;
pub(crate) use restore::Restoring;
pub use schedule::back_up_if_due;
pub(crate) use schedule::scheduled_stem;
pub use source::RestoreFrom;
pub(crate) use tidy::needs_tidy_objects;

use crate::machines::{Sight, key};
use crate::record::Record;
use crate::run::{Opening, Subject};
use crate::survey::{is_healthy, level};
use crate::{Engine, hosted, refuse};
use archive::Contents;
use place::Place;
use source::Archive;

const EXTENSION: &str = "tar.zst.age";

#[derive(Debug, Serialize)]
pub struct Written {
    pub location: String,
    pub sha256: String,
    #[serde(flatten)]
    pub manifest: Manifest,
}

impl Engine {
    /// Takes no lock, so it neither waits for another command nor holds one up.
    pub async fn backup(&self, name: &str, to: &str, recipients: &[String]) -> Result<Written> {
        let place = Place::parse(to)?;
        encryptor(recipients).map_err(bad_input)?;
        let (run, Opening { record, sights }) = self.look(Subject::Name(name)).await?;
        refuse_external_etcd(record.spec())?;
        ensure!(record.restoring.is_none(), "a restore of `{name}` has not finished");
        let serves =
            |machine: &_| sights[&key(machine)].observation().is_some_and(|seen| is_healthy(seen, Component::Etcd));
        let machine = record.control_planes().map(|member| record.machine(member)).find(serves);
        let hosted = hosted::View::take(&run, &record).await?;
        let (member, connection) = match (machine, &hosted) {
            (Some(machine), _) => (machine.name.clone(), run.machines.connect(&machine).await?),
            (_, Some(hosted)) => hosted.direct()?.pod(None).await?,
            _ => bail!("no etcd member of `{name}` is healthy; see `skeg status`"),
        };
        let pods = hosted.iter().flat_map(hosted::View::levels);
        let api_servers =
            sights.values().filter_map(|sight| Sight::observation(sight)?.services.get(&Component::ApiServer));
        let version = data_version(&record, api_servers.map(level).chain(pods))?;
        let writing = async {
            let (size, snapshot) = connection.download(StreamEtcd).await?;
            let contents = Contents::new(record.clone(), version, size)?;
            let place = if place.is_folder() { place.join(&file_name(name, &contents)) } else { place };
            write(contents, snapshot, recipients.to_vec(), place).await
        };
        self.step(Some(&member), "back up etcd", writing).await
    }
}

/// The age files in a folder or under a bucket's prefix, oldest first.
pub async fn list_backups(folder: &str) -> Result<Vec<BackupFile>> {
    let place = Place::parse(folder)?;
    let (listed, failure) = (blocking(move || place.list()).await, format!("cannot list {folder}"));
    if folder.starts_with("s3://") { listed.context(failure) } else { listed.context(crate::BadInput(failure)) }
}

/// Decrypts and reads all of a backup.
pub async fn verify_backup(location: &str, identity: &Path) -> Result<Manifest> {
    Ok(Archive::open(location, identity).await?.contents.manifest)
}

fn file_name(stem: &str, contents: &Contents) -> String {
    format!("{stem}-{}.{EXTENSION}", contents.manifest.created.strftime("%Y%m%dT%H%M%SZ"))
}

async fn write(contents: Contents, snapshot: Body, recipients: Vec<String>, place: Place) -> Result<Written> {
    let snapshot = SyncIoBridge::new(snapshot);
    blocking(move || {
        let stored = place.store(|output| contents.write(snapshot, &recipients, output));
        let sha256 = stored.with_context(|| format!("{} was not written", place.name))?;
        Ok(Written { location: place.name, sha256, manifest: contents.manifest })
    })
    .await
}

/// The newest Kubernetes that may have written to etcd. One in a trial writes as the version before it.
fn data_version(record: &Record, api_servers: impl Iterator<Item = skeg_plan::Level>) -> Result<Version> {
    let committed = api_servers.filter(|level| level.emulates.is_none()).map(|level| level.version);
    committed.chain(record.settled).max().context("the cluster has not been founded")
}

fn refuse_external_etcd(spec: &Spec) -> Result<()> {
    if spec.control_plane.external_etcd.is_some() {
        refuse!("the cluster has an external etcd, which is backed up and restored with that etcd's own tools");
    }
    Ok(())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
