//! The documents that describe an image.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use skeg_spec::Arch;

use crate::image::OCI_MANIFEST;

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// An image's manifest, or the list of its manifests for each platform.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    media_type: Option<String>,
    pub manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub platform: Option<Platform>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    /// Those of a layer that registries do not hold, as some of Windows are.
    #[serde(default)]
    urls: Vec<String>,
}

/// An image's configuration has these fields too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    os: String,
}

impl Manifest {
    pub fn is_list(&self) -> bool {
        !self.manifests.is_empty()
    }

    pub fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(if self.is_list() { OCI_INDEX } else { OCI_MANIFEST })
    }

    /// The digests of its configuration, and then of its layers.
    pub fn blobs(&self) -> Result<Vec<&str>> {
        let config = self.config.as_ref().context("its manifest names no configuration")?;
        let layers = self.layers.iter().filter(|layer| layer.urls.is_empty());
        Ok([config].into_iter().chain(layers).map(|blob| blob.digest.as_str()).collect())
    }
}

impl Platform {
    pub fn arch(&self) -> Option<Arch> {
        self.architecture.parse().ok().filter(|_| self.os == "linux")
    }
}
