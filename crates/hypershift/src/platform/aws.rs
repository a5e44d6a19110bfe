//! Amazon Web Services, on a VPC and roles that exist already.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::services::Ingress;
use super::{ENDPOINT_ACCESS, Platform, USUAL_NAMING};
use crate::files::Document;
use crate::go_style::{CloudFlags, Unused};
use crate::render::Draft;
use crate::values::{self, Pair, compact, extend, items, or};

const ROLES: [&str; 7] = [
    "controlPlaneOperatorARN",
    "imageRegistryARN",
    "ingressARN",
    "kubeCloudControllerARN",
    "networkARN",
    "nodePoolManagementARN",
    "storageARN",
];

#[derive(Args)]
pub struct Aws {
    /// What `hypershift create infra aws` wrote: the VPC, its zones and DNS
    #[arg(long, value_name = "FILE")]
    infra_json: String,
    /// What `hypershift create iam aws` wrote: roles, issuer and instance profile
    #[arg(long, value_name = "FILE")]
    iam_json: String,
    #[arg(long, default_value = "us-east-1")]
    region: String,
    /// [default: m5.large, or m6g.large on arm64]
    #[arg(long, default_value_t, value_name = "TYPE")]
    instance_type: String,
    #[arg(long, default_value = "gp3", value_name = "TYPE")]
    root_volume_type: String,
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(8..), value_name = "GIB")]
    root_volume_size: u32,
    #[arg(long, value_name = "N")]
    root_volume_iops: Option<u32>,
    /// The KMS key that encrypts root volumes
    #[arg(long, default_value_t, value_name = "KEY")]
    root_volume_kms_key: String,
    /// From where the control plane is reached
    #[arg(long, default_value = "Public", value_parser = ENDPOINT_ACCESS, value_name = "ACCESS")]
    endpoint_access: String,
    /// Tags of the resources that the operator makes
    #[arg(long, value_parser = values::pair, value_delimiter = ',', value_name = "KEY=VALUE,...")]
    additional_tags: Vec<Pair>,
    /// Add the tags that ROSA's managed policies ask for
    #[arg(long)]
    use_rosa_managed_policies: bool,
    /// Let Karpenter make nodes
    #[arg(long)]
    auto_node: bool,
    /// A Secret in the namespace with pullSecret, ssh-publickey and ssh-privatekey
    #[arg(long, default_value_t, value_parser = values::dns_name, value_name = "NAME")]
    secret_creds: String,
    /// The key that signs service account tokens
    #[arg(long, default_value_t, value_name = "FILE")]
    sa_token_issuer_private_key_path: String,
    #[command(flatten)]
    unused: Unused<Aws>,
}

impl CloudFlags for Aws {
    const WITH_VALUE: &str = "aws-creds sts-creds role-arn vpc-owner-aws-creds zones kms-key-arn oidc-issuer-url \
        vpc-cidr proxy-vpc-endpoint-service-name";
    const SWITCHES: &str = "enable-proxy enable-secure-proxy single-nat-gateway multi-arch public-only shared-role \
        private-zones-in-cluster-account";
}

impl Platform for Aws {
    fn credentials_secret(&self) -> Option<&str> {
        Some(&*self.secret_creds).filter(|name| !name.is_empty())
    }

    fn complete(&self, draft: &mut Draft) -> Result<()> {
        let flags = draft.flags;
        self.unused.notice().inspect(|notice| draft.user.tell(notice));
        let infra = draft.adopt_infrastructure(&self.infra_json, USUAL_NAMING)?;
        let iam = Document::read("--iam-json", &self.iam_json)?;
        let (ours, theirs) = (infra.text("infraID"), iam.text("infraID"));
        ensure!(or(theirs, ours) == ours, "{} is for `{theirs}`, but {} for `{ours}`", iam.origin, infra.origin);
        draft.compare_region("--region", &self.region, infra.text("region"));
        if !infra.text("machineCIDR").is_empty() {
            let range = infra.text("machineCIDR").parse();
            draft.set_machine_network(range.with_context(|| format!("{} has a bad `machineCIDR`", infra.origin))?);
        }
        if infra.root["publicOnly"] == true {
            draft.annotations.insert("hypershift.openshift.io/aws-machine-public-ips".into(), "true".into());
        }
        let volume = &mut draft.spec["etcd"]["managed"]["storage"]["persistentVolume"];
        volume["storageClassName"] = json!(or(&flags.etcd_storage_class, "gp3-csi"));
        let settings = json!({
            "autoNode": self.auto_node.then(|| karpenter(&iam)).transpose()?,
            "issuerURL": iam.needed("issuerURL")?,
            "secretEncryption": self.encryption(&iam)?,
            "services": Ingress::named(flags, &self.endpoint_access).services(),
        });
        extend(&mut draft.spec, settings);
        add_proxy(draft, &infra)?;
        draft
            .add_signing_key(&format!("{}-sa-token-issuer-key", flags.name), &self.sa_token_issuer_private_key_path)?;
        draft.set_platform("AWS", self.settings(&infra, &iam)?);
        for index in 0..items(infra.get("zones")).count() {
            let machines = json!({
                "instanceProfile": iam.needed("profileName")?,
                "instanceType": or(&self.instance_type, if flags.is_arm() { "m6g.large" } else { "m5.large" }),
                "rootVolume": compact(json!({
                    "encryptionKey": self.root_volume_kms_key,
                    "iops": self.root_volume_iops.filter(|&iops| iops > 0),
                    "size": self.root_volume_size,
                    "type": self.root_volume_type,
                })),
                "subnet": {"id": infra.needed(&format!("zones.{index}.subnetID"))?},
            });
            draft.add_pool(infra.needed(&format!("zones.{index}.name"))?, machines);
        }
        Ok(())
    }
}

impl Aws {
    fn settings(&self, infra: &Document, iam: &Document) -> Result<Value> {
        let mut tags: BTreeMap<_, _> = self.additional_tags.iter().map(|(key, value)| (&**key, &**value)).collect();
        if self.use_rosa_managed_policies {
            tags.extend([("red-hat-managed", "true"), ("red-hat-clustertype", "rosa")]);
        }
        let roles = ROLES.into_iter().map(|role| Ok((role, iam.needed(&format!("roles.{role}"))?)));
        let mut settings = compact(json!({
            "cloudProviderConfig": {
                "subnet": {"id": infra.needed("zones.0.subnetID")?},
                "vpc": infra.needed("vpcID")?,
                "zone": infra.needed("zones.0.name")?,
            },
            "endpointAccess": self.endpoint_access,
            "multiArch": false,
            "region": self.region,
            "resourceTags": tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect::<Value>(),
            "rolesRef": roles.collect::<Result<Value>>()?,
        }));
        let (ingress, control_plane) = (iam.text("sharedIngressRoleARN"), iam.text("sharedControlPlaneRoleARN"));
        if !ingress.is_empty() && !control_plane.is_empty() {
            let roles = json!({"ingressARN": ingress, "controlPlaneARN": control_plane});
            settings["sharedVPC"] = json!({"rolesRef": roles, "localZoneID": infra.needed("localZoneID")?});
            settings["additionalAllowedPrincipals"] = json!([control_plane]);
        }
        Ok(settings)
    }

    fn encryption(&self, iam: &Document) -> Result<Value> {
        let role = iam.text("kmsProviderRoleARN");
        if role.is_empty() {
            return Ok(Value::Null);
        }
        let aws =
            json!({"activeKey": {"arn": iam.needed("kmsKeyARN")?}, "auth": {"awsKms": role}, "region": self.region});
        Ok(json!({"type": "kms", "kms": {"provider": "AWS", "aws": aws}}))
    }
}

fn karpenter(iam: &Document) -> Result<Value> {
    let karpenter = json!({"platform": "AWS", "aws": {"roleARN": iam.needed("karpenterRoleARN")?}});
    Ok(json!({"provisionerConfig": {"name": "Karpenter", "karpenter": karpenter}}))
}

fn add_proxy(draft: &mut Draft, infra: &Document) -> Result<()> {
    let name = or(infra.text("Name"), &draft.flags.name);
    let authority = match infra.text("proxyCA") {
        "" => json!({"name": ""}),
        bundle => draft.add_authorities(&format!("{name}-proxy-ca"), bundle),
    };
    let (plain, secure) = (infra.text("proxyAddr"), or(infra.text("secureProxyAddr"), infra.text("proxyAddr")));
    if !secure.is_empty() {
        let proxy = compact(json!({"httpProxy": plain, "httpsProxy": secure, "trustedCA": authority}));
        draft.spec["configuration"]["proxy"] = proxy;
    }
    let key = BASE64_STANDARD.decode(infra.text("proxyPrivateSSHKey")).ok();
    let key = key.with_context(|| format!("{} has no base64 in `proxyPrivateSSHKey`", infra.origin))?;
    if !key.is_empty() {
        draft.add_named_secret(&format!("{name}-proxy-ssh-key"), &[("privatekey", key)]);
    }
    Ok(())
}
