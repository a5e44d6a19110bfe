//! Add-ons: objects that skeg keeps in the cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigPatch, is_default};

/// The add-ons that need nothing but a name. The network plug-ins are chosen by `network.plugin` instead.
pub const CATALOGUE: [&str; 14] = [
    "argo-cd",
    "aws-cloud-controller",
    "aws-ebs-csi",
    "cert-manager",
    "dex",
    "flux",
    "hetzner-cloud-controller",
    "hetzner-csi",
    "metallb",
    "metrics-server",
    "multus",
    "nfs",
    "registry",
    "traefik",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Addon {
    /// With no `manifests`, `urls`, `kustomize` or `chart`, it names an entry of the catalogue.
    pub name: String,
    /// The version of a catalogue entry. Default: the one that the cluster first got.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// For objects that name none. It is made if it is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// YAML or JSON files, and folders of them.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifests: Vec<PathBuf>,
    /// Manifests to download. Each may end in `#sha256=DIGEST`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub urls: Vec<String>,
    /// A folder with a kustomization.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub kustomize: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub chart: Option<Chart>,
    /// Files of values for a chart or a catalogue entry. A later one wins.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_files: Vec<PathBuf>,
    /// Values on top of `valuesFiles`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: ConfigPatch,
    /// Dotted names of values, each with the file that holds it.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_values: BTreeMap<String, PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub patches: Vec<ObjectPatch>,
    /// Images of containers, each with the one to run instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: BTreeMap<String, String>,
    /// Whether it is applied before an upgrade changes nodes, or after. Default: `late`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<Phase>,
    /// Whether to wait until it is ready before going on. Default: `true`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<bool>,
}

impl Addon {
    /// Whether it says where its objects come from, rather than leaving that to the catalogue.
    pub fn has_source(&self) -> bool {
        self.has_manifests() || self.kustomize.is_some() || self.chart.is_some()
    }

    pub fn has_manifests(&self) -> bool {
        !self.manifests.is_empty() || !self.urls.is_empty()
    }
}

/// A Helm chart: a `path`, a `url`, or a `repository` with a `name` and a `version`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Chart {
    /// A folder or an archive.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<PathBuf>,
    /// An archive to download. It may end in `#sha256=DIGEST`.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// An `https`, `http` or `oci` URL.
    #[serde(skip_serializing_if = "is_default")]
    pub repository: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// Further APIs that the templates are told the cluster has.
    #[serde(skip_serializing_if = "is_default")]
    pub api_versions: Vec<String>,
}

/// A change to the add-on's objects of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ObjectPatch {
    pub kind: String,
    /// Default: every object of the kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// A JSON merge patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge: ConfigPatch,
    /// Leaves the object out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omit: bool,
}

/// Early objects are applied before nodes change, late ones after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Early,
    Late,
}

/// Splits a URL from the SHA-256 that its fragment pins it to.
pub fn split_pin(url: &str) -> (&str, Option<&str>) {
    url.split_once("#sha256=").map_or((url, None), |(url, digest)| (url, Some(digest)))
}
