//! Publishes one port of a node on the host.
//!
//! A real socket works on loopback in both families, needs no firewall rule, and shows when a port is taken.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_spec::{PortMapping, Protocol};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::mpsc;

use super::{LARGEST_DATAGRAM, datagrams_to, drop_privileges, relay_streams};
use crate::cgroup::Cgroup;
use crate::daemon;

/// Datagrams of further clients are dropped.
const MOST_CLIENTS: usize = 1024;
const QUEUED_DATAGRAMS: usize = 64;
const FORGET_CLIENT_AFTER: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub cgroup: Cgroup,
    pub port: PortMapping,
    pub node: SocketAddr,
}

pub fn serve(Order { cgroup, port, node }: &Order) -> Result<()> {
    cgroup.join()?;
    let address = SocketAddr::new(port.listen_address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.host_port);
    let ready = || drop_privileges().and_then(|()| daemon::announce_ready(daemon::null()?, &daemon::null()?)).map(drop);
    crate::runtime()?.block_on(async {
        match port.protocol {
            Protocol::Tcp => {
                let listener = TcpListener::bind(address).await.with_context(|| refusal("TCP", address))?;
                ready()?;
                relay_streams(listener, || vec![*node]).await;
            }
            Protocol::Udp => {
                let socket = UdpSocket::bind(address).await.with_context(|| refusal("UDP", address))?;
                ready()?;
                relay_datagrams(Arc::new(socket), *node).await;
            }
        }
        Ok(())
    })
}

fn refusal(protocol: &str, address: SocketAddr) -> String {
    format!("cannot publish {protocol} port {address} on this machine")
}

async fn relay_datagrams(socket: Arc<UdpSocket>, node: SocketAddr) {
    let mut clients: HashMap<SocketAddr, mpsc::Sender<Vec<u8>>> = HashMap::new();
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        if clients.get(&client).is_none_or(mpsc::Sender::is_closed) {
            clients.retain(|_, queue| !queue.is_closed());
            if clients.len() >= MOST_CLIENTS {
                continue;
            }
            let (queue, queued) = mpsc::channel(QUEUED_DATAGRAMS);
            clients.insert(client, queue);
            tokio::spawn(converse(socket.clone(), client, queued, node));
        }
        _ = clients[&client].try_send(buffer[..length].to_vec());
    }
}

/// Each client gets a socket of its own towards the node, by which answers find their way back.
async fn converse(
    socket: Arc<UdpSocket>,
    client: SocketAddr,
    mut queued: mpsc::Receiver<Vec<u8>>,
    node: SocketAddr,
) -> std::io::Result<()> {
    let to_node = datagrams_to(node).await?;
    let mut answer = Vec::with_capacity(LARGEST_DATAGRAM);
    loop {
        answer.clear();
        tokio::select! {
            Some(datagram) = queued.recv() => to_node.send(&datagram).await?,
            received = to_node.recv_buf(&mut answer) => socket.send_to(&answer[..received?], client).await?,
            () = tokio::time::sleep(FORGET_CLIENT_AFTER) => return Ok(()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_udp_client_gets_its_own_answers() {
        let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (node, published) = (bind().await, bind().await);
        let address = published.local_addr().unwrap();
        tokio::spawn(relay_datagrams(Arc::new(published), node.local_addr().unwrap()));
        let clients = [(bind().await, b"one"), (bind().await, b"two")];
        let exchange = async {
            let mut buffer = [0; 3];
            for (client, text) in &clients {
                client.send_to(*text, address).await.unwrap();
            }
            for _ in &clients {
                let (_, sender) = node.recv_from(&mut buffer).await.unwrap();
                node.send_to(&buffer, sender).await.unwrap();
            }
            for (client, text) in &clients {
                client.recv(&mut buffer).await.unwrap();
                assert_eq!(&buffer, *text);
            }
        };
        tokio::time::timeout(Duration::from_secs(60), exchange).await.unwrap();
    }
}
