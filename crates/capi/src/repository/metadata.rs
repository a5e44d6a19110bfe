//! `metadata.yaml`: which contract each series of releases follows.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::management::INVENTORY_API;
use crate::{Version, bad_input, refuse};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    api_version: String,
    /// Some providers leave it out.
    kind: Option<String>,
    release_series: Vec<Series>,
    #[serde(skip)]
    label: String,
}

#[derive(Deserialize)]
struct Series {
    #[serde(default)]
    major: u64,
    #[serde(default)]
    minor: u64,
    contract: String,
}

impl Metadata {
    pub fn parse(text: &str, label: &str) -> Result<Self> {
        let reading = || {
            let metadata: Self = serde_json::from_value(skeg_addons::parse(text)?.pop().context("it is empty")?)?;
            ensure!(metadata.api_version == INVENTORY_API, "its apiVersion is not {INVENTORY_API}");
            ensure!(metadata.kind.as_ref().is_none_or(|kind| kind == "Metadata"), "its kind is not Metadata");
            ensure!(!metadata.release_series.is_empty(), "it lists no releaseSeries");
            Ok(Self { label: label.into(), ..metadata })
        };
        reading().with_context(|| format!("the metadata.yaml of `{label}` is faulty")).map_err(bad_input)
    }

    pub fn contract(&self, version: &Version) -> Result<&str> {
        match self.release_series.iter().find(|series| (series.major, series.minor) == version.series()) {
            Some(series) => Ok(&series.contract),
            None => refuse!("`{}` {version} belongs to no release series of its metadata.yaml", self.label),
        }
    }

    /// Those of the series of `version` and of all later ones, oldest first.
    pub fn contracts_from(&self, version: &Version) -> Vec<&str> {
        let mut later: Vec<_> =
            self.release_series.iter().filter(|it| (it.major, it.minor) >= version.series()).collect();
        later.sort_by_key(|series| (series.major, series.minor));
        let mut contracts: Vec<_> = later.into_iter().map(|series| series.contract.as_str()).collect();
        contracts.dedup();
        contracts
    }
}
