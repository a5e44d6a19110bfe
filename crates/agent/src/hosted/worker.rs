//! A worker's side: a tunnel to every replica, and the way to the API for its balancer and its pods.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response, StatusCode};
use skeg_protocol::hosted::{AGENT_PROTOCOL, Endpoint, Remote, dial};
use skeg_protocol::paths;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::streams::{CONNECTION_WINDOW, STREAM_WINDOW, carry, keep_alive};
use super::{key_pair, read};
use crate::netlink::Netlink;
use crate::task::{Retry, Task};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// The pause between two calls while a replica is missing. A new one waits ten seconds for a tunnel.
const QUICKEST: Duration = Duration::from_millis(10);
const SLOWEST: Duration = Duration::from_millis(500);
const LOOPBACK: u32 = 1;
/// In seconds. The agent renews it twice a minute.
const ADDRESS_LEASE: u32 = 3600;

/// Gives this node the address at which pods look for the API, and finds the API's own.
pub async fn prepare(Remote { endpoint, address_for_pods }: &Remote) -> Result<Vec<SocketAddr>> {
    Netlink::open()?.put_address(LOOPBACK, *address_for_pods, Some(ADDRESS_LEASE)).await?;
    let found = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.api_port)).await;
    Ok(found.with_context(|| format!("cannot look up {}", endpoint.host))?.collect())
}

pub fn start(endpoint: Endpoint) -> Task {
    Task::spawn(async move { reach_every_replica(&endpoint).await })
}

/// One address leads to them all, so it calls until each has answered.
async fn reach_every_replica(endpoint: &Endpoint) {
    let (reached, mut tunnels) = (RefCell::new(BTreeSet::new()), FuturesUnordered::new());
    let (mut replicas, mut pause, mut log) = (1, Duration::ZERO, Retry::default());
    loop {
        let is_complete = reached.borrow().len() >= replicas;
        let call = async {
            sleep(pause).await;
            dial(endpoint, AGENT_PROTOCOL, &read(paths::CA)?, &key_pair("skeg-agent")?).await
        };
        let outcome = tokio::select! {
            Some(()) = tunnels.next() => {
                pause = QUICKEST;
                continue;
            }
            outcome = call, if !is_complete => outcome,
        };
        pause = (pause * 3 / 2).clamp(QUICKEST, SLOWEST);
        log.pause_after(outcome.map(|(stream, greeting)| {
            let (replica, reached) = (greeting.replica, &reached);
            replicas = greeting.replicas.into();
            if reached.borrow_mut().insert(replica) {
                eprintln!("the tunnel to replica {replica} is open");
                pause = QUICKEST;
                tunnels.push(async move {
                    let why = answer(stream).await.err().map(|error| format!(": {error:#}")).unwrap_or_default();
                    eprintln!("the tunnel to replica {replica} has closed{why}");
                    reached.borrow_mut().remove(&replica);
                });
            }
        }));
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    let mut builder = h2::server::Builder::new();
    builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    let mut connection = timeout(CONNECT_DEADLINE, builder.handshake(stream)).await.context("no answer")??;
    let alive = keep_alive(connection.ping_pong());
    let accepting = async {
        while let Some((request, response)) = connection.accept().await.transpose()? {
            tokio::task::spawn_local(connect(request, response));
        }
        Ok(())
    };
    tokio::select! { outcome = accepting => outcome, outcome = alive => outcome }
}

async fn connect(request: Request<RecvStream>, mut response: SendResponse<Bytes>) -> Result<()> {
    let target = request.uri().authority().context("the request names no target")?.to_string();
    let connected = timeout(CONNECT_DEADLINE, TcpStream::connect(&target)).await.context("no answer");
    match connected.and_then(|socket| Ok(socket?)) {
        Ok(socket) => {
            socket.set_nodelay(true)?;
            carry(socket, response.send_response(Response::new(()), false)?, request.into_body()).await
        }
        Err(error) => {
            let refusal = Response::builder().status(StatusCode::BAD_GATEWAY).header("reason", error.to_string());
            Ok(response.send_response(refusal.body(())?, true).map(drop)?)
        }
    }
}
