//! A move to a folder, or from one. The files are those that clusterctl writes and reads.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::copy::Copies;
use super::discover::Discovery;
use super::graph::Graph;
use super::node::{Node, Selects};
use super::pause::{self, MARK};
use super::side::Side;
use super::{Account, Fate, checks, pausable, settled};
use crate::{bad_input, read_text, refuse, write_private};

/// The routes, as they appear in the mark of a pause.
pub(super) const SAVING: &str = "to-directory";
const RESTORING: &str = "from-directory";
/// It is in the folder for as long as files are missing.
const UNFINISHED: &str = ".unfinished";

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read the folder {}", folder.display())).map_err(bad_input)?;
    let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(shown.map(fs::DirEntry::path).collect())
}

pub(super) async fn save(mut source: Side<'_>, namespace: &str, folder: &Path, dry_run: bool) -> Result<Account> {
    let earlier = files(folder)?;
    let mut discovery = Discovery::new(&mut source, namespace).await?;
    let graph = discovery.graph(&mut source).await?;
    checks::source(&graph, SAVING, !dry_run)?;
    if dry_run {
        return Ok(copied(graph.account()));
    }
    let paused = pausable(&graph);
    drop(graph);
    let saving = async {
        source.pause(&paused, SAVING).await?;
        let graph = settled(&mut discovery, &mut source, SAVING).await?;
        source.log.step(format!("write to {}", folder.display()));
        anyhow::Ok((write(&graph, folder, &source)?, graph.account()))
    };
    let saved = saving.await;
    source.log.step("resume the clusters in the source");
    source.resume(&paused, SAVING).await.context("the clusters are still paused; run the move again")?;
    let (written, mut account) = saved?;
    let others = earlier.iter().filter(|path| !written.contains(*path));
    account
        .notes
        .extend(others.map(|path| format!("{} is not of this move, and would be restored with it", path.display())));
    Ok(copied(account))
}

/// Nothing leaves the source.
fn copied(mut account: Account) -> Account {
    account.objects.iter_mut().filter(|entry| entry.fate == Fate::Moved).for_each(|entry| entry.fate = Fate::Copied);
    account
}

fn write(graph: &Graph, folder: &Path, source: &Side<'_>) -> Result<HashSet<PathBuf>> {
    write_private(&folder.join(UNFINISHED), b"")?;
    let mut written = HashSet::new();
    for (_, node) in graph.going() {
        source.log.detail(format!("write {}", node.id));
        let (group, kind, namespace, name) = node.id.key();
        let mut object = node.object();
        object["metadata"].get_mut("annotations").and_then(|it| it.as_object_mut()).map(|it| it.remove(MARK));
        // Two groups can have a kind of one name.
        let paths = [kind.into(), format!("{kind}.{group}")]
            .map(|kind: String| folder.join(format!("{kind}_{}_{name}.yaml", namespace.unwrap_or_default())));
        let path = &paths[usize::from(written.contains(&paths[0]))];
        write_private(path, &serde_json::to_vec(&object)?)?;
        written.insert(path.clone());
    }
    let finished = fs::remove_file(folder.join(UNFINISHED)).and_then(|()| fs::File::open(folder)?.sync_all());
    finished.with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(written)
}

fn read(folder: &Path) -> Result<Graph> {
    if folder.join(UNFINISHED).exists() {
        refuse!("the move to {} was interrupted, so files are missing; run that move again", folder.display());
    }
    let (mut nodes, mut ids) = (Vec::new(), HashSet::new());
    for path in files(folder)? {
        let objects = skeg_addons::objects(&read_text(&path)?);
        for mut object in objects.with_context(|| path.display().to_string()).map_err(bad_input)? {
            let id = skeg_kube::Id::of(&object);
            // No controller may see a cluster before all of it is there.
            if pause::applies_to(&id) {
                if !object["spec"].is_object() {
                    refuse!("{}: {id} has no spec", path.display());
                }
                pause::set(&mut object, &id, Some(RESTORING));
            }
            if !ids.insert(id.clone()) {
                refuse!("{id} is in {} twice", folder.display());
            }
            nodes.push(Node::new(&object, Selects::Nothing, false)?);
        }
    }
    if !nodes.iter().any(Node::can_pause) {
        refuse!("nothing was moved: {} holds no Cluster", folder.display());
    }
    Ok(Graph::restoring(nodes))
}

pub(super) async fn restore(mut target: Side<'_>, folder: &Path, dry_run: bool) -> Result<Account> {
    let graph = read(folder)?;
    let mut account = graph.account();
    graph.waves()?;
    target.log.step("check the target");
    target.check_kinds(&graph).await?;
    if dry_run {
        return Ok(account);
    }
    target.check_namesakes(&graph, true).await?;
    target.rehearse(&graph).await?;
    let restoring = async {
        let mut copies = Copies::default();
        copies.make(&target, &graph).await?;
        let kept = copies.verify(&target, &graph).await?;
        target.log.step("resume the clusters in the target");
        target.resume(&pausable(&graph), RESTORING).await.map(|()| kept)
    };
    let unfinished = |error| anyhow!("{error:#}\nwhat was restored is still paused; run the move again");
    account.notes.extend(restoring.await.map_err(unfinished)?);
    Ok(account)
}
