//! Small daemons that carry traffic between the host and the cluster.

pub mod dns;
pub mod outlet;
pub mod port;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Gid, Resource, Rlimit, Uid};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::cgroup::Cgroup;

const LARGEST_DATAGRAM: usize = 65_535;
/// Further connections wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 4096;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const NOBODY: u32 = 65_534;

/// Where the relays of the cluster in `cluster` run.
pub fn cgroup(cluster: &Cgroup) -> Cgroup {
    cluster.child("relays")
}

/// Once its sockets are bound, a relay needs no privilege. Threads that exist already keep theirs.
fn drop_privileges() -> Result<()> {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_gid(Gid::from_raw(NOBODY))?;
    rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).context("cannot give up root")
}

/// Joins each connection to the first of `targets` that takes it.
async fn relay_streams(listener: TcpListener, targets: impl Fn() -> Vec<SocketAddr>) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        let targets = targets();
        tokio::spawn(async move {
            _ = relay_stream(client, targets).await;
            drop(place);
        });
    }
}

async fn relay_stream(mut client: TcpStream, targets: Vec<SocketAddr>) -> io::Result<()> {
    for target in targets {
        if let Ok(Ok(mut server)) = tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect(target)).await {
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    Ok(())
}

/// A socket that speaks only with `target`.
async fn datagrams_to(target: SocketAddr) -> io::Result<UdpSocket> {
    let any = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(target).await?;
    Ok(socket)
}
