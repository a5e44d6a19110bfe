//! Which API servers are ready, and the order in which to try them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use skeg_protocol::agent::API_SERVER_NOTICE;
use skeg_spec::Role;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::api;

const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// A server counts as closing from this long before it can stop listening, until `AFTER_CLOSING` after it has.
const BEFORE_CLOSING: Duration = Duration::from_millis(200);
/// Time for it to end each of its connections.
const AFTER_CLOSING: Duration = Duration::from_millis(100);
const CLOSING_PERIOD: Duration = Duration::from_millis(50);

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// Starting, stopping or cut off from etcd.
    Unready,
    /// About to end its connections.
    Closing,
    Silent,
}

pub struct Servers {
    pub health: BTreeMap<SocketAddr, Health>,
    pub own: Option<SocketAddr>,
}

impl Servers {
    pub fn ready(&self) -> impl Iterator<Item = SocketAddr> {
        self.health.iter().filter(|(_, health)| **health == Health::Ready).map(|(server, _)| *server)
    }

    pub fn any_ready(&self) -> bool {
        self.ready().next().is_some()
    }

    /// The healthiest first. Among equals this node's own leads, and the others take turns.
    pub fn in_order(&self, turn: usize) -> Vec<SocketAddr> {
        let rank = |server: &SocketAddr| (self.health[server], Some(*server) != self.own);
        let mut servers: Vec<_> = self.health.keys().copied().collect();
        servers.sort_by_key(rank);
        for equals in servers.chunk_by_mut(|one, other| rank(one) == rank(other)) {
            equals.rotate_left(turn % equals.len());
        }
        servers
    }
}

#[derive(Clone, PartialEq)]
pub struct Probe {
    pub server: SocketAddr,
    /// The name to look for in its certificate, if that lacks its address.
    pub name: Option<&'static str>,
    pub role: Role,
    pub kubeconfig: String,
}

struct Answer {
    status: StatusCode,
    is_stopping: bool,
}

impl Probe {
    pub async fn run(self, servers: watch::Sender<Servers>) {
        let mut client = None;
        let mut logged = String::new();
        let mut last_ready = None;
        loop {
            let started = Instant::now();
            let answer = timeout(PROBE_DEADLINE, self.ask(&mut client)).await.context("no answer").flatten();
            let (health, report) = match answer.as_ref().map(|answer| answer.status) {
                Ok(StatusCode::OK) => (Health::Ready, "ready".into()),
                Ok(status) => (Health::Unready, format!("not ready: {status}")),
                Err(error) => (Health::Silent, format!("{error:#}")),
            };
            if report != logged {
                eprintln!("API server {}: {report}", self.server);
                logged = report;
            }
            self.publish(health, &servers);
            // Only Kubernetes' own programs use a worker's balancer, and they repeat what was refused.
            if let Some(ready) = std::mem::replace(&mut last_ready, (health == Health::Ready).then_some(started))
                && answer.is_ok_and(|answer| answer.is_stopping)
                && self.role == Role::ControlPlane
                && servers.borrow().any_ready()
            {
                self.see_off(ready + API_SERVER_NOTICE, &mut client, &servers).await;
                continue;
            }
            // Each is well within the notice that a server gives.
            let period = match (self.role, servers.borrow().any_ready()) {
                (Role::ControlPlane, _) => 250,
                (Role::Worker, false) => 500,
                (Role::Worker, true) => 1000,
            };
            sleep_until(started + Duration::from_millis(period)).await;
        }
    }

    fn publish(&self, health: Health, servers: &watch::Sender<Servers>) {
        servers.send_if_modified(|servers| {
            servers.health.get_mut(&self.server).is_some_and(|known| std::mem::replace(known, health) != health)
        });
    }

    /// Marks the moments around the end of a server that stops listening no sooner than `earliest`.
    async fn see_off(&self, earliest: Instant, client: &mut Option<kube::Client>, servers: &watch::Sender<Servers>) {
        sleep_until(earliest - BEFORE_CLOSING).await;
        self.publish(Health::Closing, servers);
        let closed = async {
            while self.ask(client).await.is_ok_and(|answer| answer.is_stopping) {
                sleep(CLOSING_PERIOD).await;
            }
        };
        _ = timeout(PROBE_DEADLINE, closed).await;
        sleep(AFTER_CLOSING).await;
    }

    /// Keeps the client, and so its connection, while it works. A new one reads the certificates again.
    async fn ask(&self, kept: &mut Option<kube::Client>) -> Result<Answer> {
        let client = match kept.take() {
            Some(client) => client,
            None => {
                // Far cheaper than a client, while nothing listens.
                TcpStream::connect(self.server).await?;
                api::connect(&self.kubeconfig, Some(self.server), self.name).await?
            }
        };
        let response = client.send(http::Request::get("/readyz").body(Vec::new().into())?).await?;
        let status = response.status();
        let checks = response.into_body().collect_bytes().await?;
        *kept = (status != StatusCode::UNAUTHORIZED).then_some(client);
        Ok(Answer { status, is_stopping: String::from_utf8_lossy(&checks).contains("[-]shutdown ") })
    }
}

#[cfg(test)]
mod tests {
    use super::Health::{Ready, Silent, Unready};
    use super::*;

    fn order(health: &[Health], own: Option<u16>, turn: usize) -> Vec<u16> {
        let server = |port| SocketAddr::from(([10, 0, 0, 1], port));
        let health = (0..).map(server).zip(health.iter().copied()).collect();
        Servers { health, own: own.map(server) }.in_order(turn).iter().map(SocketAddr::port).collect()
    }

    #[test]
    fn ready_servers_take_turns_ahead_of_the_rest() {
        assert_eq!(order(&[Silent, Ready, Unready, Ready], None, 0), [1, 3, 2, 0]);
        assert_eq!(order(&[Silent, Ready, Unready, Ready], None, 1), [3, 1, 2, 0]);
    }

    #[test]
    fn a_control_plane_prefers_its_own_server_only_among_equals() {
        assert_eq!(order(&[Ready, Ready, Ready], Some(2), 1), [2, 1, 0]);
        assert_eq!(order(&[Ready, Ready, Unready], Some(2), 0), [0, 1, 2]);
    }
}
