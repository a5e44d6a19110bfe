//! Returning a host to how it was. Each step keeps what the next run would need to finish the job.

mod folders;
mod rules;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use skeg_protocol::paths;
use skeg_spec::Component;

use crate::host::ledger;
use crate::manager::{Manager, STOP_ORDER, forget_failures, reload, systemctl};
use crate::service::{install, kept, store};
use crate::{blocking, command, disk, host, pods, power, programs, record};

/// Their data is about to go, so services get only a moment to finish what they are doing.
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn reset(cluster_id: &str, manager: Manager) -> Result<()> {
    if record::identity_in(cluster_id)?.is_none() {
        return Ok(());
    }
    let ledger = ledger::read()?.unwrap_or_default();
    let runs_pods = store::is_installed(Component::Containerd) || store::is_installed(Component::Kubelet);
    power::disable_all(manager).await?;
    stop_services(manager).await?;
    if runs_pods {
        pods::kill().await?;
    }
    let data = folders::of_data(&ledger, manager);
    let unmounting = data.clone();
    blocking(move || folders::unmount_within(&unmounting, runs_pods)).await?;
    if runs_pods {
        remove_pod_cgroups(manager).await?;
    }
    if store::is_installed(Component::Agent) {
        // Where a launcher brings the C library along, the executable is that library's loader.
        let skeg = std::env::var("SKEG_PROGRAM").unwrap_or_else(|_| "/proc/self/exe".into());
        command::run(&skeg, ["agent", "clean-up"]).await?;
    }
    if runs_pods || store::is_installed(Component::KubeProxy) {
        rules::remove().await?;
    }
    if manager == Manager::Systemd {
        forget_failures(&store::installed_components()).await?;
    }
    blocking(move || uninstall_services(manager)).await?;
    crate::adopt::remove_masks(&ledger)?;
    if manager == Manager::Systemd {
        tokio::try_join!(reload(), blocking(|| programs::remove(programs::installed())))?;
    }
    host::release(&ledger, manager).await?;
    blocking(move || folders::remove(&data, &ledger)).await
}

async fn stop_services(manager: Manager) -> Result<()> {
    let gently = async {
        for group in STOP_ORDER {
            power::stop_all(group, manager).await?;
        }
        Ok(())
    };
    if let Ok(outcome) = tokio::time::timeout(PATIENCE, gently).await {
        return outcome;
    }
    // The agent always ends promptly, and its last word hands the virtual IP on.
    let mut slow = store::installed_components();
    slow.retain(|component| *component != Component::Agent);
    let kill = async {
        let statuses = manager.statuses(&slow).await?;
        let processes = statuses
            .into_iter()
            .filter(|(component, _)| slow.contains(component))
            .filter_map(|(_, status)| status.process());
        processes.for_each(|process| process.signal(Signal::KILL));
        Ok(())
    };
    tokio::try_join!(power::stop_all(&Component::ALL, manager), kill).map(drop)
}

async fn remove_pod_cgroups(manager: Manager) -> Result<()> {
    if manager == Manager::Systemd {
        systemctl(&["stop", "kubepods.slice"]).await?;
        // What the kubelet set on its slices while they ran.
        let settings = Path::new("/run/systemd/system.control");
        let of_pods = disk::names(settings).into_iter().filter(|name| name.starts_with("kubepods"));
        of_pods.map(|name| settings.join(name)).try_for_each(|folder| crate::erase::remove(&folder))?;
    }
    let root = Path::new("/sys/fs/cgroup");
    let hierarchies: Vec<_> = match host::facts::has_cgroup_v2() {
        true => vec![root.to_owned()],
        false => disk::names(root).iter().map(|name| root.join(name)).collect(),
    };
    for hierarchy in hierarchies {
        pods::CGROUPS.iter().for_each(|top| folders::remove_empty(&hierarchy.join(top)));
    }
    Ok(())
}

fn uninstall_services(manager: Manager) -> Result<()> {
    let listed = install::listed(&store::all_forms()?, manager);
    listed.iter().try_for_each(|path| disk::remove_drafts(disk::folder_of(path)))?;
    Component::ALL.into_iter().try_for_each(|component| install::uninstall(component, manager))?;
    kept::all().iter().try_for_each(|path| kept::give_back(path))?;
    disk::remove(paths::RECORD)
}
