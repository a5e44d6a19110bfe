//! The open connections, and finding a server for each.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::farewell::Farewell;
use super::health::{Health, Servers};
use super::relay::relay;

/// How long a server has to accept before the next one is asked too.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// How long a server may leave packets unacknowledged.
const SERVER_PATIENCE: Duration = Duration::from_secs(3);
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

pub struct Connection {
    pub client: TcpStream,
    pub server: OnceCell<TcpStream>,
}

pub struct Connections {
    pub(super) servers: watch::Sender<Servers>,
    open: RefCell<HashMap<usize, Rc<Connection>>>,
    turn: Cell<usize>,
}

impl Connections {
    pub(super) fn new(servers: Servers) -> Rc<Self> {
        // A random first turn, or every worker's kubelet would end up on the same server.
        let turn = Cell::new(RandomState::new().hash_one(()) as usize);
        Rc::new(Self { servers: watch::Sender::new(servers), open: RefCell::default(), turn })
    }

    pub fn health(&self) -> watch::Receiver<Servers> {
        self.servers.subscribe()
    }

    pub(super) fn open(&self) -> Vec<Rc<Connection>> {
        self.open.borrow().values().cloned().collect()
    }

    /// Resets the connections that came in on `address`, so that their clients call its next holder.
    pub fn reset(&self, address: IpAddr) {
        for connection in self.open() {
            if connection.client.local_addr().is_ok_and(|local| local.ip() == address) {
                _ = rustix::net::connect_unspec(&connection.client);
            }
        }
    }

    pub(super) fn serve(self: &Rc<Self>, client: TcpStream, server: Option<TcpStream>) {
        let turn = self.turn.replace(self.turn.get().wrapping_add(1));
        let connection = Rc::new(Connection { client, server: server.map(OnceCell::from).unwrap_or_default() });
        self.open.borrow_mut().insert(turn, connection.clone());
        let connections = self.clone();
        tokio::task::spawn_local(async move {
            // The client sees its connection end; the probes log what is wrong with a server.
            _ = connections.carry(&connection, turn).await;
            connections.open.borrow_mut().remove(&turn);
        });
    }

    async fn carry(&self, connection: &Connection, turn: usize) -> io::Result<()> {
        let server = match connection.server.get() {
            Some(server) => server,
            None => {
                let candidates = self.servers.borrow().in_order(turn);
                let server = timeout(CONNECT_DEADLINE, first_to_accept(candidates)).await??;
                connection.server.get_or_init(|| server)
            }
        };
        tune(&connection.client, CLIENT_PATIENCE)?;
        tune(server, SERVER_PATIENCE)?;
        // A server that has hung up has no address, but may have left an answer to relay.
        let address = server.peer_addr().ok();
        let farewell = Farewell::new(address, self.health());
        tokio::select! {
            outcome = relay(&connection.client, server, &farewell) => outcome,
            outcome = self.limit_patience(server, address) => outcome,
        }
    }

    /// Sets the user timeout only while the server fails its probes. The kernel applies it to a full window too,
    /// so it would otherwise cut a healthy stream, such as `exec` into a program that reads slowly.
    async fn limit_patience(&self, server: &TcpStream, address: Option<SocketAddr>) -> io::Result<()> {
        let mut servers = self.health();
        loop {
            let health = address.and_then(|address| servers.borrow_and_update().health.get(&address).copied());
            let silent = health.is_none_or(|health| health == Health::Silent);
            SockRef::from(server).set_tcp_user_timeout(silent.then_some(SERVER_PATIENCE))?;
            servers.changed().await.map_err(io::Error::other)?;
        }
    }
}

async fn first_to_accept(candidates: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut candidates = candidates.into_iter();
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.extend(candidates.next().map(TcpStream::connect));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(server))) => return Ok(server),
            Ok(None) => return Err(io::ErrorKind::ConnectionRefused.into()),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

fn tune(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(patience).with_interval(patience / 3).with_retries(3);
    SockRef::from(stream).set_tcp_keepalive(&keepalive)
}
