//! The control plane and the worker pools.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Host, MachineSettings, Mount, Overrides, PortMapping, UpgradeBy, is_default};

/// The pool name of control-plane nodes.
pub const CONTROL_PLANE_POOL: &str = "control-plane";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ControlPlane {
    /// How many machines to make, or pods where it is hosted. Default: one.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// Runs it as pods of another cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub hosted: Option<crate::Hosted>,
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<Host>,
    #[serde(skip_serializing_if = "is_default")]
    pub machine: MachineSettings,
    /// Settings of single machines, by their place in the pool, from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub machine_overrides: BTreeMap<String, MachineSettings>,
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_by: UpgradeBy,
    /// A free address on the control planes' link. One of them holds it at any time.
    #[serde(rename = "virtualIP", skip_serializing_if = "is_default")]
    pub virtual_ip: Option<IpAddr>,
    /// The name or address of an outside load balancer, with an optional port.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
    /// Further names and addresses for the API's certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub certificate_names: Vec<String>,
    /// Whether ordinary pods run here. Default: only when there are no workers.
    #[serde(skip_serializing_if = "is_default")]
    pub schedulable: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub external_etcd: Option<ExternalEtcd>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "is_default")]
    pub kubelet: Overrides,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<PortMapping>,
    #[serde(skip_serializing_if = "is_default")]
    pub mounts: Vec<Mount>,
}

impl ControlPlane {
    /// The host of `endpoint`, without brackets, and its port.
    pub fn endpoint_parts(&self) -> Option<(String, u16)> {
        let (host, port) = crate::syntax::host_and_port(self.endpoint.as_deref()?)?;
        Some((host.into(), port.unwrap_or(6443)))
    }
}

/// An etcd that somebody else runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    #[schemars(extend("format" = "path"))]
    pub ca_file: PathBuf,
    #[schemars(extend("format" = "path"))]
    pub cert_file: PathBuf,
    #[schemars(extend("format" = "path"))]
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkerPool {
    pub name: String,
    /// How many machines to make. Default: one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<Host>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: MachineSettings,
    /// Settings of single machines, by their place in the pool, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_overrides: BTreeMap<String, MachineSettings>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade_by: UpgradeBy,
    /// How many of its machines are replaced at a time. Default: one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_surge: Option<u32>,
    /// Keeps the pool behind a hosted control plane, at this patch. Default: the cluster's version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<crate::VersionRequest>,
    /// How many of its nodes a roll takes at a time, after the first. Default: one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_unavailable: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: Overrides,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortMapping>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<String>,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// What the control plane and a worker pool have in common.
#[derive(Clone, Copy, Debug)]
pub struct Pool<'a> {
    pub name: &'a str,
    pub size: u32,
    pub hosts: &'a [Host],
    pub max_unavailable: u32,
    pub labels: &'a BTreeMap<String, String>,
    pub taints: &'a [Taint],
    pub kubelet: &'a Overrides,
    pub ports: &'a [PortMapping],
    pub mounts: &'a [Mount],
    pub machine: &'a MachineSettings,
    pub machine_overrides: &'a BTreeMap<String, MachineSettings>,
    pub upgrade_by: UpgradeBy,
    pub max_surge: u32,
}

impl Pool<'_> {
    pub fn machine_at(&self, place: u32) -> MachineSettings {
        let own = self.machine_overrides.get(&place.to_string());
        own.map_or_else(|| self.machine.clone(), |own| self.machine.overridden_by(own))
    }
}

impl crate::Spec {
    /// The control plane, then the worker pools. A pool of `ssh` hosts with none listed is empty.
    pub fn pools(&self) -> impl Iterator<Item = Pool<'_>> {
        let size = |replicas: Option<u32>, hosts: &[Host]| match self.provider.ssh {
            Some(_) => hosts.len() as u32,
            None => replicas.unwrap_or(1),
        };
        let ControlPlane { replicas, hosts, labels, taints, kubelet, ports, mounts, .. } = &self.control_plane;
        let name = CONTROL_PLANE_POOL;
        let control_plane = Pool {
            name,
            size: if self.is_hosted() || self.provider.cloud().is_some() { 0 } else { size(*replicas, hosts) },
            hosts,
            max_unavailable: 1,
            labels,
            taints,
            kubelet,
            ports,
            mounts,
            machine: &self.control_plane.machine,
            machine_overrides: &self.control_plane.machine_overrides,
            upgrade_by: self.control_plane.upgrade_by,
            max_surge: 1,
        };
        let workers = self.workers.iter().map(move |pool| {
            let WorkerPool { name, hosts, labels, taints, kubelet, ports, mounts, machine, machine_overrides, .. } =
                pool;
            let size = size(pool.replicas, hosts);
            let max_unavailable = pool.max_unavailable.unwrap_or(1);
            let (upgrade_by, max_surge) = (pool.upgrade_by, pool.max_surge.unwrap_or(1));
            Pool {
                name,
                size,
                hosts,
                max_unavailable,
                labels,
                taints,
                kubelet,
                ports,
                mounts,
                machine,
                machine_overrides,
                upgrade_by,
                max_surge,
            }
        });
        std::iter::once(control_plane).chain(workers)
    }
}
