//! The pod network: this node's CNI file and firewall table, and the way to every other node's pods.

mod cni;
mod firewall;
pub mod peers;
mod plugin;
mod routes;
mod tunnel;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt};
use rtnetlink::MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link};
use rtnetlink::packet_core::{NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::RouteNetlinkMessage;
use skeg_protocol::agent::{Config, PodNetwork, Tunnel};
use skeg_protocol::paths;
use skeg_spec::Plugin;
use tokio::time::{Instant, sleep};

pub use self::cni::{has_had_pods, leaseholder};
use self::peers::{Node, Peer, Site};
use crate::api::{Api, Mirror};
use crate::netlink::{Address, Netlink};
use crate::nft;
use crate::task::{Retry, Task};

/// How often the table is written even if nothing changed, in case someone flushed the ruleset.
const TABLE_REFRESH: Duration = Duration::from_secs(25);

struct Network {
    addresses: Vec<IpAddr>,
    pods: PodNetwork,
    netlink: Netlink,
    /// The links that routes depend on.
    links: Vec<u32>,
    table: Option<(String, Instant)>,
}

/// Returns once pods can start on this node. The task keeps the routes to the others.
pub async fn start(config: &Config, api: Api) -> Result<Task> {
    plugin::set_rivals_aside(paths::CNI_CONFIG.as_ref(), config.network.plugin)?;
    if config.network.plugin != Plugin::Builtin {
        return plugin::load_modules(config.network.plugin).await.map(|()| Task::spawn(async {}));
    }
    let (connection, _, mut events) =
        rtnetlink::new_multicast_connection(&[Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route])
            .context("cannot follow changes of links and routes")?;
    let (addresses, pods) = (config.addresses.clone(), config.network.clone());
    let mut network = Network { addresses, pods, netlink: Netlink::open()?, links: Vec::new(), table: None };
    network.converge(None).await?;

    Ok(Task::spawn(async move {
        let _connection = Task::spawn(connection);
        let mut nodes = Mirror::<Node>::start(api, "/api/v1/nodes", "");
        let mut retry = Retry::default();
        let mut pause = TABLE_REFRESH;
        loop {
            let disturbance = async {
                while events.next().await.is_some_and(|(event, _)| !network.depends_on(&event)) {}
                // Changes come in bursts.
                sleep(Duration::from_millis(20)).await;
            };
            tokio::select! {
                () = nodes.changed_within(pause) => {}
                () = disturbance => {}
            }
            while let Some(Some(_)) = events.next().now_or_never() {}
            let known = nodes.current();
            let peers: Option<Vec<_>> = known.as_ref().map(|known| known.values().collect());
            pause = retry.pause_after(network.converge(peers.as_deref()).await);
        }
    }))
}

pub async fn clean_up() -> Result<()> {
    let netlink = Netlink::open()?;
    cni::remove()?;
    plugin::restore_rivals(paths::CNI_CONFIG.as_ref())?;
    tunnel::remove(&netlink).await?;
    routes::converge(&netlink, Default::default(), |_| true).await?;
    nft::remove_table(firewall::TABLE).await
}

impl Network {
    /// Until the `peers` are known, whatever an earlier run set up for them stays.
    async fn converge(&mut self, peers: Option<&[&Peer]>) -> Result<()> {
        let primary = self.addresses[0];
        let uplink = self.netlink.link_with(primary).await?;
        let mtu = self.mtu(uplink.mtu)?;
        let device = match self.pods.tunnel {
            Tunnel::None => tunnel::remove(&self.netlink).await.map(|()| None),
            _ => tunnel::set_up(&self.netlink, primary, mtu, &self.pods.node_ranges).await.map(Some),
        }?;
        let mut subnets = self.netlink.addresses().await?;
        subnets.retain(|subnet| self.addresses.contains(&subnet.net.addr()));
        self.links = subnets.iter().map(|subnet| subnet.link).chain(device).collect();

        let site = Site { primary, subnets: &subnets, pods: &self.pods, tunnel: device };
        let paths = site.paths(peers.unwrap_or_default());
        let routing = async {
            let endpoints = match (device, peers) {
                (Some(device), Some(_)) => tunnel::converge(&self.netlink, device, &paths).await,
                _ => Ok(()),
            };
            let wanted = routes::wanted(&self.pods.cluster_ranges, &paths);
            let stale = |route: &routes::Route| peers.is_some() || route.via.is_none();
            endpoints.and(routes::converge(&self.netlink, wanted, stale).await)
        };
        let script = firewall::script(&self.pods, peers);
        let (routing, table, file) =
            tokio::join!(routing, write_table(&mut self.table, script), cni::write(&self.pods.node_ranges, mtu));
        table.and(file).and(routing)
    }

    fn mtu(&self, link_mtu: u32) -> Result<u32> {
        let header = if self.pods.tunnel == Tunnel::None { 0 } else { tunnel::header_size(self.addresses[0]) };
        let mtu = self.pods.mtu.unwrap_or(link_mtu.min(u16::MAX.into()).saturating_sub(header));
        let ipv6 = self.pods.node_ranges.iter().any(|range| range.addr().is_ipv6());
        ensure!(!ipv6 || mtu >= 1280, "pods would have an MTU of {mtu}, and IPv6 needs 1280");
        Ok(mtu)
    }

    /// Pods come and go, and the virtual IP is renewed, without any effect on routes.
    fn depends_on(&self, event: &NetlinkMessage<RouteNetlinkMessage>) -> bool {
        use RouteNetlinkMessage::{DelAddress, DelLink, DelRoute, NewAddress, NewLink};
        match &event.payload {
            NetlinkPayload::InnerMessage(NewLink(link) | DelLink(link)) => self.links.contains(&link.header.index),
            NetlinkPayload::InnerMessage(NewAddress(address) | DelAddress(address)) => {
                Address::of(address).is_some_and(|address| self.addresses.contains(&address.net.addr()))
            }
            NetlinkPayload::InnerMessage(DelRoute(route)) => route.header.protocol == routes::PROTOCOL,
            NetlinkPayload::Overrun(_) => true,
            _ => false,
        }
    }
}

async fn write_table(written: &mut Option<(String, Instant)>, script: String) -> Result<()> {
    if written.as_ref().is_none_or(|(last, when)| *last != script || when.elapsed() >= TABLE_REFRESH) {
        nft::run(firewall::TABLE, &script).await?;
        *written = Some((script, Instant::now()));
    }
    Ok(())
}
