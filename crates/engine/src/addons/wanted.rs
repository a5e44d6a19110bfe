//! An add-on's objects as they are to be in this cluster.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;
use skeg_addons::{Prepared, keep_random_values, renew_checksums};
use skeg_kube::{Id, Kinds};
use skeg_protocol::sha256;
use tokio::sync::OnceCell;

use super::blame_file;
use super::hooks::Hook;
use super::inventory::Rendering;

/// Names the add-on that an object belongs to.
const OWNER: &str = "skeg.dev/addon";
/// Of the object as it was rendered. It shows that a field has left, which the live object cannot.
pub(super) const DIGEST: &str = "skeg.dev/digest";

pub(super) struct Source {
    pub addon: Prepared,
    rendered: OnceCell<Draft>,
}

#[derive(Clone)]
pub(super) struct Draft {
    pub objects: Vec<Value>,
    /// A chart's second rendering, which shows what is random in the first.
    twins: Vec<Value>,
}

pub(super) struct Wanted {
    pub id: Id,
    pub object: Value,
    pub hook: Option<Hook>,
}

pub(super) fn owner(object: &Value) -> Option<&str> {
    annotation(object, OWNER)
}

pub(super) fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

impl Source {
    pub fn new(addon: Prepared) -> Self {
        Self { addon, rendered: OnceCell::new() }
    }

    /// A chart is not rendered again until something that it depends on has changed.
    pub async fn draft(&self, last: Option<&Rendering>) -> Result<Draft> {
        if let Some(last) = last.filter(|last| Some(&last.fingerprint) == self.addon.fingerprint.as_ref()) {
            return Ok(Draft { objects: last.objects.clone(), twins: Vec::new() });
        }
        let rendering = || async {
            let twins =
                async { if self.addon.fingerprint.is_some() { self.addon.render().await } else { Ok(Vec::new()) } };
            let (objects, twins) = tokio::try_join!(self.addon.render(), twins).map_err(blame_file)?;
            anyhow::Ok(Draft { objects, twins })
        };
        self.rendered.get_or_try_init(rendering).await.cloned()
    }

    pub fn id(&self, kinds: &Kinds, object: &Value) -> Id {
        kinds.place(Id::of(object), self.addon.namespace.as_deref().unwrap_or("default"))
    }

    /// The objects with the random values that they had in the `last` rendering, or else have `live`.
    pub fn steady(&self, draft: Draft, kinds: &Kinds, last: &[Value], live: &HashMap<Id, Value>) -> Vec<Value> {
        if draft.twins.is_empty() {
            return draft.objects;
        }
        let [twins, before] = [&draft.twins[..], last]
            .map(|objects| objects.iter().map(|object| (self.id(kinds, object), object)).collect::<HashMap<_, _>>());
        let mut objects = draft.objects.clone();
        for object in &mut objects {
            let id = self.id(kinds, object);
            if let (Some(twin), Some(before)) = (twins.get(&id), before.get(&id).copied().or(live.get(&id))) {
                keep_random_values(object, twin, before);
            }
        }
        if objects != last {
            objects.iter_mut().zip(&draft.objects).for_each(|(object, fresh)| renew_checksums(object, fresh));
        }
        objects
    }

    pub fn wanted(&self, kinds: &Kinds, mut object: Value) -> Wanted {
        let (id, digest) = (self.id(kinds, &object), sha256(object.to_string()));
        let hook = self.addon.fingerprint.as_ref().and_then(|_| Hook::of(&object));
        let metadata = &mut object["metadata"];
        metadata.as_object_mut().map(|fields| fields.remove("namespace"));
        metadata["annotations"][OWNER] = self.addon.name.clone().into();
        metadata["annotations"][DIGEST] = digest[..32].into();
        Wanted { id, object, hook }
    }
}
