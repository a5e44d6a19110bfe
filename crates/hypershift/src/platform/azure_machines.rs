//! The NodePools of a cluster on Azure.

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::files::Document;
use crate::render::Draft;
use crate::values::{compact, or};

const ZONES: [&str; 3] = ["1", "2", "3"];
const DISKS: [&str; 4] = ["Premium_LRS", "PremiumV2_LRS", "Standard_LRS", "StandardSSD_LRS"];

#[derive(Args)]
pub struct Machines {
    /// [default: Standard_D4s_v5, or Standard_D4ps_v5 on arm64]
    #[arg(long, default_value_t, value_name = "SIZE")]
    instance_type: String,
    /// Make a NodePool in each of these zones
    #[arg(long, value_parser = ZONES, value_delimiter = ',', value_name = "ZONE,...")]
    availability_zones: Vec<String>,
    /// The zone of the only NodePool
    #[arg(long, value_parser = ZONES, conflicts_with = "availability_zones", value_name = "ZONE")]
    availability_zone: Option<String>,
    /// [default: the infrastructure's]
    #[arg(long, default_value_t, value_name = "ID")]
    nodepool_subnet_id: String,
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(16..), value_name = "GIB")]
    root_disk_size: u32,
    #[arg(long, default_value = "Premium_LRS", value_parser = DISKS, value_name = "TYPE")]
    disk_storage_account_type: String,
    #[arg(long, default_value_t, value_name = "ID")]
    disk_encryption_set_id: String,
    /// Keep root disks on the machines' hosts
    #[arg(long)]
    enable_ephemeral_disk: bool,
    #[arg(long, value_parser = ["Enabled", "Disabled"], value_name = "CHOICE")]
    encryption_at_host: Option<String>,
    /// Where boot diagnostics go
    #[arg(long, value_parser = ["Disabled", "Managed", "UserManaged"], value_name = "TYPE")]
    diagnostics_storage_account_type: Option<String>,
    /// The account, for UserManaged
    #[arg(long, default_value_t, value_name = "URI")]
    diagnostics_storage_account_uri: String,
    /// Boot from a Marketplace image, named by these four flags
    #[arg(long, default_value_t, value_name = "PUBLISHER")]
    marketplace_publisher: String,
    #[arg(long, default_value_t, value_name = "OFFER")]
    marketplace_offer: String,
    #[arg(long, default_value_t, value_name = "SKU")]
    marketplace_sku: String,
    #[arg(long, default_value_t, value_name = "VERSION")]
    marketplace_version: String,
    /// The Hyper-V generation of a Marketplace image
    #[arg(long, value_parser = ["Gen1", "Gen2"], value_name = "GENERATION")]
    image_generation: Option<String>,
}

impl Machines {
    pub fn add_pools(&self, draft: &mut Draft, infra: &Document) -> Result<()> {
        let size = if draft.flags.is_arm() { "Standard_D4ps_v5" } else { "Standard_D4s_v5" };
        let mut settings = compact(json!({
            "availabilityZone": self.availability_zone,
            "diagnostics": self.diagnostics()?,
            "encryptionAtHost": self.encryption_at_host,
            "image": self.image(infra.text("bootImageID"))?,
            "osDisk": compact(json!({
                "diskStorageAccountType": self.disk_storage_account_type,
                "encryptionSetID": self.disk_encryption_set_id,
                "persistence": self.enable_ephemeral_disk.then_some("Ephemeral"),
                "sizeGiB": self.root_disk_size,
            })),
            "subnetID": or(&self.nodepool_subnet_id, infra.text("subnetID")),
            "vmSize": or(self.instance_type.trim(), size),
        }));
        for (index, zone) in self.availability_zones.iter().enumerate() {
            ensure!(!self.availability_zones[..index].contains(zone), "--availability-zones names {zone} twice");
            settings["availabilityZone"] = json!(zone);
            draft.add_pool(zone, settings.clone());
        }
        if self.availability_zones.is_empty() {
            draft.add_pool("", settings);
        }
        Ok(())
    }

    /// With neither image, the operator takes the release's from the Marketplace.
    fn image(&self, boot_image: &str) -> Result<Value> {
        let parts @ [publisher, offer, sku, version] =
            [&self.marketplace_publisher, &self.marketplace_offer, &self.marketplace_sku, &self.marketplace_version];
        let is_whole = parts.iter().all(|part| part.is_empty() == publisher.is_empty());
        ensure!(is_whole, "--marketplace-publisher, -offer, -sku and -version need each other");
        if publisher.is_empty() && !boot_image.is_empty() {
            return Ok(json!({"type": "ImageID", "imageID": boot_image}));
        }
        let generation = &self.image_generation;
        let image = json!({"publisher": publisher, "offer": offer, "sku": sku, "version": version, "imageGeneration": generation});
        Ok(json!({"type": "AzureMarketplace", "azureMarketplace": compact(image)}))
    }

    fn diagnostics(&self) -> Result<Option<Value>> {
        let (kind, uri) = (self.diagnostics_storage_account_type.as_deref(), &self.diagnostics_storage_account_uri);
        ensure!(
            uri.is_empty() != (kind == Some("UserManaged")),
            "--diagnostics-storage-account-uri and --diagnostics-storage-account-type UserManaged need each other"
        );
        let account = (!uri.is_empty()).then(|| json!({"storageAccountURI": uri}));
        Ok(kind.map(|kind| compact(json!({"storageAccountType": kind, "userManaged": account}))))
    }
}
