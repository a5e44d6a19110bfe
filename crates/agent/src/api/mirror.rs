//! A local summary of a collection, kept current by listing and watching.

use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, TryStreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Api, Metadata};
use crate::task::{Retry, Task};

/// Small pages keep memory flat in a large cluster.
const PAGE: usize = 50;
const WATCH_SECONDS: u64 = 600;

/// An object as the API sends it.
pub trait Mirrored: DeserializeOwned + 'static {
    type Summary: Clone + PartialEq + 'static;

    fn metadata(&self) -> &Metadata;
    /// What to keep of it, if anything.
    fn summary(self) -> Option<Self::Summary>;
}

/// By UID. `None` until the first complete listing; while the API is away, the last that was known.
type Summaries<S> = Option<Rc<BTreeMap<String, S>>>;

pub struct Mirror<T: Mirrored> {
    summaries: watch::Receiver<Summaries<T::Summary>>,
    _task: Task,
}

impl<T: Mirrored> Mirror<T> {
    pub fn start(api: Api, path: &str, label_selector: &str) -> Self {
        let (sender, summaries) = watch::channel(None);
        let collection = format!("{path}?labelSelector={}", escape(label_selector));
        Self { summaries, _task: Task::spawn(Follower::<T> { api, collection, sender }.run()) }
    }

    pub fn current(&mut self) -> Summaries<T::Summary> {
        self.summaries.borrow_and_update().clone()
    }

    /// Returns once [`Self::current`] has something new, or after `pause`.
    pub async fn changed_within(&mut self, pause: Duration) {
        _ = timeout(pause, self.summaries.changed()).await;
    }

    /// Visits every summary after each change, and again after a failure.
    pub async fn reconcile(mut self, visit: impl AsyncFn(&T::Summary) -> Result<()>) {
        let mut retry = Retry::default();
        loop {
            let mut outcome = Ok(());
            for summary in self.current().unwrap_or_default().values() {
                outcome = outcome.and(visit(summary).await);
            }
            self.changed_within(retry.pause_after(outcome)).await;
        }
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Follower<T: Mirrored> {
    api: Api,
    collection: String,
    sender: watch::Sender<Summaries<T::Summary>>,
}

impl<T: Mirrored> Follower<T> {
    async fn run(self) {
        let mut retry = Retry::default();
        let mut version = None;
        loop {
            let outcome = self.follow(&mut version).await;
            let failed = outcome.is_err();
            let pause = retry.pause_after(outcome);
            // A server that is stopping ends each watch at once.
            sleep(if failed { pause } else { Duration::from_millis(100) }).await;
        }
    }

    /// One watch, from `version` or else from a new listing. It leaves the version to go on from.
    async fn follow(&self, version: &mut Option<String>) -> Result<()> {
        let from = match version {
            Some(version) => version,
            None => version.insert(self.list().await?),
        };
        let watch = timeout(Duration::from_secs(WATCH_SECONDS + 30), self.watch(from)).await;
        let outcome = watch.context("it fell silent").flatten().inspect_err(|_| self.api.forget_client());
        // After a failure the server may be one restored from a backup, to which the version means nothing.
        if !matches!(outcome, Ok(Ending::Resumable)) {
            *version = None;
        }
        outcome.map(drop).with_context(|| format!("cannot watch {}", self.collection))
    }

    async fn list(&self) -> Result<String> {
        let mut summaries = BTreeMap::new();
        let mut next = String::new();
        loop {
            let path = format!("{}&limit={PAGE}&continue={}", self.collection, escape(&next));
            let page: Page<T> = self.api.get(&path).await?.with_context(|| format!("the API lacks {path}"))?;
            for item in page.items {
                let uid = item.metadata().uid.clone();
                summaries.extend(item.summary().map(|summary| (uid, summary)));
            }
            next = page.metadata.next;
            if next.is_empty() {
                self.sender.send_replace(Some(Rc::new(summaries)));
                return Ok(page.metadata.resource_version);
            }
        }
    }

    async fn watch(&self, version: &mut String) -> Result<Ending> {
        let path = format!(
            "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            self.collection,
            escape(version)
        );
        let stream = self.api.client().await?.request_stream(http::Request::get(path).body(Vec::new())?).await?;
        let mut lines = pin!(stream.lines());
        while let Some(line) = lines.try_next().await? {
            let event: Event = serde_json::from_str(&line)?;
            if event.r#type == "ERROR" {
                return Ok(Ending::Expired);
            }
            let object: T = serde_json::from_str(event.object.get())?;
            version.clone_from(&object.metadata().resource_version);
            let uid = object.metadata().uid.clone();
            match event.r#type {
                "ADDED" | "MODIFIED" => self.record(uid, object.summary()),
                "DELETED" => self.record(uid, None),
                _ => {}
            }
        }
        Ok(Ending::Resumable)
    }

    fn record(&self, uid: String, summary: Option<T::Summary>) {
        self.sender.send_if_modified(|summaries| {
            let Some(summaries) = summaries.as_mut().filter(|known| known.get(&uid) != summary.as_ref()) else {
                return false;
            };
            match summary {
                Some(summary) => Rc::make_mut(summaries).insert(uid, summary),
                None => Rc::make_mut(summaries).remove(&uid),
            };
            true
        });
    }
}

enum Ending {
    Resumable,
    Expired,
}

fn escape(text: &str) -> String {
    let escape = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().map(escape).collect()
}
