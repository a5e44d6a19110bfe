//! What Hetzner has, and the user's own things, by the names that a file gives them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skeg_spec::{Arch, MachineSettings};

use super::Hetzner;
use super::api::{items, text};

/// A server type, with the image that fits it.
pub struct Offer {
    pub kind: Value,
    pub image: Value,
}

impl Offer {
    pub fn is_sold_in(&self, location: &str) -> bool {
        let has_ended = |end: &Value| text(end).parse().is_ok_and(|end: jiff::Timestamp| end < jiff::Timestamp::now());
        let is_sold = |at: &Value| at["name"] == location && !has_ended(&at["deprecation"]["unavailable_after"]);
        items(&self.kind["locations"]).iter().any(is_sold)
    }
}

impl Hetzner {
    async fn look_up(&self, collection: &str, filter: &[(&str, &str)]) -> Result<Arc<Vec<Value>>> {
        self.lookups.get(format!("{collection} {filter:?}"), self.api.list(collection, filter)).await
    }

    async fn by_id(&self, collection: &str, id: u64) -> Result<Arc<Vec<Value>>> {
        let found = async { Ok(Vec::from_iter(self.api.get(collection, &id.into()).await?)) };
        self.lookups.get(format!("{collection}/{id}"), found).await
    }

    pub(super) async fn network_zone(&self) -> Result<String> {
        let known = self.look_up("locations", &[]).await?;
        let names = || known.iter().map(|location| text(&location["name"])).collect::<Vec<_>>().join(", ");
        let zone = |name: &&str| {
            let location = known.iter().find(|location| location["name"] == *name);
            let location = location.with_context(|| format!("there is no location `{name}`, only {}", names()))?;
            Ok(text(&location["network_zone"]).to_owned())
        };
        let mut zones = self.settings.locations().iter().map(zone).collect::<Result<Vec<_>>>()?;
        zones.dedup();
        ensure!(zones.len() == 1, "a network has one zone, but the locations lie in {}", zones.join(" and "));
        Ok(zones.remove(0))
    }

    /// By its name or its ID.
    pub(super) async fn existing_network(&self, name: &str) -> Result<Value> {
        let found = match name.parse() {
            Ok(id) => self.by_id("networks", id).await?,
            Err(_) => self.look_up("networks", &[("name", name)]).await?,
        };
        found.first().cloned().with_context(|| format!("the project has no network `{name}`"))
    }

    /// For the type and each of its fallbacks.
    pub(super) async fn offers(&self, settings: &MachineSettings) -> Result<Vec<Offer>> {
        let default = if settings.arch == Some(Arch::Arm64) { "cax11" } else { "cx23" };
        let mut names = vec![settings.kind.as_deref().unwrap_or(default)];
        names.extend(settings.fallback_types.iter().map(String::as_str));
        futures::future::try_join_all(names.into_iter().map(|name| self.offer(name, settings))).await
    }

    async fn offer(&self, name: &str, settings: &MachineSettings) -> Result<Offer> {
        let kind = self.look_up("server_types", &[("name", name)]).await?.first().cloned();
        let kind = kind.with_context(|| format!("there is no server type `{name}`"))?;
        let arch = text(&kind["architecture"]);
        let fits = settings.arch.is_none_or(|wanted| (wanted == Arch::Arm64) == (arch == "arm"));
        ensure!(fits, "the server type `{name}` is {arch}, which is not the machine's `arch`");
        let wanted = settings.image();
        let images = match wanted.parse() {
            Ok(id) => self.by_id("images", id).await?,
            Err(_) if wanted.contains('=') => {
                self.look_up("images", &[("type", "snapshot"), ("label_selector", wanted)]).await?
            }
            Err(_) => {
                let name = wanted.replace("almalinux-", "alma-");
                self.look_up("images", &[("name", &name), ("include_deprecated", "true")]).await?
            }
        };
        let usable = images.iter().filter(|image| image["architecture"] == arch && image["status"] == "available");
        let image = usable.max_by_key(|image| text(&image["created"])).cloned();
        Ok(Offer { image: image.with_context(|| format!("Hetzner Cloud has no image `{wanted}` for {arch}"))?, kind })
    }
}
