//! The node's certificates: telling of them, and renewing them with nobody at hand.

mod api;
pub mod inventory;
mod restarts;
mod signers;

use std::fs::File;

use anyhow::{Context, Result, ensure};
use skeg_pki::{Certificate, Profile};
use skeg_protocol::agent::Config;
use skeg_protocol::{Service, paths, sha256};

use crate::disk::{self, Entry};
use crate::lock::{HostLock, RENEWAL};
use crate::manager::Manager;
use crate::service::store;
use crate::{blocking, record};

/// How far through its life a certificate is renewed, in percent. Each node has its own point in this range.
const DUE: std::ops::Range<i64> = 50..65;

struct Due<'a> {
    service: &'a Service,
    stem: &'a str,
    profile: &'a Profile,
    old: Certificate,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Keeps renewal away while the answer lives. A local node's services are changed without the host's lock.
pub async fn hold_off_renewal() -> Result<Option<File>> {
    blocking(|| {
        let folder = disk::unless_missing(File::open(paths::SERVICES))?;
        folder.iter().try_for_each(File::lock_shared).context("cannot wait for the renewal of certificates")?;
        Ok(folder)
    })
    .await
}

/// Renews what is due, and restarts what needs that. It leaves a host alone while a command is changing it.
pub async fn renew(manager: Manager) -> Result<()> {
    let config = record::agent_config()?.context("this host is not a node")?;
    let services = installed()?;
    restarts::note_old_api_server(manager).await?;
    if due(&services, &config.node).is_empty() && restarts::pending().is_empty() {
        return Ok(());
    }
    let (host, folder) = (HostLock::default(), File::open(paths::SERVICES)?);
    let work = async {
        ensure!(host.try_take(RENEWAL)? && folder.try_lock().is_ok(), "renewal waits for the command that is at work");
        let services = installed()?;
        let due = due(&services, &config.node);
        let replacing = futures::future::join_all(due.iter().map(|due| replace(due, &config))).await;
        // What has been replaced is put to use, whatever became of the rest.
        let restarted = restarts::carry_out(&config, manager).await;
        replacing.into_iter().chain([restarted]).collect::<Result<()>>()?;
        inventory::check_served(due.iter().map(|due| (due.service, due.stem))).await
    };
    let outcome = work.await;
    host.release();
    outcome
}

fn installed() -> Result<Vec<Service>> {
    let on_node = store::installed_components().into_iter().map(|component| Ok(store::require(component)?.service));
    on_node.chain(crate::hosted::services()?.into_iter().map(Ok)).collect()
}

fn read(stem: &str) -> Option<Certificate> {
    skeg_pki::inspect(&disk::peek(&store::pair_paths(stem)[0])).ok()
}

/// Once one is due, all that soon would be go with it, so that each service restarts once.
fn due<'a>(services: &'a [Service], node: &str) -> Vec<Due<'a>> {
    let spread = i64::from_str_radix(&sha256(node)[..8], 16).unwrap_or_default() % (DUE.end - DUE.start);
    let all = services.iter().flat_map(|service| {
        let held = service.certificates.iter();
        held.filter_map(move |(stem, profile)| Some(Due { service, stem, profile, old: read(stem)? }))
    });
    let soon: Vec<_> = all.filter(|due| due.old.aged(DUE.start / 2) <= now()).collect();
    if soon.iter().any(|due| due.old.aged(DUE.start + spread) <= now()) { soon } else { Vec::new() }
}

/// The key stays, so one rename does it, and no reader can find a certificate beside another's key.
async fn replace(Due { service, stem, profile, old }: &Due<'_>, config: &Config) -> Result<()> {
    let [path, key] = store::pair_paths(stem);
    let replacing = async {
        let key = disk::read(key)?.context("its key is missing")?.into();
        let certificate = signers::certify(profile, &key, &disk::peek(&path), config).await?;
        restarts::note(service.component, old)?;
        disk::put(&[(path.clone(), Entry::public(certificate))])
    };
    replacing.await.with_context(|| format!("cannot renew {}", path.display()))?;
    eprintln!("renewed {}", path.display());
    Ok(())
}
