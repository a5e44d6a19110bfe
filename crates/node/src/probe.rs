//! Asking whether something answers.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use skeg_protocol::Probe;
use tokio::net::{TcpStream, UnixStream};

use crate::clients::{Peer, client};
use crate::{disk, eventually};

/// How long a service waits for its needs before it starts without them.
const NEEDS_DEADLINE: Duration = Duration::from_secs(30);
/// How long one try gets during a wait. A server that is starting accepts connections long before it answers.
pub const PATIENT: Duration = Duration::from_secs(5);
/// How long one try gets when somebody is waiting for the verdict.
pub const PROMPT: Duration = Duration::from_secs(1);

/// One try. The error says what was asked and what came of it.
pub async fn check(probe: &Probe, patience: Duration) -> Result<()> {
    let outcome = tokio::time::timeout(patience, ask(probe)).await;
    outcome.unwrap_or_else(|_| Err(anyhow!("no answer within {patience:?}"))).with_context(|| match probe {
        Probe::Tcp(address) => address.to_string(),
        Probe::UnixSocket(name) | Probe::Http(name) | Probe::AnyHttp(name) | Probe::FileHolds { path: name, .. } => {
            name.clone()
        }
    })
}

async fn ask(probe: &Probe) -> Result<()> {
    match probe {
        Probe::Tcp(address) => drop(TcpStream::connect(address).await?),
        Probe::UnixSocket(path) => drop(UnixStream::connect(path).await?),
        Probe::FileHolds { path, text } => ensure!(disk::peek(path) == text.trim(), "does not hold {text} yet"),
        Probe::Http(url) | Probe::AnyHttp(url) => {
            let peer = if url.starts_with("https:") { Peer::Anonymous } else { Peer::Plain };
            let response = client(peer)?.get(url).send().await.map_err(|error| anyhow!("{}", root_cause(error)))?;
            let status = response.status();
            // Reading to the end also frees the connection for the next try.
            let body = response.text().await?;
            let failed_checks: Vec<_> = body.lines().filter(|line| !line.starts_with("[+]")).collect();
            ensure!(
                status == 200 || matches!(probe, Probe::AnyHttp(_)),
                "answers {status}: {:.300}",
                failed_checks.join("; ")
            );
        }
    }
    Ok(())
}

fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error).root_cause().to_string()
}

pub async fn check_all(probes: &[Probe], patience: Duration) -> Result<()> {
    for probe in probes {
        check(probe, patience).await?;
    }
    Ok(())
}

pub async fn await_needs(needs: &[Probe]) -> Result<()> {
    if eventually(NEEDS_DEADLINE, || async { check_all(needs, PATIENT).await.is_ok() }).await {
        return Ok(());
    }
    check_all(needs, PROMPT).await.with_context(|| format!("starting after {NEEDS_DEADLINE:?} without what it needs"))
}
