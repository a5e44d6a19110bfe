//! Azure, on a network and identities that exist already.

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::azure_machines::Machines;
use super::services::Ingress;
use super::{ENDPOINT_ACCESS, Platform, USUAL_NAMING};
use crate::files::Document;
use crate::go_style::{CloudFlags, Unused};
use crate::render::Draft;
use crate::values::{compact, extend, text};

/// Each has a managed identity.
const COMPONENTS: [&str; 8] = [
    "cloudProvider",
    "controlPlaneOperator",
    "disk",
    "file",
    "imageRegistry",
    "ingress",
    "network",
    "nodePoolManagement",
];
const CLOUDS: [&str; 5] = ["azure.net", "usgovcloudapi.net", "azure.cn", "microsoftazure.de", "sovcloud-api.fr"];

#[derive(Args)]
#[command(mut_arg("resource-group-tags", |flag| flag.short('t')))]
pub struct Azure {
    /// What `hypershift create infra azure` wrote: the network, DNS and identities
    #[arg(long, value_name = "FILE")]
    infra_json: String,
    /// A file with subscriptionId and tenantId
    #[arg(long, value_name = "FILE")]
    azure_creds: String,
    /// The infrastructure's own wins
    #[arg(long, default_value_t)]
    location: String,
    /// From where the control plane is reached
    #[arg(long, default_value = "Public", value_parser = ENDPOINT_ACCESS, value_name = "ACCESS")]
    endpoint_access: String,
    /// The subnet of the Private Link's NAT addresses [default: the infrastructure's]
    #[arg(long, value_parser = subnet, value_name = "ID")]
    endpoint_access_private_nat_subnet_id: Option<String>,
    /// Further subscriptions that may use the Private Link
    #[arg(long, value_delimiter = ',', value_name = "ID,...")]
    endpoint_access_private_additional_allowed_subscriptions: Vec<String>,
    /// How the OAuth server is published
    #[arg(long, default_value = "Route", value_parser = ["Route", "LoadBalancer"], value_name = "STRATEGY")]
    oauth_publishing_strategy: String,
    /// Encrypt Secrets with this key of a vault
    #[arg(long, value_parser = vault_key, value_name = "URL")]
    encryption_key_id: Option<Value>,
    /// With managed identities, the vault's secret that holds the credentials for that key
    #[arg(long, default_value_t, value_name = "NAME")]
    kms_credentials_secret_name: String,
    /// The issuer of service account tokens
    #[arg(long, default_value_t, value_name = "URL")]
    oidc_issuer_url: String,
    /// The key that signs them
    #[arg(long, default_value_t, value_name = "FILE")]
    sa_token_issuer_private_key_path: String,
    #[command(flatten)]
    machines: Machines,
    #[arg(long, hide = true, requires = "data_plane_identities_file")]
    managed_identities_file: Option<String>,
    #[arg(long, hide = true, requires = "managed_identities_file")]
    data_plane_identities_file: Option<String>,
    #[arg(long, hide = true, conflicts_with_all = ["managed_identities_file", "data_plane_identities_file"])]
    workload_identities_file: Option<String>,
    #[command(flatten)]
    unused: Unused<Azure>,
}

impl CloudFlags for Azure {
    const WITH_VALUE: &str =
        "resource-group-name vnet-id subnet-id network-security-group-id resource-group-tags dns-zone-rg-name";
    const SWITCHES: &str = "";
}

fn subnet(id: &str) -> Result<String> {
    let lower = id.to_lowercase();
    let parts: Vec<_> = lower.split('/').collect();
    let is_subnet = matches!(
        parts[..],
        [
            "",
            "subscriptions",
            _,
            "resourcegroups",
            _,
            "providers",
            "microsoft.network",
            "virtualnetworks",
            _,
            "subnets",
            _
        ]
    );
    ensure!(is_subnet, "it is not the resource ID of a subnet");
    Ok(id.into())
}

fn vault_key(url: &str) -> Result<Value> {
    let parse = || {
        let parsed = reqwest::Url::parse(url).ok()?;
        let (vault, domain) = parsed.host_str()?.split_once('.')?;
        let (service, _) = domain.split_once('.').filter(|(_, cloud)| CLOUDS.contains(cloud))?;
        let (_, kind) = [("vault", "KeyVault"), ("managedhsm", "ManagedHSM")].into_iter().find(|it| it.0 == service)?;
        let (name, version) = parsed.path().strip_prefix("/keys/")?.split_once('/')?;
        let key = json!({"keyVaultName": vault, "keyName": name, "keyVersion": version});
        let is_whole = !name.is_empty() && !version.is_empty() && !version.contains('/');
        is_whole.then(|| json!({"activeKey": key, "keyVaultType": kind}))
    };
    parse().context("write it as https://VAULT.vault.azure.net/keys/NAME/VERSION")
}

impl Platform for Azure {
    fn complete(&self, draft: &mut Draft) -> Result<()> {
        let flags = draft.flags;
        self.unused.notice().inspect(|notice| draft.user.tell(notice));
        if self.managed_identities_file.is_some() || self.workload_identities_file.is_some() {
            draft.user.tell("ignoring the identity files: identities come from --infra-json");
        }
        let balances_oauth = self.oauth_publishing_strategy == "LoadBalancer";
        let is_allowed = !balances_oauth || self.managed_identities_file.is_none();
        ensure!(is_allowed, "--oauth-publishing-strategy LoadBalancer does not work with managed identities");
        let infra = draft.adopt_infrastructure(&self.infra_json, USUAL_NAMING)?;
        draft.overrule("--location", &self.location, infra.needed("region")?);
        refuse_shadowing(&flags.external_dns_domain, &flags.name, text(&draft.spec["dns"]["baseDomain"]))?;

        let credentials = Document::read("--azure-creds", &self.azure_creds)?;
        let (subscription, tenant) = (credentials.needed("subscriptionId")?, credentials.needed("tenantId")?);
        draft.add_secret("cloud-credentials", &[("AZURE_SUBSCRIPTION_ID", subscription), ("AZURE_TENANT_ID", tenant)]);
        // HyperShift puts no dash here.
        draft.add_signing_key(&format!("{}sa-token-issuer-key", flags.name), &self.sa_token_issuer_private_key_path)?;

        let mut ingress = Ingress { balances_oauth, ..Ingress::named(flags, &self.endpoint_access) };
        ingress.routes_api |= self.endpoint_access == "Private";
        let (issuer, encryption) = (&self.oidc_issuer_url, self.encryption(&infra)?);
        extend(
            &mut draft.spec,
            json!({"issuerURL": issuer, "secretEncryption": encryption, "services": ingress.services()}),
        );
        let mut settings = self.settings(draft, &infra)?;
        extend(&mut settings, json!({"subscriptionID": subscription, "tenantID": tenant}));
        draft.set_platform("Azure", settings);
        self.machines.add_pools(draft, &infra)
    }
}

impl Azure {
    fn settings(&self, draft: &Draft, infra: &Document) -> Result<Value> {
        let is_private = self.endpoint_access != "Public";
        let link = compact(json!({
            "natSubnetID": self.endpoint_access_private_nat_subnet_id.as_deref().unwrap_or(infra.text("natSubnetID")),
            "additionalAllowedSubscriptions": self.endpoint_access_private_additional_allowed_subscriptions,
        }));
        if is_private && link == json!({}) {
            draft.need("--endpoint-access-private-nat-subnet-id", "")?;
        }
        Ok(compact(json!({
            "azureAuthenticationConfig": authentication(infra),
            "location": infra.needed("region")?,
            "private": is_private.then(|| json!({"type": "PrivateLink", "privateLink": link})),
            "resourceGroup": infra.needed("resourceGroupName")?,
            "securityGroupID": infra.needed("securityGroupID")?,
            "subnetID": infra.needed("subnetID")?,
            "topology": (is_private || has_workload_identities(infra)).then_some(&self.endpoint_access),
            "vnetID": infra.needed("vnetID")?,
        })))
    }

    fn encryption(&self, infra: &Document) -> Result<Value> {
        let Some(mut azure) = self.encryption_key_id.clone() else { return Ok(Value::Null) };
        if has_workload_identities(infra) {
            azure["workloadIdentity"] = json!({"clientID": infra.needed("kmsClientID")?});
        } else {
            azure["kms"] = managed_identity("", &self.kms_credentials_secret_name);
        }
        Ok(json!({"type": "kms", "kms": {"provider": "Azure", "azure": azure}}))
    }
}

/// The private zone of such a domain would hide the names of the cluster's applications.
fn refuse_shadowing(external: &str, name: &str, base: &str) -> Result<()> {
    let dotted = |domain: &str| format!(".{}", domain.trim_end_matches('.').to_lowercase());
    let shadows = dotted(&format!("{name}.{base}")).ends_with(&dotted(external));
    ensure!(!shadows, "--external-dns-domain {external} would shadow the cluster's own domain, {name}.{base}");
    Ok(())
}

fn has_workload_identities(infra: &Document) -> bool {
    infra.get("workloadIdentities").is_object()
}

fn managed_identity(client: &str, secret: &str) -> Value {
    let mut identity = compact(json!({"clientID": client, "objectEncoding": "utf-8"}));
    identity["credentialsSecretName"] = json!(secret);
    identity
}

fn authentication(infra: &Document) -> Value {
    if has_workload_identities(infra) {
        let identities = infra.get("workloadIdentities");
        return json!({"azureAuthenticationConfigType": "WorkloadIdentities", "workloadIdentities": identities});
    }
    let field = |owner: &str, name: &str| infra.text(&format!("controlPlaneMIs.controlPlane.{owner}.{name}"));
    let identity = |owner| (owner, managed_identity(field(owner, "clientID"), field(owner, "credentialsSecretName")));
    let mut control_plane: Value = COMPONENTS.into_iter().map(identity).collect();
    let vault = "managedIdentitiesKeyVault";
    control_plane[vault] = json!({"name": field(vault, "name"), "tenantID": field(vault, "tenantID")});
    let data_plane = ["diskMSIClientID", "fileMSIClientID", "imageRegistryMSIClientID"]
        .map(|name| (name, infra.text(&format!("dataPlaneIdentities.{name}"))));
    let identities = json!({"controlPlane": control_plane, "dataPlane": Value::from_iter(data_plane)});
    let identities = infra.get("controlPlaneMIs").is_object().then_some(identities);
    compact(json!({"azureAuthenticationConfigType": "ManagedIdentities", "managedIdentities": identities}))
}
