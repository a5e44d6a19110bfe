//! A cluster on virtual machines that skeg makes: what is kept of them, and what they share.

mod roster;
mod teardown;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use skeg_makers::{Client, Front, Holding, Order, UserData};
use skeg_pki::{Secret, SshKey};
use skeg_protocol::sha256;
use skeg_providers::Power;
use skeg_providers::made::{Made, MadeProvider};
use skeg_providers::ssh::SshProvider;
use skeg_render::Member;
use skeg_spec::{Arch, MachineSettings, Pool, Role, UpgradeBy, Version};

pub(crate) use roster::enrol;

use crate::Engine;
use crate::record::Record;
use crate::run::Run;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Estate {
    pub front: Front,
    /// What the machines share, and the digest of the settings that it was set up for.
    shared: Vec<Holding>,
    prepared_for: Option<String>,
    /// By name. Each is written before its machine is made.
    pub machines: BTreeMap<String, Ordered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ordered {
    /// 0 for a machine that carries the cluster's label and was ordered after this record was written.
    place: u32,
    token: String,
    /// Its SSH keys follow from it, so they end with the machine.
    secret: Secret,
    /// Stands for its settings, and for the content of its user data.
    design: String,
    /// Of its kubelet. In a pool that upgrades by replacement, of its first.
    version: Option<Version>,
}

impl Ordered {
    fn new(place: u32, design: String) -> Result<Self> {
        let (token, secret) = (skeg_pki::random_hex::<16>()?, skeg_pki::random_hex::<32>()?.into());
        Ok(Self { place, token, secret, design, version: None })
    }
}

impl Record {
    fn ordered(&self, member: &Member) -> Option<&Ordered> {
        self.estate.as_ref()?.machines.get(&member.name)
    }

    /// What the file asks of the member's machine.
    pub(crate) fn machine_settings(&self, member: &Member) -> Option<MachineSettings> {
        Some(member.pool(self.spec())?.machine_at(self.ordered(member)?.place))
    }

    fn user_data(&self, settings: &MachineSettings) -> Option<&str> {
        Some(self.inputs.get(settings.user_data_file.as_ref()?)?.expose())
    }

    /// Operators keep their files in different folders, and that must replace no machine.
    fn design(&self, pool: Pool, place: u32) -> String {
        let mut settings = pool.machine_at(place);
        let user_data = self.user_data(&settings);
        settings.user_data_file = None;
        settings.image_file = settings.image_file.and_then(|path| Some(path.file_name()?.into()));
        sha256(json!([settings, user_data]).to_string())
    }

    pub(crate) fn made(&self, member: &Member) -> Option<Made> {
        let (ordered, name) = (self.ordered(member)?, &member.name);
        let settings = self.machine_settings(member).unwrap_or_default();
        let [login_key, first_host_key, host_key] =
            ["login", "first", "host"].map(|purpose| SshKey::derive(&ordered.secret, purpose));
        let user_data = UserData {
            hostname: name,
            login_key: &login_key.public,
            host_key: &first_host_key,
            authorized_keys: &self.spec().provider.maker()?.access().authorized_keys,
            own: self.user_data(&settings),
        };
        let order = Order {
            name: name.clone(),
            role: member.role,
            pool: member.pool.clone(),
            place: ordered.place,
            slot: member.slot,
            token: ordered.token.clone(),
            user_data: user_data.render(),
            settings,
        };
        Some(Made {
            order,
            login_key,
            first_host_key,
            host_key,
            is_known: member.has_addresses(),
            needs_nft: !self.brings_nft(),
        })
    }

    /// A worker that upgrades by replacement keeps the version that it began with.
    pub(crate) fn lifelong_version(&self, member: &Member) -> Option<Version> {
        let is_replaced = member.pool(self.spec())?.upgrade_by == UpgradeBy::Replacement;
        self.ordered(member)?.version.filter(|_| is_replaced && member.role == Role::Worker)
    }

    /// Without the paths, which differ from one operator to the next.
    fn shared_design(&self) -> String {
        let spec = self.spec();
        let mut provider = json!(spec.provider)[spec.provider.name()].take();
        if let Some(settings) = provider.as_object_mut() {
            settings.retain(|key, _| !matches!(&**key, "credentialsFile" | "kubeconfig" | "ssh" | "tokenFile"));
        }
        sha256(json!([provider, spec.control_plane.virtual_ip, spec.control_plane.endpoint]).to_string())
    }
}

impl Engine {
    pub(crate) async fn made_provider(&self, record: &Record, ssh: SshProvider) -> Result<MadeProvider> {
        let client = Client {
            name: record.name().into(),
            id: record.id.clone(),
            spec: record.spec().clone(),
            artifacts: self.artifacts.clone(),
            timeout: self.options.timeout,
            notify: Arc::new(self.notifier()),
        };
        let (maker, skeg) = (skeg_makers::open(client).await?, self.artifacts.skeg(Arch::NATIVE, None, None).await?);
        let folder = self.folders.home.join("logins").join(&record.id);
        Ok(MadeProvider::new(maker, ssh, folder, skeg, self.options.timeout))
    }
}

impl Run<'_> {
    /// Whether what the machines share is not as the file asks, or has lost a part. Making a machine needs it anyway.
    pub async fn shared_differs(&self, record: &Record, any_to_make: bool) -> Result<bool> {
        let (Some(estate), Some(made)) = (&record.estate, self.machines.provider.as_made()) else { return Ok(false) };
        if any_to_make || estate.prepared_for != Some(record.shared_design()) {
            return Ok(true);
        }
        let holdings = made.maker.holdings().await?;
        Ok(!estate.shared.iter().all(|part| holdings.contains(part)))
    }

    /// Makes or powers on a virtual machine, and fails if it cannot be a node.
    pub async fn start_made(&self, record: &Record, member: &Member) -> Result<()> {
        let (machines, machine) = (&self.machines, record.machine(member));
        machines.hang_up(&machine);
        machines.provider.start(&machine).await?;
        let seen = machines.see(&machine, machines.link(&machine).await?, Power::On).await?;
        self.examine_made(record, member, &seen).await.map(drop)
    }

    pub async fn make_shared(&self, record: &Record) -> Result<()> {
        let maker = &self.machines.provider.as_made().context("this provider's machines share nothing")?.maker;
        let front = maker.prepare().await?;
        let mut shared = maker.holdings().await?;
        shared.retain(|holding| holding.shared);
        shared.sort();
        let prepared_for = Some(record.shared_design());
        self.update(|record| {
            record.api_names.extend(front.endpoint.iter().map(|(host, _)| host.clone()));
            if let Some(estate) = &mut record.estate {
                (estate.front, estate.shared, estate.prepared_for) = (front, shared, prepared_for);
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another design would replace every machine, and another key would lock skeg out of it.
    #[test]
    fn a_stored_order_still_means_the_same_machine_and_keys() {
        let record = Record::example();
        let member = &record.members[0];
        assert_eq!(record.design(member.pool(record.spec()).unwrap(), 1), record.ordered(member).unwrap().design);
        let Made { login_key, host_key, .. } = record.made(member).unwrap();
        assert_eq!(
            login_key.public,
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPCayMqvAWIiIHOUnXwUbV+3OLwnY06sBB2qfe+buiqv"
        );
        assert_eq!(host_key.public, "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKkAXw/cG8cEdrBnflt8WJAsP1L/+ddgmVSNmldOTFer");
    }
}
