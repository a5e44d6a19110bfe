//! Pauses and resumes Clusters and ClusterClasses, with a mark that tells a move's pause from anybody else's.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_kube::Id;

use super::side::Side;
use crate::objects::{PAUSED, is, is_cluster, is_paused};

/// Its value is the move's route.
pub(super) const MARK: &str = "skeg.dev/paused-for-move";

pub(super) fn applies_to(id: &Id) -> bool {
    is_cluster(id) || is(id, "ClusterClass")
}

pub(super) fn is_paused_for(object: &Value, route: &str) -> bool {
    is_paused(object) && object["metadata"]["annotations"][MARK] == route
}

/// Pauses for a route, or resumes for `None`.
pub(super) fn set(object: &mut Value, id: &Id, route: Option<&str>) {
    object["metadata"]["annotations"][MARK] = json!(route);
    match is_cluster(id) {
        true => object["spec"]["paused"] = json!(route.map(|_| true)),
        false => object["metadata"]["annotations"][PAUSED] = json!(route.map(|_| "")),
    }
}

impl Side<'_> {
    pub async fn pause(&self, ids: &[Id], route: &str) -> Result<()> {
        self.log.step(format!("pause the clusters in the {}", self.role));
        self.switch(ids.iter().collect(), Some(route)).await
    }

    /// Of `ids`, it resumes only those that were paused for this route; classes first.
    pub async fn resume(&self, ids: &[Id], route: &str) -> Result<()> {
        let ours =
            self.survey(ids.iter().collect(), |_, object| object["metadata"]["annotations"][MARK] == route).await?;
        let ours = ours.iter().filter(|(_, is_ours)| **is_ours).map(|(id, _)| id);
        let (clusters, classes) = ours.partition(|id| is_cluster(id));
        self.switch(classes, None).await?;
        self.switch(clusters, None).await
    }

    async fn switch(&self, ids: Vec<&Id>, route: Option<&str>) -> Result<()> {
        let switches = ids.into_iter().map(|id| async move {
            self.log.detail(format!("{} {id} in the {}", route.map_or("resume", |_| "pause"), self.role));
            let mut patch = Value::Null;
            set(&mut patch, id, route);
            self.patch(id, "", &patch).await.map(drop)
        });
        self.run(switches.collect()).await.map(drop)
    }
}
