//! Everything that runs on a node: the answers to the protocol's calls, and the supervisor of local nodes.

#![cfg(target_os = "linux")]

mod adopt;
mod certificates;
mod clients;
mod command;
mod disk;
mod dns;
mod erase;
mod etcd;
mod host;
pub mod hosted;
mod images;
mod layout;
mod lock;
mod manager;
mod observe;
mod pods;
mod power;
mod preflight;
mod probe;
mod process;
mod programs;
mod record;
mod reset;
mod serve;
mod service;
#[cfg(test)]
mod stored;
mod supervisor;

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::Mode;

/// How often a wait looks again.
const POLL: Duration = Duration::from_millis(20);

/// `skeg node serve`: answers calls on standard input and output until the caller goes.
pub fn serve() -> Result<()> {
    run(serve::serve())
}

/// `skeg node supervise`: runs the installed services as process 1 of a local node, until SIGTERM.
pub fn supervise() -> Result<()> {
    run(supervisor::supervise())
}

/// `skeg node await COMPONENT`: prepares its start, and returns once what it needs answers or has had its time.
pub fn await_needs(component: &str) -> Result<()> {
    let installed = service::store::require(component.parse().map_err(anyhow::Error::msg)?)?;
    run(service::prepare::before_start(&installed.service))
}

/// `skeg node renew`, which the agent runs: renews the certificates that are due.
pub fn renew_certificates() -> Result<()> {
    run(certificates::renew(manager::Manager::of_this_host()))
}

fn run(work: impl Future<Output = Result<()>>) -> Result<()> {
    // The login's own mask must not decide who can read what skeg installs.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread may be waiting on standard input for good.
    runtime.shutdown_background();
    outcome
}

/// Runs work that waits on the disk, without holding up other calls.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Waits before the next look. A long wait slows down, since servers log each probe that fails.
async fn pause(waiting_since: Instant) {
    tokio::time::sleep((waiting_since.elapsed() / 200).clamp(POLL, 25 * POLL)).await;
}

/// Whether `condition` came true within `deadline`.
async fn eventually<F: Future<Output = bool>>(deadline: Duration, mut condition: impl FnMut() -> F) -> bool {
    let began = Instant::now();
    let wait = async {
        while !condition().await {
            pause(began).await;
        }
    };
    tokio::time::timeout(deadline, wait).await.is_ok()
}
