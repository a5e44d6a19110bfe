//! A control plane that runs as pods of a management cluster. Its workers go through the loop like any others.

mod backups;
mod commands;
mod etcd;
mod image;
mod management;
mod membership;
mod pods;
mod reach;
mod rehearsal;
mod sharing;
mod steps;
mod tenants;
mod view;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_protocol::hosted::Endpoint;
use skeg_providers::Outlet;
use skeg_render::hosted::{Beginning, Tenant, as_seen_from_local_nodes, pod_name};
use skeg_spec::{Cluster, ServiceType};

pub(crate) use backups::{backup_credentials, level_in_this_pod};
pub(crate) use reach::{Direct, check_tunnel};
pub(crate) use sharing::Link;
pub(crate) use view::View;

use crate::record::Record;
use crate::refuse;

/// Where a hosted control plane is. It is in the record so that credentials and workers need no management cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Published {
    /// The UID of the management cluster's `kube-system`, since a kubeconfig can come to mean another cluster.
    pub management: String,
    pub service_type: ServiceType,
    pub endpoint: Endpoint,
    /// How many pods it has. One counts from before it joins etcd until after its volume is gone.
    pub replicas: u32,
}

impl Record {
    pub fn tenant(&self) -> Result<Tenant<'_>> {
        let hosted = self.spec().control_plane.hosted.as_ref();
        let hosted = hosted.with_context(|| format!("`{}` has no hosted control plane", self.name()))?;
        Ok(Tenant {
            cluster: self.renderer(),
            hosted,
            namespace: self.cluster.hosted_namespace(),
            replicas: self.replicas(),
            renewed: self.renewed,
        })
    }

    /// Of a hosted control plane, as it is now.
    fn replicas(&self) -> u32 {
        self.published.as_ref().map_or_else(|| self.spec().hosted_replicas(), |published| published.replicas)
    }

    fn pod_names(&self) -> impl Iterator<Item = String> {
        (0..self.replicas()).map(pod_name)
    }

    pub fn published_at(&self) -> Option<&Endpoint> {
        self.published.as_ref().map(|published| &published.endpoint)
    }

    /// What carries a local worker's calls to its control plane.
    pub fn outlets(&self) -> Vec<Outlet> {
        let (Some(to), from) = (self.published_at(), as_seen_from_local_nodes()) else { return Vec::new() };
        let ports = [(from.api_port, to.api_port), (from.tunnel_port, to.tunnel_port)];
        ports.map(|(node_port, port)| Outlet { node_port, host: to.host.clone(), port }).into()
    }

    fn beginning(&self) -> Beginning<'_> {
        match &self.restoring {
            _ if self.founded => Beginning::Founded,
            Some(restoring) => Beginning::Restoring(&restoring.id),
            None => Beginning::Founding,
        }
    }

    fn surroundings(&self) -> Result<Vec<serde_json::Value>> {
        let node_ports = self.published.as_ref().filter(|published| published.service_type == ServiceType::NodePort);
        Ok(self.tenant()?.surroundings(self.beginning(), node_ports.map(|published| &published.endpoint)))
    }

    /// Refuses a file that would leave etcd's data behind. A record from a backup has no control plane to lose.
    pub fn refuse_to_move(&self, to: &Cluster) -> Result<()> {
        let has_control_plane = self.published.is_some() || self.control_planes().next().is_some();
        let (old, new) = (&self.spec().control_plane.hosted, &to.spec.control_plane.hosted);
        let field = match (old, new) {
            _ if !has_control_plane => return Ok(()),
            (Some(_), None) | (None, Some(_)) => "`controlPlane.hosted`",
            (Some(_), _) if self.cluster.hosted_namespace() != to.hosted_namespace() => "the control plane's namespace",
            (Some(old), Some(new)) if old.storage != new.storage => "`controlPlane.hosted.storage`",
            _ => return Ok(()),
        };
        refuse!("{field} cannot change in an existing cluster: back it up, delete it, and restore it with this file")
    }
}
