//! IBM Power Virtual Server, on a workspace that exists already.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::services::Ingress;
use super::{Naming, Platform};
use crate::go_style::{CloudFlags, Unused};
use crate::render::Draft;
use crate::values::compact;

/// The name of each Secret in the infrastructure file, and the field that refers to it.
const SECRETS: [(&str, &str); 5] = [
    ("KubeCloudControllerManager", "kubeCloudControllerCreds"),
    ("NodePoolManagement", "nodePoolManagementCreds"),
    ("IngressOperator", "ingressOperatorCloudCreds"),
    ("StorageOperator", "storageOperatorCloudCreds"),
    ("ImageRegistryOperator", "imageRegistryOperatorCloudCreds"),
];

#[derive(Args)]
pub struct PowerVs {
    /// What `hypershift create infra powervs` wrote: the workspace, VPC, DNS and credentials
    #[arg(long, value_name = "FILE")]
    infra_json: String,
    /// The resource group of the infrastructure; required
    #[arg(long, default_value_t, value_name = "GROUP")]
    resource_group: String,
    #[arg(long, default_value = "us-south")]
    region: String,
    #[arg(long, default_value = "us-south")]
    zone: String,
    #[arg(long, default_value = "us-south", value_name = "REGION")]
    vpc_region: String,
    /// The system that hosts the machines
    #[arg(long, default_value = "s922", value_name = "TYPE")]
    sys_type: String,
    #[arg(long, default_value = "shared", value_parser = ["dedicated", "shared", "capped"], value_name = "TYPE")]
    proc_type: String,
    /// Of each machine
    #[arg(long, default_value = "0.5", value_parser = processors, value_name = "N")]
    processors: String,
    /// Of each machine
    #[arg(long, default_value_t = 32, value_name = "GIB")]
    memory: u32,
    #[command(flatten)]
    unused: Unused<PowerVs>,
}

impl CloudFlags for PowerVs {
    const WITH_VALUE: &str = "cloud-instance-id vpc transit-gateway transit-gateway-location";
    const SWITCHES: &str = "debug recreate-secrets transit-gateway-global-routing";
}

fn processors(text: &str) -> Result<String> {
    ensure!(text.parse::<f32>().is_ok_and(|count| count > 0.0 && count.is_finite()), "it is not a number such as 0.5");
    Ok(text.into())
}

impl Platform for PowerVs {
    fn complete(&self, draft: &mut Draft) -> Result<()> {
        self.unused.notice().inspect(|notice| draft.user.tell(notice));
        draft.need("--resource-group", &self.resource_group)?;
        let naming = Naming { infra_id: "id", public_zone: "cisDomainID", private_zone: "cisDomainID" };
        let infra = draft.adopt_infrastructure(&self.infra_json, naming)?;
        draft.compare_region("--region", &self.region, infra.text("region"));
        draft.compare_region("--zone", &self.zone, infra.text("zone"));
        draft.compare_region("--vpc-region", &self.vpc_region, infra.text("vpcRegion"));
        draft.set_machine_network("10.0.0.0/16".parse()?);
        draft.spec["services"] = Ingress::unnamed(draft.flags).services();
        let mut settings = json!({
            "accountID": infra.needed("accountID")?,
            "cisInstanceCRN": infra.needed("cisCrn")?,
            "region": self.region,
            "resourceGroup": self.resource_group,
            "serviceInstanceID": infra.needed("cloudInstanceID")?,
            "subnet": {"id": infra.text("dhcpSubnetID"), "name": infra.text("dhcpSubnet")},
            "vpc": compact(json!({"name": infra.needed("vpcName")?, "region": self.vpc_region, "subnet": infra.text("vpcSubnetName")})),
            "zone": self.zone,
        });
        for (name, field) in SECRETS {
            settings[field] = json!({"name": infra.needed(&format!("secrets.{name}.metadata.name"))?});
            let mut secret = infra.get(&format!("secrets.{name}")).clone();
            let is_secret = secret.get("kind").is_none_or(|kind| kind == "Secret");
            ensure!(is_secret, "{} has no Secret in `secrets.{name}`", infra.origin);
            secret["metadata"] = compact(secret["metadata"].take());
            draft.supporting.push(secret);
        }
        draft.set_platform("PowerVS", settings);
        let machines = json!({"memoryGiB": self.memory, "processorType": self.proc_type, "processors": self.processors, "systemType": self.sys_type});
        draft.add_pool("", machines)["spec"]["arch"] = json!("ppc64le");
        Ok(())
    }
}
