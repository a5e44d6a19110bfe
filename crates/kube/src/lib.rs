//! A thin layer over the Kubernetes API. Callers name only the fields that they read.

mod bulk;
mod conditions;
mod connect;
mod difference;
mod follow;
mod kinds;
mod objects;
mod published;
mod readiness;
mod relay;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::api::WatchEvent;
use kube::core::params::{ListParams, WatchParams};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

pub use bulk::{in_parallel, is_verdict, patiently, poll, reason};
pub use conditions::{Condition, conditions, is_stale, unmet};
pub use difference::{changed_fields, plainly_holds};
pub use follow::Wait;
pub use kinds::{Id, Key, Kinds};
pub use objects::object_path;
pub use published::{balancer_addresses, items, node_addresses};
pub use readiness::has_failed;
pub use relay::relay;

const PAGE: u32 = 500;
/// An API server gives a request up after a minute, and the client library would wait for a dead one for ever.
const ANSWER_DEADLINE: Duration = Duration::from_secs(120);
const SILENT: &str = "the API server has not answered in two minutes";

#[derive(Clone)]
pub struct Api(pub kube::Client);

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    metadata: kube::api::ListMeta,
}

/// The API's own account of a refusal, if `error` is one.
pub fn refusal(error: &anyhow::Error) -> Option<&kube::core::Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

/// Turns a refusal with this status code into `None`.
pub fn unless<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if refusal(&error).is_some_and(|status| status.code == code) => Ok(None),
        result => result.map(Some),
    }
}

impl Api {
    async fn ask<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<T> {
        Ok(timeout(ANSWER_DEADLINE, self.0.request(request)).await.ok().context(SILENT)??)
    }

    /// Any request with a body. `path` may end in a query.
    pub async fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        self.ask(request.body(serde_json::to_vec(body)?)?).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        unless(404, self.ask(Request::get(path).body(Vec::new())?).await)
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        let asking = self.0.request_text(Request::get(path).body(Vec::new())?);
        Ok(timeout(ANSWER_DEADLINE, asking).await.ok().context(SILENT)??)
    }

    /// Every object of a collection whose fields match, page by page.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, fields: Option<&str>) -> Result<Vec<T>> {
        self.pages(path, ListParams { field_selector: fields.map(Into::into), ..ListParams::default() }).await
    }

    /// Every object of a collection whose labels match, page by page.
    pub async fn list_labelled<T: DeserializeOwned>(&self, path: &str, labels: &str) -> Result<Vec<T>> {
        self.pages(path, ListParams::default().labels(labels)).await
    }

    async fn pages<T: DeserializeOwned>(&self, path: &str, params: ListParams) -> Result<Vec<T>> {
        let (mut params, mut items) = (params.limit(PAGE), Vec::new());
        loop {
            let page: Page<T> = self.ask(kube::core::Request::new(path).list(&params)?).await?;
            items.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(Method::POST, &format!("{path}?fieldManager=skeg"), "application/json", object).await
    }

    /// A JSON merge patch. With a `resourceVersion` in it, it fails with 409 if the object has changed.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, &format!("{path}?fieldManager=skeg"), "application/merge-patch+json", patch).await
    }

    /// Deleting what is already gone counts as done.
    pub async fn delete(&self, path: &str) -> Result<()> {
        unless(404, self.send(Method::DELETE, path, "application/json", &serde_json::json!({})).await).map(drop)
    }

    /// Watches one object of a collection until `holds`, which says what is still missing.
    pub async fn wait<T: DeserializeOwned + Clone>(
        &self,
        collection: &str,
        name: &str,
        deadline: Duration,
        holds: impl Fn(&T) -> Result<(), String>,
    ) -> Result<()> {
        let mut missing = format!("`{name}` does not exist");
        let watching = async {
            loop {
                match self.watch(collection, name, |object| holds(object).map_err(|why| missing = why).is_ok()).await {
                    Ok(true) => return,
                    Ok(false) => {}
                    Err(error) => missing = format!("{error:#}"),
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let outcome = timeout(deadline, watching).await;
        outcome.map_err(|_| anyhow!("gave up after {} s: {missing}", deadline.as_secs()))
    }

    /// Whether `done` held before the server ended the watch.
    async fn watch<T: DeserializeOwned + Clone>(
        &self,
        collection: &str,
        name: &str,
        mut done: impl FnMut(&T) -> bool,
    ) -> Result<bool> {
        let params = WatchParams::default().fields(&format!("metadata.name={name}")).timeout(10);
        let request = kube::core::Request::new(collection).watch(&params, "")?;
        let mut events = std::pin::pin!(self.0.request_events::<T>(request).await?);
        while let Some(event) = events.next().await {
            if let WatchEvent::Added(object) | WatchEvent::Modified(object) = event?
                && done(&object)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
