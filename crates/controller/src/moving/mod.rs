//! Hands a cluster from one state to another.
//!
//! A state owns a cluster while it holds its plain document. The target first gets the document wrapped, and tries it.
//! Then the source wraps its own, and only then does the target unwrap. So a kill leaves one owner or none, never two,
//! and the same command finds its place again by looking at both.

pub mod declare;
mod side;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skeg_engine::{Engine, Event, Moving, Proposal, Ui};
use skeg_state::{Entry, Holder, Lock, Outcome, Store};

use crate::refuse;
use crate::resource::Key;
pub use side::Management;
use side::Side;

pub struct Move<'a> {
    /// Its state is the side that has no management cluster.
    pub engine: &'a Engine,
    pub ui: &'a dyn Ui,
    pub name: &'a str,
    pub from: Option<Management>,
    pub to: Option<Management>,
    pub timeout: Duration,
}

/// What a state has under a cluster's name.
enum Holding {
    Nothing,
    Owned(Value),
    Moving(Moving),
}

async fn holding(store: &Store, name: &str) -> Result<Holding> {
    let Some(document) = store.read(name).await? else { return Ok(Holding::Nothing) };
    Ok(Moving::of(&document)?.map_or(Holding::Owned(document), Holding::Moving))
}

fn is_same_cluster(one: &Value, other: &Value) -> bool {
    let id = |document: &Value| document.get("delegated").unwrap_or(document)["id"].clone();
    id(one) == id(other)
}

/// A move changes only the owner, so the new one must find nothing to do.
pub fn judge(proposal: &Proposal) -> Result<()> {
    let blockers: Vec<_> = proposal.plan.blockers.iter().map(ToString::to_string).collect();
    ensure!(blockers.is_empty(), "{}", blockers.join("; "));
    let steps = proposal.plan.steps.iter().map(|step| step.action.to_string());
    let changes: Vec<_> = steps.chain(proposal.objects.iter().map(ToString::to_string)).take(5).collect();
    ensure!(
        changes.is_empty(),
        "it would change the cluster ({}); apply first, and run one build of skeg on both sides",
        changes.join(", ")
    );
    Ok(())
}

/// Drops the mark that a cluster left behind, which keeps `apply` from taking it back from its hosts.
pub async fn forget_move(engine: &Engine, management: Option<Management>, name: &str) -> Result<()> {
    let side = Side::open(engine, management, name).await?;
    side.locked(async |lock| match holding(&side.store, name).await? {
        Holding::Moving(Moving::Left { document: None, .. }) => lock.remove().await,
        _ => refuse!("{} has no cluster `{name}` that was moved away", side.place.name),
    })
    .await
}

impl Move<'_> {
    pub async fn run(self) -> Result<()> {
        let Self { engine, ui, name, from, to, timeout } = self;
        let (source, target) = (Side::open(engine, from, name).await?, Side::open(engine, to, name).await?);
        if source.place.id == target.place.id {
            refuse!("the source and the target are both {}; give --from or --to", source.place.name);
        }
        if matches!(holding(&source.store, name).await?, Holding::Nothing) {
            refuse!("{} has no cluster named `{name}`", source.place.name);
        }
        target.require_controller().await?;
        let handover = Handover { source: &source, target: &target, ui, name, timeout };
        source.locked(async |lock| handover.run(lock).await).await
    }
}

struct Handover<'a> {
    source: &'a Side<'a>,
    target: &'a Side<'a>,
    ui: &'a dyn Ui,
    name: &'a str,
    timeout: Duration,
}

impl Handover<'_> {
    fn say(&self, text: String) {
        self.ui.event(Event::Notice(text));
    }

    async fn run(&self, source_lock: &Lock) -> Result<()> {
        let (name, from, to) = (self.name, &self.source.place, &self.target.place);
        let (document, has_left) = match holding(&self.source.store, name).await? {
            Holding::Owned(document) => (document, false),
            Holding::Moving(Moving::Left { to: went, .. }) if went.id != to.id => {
                refuse!("`{name}` was moved to {}, so only a move to there can be finished", went.name)
            }
            Holding::Moving(Moving::Left { document: Some(document), .. }) => (document, true),
            Holding::Moving(Moving::Left { document: None, .. }) => {
                self.say(format!("`{name}` was moved to {} before", to.name));
                return Ok(());
            }
            _ => refuse!("{} does not own `{name}`; finish the move that brings it there", from.name),
        };
        let is_there = self.target.locked(async |lock| self.hand_over(&document, has_left, source_lock, lock).await);
        if is_there.await? {
            self.say(format!("waiting for {} to take it on", to.name));
            let taken = self.target.take_on(self.timeout).await;
            taken.with_context(|| format!("{} owns `{name}` now; run this again to finish the move", to.name))?;
        }
        self.say(format!("clearing it from {}", from.name));
        self.source.withdraw().await?;
        log(source_lock, format!("move to {}", to.name)).await?;
        source_lock.write(&Moving::Left { document: None, to: to.clone() }.to_document()).await?;
        self.say(format!("`{name}` belongs to {}", to.name));
        Ok(())
    }

    /// False if the target has owned the cluster and passed it on.
    async fn hand_over(&self, document: &Value, has_left: bool, source_lock: &Lock, lock: &Lock) -> Result<bool> {
        let (name, from, to) = (self.name, &self.source.place, &self.target.place);
        let had_left = match holding(&self.target.store, name).await? {
            Holding::Nothing => self.target.require_free_name().await.map(|()| None)?,
            Holding::Owned(there) if has_left && is_same_cluster(document, &there) => return Ok(true),
            Holding::Moving(Moving::Left { .. }) if has_left => return Ok(false),
            Holding::Moving(Moving::Left { document: None, to }) => Some(to),
            Holding::Moving(Moving::Left { document: Some(there), to }) if is_same_cluster(document, &there) => {
                Some(to)
            }
            Holding::Moving(Moving::Arriving { document: there, had_left }) if is_same_cluster(document, &there) => {
                had_left
            }
            _ => refuse!("{} has a cluster named `{name}` already", to.name),
        };
        // Once the source has let go, the trial is behind.
        if !has_left {
            let cargo = self.source.cargo(document).await?;
            let declaration = self.target.prepare(&cargo).await?;
            self.say(format!("copying `{name}` to {}", to.name));
            lock.write(&Moving::Arriving { document: document.clone(), had_left: had_left.clone() }.to_document())
                .await?;
            self.say("trying it there".into());
            if let Err(error) = self.target.try_out(document, &cargo, declaration, self.timeout).await {
                self.target.withdraw().await?;
                match had_left {
                    Some(to) => lock.write(&Moving::Left { document: None, to }.to_document()).await?,
                    None => lock.remove().await?,
                }
                return Err(
                    error.context(format!("`{name}` stays with {}, since {} cannot keep it", from.name, to.name))
                );
            }
            self.say(format!("giving it up in {}", from.name));
            source_lock.write(&Moving::Left { document: Some(document.clone()), to: to.clone() }.to_document()).await?;
        }
        self.say(format!("making {} its owner", to.name));
        lock.write(document).await?;
        log(lock, format!("move from {}", from.name)).await.map(|()| true)
    }
}

async fn log(lock: &Lock, summary: String) -> Result<()> {
    let Holder { who, command, since, .. } = Holder::current("skeg move");
    lock.log(&Entry { time: since, who, command, summary, outcome: Outcome::Done }).await
}

impl Management {
    fn key(&self, name: &str) -> Key {
        Key { namespace: self.namespace.clone(), name: name.into() }
    }
}
