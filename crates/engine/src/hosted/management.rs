//! The management cluster, and one tenant's namespace in it.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
pub(super) use skeg_kube::items;
use skeg_kube::{Api, balancer_addresses, node_addresses, unless};
use skeg_protocol::hosted::Endpoint;
use skeg_render::hosted::{NAME, OWNER_LABEL, SERVICE, claim_name, pod_name};
use skeg_spec::{Hosted, ServiceType};

use super::Published;
use super::pods::Pod;
use crate::node_object::NODES;
use crate::record::Record;
use crate::{BadInput, refuse};

pub(super) const ANSWER_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Management {
    pub api: Api,
    pub namespace: String,
    /// The UID of its `kube-system`.
    pub identity: String,
}

/// Every client of a management cluster is made here.
async fn connect(hosted: &Hosted) -> Result<Api> {
    match &hosted.kubeconfig {
        Some(path) => Api::connect(Some(path), hosted.context.as_deref()).await,
        None => {
            let own = kube::Config::incluster().ok().context("skeg is not in a pod; give a `kubeconfig`")?;
            Ok(Api(own.try_into()?))
        }
    }
    .map_err(|error| BadInput(format!("`controlPlane.hosted`: {error:#}")).into())
}

impl Management {
    pub async fn open(record: &Record) -> Result<Self> {
        let tenant = record.tenant()?;
        let api = connect(tenant.hosted).await?;
        let asking = tokio::time::timeout(ANSWER_DEADLINE, api.get::<Value>("/api/v1/namespaces/kube-system"));
        let system = asking.await.context("no answer").flatten().context("cannot reach the management cluster")?;
        let identity = system.and_then(|system| Some(system["metadata"]["uid"].as_str()?.to_owned()));
        Ok(Self { api, namespace: tenant.namespace, identity: identity.context("it has no `kube-system`")? })
    }

    pub fn namespace_path(&self) -> String {
        format!("/api/v1/namespaces/{}", self.namespace)
    }

    /// Of a collection of the core group, or of something below it.
    pub fn path(&self, rest: &str) -> String {
        format!("{}/{rest}", self.namespace_path())
    }

    pub fn stateful_set_path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/statefulsets/{NAME}", self.namespace)
    }

    pub fn pod_path(&self, replica: u32) -> String {
        self.path(&format!("pods/{}", pod_name(replica)))
    }

    pub fn claim_path(&self, replica: u32) -> String {
        self.path(&format!("persistentvolumeclaims/{}", claim_name(replica)))
    }

    /// Leaves the volumes as they are.
    pub async fn scale(&self, replicas: u32) -> Result<()> {
        unless(404, self.api.merge(&self.stateful_set_path(), &json!({"spec": {"replicas": replicas}})).await).map(drop)
    }

    /// For a pod whose requests and data no longer matter. With no grace at all, it could outlive its object.
    pub async fn kill_pod(&self, replica: u32) -> Result<()> {
        let (path, options) = (self.pod_path(replica), json!({"gracePeriodSeconds": 1}));
        unless(404, self.api.send(http::Method::DELETE, &path, "application/json", &options).await).map(drop)
    }

    /// The namespace, if it exists and was made for this cluster.
    pub async fn own_namespace(&self, record: &Record) -> Result<Option<Value>> {
        let namespace: Option<Value> = self.api.get(&self.namespace_path()).await?;
        Ok(namespace.filter(|namespace| namespace["metadata"]["labels"][OWNER_LABEL] == *record.id))
    }

    /// Whether the namespace exists. One that is somebody else's is refused.
    pub async fn has_namespace(&self, record: &Record) -> Result<bool> {
        let Some(namespace) = self.api.get::<Value>(&self.namespace_path()).await? else { return Ok(false) };
        let (name, metadata) = (&self.namespace, &namespace["metadata"]);
        if metadata["labels"][OWNER_LABEL] != *record.id {
            refuse!(
                "the management cluster has a namespace `{name}` that was not made for this cluster; \
                 set `controlPlane.hosted.namespace` to a new one, or to `{name}` to take over the `{}` that it hosts",
                record.name()
            );
        }
        anyhow::ensure!(metadata["deletionTimestamp"].is_null(), "the namespace `{name}` is being deleted");
        Ok(true)
    }

    /// One entry for each replica.
    pub async fn pods(&self, replicas: u32) -> Result<Vec<Option<Pod>>> {
        let mut all: Vec<Pod> = self.api.list(&self.path("pods"), None).await?;
        let take = |replica| all.extract_if(.., |pod| pod.metadata.name == pod_name(replica)).next();
        Ok((0..replicas).map(take).collect())
    }

    /// Where the Service is reached now, or why it is not.
    pub async fn published(&self, record: &Record) -> Result<Result<Published, &'static str>> {
        let Some(service) = self.api.get::<Value>(&self.path(&format!("services/{SERVICE}"))).await? else {
            return Ok(Err("the Service does not exist"));
        };
        let publish = &record.tenant()?.hosted.publish;
        let is_balanced = publish.service_type == ServiceType::LoadBalancer;
        let hosts = match &publish.address {
            Some(address) => vec![address.clone()],
            None if is_balanced => balancer_addresses(&service),
            None => node_addresses(&self.api.list(NODES, None).await?),
        };
        // Kubeconfigs have the one that was chosen before.
        let host = hosts.iter().find(|host| record.published_at().is_some_and(|had| had.host == **host));
        let port = |name: &str| {
            let port = items(&service["spec"]["ports"]).find(|port| port["name"] == name)?;
            port[if is_balanced { "port" } else { "nodePort" }].as_u64()?.try_into().ok()
        };
        let endpoint = match (host.or(hosts.first()), port("api"), port("tunnel")) {
            (Some(host), Some(api_port), Some(tunnel_port)) => Endpoint { host: host.clone(), api_port, tunnel_port },
            (None, ..) if is_balanced => return Ok(Err("no load balancer has given the Service an address")),
            (None, ..) => return Ok(Err("no node of the management cluster has an address")),
            _ => return Ok(Err("the Service lacks a port")),
        };
        Ok(Ok(Published {
            management: self.identity.clone(),
            service_type: publish.service_type,
            endpoint,
            replicas: record.replicas(),
        }))
    }
}
