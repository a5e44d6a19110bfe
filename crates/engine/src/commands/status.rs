//! What a cluster is like now.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;
use skeg_plan::{EtcdMember, Health, Level};
use skeg_render::Member;
use skeg_spec::{Component, Role, VersionRequest};

use crate::Engine;
use crate::machines::Sight;
use crate::record::Record;
use crate::run::Subject;
use crate::survey::{Survey, health, level};

/// An API server whose etcd has just gone passes its probe for a while, but answers nothing.
const API_PATIENCE: Duration = Duration::from_secs(15);

/// What the state alone says of a cluster.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub name: String,
    pub provider: &'static str,
    /// It has no patch where a cloud chooses that.
    pub version: VersionRequest,
    pub control_planes: usize,
    pub workers: usize,
    pub endpoint: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub cluster: Listing,
    /// `healthy`, `degraded`, `down` (no API server answers), `unreachable` (no control plane can be asked) or `stopped`.
    pub state: &'static str,
    pub nodes: Vec<NodeStatus>,
    pub etcd: Vec<EtcdMember>,
    /// In place of nodes and etcd, where another controller runs the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<skeg_capi::Part>,
    /// Of an EKS cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnets: Option<skeg_spec::Subnets>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: String,
    pub role: Role,
    pub pool: String,
    pub addresses: Vec<std::net::IpAddr>,
    /// `ready`, `not ready`, `stopped`, `absent` or `unreachable`.
    pub state: &'static str,
    pub problem: Option<String>,
    pub cordoned: bool,
    pub reboot_wanted: bool,
    pub components: Vec<ComponentStatus>,
}

#[derive(Debug, Serialize)]
pub struct ComponentStatus {
    pub name: Component,
    #[serde(flatten)]
    pub level: Level,
    pub health: Health,
    pub restarts: u32,
}

fn listing(record: &Record) -> Listing {
    let control_planes = record.control_planes().count();
    Listing {
        name: record.name().into(),
        provider: record.spec().provider.name(),
        version: record.settled.unwrap_or(record.version).into(),
        control_planes: control_planes + record.spec().hosted_replicas() as usize,
        workers: record.members.len() - control_planes,
        endpoint: record.endpoint().ok(),
    }
}

impl Engine {
    /// Asks no machine. A record that cannot be read is reported, and hides no other.
    pub async fn list(&self) -> Result<Vec<Listing>> {
        let names = self.store.names().await?;
        let read = async |name| match self.delegated(Subject::Name(name)).await? {
            Some(delegated) => delegated.listing().await,
            None => Ok(match self.registration(name).await? {
                Some(registration) => Some(registration.listing()),
                None => self.read(name).await?.map(|record| listing(&record)),
            }),
        };
        let listings = names.iter().zip(join_all(names.iter().map(|name| read(name))).await);
        let readable = listings
            .filter_map(|(name, listing)| listing.map_err(|error| self.notice(format!("`{name}`: {error:#}"))).ok()?);
        Ok(readable.collect())
    }

    pub async fn last_applied(&self, name: &str) -> Result<Option<skeg_spec::Cluster>> {
        Ok(self.read(name).await?.map(|record| record.cluster))
    }

    pub async fn status(&self, name: &str) -> Result<Status> {
        if let Some(delegated) = self.delegated(Subject::Name(name)).await? {
            return delegated.status().await;
        }
        if let Some(registration) = self.registration(name).await? {
            return Ok(registration.status(self).await);
        }
        let (run, opening) = self.look(Subject::Name(name)).await?;
        let (survey, api_error) = Survey::take_regardless(&run, opening, API_PATIENCE).await?;
        if let Some(error) = api_error {
            self.notice(format!("{error:#}"));
        }
        let nodes = survey.node_statuses();
        let is_well = |node: &NodeStatus| {
            node.state == "ready" && node.components.iter().all(|component| component.health == Health::Healthy)
        };
        let mut control_planes = nodes.iter().filter(|node| node.role == Role::ControlPlane);
        let state = match &survey.view.nodes {
            _ if survey.is_stopped() => "stopped",
            None if control_planes.all(|node| node.state == "unreachable") => "unreachable",
            None => "down",
            Some(_) if nodes.iter().all(is_well) && survey.roster.outsiders.is_empty() => "healthy",
            Some(_) => "degraded",
        };
        Ok(Status {
            cluster: listing(&survey.record),
            state,
            nodes,
            etcd: survey.view.etcd.unwrap_or_default(),
            objects: None,
            subnets: None,
        })
    }
}

impl Survey {
    fn node_statuses(&self) -> Vec<NodeStatus> {
        let machines = self.record.members.iter().map(|member| node_status(self, member));
        self.hosted.iter().flat_map(|hosted| hosted.statuses()).chain(machines).collect()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.node_statuses().iter().all(|node| node.state == "stopped")
    }

    /// Whether a member answers but has no service. Until its handover, an adopted one has kubeadm's.
    pub(crate) fn is_blank(&self, node: &str) -> bool {
        self.record.adoption.is_none() && self.seen(node).is_some_and(|seen| seen.observation.services.is_empty())
    }
}

fn node_status(survey: &Survey, member: &Member) -> NodeStatus {
    let (sight, object) = (&survey.roster.sights[&member.name], survey.view.node(&member.name));
    let services = sight
        .observation()
        .into_iter()
        .flat_map(|seen| seen.services.iter().map(|service| (service, seen.facts.clock)));
    let components: Vec<_> = services
        .map(|((&name, state), clock)| ComponentStatus {
            name,
            level: level(state),
            health: health(state, clock),
            restarts: state.restarts,
        })
        .collect();
    let (state, problem) = match (sight, object.map(|object| object.readiness())) {
        (Sight::Absent, _) => ("absent", None),
        (Sight::Off, _) => ("stopped", None),
        (Sight::Unusable(why), _) => ("unreachable", Some(why.clone())),
        _ if !components.is_empty() && components.iter().all(|component| component.health == Health::Stopped) => {
            ("stopped", None)
        }
        // Its Node stays Ready for a while after the host was wiped.
        _ if survey.is_blank(&member.name) => ("not ready", Some("nothing is installed on it".into())),
        (_, Some(Ok(()))) => ("ready", None),
        (_, readiness) => ("not ready", readiness.and_then(Result::err)),
    };
    NodeStatus {
        name: member.name.clone(),
        role: member.role,
        pool: member.pool.clone(),
        addresses: member.bare_addresses(),
        state,
        problem,
        cordoned: object.is_some_and(|object| object.spec.unschedulable),
        reboot_wanted: sight.observation().is_some_and(|seen| seen.facts.reboot_wanted),
        components,
    }
}
