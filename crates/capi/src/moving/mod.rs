//! `move`: takes clusters from one management cluster to another, or through a folder.

mod checks;
mod copy;
mod directory;
mod discover;
mod graph;
mod journal;
mod node;
mod pause;
mod side;
mod transfer;

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_kube::{Id, Kinds, poll};

use crate::objects::is_cluster;
use crate::{Log, Management, without};
use discover::Discovery;
use graph::Graph;
use side::Side;
use transfer::Transfer;

/// `move`. It fails where there is neither a Cluster nor a ClusterClass to move.
#[derive(Clone, Debug)]
pub struct Move {
    /// Default: that of the source's context.
    pub namespace: Option<String>,
    /// Writes nothing, and only says what would happen.
    pub dry_run: bool,
    /// How many requests are under way at once. Default: 32.
    pub parallelism: NonZeroUsize,
}

/// What became of every object that a move looked at.
#[derive(Clone, Debug, Serialize)]
pub struct Account {
    /// How many Clusters went.
    pub clusters: usize,
    /// By group, kind, namespace and name.
    pub objects: Vec<Entry>,
    /// What else its user should know.
    pub notes: Vec<String>,
}

/// One object in an [`Account`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Which.
    #[serde(flatten)]
    pub object: Id,
    /// Where it is now.
    pub fate: Fate,
    /// Why it is still in the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Where an object is after a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    /// Only in the target.
    Moved,
    /// In the target and in the source.
    Copied,
    /// Only in the source.
    Left,
}

impl Account {
    fn new(objects: Vec<Entry>, notes: Vec<String>) -> Self {
        Self {
            clusters: objects.iter().filter(|it| is_cluster(&it.object) && it.fate != Fate::Left).count(),
            objects,
            notes,
        }
    }
}

impl Default for Move {
    fn default() -> Self {
        Self { namespace: None, dry_run: false, parallelism: Self::PARALLELISM }
    }
}

impl Move {
    /// Enough requests at once for etcd to share its writes to disk, and few beside an API server's own limit.
    pub const PARALLELISM: NonZeroUsize = NonZeroUsize::new(32).unwrap();

    /// Nothing is deleted from `source` until all of it has been read back from `target`. A failure before that
    /// leaves the clusters running in `source`; after it, running the move again finishes it.
    pub async fn between(&self, source: &Management, target: &Management, log: &Log) -> Result<Account> {
        if self.dry_run {
            return self.preview(source, log).await;
        }
        let namespace = source.namespace(self.namespace.as_deref())?;
        Transfer::open(self.side(source, "source", log), self.side(target, "target", log), namespace).await?.run().await
    }

    /// What [`between`](Self::between) would do, as far as the source tells. It writes nothing.
    pub async fn preview(&self, source: &Management, log: &Log) -> Result<Account> {
        let (namespace, mut source) = (source.namespace(self.namespace.as_deref())?, self.side(source, "source", log));
        let graph = Discovery::new(&mut source, namespace).await?.graph(&mut source).await?;
        checks::source(&graph, "", false)?;
        Ok(graph.account())
    }

    /// Writes a private file for each object into a folder that exists, with the clusters paused meanwhile.
    pub async fn to_directory(&self, source: &Management, folder: &Path, log: &Log) -> Result<Account> {
        let namespace = source.namespace(self.namespace.as_deref())?;
        directory::save(self.side(source, "source", log), namespace, folder, self.dry_run).await
    }

    /// Makes the objects of every file in a folder, but leaves those that exist as they are.
    pub async fn from_directory(&self, folder: &Path, target: &Management, log: &Log) -> Result<Account> {
        directory::restore(self.side(target, "target", log), folder, self.dry_run).await
    }

    fn side<'a>(&self, management: &'a Management, role: &'static str, log: &'a Log) -> Side<'a> {
        Side { management, kinds: Kinds::default(), log, role, parallelism: self.parallelism.get() }
    }
}

fn pausable(graph: &Graph) -> Vec<Id> {
    graph.going().filter(|(_, node)| node.can_pause()).map(|(_, node)| node.id.clone()).collect()
}

/// The paused source, once no controller asks the move to wait.
async fn settled(discovery: &mut Discovery<'_>, source: &mut Side<'_>, route: &str) -> Result<Graph> {
    let mut graph = discovery.graph(source).await?;
    let blocking: Vec<_> = graph.going().filter(|(_, node)| node.blocks_move).map(|(_, node)| &node.id).collect();
    if !blocking.is_empty() {
        source.log.step(format!("wait for {} objects that block the move", blocking.len()));
        let waiting = poll(source.management.timeout, || async {
            let now = source.survey(blocking.clone(), |_, object| node::blocks_move(&object)).await?;
            Ok(now.into_iter().find(|(_, blocks)| *blocks).map(|(id, _)| format!("{id} still blocks the move")))
        });
        waiting.await.context("a controller has not let go")?;
        graph = discovery.graph(source).await?;
    }
    let running = graph.going().filter(|(_, node)| node.can_pause() && !pause::is_paused_for(&node.object(), route));
    without("these were made or resumed during the move", running.map(|(_, node)| node.id.to_string()).collect())?;
    checks::source(&graph, route, true)?;
    Ok(graph)
}
