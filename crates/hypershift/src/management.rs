//! The cluster in which the operator runs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::Value;
use skeg_kube::{Api, Id, Kinds, reason};
use skeg_spec::Span;

use crate::bad_input;
use crate::values::{self, text};

/// Its value is the cluster's infrastructure ID. The operator adopts the Secrets that have it.
pub const INFRA_LABEL: &str = "hypershift.openshift.io/auto-created-for-infra";
/// Without `--timeout`, the limit of all that does not wait for the operator.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Args)]
pub struct Access {
    /// The namespace of the HostedCluster
    #[arg(long, default_value = "clusters", value_parser = values::dns_label)]
    pub namespace: String,
    /// Of the management cluster [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// [default: the kubeconfig's current one]
    #[arg(long)]
    context: Option<String>,
    // It has the name and type of skeg's global flag, and so takes its place.
    /// How long the whole command may take; 0 for no limit
    #[arg(long, default_value = "0", value_parser = values::duration, value_name = "TIME")]
    timeout: Span,
}

impl Access {
    pub fn limit(&self) -> Option<Duration> {
        Some(self.timeout.0).filter(|limit| !limit.is_zero())
    }

    /// Bounds requests, so that a silent server cannot hold a command for ever.
    pub async fn promptly<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.limit().unwrap_or(PATIENCE);
        let outcome = tokio::time::timeout(limit, work).await;
        outcome.map_err(|_| anyhow!("gave up after {}: the management cluster has not answered", Span(limit)))?
    }

    pub async fn connect(&self) -> Result<Management> {
        let api = Api::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await.map_err(bad_input)?;
        let mut management = Management { api, kinds: Kinds::default(), namespace: self.namespace.clone() };
        let ids = ["Secret", "HostedCluster"].map(|kind| management.id(kind, ""));
        let discovery = management.api.discover(&mut management.kinds, &ids).await;
        discovery.context("cannot reach the management cluster")?;
        Ok(management)
    }
}

pub struct Management {
    pub api: Api,
    pub kinds: Kinds,
    pub namespace: String,
}

pub fn api_version(kind: &str) -> &'static str {
    if matches!(kind, "HostedCluster" | "NodePool") { "hypershift.openshift.io/v1beta1" } else { "v1" }
}

/// An entry of a Secret, unless it is empty.
pub fn decoded(secret: &Value, key: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

impl Management {
    pub fn id(&self, kind: &str, name: &str) -> Id {
        let namespace = Some(self.namespace.clone());
        Id { api_version: api_version(kind).into(), kind: kind.into(), namespace, name: name.into() }
    }

    pub fn collection(&self, id: &Id) -> Result<String> {
        let absent = || format!("the management cluster has no kind {}; is HyperShift installed there?", id.kind);
        self.kinds.collection(id).with_context(absent)
    }

    pub async fn get(&self, id: &Id) -> Result<Option<Value>> {
        self.collection(id)?;
        self.api.get(&self.kinds.path(id)?).await.map_err(|error| anyhow!("cannot read {id}: {}", reason(&error)))
    }

    /// All of that kind in the namespace.
    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let found = self.api.list(&self.collection(&self.id(kind, ""))?, None).await;
        found.map_err(|error| anyhow!("cannot list the {kind}s of `{}`: {}", self.namespace, reason(&error)))
    }

    /// Of the first Node: its external name, else its external address, else its internal one.
    pub async fn node_address(&self) -> Result<String> {
        let nodes: Value = self.api.get("/api/v1/nodes?limit=1").await?.unwrap_or_default();
        let best = skeg_kube::node_addresses(&[nodes["items"][0].clone()]).into_iter().next();
        best.context("the management cluster has no Node with an address")
    }
}
