//! Servers in Hetzner Cloud.

mod account;
mod api;
mod offers;
mod removal;
mod servers;
mod shared;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::try_join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::cloud::{MACHINE_LABEL, Memo, Poll, code};
use crate::{Client, Found, Front, Holding, Maker, OWNER_LABEL, Order};
use account::Account;
use api::{Api, text};
use shared::Shared;

/// The load balancer's targets are the cluster's servers that have this label.
const API_LABEL: &str = "skeg.dev/serves-api";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Server,
    Volume,
    Balancer,
    Firewall,
    Network,
    Group,
    Key,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Server, Self::Volume, Self::Balancer, Self::Firewall, Self::Network, Self::Group, Self::Key];

    fn collection(self) -> &'static str {
        ["servers", "volumes", "load_balancers", "firewalls", "networks", "placement_groups", "ssh_keys"][self as usize]
    }

    fn holding(self, thing: &Value) -> Holding {
        let kind = self.collection().trim_end_matches('s').replace('_', " ").replace("ssh", "SSH");
        Holding { kind, name: text(&thing["name"]).into(), shared: !matches!(self, Self::Server | Self::Volume) }
    }
}

pub struct Hetzner {
    client: Client,
    settings: skeg_spec::Hetzner,
    api: Api,
    listings: [Poll<Vec<Value>>; Kind::ALL.len()],
    lookups: Memo<Vec<Value>>,
    shared: Mutex<Option<Arc<Shared>>>,
}

impl Hetzner {
    pub fn open(client: Client, settings: skeg_spec::Hetzner) -> Result<Self> {
        let api = Api::new(Account::find(&settings)?, client.timeout)?;
        let (listings, lookups, shared) = Default::default();
        Ok(Self { client, settings, api, listings, lookups, shared })
    }

    fn selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.client.id)
    }

    /// All of a kind that has the cluster's label.
    async fn owned(&self, kind: Kind) -> Result<Arc<Vec<Value>>> {
        let selector = self.selector();
        self.listings[kind as usize].fresh(self.api.list(kind.collection(), &[("label_selector", &selector)])).await
    }

    async fn of_machine(&self, kind: Kind, name: &str) -> Result<Vec<Value>> {
        Ok(self.owned(kind).await?.iter().filter(|thing| thing["labels"][MACHINE_LABEL] == name).cloned().collect())
    }

    async fn named(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        Ok(self.owned(kind).await?.iter().find(|thing| thing["name"] == name).cloned())
    }

    /// Makes it with the cluster's label. If a reply was lost, the next try finds the name taken by the first.
    async fn create(&self, kind: Kind, mut thing: Value) -> Result<Value> {
        thing["labels"][OWNER_LABEL] = self.client.id.as_str().into();
        let what = kind.holding(&thing);
        let error = match self.api.change(Method::POST, kind.collection(), Some(&thing)).await {
            Ok(mut reply) => return Ok(reply[kind.collection().trim_end_matches('s')].take()),
            Err(error) => error,
        };
        let cause = match code(&error) {
            "uniqueness_error" => "its name is taken by one that does not belong to this cluster",
            "resource_limit_exceeded" => "the project's limits do not allow it",
            _ => return Err(error.context(format!("cannot make the {what}"))),
        };
        let made = self.named(kind, &what.name).await?;
        made.ok_or_else(|| error.context(format!("cannot make the {what}: {cause}")))
    }

    async fn ensure(&self, kind: Kind, thing: Value) -> Result<Value> {
        match self.named(kind, text(&thing["name"])).await? {
            Some(existing) => Ok(existing),
            None => self.create(kind, thing).await,
        }
    }
}

#[async_trait]
impl Maker for Hetzner {
    async fn prepare(&self) -> Result<Front> {
        let (shared, front) = self.make_shared().await?;
        *self.shared.lock().unwrap() = Some(shared.into());
        Ok(front)
    }

    async fn await_front(&self) -> Result<()> {
        self.await_target(&Value::Null).await
    }

    async fn list(&self) -> Result<Vec<Found>> {
        let servers = self.owned(Kind::Server).await?;
        let is_there = |server: &&Value| server["status"] != "deleting" && server["labels"][MACHINE_LABEL].is_string();
        Ok(servers.iter().filter(is_there).map(|server| self.found(server)).collect())
    }

    async fn make(&self, order: &Order) -> Result<Found> {
        let shared = self.shared.lock().unwrap().clone().context("the cluster's network is not set up")?;
        self.make_server(order, &shared).await
    }

    async fn power_on(&self, name: &str) -> Result<Found> {
        self.start(self.settled(name).await?).await
    }

    async fn power_off(&self, name: &str) -> Result<()> {
        self.shut_down(name).await
    }

    async fn withdraw(&self, name: &str) -> Result<()> {
        for mut server in self.of_machine(Kind::Server, name).await? {
            if server["labels"].as_object_mut().and_then(|labels| labels.remove(API_LABEL)).is_some() {
                self.await_target(&server["id"]).await?;
                let (path, labels) = (format!("servers/{}", server["id"]), json!({"labels": server["labels"]}));
                self.api.change(Method::PUT, &path, Some(&labels)).await?;
            }
        }
        Ok(())
    }

    async fn destroy(&self, name: &str) -> Result<()> {
        for kind in [Kind::Server, Kind::Volume] {
            self.remove_all(kind, &self.of_machine(kind, name).await?).await?;
        }
        Ok(())
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        let all = try_join_all(Kind::ALL.map(|kind| self.owned(kind))).await?;
        Ok(Kind::ALL.iter().zip(&all).flat_map(|(kind, all)| all.iter().map(|thing| kind.holding(thing))).collect())
    }

    async fn release(&self) -> Result<()> {
        self.remove_kinds(&[Kind::Server, Kind::Balancer]).await?;
        self.remove_kinds(&[Kind::Volume, Kind::Firewall, Kind::Network, Kind::Group, Kind::Key]).await
    }
}
