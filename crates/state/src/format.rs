//! The version that everything stored carries, and the envelope around a document.

use anyhow::{Result, anyhow, ensure};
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

/// Fails on what a later release wrote. Damage is left for the caller to find.
pub fn refuse_newer(json: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let format = serde_json::from_slice(json).map_or(FORMAT, |header: Header| header.format);
    ensure!(format <= FORMAT, "it has format {format}, and this skeg reads only up to {FORMAT}: upgrade skeg");
    Ok(())
}

pub fn parse_versioned<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    refuse_newer(json)?;
    parse(json)
}

/// Its error never quotes a value, which could be a key.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| match error.to_string() {
        text if !error.is_data() || text.starts_with("missing field") => anyhow!("it is damaged: {text}"),
        _ => anyhow!("it is damaged: unexpected value at line {} column {}", error.line(), error.column()),
    })
}
