//! Where skeg keeps things on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::variable;

/// Absolute paths, which need not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folders {
    pub home: PathBuf,
    pub cache: PathBuf,
}

impl Folders {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            home: folder("SKEG_HOME", "XDG_STATE_HOME", ".local/state")?,
            cache: folder("SKEG_CACHE", "XDG_CACHE_HOME", ".cache")?,
        })
    }
}

fn folder(own: &str, xdg: &str, default: &str) -> Result<PathBuf> {
    // The XDG specification says to ignore a relative path.
    let path = match (variable(own), variable(xdg).filter(|path| Path::new(path).is_absolute())) {
        (Some(path), _) => path.into(),
        (None, Some(base)) => Path::new(&base).join("skeg"),
        (None, None) => std::env::home_dir().with_context(|| format!("set HOME or {own}"))?.join(default).join("skeg"),
    };
    std::path::absolute(path).with_context(|| format!("cannot resolve {own}"))
}
