//! Making and powering one server.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_spec::Role;
use tokio::time::Instant;

use super::api::{items, text};
use super::shared::Shared;
use super::{API_LABEL, Hetzner, Kind};
use crate::cloud::{self, MACHINE_LABEL, ORDER_LABEL, Refusal, code, unless};
use crate::retry::until;
use crate::{Found, Maker, Order};

const LARGEST_USER_DATA: usize = 32 << 10;
/// Its value is the ID of the network that nodes talk over, which a server may have others beside.
const NETWORK_LABEL: &str = "skeg.dev/network";
const VANISHED: &str = "vanished";
/// After these, another location or type may do.
const SOLD_OUT: [&str; 4] = ["resource_unavailable", "placement_error", "no_space_left_in_location", VANISHED];
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(90);

impl Hetzner {
    pub(super) fn found(&self, server: &Value) -> Found {
        let network = text(&server["labels"][NETWORK_LABEL]).parse::<u64>().ok();
        let link = items(&server["private_net"]).iter().find(|link| link["network"].as_u64() == network);
        let private = link.and_then(|link| link["ip"].as_str());
        let location = text(&server["location"]["name"]);
        let labels = [
            (cloud::REGION_LABEL, location),
            (cloud::ZONE_LABEL, location),
            (cloud::TYPE_LABEL, text(&server["server_type"]["name"])),
            ("instance.hetzner.cloud/provided-by", "cloud"),
        ];
        Found {
            name: text(&server["labels"][MACHINE_LABEL]).into(),
            running: !matches!(text(&server["status"]), "off" | "stopping" | "initializing"),
            address: server["public_net"]["ipv4"]["ip"].as_str().or(private).map(Into::into),
            node_addresses: Vec::from_iter(private.and_then(|address| address.parse().ok())),
            provider_id: Some(format!("hcloud://{}", server["id"])),
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        }
    }

    /// Tries every type in one location before the next location.
    pub(super) async fn make_server(&self, order: &Order, shared: &Shared) -> Result<Found> {
        let (name, size) = (&order.name, order.user_data.expose().len());
        ensure!(size <= LARGEST_USER_DATA, "the user data has {size} bytes with skeg's own, and Hetzner takes 32 KiB");
        let extra = try_join_all(order.settings.extra_networks.iter().map(|name| self.existing_network(name)));
        let (offers, extra, begun) =
            tokio::try_join!(self.offers(&order.settings), extra, self.of_machine(Kind::Server, name))?;
        let networks: Vec<_> = [&shared.network].into_iter().chain(&extra).map(|it| it["id"].clone()).collect();
        if !begun.is_empty() && unless(&SOLD_OUT, self.finish(order, &networks).await)?.is_some() {
            return self.power_on(name).await;
        }
        if !begun.is_empty() || !order.settings.extra_disks_gib.is_empty() {
            // A run that was cut off while it gave up one location may have left volumes there.
            self.destroy(name).await?;
        }
        let mut refusals = Vec::new();
        for location in self.settings.locations() {
            for offer in &offers {
                let option = format!("{} in {location}", text(&offer.kind["name"]));
                if !offer.is_sold_in(location) {
                    refusals.push(format!("{option}: not offered"));
                    continue;
                }
                let mut server = self.request(order, shared);
                (server["location"], server["networks"]) = (location.into(), json!(networks));
                (server["server_type"], server["image"]) =
                    (offer.kind["name"].clone(), offer.image["id"].to_string().into());
                let made = async {
                    self.create(Kind::Server, server).await?;
                    self.finish(order, &networks).await
                };
                match made.await {
                    Ok(server) => {
                        if !refusals.is_empty() {
                            (self.client.notify)(format!("`{name}` is a {option}, after {}", refusals.join("; ")));
                        }
                        return self.start(server).await;
                    }
                    Err(error) if SOLD_OUT.contains(&code(&error)) => {
                        refusals.push(format!("{option}: {}", error.root_cause()));
                        self.destroy(name).await?;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        bail!("no server is to be had; add `locations` or `fallbackTypes`, or try later\n  {}", refusals.join("\n  "))
    }

    /// It stays off, since a network that is attached while a server boots is often not set up in it.
    fn request(&self, order: &Order, shared: &Shared) -> Value {
        let is_public = !self.settings.private;
        let mut server = json!({
            "name": order.name,
            "labels": {MACHINE_LABEL: order.name, ORDER_LABEL: order.token, NETWORK_LABEL: shared.network["id"].to_string()},
            "start_after_create": false,
            "user_data": order.user_data.expose(),
            "ssh_keys": [shared.key["name"]],
            "firewalls": Vec::from_iter(shared.firewall.iter().map(|firewall| json!({"firewall": firewall["id"]}))),
            "public_net": {"enable_ipv4": is_public, "enable_ipv6": is_public},
        });
        if order.role == Role::ControlPlane {
            server["labels"][API_LABEL] = "true".into();
        }
        let group = self.group_name(&order.pool, order.place);
        if let Some(group) = shared.groups.iter().find(|made| made["name"] == group) {
            server["placement_group"] = group["id"].clone();
        }
        server
    }

    /// Gives the server whatever it lacks before its first boot.
    async fn finish(&self, order: &Order, networks: &[Value]) -> Result<Value> {
        let server = self.settled(&order.name).await?;
        if server["labels"][ORDER_LABEL] != order.token {
            return Err(cloud::of_another_order(&order.name));
        }
        for network in networks {
            if !items(&server["private_net"]).iter().any(|link| link["network"] == *network) {
                let attaching =
                    self.api.act("servers", &server, "attach_to_network", Some(json!({"network": network})));
                unless(&["server_already_attached"], attaching.await)?;
            }
        }
        for (number, size) in (1..).zip(&order.settings.extra_disks_gib) {
            // A name has at most 64 characters.
            let name = format!("{:.52}-{:.4}-disk-{number}", order.name, order.token);
            let volume =
                json!({"name": name, "size": size, "server": server["id"], "labels": {MACHINE_LABEL: order.name}});
            self.ensure(Kind::Volume, volume).await?;
            until(&format!("the volume {name}"), self.client.timeout, || self.attach(&name, &server)).await?;
        }
        Ok(server)
    }

    /// `None` until it is attached.
    async fn attach(&self, name: &str, server: &Value) -> Result<Option<()>> {
        let volume =
            self.named(Kind::Volume, name).await?.with_context(|| format!("the volume {name} has vanished"))?;
        if volume["server"].is_null() && volume["status"] == "available" {
            let attaching = self.api.act("volumes", &volume, "attach", Some(json!({"server": server["id"]})));
            unless(&["volume_already_attached"], attaching.await)?;
        }
        Ok((volume["server"] == server["id"]).then_some(()))
    }

    async fn await_server(&self, name: &str, state: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let look = || async {
            let vanished = || Refusal { code: VANISHED.into(), message: format!("the server {name} is gone") };
            let server = self.of_machine(Kind::Server, name).await?.pop().ok_or_else(vanished)?;
            Ok(holds(&server).then_some(server))
        };
        until(&format!("the server {name} to be {state}"), self.client.timeout, look).await
    }

    /// The server, once it is either off or running, and its firewall is in force.
    pub(super) async fn settled(&self, name: &str) -> Result<Value> {
        let is_settled = |server: &Value| {
            matches!(text(&server["status"]), "off" | "running")
                && server["locked"] == false
                && items(&server["public_net"]["firewalls"]).iter().all(|firewall| firewall["status"] == "applied")
        };
        self.await_server(name, "ready", is_settled).await
    }

    pub(super) async fn start(&self, server: Value) -> Result<Found> {
        if server["status"] == "off" {
            self.api.act("servers", &server, "poweron", None).await?;
        }
        let is_up = |server: &Value| server["status"] == "running" && !self.found(server).node_addresses.is_empty();
        Ok(self.found(&self.await_server(&self.found(&server).name, "running", is_up).await?))
    }

    /// The action ends when the button has been pressed, whatever the server makes of that.
    pub(super) async fn shut_down(&self, name: &str) -> Result<()> {
        for (action, patience) in
            [("shutdown", SHUTDOWN_PATIENCE.min(self.client.timeout / 2)), ("poweroff", Duration::MAX)]
        {
            let server = self.settled(name).await?;
            if server["status"] == "off" {
                break;
            }
            self.api.act("servers", &server, action, None).await?;
            let began = Instant::now();
            self.await_server(name, "off", |server| server["status"] == "off" || began.elapsed() > patience).await?;
        }
        Ok(())
    }
}
