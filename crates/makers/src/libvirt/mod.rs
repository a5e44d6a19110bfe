//! Machines of a libvirt host.
//!
//! A domain, network or pool is the cluster's if its UUID follows from the cluster's ID. libvirt lets nobody take a name
//! that another UUID has, and a clone, which keeps the metadata, gets a new one.

mod domain;
mod network;
mod reservations;
mod seed;
mod storage;
mod virsh;

use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use serde_json::json;
use skeg_protocol::sha256;
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;

use crate::links::{self, Addressing};
use crate::retry::until;
use crate::{Client, Found, Front, Holding, Maker, Order, WayIn, images};
use domain::{Capabilities, Domain, Mark};
use virsh::{DOMAIN, NETWORK, POOL, Virsh};

/// How long a guest has to shut down before its power is cut.
const GRACE: Duration = Duration::from_secs(120);
/// Above that of a fixed default route, under every network manager.
const EXTRA_METRIC: u32 = 2000;

pub struct Libvirt {
    client: Client,
    settings: skeg_spec::Libvirt,
    virsh: Virsh,
    /// Hexadecimal digits that follow from the cluster's ID.
    tag: String,
    uploading: Mutex<()>,
    pruning: RwLock<()>,
    reserving: Mutex<()>,
    starting: Mutex<()>,
    told_of_emulation: Once,
}

impl Libvirt {
    pub fn new(client: Client, settings: skeg_spec::Libvirt) -> Self {
        let (virsh, tag) = (Virsh::new(settings.uri(), client.timeout), sha256(&client.id));
        let (uploading, pruning, reserving, starting) = Default::default();
        Self { client, settings, virsh, tag, uploading, pruning, reserving, starting, told_of_emulation: Once::new() }
    }

    fn uuid_prefix(&self) -> String {
        let tag = &self.tag;
        format!("{}-{}-8{}-8{}-", &tag[..8], &tag[8..12], &tag[12..15], &tag[15..18])
    }

    fn uuid(&self, name: &str) -> String {
        format!("{}{:.12}", self.uuid_prefix(), sha256(name))
    }

    /// Of its network and its pool.
    fn own_name(&self) -> String {
        format!("skeg-{}-{:.8}", self.client.name, self.client.id)
    }

    /// The UUIDs of the cluster's domains, then of the others.
    async fn domains(&self) -> Result<(Vec<String>, Vec<String>)> {
        Ok(self.virsh.all(DOMAIN).await?.into_iter().partition(|uuid| uuid.starts_with(&self.uuid_prefix())))
    }

    async fn marks_of(&self, uuids: &[String]) -> Result<Vec<(String, Mark)>> {
        let mark = |Domain { name, uuid, metadata, .. }| {
            let mark = metadata.machine.filter(|mark| mark.cluster == self.client.id);
            Ok((uuid, mark.with_context(|| format!("the domain `{name}` has lost skeg's metadata; undefine it"))?))
        };
        self.virsh.describe(DOMAIN, uuids).await?.into_iter().map(mark).collect()
    }

    async fn marks(&self) -> Result<Vec<(String, Mark)>> {
        self.marks_of(&self.domains().await?.0).await
    }

    async fn prepare_shared(&self) -> Result<()> {
        let _alone = self.starting.lock().await;
        self.prepare_pool().await?;
        self.prepare_network().await
    }

    async fn define(&self, order: &Order) -> Result<()> {
        let names = self.virsh.on(DOMAIN, "list", &["--name", "--all"]).await?;
        ensure!(!names.lines().any(|name| name.trim() == order.name), "the domain `{}` is somebody else's", order.name);
        let capabilities: Capabilities = self.virsh.read(&["capabilities"]).await?;
        let platform = capabilities.platform(order.settings.arch, self.settings.emulate)?;
        if platform.is_emulated && self.settings.emulate.is_none() {
            let notice = format!("the host has no KVM for {}, so the machines are emulated, and slow", platform.arch);
            self.told_of_emulation.call_once(|| (self.client.notify)(notice));
        }
        let addresses = self.addresses(order).await?;
        let mut addressing = vec![Addressing::Fixed { addresses: &addresses, nameservers: &self.settings.nameservers }];
        for (metric, network) in (EXTRA_METRIC..).zip(&order.settings.extra_networks) {
            addressing.push(if self.has_dhcp(network).await? { Addressing::Dhcp(metric) } else { Addressing::None });
        }
        let meta_data = json!({"instance-id": format!("skeg-{}", order.token), "local-hostname": order.name});
        let network_config = links::network_config(&order.token, addressing);
        let seed = seed::seed(&meta_data.to_string(), &network_config, order.user_data.expose());
        let disks = self.make_disks(order, platform.arch, &seed).await?;
        self.virsh.run_with(&["define"], self.domain_xml(order, platform, &disks, &self.attachment(), &addresses)).await
    }

    async fn start(&self, name: &str) -> Result<Found> {
        let found = self.marks_of(&[self.uuid(name)]).await?.pop();
        let (uuid, mark) = found.with_context(|| format!("the cluster has no domain `{name}`"))?;
        self.virsh.start(DOMAIN, &uuid).await?;
        Ok(mark.found(true))
    }

    async fn shut_down(&self, name: &str) -> Result<()> {
        let (uuid, grace) = (self.uuid(name), GRACE.min(self.client.timeout));
        if !self.virsh.has(DOMAIN, &uuid).await? {
            return Ok(());
        }
        self.virsh.on(DOMAIN, "autostart", &[&uuid, "--disable"]).await?;
        let end = Instant::now() + grace;
        let is_off = async || {
            // A guest that is still booting misses the button, and one that is paused or just off refuses it.
            _ = self.virsh.on(DOMAIN, "shutdown", &[&uuid]).await;
            let is_off = !self.virsh.is_active(DOMAIN, &uuid).await?;
            Ok((is_off || Instant::now() > end).then_some(is_off))
        };
        if !until("it to shut down", 2 * grace, is_off).await? {
            (self.client.notify)(format!("`{name}` did not shut down in {} s, so its power is cut", grace.as_secs()));
            self.virsh.halt(DOMAIN, &uuid).await?;
        }
        Ok(())
    }

    async fn undefine(&self, uuid: &str) -> Result<()> {
        if self.virsh.has(DOMAIN, uuid).await? {
            self.virsh.halt(DOMAIN, uuid).await?;
            let all_of_it = [uuid, "--nvram", "--managed-save", "--snapshots-metadata", "--checkpoints-metadata"];
            self.virsh.on(DOMAIN, "undefine", &all_of_it).await?;
        }
        Ok(())
    }

    /// Fails if a domain of somebody else's has a disk whose name holds `disks`, or is on `network`.
    async fn ensure_unused(&self, disks: &str, network: Option<String>) -> Result<()> {
        for Domain { name, devices, .. } in self.virsh.describe(DOMAIN, &self.domains().await?.1).await? {
            let disk = devices.disk.iter().find(|disk| disk.source.name.contains(disks));
            let link = || devices.interface.iter().find(|link| Some(&link.source.name) == network.as_ref());
            if let Some(used) = disk.or_else(link) {
                anyhow::bail!("the domain `{name}` is not the cluster's, but uses `{}`", used.source.name);
            }
        }
        Ok(())
    }

    async fn find_holdings(&self) -> Result<Vec<Holding>> {
        let holding = |kind: &str, name, shared| Holding { kind: kind.into(), name, shared };
        let (marks, volumes, reserved) = tokio::try_join!(self.marks(), self.own_volumes(), self.reserved())?;
        let mut all: Vec<_> = marks.into_iter().map(|(_, mark)| holding(DOMAIN.noun, mark.name, false)).collect();
        all.extend(volumes.into_iter().map(|name| holding("volume", name, false)));
        all.extend(
            reserved.into_iter().map(|(address, shared)| holding("DHCP reservation", address.to_string(), shared)),
        );
        for (kind, uuid) in [(POOL, self.own_pool()), (NETWORK, self.own_network())] {
            if let Some(uuid) = uuid
                && self.virsh.has(kind, &uuid).await?
            {
                // One that is stopped counts as a lost part, so that `apply` starts it.
                all.push(holding(kind.noun, self.own_name(), self.virsh.is_active(kind, &uuid).await?));
            }
        }
        Ok(all)
    }
}

#[async_trait]
impl Maker for Libvirt {
    async fn prepare(&self) -> Result<Front> {
        let work = async || {
            self.prepare_shared().await?;
            Ok(Front { endpoint: None, virtual_ip: self.virtual_ip().await? })
        };
        self.virsh.patiently(work).await
    }

    async fn list(&self) -> Result<Vec<Found>> {
        let work = async || {
            let (marks, active) = tokio::try_join!(self.marks(), self.virsh.active(DOMAIN))?;
            Ok(marks.iter().map(|(uuid, mark)| mark.found(active.contains(uuid))).collect())
        };
        self.virsh.patiently(work).await
    }

    async fn make(&self, order: &Order) -> Result<Found> {
        let work = async || {
            if !self.virsh.has(DOMAIN, &self.uuid(&order.name)).await? {
                self.define(order).await?;
            }
            self.start(&order.name).await
        };
        self.virsh.patiently(work).await.inspect(|found| images::tell_login(&self.client, order, found))
    }

    async fn power_on(&self, name: &str) -> Result<Found> {
        let work = async || {
            if let Some(uuid) = self.own_network()
                && !self.virsh.is_active(NETWORK, &uuid).await?
            {
                self.prepare_shared().await?;
            }
            self.start(name).await
        };
        self.virsh.patiently(work).await
    }

    async fn power_off(&self, name: &str) -> Result<()> {
        self.virsh.patiently(|| self.shut_down(name)).await
    }

    /// Only a remote host itself reaches the networks that libvirt makes there.
    fn way_in(&self, _: &str) -> WayIn {
        let (scheme, rest) = self.settings.uri().split_once("://").unwrap_or_default();
        let host = rest.split(['/', '?']).next().unwrap_or_default();
        let is_hidden = scheme.contains("ssh") && !host.is_empty() && self.settings.addresses.is_empty();
        if is_hidden && self.settings.ssh.jump.is_none() { WayIn::Jump(host.into()) } else { WayIn::Direct }
    }

    async fn destroy(&self, name: &str) -> Result<()> {
        let work = async || {
            self.ensure_unused(&format!("{}.{name}.", self.client.id), None).await?;
            self.undefine(&self.uuid(name)).await?;
            self.remove_disks(name).await?;
            self.unreserve(Some(name)).await
        };
        self.virsh.patiently(work).await
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        self.virsh.patiently(|| self.find_holdings()).await
    }

    async fn release(&self) -> Result<()> {
        let work = async || {
            try_join_all(self.domains().await?.0.iter().map(|uuid| self.undefine(uuid))).await?;
            self.ensure_unused(&format!("{}.", self.client.id), self.own_network().map(|_| self.own_name())).await?;
            self.release_storage().await?;
            self.release_network().await
        };
        self.virsh.patiently(work).await
    }
}
