//! Removing what is the cluster's, and nothing that another's things rely on.

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use reqwest::Method;
use serde_json::Value;

use super::api::{items, text};
use super::{Hetzner, Kind};
use crate::OWNER_LABEL;
use crate::cloud::{all_of, code, unless};
use crate::retry::until;

/// The kinds and IDs of what uses the thing.
fn users(thing: &Value) -> Vec<(Kind, Value)> {
    let applied = items(&thing["applied_to"]).iter().map(|resource| &resource["server"]["id"]);
    let servers = items(&thing["servers"]).iter().chain([&thing["server"]]).chain(applied).filter(|id| id.is_u64());
    let balancers = items(&thing["load_balancers"]).iter().map(|id| (Kind::Balancer, id.clone()));
    servers.map(|id| (Kind::Server, id.clone())).chain(balancers).collect()
}

impl Hetzner {
    pub(super) async fn remove_kinds(&self, kinds: &[Kind]) -> Result<()> {
        let remove = |kind| async move { self.remove_all(kind, &self.owned(kind).await?).await };
        all_of(join_all(kinds.iter().copied().map(remove)).await)
    }

    pub(super) async fn remove_all(&self, kind: Kind, things: &[Value]) -> Result<()> {
        all_of(join_all(things.iter().map(|thing| self.remove(kind, thing))).await)
    }

    async fn remove(&self, kind: Kind, thing: &Value) -> Result<()> {
        let removing = until("it to be out of use", self.client.timeout, || self.try_removing(kind, &thing["id"]));
        removing.await.with_context(|| format!("cannot delete the {}", kind.holding(thing)))
    }

    /// `None` while something that is itself being deleted still uses it.
    async fn try_removing(&self, kind: Kind, id: &Value) -> Result<Option<()>> {
        if !matches!(kind, Kind::Server | Kind::Balancer | Kind::Key) {
            let Some(thing) = self.api.get(kind.collection(), id).await? else { return Ok(Some(())) };
            // Hetzner would delete a network from under whatever is attached to it.
            let strangers = self.strangers(&thing).await?;
            ensure!(strangers.is_empty(), "it is used by {}, which skeg did not make", strangers.join(" and "));
            if !users(&thing).is_empty() {
                return Ok(None);
            }
        }
        let deleted = self.api.change(Method::DELETE, &format!("{}/{id}", kind.collection()), None).await;
        match unless(&["not_found"], deleted) {
            Err(error) if code(&error) == "resource_in_use" => Ok(None),
            outcome => outcome.map(|_| Some(())),
        }
    }

    async fn strangers(&self, thing: &Value) -> Result<Vec<String>> {
        let selectors = items(&thing["applied_to"]).iter().filter(|resource| resource["type"] == "label_selector");
        let mut strangers: Vec<_> =
            selectors.map(|by| format!("the label selector {}", text(&by["label_selector"]["selector"]))).collect();
        for (kind, id) in users(thing) {
            let user = self.api.get(kind.collection(), &id).await?;
            let stranger = user.filter(|user| user["labels"][OWNER_LABEL] != self.client.id);
            strangers.extend(stranger.map(|user| format!("the {}", kind.holding(&user))));
        }
        Ok(strangers)
    }
}
