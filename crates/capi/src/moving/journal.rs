//! The record of a move that is under way, kept in a ConfigMap of the target.
//!
//! Each write requires that nobody else has written since, so of two runs only the later can decide anything.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_kube::{Api, Id, unless};

use super::{Entry, Fate};
use crate::objects::{id, text};
use crate::text::MOST_BYTES;

const FORMAT: &str = "1";
const KEY: &str = "move.json.gz";
/// What a ConfigMap holds.
const ROOM: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("another run of this move has taken over")]
pub(super) struct TakenOver;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Content {
    /// From here on the target is the clusters' home, and the move only goes forward.
    pub is_verified: bool,
    pub items: Vec<Item>,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub entry: Entry,
    /// In the source.
    pub uid: String,
    pub wave: usize,
    /// Whether the target had no such object before the move.
    pub is_new: bool,
}

pub(super) struct Journal<'a> {
    api: &'a Api,
    pub id: Id,
    /// The `resourceVersion` that was last read or written.
    version: Option<String>,
    pub content: Content,
}

impl Content {
    fn of(map: &Value) -> Result<Self> {
        let format = text(&map["data"]["format"]);
        ensure!(format == FORMAT, "it has format {format}; finish the move with the newer skeg that began it");
        let (packed, mut plain) = (BASE64_STANDARD.decode(text(&map["binaryData"][KEY]))?, Vec::new());
        GzDecoder::new(&packed[..]).take(MOST_BYTES as u64).read_to_end(&mut plain)?;
        Ok(serde_json::from_slice(&plain)?)
    }

    pub fn ids(&self, is_wanted: impl Fn(&Item) -> bool) -> Vec<Id> {
        self.items
            .iter()
            .filter(|it| it.entry.fate != Fate::Left && is_wanted(it))
            .map(|it| it.entry.object.clone())
            .collect()
    }
}

impl<'a> Journal<'a> {
    /// Empty if no move from that source is under way.
    pub async fn read(api: &'a Api, namespace: &str, source: &str) -> Result<Self> {
        let id = id("v1", "ConfigMap", Some(namespace), &format!("skeg-move-{source}"));
        let mut journal = Self { api, id, version: None, content: Content::default() };
        let reading = async {
            let Some(map) = api.get::<Value>(&journal.path()).await? else { return Ok(None) };
            anyhow::Ok(Some((Some(text(&map["metadata"]["resourceVersion"]).into()), Content::of(&map)?)))
        };
        let found = reading.await.with_context(|| format!("cannot read {} in the target", journal.id))?;
        (journal.version, journal.content) = found.unwrap_or_default();
        Ok(journal)
    }

    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.id.namespace.as_deref().unwrap_or_default())
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.id.name)
    }

    pub async fn write(&mut self) -> Result<()> {
        let mut packed = Vec::new();
        GzEncoder::new(&serde_json::to_vec(&self.content)?[..], Compression::default()).read_to_end(&mut packed)?;
        ensure!(
            packed.len() < ROOM - 1024,
            "{} objects are more than one move can keep track of",
            self.content.items.len()
        );
        // A write that changed nothing would keep its version, and so shut no other run out.
        let data = json!({"format": FORMAT, "write": skeg_pki::random_hex::<8>()?});
        let metadata = json!({"name": self.id.name, "resourceVersion": self.version});
        let map = json!({"metadata": metadata, "data": data, "binaryData": {KEY: BASE64_STANDARD.encode(packed)}});
        let written = match self.version {
            Some(_) => unless(404, self.api.merge(&self.path(), &map).await),
            None => self.api.create(&self.collection(), &map).await.map(Some),
        };
        let written = unless(409, written).with_context(|| format!("cannot write {} in the target", self.id))?;
        self.version = Some(text(&written.flatten().ok_or(TakenOver)?["metadata"]["resourceVersion"]).into());
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        self.api.delete(&self.path()).await.with_context(|| format!("cannot delete {} from the target", self.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_of_a_later_format_is_refused_before_it_is_read() {
        let refusal = Content::of(&json!({"data": {"format": "2"}})).err().unwrap().to_string();
        assert!(refusal.contains("format 2") && refusal.contains("newer skeg"), "{refusal}");
    }
}
