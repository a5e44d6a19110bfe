//! Makes the objects in the target, and verifies them.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use skeg_kube::{Id, changed_fields, patiently, plainly_holds, unless};

use super::graph::Graph;
use super::node::essence;
use super::side::{COPIER, PATCHER, Side};
use crate::objects::{items, text};
use crate::without;

/// A field that the target does not know must not be dropped silently.
pub(super) const STRICT: &str = "&fieldValidation=Strict";

/// What each object of the source has in the target.
#[derive(Default)]
pub(super) struct Copies(HashMap<Id, Copy>);

struct Copy {
    uid: String,
    /// That of the original when it was copied.
    digest: u64,
    /// Whether the target had an object of that name, which was left as it is.
    was_kept: bool,
}

/// An object as another server takes it. `owner` gives an owner's API version and UID there, or drops it.
pub(super) fn portable(mut object: Value, owner: impl Fn(&str) -> Option<(String, String)>) -> Value {
    let metadata = &object["metadata"];
    let owners = items(&metadata["ownerReferences"]).iter().filter_map(|reference| {
        let (mut reference, (api_version, uid)) = (reference.clone(), owner(text(&reference["uid"]))?);
        (reference["apiVersion"], reference["uid"]) = (api_version.into(), uid.into());
        Some(reference)
    });
    let owners = Some(("ownerReferences", Value::from_iter(owners))).filter(|(_, owners)| !items(owners).is_empty());
    let kept =
        ["name", "namespace", "labels", "annotations", "finalizers"].map(|field| (field, metadata[field].clone()));
    object["metadata"] = kept.into_iter().filter(|(_, value)| !value.is_null()).chain(owners).collect();
    object
}

/// A status must not claim to have seen a generation that the copy is yet to reach.
fn redate(status: &mut Value, generation: u64) {
    match status {
        Value::Array(items) => items.iter_mut().for_each(|item| redate(item, generation)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| match value.as_u64() {
            Some(seen) if key == "observedGeneration" => *value = seen.min(generation).into(),
            _ => redate(value, generation),
        }),
        _ => {}
    }
}

impl Copies {
    /// Copies, wave by wave, whatever has not been copied as it is now.
    pub async fn make(&mut self, target: &Side<'_>, graph: &Graph) -> Result<()> {
        let waves = graph.waves()?;
        for (number, wave) in waves.iter().enumerate() {
            let is_due = |index: &&usize| {
                self.0.get(&graph.nodes[**index].id).is_none_or(|it| it.digest != graph.nodes[**index].digest)
            };
            let due: Vec<_> = wave.iter().filter(is_due).map(|index| self.copy(target, graph, *index)).collect();
            target.log.step(format!("copy wave {} of {}: {} objects", number + 1, waves.len(), due.len()));
            let made = target.run(due).await?;
            self.0.extend(made);
        }
        Ok(())
    }

    fn wanted(&self, graph: &Graph, original: Value) -> Value {
        portable(original, |uid| {
            let owner = &graph.nodes[graph.with_uid(uid)?].id;
            Some((owner.api_version.clone(), self.0.get(owner)?.uid.clone()))
        })
    }

    async fn copy(&self, target: &Side<'_>, graph: &Graph, index: usize) -> Result<(Id, Copy)> {
        let (node, overwrites) = (&graph.nodes[index], graph.passages[index].as_ref().is_some_and(|it| it.overwrites));
        let (id, mut original) = (&node.id, node.object());
        target.log.detail(format!("copy {id}"));
        let managers = original["metadata"]["managedFields"].take();
        let wanted = self.wanted(graph, original);
        let (path, collection) = (target.kinds.path(id)?, target.kinds.collection(id).unwrap_or_default());
        let attempt = || async {
            if let Some(made) = unless(409, target.send(Method::POST, &collection, STRICT, &wanted).await)? {
                return Ok((made, false));
            }
            let live: Value = target.management.api.get(&path).await?.context("it was deleted at that moment")?;
            anyhow::ensure!(live["metadata"]["deletionTimestamp"].is_null(), "one of its name is being deleted");
            // The last write of a copy replaces the managers, so this one shows a copy that was cut short.
            let is_unfinished =
                items(&live["metadata"]["managedFields"]).iter().any(|entry| entry["manager"] == COPIER);
            if !overwrites && !is_unfinished {
                return Ok((live, true));
            }
            let mut next = wanted.clone();
            next["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            Ok((target.send(Method::PUT, &path, STRICT, &next).await?, false))
        };
        let made = patiently(target.management.timeout, attempt).await;
        let (live, was_kept) = made.with_context(|| format!("cannot make {id} in the target"))?;
        if !was_kept {
            // Some providers keep a machine's identity nowhere else, and would make the machine again.
            let mut status = wanted["status"].clone();
            redate(&mut status, live["metadata"]["generation"].as_u64().unwrap_or(1));
            if !plainly_holds(&live["status"], &status) {
                target.patch(id, "/status", &json!({"status": status})).await?;
            }
            // Controllers that apply on the server's side can remove only the fields that are recorded as theirs.
            let managers =
                items(&managers).iter().filter(|entry| ![COPIER, PATCHER].contains(&text(&entry["manager"]))).cloned();
            let managers = Some(Value::from_iter(managers)).filter(|it| !items(it).is_empty()).unwrap_or(json!([{}]));
            target.patch(id, "", &json!({"metadata": {"managedFields": managers}})).await?;
        }
        Ok((id.clone(), Copy { uid: text(&live["metadata"]["uid"]).into(), digest: node.digest, was_kept }))
    }

    /// Reads everything back. Returns a note for each object that the target already had, with other content.
    pub async fn verify(&self, target: &Side<'_>, graph: &Graph) -> Result<Vec<String>> {
        target.log.step("verify the target");
        let nodes: HashMap<_, _> = graph.going().map(|(_, node)| (&node.id, node)).collect();
        let flaws = target.survey(nodes.keys().copied().collect(), |id, live| {
            flaw(&live, &self.wanted(graph, nodes[id].object()), &self.0[id].uid)
        });
        let (flaws, mut problems, mut notes) = (flaws.await?, BTreeSet::new(), BTreeSet::new());
        for &id in nodes.keys() {
            match flaws.get(id) {
                None => problems.insert(format!("{id} is missing")),
                Some(Some(flaw)) if self.0[id].was_kept => {
                    notes.insert(format!("the target keeps its own {id}, which {flaw}"))
                }
                Some(Some(flaw)) => problems.insert(format!("{id} {flaw}")),
                Some(None) => continue,
            };
        }
        without("the target does not hold what was written to it", problems.into_iter().collect())?;
        Ok(notes.into_iter().collect())
    }
}

/// Defaults that the target adds are no flaw.
fn flaw(live: &Value, wanted: &Value, uid: &str) -> Option<String> {
    let owners = |object: &'_ Value| items(&object["metadata"]["ownerReferences"]).to_vec();
    let (has, needs) = (essence(live), essence(wanted));
    if live["metadata"]["uid"] != uid || live["metadata"]["deletionTimestamp"].is_string() {
        Some("has been deleted".into())
    } else if !plainly_holds(&has, &needs) {
        Some(format!("differs in {}", changed_fields(&needs, &has).join(", ")))
    } else {
        let lost = owners(wanted).into_iter().find(|owner| !owners(live).iter().any(|it| it["uid"] == owner["uid"]));
        lost.map(|owner| format!("lacks its owner {} `{}`", text(&owner["kind"]), text(&owner["name"])))
    }
}
