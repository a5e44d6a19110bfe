//! Reading and applying many objects of any kind.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Api, Id, Kinds, refusal, unless};

/// Enough requests at once for etcd to share its writes to disk, and few beside the server's own limit of 200.
const WIDTH: usize = 32;
/// From this many objects of one collection on, listing it costs less than asking for each.
const WORTH_LISTING: usize = 20;

/// The results of `tasks`, in no order. The first failure ends them all.
pub async fn in_parallel<T>(tasks: impl IntoIterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(tasks).buffer_unordered(WIDTH).try_collect().await
}

/// Whether a status 500 with this text is the server's verdict on an object, which another server would share.
pub fn is_verdict(text: &str) -> bool {
    is_malformed(text) || text.contains("failed calling webhook")
}

fn is_malformed(text: &str) -> bool {
    text.contains("failed to create typed patch object")
}

/// Whether a refusal may end by itself, as when a webhook is starting.
fn may_pass(error: &anyhow::Error) -> bool {
    refusal(error).is_some_and(|status| match status.code {
        403 => ["error looking up service account", "being terminated", "is terminating", "status unknown for quota"]
            .iter()
            .any(|text| status.message.contains(text)),
        409 | 429 => true,
        500.. => !is_malformed(&status.message),
        _ => false,
    })
}

/// A refusal in the server's own words alone.
pub fn reason(error: &anyhow::Error) -> String {
    refusal(error).map_or_else(|| format!("{error:#}"), |status| status.message.clone())
}

/// Repeats `check`, at first quickly, until it no longer says what is missing.
pub async fn poll<F: Future<Output = Result<Option<String>>>>(deadline: Duration, check: impl Fn() -> F) -> Result<()> {
    let start = Instant::now();
    while let Some(missing) = check().await? {
        anyhow::ensure!(start.elapsed() < deadline, "gave up after {} s: {missing}", deadline.as_secs());
        tokio::time::sleep((start.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
    }
    Ok(())
}

/// Repeats a request while it is refused for a reason that may pass. An error is in the server's own words.
pub async fn patiently<T, F: Future<Output = Result<T>>>(deadline: Duration, attempt: impl Fn() -> F) -> Result<T> {
    let answer = std::sync::Mutex::new(None);
    let check = || async {
        match attempt().await {
            Ok(value) => *answer.lock().expect("no holder panics") = Some(value),
            Err(error) if may_pass(&error) => return Ok(Some(reason(&error))),
            Err(error) => return Err(anyhow!(reason(&error))),
        }
        Ok(None)
    };
    poll(deadline, check).await?;
    Ok(answer.into_inner().expect("no holder panics").expect("the poll ends with an answer"))
}

impl Api {
    /// Those of the objects that exist.
    pub async fn read<'a>(&self, kinds: &Kinds, ids: impl IntoIterator<Item = &'a Id>) -> Result<HashMap<Id, Value>> {
        let mut collections = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            kinds.collection(id).into_iter().for_each(|collection| collections.entry(collection).or_default().push(id));
        }
        let batches = collections.iter().flat_map(|(collection, ids)| {
            ids.chunks(if ids.len() < WORTH_LISTING { 1 } else { ids.len() }).map(move |ids| (collection, ids))
        });
        let reads: Vec<_> = batches.map(|(collection, ids)| self.read_batch(kinds, collection, ids)).collect();
        Ok(in_parallel(reads).await?.into_iter().flatten().collect())
    }

    async fn read_batch(&self, kinds: &Kinds, collection: &str, ids: &[&Id]) -> Result<Vec<(Id, Value)>> {
        let found = match ids {
            [id] => self.get(&kinds.path(id)?).await.map(Vec::from_iter),
            _ => self.list::<Value>(collection, None).await,
        };
        let mut by_name: HashMap<_, _> = (found.with_context(|| format!("cannot read {collection}"))?.into_iter())
            .map(|object| (Id::of(&object).name, object))
            .collect();
        let pair = |&id: &&Id| {
            // The items of a list leave these out.
            let mut object = by_name.remove(&id.name)?;
            (object["apiVersion"], object["kind"]) = (json!(id.api_version), json!(id.kind));
            Some((id.clone(), object))
        };
        Ok(ids.iter().filter_map(pair).collect())
    }

    /// What the object would be once applied.
    pub async fn rehearse(&self, kinds: &Kinds, id: &Id, object: &Value) -> Result<Value> {
        self.apply_at(&kinds.path(id)?, "&dryRun=All", object).await
    }

    /// Applies an object, again and again while it is refused for a reason that may pass.
    pub async fn apply_patiently(&self, kinds: &Kinds, id: &Id, object: &Value, deadline: Duration) -> Result<()> {
        let attempt = || async { self.apply_at(&kinds.path(id)?, "", object).await };
        patiently(deadline, attempt).await.map(drop).with_context(|| format!("cannot apply {id}"))
    }

    /// Deletes the objects with all that they own, and waits until they are gone.
    pub async fn remove(&self, kinds: &Kinds, ids: &[&Id], deadline: Duration) -> Result<()> {
        // Without it, a Job leaves its pods behind.
        let options = &json!({"propagationPolicy": "Background"});
        let deletions = ids.iter().map(|&id| async move {
            let deleted = unless(404, self.send(Method::DELETE, &kinds.path(id)?, "application/json", options).await);
            deleted.map_err(|error| anyhow!("cannot delete {id}: {}", reason(&error)))
        });
        in_parallel(deletions.collect::<Vec<_>>()).await?;
        poll(deadline, || async {
            let left = self.read(kinds, ids.iter().copied()).await?;
            // Some objects are made again at once, by a controller.
            let mut going = left.iter().filter(|(_, object)| object["metadata"]["deletionTimestamp"].is_string());
            Ok(going.next().map(|(id, object)| match &object["metadata"]["finalizers"] {
                Value::Null => format!("{id} is still being deleted"),
                finalizers => format!("{id} is held by its finalizers, {finalizers}"),
            }))
        })
        .await
    }
}
