//! What a cluster's servers share: network, firewall, SSH key, placement groups and load balancer.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_pki::SshKey;
use skeg_protocol::ports;
use skeg_spec::CONTROL_PLANE_POOL;

use super::api::{items, text};
use super::{API_LABEL, Hetzner, Kind};
use crate::Front;
use crate::cloud::{code, unless};
use crate::retry::until;

/// How many servers a placement group can spread.
const GROUP_SIZE: u32 = 10;

pub struct Shared {
    pub network: Value,
    pub firewall: Option<Value>,
    /// For a server with no key, Hetzner would set a root password and mail it.
    pub key: Value,
    pub groups: Vec<Value>,
}

impl Hetzner {
    pub(super) async fn make_shared(&self) -> Result<(Shared, Front)> {
        let zone = self.network_zone().await?;
        // The network goes first, since its name tells whether another cluster has this one's.
        let network = self.network(&zone).await?;
        // Hetzner lets this key in as root on every server, so nobody keeps its private half.
        let unusable = SshKey::derive(&skeg_pki::random_hex::<32>()?.into(), "").public;
        let key = self.ensure(Kind::Key, json!({"name": self.client.name, "public_key": unusable}));
        let (firewall, key, groups, front) =
            tokio::try_join!(self.firewall(), key, self.groups(), self.balancer(&network, &zone))?;
        Ok((Shared { network, firewall, key, groups }, front))
    }

    async fn network(&self, zone: &str) -> Result<Value> {
        let network = match &self.settings.network {
            Some(name) => self.existing_network(name).await?,
            None => {
                let range = self.settings.range();
                let subnet = json!({"type": "cloud", "network_zone": zone, "ip_range": range});
                let network = json!({"name": self.client.name, "ip_range": range, "subnets": [subnet]});
                self.ensure(Kind::Network, network).await?
            }
        };
        let is_usable = |subnet: &Value| subnet["network_zone"] == zone && subnet["type"] != "vswitch";
        let name = text(&network["name"]);
        ensure!(items(&network["subnets"]).iter().any(is_usable), "the network `{name}` has no subnet in {zone}");
        Ok(network)
    }

    /// It guards public addresses only. The load balancer and other nodes come in by the private network.
    async fn firewall(&self) -> Result<Option<Value>> {
        if self.settings.private {
            return Ok(None);
        }
        let sources = self.settings.allow_from();
        let rules = json!([
            {"direction": "in", "protocol": "tcp", "port": "22", "source_ips": sources},
            {"direction": "in", "protocol": "icmp", "source_ips": sources},
        ]);
        let firewall = self.ensure(Kind::Firewall, json!({"name": self.client.name, "rules": rules})).await?;
        let gist = |rules: &Value| -> BTreeSet<_> {
            let gist = |rule: &Value| ["direction", "protocol", "port", "source_ips"].map(|key| rule[key].to_string());
            items(rules).iter().map(gist).collect()
        };
        if gist(&firewall["rules"]) != gist(&rules) {
            self.api.act("firewalls", &firewall, "set_rules", Some(json!({"rules": rules}))).await?;
        }
        for server in self.owned(Kind::Server).await?.iter() {
            if !items(&server["public_net"]["firewalls"]).iter().any(|applied| applied["id"] == firewall["id"]) {
                let body = json!({"apply_to": [{"type": "server", "server": {"id": server["id"]}}]});
                let applying = self.api.act("firewalls", &firewall, "apply_to_resources", Some(body));
                unless(&["firewall_already_applied"], applying.await)?;
            }
        }
        Ok(Some(firewall))
    }

    /// A group leaves room for successors: one for a control plane, and one for each worker.
    pub(super) fn group_name(&self, pool: &str, place: u32) -> String {
        let places = if pool == CONTROL_PLANE_POOL { GROUP_SIZE - 1 } else { GROUP_SIZE / 2 };
        format!("{}-{pool}-spread-{}", self.client.name, place.div_ceil(places))
    }

    async fn groups(&self) -> Result<Vec<Value>> {
        let mut names = BTreeSet::new();
        for pool in self.client.spec.pools() {
            names.extend((1..=pool.size).map(|place| self.group_name(pool.name, place)));
        }
        let mut spare = self.owned(Kind::Group).await?.to_vec();
        spare.retain(|group| items(&group["servers"]).is_empty() && !names.contains(text(&group["name"])));
        self.remove_all(Kind::Group, &spare).await?;
        Ok(try_join_all(names.iter().map(|name| self.group(name))).await?.into_iter().flatten().collect())
    }

    async fn group(&self, name: &str) -> Result<Option<Value>> {
        match self.ensure(Kind::Group, json!({"name": name, "type": "spread"})).await {
            Err(error) if code(&error) == "resource_limit_exceeded" => {
                (self.client.notify)(format!("some servers may share a host: {error:#}"));
                Ok(None)
            }
            group => group.map(Some),
        }
    }

    async fn balancer(&self, network: &Value, zone: &str) -> Result<Front> {
        if self.client.spec.is_hosted() {
            return Ok(Front::default());
        }
        let (name, is_public) = (format!("{}-api", self.client.name), !self.settings.private);
        let service = json!({
            "protocol": "tcp", "listen_port": ports::API, "destination_port": ports::API, "proxyprotocol": false,
            "health_check": {"protocol": "tcp", "port": ports::API, "interval": 3, "timeout": 2, "retries": 2},
        });
        let balancer = json!({
            "name": name, "load_balancer_type": "lb11", "network_zone": zone, "network": network["id"],
            "public_interface": is_public, "services": [service],
        });
        self.ensure(Kind::Balancer, balancer).await?;
        let attached = || async {
            let balancer = self.named(Kind::Balancer, &name).await?.context("the load balancer has vanished")?;
            let link = items(&balancer["private_net"]).iter().find(|link| link["network"] == network["id"]);
            let address = link.map(|link| if is_public { &balancer["public_net"]["ipv4"] } else { link });
            Ok(address.and_then(|address| address["ip"].as_str()).map(|address| (address.into(), balancer.clone())))
        };
        let (address, balancer) = until("the load balancer to join the network", self.client.timeout, attached).await?;
        let selector = format!("{},{API_LABEL}=true", self.selector());
        if !items(&balancer["targets"]).iter().any(|target| target["label_selector"]["selector"] == selector) {
            let target =
                json!({"type": "label_selector", "label_selector": {"selector": selector}, "use_private_ip": true});
            let adding = self.api.act("load_balancers", &balancer, "add_target", Some(target));
            unless(&["target_already_defined"], adding.await)?;
        }
        Ok(Front { endpoint: Some((address, ports::API)), virtual_ip: None })
    }

    /// Waits until the load balancer finds a target healthy besides the server `except`, if it has such targets.
    pub(super) async fn await_target(&self, except: &Value) -> Result<()> {
        let is_served = || async {
            let balancers = self.owned(Kind::Balancer).await?;
            let selectors = balancers.iter().flat_map(|balancer| items(&balancer["targets"]));
            let targets = selectors.flat_map(|selector| items(&selector["targets"]));
            let others: Vec<_> = targets.filter(|target| target["server"]["id"] != *except).collect();
            let is_healthy = others.iter().any(|target| target["health_status"][0]["status"] == "healthy");
            Ok((others.is_empty() || is_healthy).then_some(()))
        };
        until("the load balancer to find a healthy control plane", self.client.timeout, is_served).await
    }
}
