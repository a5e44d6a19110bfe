//! What each add-on has put into the cluster, kept in a Secret there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_kube::{Api, Id};

const FORMAT: u64 = 1;
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const PREFIX: &str = "skeg-addon-";
const TYPE: &str = "skeg.dev/addon";
/// What a Secret can hold.
const MOST_BYTES: usize = 1 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Inventory {
    /// An object is listed before it is made, and until it is gone.
    pub objects: Vec<Id>,
    /// The digest of the objects when they were last applied to the end.
    pub settled: Option<String>,
    /// Whether an apply has begun since.
    pub unfinished: bool,
    pub chart: Option<Rendering>,
}

/// A chart's objects, random values included, and the fingerprint of what they came from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rendering {
    pub fingerprint: String,
    pub objects: Vec<Value>,
}

pub(super) fn is_inventory(id: &Id) -> bool {
    matches!(id.key(), ("", "Secret", Some("kube-system"), name) if name.starts_with(PREFIX))
}

impl Inventory {
    /// By add-on.
    pub async fn all(api: &Api) -> Result<BTreeMap<String, Self>> {
        let secrets: Vec<Value> = api.list(SECRETS, Some(&format!("type={TYPE}"))).await?;
        let read = |secret: &Value| {
            let name = Id::of(secret).name;
            let addon = name.strip_prefix(PREFIX)?.to_owned();
            let inventory = Self::unpack(secret).with_context(|| format!("cannot read Secret `kube-system/{name}`"));
            Some(inventory.map(|inventory| (addon, inventory)))
        };
        secrets.iter().filter_map(read).collect()
    }

    fn unpack(secret: &Value) -> Result<Self> {
        let bytes = |key: &str| BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default());
        let format: u64 = serde_json::from_slice(&bytes("format")?)?;
        ensure!(format <= FORMAT, "it has format {format}, which needs a newer skeg");
        Ok(serde_json::from_slice(&zstd::decode_all(&*bytes("inventory")?)?)?)
    }

    pub async fn write(&self, api: &Api, addon: &str) -> Result<()> {
        let packed = zstd::encode_all(&*serde_json::to_vec(self)?, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        ensure!(packed.len() < MOST_BYTES, "even compressed, its inventory is larger than 1 MiB; split it");
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": TYPE,
            "metadata": {"name": format!("{PREFIX}{addon}"), "namespace": "kube-system"},
            "data": {"format": BASE64_STANDARD.encode(FORMAT.to_string()), "inventory": BASE64_STANDARD.encode(packed)},
        });
        api.apply(&secret)
            .await
            .map(drop)
            .map_err(|error| anyhow!("cannot write its inventory: {}", skeg_kube::reason(&error)))
    }

    pub async fn delete(api: &Api, addon: &str) -> Result<()> {
        api.delete(&format!("{SECRETS}/{PREFIX}{addon}")).await
    }
}
