//! Waiting by watch for what another controller does to an object.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use kube::api::WatchEvent;
use kube::core::Request;
use kube::core::params::{ListParams, WatchParams};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{Api, Id, Kinds, Page, conditions, reason};

/// The server ends each watch after this many seconds, so a connection that stays silent for longer is dead.
const WATCH_SECONDS: u32 = 30;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One wait on one object. Failed reads and broken watches are reported and tried again until the deadline.
pub struct Wait<'a> {
    pub api: &'a Api,
    /// It must have discovered the object's kind.
    pub kinds: &'a Kinds,
    pub id: &'a Id,
    /// `Duration::MAX` for none.
    pub deadline: Duration,
    /// Gets each obstacle when it appears, as a line that names the object.
    pub report: &'a (dyn Fn(&str) + Sync),
}

/// What was last seen to hold a wait up.
#[derive(Default)]
struct Obstacles {
    of_object: Vec<String>,
    of_reading: Option<String>,
}

impl Wait<'_> {
    /// Waits until `obstacles` lists none, and returns the object as it was then. See [`crate::unmet`].
    ///
    /// The object need not exist yet. The wait fails when it is deleted, or with an error of `obstacles`.
    pub async fn until(&self, obstacles: impl Fn(&Value) -> Result<Vec<String>>) -> Result<Value> {
        let mut first_uid = None;
        let judge = |object: Option<&Value>| match object {
            None if first_uid.is_none() => Ok(vec!["it does not exist".into()]),
            None => bail!("it has been deleted"),
            Some(object) if object["metadata"]["deletionTimestamp"].is_string() => bail!("it is being deleted"),
            Some(object) => {
                let uid = &object["metadata"]["uid"];
                anyhow::ensure!(first_uid.get_or_insert_with(|| uid.clone()) == uid, "it has been replaced");
                obstacles(object)
            }
        };
        Ok(self.run(judge).await?.unwrap_or_default())
    }

    /// Waits until the object is gone. `is_telling` picks the conditions that say why it is not.
    pub async fn until_gone(&self, is_telling: impl Fn(&crate::Condition) -> bool) -> Result<()> {
        let obstacles = |object: &Value| {
            let held = match &object["metadata"]["finalizers"] {
                Value::Null => "it still exists".into(),
                finalizers => format!("it is held by its finalizers, {finalizers}"),
            };
            let told = conditions(object).filter(|condition| !condition.stale && is_telling(condition));
            std::iter::once(held).chain(told.map(|condition| condition.to_string())).collect()
        };
        self.run(|object| Ok(object.map(obstacles).unwrap_or_default())).await.map(drop)
    }

    async fn run(&self, mut judge: impl FnMut(Option<&Value>) -> Result<Vec<String>>) -> Result<Option<Value>> {
        let id = self.id;
        let collection = self.kinds.collection(id).with_context(|| format!("the cluster has no kind {}", id.kind))?;
        let mut last = Obstacles::default();
        let following = async {
            let mut pause = SHORTEST_PAUSE;
            loop {
                let mut outcome = None;
                let round = self.watch(&collection, |object| {
                    match judge(object.as_ref()) {
                        Ok(now) if now.is_empty() => outcome = Some(Ok(object)),
                        Ok(now) => {
                            now.iter().filter(|line| !last.of_object.contains(line)).for_each(|line| self.tell(line));
                            last.of_object = now;
                        }
                        Err(error) => outcome = Some(Err(error.context(format!("stopped waiting for {id}")))),
                    }
                    outcome.is_some()
                });
                let round = timeout(SILENCE, round).await.unwrap_or_else(|_| Err(anyhow!("the server is silent")));
                if let Some(outcome) = outcome {
                    return outcome;
                }
                let failure = round.err().map(|error| format!("cannot read it: {}", reason(&error)));
                failure.iter().filter(|_| failure != last.of_reading).for_each(|line| self.tell(line));
                pause = if failure.is_some() { LONGEST_PAUSE.min(pause * 2) } else { SHORTEST_PAUSE };
                last.of_reading = failure;
                sleep(pause).await;
            }
        };
        timeout(self.deadline, following).await.unwrap_or_else(|_| {
            let lines: Vec<_> = last.of_object.into_iter().chain(last.of_reading).collect();
            let why = if lines.is_empty() { "the server has not answered".into() } else { lines.join("; ") };
            bail!("gave up waiting for {id} after {:.0} s: {why}", self.deadline.as_secs_f32())
        })
    }

    fn tell(&self, line: &str) {
        (self.report)(&format!("{}: {line}", self.id));
    }

    /// Shows `is_over` the object as it is now and after each change, until it says so or the server ends the watch.
    async fn watch(&self, collection: &str, mut is_over: impl FnMut(Option<Value>) -> bool) -> Result<()> {
        let (client, request) = (&self.api.0, Request::new(collection));
        let only = format!("metadata.name={}", self.id.name);
        // A watch alone would not tell an absent object from a slow server.
        let mut now: Page<Value> = client.request(request.list(&ListParams::default().fields(&only))?).await?;
        if is_over(now.items.pop()) {
            return Ok(());
        }
        let params = WatchParams::default().fields(&only).timeout(WATCH_SECONDS);
        let since = now.metadata.resource_version.unwrap_or_default();
        let mut events = std::pin::pin!(client.request_events(request.watch(&params, &since)?).await?);
        while let Some(event) = events.next().await {
            let object = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => Some(object),
                WatchEvent::Deleted(_) => None,
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => bail!("{}", status.message),
            };
            if is_over(object) {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Mutex;

    use serde_json::json;

    use super::*;
    use crate::unmet;

    fn widget(generation: u32, observed: u32, status: &str) -> Value {
        let ready = json!({"type": "Ready", "status": status, "observedGeneration": observed});
        json!({"metadata": {"uid": "u", "generation": generation}, "status": {"conditions": [ready]}})
    }

    fn list(items: &[Value]) -> (u16, String) {
        (200, json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string())
    }

    fn event(kind: &str, object: Value) -> (u16, String) {
        (200, format!("{}\n", json!({"type": kind, "object": object})))
    }

    /// Waits for `Ready` on a server that gives these answers and then none. Returns the outcome and the reports.
    async fn wait_for_ready(answers: Vec<(u16, String)>, deadline: Duration) -> (Result<Value>, Vec<String>) {
        let discovery = json!({"resources": [{"name": "widgets", "kind": "Widget", "namespaced": false}]});
        let mut answers = VecDeque::from(answers);
        answers.push_front((200, discovery.to_string()));
        let server = tower::service_fn(move |_: http::Request<kube::client::Body>| {
            let answer = answers.pop_front();
            async move {
                let Some((code, body)) = answer else { return std::future::pending().await };
                http::Response::builder().status(code).body(kube::client::Body::from(body.into_bytes()))
            }
        });
        let (api, mut kinds, said) = (Api(kube::Client::new(server, "default")), Kinds::default(), Mutex::new(vec![]));
        let id = Id::of(&json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}));
        api.discover(&mut kinds, [&id]).await.unwrap();
        let report = &|line: &str| said.lock().unwrap().push(line.replace("Widget `a`: ", ""));
        let wait = Wait { api: &api, kinds: &kinds, id: &id, deadline, report };
        let outcome = wait.until(|object| Ok(unmet(object, &["Ready"]))).await;
        (outcome, said.into_inner().unwrap())
    }

    #[tokio::test]
    async fn a_wait_outlasts_absence_a_failed_read_and_a_stale_condition() {
        let failure = json!({"status": "Failure", "code": 500, "message": "etcd is away"});
        let answers = vec![
            list(&[]),
            event("ADDED", widget(1, 1, "False")),
            (500, failure.to_string()),
            list(&[widget(2, 1, "True")]),
            event("MODIFIED", widget(2, 2, "True")),
        ];
        let (outcome, said) = wait_for_ready(answers, Duration::MAX).await;
        assert_eq!(outcome.unwrap(), widget(2, 2, "True"));
        let stale = "Ready is not reported for the latest change yet";
        assert_eq!(said, ["it does not exist", "Ready is False", "cannot read it: etcd is away", stale]);
    }

    #[tokio::test]
    async fn a_wait_ends_with_its_object_or_its_deadline() {
        let answers = vec![list(&[widget(1, 1, "False")]), event("DELETED", widget(1, 1, "False"))];
        let error = wait_for_ready(answers, Duration::MAX).await.0.unwrap_err();
        assert_eq!(format!("{error:#}"), "stopped waiting for Widget `a`: it has been deleted");
        let error = wait_for_ready(vec![], Duration::ZERO).await.0.unwrap_err();
        assert_eq!(error.to_string(), "gave up waiting for Widget `a` after 0 s: the server has not answered");
    }
}
