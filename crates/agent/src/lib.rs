//! The service on every node: API balancer, virtual IP, pod routes, network policy, local volumes and renewal.
//!
//! It runs on one thread. Its local work never waits for an API server.

#![cfg(target_os = "linux")]

mod api;
mod backups;
mod balancer;
mod handover;
mod hosted;
mod netlink;
mod network;
mod nft;
mod policy;
mod renewal;
mod service;
mod settings;
mod sys;
mod task;
mod virtual_ip;
mod volumes;

use anyhow::Result;
use skeg_protocol::paths;

/// Runs the agent until SIGTERM. Call it before any thread exists.
pub fn run() -> Result<()> {
    sys::hold_signals();
    // Comes first, while every open descriptor is an inherited one.
    let inherited = handover::receive()?;
    block_on(service::run(inherited))
}

/// Runs in the pod of a hosted control plane until SIGTERM.
pub fn serve_hosted() -> Result<()> {
    block_on(hosted::serve())
}

/// Removes what a stopped agent has left on this host, except for volumes.
pub fn clean_up() -> Result<()> {
    block_on(async {
        // Without a configuration the address is unknown, and is left to expire.
        if let Ok(settings::Settings { config, .. }) = settings::load()
            && let Some(address) =
                config.virtual_ip.map(|it| it.address).or(config.hosted.map(|it| it.address_for_pods))
        {
            netlink::Netlink::open()?.remove_leased_address(address).await?;
        }
        network::clean_up().await?;
        policy::clean_up().await?;
        task::absent_is_fine(paths::AGENT_READY, std::fs::remove_file)
    })
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    // The removal of a large volume need not delay the exit: the next start resumes it.
    runtime.shutdown_background();
    outcome
}
