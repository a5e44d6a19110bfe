//! Reading stored JSON, whose field `format` is its version.

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Fails on what a later release wrote, whatever its shape. Damage is left for the caller to find.
pub fn refuse_newer(json: &[u8], newest: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let format = serde_json::from_slice(json).map_or(newest, |header: Header| header.format);
    ensure!(format <= newest, "it has format {format}, which needs a newer skeg");
    Ok(())
}

pub fn parse_versioned<T: DeserializeOwned>(json: &[u8], newest: u32) -> Result<T> {
    refuse_newer(json, newest)?;
    parse(json)
}

/// Its error never quotes a value, which could be a key.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| match error.to_string() {
        text if !error.is_data() || text.starts_with("missing field") => anyhow!("it is damaged: {text}"),
        _ => anyhow!("it is damaged: unexpected value at line {} column {}", error.line(), error.column()),
    })
}
