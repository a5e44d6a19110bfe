//! etcd's data on this node: snapshots of it, and setting it aside.

pub mod seed;
pub mod stream;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_protocol::files::PRIVATE;
use skeg_protocol::paths::{ETCD_DATA, SNAPSHOTS};
use skeg_spec::Component;

use crate::manager::Manager;
use crate::service::{self, install};
use crate::{blocking, command, disk};

const SNAPSHOTS_KEPT: usize = 5;
const COPY_DEADLINE: Duration = Duration::from_secs(900);
pub const ASIDE_PREFIX: &str = "etcd-aside-";

pub fn has_data(folder: &Path) -> bool {
    disk::names(folder.join("member/wal")).iter().any(|name| name.ends_with(".wal"))
}

/// Sorts in the order of time.
pub fn timestamp() -> String {
    jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string()
}

/// Snapshots hold every Secret, if encrypted.
fn make_snapshot_folder() -> Result<()> {
    disk::make_folder(SNAPSHOTS)?;
    fs::set_permissions(SNAPSHOTS, fs::Permissions::from_mode(0o700))
        .with_context(|| format!("cannot protect {SNAPSHOTS}"))
}

pub async fn snapshot(label: &str) -> Result<String> {
    disk::check_name(label)?;
    let _turn = service::take_turn(Component::Etcd).await;
    make_snapshot_folder()?;
    let path = format!("{SNAPSHOTS}/{}-{label}.db", timestamp());
    // A node that is being adopted has no `etcdctl` yet.
    let (_, mut snapshot) = stream::live().await.context("etcd does not answer")?;
    let part = format!("{path}.part");
    let mut file = tokio::fs::File::options().write(true).create_new(true).mode(PRIVATE).open(&part).await?;
    tokio::io::copy(&mut snapshot, &mut file).await.with_context(|| format!("cannot write {part}"))?;
    file.sync_all().await?;
    fs::rename(part, &path)?;
    disk::flush(SNAPSHOTS)?;
    drop_old_snapshots(Path::new(SNAPSHOTS))?;
    Ok(path)
}

fn drop_old_snapshots(folder: &Path) -> Result<()> {
    let is_ours =
        |name: &&String| jiff::civil::DateTime::strptime("%Y%m%dT%H%M%S", name.get(..15).unwrap_or("")).is_ok();
    let names = disk::names(folder);
    let ending = |suffix| names.iter().filter(is_ours).filter(move |name| name.ends_with(suffix));
    ending(".db")
        .rev()
        .skip(SNAPSHOTS_KEPT)
        .chain(ending(".db.part"))
        .try_for_each(|name| disk::remove(folder.join(name)))
}

pub async fn set_aside(manager: Manager) -> Result<()> {
    let _turn = service::take_turn(Component::Etcd).await;
    service::stop(Component::Etcd, manager).await?;
    blocking(move || install::uninstall(Component::Etcd, manager)).await?;
    // One rename takes the data out of etcd's sight. The move after it may be a copy, which can be cut off.
    let data = Path::new(ETCD_DATA);
    let hidden = fs::rename(data.join("member"), data.join(format!("{ASIDE_PREFIX}{}", timestamp())));
    if disk::unless_missing(hidden).with_context(|| format!("cannot rename {ETCD_DATA}/member"))?.is_some() {
        disk::flush(data)?;
    }
    for name in disk::names(data).iter().filter(|name| name.starts_with(ASIDE_PREFIX)) {
        make_snapshot_folder()?;
        let (from, to) = (data.join(name), Path::new(SNAPSHOTS).join(name));
        move_folder(&from, &to).await.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))?;
    }
    Ok(())
}

async fn move_folder(from: &Path, to: &Path) -> Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            command::finish(command::new("cp", [Path::new("-aT"), from, to]), COPY_DEADLINE).await?;
            rustix::fs::syncfs(fs::File::open(to)?)?;
            Ok(fs::remove_dir_all(from)?)
        }
        moved => Ok(moved?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_of_skegs_own_snapshots_are_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let ours = (1..=7).map(|day| format!("2026010{day}T000000.000Z-upgrade.db"));
        let kept: Vec<_> = ours.clone().skip(2).chain(["1-mine.db".into(), "etcd-aside-1".into()]).collect();
        for name in ours.chain(kept.clone()).chain([format!("{}-cut.db.part", timestamp())]) {
            fs::write(folder.path().join(name), "").unwrap();
        }
        drop_old_snapshots(folder.path()).unwrap();
        assert_eq!(disk::names(folder.path()), kept.into_iter().collect());
    }
}
