//! Clusters that another controller runs. skeg renders objects, applies them to a management cluster, and waits on
//! their conditions. Only what a [`Delegate`] does differs from one controller to the next.

mod changes;
mod cluster_api;
mod commands;
mod managed;
mod record;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;
use skeg_capi::Part;
use skeg_kube::{Api, Id};
use skeg_spec::{Cluster, Subnets};

use crate::{Engine, Subject, refuse};
pub use changes::Edit;
use record::Delegation;
pub(crate) use record::refuse_delegated;

/// One controller's way to a cluster.
#[async_trait]
trait Delegate: Send + Sync {
    /// The management cluster.
    fn api(&self) -> &Api;

    /// It notes in `record.pins` what it has resolved, so that an unchanged file renders the same ever after.
    async fn render(&self, record: &mut Delegation) -> Result<Rendering>;

    /// Why the cluster of this root must be left alone for now.
    fn objection(&self, root: &Value) -> Option<&'static str>;

    /// What one of the cluster's objects still lacks before the cluster is as its file says.
    fn obstacles(&self, object: &Value) -> Vec<String>;

    /// An admin's kubeconfig.
    async fn credentials(&self) -> Result<String>;

    async fn tree(&self) -> Result<Part>;

    /// For a controller that writes the kubeconfig only after it has reported the cluster ready.
    async fn await_credentials(&self) -> Result<()> {
        Ok(())
    }

    /// What takes the place of the user in that kubeconfig.
    fn user(&self) -> Option<Value> {
        None
    }

    /// How long each object may take, where `--timeout` does not say that.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Whether the object is a group of nodes that the root does not own. One that the file drops stays until the rest
    /// is ready, and all are deleted before the root.
    fn is_pool(&self, _: &Id) -> bool {
        false
    }

    fn subnets(&self, _live: &[(Id, Value)]) -> Option<Subnets> {
        None
    }
}

struct Rendering {
    /// The object that stands for the cluster: deleting it has the controller destroy the machines.
    root: Id,
    /// In the order in which they are applied.
    objects: Vec<Rendered>,
    /// Values that no message may show.
    secrets: Vec<String>,
}

struct Rendered {
    object: Value,
    /// Other clusters may use it too, so it is made if it is missing, and never deleted.
    is_shared: bool,
}

/// A command's hold on a delegated cluster.
pub(crate) struct Delegated<'a> {
    engine: &'a Engine,
    subject: Subject<'a>,
}

async fn delegate(engine: &Engine, cluster: &Cluster) -> Result<Box<dyn Delegate>> {
    if let Some(cloud) = cluster.spec.provider.cloud() {
        return Ok(Box::new(managed::Crossplane::connect(engine, cluster, cloud).await?));
    }
    match &cluster.spec.provider.cluster_api {
        Some(settings) => Ok(Box::new(cluster_api::ClusterApi::connect(engine, cluster, settings).await?)),
        None => refuse!("`provider` cannot change in an existing cluster: its machines belong to the present one"),
    }
}

impl Engine {
    /// `None` for a cluster that skeg runs itself.
    pub(crate) async fn delegated<'a>(&'a self, subject: Subject<'a>) -> Result<Option<Delegated<'a>>> {
        let is_delegated = match subject {
            Subject::File(cluster) => cluster.spec.provider.is_delegated(),
            Subject::Name(name) => {
                skeg_state::is_name(name) && self.store.read(name).await?.is_some_and(|it| record::is_one(&it))
            }
        };
        Ok(is_delegated.then_some(Delegated { engine: self, subject }))
    }
}
