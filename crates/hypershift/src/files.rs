//! The files that flags name.

use std::fs::{File, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::values::text;

/// What a Secret or ConfigMap can hold.
const MOST_BYTES: u64 = 1 << 20;

/// The text of the file that `flag` names.
pub fn read(flag: &str, path: &str) -> Result<String> {
    let reading = || {
        let text = skeg_spec::read_text_within(File::open(path)?, MOST_BYTES)?;
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(text.replace("\r\n", "\n"))
    };
    reading().with_context(|| format!("cannot read {flag} {path}"))
}

/// JSON or YAML. No error quotes it, since it may hold credentials.
pub fn parse(text: &str) -> Result<Value> {
    serde_json::from_str(text).or_else(|_| serde_saphyr::from_str(text)).map_err(|error: serde_saphyr::Error| {
        let place = error.location().map(|place| format!(" at line {}", place.line()));
        anyhow!("it is not sound JSON or YAML{}", place.unwrap_or_default())
    })
}

/// A JSON or YAML file, whose fields are named by paths such as `zones.0.name`.
pub struct Document {
    pub origin: String,
    pub root: Value,
}

impl Document {
    pub fn read(flag: &str, path: &str) -> Result<Self> {
        let origin = format!("{flag} {path}");
        Ok(Self { root: parse(&read(flag, path)?).with_context(|| format!("cannot read {origin}"))?, origin })
    }

    pub fn get(&self, field: &str) -> &Value {
        self.root.pointer(&format!("/{}", field.replace('.', "/"))).unwrap_or(&Value::Null)
    }

    /// Empty if it is absent.
    pub fn text(&self, field: &str) -> &str {
        text(self.get(field))
    }

    pub fn needed(&self, field: &str) -> Result<&str> {
        let found = self.text(field);
        ensure!(!found.is_empty(), "{} has no text in `{field}`", self.origin);
        Ok(found)
    }
}

pub fn write(path: &Path, text: &str, is_private: bool) -> std::io::Result<()> {
    let mode = if is_private { 0o600 } else { 0o666 };
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)?;
    // A file that was there before keeps its mode otherwise.
    if is_private && file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    file.write_all(text.as_bytes())
}
