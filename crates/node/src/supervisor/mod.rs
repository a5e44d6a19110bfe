//! Process 1 of a local node. It does for the services what systemd does on a real host.

mod children;
pub mod control;
mod keeper;
mod log;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use skeg_protocol::Router;
use skeg_spec::Component;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use self::children::Children;
use self::control::{Direct, Order, Report};
use self::keeper::Keeper;
use crate::layout::{LOGS, RUNTIME, SUPERVISOR_SOCKET};
use crate::manager::{Manager, STOP_ORDER};
use crate::service::store;
use crate::{disk, host};

type Keepers = Arc<BTreeMap<Component, Keeper>>;

pub async fn supervise() -> Result<()> {
    ensure!(std::process::id() == 1, "the supervisor runs only as process 1 of a local node");
    let mut terminate = signal(SignalKind::terminate())?;
    let children = Children::reap()?;
    disk::make_folder(LOGS)?;
    if let Err(error) = host::resume() {
        eprintln!("{error:#}");
    }
    let keepers: Keepers = Arc::new(Component::ALL.map(|name| (name, Keeper::spawn(name, children.clone()))).into());
    for (component, keeper) in keepers.iter() {
        if store::is_installed(*component) && Manager::Supervisor.starts_at_boot(*component) {
            keeper.tell(Order::Start);
        }
    }
    tokio::spawn(log::keep_small());
    let listener = listen().with_context(|| format!("cannot listen on {SUPERVISOR_SOCKET}"))?;
    tokio::select! {
        _ = terminate.recv() => {}
        () = answer(listener, &keepers) => {}
    }
    for group in STOP_ORDER {
        join_all(group.iter().map(|component| keepers[component].carry_out(Order::Stop))).await;
    }
    disk::remove(SUPERVISOR_SOCKET)
}

/// The socket gets its name only once it is private and listening.
fn listen() -> Result<UnixListener> {
    let draft = format!("{SUPERVISOR_SOCKET}.new");
    disk::make_folder(RUNTIME)?;
    disk::remove(&draft)?;
    let listener = UnixListener::bind(&draft)?;
    std::fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    std::fs::rename(draft, SUPERVISOR_SOCKET)?;
    Ok(listener)
}

async fn answer(listener: UnixListener, keepers: &Keepers) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Running out of descriptors must not end the node.
            tokio::time::sleep(crate::POLL).await;
            continue;
        };
        let router = Router::new(keepers.clone())
            .on(async |keepers: Keepers, Report, _| {
                Ok(keepers.iter().map(|(name, keeper)| (*name, keeper.status())).collect())
            })
            .on(async |keepers: Keepers, Direct { order, component }, _| {
                keepers[&component].carry_out(order).await;
                Ok(())
            });
        let (input, output) = stream.into_split();
        tokio::spawn(router.serve(input, output));
    }
}
