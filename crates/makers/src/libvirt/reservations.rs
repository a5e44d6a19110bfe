//! Addresses on a network of the user's, which its DHCP server is told to keep. Each entry's name holds the cluster's ID.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use skeg_protocol::sha256;
use skeg_spec::Family;

use super::Libvirt;
use super::network::Reservation;
use super::virsh::NETWORK;
use crate::links::{self, Fixed};

/// What libvirt says when another cluster has just taken the address.
const TAKEN: &str = "there is an existing dhcp host entry";
const MOST_TRIES: usize = 50;

impl Libvirt {
    /// The entry's name for a machine, or how all of the cluster's begin.
    pub(super) fn holder(&self, machine: Option<&str>) -> String {
        format!("skeg-{}-{:.16}", self.client.id, machine.map(sha256).unwrap_or_default())
    }

    fn reserving_in(&self) -> Option<&str> {
        self.settings.network.as_deref().filter(|_| self.settings.addresses.is_empty())
    }

    /// Each with the index of its range.
    pub(super) async fn reservations(&self, machine: Option<&str>) -> Result<Vec<(usize, Reservation)>> {
        let Some(name) = self.reserving_in() else { return Ok(Vec::new()) };
        let network = match self.network(name).await {
            Err(error) if error.to_string().contains("Network not found") => return Ok(Vec::new()),
            outcome => outcome?,
        };
        let ranges = network.ip.into_iter().enumerate().filter_map(|(index, ip)| Some((index, ip.dhcp?.host)));
        let all = ranges.flat_map(|(index, hosts)| hosts.into_iter().map(move |host| (index, host)));
        Ok(all.filter(|(_, host)| host.name.starts_with(&self.holder(machine))).collect())
    }

    async fn update(&self, verb: &str, index: usize, holder: &str, address: IpAddr) -> Result<()> {
        let name = self.reserving_in().context("no network is named")?;
        let (network, parent) = (format!("--network={name}"), format!("--parent-index={index}"));
        let entry = format!("<host name='{}' ip='{address}'/>", quick_xml::escape::escape(holder));
        let mut words = vec![&*network, verb, "ip-dhcp-host", &entry, &parent, "--config"];
        if self.virsh.is_active(NETWORK, &self.network(name).await?.uuid).await? {
            words.push("--live");
        }
        self.virsh.on(NETWORK, "update", &words).await.map(drop)
    }

    /// Takes the highest address that is neither reserved nor leased, unless one is `wanted`.
    pub(super) async fn reserve(&self, machine: &str, family: Family, wanted: Option<IpAddr>) -> Result<Fixed> {
        let _alone = self.reserving.lock().await;
        let mut outcome = self.try_reserving(machine, family, wanted).await;
        for _ in 0..MOST_TRIES {
            if !outcome.as_ref().is_err_and(|error| error.to_string().contains(TAKEN)) {
                break;
            }
            outcome = self.try_reserving(machine, family, wanted).await;
        }
        outcome
    }

    async fn try_reserving(&self, machine: &str, family: Family, wanted: Option<IpAddr>) -> Result<Fixed> {
        let (name, holder) = (self.reserving_in().context("no network is named")?, self.holder(Some(machine)));
        let network = self.network(name).await?;
        let mut ranges = network.ip.iter().enumerate().filter(|(_, ip)| Family::of(ip.address) == family);
        let (index, ip, hosts) =
            ranges.find_map(|(index, ip)| Some((index, ip, &ip.dhcp.as_ref()?.host))).with_context(|| {
                format!(
                    "libvirt serves no DHCP for {family:?} on the network `{name}`; set `addresses` to a free range"
                )
            })?;
        let fixed = |address| Fixed::new(address, ip.subnet(), Some(ip.address));
        let held = hosts.iter().find(|host| host.name == holder).and_then(|host| host.ip);
        if let Some(address) = held.filter(|held| wanted.is_none_or(|wanted| wanted == *held)) {
            return Ok(fixed(address));
        }
        let leases = self.virsh.on(NETWORK, "dhcp-leases", &[&network.uuid]).await?;
        let leased = leases.split_whitespace().flat_map(links::parse).map(|lease| lease.addr());
        let ends = [ip.address, ip.subnet().network(), ip.subnet().broadcast()];
        let taken: Vec<_> = hosts.iter().filter_map(|host| host.ip).chain(leased).chain(ends).collect();
        let is_free = |address: &IpAddr| ip.subnet().contains(address) && !taken.contains(address);
        // The very top of an IPv6 subnet is for anycast.
        let mut from_the_top = ip.subnet().hosts().rev().skip(if family == Family::IPv6 { 256 } else { 0 });
        let address = wanted.or_else(|| from_the_top.find(is_free));
        let address = address.with_context(|| format!("the network `{name}` has no free address"))?;
        ensure!(is_free(&address), "{address} is not a free address of the network `{name}`");
        if let Some(old) = held {
            self.update("delete", index, &holder, old).await?;
        }
        self.update("add-last", index, &holder, address).await.map(|()| fixed(address))
    }

    /// Those of one machine, or all.
    pub(super) async fn unreserve(&self, machine: Option<&str>) -> Result<()> {
        for (index, Reservation { name, ip }) in self.reservations(machine).await? {
            self.update("delete", index, &name, ip.context("an entry has lost its address")?).await?;
        }
        Ok(())
    }
}
