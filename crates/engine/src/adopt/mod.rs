//! `adopt`: reads a running kubeadm cluster, and records the intent to take it over.
//!
//! The handover itself is planned and executed by the one loop, for as long as the record has an [`Adoption`].

mod agree;
mod checks;
mod cluster;
mod containerd;
mod control_plane;
mod dns;
mod files;
mod flags;
mod kubelet;
mod node;
mod pools;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use skeg_pki::Secret;
use skeg_protocol::ProgramName;
use skeg_spec::{Cluster, Host, Ssh, Version};
use skeg_state::Outcome;

pub(crate) use dns::{DNS_PORTS, dns_object};

use crate::machines::Machines;
use crate::record::Record;
use crate::releases::Fetch;
use crate::{Engine, refuse};

pub(crate) const KUBE_PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";

/// The newest etcd and containerd that kubeadm's nodes ran.
pub(crate) type Predecessors = BTreeMap<ProgramName, Version>;

/// The intent to take a cluster over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Adoption {
    pub nodes: BTreeSet<String>,
    /// Of all that the file and the keys were made from.
    digest: String,
    folder: PathBuf,
}

pub struct AdoptRequest {
    /// Default: kubeadm's `clusterName`.
    pub name: Option<String>,
    /// The address of one control plane.
    pub first: String,
    pub ssh: Ssh,
    /// By node, what `ssh` connects to in place of the Node's own address.
    pub addresses: BTreeMap<String, String>,
    /// For a cluster that kubeadm was given no pod ranges for.
    pub pods: Vec<IpNet>,
    /// How the cluster file is to name the folder of the files that it refers to.
    pub folder: PathBuf,
}

/// A cluster that has been read, and is not in the state yet.
pub struct Adopted {
    pub notes: BTreeSet<String>,
    record: Record,
}

impl Adopted {
    pub fn cluster(&self) -> &Cluster {
        &self.record.cluster
    }

    /// The content of the files that it refers to.
    pub fn files(&self) -> &BTreeMap<PathBuf, Secret> {
        &self.record.inputs
    }
}

/// What a reading has to say besides its result. Neither kind quotes a value that could be a secret.
#[derive(Default)]
struct Findings {
    /// Each forbids the adoption.
    problems: Vec<String>,
    notes: BTreeSet<String>,
}

impl Findings {
    fn problem(&mut self, text: impl Into<String>) {
        self.problems.push(text.into());
    }

    fn note(&mut self, text: impl Into<String>) {
        self.notes.insert(text.into());
    }
}

impl Engine {
    /// Changes nothing, here or on the hosts.
    pub async fn read_kubeadm(&self, request: AdoptRequest) -> Result<Adopted> {
        let AdoptRequest { name, first, ssh, addresses, pods, folder } = request;
        let mut cluster = Cluster::named(name.as_deref().unwrap_or("kubernetes"));
        cluster.spec.provider.ssh = Some(ssh);
        // Nothing reaches `ssh` that a cluster file could not hold.
        for address in addresses.values().chain([&first]) {
            cluster.spec.control_plane.hosts = vec![Host::at(address)];
            cluster.check()?;
        }
        let mut record = Record::new(&cluster)?;
        record.source = self.options.default_source;

        let reach = |node: &str, own: IpAddr| Host::at(&addresses.get(node).cloned().unwrap_or(own.to_string()));
        let machines = Machines::new(self, &record, None).await?;
        let (brings_nft, first) = (record.brings_nft(), Host::at(&first));
        let reader = cluster::Reader { machines: &machines, first: &first, reach: &reach, pods, folder, brings_nft };
        let found = self.step(None, "read the cluster", reader.read()).await?;
        if let Some(unknown) = addresses.keys().find(|node| !found.adoption.nodes.contains(*node)) {
            refuse!("the cluster has no node `{unknown}`");
        }

        cluster.metadata.name = name.unwrap_or(found.name);
        cluster.spec = skeg_spec::Spec { provider: cluster.spec.provider, ..found.spec };
        cluster.spec.artifacts.source = record.source;
        self.refuse_taken_name(&cluster.metadata.name).await?;
        cluster.check()?;
        (record.cluster, record.keys, record.members, record.inputs) =
            (cluster, found.keys, found.members, found.files);
        (record.version, record.settled, record.founded) = (found.version, Some(found.version), true);
        (record.adopted, record.adoption) = (Some(found.predecessors), Some(found.adoption));
        let mut trial = record.clone();
        for arch in found.arches {
            self.pin(&mut trial, found.version, arch, Fetch::No).await?;
            if let Some(why) = trial.objection_to(trial.release(found.version, arch)?) {
                bail!("this cluster cannot be adopted: {why}");
            }
        }
        Ok(Adopted { notes: found.notes, record })
    }

    /// Stores its keys and members, so that `plan` and `apply` of its file hand it over.
    pub async fn adopt(&self, Adopted { mut record, .. }: Adopted) -> Result<()> {
        let name = record.name().to_owned();
        self.locked(&name, async |lock| {
            self.refuse_taken_name(&name).await?;
            record.serial = 1;
            lock.write(&record).await?;
            lock.log(&self.entry("read the kubeadm cluster".into(), Outcome::Done)).await
        })
        .await
    }

    /// A record that `apply` has never taken up may be replaced: `apply` stores its intent before it changes a host.
    async fn refuse_taken_name(&self, name: &str) -> Result<()> {
        if self.read(name).await?.is_some_and(|record| record.adoption.is_none() || record.serial > 1) {
            refuse!("there is a cluster named `{name}` already; give this one another with --name");
        }
        Ok(())
    }
}
