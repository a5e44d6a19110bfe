//! Restarts the services that would go on using an old certificate, one control plane at a time.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use skeg_pki::Certificate;
use skeg_protocol::Probe;
use skeg_protocol::agent::Config;
use skeg_protocol::calls::Wait;
use skeg_spec::Component::{self, Agent, ApiServer, ControllerManager, Etcd, Scheduler};
use skeg_spec::Role;

use super::{api, now};
use crate::clients::Peer;
use crate::disk::{self, Entry};
use crate::layout::RUNTIME;
use crate::manager::Manager;
use crate::{probe, service};

const DAY: i64 = 24 * 3600;
/// This far through the old certificate's life, in percent, a restart waits for nothing.
const URGENT: i64 = 85;
/// An API server makes a certificate for its calls to itself when it starts, and some releases give that a year.
const LONGEST_API_RUN: i64 = 300 * DAY;
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const TURN: &str = "skeg-renewal";
/// After this many seconds, a turn's holder counts as dead.
const LONGEST_TURN: i64 = 600;
const WAIT: Wait = Wait { deadline: Duration::from_secs(120), hold: Duration::ZERO };

/// Holds the time by which the service must have restarted. A boot restarts it, and clears this too.
fn marker(component: Component) -> String {
    format!("{RUNTIME}/{component}.restart-by")
}

fn mark(component: Component, deadline: i64) -> Result<()> {
    let earliest = disk::peek(marker(component)).parse().map_or(deadline, |noted: i64| noted.min(deadline));
    disk::put(&[(marker(component).into(), Entry::public(earliest.to_string()))])
}

/// Call it before `old` is replaced.
pub fn note(component: Component, old: &Certificate) -> Result<()> {
    // etcd reads its files at every handshake, and the agent whenever it is refused.
    if matches!(component, Etcd | Agent) { Ok(()) } else { mark(component, old.aged(URGENT)) }
}

pub async fn note_old_api_server(manager: Manager) -> Result<()> {
    if !service::store::is_installed(ApiServer) {
        return Ok(());
    }
    let due = manager.process(ApiServer).await?.map(|process| process.started() / 1000 + LONGEST_API_RUN);
    due.filter(|due| *due <= now()).map_or(Ok(()), |due| mark(ApiServer, due + 30 * DAY))
}

/// In starting order, each with its deadline.
pub fn pending() -> Vec<(Component, i64)> {
    let deadline = |component| Some((component, disk::peek(marker(component)).parse().ok()?));
    Component::ALL.into_iter().filter_map(deadline).collect()
}

pub async fn carry_out(config: &Config, manager: Manager) -> Result<()> {
    let pending = pending();
    let Some(deadline) = pending.iter().map(|(_, deadline)| *deadline).min() else { return Ok(()) };
    let takes_turns = config.role == Role::ControlPlane && config.api_servers.len() > 1 && now() < deadline;
    let turn = if takes_turns { Some(take_turn(config).await?) } else { None };
    let mut outcome = match turn {
        Some(_) => others_are_ready(config).await,
        None => Ok(()),
    };
    if outcome.is_ok() {
        for (component, _) in pending {
            outcome = outcome.and(restart(component, manager).await);
        }
    }
    match turn {
        Some(turn) => outcome.and(end_turn(&turn).await),
        None => outcome,
    }
}

async fn take_turn(config: &Config) -> Result<Value> {
    if let Some(held) = api::call(Peer::Api, Method::GET, &format!("{LEASES}/{TURN}"), None).await? {
        let began: Timestamp = held["metadata"]["creationTimestamp"].as_str().unwrap_or_default().parse()?;
        if held["spec"]["holderIdentity"] == *config.node || now() - began.as_second() > LONGEST_TURN {
            end_turn(&held).await?;
        }
    }
    let lease = json!({"metadata": {"name": TURN}, "spec": {"holderIdentity": config.node}});
    api::call(Peer::Api, Method::POST, LEASES, Some(lease)).await?.context("restarts wait for another control plane's")
}

async fn end_turn(lease: &Value) -> Result<()> {
    let options = json!({"preconditions": {"uid": lease["metadata"]["uid"]}});
    api::call(Peer::Api, Method::DELETE, &format!("{LEASES}/{TURN}"), Some(options)).await.map(drop)
}

async fn others_are_ready(config: &Config) -> Result<()> {
    let others = config.api_servers.iter().filter(|server| !config.addresses.contains(&server.ip()));
    let probes: Vec<_> = others.map(|server| Probe::Http(format!("https://{server}/readyz"))).collect();
    probe::check_all(&probes, probe::PATIENT).await.context("restarts wait for the other API servers")
}

/// A stopped service stays stopped. One that does not come back is its manager's to retry, not the next renewal's.
async fn restart(component: Component, manager: Manager) -> Result<()> {
    let restarting = async {
        if manager.process(component).await?.is_none() {
            return Ok(());
        }
        let lease = own_lease(component).await;
        service::restart_as_installed(component, WAIT, manager).await?;
        eprintln!("restarted {component}");
        release(component, lease).await;
        anyhow::Ok(())
    };
    let outcome = restarting.await.with_context(|| format!("cannot restart {component}"));
    disk::remove(marker(component)).and(outcome)
}

async fn lease(component: Component) -> Option<Value> {
    api::call(Peer::Api, Method::GET, &format!("{LEASES}/{component}"), None).await.ok()?
}

/// The name under which the running process leads, if it does.
async fn own_lease(component: Component) -> Option<String> {
    if !matches!(component, ControllerManager | Scheduler) {
        return None;
    }
    let holder = lease(component).await?["spec"]["holderIdentity"].as_str()?.to_owned();
    (holder.rsplit_once('_')?.0.as_bytes() == rustix::system::uname().nodename().to_bytes()).then_some(holder)
}

/// If this fails, the next leader waits the Lease out.
async fn release(component: Component, ended: Option<String>) -> Option<Value> {
    let (ended, lease) = (ended?, lease(component).await?);
    (lease["spec"]["holderIdentity"] == ended).then_some(())?;
    let version = &lease["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": ""}});
    api::call(Peer::Api, Method::PATCH, &format!("{LEASES}/{component}"), Some(patch)).await.ok()?
}
