//! Bringing a node down gently, to stay down or to come back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rustix::process::Signal;
use skeg_protocol::paths;
use skeg_spec::Component;
use tokio::sync::Notify;

use crate::disk::{self, Entry};
use crate::host::addresses;
use crate::manager::{Manager, STOP_ORDER, systemctl};
use crate::process::Process;
use crate::service::{self, store};
use crate::{blocking, eventually, pods};

/// An agent that does not answer loses the address by election soon after it stops.
const HANDOVER: Duration = Duration::from_secs(2);
/// How long the answer to `Reboot` gets to leave, if the caller stays connected.
const ANSWERING: Duration = Duration::from_millis(250);

async fn hand_on_virtual_ip() -> Result<()> {
    blocking(|| disk::put(&[(paths::AGENT_RESIGN.into(), Entry::public(""))])).await?;
    // With no peer, the agent keeps the address.
    if let Some(shared) = addresses::virtual_ip().filter(|shared| !shared.peers.is_empty()) {
        let released = || async {
            addresses::global().await.is_ok_and(|held| held.iter().all(|own| own.address.addr() != shared.address))
        };
        eventually(HANDOVER, released).await;
    }
    Ok(())
}

pub async fn stop_all(components: &[Component], manager: Manager) -> Result<()> {
    try_join_all(components.iter().map(|component| service::stop(*component, manager))).await.map(drop)
}

/// Keeps every installed service from starting at boot.
pub async fn disable_all(manager: Manager) -> Result<()> {
    blocking(move || store::installed_components().into_iter().try_for_each(|component| manager.disable(component)))
        .await
}

pub async fn halt(manager: Manager) -> Result<()> {
    hand_on_virtual_ip().await?;
    disable_all(manager).await?;
    let runs_pods = store::is_installed(Component::Containerd);
    let [clients, api_server, rest] = STOP_ORDER;
    stop_all(clients, manager).await?;
    if runs_pods {
        pods::ask_to_end().await;
    }
    stop_all(api_server, manager).await?;
    stop_all(rest, manager).await?;
    if runs_pods { pods::kill().await } else { Ok(()) }
}

/// A reboot that happens once it has been answered, even if the caller has gone by then.
#[derive(Clone, Default)]
pub struct PendingReboot(Arc<Notify>);

impl PendingReboot {
    pub async fn prepare(&self, manager: Manager) -> Result<()> {
        hand_on_virtual_ip().await?;
        service::stop(Component::ApiServer, manager).await?;
        self.0.notify_one();
        Ok(())
    }

    /// Runs `serving`, and reboots if that asks for it.
    pub async fn around(&self, serving: impl Future<Output = Result<()>>, manager: Manager) -> Result<()> {
        let mut serving = std::pin::pin!(serving);
        tokio::select! {
            biased;
            () = self.0.notified() => drop(tokio::time::timeout(ANSWERING, &mut serving).await),
            ended = &mut serving => return ended,
        }
        match manager {
            Manager::Systemd => systemctl(&["reboot"]).await.map(drop),
            // The node's provider boots it again.
            Manager::Supervisor => {
                Process::find(1).map(|init| init.signal(Signal::TERM)).context("there is no process 1")
            }
        }
    }
}
