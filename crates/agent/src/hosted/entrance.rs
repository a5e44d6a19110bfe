//! The tunnel's port. It lets in this cluster's nodes, and skeg.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use skeg_protocol::hosted::{AGENT_PROTOCOL, Greeting, OPERATOR_PROTOCOL, SKEG, TUNNEL_PORT, server_config};
use skeg_protocol::paths;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::egress::{Tunnel, Tunnels};
use super::streams::{CONNECTION_WINDOW, STREAM_WINDOW, keep_alive};
use super::{key_pair, read};
use crate::api::{Api, Mirrored};
use crate::network::peers::{Node, Peer};
use crate::task::Retry;

const ADMISSION_DEADLINE: Duration = Duration::from_secs(5);
/// Callers that have yet to say who they are. Further ones wait in the kernel's queue.
const MOST_STRANGERS: usize = 512;
/// How soon a node that has been deleted loses its tunnel.
const REVIEW: Duration = Duration::from_secs(10);

type Stream = TlsStream<TcpStream>;

enum Caller {
    Node(String, Peer),
    Operator,
}

pub async fn listen(api: Api, tunnels: Rc<Tunnels>) -> Result<()> {
    let Greeting { replica, replicas } = Greeting::of_this_pod()?;
    // Where the kernel has IPv6, that socket takes both families.
    let anywhere: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, TUNNEL_PORT).into(), (Ipv4Addr::UNSPECIFIED, TUNNEL_PORT).into()];
    let listener = TcpListener::bind(&anywhere[..]).await;
    let listener = listener.with_context(|| format!("cannot listen on port {TUNNEL_PORT}"))?;
    let (strangers, mut retry) = (std::sync::Arc::new(Semaphore::new(MOST_STRANGERS)), Retry::default());
    loop {
        let place = strangers.clone().acquire_owned().await?;
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                sleep(retry.pause_after(Err(error).context("cannot accept a connection"))).await;
                continue;
            }
        };
        let (api, tunnels) = (api.clone(), tunnels.clone());
        tokio::task::spawn_local(async move {
            let (mut stream, caller) = timeout(ADMISSION_DEADLINE, admit(socket, &api)).await??;
            drop(place);
            stream.write_all(&[replica, replicas]).await?;
            stream.flush().await?;
            match caller {
                Caller::Node(node, peer) => hold(stream, node, peer, &api, &tunnels).await,
                Caller::Operator => answer_calls(stream).await,
            }
        });
    }
}

async fn admit(socket: TcpStream, api: &Api) -> Result<(Stream, Caller)> {
    socket.set_nodelay(true)?;
    let start = LazyConfigAcceptor::new(Default::default(), socket).await?;
    let is_operator = start.client_hello().alpn().into_iter().flatten().any(|it| it == OPERATOR_PROTOCOL.as_bytes());
    let (protocol, trust) = if is_operator { (OPERATOR_PROTOCOL, paths::ETCD_CA) } else { (AGENT_PROTOCOL, paths::CA) };
    let stream = start.into_stream(server_config(protocol, &read(trust)?, &key_pair("apiserver")?)?).await?;
    if is_operator {
        return Ok((stream, Caller::Operator));
    }
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("no certificate")?;
    let (user, groups) = skeg_pki::holder(certificate)?;
    let node = user
        .strip_prefix(skeg_protocol::certificates::AGENT_USER)
        .filter(|_| groups.iter().any(|group| group == "skeg:agents"));
    let node = node.filter(|node| node.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter)));
    let node = node.context("not a node's certificate")?;
    let peer = peer(api, node).await?.context("no such Node")?;
    Ok((stream, Caller::Node(node.into(), peer)))
}

/// Its addresses come from the API, so that no node can draw another's traffic.
async fn peer(api: &Api, node: &str) -> Result<Option<Peer>> {
    Ok(api.get::<Node>(&format!("/api/v1/nodes/{node}")).await?.and_then(Node::summary))
}

async fn hold(stream: Stream, node: String, known: Peer, api: &Api, tunnels: &Tunnels) -> Result<()> {
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    let (requests, mut connection) = builder.handshake(stream).await?;
    let mut pings = connection.ping_pong().context("the tunnel cannot ping")?;
    // A node hangs up on a replica that it has reached already, and no request may be sent into that.
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        answered = timeout(ADMISSION_DEADLINE, pings.ping(h2::Ping::opaque())) => answered?.map(drop)?,
    }
    let review = async {
        loop {
            sleep(REVIEW).await;
            if peer(api, &node).await.is_ok_and(|now| now.as_ref() != Some(&known)) {
                bail!("its Node is gone or has changed");
            }
        }
    };
    let lasting = async {
        tokio::select! {
            ended = connection => Ok(ended?),
            failed = keep_alive(Some(pings)) => failed,
            failed = review => failed,
        }
    };
    eprintln!("the tunnel of {node} is open");
    let outcome = tunnels.offer(Tunnel { node: node.clone(), peer: known.clone(), requests }, lasting).await;
    let why = outcome.err().map(|error| format!(": {error:#}")).unwrap_or_default();
    eprintln!("the tunnel of {node} has closed{why}");
    Ok(())
}

/// The pod has a node's files, so a node's calls serve for snapshots and restores.
async fn answer_calls(mut stream: Stream) -> Result<()> {
    let mut command = tokio::process::Command::new(SKEG);
    command.args(["node", "serve"]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut node = command.spawn()?;
    let (mut answers, mut calls) = node.stdout.take().zip(node.stdin.take()).context("the node has no pipes")?;
    let (mut from_caller, mut to_caller) = tokio::io::split(&mut stream);
    let asked = async move { tokio::io::copy(&mut from_caller, &mut calls).await };
    _ = tokio::join!(asked, tokio::io::copy(&mut answers, &mut to_caller));
    node.wait().await?;
    Ok(stream.shutdown().await?)
}
