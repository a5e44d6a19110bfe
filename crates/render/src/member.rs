//! A node as the cluster's record knows it, and its Node object.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use skeg_spec::{Host, Pool, Role, Spec, Taint, TaintEffect, node_pod_range};

/// On every Node that skeg has registered.
pub const POOL_LABEL: &str = "skeg.dev/pool";
const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub role: Role,
    pub pool: String,
    /// Which share of the pod ranges is its own.
    pub slot: u32,
    /// One for each family, the primary first, each with the prefix of its link.
    pub addresses: Vec<IpNet>,
    /// How an existing host is reached, kept so that it can be cleaned after it has left the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
}

/// The part of a Node object that skeg keeps.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeObject {
    pub pod_ranges: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub provider_id: Option<String>,
}

impl Member {
    pub fn address(&self) -> IpAddr {
        self.addresses[0].addr()
    }

    /// What stands in for the addresses of a machine that is still to be made.
    pub fn no_addresses(spec: &Spec) -> Vec<IpNet> {
        let unspecified =
            |pods| if let IpNet::V4(_) = pods { IpNet::V4(Default::default()) } else { IpNet::V6(Default::default()) };
        spec.network.pod_ranges().into_iter().map(unspecified).collect()
    }

    pub fn has_addresses(&self) -> bool {
        !self.address().is_unspecified()
    }

    pub fn bare_addresses(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(IpNet::addr).collect()
    }

    /// `None` once its pool has left the file.
    pub fn pool<'a>(&self, spec: &'a Spec) -> Option<Pool<'a>> {
        spec.pools().find(|pool| pool.name == self.pool)
    }

    pub fn pod_ranges(&self, spec: &Spec) -> Result<Vec<IpNet>> {
        let share = |pods| {
            node_pod_range(pods, self.slot)
                .with_context(|| format!("the pod range {pods} has no room for `{}`", self.name))
        };
        spec.network.pod_ranges().into_iter().map(share).collect()
    }

    pub fn node_object(&self, spec: &Spec) -> Result<NodeObject> {
        let mut labels = BTreeMap::from([(POOL_LABEL.to_owned(), self.pool.clone())]);
        let mut taints = self.pool(spec).map_or_else(Vec::new, |pool| pool.taints.to_vec());
        if self.role == Role::ControlPlane {
            labels.insert(CONTROL_PLANE_ROLE.into(), String::new());
            let taint = Taint { key: CONTROL_PLANE_ROLE.into(), value: None, effect: TaintEffect::NoSchedule };
            if !spec.control_plane_schedulable() {
                labels.insert("node.kubernetes.io/exclude-from-external-load-balancers".into(), String::new());
                taints.retain(|other| (&other.key, other.effect) != (&taint.key, taint.effect));
                taints.push(taint);
            }
        }
        labels.extend(self.pool(spec).into_iter().flat_map(|pool| pool.labels.clone()));
        labels.extend(self.host.iter().flat_map(|host| host.labels.clone()));
        Ok(NodeObject {
            pod_ranges: self.pod_ranges(spec)?,
            addresses: self.bare_addresses(),
            labels,
            taints,
            provider_id: None,
        })
    }
}
