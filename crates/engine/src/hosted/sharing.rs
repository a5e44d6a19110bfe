//! What two states share of a hosted control plane: a copy of its record, and a lock. Both are in its namespace, whose
//! other Secret has the same keys.

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use skeg_providers::local::Site;
use skeg_render::hosted::{OWNER_LABEL, RECORD, RECORD_ENTRY};
use skeg_state::{Holder, Lease};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::management::{ANSWER_DEADLINE, Management};
use super::pods::Pod;
use crate::record::Record;
use crate::run::{Run, Subject};
use crate::survey::Survey;
use crate::{BadInput, Engine, refuse};

/// One run's way to its management cluster.
#[derive(Default)]
pub(crate) struct Link {
    /// A failure lasts too, so that no run goes on without having looked for a newer record.
    management: OnceCell<Result<Management, String>>,
    /// Set once the namespace is known to be this cluster's. The controller takes no lock, as it shares no cluster.
    keeper: OnceCell<(Management, Option<Lease>)>,
}

impl Link {
    pub(super) async fn reach(&self, record: &Record) -> Result<&Management> {
        let open = || async {
            match Management::open(record).await {
                Err(error) if error.is::<BadInput>() => Err(error),
                outcome => Ok(outcome.map_err(|error| format!("{error:#}"))),
            }
        };
        self.management.get_or_try_init(open).await?.as_ref().map_err(|why| anyhow!("{why}"))
    }

    /// Puts the namespace's copy in the place of `record`, if that is older or `is_new`. A run that `changes` locks.
    pub async fn catch_up(
        &self,
        engine: &Engine,
        subject: Subject<'_>,
        record: &mut Record,
        is_new: bool,
        changes: bool,
    ) -> Result<()> {
        let Some(hosted) = record.spec().control_plane.hosted.as_ref().filter(|_| engine.confinement.is_none()) else {
            return Ok(());
        };
        // Whatever needs the management cluster says why it is out of reach.
        let Ok(management) = self.reach(record).await else { return Ok(()) };
        // Two teams may both think of one name, so only a file that names the namespace takes a cluster over.
        let takes_over = is_new && hosted.namespace.is_some();
        let is_ours = |copy: &Value| {
            copy["id"] == *record.id || (takes_over && copy["cluster"]["metadata"]["name"] == record.name())
        };
        let mut copy = management.read_copy().await?.filter(is_ours);
        if changes && copy.is_some() {
            self.lock(engine, management).await?;
            copy = management.read_copy().await?.filter(is_ours);
        }
        let Some(copy) = copy.filter(|copy| is_new || copy["serial"].as_u64() > Some(record.serial)) else {
            return Ok(());
        };
        engine.notice(format!("taking the keys and members of `{}` from its management cluster", record.name()));
        let ours = std::mem::replace(record, Record::parse(copy)?);
        keep_site(engine, record, ours.site.filter(|_| !is_new))?;
        if let Subject::File(cluster) = subject {
            return engine.intend(record, cluster).await;
        }
        // How to log in, and what this machine runs and reads, is each operator's own.
        let (spec, own) = (&mut record.cluster.spec, ours.cluster.spec);
        (spec.provider, spec.hooks, spec.artifacts, record.images) =
            (own.provider, own.hooks, own.artifacts, ours.images);
        if let Some((hosted, own)) = spec.control_plane.hosted.as_mut().zip(own.control_plane.hosted) {
            (hosted.kubeconfig, hosted.context) = (own.kubeconfig, own.context);
        }
        Ok(())
    }

    async fn lock(&self, engine: &Engine, management: &Management) -> Result<()> {
        let Management { api, namespace, .. } = management;
        let take = || async {
            let taking = skeg_state::lock_namespace(api, namespace, Holder::current(&engine.options.command));
            let lease = if engine.confinement.is_some() { None } else { Some(taking.await?) };
            anyhow::Ok((management.clone(), lease))
        };
        let locked = match self.keeper.get() {
            Some((_, Some(lease))) => lease.confirm().await,
            _ => self.keeper.get_or_try_init(take).await.map(drop),
        };
        locked.with_context(|| format!("cannot lock the namespace `{namespace}`"))
    }

    /// Does nothing until the namespace has been locked.
    pub async fn copy(&self, record: &Record) -> Result<()> {
        let Some((management, _)) = self.keeper.get() else { return Ok(()) };
        let copy = record.tenant()?.record_copy(serde_json::to_string(record)?);
        timeout(ANSWER_DEADLINE, management.api.apply(&copy))
            .await
            .context("the management cluster does not answer")?
            .map(drop)
    }

    /// A lock that is not released runs out.
    pub async fn release(&self) {
        if let Some((_, Some(lease))) = self.keeper.get() {
            _ = timeout(ANSWER_DEADLINE, lease.release()).await;
        }
    }
}

/// Local machines are in one state's folder, and no other folder is taken on the copy's word.
fn keep_site(engine: &Engine, record: &mut Record, own: Option<Site>) -> Result<()> {
    let Some(theirs) = &record.site else { return Ok(()) };
    let here = own.clone().map_or_else(|| Site::choose(&record.id, &engine.folders.home, record.spec(), &[]), Ok)?;
    if (&theirs.folder, &theirs.cluster_id) != (&here.folder, &here.cluster_id) {
        if !record.members.is_empty() {
            let (name, folder) = (record.name(), theirs.folder.display());
            refuse!("the workers of `{name}` are local machines of another state, in {folder}; use that state");
        }
        record.site = own;
    }
    Ok(())
}

impl Management {
    /// `None` also if it is damaged, so that it is written again, or not of the cluster that the namespace was made for.
    async fn read_copy(&self) -> Result<Option<Value>> {
        let (namespace, secret) = (self.namespace_path(), self.path(&format!("secrets/{RECORD}")));
        let (namespace, secret) = tokio::try_join!(self.api.get::<Pod>(&namespace), self.api.get::<Value>(&secret))?;
        let read = || {
            let owner = namespace.filter(|namespace| !namespace.is_ending())?.metadata.labels.remove(OWNER_LABEL)?;
            let bytes = BASE64_STANDARD.decode(secret?["data"][RECORD_ENTRY].as_str()?).ok()?;
            serde_json::from_slice(&bytes).ok().filter(|copy: &Value| copy["id"] == *owner)
        };
        Ok(read())
    }
}

impl Run<'_> {
    pub(super) async fn management(&self, record: &Record) -> Result<&Management> {
        let management = self.management.reach(record).await?;
        if record.published.as_ref().is_some_and(|published| published.management != management.identity) {
            let name = record.name();
            refuse!("`controlPlane.hosted` leads to another management cluster than the one that hosts `{name}`");
        }
        Ok(management)
    }

    /// Has the namespace keep a copy of the record from now on, as control planes on nodes do.
    pub(crate) async fn entrust_hosted(&self, survey: &Survey) -> Result<()> {
        let Some(view) = survey.hosted.as_ref().filter(|view| view.is_published) else { return Ok(()) };
        self.management.lock(self.engine, &view.management).await?;
        self.management.copy(&self.saved().await?).await
    }
}
