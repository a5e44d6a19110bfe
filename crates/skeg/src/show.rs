//! Results, as text for people or JSON for programs.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use serde::Serialize;
use skeg_engine::{Listing, Outcome, Proposal, Status};
use skeg_plan::{Action, Change, Disturbance, Health};
use skeg_protocol::{Body, Release};
use skeg_spec::Component;
use skeg_state::Entry;
use tokio::io::AsyncReadExt;

use crate::arguments::Output;

/// How many nodes of a group are named.
const NAMED: usize = 8;

/// A reader that has seen enough, as with `| head`, neither ends the command nor changes its exit status.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    print_if_read(text.as_ref()).map(drop)
}

fn print_if_read(text: &[u8]) -> Result<bool> {
    match std::io::stdout().write_all(text) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. A closed terminal must not end a run halfway, so a failed write is ignored.
pub fn say(text: impl std::fmt::Display) {
    _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

pub fn data<T: Serialize>(output: Output, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
    match output {
        Output::Text | Output::Markdown => print(text(value)),
        Output::Json => json(value),
        Output::Yaml => {
            // A command has data for each cluster of its file.
            static IS_FURTHER: AtomicBool = AtomicBool::new(false);
            print(if IS_FURTHER.swap(true, Ordering::Relaxed) { "---\n" } else { "" })?;
            document(output, &serde_json::to_value(value)?)
        }
    }
}

/// A line for each, or a list.
pub fn names(output: Output, names: &[String]) -> Result<()> {
    data(output, &names, |names| names.iter().map(|name| format!("{name}\n")).collect())
}

/// A Kubernetes document, as YAML unless JSON is asked for.
pub fn document(output: Output, value: &serde_json::Value) -> Result<()> {
    if output == Output::Json { json(value) } else { print(serde_saphyr::to_string(value)?) }
}

/// Objects as `kubectl apply` takes them: YAML documents, or one List in JSON.
pub fn objects(output: Output, objects: &[serde_json::Value]) -> Result<()> {
    match output {
        Output::Json => json(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        _ => objects.iter().try_for_each(|object| print("---\n").and_then(|()| document(output, object))),
    }
}

pub async fn stream(mut body: Body) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = body.read(&mut buffer).await?;
        if length == 0 || !print_if_read(&buffer[..length])? {
            return Ok(());
        }
    }
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

pub fn outcome(output: Output, outcome: &Outcome) -> Result<()> {
    let Outcome { cluster, version, nodes, endpoint, context, .. } = outcome;
    let state = if outcome.changed { "is ready" } else { "is up to date" };
    say(format!(
        "`{cluster}` {state}: Kubernetes {version}, {nodes} node{}, {endpoint}, context {context}",
        if *nodes == 1 { "" } else { "s" }
    ));
    if let Some(minor) = outcome.trial_from {
        say(format!(
            "this is a trial at 1.{minor}: `skeg rollback {cluster}` ends it, and applying without `upgrade.trial` commits to it"
        ));
    }
    data(output, outcome, |_| String::new())
}

/// Nodes that get the same steps are listed together, in the order in which the plan reaches them.
pub fn proposal(proposal: &Proposal) -> String {
    let Proposal { cluster, version, plan, .. } = proposal;
    let mut places: BTreeMap<&str, (usize, Vec<String>)> = BTreeMap::new();
    for (id, step) in plan.steps.iter().enumerate().filter(|(_, step)| !step.action.is_bookkeeping()) {
        let (order, lines) = places.entry(step.node.as_deref().unwrap_or("the cluster")).or_insert((id, Vec::new()));
        *order = if step.action == Action::AwaitReady { id } else { *order };
        let disturbance =
            if step.disturbance == Disturbance::None { String::new() } else { format!("  [{}]", step.disturbance) };
        match (step.action, lines.last_mut()) {
            (Action::Stage { component }, Some(line)) if line.starts_with("copy ") => _ = write!(line, ", {component}"),
            (Action::Converge { component, level, change: Change::Install }, Some(line))
                if line.starts_with("install ") =>
            {
                _ = write!(line, ", {component} {level}");
            }
            (action, _) => lines.push(format!("{action}{disturbance}")),
        }
    }
    let mut places: Vec<_> = places.into_iter().collect();
    places.sort_by_key(|(_, (order, _))| *order);
    let mut groups: Vec<(Vec<&str>, Vec<String>)> = Vec::new();
    for (place, (_, lines)) in places {
        match groups.iter_mut().find(|(_, same)| *same == lines) {
            Some((names, _)) => names.push(place),
            None => groups.push((vec![place], lines)),
        }
    }

    let mut text = match proposal.has_changes() || !plan.blockers.is_empty() {
        true => format!("Plan for `{cluster}`, Kubernetes {version}:\n"),
        false => format!("`{cluster}` is as its file says.\n"),
    };
    for (names, lines) in groups {
        let more =
            names.len().checked_sub(NAMED + 1).map_or_else(String::new, |more| format!(" and {} more", more + 1));
        _ = writeln!(text, "  {}{more}\n    {}", names[..names.len().min(NAMED)].join(", "), lines.join("\n    "));
    }
    proposal.objects.iter().for_each(|edit| _ = writeln!(text, "  {edit}"));
    for changes in proposal.addons.chunk_by(|one, next| one.addon == next.addon) {
        _ = writeln!(text, "  add-on `{}`", changes[0].addon);
        changes.iter().for_each(|change| _ = writeln!(text, "    {change}"));
    }
    proposal
        .later_minors
        .iter()
        .for_each(|minor| _ = writeln!(text, "  then 1.{minor} in the same way, draining every node"));
    if !proposal.later_replacements.is_empty() {
        _ = writeln!(text, "  then new machines replace {}", proposal.later_replacements.join(", "));
    }
    if plan.partial {
        text += "  then whatever else turns out to be needed, once the cluster answers\n";
    }
    proposal.notes.iter().for_each(|note| _ = writeln!(text, "note: {note}"));
    plan.blockers.iter().for_each(|blocker| _ = writeln!(text, "blocked: {blocker}"));
    text
}

pub fn releases(releases: &[Release]) -> String {
    releases
        .iter()
        .map(|release| format!("Kubernetes {} for {} is in the cache\n", release.kubernetes, release.arch))
        .collect()
}

pub fn list(clusters: &[Listing]) -> String {
    let row = |cluster: &Listing| {
        let Listing { name, provider, version, control_planes, workers, endpoint } = cluster;
        [
            name.clone(),
            provider.to_string(),
            version.to_string(),
            control_planes.to_string(),
            workers.to_string(),
            endpoint.clone().unwrap_or_default(),
        ]
    };
    table(["NAME", "PROVIDER", "VERSION", "CONTROL PLANES", "WORKERS", "ENDPOINT"], clusters.iter().map(row))
}

pub fn status(status: &Status) -> String {
    let row = |node: &skeg_engine::NodeStatus| {
        let version = |name| {
            node.components.iter().find(|component| component.name == name).map(|component| component.level.to_string())
        };
        let member = status.etcd.iter().find(|member| member.node.as_ref() == Some(&node.name));
        let etcd = member.map(|member| {
            if member.leader {
                "leader"
            } else if member.learner {
                "learner"
            } else {
                "voter"
            }
        });
        let unwell =
            node.components.iter().filter(|component| component.health != Health::Healthy && node.state != "stopped");
        let marks = [(node.cordoned, "cordoned"), (node.reboot_wanted, "wants a reboot")]
            .into_iter()
            .filter(|(holds, _)| *holds);
        let remarks: Vec<_> = (unwell.map(|component| format!("{} is {}", component.name, component.health)))
            .chain(marks.map(|(_, mark)| mark.into()))
            .chain(node.problem.iter().map(|problem| problem.replace('\n', " ")))
            .collect();
        let [api, kubelet] = [Component::ApiServer, Component::Kubelet].map(|name| version(name).unwrap_or_default());
        let address = node.addresses.first().map(ToString::to_string).unwrap_or_default();
        let etcd = etcd.unwrap_or_default().into();
        [node.name.clone(), node.pool.clone(), address, node.state.into(), kubelet, api, etcd, remarks.join("; ")]
    };
    let Listing { name, endpoint, .. } = &status.cluster;
    let nodes =
        table(["NODE", "POOL", "ADDRESS", "STATE", "KUBELET", "API SERVER", "ETCD", ""], status.nodes.iter().map(row));
    let nodes = status.objects.as_ref().map_or(nodes, |root| crate::capi::show::tree(root, false));
    let subnets =
        status.subnets.iter().flat_map(|subnets| [("private", &subnets.private), ("public", &subnets.public)]);
    let subnets = subnets.filter(|(_, ids)| !ids.is_empty());
    let subnets: String = subnets.map(|(access, ids)| format!("{access} subnets: {}\n", ids.join(", "))).collect();
    format!("`{name}` is {} ({})\n{subnets}{nodes}", status.state, endpoint.as_deref().unwrap_or("no endpoint yet"))
}

pub fn history(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let outcome = match &entry.outcome {
            skeg_state::Outcome::Started => "unfinished".into(),
            skeg_state::Outcome::Done => "done".into(),
            skeg_state::Outcome::Failed(why) => format!("failed: {why}"),
        };
        [
            format!("{:.0}", entry.time),
            entry.who.clone(),
            entry.command.clone(),
            format!("{outcome} ({})", entry.summary),
        ]
    };
    table(["TIME", "WHO", "COMMAND", "OUTCOME"], entries.iter().map(row))
}
