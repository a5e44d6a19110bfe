//! Answers the API server's requests for connections, through the tunnel of the node that is nearest to each.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::Request;
use skeg_protocol::hosted::EGRESS_SOCKET;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::streams::carry;
use crate::network::peers::Peer;
use crate::task::{Retry, absent_is_fine};

/// A replica that has just started is asked for connections before the workers have found it.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: u64 = 8 << 10;

#[derive(Clone)]
pub struct Tunnel {
    pub node: String,
    pub peer: Peer,
    pub requests: SendRequest<Bytes>,
}

/// By the order in which they were opened.
#[derive(Default)]
pub struct Tunnels {
    open: watch::Sender<BTreeMap<u64, Tunnel>>,
    opened: Cell<u64>,
}

impl Tunnels {
    /// Offers `tunnel` for as long as `lasting` does.
    pub async fn offer<T>(&self, tunnel: Tunnel, lasting: impl Future<Output = T>) -> T {
        let number = self.opened.replace(self.opened.get() + 1);
        self.open.send_modify(|open| _ = open.insert(number, tunnel));
        let outcome = lasting.await;
        self.open.send_modify(|open| _ = open.remove(&number));
        outcome
    }

    /// The newest that suits, since an older one of the same node may be dead.
    async fn find(&self, patience: Duration, suits: impl Fn(&Tunnel) -> bool) -> Option<Tunnel> {
        let mut open = self.open.subscribe();
        let open = timeout(patience, open.wait_for(|open| open.values().any(&suits))).await.ok()?.ok()?;
        open.values().rfind(|tunnel| suits(tunnel)).cloned()
    }

    async fn towards(&self, address: Option<IpAddr>) -> Option<Tunnel> {
        let has_it = |tunnel: &Tunnel| address.is_some_and(|address| tunnel.peer.has(address));
        let any = self.find(PATIENCE, |_| true).await?;
        self.find(Duration::ZERO, has_it).await.or(Some(any))
    }

    async fn connect(&self, target: &str) -> Result<(SendStream<Bytes>, RecvStream)> {
        let address = target.parse().ok().map(|target: SocketAddr| target.ip());
        let Tunnel { node, requests, .. } = self.towards(address).await.context("no node has a tunnel open")?;
        let asking = async {
            let (response, send) = requests.ready().await?.send_request(Request::connect(target).body(())?, false)?;
            let response = response.await?;
            let reason = response.headers().get("reason").and_then(|reason| reason.to_str().ok());
            ensure!(response.status().is_success(), "{}", reason.unwrap_or("refused"));
            Ok((send, response.into_body()))
        };
        asking.await.with_context(|| format!("node {node}"))
    }
}

pub async fn listen(tunnels: Rc<Tunnels>) -> Result<()> {
    absent_is_fine(EGRESS_SOCKET, std::fs::remove_file)?;
    let listener = UnixListener::bind(EGRESS_SOCKET).with_context(|| format!("cannot listen on {EGRESS_SOCKET}"))?;
    let mut retry = Retry::default();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::task::spawn_local(serve(client, tunnels.clone()))),
            Err(error) => sleep(retry.pause_after(Err(error).context("cannot accept a connection"))).await,
        }
    }
}

async fn serve(client: UnixStream, tunnels: Rc<Tunnels>) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut head = (&mut client).take(LONGEST_REQUEST).lines();
    let request = head.next_line().await?.unwrap_or_default();
    while head.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let target = request.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).context("not a CONNECT")?;
    match tunnels.connect(target).await {
        Ok((send, receive)) => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            carry(client, send, receive).await
        }
        // The API server passes the status line on to its own client.
        Err(error) => Ok(client.write_all(format!("HTTP/1.1 502 {error:#}\r\n\r\n").as_bytes()).await?),
    }
}
