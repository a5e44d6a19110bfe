//! A move between two management clusters, from its checks to the resumed clusters.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use skeg_kube::Id;

use super::copy::Copies;
use super::discover::Discovery;
use super::graph::Graph;
use super::journal::{Item, Journal, TakenOver};
use super::pause::{self, is_paused_for};
use super::side::Side;
use super::{Account, Fate, checks, pausable, settled};
use crate::objects::{is_cluster, items, text};
use crate::{refuse, without};

/// How often the source may turn out to have changed while it was copied.
const ROUNDS: usize = 3;

pub(super) struct Transfer<'a> {
    source: Side<'a>,
    target: Side<'a>,
    namespace: &'a str,
    /// Names the source and the target.
    route: String,
    journal: Journal<'a>,
}

/// Tells management clusters apart, however they are reached.
async fn identity(side: &Side<'_>) -> Result<String> {
    let definition = side.management.definition("clusters.cluster.x-k8s.io").await;
    let definition = definition.with_context(|| format!("cannot ask the {}", side.role))?;
    Ok(definition.with_context(|| format!("the {} has no Cluster API; `init` installs it", side.role))?.metadata.uid)
}

impl<'a> Transfer<'a> {
    pub async fn open(source: Side<'a>, target: Side<'a>, namespace: &'a str) -> Result<Self> {
        let (from, to) = tokio::try_join!(identity(&source), identity(&target))?;
        if from == to {
            refuse!("the source and the target are the same cluster");
        }
        let journal = Journal::read(&target.management.api, namespace, &from).await?;
        Ok(Self { source, target, namespace, route: format!("{from}/{to}"), journal })
    }

    pub async fn run(mut self) -> Result<Account> {
        let known = self.journal.content.ids(|_| true);
        self.source.learn(known.iter().collect()).await?;
        self.target.learn(known.iter().collect()).await?;
        let remaining = if self.journal.content.is_verified {
            self.source.log.step("finish the move that was interrupted");
            self.remaining().await?
        } else {
            self.copy_or_turn_back().await?;
            self.journal.content.is_verified = true;
            self.journal.write().await.context("the clusters stay paused in both places; run the move again")?;
            self.journal.content.ids(|item| item.entry.fate == Fate::Moved).into_iter().collect()
        };
        let unfinished =
            "the clusters are safe in the target, but may still be paused; run the move again to finish it";
        self.finish(&remaining).await.context(unfinished)?;
        let content = self.journal.content;
        Ok(Account::new(content.items.into_iter().map(|item| item.entry).collect(), content.notes))
    }

    async fn copy_or_turn_back(&mut self) -> Result<()> {
        self.source.log.step(format!("look at the namespace {}", self.namespace));
        let mut discovery = Discovery::new(&mut self.source, self.namespace).await?;
        let graph = discovery.graph(&mut self.source).await?;
        let paused = pausable(&graph);
        let is_repeat = graph.going().any(|(_, node)| node.can_pause() && is_paused_for(&node.object(), &self.route));
        match self.check(graph).await {
            Err(error) if !is_repeat => return Err(error),
            Err(error) => return Err(self.turn_back(&paused, error).await),
            Ok(()) => {}
        }
        self.journal.write().await?;
        match self.copy(&mut discovery, &paused).await {
            Err(error) => Err(self.turn_back(&paused, error).await),
            done => done,
        }
    }

    async fn check(&mut self, graph: Graph) -> Result<()> {
        checks::source(&graph, &self.route, true)?;
        self.target.log.step("check the target");
        checks::providers(self.source.management, self.target.management).await?;
        self.target.check_kinds(&graph).await?;
        self.target.check_namesakes(&graph, false).await?;
        self.target.rehearse(&graph).await
    }

    async fn copy(&mut self, discovery: &mut Discovery<'_>, paused: &[Id]) -> Result<()> {
        self.source.pause(paused, &self.route).await?;
        let (mut graph, mut copies) = (settled(discovery, &mut self.source, &self.route).await?, Copies::default());
        for _ in 0..ROUNDS {
            self.target.check_kinds(&graph).await?;
            self.announce(&graph).await?;
            copies.make(&self.target, &graph).await?;
            let kept = copies.verify(&self.target, &graph).await?;
            let now = settled(discovery, &mut self.source, &self.route).await?;
            if now.is_like(&graph) {
                self.journal.content.notes = [now.account().notes, kept].concat();
                return self.release_dependants(&now).await;
            }
            self.source.log.step("the source has changed meanwhile");
            graph = now;
        }
        bail!("something keeps changing the objects in the source, although they are paused")
    }

    /// Records what is about to be copied, once the copies of an earlier attempt that have lost their original are gone.
    async fn announce(&mut self, graph: &Graph) -> Result<()> {
        let going: HashSet<_> = graph.going().map(|(_, node)| &node.id).collect();
        let mut earlier = self.journal.content.ids(|item| item.is_new && item.entry.fate == Fate::Moved);
        let is_live = |id: &Id, object: Value| is_cluster(id) && !is_paused_for(&object, &self.route);
        let present = self.target.survey(going.iter().copied().chain(&earlier).collect(), is_live).await?;
        // Somebody has resumed such a copy by hand, so what it has is no leftover.
        if earlier.iter().any(|id| present.get(id) == Some(&true)) {
            earlier.clear();
        }
        let going_keys: HashSet<_> = going.iter().map(|id| id.key()).collect();
        let stale = earlier.iter().filter(|id| present.contains_key(id) && !going_keys.contains(&id.key()));
        self.erase(&self.target, &stale.cloned().collect()).await?;

        let earlier: HashSet<_> = earlier.into_iter().collect();
        let mut waves = vec![0; graph.nodes.len()];
        graph
            .waves()?
            .iter()
            .enumerate()
            .for_each(|(wave, members)| members.iter().for_each(|index| waves[*index] = wave));
        let items = graph.nodes.iter().enumerate().filter_map(|(index, node)| {
            let is_new = !present.contains_key(&node.id) || earlier.contains(&node.id);
            Some(Item { entry: graph.entry(index)?, uid: node.uid.clone(), wave: waves[index], is_new })
        });
        self.journal.content.items = items.collect();
        self.journal.write().await
    }

    /// What stays in the source would be collected as garbage when its owner goes.
    async fn release_dependants(&self, graph: &Graph) -> Result<()> {
        let leaves = |uid: &str| graph.with_uid(uid).is_some_and(|owner| graph.fate(owner) == Fate::Moved);
        for (index, node) in graph.nodes.iter().enumerate() {
            if graph.fate(index) != Fate::Moved && node.owners.iter().any(|owner| leaves(&owner.uid)) {
                let object = node.object();
                let owners =
                    items(&object["metadata"]["ownerReferences"]).iter().filter(|it| !leaves(text(&it["uid"])));
                let patch = json!({"metadata": {"ownerReferences": Vec::from_iter(owners)}});
                self.source.patch(&node.id, "", &patch).await?;
            }
        }
        Ok(())
    }

    /// Lets the source run again, and says how things stand. The copies in the target stay paused.
    async fn turn_back(&mut self, paused: &[Id], error: anyhow::Error) -> anyhow::Error {
        let is_overtaken =
            error.is::<TakenOver>() || self.journal.write().await.is_err_and(|error| error.is::<TakenOver>());
        if is_overtaken {
            return error.context(TakenOver);
        }
        self.source.log.step("resume the clusters in the source");
        let resumed = self.source.resume(paused, &self.route).await;
        // Other clusters of the target may use a class that was written over.
        let classes: Vec<_> = paused.iter().filter(|id| !is_cluster(id)).cloned().collect();
        if let Err(error) = self.target.resume(&classes, &self.route).await {
            self.target.log.step(format!("classes may still be paused: {error:#}"));
        }
        match resumed {
            Ok(()) => anyhow!(
                "{error:#}\nnothing was deleted, and the clusters run in the source again; copies in the target stay paused"
            ),
            Err(second) => {
                anyhow!("{error:#}\nthe clusters are still paused in the source; run the move again ({second:#})")
            }
        }
    }

    /// What an interrupted run has not deleted from the source yet, if that is still safe to delete.
    async fn remaining(&self) -> Result<HashSet<Id>> {
        let moved = self.journal.content.items.iter().filter(|item| item.entry.fate == Fate::Moved);
        let uids: BTreeMap<_, _> = moved.map(|item| (item.entry.object.key(), item)).collect();
        let ids = || uids.values().map(|item| &item.entry.object).collect();
        let judge = |id: &Id, object: Value| {
            let is_original = object["metadata"]["uid"] == uids[&id.key()].uid;
            is_original.then(|| is_cluster(id) && !is_paused_for(&object, &self.route))
        };
        let (left, present) = tokio::try_join!(self.source.survey(ids(), judge), self.target.survey(ids(), |_, _| ()))?;
        let left: Vec<_> = left.into_iter().filter_map(|(id, is_running)| Some((id, is_running?))).collect();
        let problems = left.iter().filter_map(|(id, is_running)| match present.contains_key(id) {
            false => Some(format!("{id} is no longer in the target")),
            true => is_running.then(|| format!("{id} has been resumed in the source")),
        });
        let advice =
            format!("the interrupted move cannot go on; to start anew, delete {} from the target", self.journal.id);
        without(&advice, problems.collect())?;
        Ok(left.into_iter().map(|(id, _)| id).collect())
    }

    /// Deletes those of the journal's objects, each before its parents.
    async fn erase(&self, side: &Side<'_>, ids: &HashSet<Id>) -> Result<()> {
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for item in self.journal.content.items.iter().filter(|item| ids.contains(&item.entry.object)) {
            waves.entry(item.wave).or_default().push(&item.entry.object);
        }
        for (number, wave) in waves.into_iter().rev() {
            side.log.step(format!("delete wave {} from the {}: {} objects", number + 1, side.role, wave.len()));
            side.run(wave.into_iter().map(|id| side.erase(id)).collect()).await?;
        }
        Ok(())
    }

    async fn finish(&self, remaining: &HashSet<Id>) -> Result<()> {
        self.erase(&self.source, remaining).await?;
        let paused = self.journal.content.ids(|item| pause::applies_to(&item.entry.object));
        let twins = self.source.survey(paused.iter().filter(|id| is_cluster(id)).collect(), |_, _| ()).await?;
        without("something has made these anew in the source", twins.keys().map(Id::to_string).collect())?;
        self.target.log.step("resume the clusters in the target");
        tokio::try_join!(self.target.resume(&paused, &self.route), self.source.resume(&paused, &self.route))?;
        self.journal.remove().await
    }
}
