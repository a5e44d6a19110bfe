//! The source or the target of a move, and requests to it in bulk.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skeg_kube::{Id, Kinds, patiently, unless};

use crate::{Log, Management};

const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// The field manager of a move's patches, and that of the whole objects that it writes.
pub(super) const PATCHER: &str = "skeg-move";
pub(super) const COPIER: &str = "skeg-move-copy";

pub(super) struct Side<'a> {
    pub management: &'a Management,
    pub kinds: Kinds,
    pub log: &'a Log,
    /// `source` or `target`.
    pub role: &'static str,
    pub parallelism: usize,
}

impl Side<'_> {
    pub async fn learn(&mut self, ids: Vec<&Id>) -> Result<()> {
        let learning = self.management.api.discover(&mut self.kinds, ids).await;
        learning.with_context(|| format!("cannot ask the {}", self.role))
    }

    /// The results of `tasks`, in no order. The first failure ends them all.
    pub async fn run<T>(&self, tasks: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
        stream::iter(tasks).buffer_unordered(self.parallelism).try_collect().await
    }

    /// What `digest` makes of each object of the kind and namespace of `like`. Only one is a tree at any time.
    pub async fn each<T>(&self, like: &Id, digest: impl Fn(Value) -> Result<T>) -> Result<Vec<T>> {
        let listed = self.management.all::<Box<RawValue>>(&self.kinds, like, "").await;
        let digested = listed.with_context(|| format!("in the {}", self.role))?.into_iter().map(|content| {
            let mut object: Value = serde_json::from_str(content.get())?;
            // The items of a list may leave these out.
            (object["apiVersion"], object["kind"]) = (json!(like.api_version), json!(like.kind));
            digest(object)
        });
        digested.collect()
    }

    /// What `digest` makes of those of the objects that exist.
    pub async fn survey<T>(&self, ids: Vec<&Id>, digest: impl Fn(&Id, Value) -> T) -> Result<HashMap<Id, T>> {
        let ids: HashSet<_> = ids.into_iter().collect();
        let likes: HashSet<_> = ids.iter().map(|&id| Id { name: String::new(), ..id.clone() }).collect();
        let of_wanted = |object: Value| Ok(ids.get(&Id::of(&object)).map(|&id| (id.clone(), digest(id, object))));
        let lists = self.run(likes.iter().map(|like| self.each(like, of_wanted)).collect()).await?;
        Ok(lists.into_iter().flatten().flatten().collect())
    }

    /// `options` are further parameters, each after an `&`.
    pub async fn send(&self, method: Method, path: &str, options: &str, body: &Value) -> Result<Value> {
        let (manager, content_type) = match method {
            Method::PATCH => (PATCHER, "application/merge-patch+json"),
            _ => (COPIER, "application/json"),
        };
        self.management.api.send(method, &format!("{path}?fieldManager={manager}{options}"), content_type, body).await
    }

    /// A merge patch of an object, or of a part such as `/status`. `None` if there is no such thing.
    pub async fn patch(&self, id: &Id, part: &str, patch: &Value) -> Result<Option<Value>> {
        let path = self.kinds.path(id)? + part;
        let attempt = || async { unless(404, self.send(Method::PATCH, &path, "", patch).await) };
        patiently(self.management.timeout, attempt)
            .await
            .with_context(|| format!("cannot change {id} in the {}", self.role))
    }

    /// Deletes an object so that no controller deletes what it stands for.
    pub async fn erase(&self, id: &Id) -> Result<()> {
        self.log.detail(format!("delete {id} from the {}", self.role));
        if self.patch(id, "", &json!({"metadata": {"annotations": {DELETE_FOR_MOVE: ""}}})).await?.is_none() {
            return Ok(());
        }
        let (path, options) = (self.kinds.path(id)?, json!({}));
        let attempt = || async { unless(404, self.send(Method::DELETE, &path, "", &options).await) };
        let rest = patiently(self.management.timeout, attempt).await;
        let rest = rest.with_context(|| format!("cannot delete {id} from the {}", self.role))?;
        // Only now, since a controller would put its finalizer back on an object that is not being deleted.
        if rest.is_some_and(|rest| rest["metadata"]["finalizers"].is_array()) {
            self.patch(id, "", &json!({"metadata": {"finalizers": []}})).await?;
        }
        Ok(())
    }
}
