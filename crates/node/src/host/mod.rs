//! The machine under the services: what it is like, and what skeg changes on it.

pub mod addresses;
pub mod examine;
pub mod facts;
pub mod firewall;
pub mod ledger;
pub mod modules;
pub mod protocols;
pub mod selinux;
mod sysctl;

use std::path::PathBuf;

use anyhow::Result;
use skeg_protocol::{HostSettings, calls, paths};

use crate::disk::{self, Entry};
use crate::manager::Manager;
use crate::{blocking, command, record};

/// It sorts after the distributions' own files and `99-sysctl.conf`, some of which turn forwarding off.
const SYSCTL_FILE: &str = "/etc/sysctl.d/99-zz-skeg.conf";
const MODULES_FILE: &str = "/etc/modules-load.d/skeg.conf";
const NETWORK_MANAGER_FILE: &str = "/etc/NetworkManager/conf.d/skeg.conf";
const UNMANAGED_LINKS: &str = "[device-skeg]\nmatch-device=interface-name:veth*;interface-name:skeg*\nmanaged=0\n";

pub async fn claim(calls::Claim { identity, settings }: calls::Claim, manager: Manager) -> Result<()> {
    record::identity_in(&identity.cluster_id)?;
    blocking(move || disk::put(&[(paths::IDENTITY.into(), Entry::public(serde_json::to_string_pretty(&identity)?))]))
        .await?;
    let modules = if facts::shares_kernel() { Vec::new() } else { modules::loadable() };
    if !modules.is_empty() {
        command::run("modprobe", ["--all"].iter().chain(&modules)).await?;
    }
    let wanted = sysctl::wanted(&settings);
    let former = sysctl::present_values(&wanted);
    // The first value that was seen is the host's own.
    blocking(|| ledger::update(|ledger| ledger.sysctls = former.into_iter().chain(ledger.sysctls.clone()).collect()))
        .await?;
    sysctl::apply(&wanted)?;
    if manager == Manager::Systemd {
        persist(&modules, &wanted).await?;
        tokio::try_join!(firewall::open(&settings), selinux::label("/opt/skeg"))?;
    }
    blocking(|| ledger::update(|ledger| ledger.settings = Some(settings))).await
}

async fn persist(modules: &[&str], wanted: &[sysctl::Setting]) -> Result<()> {
    let files = [
        (SYSCTL_FILE, sysctl::persistent(wanted)),
        (MODULES_FILE, modules.iter().map(|module| format!("{module}\n")).collect()),
        (NETWORK_MANAGER_FILE, if command::is_installed("nmcli") { UNMANAGED_LINKS.into() } else { String::new() }),
    ];
    let entry = |(path, text)| (PathBuf::from(path), Entry::public(format!("# Written by skeg.\n{text}")));
    let entries: Vec<_> = files.into_iter().filter(|(_, text)| !text.is_empty()).map(entry).collect();
    blocking(move || ledger::note_folders_for(entries.iter().map(|(path, _)| path)).and_then(|()| disk::put(&entries)))
        .await?;
    reload_network_manager().await;
    Ok(())
}

/// It fails where NetworkManager is absent or stopped, and then there is nothing to tell.
async fn reload_network_manager() {
    _ = command::run("nmcli", ["general", "reload", "conf"]).await;
}

pub fn settings_in_effect() -> Result<Option<HostSettings>> {
    let lasting = Manager::of_this_host() == Manager::Supervisor || disk::exists(SYSCTL_FILE);
    Ok(ledger::read()?.and_then(|ledger| ledger.settings).filter(|settings| lasting && sysctl::forwards(settings)))
}

/// Puts the settings into effect again when a local node boots.
pub fn resume() -> Result<()> {
    ledger::read()?
        .and_then(|ledger| ledger.settings)
        .map_or(Ok(()), |settings| sysctl::apply(&sysctl::wanted(&settings)))
}

/// Undoes [`claim`], but for the identity. Modules stay loaded until the next boot.
pub async fn release(ledger: &ledger::Ledger, manager: Manager) -> Result<()> {
    if manager == Manager::Systemd {
        [SYSCTL_FILE, MODULES_FILE, NETWORK_MANAGER_FILE].iter().try_for_each(disk::remove)?;
        reload_network_manager().await;
        firewall::close().await?;
    }
    protocols::withdraw()?;
    sysctl::restore(&ledger.sysctls)
}
