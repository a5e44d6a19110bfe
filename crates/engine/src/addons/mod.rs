//! Add-ons: compared with the cluster once in a run, and applied in two phases.

mod apply;
mod change;
mod compare;
mod hooks;
mod inventory;
mod prune;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use skeg_addons::{Inputs, Renderer};
use skeg_artifacts::{Origin, Unreachable};
use skeg_kube::Api;
use skeg_spec::{Phase, bad_input};
use tokio::sync::OnceCell;

pub use change::{ObjectChange, Verb};

use crate::record::Record;
use crate::run::Run;
use crate::survey::Survey;
use crate::{BadInput, Engine};
use compare::Comparison;
use wanted::Source;

/// What a run that has the cluster file knows of its add-ons. Other runs leave them alone.
#[derive(Default)]
pub(crate) struct Addons {
    sources: OnceCell<Vec<Source>>,
    /// Made once, so that a controller that undoes a field cannot keep the run from ending.
    comparison: OnceCell<Comparison>,
    applied: Mutex<BTreeSet<Phase>>,
    pruning_approved: AtomicBool,
}

/// What a round has to do about add-ons.
#[derive(Default)]
pub(crate) struct Pending {
    pub phases: BTreeSet<Phase>,
    pub changes: Vec<ObjectChange>,
    pub notes: Vec<String>,
}

impl Engine {
    /// Puts all that the add-ons need into the cache.
    pub(crate) async fn fetch_addons(&self, record: &Record) -> Result<Inputs> {
        self.addon_renderer(record, &record.origin()).inputs().await.map_err(blame_file)
    }

    fn addon_renderer<'a>(&'a self, record: &'a Record, origin: &'a Origin) -> Renderer<'a> {
        static NOTHING: BTreeMap<String, String> = BTreeMap::new();
        Renderer {
            artifacts: &self.artifacts,
            origin,
            cluster: record.name(),
            spec: record.spec(),
            kubernetes: record.version,
            versions: if self.options.repin { &NOTHING } else { &record.addon_versions },
            refresh: self.options.repin,
        }
    }
}

fn blame_file(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Unreachable>() { error } else { bad_input(error) }
}

impl Addons {
    async fn sources(&self, engine: &Engine, record: &Record) -> Result<&[Source]> {
        let preparing = || async {
            let prepared = engine.addon_renderer(record, &record.origin()).prepare().await.map_err(blame_file)?;
            anyhow::Ok(prepared.into_iter().map(Source::new).collect())
        };
        Ok(self.sources.get_or_try_init(preparing).await?)
    }

    async fn compare(&self, engine: &Engine, survey: &Survey, api: &Api) -> Result<&Comparison> {
        let sources = self.sources(engine, &survey.record).await?;
        self.comparison.get_or_try_init(|| Comparison::new(sources, survey, Some(api))).await
    }

    /// The versions of the catalogue's entries, to be recorded so that a newer skeg does not move them.
    pub fn versions(&self) -> BTreeMap<String, String> {
        let addons = self.sources.get().into_iter().flatten().map(|source| &source.addon);
        addons.filter_map(|addon| Some((addon.name.clone(), addon.version.clone()?))).collect()
    }
}

impl Run<'_> {
    pub(crate) async fn pending_addons(&self, survey: &Survey) -> Result<Pending> {
        let Some(addons) = &self.addons else { return Ok(Pending::default()) };
        let sources = addons.sources(self.engine, &survey.record).await?;
        let mut pending = match &survey.view.nodes {
            Some(_) => match addons.compare(self.engine, survey, &survey.control_plane.api()).await {
                Ok(comparison) => comparison.pending(),
                Err(error) if error.is::<BadInput>() => return Err(error),
                // What an add-on's API lacks may be the very node that this run is to repair.
                Err(error) => Pending {
                    phases: sources.iter().map(|source| source.addon.phase).chain([Phase::Late]).collect(),
                    changes: Vec::new(),
                    notes: vec![format!("the add-ons cannot be compared yet: {error:#}")],
                },
            },
            None if survey.record.founded => Pending::default(),
            None => Comparison::new(sources, survey, None).await?.pending(),
        };
        let applied = addons.applied.lock().expect("no holder panics");
        pending.phases.retain(|phase| !applied.contains(phase));
        pending.changes.retain(|change| !applied.contains(&change.phase));
        if !survey.stage.later_minors.is_empty() {
            pending.phases.remove(&Phase::Late);
        }
        if pending.phases.is_empty() {
            pending.notes.clear();
        }
        Ok(pending)
    }

    /// Asks once before pruning takes data with it.
    pub(crate) fn approve_pruning(&self) -> Result<()> {
        let Some(addons) = &self.addons else { return Ok(()) };
        let prunes = addons.comparison.get().into_iter().flat_map(|comparison| &comparison.pruning.objects);
        let names: Vec<_> = prunes.filter(|prune| prune.holds_data).map(|prune| prune.id.to_string()).collect();
        if !names.is_empty() && !addons.pruning_approved.load(Ordering::Relaxed) {
            self.engine.ui.confirm(&format!("this deletes {}, with the data in there", names.join(", ")))?;
            addons.pruning_approved.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) async fn apply_addons(&self, survey: &Survey, phase: Phase) -> Result<()> {
        let Some(addons) = &self.addons else { return Ok(()) };
        let api = survey.control_plane.api();
        let comparison = addons.compare(self.engine, survey, &api).await?;
        let sources = addons.sources(self.engine, &survey.record).await?;
        let mut applier = apply::Applier { engine: self.engine, api: &api, kinds: comparison.kinds.clone() };
        for (work, Source { addon, .. }) in comparison.work.iter().zip(sources) {
            if addon.phase == phase && work.is_due() {
                applier.apply(addon, work).await.map_err(|error| addon.blame(error))?;
            }
        }
        if phase == Phase::Late {
            self.approve_pruning()?;
            comparison.pruning.carry_out(&api, &applier.kinds, self.engine.options.timeout).await?;
        }
        addons.applied.lock().expect("no holder panics").insert(phase);
        Ok(())
    }
}
