//! Where things are in the repository, and the files that say what it holds.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::git::Checkout;
use crate::{bad_input, refuse};

const SETTINGS: &str = "skeg-fleet.yaml";
const FORMAT: u64 = 1;

/// A folder of a cluster's that takes the user's own files.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Profile {
    /// Applied to the management cluster, beside the objects that make the cluster
    Infrastructure,
    Controllers,
    Configuration,
    Resources,
    Applications,
}

impl Profile {
    /// Those that the cluster's own Flux applies, each once the one before it is healthy.
    pub(crate) const ORDER: [Self; 4] = [Self::Controllers, Self::Configuration, Self::Resources, Self::Applications];

    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The paths of the cluster of this name.
#[derive(Clone, Copy)]
pub struct Paths<'a>(pub &'a str);

impl Paths<'_> {
    pub fn entry(self) -> String {
        format!("management/{}.yaml", self.0)
    }

    pub fn home(self) -> String {
        format!("clusters/{}", self.0)
    }

    pub fn at(self, path: &str) -> String {
        format!("{}/{path}", self.home())
    }

    pub fn profile(self, profile: Profile) -> String {
        self.at(&profile.name())
    }

    /// The file that the objects were made from. It is not applied.
    pub fn file(self) -> String {
        self.at("cluster.yaml")
    }
}

/// What all clusters of a repository share.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    format: u64,
    /// The management cluster's public keys, and those of whoever else may read every secret.
    pub recipients: Vec<String>,
}

impl Settings {
    /// `None` if the repository has had no cluster yet. Nothing else of a later format can be relied on.
    pub fn read(checkout: &Checkout) -> Result<Option<Self>> {
        let Some(text) = checkout.read(SETTINGS)? else { return Ok(None) };
        let unreadable = || format!("cannot read {SETTINGS} in the repository");
        let document: Value = serde_saphyr::from_str(&text).with_context(unreadable)?;
        let format = document["format"].as_u64().unwrap_or_default();
        ensure!(format <= FORMAT, "the repository has format {format}, which needs a newer skeg");
        let settings: Self = serde_json::from_value(document).with_context(unreadable)?;
        ensure!(!settings.recipients.is_empty(), "{SETTINGS} lists no recipient");
        Ok(Some(settings))
    }

    /// The repository's own. The first cluster brings them.
    pub fn settle(checkout: &Checkout, recipients: &[String]) -> Result<Self> {
        if !recipients.is_empty() {
            recipients
                .chunks(1)
                .try_for_each(|one| skeg_state::encryption::encryptor(one).map(drop))
                .map_err(bad_input)?;
        }
        let Some(settings) = Self::read(checkout)? else {
            if recipients.is_empty() {
                refuse!("the first cluster of a repository needs --recipient, the management cluster's public age key");
            }
            let settings = Self { format: FORMAT, recipients: recipients.into() };
            checkout.write(SETTINGS, &serde_saphyr::to_string(&settings)?)?;
            return Ok(settings);
        };
        if let Some(other) = recipients.iter().find(|key| !settings.recipients.contains(key)) {
            refuse!("{other} is not among the recipients in the repository's {SETTINGS}");
        }
        Ok(settings)
    }
}

pub fn yaml(objects: &[Value]) -> Result<String> {
    objects.iter().map(|object| Ok(format!("---\n{}", skeg_addons::to_yaml(object)?))).collect()
}

/// A file of the user's, or standard input for `-`.
pub fn read_input(file: &Path) -> Result<String> {
    let text = match file == "-" {
        true => skeg_spec::read_text(std::io::stdin()),
        false => File::open(file).and_then(skeg_spec::read_text),
    };
    text.with_context(|| format!("cannot read {}", file.display())).map_err(bad_input)
}
