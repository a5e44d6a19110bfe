//! When an object has done what it was applied for.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use crate::{Api, Id, Kinds, poll};

#[derive(Debug, PartialEq)]
enum State {
    Ready,
    Waiting(String),
    Failed(String),
}

fn has_state(id: &Id) -> bool {
    id.built_in_kind().is_none_or(|kind| {
        matches!(
            kind,
            "APIService" | "CustomResourceDefinition" | "DaemonSet" | "Deployment" | "Job" | "Pod" | "StatefulSet"
        )
    })
}

fn state(id: &Id, object: &Value) -> State {
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let condition = |kind: &str| status["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind);
    let holds = |kind| condition(kind).is_some_and(|condition| condition["status"] == "True");
    let message = |kind| condition(kind).and_then(|condition| condition["message"].as_str()).unwrap_or_default();
    let until = |done: bool, why: String| if done { State::Ready } else { State::Waiting(why) };
    let until_holds =
        |kind| until(holds(kind), format!("is not {kind}: {}", message(kind)).trim_end_matches(": ").into());
    let pods = |wanted: i64, updated: i64, available: i64, old: i64| {
        let is_seen = object["metadata"]["generation"] == count("observedGeneration");
        let done = is_seen && updated >= wanted && available >= wanted && old == 0;
        until(done, format!("has {available} of {wanted} pods available, and {updated} up to date"))
    };
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    // Pods that nobody is going to replace count as up to date.
    let spared = match &spec["updateStrategy"] {
        strategy if strategy["type"] == "OnDelete" => i32::MAX.into(),
        strategy => strategy["rollingUpdate"]["partition"].as_i64().unwrap_or_default(),
    };
    match id.built_in_kind() {
        Some("Deployment") if spec["paused"] == true => State::Ready,
        Some("Deployment") => {
            let updated = count("updatedReplicas");
            pods(replicas, updated, count("availableReplicas"), count("replicas") - updated)
        }
        Some("StatefulSet") => {
            pods(replicas, (count("updatedReplicas") + spared).min(replicas), count("availableReplicas"), 0)
        }
        Some("DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            pods(wanted, (count("updatedNumberScheduled") + spared).min(wanted), count("numberAvailable"), 0)
        }
        Some("Job") if holds("Failed") => State::Failed(message("Failed").into()),
        Some("Job") => until(holds("Complete") || spec["suspend"] == true, "has not completed".into()),
        Some("Pod") if status["phase"] == "Failed" => State::Failed("a container ended with an error".into()),
        Some("Pod") if status["phase"] == "Succeeded" => State::Ready,
        Some("Pod") if spec["restartPolicy"] != "Always" => State::Waiting("has not completed".into()),
        Some("Pod") => until_holds("Ready"),
        Some("CustomResourceDefinition") => until_holds("Established"),
        Some("APIService") => until_holds("Available"),
        None if condition("Ready").is_some() => until_holds("Ready"),
        _ => State::Ready,
    }
}

pub fn has_failed(id: &Id, object: &Value) -> bool {
    matches!(state(id, object), State::Failed(_))
}

impl Api {
    /// Waits until workloads have rolled out, Jobs completed, and whatever has a `Ready` condition is so.
    pub async fn await_ready(&self, kinds: &Kinds, ids: &[&Id], deadline: Duration) -> Result<()> {
        let unready = std::sync::Mutex::new(ids.iter().copied().filter(|id| has_state(id)).collect::<Vec<_>>());
        let culprit = std::sync::Mutex::new(Value::Null);
        let check = || async {
            let ids = unready.lock().expect("no holder panics").clone();
            let live = self.read(kinds, ids.iter().copied()).await?;
            let states = ids.into_iter().map(|id| match live.get(id) {
                Some(object) => (id, state(id, object)),
                // It has ended, and its time to live is over.
                None if id.built_in_kind() == Some("Job") => (id, State::Ready),
                None => (id, State::Failed("it has been deleted".into())),
            });
            let left: Vec<_> = states.filter(|(_, state)| *state != State::Ready).collect();
            *unready.lock().expect("no holder panics") = left.iter().map(|(id, _)| *id).collect();
            let worst = left.iter().find(|(_, state)| matches!(state, State::Failed(_))).or(left.first());
            *culprit.lock().expect("no holder panics") =
                worst.and_then(|(id, _)| live.get(id)).cloned().unwrap_or_default();
            match worst {
                Some((id, State::Failed(why))) => bail!("{id} has failed: {why}"),
                Some((id, State::Waiting(why))) => Ok(Some(format!("{id} {why}"))),
                _ => Ok(None),
            }
        };
        let Err(error) = poll(deadline, check).await else { return Ok(()) };
        let culprit = culprit.into_inner().expect("no holder panics");
        Err(anyhow!("{error:#}{}", self.trouble(&culprit).await.map_or_else(String::new, |why| format!("; {why}"))))
    }

    /// What keeps a workload from having pods, or one of them from running.
    async fn trouble(&self, workload: &Value) -> Option<String> {
        let selector = workload["spec"]["selector"]["matchLabels"].as_object()?;
        let path = format!("/api/v1/namespaces/{}/pods", workload["metadata"]["namespace"].as_str()?);
        let pods: Vec<Value> = self.list(&path, None).await.ok()?;
        let said = |state: &Value| {
            let words = ["reason", "message"].map(|field| state[field].as_str().unwrap_or_default());
            (words != ["", ""] && words[0] != "Completed").then(|| words.join(": ").trim_end_matches(": ").to_owned())
        };
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
        let mut own =
            pods.iter().filter(|pod| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value));
        let of_pod = own.find_map(|pod| {
            let status = &pod["status"];
            let mut containers = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
            let why =
                containers.find_map(|it| said(&it["state"]["waiting"]).or_else(|| said(&it["state"]["terminated"])));
            let why = why.or_else(|| items(&status["conditions"]).find_map(|condition| said(&condition)))?;
            Some(format!("{}: {why}", Id { kind: "pod".into(), ..Id::of(pod) }))
        });
        of_pod.or_else(|| said(&items(&workload["status"]["conditions"]).find(|it| it["type"] == "ReplicaFailure")?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_ready(api_version: &str, kind: &str, spec: Value, status: Value) -> bool {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status});
        state(&Id::of(&object), &object) == State::Ready
    }

    #[test]
    fn old_pods_do_not_make_a_deployment_ready() {
        let deployment = |seen, all, updated| {
            let status = json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": 1});
            is_ready("apps/v1", "Deployment", json!({"replicas": 1}), status)
        };
        assert_eq!([deployment(1, 1, 1), deployment(2, 2, 1), deployment(2, 1, 1)], [false, false, true]);
    }

    #[test]
    fn pods_that_are_replaced_only_by_hand_are_not_waited_for() {
        let status = json!({"observedGeneration": 2, "desiredNumberScheduled": 3, "numberAvailable": 3});
        assert!(is_ready("apps/v1", "DaemonSet", json!({"updateStrategy": {"type": "OnDelete"}}), status.clone()));
        assert!(!is_ready("apps/v1", "DaemonSet", json!({}), status));
    }

    #[test]
    fn a_custom_resource_is_waited_for_only_if_it_has_a_ready_condition() {
        let widget = |status| is_ready("example.com/v1", "Job", json!({}), status);
        assert!(widget(json!({})) && !widget(json!({"conditions": [{"type": "Ready", "status": "False"}]})));
    }
}
