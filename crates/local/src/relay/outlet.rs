//! Carries one port of a node's loopback to wherever this machine can connect, such as another local cluster.
//!
//! That opens no route, and needs neither IP forwarding nor a hole in the other cluster's firewall.

use std::fs::File;
use std::net::{Ipv4Addr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_providers::Outlet;
use tokio::net::TcpListener;

use super::{drop_privileges, relay_streams};
use crate::cgroup::Cgroup;
use crate::{daemon, network};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub cgroup: Cgroup,
    /// The node's network namespace.
    pub network: PathBuf,
    pub outlet: Outlet,
}

pub fn serve(Order { cgroup, network, outlet }: &Order) -> Result<()> {
    cgroup.join()?;
    let bind = || Ok(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, outlet.node_port))?);
    let listener = network::inside(&File::open(network)?, bind);
    let listener = listener.with_context(|| format!("cannot listen on port {} of the node", outlet.node_port))?;
    listener.set_nonblocking(true)?;
    drop_privileges()?;
    crate::runtime()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        daemon::announce_ready(daemon::null()?, &daemon::null()?)?;
        let targets = || (outlet.host.as_str(), outlet.port).to_socket_addrs().into_iter().flatten().collect();
        relay_streams(listener, targets).await;
        Ok(())
    })
}
