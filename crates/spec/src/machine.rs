//! What a pool's machines are like, where a provider makes them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Arch, is_default};

/// Each provider takes some of these. A change replaces the machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct MachineSettings {
    /// A flavor, in the cloud's words.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// Flavors to try, in order, where `type` is sold out.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback_types: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<u32>,
    #[serde(rename = "memoryMiB", skip_serializing_if = "is_default")]
    pub memory_mib: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub huge_pages: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub arch: Option<Arch>,
    /// The size of the root disk.
    #[serde(rename = "diskGiB", skip_serializing_if = "is_default")]
    pub disk_gib: Option<u32>,
    /// The sizes of further, blank disks.
    #[serde(rename = "extraDisksGiB", skip_serializing_if = "is_default")]
    pub extra_disks_gib: Vec<u32>,
    /// Existing networks to join besides the cluster's.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_networks: Vec<String>,
    /// A name from the catalogue, a URL, or one of the provider's own.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// A disk image on this machine, in place of `image`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub image_file: Option<PathBuf>,
    /// What a downloaded image must hash to.
    #[serde(rename = "imageSHA256", skip_serializing_if = "is_default")]
    pub image_sha256: Option<String>,
    /// A cloud-config or a script, which cloud-init runs beside skeg's own.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub user_data_file: Option<PathBuf>,
    /// Cheaper machines, which the cloud may take back.
    #[serde(skip_serializing_if = "is_default")]
    pub spot: bool,
}

impl MachineSettings {
    pub const DEFAULT_IMAGE: &str = "debian-13";

    pub fn cpus(&self) -> u32 {
        self.cpus.unwrap_or(2)
    }

    pub fn memory_mib(&self) -> u32 {
        self.memory_mib.unwrap_or(4096)
    }

    pub fn disk_gib(&self) -> u32 {
        self.disk_gib.unwrap_or(40)
    }

    pub fn image(&self) -> &str {
        self.image.as_deref().unwrap_or(Self::DEFAULT_IMAGE)
    }

    /// These settings, but for the ones that `own` gives. An image is replaced whole.
    pub fn overridden_by(&self, own: &Self) -> Self {
        let mut shared = self.clone();
        if own.image.is_some() || own.image_file.is_some() {
            (shared.image, shared.image_file, shared.image_sha256) = (None, None, None);
        }
        let fields = |settings: &Self| serde_json::from_value(serde_json::json!(settings)).unwrap_or_default();
        let (mut merged, own): (serde_json::Map<_, _>, serde_json::Map<_, _>) = (fields(&shared), fields(own));
        merged.extend(own);
        serde_json::from_value(merged.into()).expect("both have this type's fields")
    }
}

/// How a pool gets to a new Kubernetes version. By replacement, new machines join before the old ones leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UpgradeBy {
    #[default]
    InPlace,
    Replacement,
}
