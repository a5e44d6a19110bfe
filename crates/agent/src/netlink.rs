//! Links and addresses, through the kernel's routing socket.

use std::net::IpAddr;
use std::ops::Deref;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::Handle;
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage, CacheInfo};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};

use crate::task::Task;

/// The kernel runs one listing at a time on a socket, so each task opens its own.
pub struct Netlink {
    handle: Handle,
    _connection: Task,
}

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub up: bool,
    pub mtu: u32,
    pub mac: Option<[u8; 6]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub link: u32,
    /// The address itself, with the length of its subnet.
    pub net: IpNet,
}

impl Deref for Netlink {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Netlink {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        Ok(Self { handle, _connection: Task::spawn(connection) })
    }

    pub async fn addresses(&self) -> Result<Vec<Address>> {
        Ok(self.address_messages().await?.iter().filter_map(Address::of).collect())
    }

    async fn address_messages(&self) -> Result<Vec<AddressMessage>> {
        self.address().get().execute().try_collect().await.context("cannot list addresses")
    }

    pub async fn link_with(&self, address: IpAddr) -> Result<Link> {
        let addresses = self.addresses().await?;
        let found = addresses.iter().find(|candidate| candidate.net.addr() == address);
        let missing = || format!("no link has the node's address {address}");
        let link = self.link().get().match_index(found.with_context(missing)?.link).execute().try_next().await?;
        link.map(Link::from).with_context(missing)
    }

    pub async fn link_named(&self, name: &str) -> Result<Option<Link>> {
        let found = self.link().get().match_name(name).execute().try_next().await;
        Ok(unless_gone(found).with_context(|| format!("cannot look up the link {name}"))?.map(Link::from))
    }

    /// Adds an address with no subnet, usable at once. With a lease, the kernel removes it after that many seconds.
    pub async fn put_address(&self, link: u32, address: IpAddr, lease: Option<u32>) -> Result<()> {
        let mut request = self.address().add(link, address, IpNet::from(address).prefix_len()).replace();
        let attributes = &mut request.message_mut().attributes;
        attributes.push(AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute));
        if let Some(seconds) = lease {
            // Its preferred lifetime is zero, which keeps it from being chosen as a source.
            let mut lifetimes = CacheInfo::default();
            lifetimes.ifa_valid = seconds;
            attributes.push(AddressAttribute::CacheInfo(lifetimes));
        }
        request.execute().await.with_context(|| format!("cannot add the address {address}"))
    }

    /// Leaves a permanent address alone: someone else put it there.
    pub async fn remove_leased_address(&self, address: IpAddr) -> Result<()> {
        for message in self.address_messages().await? {
            let leased = !message.header.flags.contains(AddressHeaderFlags::Permanent);
            if leased && Address::of(&message).is_some_and(|found| found.net == address.into()) {
                let removed = self.address().del(message).execute().await;
                unless_gone(removed).with_context(|| format!("cannot remove the address {address}"))?;
            }
        }
        Ok(())
    }
}

impl Address {
    pub fn of(message: &AddressMessage) -> Option<Self> {
        let mut found = None;
        for attribute in &message.attributes {
            match attribute {
                AddressAttribute::Local(address) => found = Some(*address),
                // On a point-to-point link this is the other end, and `Local` is given too.
                AddressAttribute::Address(address) => found = found.or(Some(*address)),
                _ => {}
            }
        }
        Some(Self { link: message.header.index, net: IpNet::new(found?, message.header.prefix_len).ok()? })
    }
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let up = message.header.flags.contains(LinkFlags::Up);
        let mut link = Self { index: message.header.index, up, ..Self::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Address(mac) => link.mac = mac.try_into().ok(),
                _ => {}
            }
        }
        link
    }
}

/// Takes the kernel's ways of saying "no such thing" for an empty answer.
pub fn unless_gone<T: Default>(outcome: Result<T, rtnetlink::Error>) -> Result<T, rtnetlink::Error> {
    const GONE: [i32; 4] = [libc::ENODEV, libc::ENOENT, libc::ESRCH, libc::EADDRNOTAVAIL];
    match outcome {
        Err(rtnetlink::Error::NetlinkError(error)) if GONE.contains(&error.raw_code().abs()) => Ok(T::default()),
        outcome => outcome,
    }
}
