//! The version that everything stored carries, and the envelope around a document.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    format: u32,
    /// An age file does not tell whom it is for, so the next writer learns it here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    pub document: Box<RawValue>,
}

impl Envelope {
    pub fn new(document: Box<RawValue>, recipients: Vec<String>) -> Self {
        Self { format: FORMAT, recipients, document }
    }
}

pub fn parse_versioned<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    skeg_protocol::format::parse_versioned(json, FORMAT)
}
