//! The difference between what a file renders and what the management cluster holds.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde_json::Value;
use skeg_kube::{Id, Kinds, changed_fields, in_parallel, reason};

use super::{Delegate, Delegation, Rendered, Rendering};
use crate::{Verb, refuse};

/// Its value is the ID of the cluster that skeg made the object for.
const MARK: &str = "skeg.dev/cluster-id";
/// The fields that count machines.
const COUNTS: [&str; 5] = ["replicas", "nodeCount", "minSize", "desiredSize", "maxSize"];

/// What happens to one object of a delegated cluster.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    pub verb: Verb,
    #[serde(flatten)]
    pub object: Id,
    /// Their paths, never their values.
    pub fields: Vec<String>,
    /// Whether the controller may replace or remove machines for it.
    pub disturbs: bool,
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.verb.serialize(&mut *f)?;
        write!(f, " {}{}{}", self.object, if self.fields.is_empty() { "" } else { ": " }, self.fields.join(", "))?;
        f.write_str(if self.disturbs { "  [destroy]" } else { "" })
    }
}

pub(super) struct Changes {
    pub kinds: Kinds,
    /// In their order, each with what to apply; what is pruned comes last.
    pub edits: Vec<(Edit, Value)>,
    /// The cluster's own objects once the edits are made.
    pub own: Vec<Id>,
    secrets: Vec<String>,
}

pub(super) fn is_marked(object: &Value, record: &Delegation) -> bool {
    object["metadata"]["annotations"][MARK] == record.id
}

/// Fails if the cluster is not in a state to be changed or deleted.
pub(super) fn check_root(delegate: &dyn Delegate, root: &Id, live: &Value) -> Result<()> {
    delegate.objection(live).map_or(Ok(()), |objection| bail!("{root} {objection}"))
}

pub(super) fn lost(root: &Id) -> String {
    format!("{root} is not in the management cluster. If it was moved, name its new one in the file")
}

impl Changes {
    /// For objects that something else applies.
    pub fn none(kinds: Kinds, own: Vec<Id>) -> Self {
        Self { kinds, edits: Vec::new(), own, secrets: Vec::new() }
    }

    /// Also puts the root into the record.
    pub async fn find(delegate: &dyn Delegate, record: &mut Delegation) -> Result<Self> {
        record.refuse_in_git()?;
        if record.deleting {
            bail!("`{}` is partly deleted; `skeg delete` finishes that", record.name());
        }
        let (api, mut kinds) = (delegate.api(), Kinds::default());
        let Rendering { root, objects, secrets } = delegate.render(record).await?;
        if let Some(old) = record.root.replace(root.clone()).filter(|old| old.key() != root.key()) {
            refuse!("{old} cannot become {root}: that would be a second cluster");
        }
        let ids: Vec<_> = objects.iter().map(|rendered| Id::of(&rendered.object)).collect();
        api.discover(&mut kinds, ids.iter().chain(&record.objects)).await?;
        let ids: Vec<_> = ids.into_iter().map(|id| kinds.place(id, "default")).collect();
        ids.iter().try_for_each(|id| {
            kinds.path(id).map(drop).map_err(|error| anyhow!("{error}; is its provider installed?"))
        })?;
        let mut dropped = Vec::new();
        for old in record.objects.iter().filter(|old| !ids.iter().any(|id| id.key() == old.key())) {
            dropped.push(api.in_served_version(&mut kinds, old.clone()).await?);
        }
        let live = api.read(&kinds, ids.iter().chain(&dropped)).await?;
        match live.get(&root) {
            Some(live) if live["metadata"]["deletionTimestamp"].is_string() => bail!("{root} is being deleted"),
            Some(live) => check_root(delegate, &root, live)?,
            None if record.founded => bail!("{}; if it is gone, `skeg delete --force` forgets it", lost(&root)),
            None => {}
        }

        let own = objects.iter().zip(&ids).filter(|(it, _)| !it.is_shared).map(|(_, id)| id.clone()).collect();
        let mut changes = Self { kinds, edits: Vec::new(), own, secrets };
        let (record, adopts) = (&*record, live.get(&root).is_some_and(|root| !is_marked(root, record)));
        let edits = objects.into_iter().zip(ids).enumerate().map(|(index, (rendered, id))| {
            let (changes, live) = (&changes, live.get(&id));
            async move { Ok((index, changes.edit(delegate, record, rendered, id, live, adopts).await?)) }
        });
        let mut edits = in_parallel(edits.collect::<Vec<_>>()).await.map_err(|error| changes.redact(error))?;
        edits.sort_by_key(|(index, _)| *index);
        let pruned = dropped.into_iter().filter(|id| live.get(id).is_some_and(|live| is_marked(live, record)));
        let pruned =
            pruned.map(|object| (Edit { verb: Verb::Prune, object, fields: Vec::new(), disturbs: true }, Value::Null));
        changes.edits = edits.into_iter().filter_map(|(_, edit)| edit).chain(pruned).collect();
        Ok(changes)
    }

    /// `adopts` says that the whole cluster is being taken over.
    async fn edit(
        &self,
        delegate: &dyn Delegate,
        record: &Delegation,
        Rendered { mut object, is_shared }: Rendered,
        id: Id,
        live: Option<&Value>,
        adopts: bool,
    ) -> Result<Option<(Edit, Value)>> {
        skeg_addons::normalize(&mut object).map_err(|error| error.context(id.to_string()))?;
        object["metadata"]["annotations"][MARK] = record.id.as_str().into();
        let verb = match live {
            None => {
                return Ok(Some((
                    Edit { verb: Verb::Create, object: id, fields: Vec::new(), disturbs: false },
                    object,
                )));
            }
            Some(live) if is_marked(live, record) => Verb::Change,
            Some(_) if is_shared => return Ok(None),
            Some(live) if !adopts && live["metadata"]["annotations"][MARK].is_string() => {
                bail!("{id} is another cluster's")
            }
            Some(_) => Verb::Adopt,
        };
        let next = delegate.api().rehearse(&self.kinds, &id, &object).await;
        let next = next.map_err(|error| anyhow!("{id} cannot change like that: {}", reason(&error)))?;
        let (live, is_adopted) = (live.unwrap_or(&Value::Null), verb == Verb::Adopt);
        let fields = changed_fields(live, &next);
        let disturbs = is_adopted || !only_grows(&live["spec"], &next["spec"]);
        Ok((!fields.is_empty()).then_some((Edit { verb, object: id, fields, disturbs }, object)))
    }

    /// A server's complaints quote values.
    pub fn redact(&self, error: anyhow::Error) -> anyhow::Error {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        anyhow!(secrets.fold(format!("{error:#}"), |text, secret| text.replace(secret, "<secret>")))
    }
}

/// Whether nothing differs but that there are more replicas.
fn only_grows(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| only_grows(old, new))
        }
        (Value::Object(was), Value::Object(is)) => was.keys().chain(is.keys()).all(|key| {
            let counts = old[key].as_u64().zip(new[key].as_u64()).filter(|_| COUNTS.contains(&key.as_str()));
            counts.map_or_else(|| only_grows(&old[key], &new[key]), |(old, new)| old <= new)
        }),
        _ => old == new,
    }
}
