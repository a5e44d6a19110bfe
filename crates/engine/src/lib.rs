//! Observes, plans and executes. Every command that changes a cluster is this one loop with a different intent.

mod addons;
mod adopt;
mod backup;
mod bundles;
mod certificates;
mod commands;
mod control_plane;
mod converge;
mod delegated;
mod doctor;
mod estate;
mod etcd;
mod etcd_storage;
mod events;
mod execute;
mod fleet;
mod hosted;
mod intent;
mod machines;
mod node_object;
mod record;
mod registered;
mod releases;
mod run;
mod stored;
mod survey;
mod verify;

pub use skeg_spec::BadInput;
use skeg_spec::refuse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use skeg_artifacts::Artifacts;
use skeg_spec::Source;
use skeg_state::{Folders, Location, Store};

pub use addons::{ObjectChange, Verb};
pub use adopt::{AdoptRequest, Adopted};
pub use backup::{BackupFile, Manifest, RestoreFrom, Written, back_up_if_due, list_backups, verify_backup};
pub use bundles::BundleChoices;
pub use certificates::{CertificateReport, ReportedCertificate, sign_requests};
pub use commands::{ComponentStatus, Credentials, Defragmented, Listing, NodeStatus, RebootChoice, Status};
pub use converge::Outcome;
pub use delegated::Edit;
pub use doctor::{Area, Diagnosis, Finding, Severity};
pub use events::{Event, Proposal, Ui};
pub use fleet::{Confinement, Delivered, Moving, Place};
pub use run::Subject;

#[derive(Clone)]
pub struct Engine {
    store: Store,
    folders: Folders,
    artifacts: Artifacts,
    ui: Arc<dyn Ui>,
    options: Options,
    confinement: Option<Confinement>,
}

/// The choices of one command, as opposed to those of the file.
#[derive(Clone, Debug)]
pub struct Options {
    /// What the lock and the history say was run.
    pub command: String,
    /// The source of a cluster that neither names nor has one.
    pub default_source: Option<Source>,
    /// How long any one wait may take.
    pub timeout: Duration,
    pub delete_local_volumes: bool,
    pub ignore_budgets: bool,
    pub ignore_removed_apis: bool,
    /// Take the source's present builds instead of the recorded digests.
    pub repin: bool,
}

impl Engine {
    pub async fn open(folders: Folders, state: &Location, ui: Arc<dyn Ui>, options: Options) -> Result<Self> {
        let listener = ui.clone();
        let artifacts =
            Artifacts::new(folders.cache.clone(), Arc::new(move |progress| listener.event(Event::Download(progress))));
        Ok(Self { store: Store::open(state).await?, folders, artifacts, ui, options, confinement: None })
    }

    fn notice(&self, text: impl Into<String>) {
        self.ui.event(Event::Notice(text.into()));
    }

    fn notifier(&self) -> impl Fn(String) + Send + Sync + use<> {
        let ui = self.ui.clone();
        move |line| ui.event(Event::Notice(line))
    }

    /// Reports `work` as one step.
    async fn step<T>(
        &self,
        node: Option<&str>,
        what: impl ToString,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (node, what) = (node.map(str::to_owned), what.to_string());
        self.ui.event(Event::Started { node: node.clone(), what: what.clone() });
        let outcome = work.await;
        let place = node.as_ref().map_or_else(String::new, |node| format!("{node}: "));
        let context = format!("{place}cannot {what}");
        self.ui.event(Event::Finished { node, what, failed: outcome.is_err() });
        outcome.map_err(|error| error.context(context))
    }
}

/// The values of `results`, or one error that tells of every failure.
fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    results.into_iter().for_each(|result| result.map_or_else(|error| errors.push(error), |value| values.push(value)));
    match errors.len() {
        0 => Ok(values),
        1 => Err(errors.remove(0)),
        _ => anyhow::bail!(errors.iter().map(|error| format!("{error:#}")).collect::<Vec<_>>().join("\n")),
    }
}

/// Tries `attempt` until it succeeds, and gives its last error at the deadline.
async fn retry<T, F: Future<Output = Result<T>>>(
    deadline: Duration,
    pause: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut last = anyhow::anyhow!("no answer");
    let trying = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => last = error,
            }
            tokio::time::sleep(pause).await;
        }
    };
    let outcome = tokio::time::timeout(deadline, trying).await;
    outcome.map_err(|_| last.context(format!("gave up after {} s", deadline.as_secs())))
}
