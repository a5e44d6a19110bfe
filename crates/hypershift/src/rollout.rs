//! `--wait`: until the operator has rolled the release out.

use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, pending};
use serde_json::Value;
use skeg_kube::{Condition, Id, Wait, conditions, unmet};

use crate::User;
use crate::management::Management;
use crate::render::Objects;

/// Conditions whose names hold one of these words are in order when true. Many others are false on a sound cluster.
const GOOD: [&str; 12] = [
    "Accepted",
    "Available",
    "Created",
    "Found",
    "Healthy",
    "Reachable",
    "Ready",
    "ReconciliationActive",
    "Succeeding",
    "ReconciliationSucceeded",
    "Supported",
    "Valid",
];

pub async fn wait(management: &Management, objects: &Objects, deadline: Duration, user: &dyn User) -> Result<()> {
    let (Management { api, kinds, .. }, id) = (management, &Id::of(&objects.cluster));
    let wait = Wait { api, kinds, id, deadline, report: &|line| user.tell(line) };
    // A rollout needs nodes, and only their pool says why there are none.
    let pools = objects.pools.iter().map(Id::of).map(async |id| {
        let obstacles = |pool: &Value| {
            Ok(if unmet(pool, &["Ready"]).is_empty() { vec![] } else { with_troubles("it is not ready", pool) })
        };
        Wait { id: &id, ..wait }.until(obstacles).await
    });
    let commentary = async {
        join_all(pools).await;
        pending().await
    };
    let outcome = tokio::select! {
        outcome = wait.until(|cluster| Ok(obstacles(cluster))) => outcome,
        never = commentary => never,
    };
    outcome.map(|_| user.tell(&format!("{id} has rolled out")))
}

fn obstacles(cluster: &Value) -> Vec<String> {
    if cluster["status"]["version"]["history"][0]["completionTime"].is_null() {
        return with_troubles("its release has not rolled out", cluster);
    }
    let unavailable = conditions(cluster).filter(|condition| condition.kind == "Available" && !condition.is("True"));
    unavailable.map(|condition| condition.to_string()).collect()
}

fn with_troubles(headline: &str, object: &Value) -> Vec<String> {
    let is_trouble = |condition: &Condition| match condition.kind {
        "Degraded" | "ClusterVersionFailing" => condition.is("True"),
        kind => condition.is("False") && GOOD.iter().any(|word| kind.contains(word)),
    };
    std::iter::once(headline.into()).chain(conditions(object).filter(is_trouble).map(|it| it.to_string())).collect()
}
