//! What the management cluster says of a control plane's pods.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use skeg_plan::{Health, Level};
use skeg_protocol::hosted::EMPTY_VOLUME;
use skeg_render::hosted::{COMPONENTS, EMULATES, FINGERPRINT, VERSION};
use skeg_spec::{Component, Version};

use super::management::items;
use crate::node_object::Metadata;

/// How long a pod may run without being Ready before it counts as failing, in seconds.
const STARTING: i64 = 60;

/// A pod or the template of one, or another object of which only the metadata is read.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

impl Pod {
    pub fn template_of(stateful_set: &Value) -> Option<Self> {
        Self::deserialize(&stateful_set["spec"]["template"]).ok()
    }

    pub fn fingerprint(&self) -> &str {
        self.metadata.annotations.get(FINGERPRINT).map_or("", String::as_str)
    }

    pub fn level(&self) -> Option<Level> {
        let annotation = |name| self.metadata.annotations.get(name);
        let emulates = annotation(EMULATES).and_then(|minor| minor.parse().ok());
        Some(Level { version: annotation(VERSION)?.parse().ok()?, emulates })
    }

    /// The folder of a program is `NAME-VERSION-DIGEST`.
    pub fn etcd_version(&self) -> Option<Version> {
        let etcd = items(&self.spec["containers"]).find(|container| container["name"] == Component::Etcd.name())?;
        etcd["args"][0].as_str()?.split('-').nth(1)?.parse().ok()
    }

    pub fn has_lost_its_data(&self) -> bool {
        self.crash().is_some_and(|words| words.contains(EMPTY_VOLUME))
    }

    pub fn secret(&self) -> Option<&str> {
        items(&self.spec["volumes"]).find_map(|volume| volume["secret"]["secretName"].as_str())
    }

    pub fn is_ending(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        items(&self.status["containerStatuses"])
    }

    pub fn health(&self) -> Health {
        let ready = items(&self.status["conditions"]).find(|it| it["type"] == "Ready").unwrap_or(&Value::Null);
        let since = ready["lastTransitionTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        let is_stuck = since.is_some_and(|since| Timestamp::now().as_second() - since.as_second() > STARTING);
        let has_failed = self.containers().any(|container| container_health(container) == Health::Failing);
        match self.status["phase"].as_str() {
            _ if self.is_ending() => Health::Starting,
            // It only holds its volume, for a restore.
            _ if items(&self.spec["containers"]).all(|it| it["name"] != Component::ApiServer.name()) => Health::Stopped,
            _ if has_failed => Health::Failing,
            _ if ready["status"] == "True" => Health::Healthy,
            Some("Failed" | "Succeeded") => Health::Failing,
            Some("Running") if is_stuck => Health::Failing,
            _ => Health::Starting,
        }
    }

    /// The container that has died again after a restart, with the end of its log.
    pub fn crash(&self) -> Option<String> {
        // The others may only have died of the first.
        let mut dead: Vec<_> = self.containers().filter(|container| has_died_twice(container)).collect();
        dead.sort_by_key(|container| COMPONENTS.iter().position(|component| container["name"] == component.name()));
        let container = dead.first()?;
        let ends = [&container["state"]["terminated"], &container["lastState"]["terminated"]];
        let words = ends.iter().find_map(|end| end["message"].as_str().or(end["reason"].as_str()));
        Some(format!("{} does not stay up\n{}", container["name"].as_str()?, words.unwrap_or_default().trim_end()))
    }

    /// Why it is not healthy, as far as its status tells.
    pub fn trouble(&self) -> Option<String> {
        let said = |state: &Value| {
            let words: Vec<_> = ["reason", "message"].iter().filter_map(|field| state[field].as_str()).collect();
            (!words.is_empty()).then(|| words.join(": "))
        };
        let waiting = self.containers().find_map(|container| said(&container["state"]["waiting"]));
        let unmet = || items(&self.status["conditions"]).filter(|it| it["status"] == "False").find_map(said);
        self.is_ending().then(|| "it is shutting down".into()).or(waiting).or_else(unmet)
    }
}

fn has_died_twice(container: &Value) -> bool {
    let state = &container["state"];
    container["restartCount"].as_u64() > Some(0)
        && (state["terminated"].is_object() || state["waiting"]["reason"] == "CrashLoopBackOff")
        // When its node boots, a container that never failed is found ended.
        && state["terminated"]["reason"] != "Unknown"
}

pub(super) fn container_health(container: &Value) -> Health {
    let lacks_image = container["state"]["waiting"]["reason"].as_str().is_some_and(|reason| reason.contains("Image"));
    match container["ready"].as_bool() {
        Some(true) => Health::Healthy,
        _ if lacks_image || has_died_twice(container) => Health::Failing,
        _ => Health::Starting,
    }
}
