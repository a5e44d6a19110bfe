//! The commands of a delegated cluster.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use skeg_kube::{Id, Kinds, Wait};
use skeg_state::Lock;

use super::changes::{Changes, check_root, is_marked, lost};
use super::{Delegate, Delegated, Delegation, delegate};
use crate::commands::context_name;
use crate::run::unknown;
use crate::{Event, Listing, Outcome, Proposal, Status, Subject, Verb};

/// All that is taken from a controller's kubeconfig. A plug-in in it would run on this machine.
const CLUSTER_FIELDS: [&str; 3] = ["server", "certificate-authority-data", "tls-server-name"];
const USER_FIELDS: [&str; 3] = ["client-certificate-data", "client-key-data", "token"];

fn proposal(record: &Delegation, changes: &Changes) -> Proposal {
    let objects = changes.edits.iter().map(|(edit, _)| edit.clone()).collect();
    Proposal { cluster: record.name().into(), version: record.version, objects, ..Proposal::default() }
}

impl Delegated<'_> {
    /// The record with the file's intent in it, if there is a file.
    async fn open(&self) -> Result<(Box<dyn Delegate>, Delegation)> {
        let stored = Delegation::read(self.engine, self.subject.name()).await?;
        let record = match self.subject {
            Subject::File(cluster) => Delegation::intend(stored, cluster)?,
            Subject::Name(name) => stored.ok_or_else(|| unknown(name))?,
        };
        Ok((delegate(self.engine, &record.cluster).await?, record))
    }

    /// Does `work` as one entry of the history.
    async fn logged<T>(&self, lock: &Lock, summary: String, work: impl Future<Output = Result<T>>) -> Result<T> {
        lock.log(&self.engine.entry(summary.clone(), skeg_state::Outcome::Started)).await?;
        let outcome = work.await;
        let logged = lock.log(&self.engine.entry(summary, crate::run::ending(&outcome))).await;
        outcome.and_then(|value| logged.map(|()| value))
    }

    pub async fn listing(&self) -> Result<Option<Listing>> {
        Ok(Delegation::read(self.engine, self.subject.name()).await?.map(|record| record.listing()))
    }

    pub async fn plan(&self) -> Result<Proposal> {
        let (delegate, mut record) = self.open().await?;
        let changes = Changes::find(&*delegate, &mut record).await?;
        Ok(proposal(&record, &changes))
    }

    pub async fn apply(&self) -> Result<Outcome> {
        self.engine
            .locked(self.subject.name(), async |lock| {
                let (delegate, mut record) = self.open().await?;
                let changes = Changes::find(&*delegate, &mut record).await?;
                if changes.edits.is_empty() {
                    return self.settle(&*delegate, record, &changes, lock).await;
                }
                self.engine.ui.event(Event::Planned(&proposal(&record, &changes)));
                if changes.edits.iter().any(|(edit, _)| edit.disturbs) {
                    self.engine.ui.confirm(&format!("this may replace or remove machines of `{}`", record.name()))?;
                }
                let work = async {
                    self.edit(&*delegate, &mut record, &changes, lock).await.map_err(|error| changes.redact(error))?;
                    self.settle(&*delegate, record, &changes, lock).await
                };
                self.logged(lock, format!("{} objects", changes.edits.len()), work).await
            })
            .await
    }

    /// Writes the objects, and leaves the waiting to the caller.
    pub async fn order(&self) -> Result<()> {
        let work = async |lock: &Lock| {
            let (delegate, mut record) = self.open().await?;
            let changes = Changes::find(&*delegate, &mut record).await?;
            if !changes.edits.is_empty() {
                let editing = self.edit(&*delegate, &mut record, &changes, lock);
                let editing = async { editing.await.map_err(|error| changes.redact(error)) };
                self.logged(lock, format!("{} objects", changes.edits.len()), editing).await?;
            }
            (record.objects, record.founded) = (changes.own, true);
            record.save(lock).await
        };
        self.engine.locked(self.subject.name(), work).await
    }

    async fn edit(
        &self,
        delegate: &dyn Delegate,
        record: &mut Delegation,
        changes: &Changes,
        lock: &Lock,
    ) -> Result<()> {
        let (api, timeout) = (delegate.api(), self.engine.options.timeout);
        record.objects.retain(|old| !changes.own.iter().any(|id| id.key() == old.key()));
        record.objects.extend(changes.own.iter().cloned());
        record.save(lock).await?;
        for (edit, object) in &changes.edits {
            match edit.verb {
                Verb::Prune => {
                    if delegate.is_pool(&edit.object) {
                        self.await_ready(delegate, changes).await?;
                    }
                    let ids = [&edit.object];
                    let removing = api.remove(&changes.kinds, &ids, self.deadline(delegate));
                    self.engine.step(None, format!("delete {}", edit.object), removing).await?;
                }
                _ => {
                    let applying = api.apply_patiently(&changes.kinds, &edit.object, object, timeout);
                    self.engine.step(None, format!("write {}", edit.object), applying).await?;
                }
            }
        }
        Ok(())
    }

    fn deadline(&self, delegate: &dyn Delegate) -> Duration {
        delegate.deadline().unwrap_or(self.engine.options.timeout)
    }

    async fn await_ready(&self, delegate: &dyn Delegate, changes: &Changes) -> Result<()> {
        let (deadline, report) = (self.deadline(delegate), &|line: &str| self.engine.notice(line));
        // The root is applied last, and has the most to tell.
        for id in changes.own.iter().rev() {
            let wait = Wait { api: delegate.api(), kinds: &changes.kinds, id, deadline, report };
            wait.until(|object| Ok(delegate.obstacles(object))).await?;
        }
        delegate.await_credentials().await
    }

    /// Waits for the controller, and gives the user's kubeconfig its context.
    pub(super) async fn settle(
        &self,
        delegate: &dyn Delegate,
        mut record: Delegation,
        changes: &Changes,
        lock: &Lock,
    ) -> Result<Outcome> {
        (record.objects, record.founded) = (changes.own.clone(), true);
        record.save(lock).await?;
        let waited = self.await_ready(delegate, changes).await;
        // A cluster that is not ready may be waiting for its user, who needs the context then.
        let merged = self.merge_context(delegate, &mut record, lock).await;
        let advice = if delegate.deadline().is_some() { "" } else { ", or with a longer --timeout," };
        let again = if record.in_git { "run this" } else { "apply" };
        waited.with_context(|| format!("the controller goes on; {again} again{advice} to wait for it"))?;
        let Listing { name, version, control_planes, workers, endpoint, .. } = record.listing();
        Ok(Outcome {
            cluster: name,
            changed: !changes.edits.is_empty(),
            version,
            trial_from: None,
            nodes: control_planes + workers,
            endpoint: endpoint.unwrap_or_default(),
            context: context_name(record.name()),
            kubeconfig: merged?,
        })
    }

    async fn merge_context(
        &self,
        delegate: &dyn Delegate,
        record: &mut Delegation,
        lock: &Lock,
    ) -> Result<std::path::PathBuf> {
        let kubeconfig = credentials(delegate, record).await?;
        let cluster = &kubeconfig["clusters"][0]["cluster"];
        let trust = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap_or_default());
        record.trust = String::from_utf8_lossy(&trust.unwrap_or_default()).into_owned();
        record.endpoint = cluster["server"].as_str().map(Into::into);
        record.save(lock).await?;
        Ok(skeg_state::kubeconfig::merge(&kubeconfig).await?.path)
    }

    pub async fn kubeconfig(&self) -> Result<Value> {
        let (delegate, record) = self.open().await?;
        credentials(&*delegate, &record).await
    }

    pub async fn status(&self) -> Result<Status> {
        let (delegate, record) = self.open().await?;
        let (_, live) = live_objects(&*delegate, &record).await?;
        let root = live.iter().find(|(id, _)| record.root.as_ref().is_some_and(|root| root.key() == id.key()));
        let is_whole = live.len() == record.objects.len();
        let state = match root {
            None => "down",
            Some((_, root)) if root["metadata"]["deletionTimestamp"].is_string() => "degraded",
            Some(_) if is_whole && live.iter().all(|(_, object)| delegate.obstacles(object).is_empty()) => "healthy",
            Some(_) => "degraded",
        };
        record.root.iter().filter(|_| root.is_none()).for_each(|root| self.engine.notice(lost(root)));
        let objects = if root.is_some() { Some(delegate.tree().await?) } else { None };
        Ok(Status {
            cluster: record.listing(),
            state,
            nodes: Vec::new(),
            etcd: Vec::new(),
            objects,
            subnets: delegate.subnets(&live),
        })
    }

    /// With `force`, a cluster whose root is out of reach is forgotten.
    pub async fn delete(&self, force: bool) -> Result<()> {
        let name = self.subject.name();
        self.engine
            .locked(name, async |lock| {
                let mut record = Delegation::read(self.engine, name).await?.ok_or_else(|| unknown(name))?;
                if let Subject::File(cluster) = self.subject {
                    record.cluster.spec.provider.clone_from(&cluster.spec.provider);
                }
                self.engine.ui.confirm(&format!("this deletes `{name}` with all its machines and data"))?;
                let work = async {
                    match self.reach(&record).await {
                        Ok((delegate, kinds, ids)) => {
                            record.deleting = true;
                            record.save(lock).await?;
                            self.destroy(&*delegate, &record, &kinds, &ids).await?;
                        }
                        Err(error) if force => {
                            self.engine.notice(format!("`{name}` is forgotten, and may still run: {error:#}"))
                        }
                        Err(error) => bail!("{error:#}; --force forgets the cluster without deleting it"),
                    }
                    forget(&record, lock).await
                };
                self.logged(lock, "delete".into(), work).await
            })
            .await
    }

    /// Those of the cluster's objects that exist and that skeg made.
    async fn reach(&self, record: &Delegation) -> Result<(Box<dyn Delegate>, Kinds, Vec<Id>)> {
        record.refuse_in_git()?;
        let delegate = delegate(self.engine, &record.cluster).await?;
        let (kinds, mut live) = live_objects(&*delegate, record).await?;
        live.retain(|(_, object)| is_marked(object, record));
        if let Some(root) = &record.root {
            match live.iter().find(|(id, _)| id.key() == root.key()) {
                Some((_, object)) => check_root(&*delegate, root, object)?,
                None if record.founded && !record.deleting => bail!(lost(root)),
                None => {}
            }
        }
        Ok((delegate, kinds, live.into_iter().map(|(id, _)| id).collect()))
    }

    /// The root goes first and alone: its controller needs all the rest, credentials too, to destroy the machines.
    async fn destroy(&self, delegate: &dyn Delegate, record: &Delegation, kinds: &Kinds, ids: &[Id]) -> Result<()> {
        let (api, deadline, report) = (delegate.api(), self.deadline(delegate), &|line: &str| self.engine.notice(line));
        let (roots, rest): (Vec<_>, Vec<_>) =
            ids.iter().partition(|id| record.root.iter().any(|root| root.key() == id.key()));
        let (pools, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|id| delegate.is_pool(id));
        if !pools.is_empty() {
            self.engine.step(None, "delete its pools", api.remove(kinds, &pools, deadline)).await?;
        }
        for id in roots {
            let deleting = async {
                api.delete(&kinds.path(id)?).await?;
                Wait { api, kinds, id, deadline, report }
                    .until_gone(|it| it.kind == "Deleting" || (it.kind == "Synced" && it.status == "False"))
                    .await
            };
            self.engine.step(None, format!("delete {id}"), deleting).await?;
        }
        self.engine.step(None, "delete its other objects", api.remove(kinds, &rest, deadline)).await
    }
}

pub(super) async fn forget(record: &Delegation, lock: &Lock) -> Result<()> {
    skeg_state::kubeconfig::remove(&context_name(record.name()), &record.trust).await?;
    lock.remove().await
}

async fn live_objects(delegate: &dyn Delegate, record: &Delegation) -> Result<(Kinds, Vec<(Id, Value)>)> {
    let (api, mut kinds, mut ids) = (delegate.api(), Kinds::default(), Vec::new());
    api.discover(&mut kinds, &record.objects).await.context("cannot ask the management cluster")?;
    for id in &record.objects {
        ids.push(api.in_served_version(&mut kinds, id.clone()).await?);
    }
    let live = api.read(&kinds, &ids).await?;
    Ok((kinds, live.into_iter().collect()))
}

/// The controller's kubeconfig, under skeg's name for the cluster.
async fn credentials(delegate: &dyn Delegate, record: &Delegation) -> Result<Value> {
    let given = skeg_addons::parse(&delegate.credentials().await?).ok().and_then(|mut documents| documents.pop());
    let given = given.context("the cluster's kubeconfig is not YAML")?;
    let only = |entry: &Value, fields: [&str; 3]| -> Value {
        fields.into_iter().filter_map(|field| Some((field, entry.get(field)?.clone()))).collect()
    };
    let user = delegate.user().unwrap_or_else(|| only(&given["users"][0]["user"], USER_FIELDS));
    Ok(skeg_pki::kubeconfig(&context_name(record.name()), only(&given["clusters"][0]["cluster"], CLUSTER_FIELDS), user))
}
