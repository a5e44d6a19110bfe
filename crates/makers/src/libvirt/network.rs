//! The nodes' network. Every address is fixed in the machine itself, so none depends on a lease.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use quick_xml::escape::escape;
use serde::Deserialize;
use skeg_spec::{AddressRange, Family};

use super::Libvirt;
use super::domain::NAMESPACE;
use super::virsh::NETWORK;
use crate::Order;
use crate::links::{self, Fixed};

/// What libvirt says of a range to which its host already has a route.
const IN_USE: &str = "already in use by interface";
/// In place of a machine's name, which has no blank.
const VIRTUAL_IP: &str = "the virtual IP";

#[derive(Deserialize)]
pub struct Network {
    pub uuid: String,
    bridge: Option<Bridge>,
    #[serde(default)]
    pub ip: Vec<Ip>,
}

#[derive(Deserialize)]
struct Bridge {
    #[serde(rename = "@zone")]
    zone: Option<String>,
}

#[derive(Deserialize)]
pub struct Ip {
    /// The host's own.
    #[serde(rename = "@address")]
    pub address: IpAddr,
    #[serde(rename = "@prefix")]
    prefix: Option<u8>,
    #[serde(rename = "@netmask")]
    netmask: Option<IpAddr>,
    pub dhcp: Option<Dhcp>,
}

#[derive(Deserialize)]
pub struct Dhcp {
    #[serde(default)]
    pub host: Vec<Reservation>,
}

#[derive(Deserialize)]
pub struct Reservation {
    #[serde(rename = "@name", default)]
    pub name: String,
    #[serde(rename = "@ip")]
    pub ip: Option<IpAddr>,
}

impl Ip {
    pub fn subnet(&self) -> IpNet {
        // With neither, libvirt goes by the old classes.
        let classful = match self.address {
            IpAddr::V4(address) if address.octets()[0] < 128 => 8,
            IpAddr::V4(address) if address.octets()[0] < 192 => 16,
            IpAddr::V4(_) => 24,
            IpAddr::V6(_) => 64,
        };
        let masked = self.netmask.and_then(|mask| ipnet::ip_mask_to_prefix(mask).ok());
        IpNet::new(self.address, self.prefix.or(masked).unwrap_or(classful)).unwrap_or(self.address.into()).trunc()
    }
}

/// What a machine's first link is plugged into.
pub struct Attachment {
    pub kind: &'static str,
    pub name: String,
}

fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

impl Libvirt {
    pub(super) fn own_network(&self) -> Option<String> {
        self.settings.has_own_network().then(|| self.uuid("its network"))
    }

    pub(super) fn attachment(&self) -> Attachment {
        match &self.settings.bridge {
            Some(bridge) => Attachment { kind: "bridge", name: bridge.clone() },
            None => Attachment { kind: "network", name: self.settings.network.clone().unwrap_or(self.own_name()) },
        }
    }

    pub(super) async fn network(&self, name: &str) -> Result<Network> {
        self.virsh.read(&["net-dumpxml", &format!("--network={name}")]).await
    }

    /// What the addresses are taken from, in order, unless they are reserved one by one.
    async fn ranges(&self) -> Result<Option<Vec<AddressRange>>> {
        Ok(match self.own_network() {
            Some(uuid) => Some(
                self.network(&uuid)
                    .await?
                    .ip
                    .iter()
                    .filter_map(|ip| AddressRange::behind_gateway(ip.subnet()))
                    .collect(),
            ),
            None => Some(self.settings.addresses.clone()).filter(|ranges| !ranges.is_empty()),
        })
    }

    pub(super) async fn addresses(&self, order: &Order) -> Result<Vec<Fixed>> {
        let spec = &self.client.spec;
        let Some(ranges) = self.ranges().await? else {
            let mut reserved = Vec::new();
            for family in spec.network.families() {
                reserved.push(self.reserve(&order.name, family, None).await?);
            }
            return Ok(reserved);
        };
        links::for_slot(spec, &ranges, order.slot)
    }

    /// A file with an endpoint of its own gets none unasked, since kubeconfigs would name it instead.
    pub(super) async fn virtual_ip(&self) -> Result<Option<IpAddr>> {
        let spec = &self.client.spec;
        let given = spec.control_plane.virtual_ip;
        if given.is_none() && (spec.is_hosted() || spec.control_plane.endpoint.is_some()) {
            return self.unreserve(Some(VIRTUAL_IP)).await.map(|()| None);
        }
        Ok(match self.ranges().await? {
            Some(ranges) => given.or(ranges.iter().map(|range| range.first).find(|first| !links::rank(spec, *first))),
            None => Some(self.reserve(VIRTUAL_IP, spec.network.families()[0], given).await?.address.addr()),
        })
    }

    pub(super) async fn prepare_network(&self) -> Result<()> {
        let Some(uuid) = self.own_network() else { return Ok(()) };
        let networks: Vec<Network> = self.virsh.describe(NETWORK, &self.virsh.all(NETWORK).await?).await?;
        let (own, others): (Vec<_>, Vec<_>) = networks.iter().partition(|network| network.uuid == uuid);
        let mut subnets: Vec<_> = own.iter().flat_map(|network| &network.ip).map(Ip::subnet).collect();
        if self.virsh.is_active(NETWORK, &uuid).await? {
            if own.first().and_then(|network| network.bridge.as_ref()?.zone.clone()) != self.settings.firewall_zone {
                self.define_network(&uuid, &subnets).await?;
                (self.client.notify)("the network changes its firewall zone when it next starts".into());
            }
            return self.virsh.start(NETWORK, &uuid).await;
        }
        // Machines that outlive their network still have their addresses.
        let held = self.marks().await?.first().map(|(_, mark)| links::parse(&mark.addresses));
        if let Some(addresses) = &held {
            subnets = addresses.iter().map(IpNet::trunc).collect();
        }
        let ranges = &self.client.spec.network;
        let mut taken = [ranges.pod_ranges(), ranges.service_ranges()].concat();
        taken.extend(others.iter().flat_map(|network| &network.ip).map(Ip::subnet));
        let may_move = held.is_none() && !self.settings.subnets.iter().any(|subnet| subnet.addr().is_ipv4());
        loop {
            if subnets.is_empty() {
                subnets = self.choose_subnets(&taken)?;
            }
            self.define_network(&uuid, &subnets).await?;
            let chosen = subnets.iter().find(|subnet| may_move && subnet.addr().is_ipv4()).copied();
            match (self.virsh.start(NETWORK, &uuid).await, chosen) {
                (Err(error), Some(subnet)) if error.to_string().contains(IN_USE) => taken.push(subnet),
                (outcome, _) => return outcome,
            }
            subnets.clear();
        }
    }

    /// The search begins at a place that follows from the ID, so that clusters made at once rarely meet.
    fn choose_subnets(&self, taken: &[IpNet]) -> Result<Vec<IpNet>> {
        let (mut subnets, chance) = (self.settings.subnets.clone(), u64::from_str_radix(&self.tag[..10], 16)?);
        for family in self.client.spec.network.families() {
            let candidate = |step: u64| match family {
                Family::IPv4 => {
                    IpNet::new_assert(Ipv4Addr::new(192, 168, 128 + ((chance + step) % 127) as u8, 0).into(), 24)
                }
                Family::IPv6 => IpNet::new_assert(
                    Ipv6Addr::from_bits(u128::from(0xfd << 56 | chance << 16 | step) << 64).into(),
                    64,
                ),
            };
            if !subnets.iter().any(|subnet| Family::of(subnet.addr()) == family) {
                let free = (0..127).map(candidate).find(|subnet| !taken.iter().any(|other| overlap(subnet, other)));
                subnets.push(free.context("no range is free for the cluster's network; set `subnets`")?);
            }
        }
        Ok(subnets)
    }

    /// It has no DHCP, so no lease can take an address.
    async fn define_network(&self, uuid: &str, subnets: &[IpNet]) -> Result<()> {
        let mut ips = String::new();
        for subnet in subnets {
            let Some(AddressRange { gateway: Some(gateway), .. }) = AddressRange::behind_gateway(*subnet) else {
                bail!("{subnet} is too small for a network");
            };
            let family = if gateway.is_ipv4() { "ipv4" } else { "ipv6" };
            ips += &format!("<ip family='{family}' address='{gateway}' prefix='{}'/>", subnet.prefix_len());
        }
        let zone =
            self.settings.firewall_zone.as_ref().map(|zone| format!(" zone='{}'", escape(zone))).unwrap_or_default();
        let nat = if subnets.iter().any(|subnet| subnet.addr().is_ipv6()) { "<nat ipv6='yes'/>" } else { "" };
        let name = self.own_name();
        let (name, cluster, tag) = (escape(&name), escape(&self.client.id), &self.tag);
        let xml = format!(
            "<network><name>{name}</name><uuid>{uuid}</uuid>\
             <metadata><skeg:skeg-network xmlns:skeg='{NAMESPACE}' cluster='{cluster}'/></metadata>\
             <forward mode='nat'>{nat}</forward><bridge name='virbr-{tag:.8}' stp='off'{zone}/>{ips}</network>"
        );
        self.virsh.run_with(&["net-define"], xml).await
    }

    /// Whether a machine's further link gets an address there.
    pub(super) async fn has_dhcp(&self, name: &str) -> Result<bool> {
        let Network { uuid, ip, .. } = self.network(name).await?;
        let is_active = self.virsh.is_active(NETWORK, &uuid).await?;
        ensure!(is_active, "the network `{name}` is not active; start it with `virsh net-start`");
        Ok(ip.iter().any(|ip| ip.address.is_ipv4() && ip.dhcp.is_some()))
    }

    pub(super) async fn release_network(&self) -> Result<()> {
        self.unreserve(None).await?;
        if let Some(uuid) = self.own_network()
            && self.virsh.has(NETWORK, &uuid).await?
        {
            self.virsh.halt(NETWORK, &uuid).await?;
            self.virsh.on(NETWORK, "undefine", &[&uuid]).await?;
        }
        Ok(())
    }

    /// The addresses that are reserved for the cluster, and whether each is the virtual IP.
    pub(super) async fn reserved(&self) -> Result<Vec<(IpAddr, bool)>> {
        let describe = |(_, host): (usize, Reservation)| Some((host.ip?, host.name == self.holder(Some(VIRTUAL_IP))));
        Ok(self.reservations(None).await?.into_iter().filter_map(describe).collect())
    }
}
