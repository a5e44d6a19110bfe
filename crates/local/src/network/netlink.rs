//! Links, addresses and routes, as blocking calls.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::{Error, Handle, LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};
use rustix::io::Errno;
use tokio::runtime::Runtime;

/// Worse than the default of either family, so that a route which the user adds wins.
const METRIC: u32 = 4096;
const LOCAL_TABLE: u32 = 255;

pub enum Target {
    Gateway(IpAddr),
    /// Every address is this namespace's own, on the link with this index.
    Local(u32),
    Unreachable,
}

/// Belongs to the network namespace of the thread that opened it.
pub struct Netlink {
    handle: Handle,
    runtime: Runtime,
}

impl Netlink {
    pub fn open() -> Result<Self> {
        let runtime = crate::runtime()?;
        let (connection, handle, _) = runtime.block_on(async { rtnetlink::new_connection() })?;
        runtime.spawn(connection);
        Ok(Self { handle, runtime })
    }

    fn find(&self, name: &str) -> Result<Option<u32>> {
        let mut links = std::pin::pin!(self.handle.link().get().match_name(name).execute());
        Ok(unless_absent(self.runtime.block_on(links.try_next()))?.flatten().map(|link| link.header.index))
    }

    fn index(&self, name: &str) -> Result<u32> {
        self.find(name)?.with_context(|| format!("there is no link {name}"))
    }

    pub fn add_bridge(&self, name: &str, hardware_address: Vec<u8>) -> Result<()> {
        // With snooping, IPv6 neighbours stay unheard until they have announced their groups.
        let bridge = LinkBridge::new(name).address(hardware_address).mcast_snooping(false).build();
        self.runtime.block_on(self.handle.link().add(bridge).execute()).context("cannot make a bridge")
    }

    /// Adds a port to the bridge. Its other end is `peer` in `namespace`.
    pub fn add_port(&self, bridge: &str, port: &str, peer: &str, address: Vec<u8>, namespace: &File) -> Result<()> {
        let far_end = LinkUnspec::new_with_name(peer).address(address).setns_by_fd(namespace.as_raw_fd()).build();
        let pair = LinkVeth::new(port, peer).set_info_data(InfoData::Veth(InfoVeth::Peer(far_end)));
        let request = self.handle.link().add(pair.controller(self.index(bridge)?).up().build());
        self.runtime.block_on(request.execute()).context("cannot make a veth pair")
    }

    /// Gives a link its addresses, brings it up and returns its index.
    pub fn configure(&self, name: &str, addresses: &[IpNet]) -> Result<u32> {
        let index = self.index(name)?;
        for address in addresses {
            let mut request = self.handle.address().add(index, address.addr(), address.prefix_len());
            request.message_mut().header.flags.set(AddressHeaderFlags::Nodad, address.addr().is_ipv6());
            self.runtime.block_on(request.execute()).with_context(|| format!("cannot give {name} {address}"))?;
        }
        let request = self.handle.link().set(LinkUnspec::new_with_index(index).up().build());
        self.runtime.block_on(request.execute()).with_context(|| format!("cannot bring {name} up"))?;
        // Asking for a link makes the kernel act on its new carrier now, not up to a second later.
        self.index(name)
    }

    pub fn add_route(&self, destination: IpNet, target: Target) -> Result<()> {
        let route = RouteMessageBuilder::<IpAddr>::new().priority(METRIC);
        let route = route.destination_prefix(destination.network(), destination.prefix_len())?;
        let route = match target {
            Target::Gateway(gateway) => route.gateway(gateway)?,
            Target::Local(link) => {
                route.kind(RouteType::Local).scope(RouteScope::Host).table_id(LOCAL_TABLE).output_interface(link)
            }
            Target::Unreachable => route.kind(RouteType::Unreachable),
        };
        let request = self.handle.route().add(route.build());
        self.runtime.block_on(request.execute()).with_context(|| format!("cannot add a route to {destination}"))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let Some(index) = self.find(name)? else { return Ok(()) };
        let removed = unless_absent(self.runtime.block_on(self.handle.link().del(index).execute()));
        removed.map(drop).with_context(|| format!("cannot remove the link {name}"))
    }
}

fn unless_absent<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NetlinkError(error)) if -error.raw_code() == Errno::NODEV.raw_os_error() => Ok(None),
        outcome => outcome.map(Some),
    }
}
