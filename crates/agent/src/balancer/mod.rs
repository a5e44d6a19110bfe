//! The TCP balancer in front of the API servers.

mod connections;
mod farewell;
mod health;
mod relay;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use skeg_protocol::agent::Config;
use skeg_protocol::ports;
use skeg_spec::Role;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

pub use self::connections::Connections;
pub use self::health::Servers;
use self::health::{Health, Probe};
use crate::handover::State;
use crate::task::{Retry, Task};

pub struct Balancer {
    listeners: BTreeMap<SocketAddr, (Rc<TcpListener>, Task)>,
    probes: Vec<(Probe, Task)>,
    connections: Rc<Connections>,
}

impl Balancer {
    /// Carries on with the sockets of the previous program, if there was one.
    pub fn resume(state: &State, mut descriptors: BTreeMap<RawFd, OwnedFd>) -> Result<Self> {
        let mut take = |raw| descriptors.remove(&raw).context("the hand-over lacks a socket");
        let health = state.ready_servers.iter().map(|&server| (server, Health::Ready)).collect();
        let connections = Connections::new(Servers { health, own: None });
        let mut balancer = Self { listeners: BTreeMap::new(), probes: Vec::new(), connections };
        for &listener in &state.listeners {
            balancer.accept_from(take(listener)?)?;
        }
        let mut stream = |raw| anyhow::Ok(TcpStream::from_std(take(raw)?.into())?);
        for &(client, server) in &state.connections {
            balancer.connections.serve(stream(client)?, server.map(&mut stream).transpose()?);
        }
        Ok(balancer)
    }

    pub fn connections(&self) -> Rc<Connections> {
        self.connections.clone()
    }

    pub async fn configure(&mut self, config: &Config) -> Result<()> {
        self.follow_servers(config);
        let addresses: Vec<SocketAddr> = match config.role {
            Role::ControlPlane => {
                vec![(Ipv4Addr::UNSPECIFIED, ports::API).into(), (Ipv6Addr::UNSPECIFIED, ports::API).into()]
            }
            Role::Worker => {
                let for_pods = config.hosted.as_ref().map(|remote| remote.address_for_pods);
                [Ipv4Addr::LOCALHOST.into()].into_iter().chain(for_pods).map(|own| (own, ports::API).into()).collect()
            }
        };
        self.listeners.retain(|address, _| addresses.contains(address));
        // Lets the tasks of dropped listeners end, which frees the port.
        tokio::task::yield_now().await;
        for address in addresses {
            if self.listeners.contains_key(&address) {
                continue;
            }
            match listen(address) {
                Err(error) if address.is_ipv6() && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
                socket => self.accept_from(socket.with_context(|| format!("cannot listen on {address}"))?.into())?,
            }
        }
        Ok(())
    }

    fn follow_servers(&mut self, config: &Config) {
        let servers = &self.connections.servers;
        servers.send_modify(|servers| {
            let known = |server| servers.health.get(server).copied().unwrap_or(Health::Silent);
            servers.health = config.api_servers.iter().map(|server| (*server, known(server))).collect();
            servers.own = config.api_servers.iter().copied().find(|server| config.addresses.contains(&server.ip()));
        });
        let name = config.hosted.as_ref().map(|_| skeg_protocol::hosted::SERVER_NAME);
        let probe = |&server| Probe { server, name, role: config.role, kubeconfig: config.kubeconfig.clone() };
        let wanted: Vec<_> = config.api_servers.iter().map(probe).collect();
        self.probes.retain(|(probe, _)| wanted.contains(probe));
        for probe in wanted {
            if self.probes.iter().all(|(running, _)| *running != probe) {
                self.probes.push((probe.clone(), Task::spawn(probe.run(servers.clone()))));
            }
        }
    }

    fn accept_from(&mut self, socket: OwnedFd) -> Result<()> {
        let listener = Rc::new(TcpListener::from_std(socket.into())?);
        let task = Task::spawn(accept(listener.clone(), self.connections()));
        self.listeners.insert(listener.local_addr()?, (listener, task));
        Ok(())
    }

    /// Shows every socket and what it is. They hold all there is to know: no byte is buffered in this process.
    pub fn lend_sockets<T>(&self, borrower: impl FnOnce(State, &[BorrowedFd]) -> T) -> T {
        let mut sockets: Vec<_> = self.listeners.values().map(|(listener, _)| listener.as_fd()).collect();
        let listeners = sockets.iter().map(AsRawFd::as_raw_fd).collect();
        let mut state = State { listeners, ..State::default() };
        state.ready_servers = self.connections.servers.borrow().ready().collect();
        let open = self.connections.open();
        for connection in &open {
            let (client, server) = (connection.client.as_fd(), connection.server.get().map(AsFd::as_fd));
            state.connections.push((client.as_raw_fd(), server.map(|server| server.as_raw_fd())));
            sockets.extend([client].into_iter().chain(server));
        }
        borrower(state, &sockets)
    }
}

fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    Ok(socket)
}

async fn accept(listener: Rc<TcpListener>, connections: Rc<Connections>) {
    let mut retry = Retry::default();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                retry = Retry::default();
                connections.serve(client, None);
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => tokio::time::sleep(retry.pause_after(Err(error).context("cannot accept a connection"))).await,
        }
    }
}
