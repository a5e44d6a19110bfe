//! What the controller writes for people: a resource's status, its events, its kubeconfig, and the log.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use skeg_engine::{Credentials, Engine, Event, Ui};
use skeg_kube::Api;
use skeg_spec::{API_VERSION, KIND};

use crate::files::secret;
use crate::resource::{Condition, Key, Reason, Resource, Status};

const LONGEST_MESSAGE: usize = 1000;
const ISSUED: &str = "skeg.dev/issued";
const REISSUE_AFTER: SignedDuration = SignedDuration::from_hours(30 * 24);

/// The engine's events, as lines of the log.
pub struct Log(pub Key);

impl Log {
    pub fn say(&self, line: impl std::fmt::Display) {
        eprintln!("{:.3} {}: {line}", Timestamp::now(), self.0);
    }
}

impl Ui for Log {
    fn event(&self, event: Event) {
        match event {
            Event::Notice(text) => self.say(text),
            Event::Started { node: Some(node), what } => self.say(format!("{node}: {what}")),
            Event::Started { what, .. } => self.say(what),
            _ => {}
        }
    }

    /// Writing the resource was the consent.
    fn confirm(&self, question: &str) -> Result<()> {
        self.say(question);
        Ok(())
    }
}

fn reference(resource: &Resource) -> Value {
    json!({"apiVersion": API_VERSION, "kind": KIND, "name": resource.metadata.name, "uid": resource.metadata.uid})
}

/// Writes `status` with this condition, and an event, unless the resource says all that already.
pub async fn report(
    api: &Api,
    resource: &mut Resource,
    mut status: Status,
    reason: Reason,
    message: &str,
) -> Result<()> {
    let (now, generation) = (format!("{:.0}", Timestamp::now()), resource.metadata.generation);
    // An error's later lines may quote a host's log, which is no business of whoever may read events.
    let message: String = message.lines().next().unwrap_or_default().chars().take(LONGEST_MESSAGE).collect();
    let holds = if reason == Reason::Ready { "True" } else { "False" };
    let since = resource.status.conditions.first().filter(|before| before.status == holds);
    status.observed_generation = generation;
    status.conditions = vec![Condition {
        kind: "Ready".into(),
        status: holds.into(),
        reason: format!("{reason:?}"),
        message: message.clone(),
        observed_generation: generation,
        last_transition_time: since.map_or(&now, |before| &before.last_transition_time).clone(),
    }];
    if status == resource.status {
        return Ok(());
    }
    let (key, is_news) = (resource.key(), !resource.is(reason));
    api.merge(&format!("{}/status", key.path()), &json!({"status": status})).await?;
    resource.status = status;
    if is_news {
        let is_bad = matches!(reason, Reason::Refused | Reason::Failed | Reason::NeedsRepair);
        let mut event = json!({
            "metadata": {"generateName": format!("{}.", key.name).replace('.', "-")},
            "involvedObject": reference(resource), "source": {"component": "skeg"},
            "type": if is_bad { "Warning" } else { "Normal" }, "reason": format!("{reason:?}"), "message": message,
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        event["involvedObject"]["namespace"] = json!(key.namespace);
        // A namespace that is being deleted takes no events, and that must not hold its clusters up.
        _ = api.create(&format!("/api/v1/namespaces/{}/events", key.namespace), &event).await;
    }
    Ok(())
}

/// Keeps an administrator's kubeconfig in the Secret `NAME-kubeconfig`, under the key that Flux and Cluster API use.
pub async fn publish_kubeconfig(api: &Api, resource: &Resource, engine: &Engine, is_stale: bool) -> Result<()> {
    let Key { namespace, name: cluster } = resource.key();
    let name = format!("{cluster}-kubeconfig");
    if let Some(present) = api.get::<Value>(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await? {
        let issued = present["metadata"]["annotations"][ISSUED].as_str().and_then(|it| it.parse::<Timestamp>().ok());
        ensure!(issued.is_some(), "the Secret `{name}` is not skeg's, and the kubeconfig needs its name");
        if !is_stale && issued.is_some_and(|issued| Timestamp::now().duration_since(issued) < REISSUE_AFTER) {
            return Ok(());
        }
    }
    let kubeconfig = serde_saphyr::to_string(&engine.kubeconfig(&cluster, Credentials::default()).await?)?;
    let mut secret = secret(&namespace, &name, &[("value".into(), kubeconfig.into())].into());
    secret["metadata"]["annotations"] = json!({ISSUED: Timestamp::now()});
    secret["metadata"]["ownerReferences"] = json!([reference(resource)]);
    api.apply(&secret).await.map(drop)
}
