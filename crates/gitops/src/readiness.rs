//! Waits for the management cluster to act on a commit.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use skeg_kube::{Api, Id, Kinds, Wait, unmet};
use skeg_spec::Cluster;

use crate::{bad_input, flux, resource};

pub struct Management<'a> {
    api: Api,
    /// For each stage.
    deadline: Duration,
    report: &'a (dyn Fn(&str) + Sync),
}

impl<'a> Management<'a> {
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        deadline: Duration,
        report: &'a (dyn Fn(&str) + Sync),
    ) -> Result<Self> {
        Ok(Self { api: Api::connect(kubeconfig, context).await.map_err(bad_input)?, deadline, report })
    }

    async fn wait(&self, object: &Value, work: impl AsyncFnOnce(Wait<'_>) -> Result<()>) -> Result<()> {
        let (id, mut kinds) = (Id::of(object), Kinds::default());
        self.api.discover(&mut kinds, [&id]).await?;
        kinds.path(&id).map_err(|error| anyhow!("{error}; is this the management cluster?"))?;
        work(Wait { api: &self.api, kinds: &kinds, id: &id, deadline: self.deadline, report: self.report }).await
    }

    /// Until Flux has applied this Kustomization as it was committed.
    pub async fn applied(&self, kustomization: &Value) -> Result<()> {
        let digest = |object: &Value| object["spec"]["commonMetadata"]["annotations"][flux::DIGEST].clone();
        let obstacles = |live: &Value| match digest(live) == digest(kustomization) {
            true => Ok(unmet(live, &["Ready"])),
            false => Ok(vec!["it is that of another commit".into()]),
        };
        self.wait(kustomization, async |wait| wait.until(obstacles).await.map(drop)).await
    }

    /// Until the controller says so of the cluster's resource.
    pub async fn ready(&self, cluster: &Cluster) -> Result<()> {
        self.wait(&json!(cluster), async |wait| wait.until(|live| Ok(unmet(live, &["Ready"]))).await.map(drop)).await
    }

    /// Until nothing is left of a removed cluster.
    pub async fn gone(&self, cluster: &Cluster) -> Result<()> {
        for object in [flux::maker(cluster, "")].iter().chain(resource::objects(cluster).iter().rev()) {
            self.wait(object, async |wait| wait.until_gone(|condition| !condition.is("True")).await).await?;
        }
        Ok(())
    }
}
