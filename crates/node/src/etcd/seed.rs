//! Restored data: made beside etcd's own, and put in its place by one rename.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rustix::process::Signal;
use skeg_protocol::Body;
use skeg_protocol::calls::SeedEtcd;
use skeg_protocol::paths::ETCD_DATA;
use skeg_spec::Component;
use tokio::io::BufReader;

use crate::manager::Manager;
use crate::service::{self, install, store};
use crate::{blocking, command, disk};

const PREFIX: &str = "seed-";
/// Room for the new write-ahead log, and for an etcd that still runs on this disk.
const SPARE_BYTES: u64 = 256 << 20;
/// Nothing that a retired service could still finish is going to be used.
const GRACE: Duration = Duration::from_secs(3);

pub fn folder(id: &str) -> Result<PathBuf> {
    disk::check_name(id)?;
    Ok(Path::new(ETCD_DATA).join(format!("{PREFIX}{id}")))
}

pub async fn make(call: SeedEtcd, body: Body) -> Result<()> {
    let folder = folder(&call.id)?;
    blocking(drop_all).await?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).context("cannot make etcd's folder")?;
    let space = rustix::fs::statvfs(&folder)?;
    // `etcdutl` copies the snapshot.
    let (free, needed) = (space.f_bavail * space.f_frsize, call.size.saturating_mul(2).saturating_add(SPARE_BYTES));
    ensure!(free >= needed, "{ETCD_DATA} has {} MiB free, and the restore needs {} MiB", free >> 20, needed >> 20);

    let (snapshot, draft) = (folder.join("snapshot.db"), folder.join("draft"));
    let (mut body, mut file) = (BufReader::with_capacity(1 << 20, body), tokio::fs::File::create(&snapshot).await?);
    let received = tokio::io::copy_buf(&mut body, &mut file).await.context("cannot receive the snapshot")?;
    drop(file);
    ensure!(received == call.size, "only {received} of the snapshot's {} bytes arrived", call.size);
    let mut etcdutl = command::new(&call.etcd.path("etcdutl"), ["snapshot", "restore", "--mark-compacted"]);
    etcdutl.arg(&snapshot).arg("--data-dir").arg(&draft).args([
        format!("--name={}", call.name),
        format!("--initial-advertise-peer-urls={}", call.peer_url),
        format!("--initial-cluster={}", call.founders.join(",")),
        format!("--initial-cluster-token={}", call.id),
        format!("--bump-revision={}", call.revision_bump),
        format!("--skip-hash-check={}", !call.has_checksum),
    ]);
    command::finish(etcdutl, super::COPY_DEADLINE).await?;
    blocking(move || {
        disk::remove(snapshot)?;
        ["member/snap/db", "member/snap", "member"].iter().try_for_each(|part| disk::flush(draft.join(part)))?;
        fs::rename(draft.join("member"), folder.join("member"))?;
        disk::flush(&folder).and_then(|()| disk::flush(ETCD_DATA))
    })
    .await
}

pub fn drop_all() -> Result<()> {
    let seeds = disk::names(ETCD_DATA).into_iter().filter(|name| name.starts_with(PREFIX));
    seeds
        .map(|name| Path::new(ETCD_DATA).join(name))
        .try_for_each(|seed| fs::remove_dir_all(&seed).with_context(|| format!("cannot remove {}", seed.display())))
}

/// A rename does not replace a folder that holds anything.
pub fn plant(id: &str) -> Result<()> {
    let planted = fs::rename(folder(id)?.join("member"), Path::new(ETCD_DATA).join("member"));
    planted.context("cannot put the restored data in place; run the restore again")?;
    disk::flush(ETCD_DATA)?;
    drop_all()
}

pub async fn retire(manager: Manager) -> Result<()> {
    use Component::*;
    let services = [ControllerManager, Scheduler, Kubelet, KubeProxy, ApiServer, Etcd];
    let installed: Vec<_> = services.into_iter().filter(|component| store::is_installed(*component)).collect();
    try_join_all(installed.iter().map(|component| end(*component, manager))).await?;
    // Only a host on which etcd is or was skeg's has skeg's data.
    let is_control_plane = crate::record::identity()?.is_some_and(|own| own.role == skeg_spec::Role::ControlPlane);
    if is_control_plane {
        super::set_aside(manager).await?;
    }
    let rest = installed.into_iter().filter(|component| *component != Etcd);
    blocking(move || rest.into_iter().try_for_each(|component| install::uninstall(component, manager))).await
}

async fn end(component: Component, manager: Manager) -> Result<()> {
    let _turn = service::take_turn(component).await;
    let process = manager.process(component).await?;
    let insist = async {
        tokio::time::sleep(GRACE).await;
        process.inspect(|process| process.signal(Signal::KILL));
        std::future::pending().await
    };
    tokio::select! { stopped = service::stop(component, manager) => stopped, never = insist => never }
}
