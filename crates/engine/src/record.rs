//! What is kept of a cluster: only what cannot be observed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_pki::{Keys, Rotation, Secret};
use skeg_protocol::calls::ReadRecord;
use skeg_protocol::{Connection, HostSettings, Release, ports};
use skeg_providers::Machine;
use skeg_providers::local::Site;
use skeg_render::Member;
use skeg_spec::{Cluster, Role, Source, Spec, Version};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Record {
    format: u32,
    /// Grows with every change. Control planes hold a copy, and the highest serial wins.
    pub serial: u64,
    pub id: String,
    /// The file as last applied.
    pub cluster: Cluster,
    /// The content of the files that it refers to.
    pub inputs: BTreeMap<PathBuf, Secret>,
    /// The digests of its image archives.
    pub images: BTreeMap<PathBuf, String>,
    /// What its bundle holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<std::sync::Arc<skeg_artifacts::bundle::Bundle>>,
    pub keys: Keys,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    /// When renewal was last asked for, in seconds since the epoch. No older certificate may stay.
    pub renewed: i64,
    pub site: Option<Site>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estate: Option<crate::estate::Estate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<crate::hosted::Published>,
    pub members: Vec<Member>,
    /// Never shrinks, so that removing a control plane restarts no other.
    pub api_names: BTreeSet<String>,
    pub founders: Vec<String>,
    pub founded: bool,
    pub source: Option<Source>,
    /// The file's version, resolved.
    pub version: Version,
    /// The version that every reachable node last ran or that founding began with, and the one before it.
    pub settled: Option<Version>,
    pub previous: Option<Version>,
    pub releases: Vec<Release>,
    pub roll_open: bool,
    /// Whether `version` was set by a rollback that has not finished.
    pub rolling_back: bool,
    /// The nodes that are to be rebooted, each with the boot that must end.
    pub reboots: BTreeMap<String, String>,
    /// The versions of the add-ons that come from the catalogue.
    pub addon_versions: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restoring: Option<crate::backup::Restoring>,
    /// If kubeadm made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<crate::adopt::Predecessors>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<crate::adopt::Adoption>,
}

impl Record {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            format: FORMAT,
            serial: 0,
            id: skeg_pki::random_hex::<16>()?,
            cluster: cluster.clone(),
            inputs: BTreeMap::new(),
            images: BTreeMap::new(),
            bundle: None,
            keys: Keys::generate()?,
            rotation: None,
            renewed: 0,
            site: None,
            estate: None,
            published: None,
            members: Vec::new(),
            api_names: BTreeSet::new(),
            founders: Vec::new(),
            founded: false,
            source: None,
            version: skeg_spec::DEFAULT_VERSION,
            settled: None,
            previous: None,
            releases: Vec::new(),
            roll_open: false,
            rolling_back: false,
            reboots: BTreeMap::new(),
            addon_versions: BTreeMap::new(),
            restoring: None,
            adopted: None,
            adoption: None,
        })
    }

    pub fn parse(document: serde_json::Value) -> Result<Self> {
        crate::fleet::refuse_moving(&document)?;
        crate::delegated::refuse_delegated(&document)?;
        crate::registered::refuse_registered(&document)?;
        crate::stored::open("the cluster's record", &document, FORMAT)
    }

    /// For a record that came from elsewhere: how to log in, and what runs on this machine, is each operator's own.
    pub fn keep_operators_own(&mut self, own: &Spec) {
        let Spec { provider, hooks, .. } = &mut self.cluster.spec;
        provider.clone_from(&own.provider);
        (hooks.before_roll, hooks.after_roll) = (own.hooks.before_roll.clone(), own.hooks.after_roll.clone());
    }

    /// The copy that a control plane keeps.
    pub async fn copy_on(node: &Connection) -> Result<Self> {
        let copy = node.call(ReadRecord).await?.context("the node has no copy of the record")?;
        Self::parse(serde_json::from_str(copy.expose())?)
    }

    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    pub fn spec(&self) -> &Spec {
        &self.cluster.spec
    }

    pub fn member(&self, name: &str) -> Result<&Member> {
        let names = || self.members.iter().map(|member| member.name.as_str()).collect::<Vec<_>>().join(", ");
        let unknown = || crate::BadInput(format!("`{}` has no node `{name}`; it has {}", self.name(), names()));
        Ok(self.members.iter().find(|member| member.name == name).ok_or_else(unknown)?)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role == Role::ControlPlane)
    }

    /// A local cluster always has one, so that its address outlives any one node.
    pub fn virtual_ip(&self) -> Option<IpAddr> {
        let local = self.site.as_ref().filter(|_| !self.spec().is_hosted()).map(Site::virtual_ip);
        self.spec().control_plane.virtual_ip.or(local).or_else(|| self.estate.as_ref()?.front.virtual_ip)
    }

    /// The API's URL for people.
    pub fn endpoint(&self) -> Result<String> {
        let first = || {
            let member = self.control_planes().next()?;
            let as_reached =
                member.host.as_ref().map(|host| &host.address).filter(|address| address.contains(['.', ':']));
            Some((as_reached.cloned().unwrap_or_else(|| member.address().to_string()), ports::API))
        };
        let virtual_ip = self.virtual_ip().map(|address| (address.to_string(), ports::API));
        let published = self.published_at().map(|at| (at.host.clone(), at.api_port));
        let balanced =
            self.spec().control_plane.endpoint_parts().or_else(|| self.estate.as_ref()?.front.endpoint.clone());
        let endpoint = published.or(virtual_ip).or(balanced).or_else(first);
        let (host, port) = endpoint.context("the cluster has no control plane yet")?;
        Ok(match host.parse() {
            Ok(address) => format!("https://{}", SocketAddr::new(address, port)),
            Err(_) => format!("https://{host}:{port}"),
        })
    }

    pub fn machine(&self, member: &Member) -> Machine {
        let pool = member.pool(self.spec());
        let is_first = member.name == self.local_name(&member.pool, 1);
        Machine {
            name: member.name.clone(),
            cluster_id: self.id.clone(),
            host: member.host.clone(),
            host_keys: None,
            relay: None,
            made: self.made(member),
            addresses: member.bare_addresses(),
            ports: pool.filter(|_| is_first).map_or_else(Vec::new, |pool| pool.ports.to_vec()),
            mounts: pool.map_or_else(Vec::new, |pool| pool.mounts.to_vec()),
            outlets: self.outlets(),
        }
    }

    pub fn local_name(&self, pool: &str, number: u32) -> String {
        format!("{}-{pool}-{number}", self.name())
    }

    pub fn host_settings(&self, role: Role) -> HostSettings {
        let network = &self.spec().network;
        HostSettings { role, pods: network.pod_ranges(), services: network.service_ranges() }
    }

    pub fn renderer(&self) -> skeg_render::Cluster<'_> {
        let Self { id, keys, members, api_names, inputs, .. } = self;
        let (spec, virtual_ip, published) = (self.spec(), self.virtual_ip(), self.published_at());
        skeg_render::Cluster { id, spec, keys, members, virtual_ip, api_names, inputs, published }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::stored::{assert_is_versioned, example};

    impl Record {
        pub(crate) fn example() -> Self {
            Self::parse(example("record-1")).unwrap()
        }
    }

    #[test]
    fn a_stored_record_opens_whole_and_a_newer_one_is_refused() {
        assert_is_versioned("record-1", "", |document| Ok(json!(Record::parse(document)?)));
    }

    #[test]
    fn a_record_from_a_node_brings_no_command_to_run_here() {
        let (mut theirs, hook) = (Record::example(), json!([{"command": ["true"]}]));
        let hooks = json!({"beforeRoll": hook, "afterRoll": hook, "beforeDrain": hook});
        theirs.cluster.spec.hooks = serde_json::from_value(hooks).unwrap();
        theirs.keep_operators_own(&Spec::default());
        let hooks = &theirs.spec().hooks;
        assert_eq!([&hooks.before_roll, &hooks.after_roll, &hooks.before_drain].map(Vec::len), [0, 0, 1]);
    }
}
