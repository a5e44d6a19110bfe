//! The tunnel by which a hosted API server reaches its cluster, and the agent's other duties in that pod.
//!
//! Each worker dials every replica, and then the roles turn: the replica asks for connections, as HTTP/2 `CONNECT`
//! streams, and the worker makes them.

mod egress;
mod entrance;
mod streams;
mod worker;

use std::rc::Rc;

use anyhow::{Context, Result};
use skeg_pki::KeyPair;
use skeg_protocol::hosted::{BACKUPS_VARIABLE, SKEG};
use skeg_protocol::paths;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub use self::worker::{prepare, start};
use crate::api::Api;
use crate::balancer::Servers;
use crate::{backups, renewal, volumes};

/// Runs in a control plane's pod until SIGTERM.
pub async fn serve() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    // There is no balancer here to wait for.
    let (_, servers) = watch::channel(Servers { health: Default::default(), own: None });
    let api = Api::new(&format!("{}/skeg-agent.conf", paths::KUBERNETES), servers);
    let tunnels = Rc::new(egress::Tunnels::default());
    let _backups = backups::start_with(SKEG, std::env::var(BACKUPS_VARIABLE).ok().and_then(|every| every.parse().ok()));
    tokio::select! {
        failed = entrance::listen(api.clone(), tunnels.clone()) => failed,
        failed = egress::listen(tunnels) => failed,
        () = volumes::provide(&api) => Ok(()),
        () = renewal::in_pod(api.clone()) => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

/// Read for each connection, since certificates are renewed.
fn key_pair(name: &str) -> Result<KeyPair> {
    let part = |ending| read(&format!("{}/{name}.{ending}", paths::PKI));
    Ok(KeyPair { certificate: part("crt")?, key: part("key")?.into() })
}
