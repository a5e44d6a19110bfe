//! Answers nodes' DNS queries from the host's own servers, as the host would reach them at that moment.
//!
//! So it does not matter whether those are on loopback, are of another family, or change with the Wi-Fi.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;

use super::{LARGEST_DATAGRAM, datagrams_to, drop_privileges, relay_streams};
use crate::cgroup::Cgroup;
use crate::files::{self, Access, Lock};
use crate::{daemon, network};

/// The relay keeps the edge's namespace as its standard input, where later runs find it.
pub const EDGE_ENTRY: &str = "fd/0";
const PORT: u16 = 53;
const MOST_QUERIES: usize = 256;
const ANSWER_DEADLINE: Duration = Duration::from_secs(2);
const HEADER_LENGTH: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub cgroup: Cgroup,
    pub edge: PathBuf,
    /// In the edge's namespace.
    pub address: IpAddr,
    /// Held for as long as the relay runs.
    pub lock: PathBuf,
}

pub fn serve(order: &Order) -> Result<()> {
    order.cgroup.make()?;
    order.cgroup.join()?;
    let _lock = Lock::take(&order.lock, Access::Exclusive)?;
    let (edge, address) = (File::open(&order.edge)?, (order.address, PORT));
    let bind = || Ok((std::net::UdpSocket::bind(address)?, std::net::TcpListener::bind(address)?));
    let (datagrams, streams) = network::inside(&edge, bind)?;
    datagrams.set_nonblocking(true)?;
    streams.set_nonblocking(true)?;
    drop_privileges()?;
    crate::runtime()?.block_on(async {
        let (datagrams, streams) = (UdpSocket::from_std(datagrams)?, TcpListener::from_std(streams)?);
        daemon::announce_ready(edge, &daemon::null()?)?;
        tokio::join!(answer_queries(Arc::new(datagrams)), relay_streams(streams, host_servers));
        Ok(())
    })
}

fn host_servers() -> Vec<SocketAddr> {
    servers_in(&files::read("/etc/resolv.conf").unwrap_or_default())
}

/// With no server named, the C library asks loopback.
fn servers_in(resolv_conf: &str) -> Vec<SocketAddr> {
    let server = |line: &str| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        // Only the C library reads the `%link` of a link-local address, but it must not be handed a name.
        address.split('%').next()?.parse::<IpAddr>().ok()?;
        (address, PORT).to_socket_addrs().ok()?.next()
    };
    let servers: Vec<_> = resolv_conf.lines().filter_map(server).collect();
    if servers.is_empty() { vec![(Ipv4Addr::LOCALHOST, PORT).into()] } else { servers }
}

async fn answer_queries(socket: Arc<UdpSocket>) {
    let room = Arc::new(Semaphore::new(MOST_QUERIES));
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((length @ HEADER_LENGTH.., client)) = socket.recv_from(&mut buffer).await else { continue };
        let (socket, query) = (socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            _ = socket.send_to(&answer(query, host_servers()).await, client).await;
            drop(place);
        });
    }
}

/// When no server answers, says so rather than leaving the client to time out.
async fn answer(mut query: Vec<u8>, servers: Vec<SocketAddr>) -> Vec<u8> {
    for server in servers {
        if let Ok(Ok(answer)) = tokio::time::timeout(ANSWER_DEADLINE, ask(server, &query)).await {
            return answer;
        }
    }
    let (is_answer, can_recurse, server_failure) = (0x80, 0x80, 2);
    query[2] |= is_answer;
    query[3] = can_recurse | server_failure;
    query
}

async fn ask(server: SocketAddr, query: &[u8]) -> std::io::Result<Vec<u8>> {
    let socket = datagrams_to(server).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(LARGEST_DATAGRAM);
    socket.recv_buf(&mut answer).await?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x01\x00\x01";

    #[test]
    fn only_addresses_count_as_servers_and_loopback_is_the_default() {
        let listed = |text| servers_in(text).iter().map(ToString::to_string).collect::<Vec<_>>();
        let text =
            "#nameserver 192.0.2.1\nnameserver\t127.0.0.53 # stub\nnameserver dns.invalid\nnameserver fe80::1%lo";
        assert_eq!(listed(text), ["127.0.0.53:53", "[fe80::1%1]:53"]);
        assert_eq!(listed("search example.com"), ["127.0.0.1:53"]);
    }

    #[tokio::test]
    async fn a_silent_server_is_passed_over_and_none_at_all_is_a_server_failure() {
        let bind = || UdpSocket::bind("127.0.0.1:0");
        let (silent, working) = (bind().await.unwrap(), bind().await.unwrap());
        let servers = vec![silent.local_addr().unwrap(), working.local_addr().unwrap()];
        tokio::spawn(async move {
            let (_, client) = working.recv_from(&mut [0; 512]).await.unwrap();
            working.send_to(b"an answer", client).await.unwrap();
        });
        assert_eq!(answer(QUERY.into(), servers).await, b"an answer");
        assert_eq!(answer(QUERY.into(), Vec::new()).await[..4], *b"\x12\x34\x81\x82");
    }
}
