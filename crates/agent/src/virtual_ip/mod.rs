//! The address that one control plane at a time holds for the cluster.

mod election;
mod member;
mod packet;
mod wire;

use std::net::IpAddr;
use std::rc::Rc;

use anyhow::{Context, Result};
use skeg_protocol::agent::Config;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::member::Member;
use crate::balancer::Connections;

#[derive(Clone, PartialEq)]
pub struct Membership {
    pub address: IpAddr,
    router_id: u8,
    own: IpAddr,
    peers: Vec<IpAddr>,
}

impl Membership {
    pub fn of(config: &Config) -> Option<Self> {
        let shared = config.virtual_ip.as_ref()?;
        let own = config.addresses[0];
        let peers = shared.peers.iter().copied().filter(|peer| *peer != own).collect();
        let hash = config.cluster_id.bytes().fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 255);
        Some(Self { address: shared.address, router_id: hash as u8 + 1, own, peers })
    }
}

/// A member that is taking part in the election.
pub struct VirtualIp {
    pub membership: Membership,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Member>,
}

impl VirtualIp {
    /// A member that was `holding` the address, or has no peer, has it when this returns.
    pub async fn start(membership: Membership, holding: bool, connections: Rc<Connections>) -> Result<Self> {
        let member = Member::join(membership.clone(), holding, connections).await;
        let member = member.with_context(|| format!("cannot serve the virtual IP {}", membership.address))?;
        let (stop, stopped) = oneshot::channel();
        Ok(Self { membership, stop, task: tokio::task::spawn_local(member.run(stopped)) })
    }

    /// Stops between two steps, and leaves the address where it is.
    pub async fn stop(self) -> Result<Member> {
        drop(self.stop);
        Ok(self.task.await?)
    }
}
