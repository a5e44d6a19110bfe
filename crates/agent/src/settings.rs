//! Reading the configuration file.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use skeg_protocol::agent::{Config, FORMAT};
use skeg_protocol::format::parse_versioned;
use skeg_protocol::{paths, sha256};

pub struct Settings {
    /// It has at least one address.
    pub config: Config,
    pub digest: String,
}

pub fn load() -> Result<Settings> {
    read(|bytes| {
        let config: Config = parse_versioned(bytes, FORMAT)?;
        ensure!(!config.addresses.is_empty(), "the node has no address");
        if let Some(shared) = &config.virtual_ip {
            ensure!(!config.addresses.contains(&shared.address), "the virtual IP is this node's own address");
        }
        Ok(Settings { config, digest: sha256(bytes) })
    })
}

/// The program that should run, even if only that program can read the rest of the file.
pub fn program() -> Result<String> {
    read(|bytes| Ok(serde_json::from_slice::<Preamble>(bytes)?.program))
}

/// What every format has.
#[derive(Deserialize)]
struct Preamble {
    program: String,
}

fn read<T>(parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let attempt = || parse(&std::fs::read(paths::AGENT_CONFIG)?);
    attempt().with_context(|| format!("cannot use {}", paths::AGENT_CONFIG))
}
