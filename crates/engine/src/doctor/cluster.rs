//! The API, unfinished runs, and backups.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use jiff::Timestamp;
use skeg_protocol::{Connection, calls, paths};
use skeg_spec::Backups;

use super::{Area, Finding};
use crate::BackupFile;
use crate::run::Run;
use crate::survey::Survey;

const LISTING_DEADLINE: Duration = Duration::from_secs(20);

pub(super) async fn examine(run: &Run<'_>, survey: &Survey, api_error: Option<anyhow::Error>) -> Vec<Finding> {
    let mut findings = api(survey, api_error);
    findings.extend(unfinished(survey));
    findings.extend(backups(run, survey).await);
    findings
}

fn api(survey: &Survey, error: Option<anyhow::Error>) -> Vec<Finding> {
    let Some(nodes) = &survey.view.nodes else {
        let what = error.map_or_else(|| "no API server is ready".into(), |error| format!("{error:#}"));
        return vec![Area::Api.problem(what, "mend what is listed above it first")];
    };
    let plugin = survey.record.spec().network.plugin;
    let judge = |name: &String| {
        let finding = match nodes.get(name).map(|node| (node.readiness_with(plugin), node.cordoned_by_skeg())) {
            None => Area::Api.problem("it has no Node", "run `skeg apply`"),
            Some((Err(why), _)) => Area::Api.problem(why, format!("see `kubectl describe node {name}`")),
            Some((_, true)) => Area::Api.warning("skeg has left it cordoned", "`skeg apply` finishes with it"),
            Some(_) => return None,
        };
        Some(finding.on(name))
    };
    survey.record.members.iter().filter_map(|member| judge(&member.name)).collect()
}

fn unfinished(survey: &Survey) -> Option<Finding> {
    let record = &survey.record;
    if let Some(restoring) = &record.restoring {
        return Some(Area::Host.problem("a restore has not finished", format!("run `{}` again", restoring.command)));
    }
    let remedy = format!("unless it is still running, run the last command of `skeg history {}` again", record.name());
    (record.roll_open || !record.reboots.is_empty()).then(|| Area::Api.warning("a roll has not finished", remedy))
}

async fn backups(run: &Run<'_>, survey: &Survey) -> Option<Finding> {
    let (record, spec) = (&survey.record, survey.record.spec());
    let Some(schedule) = &spec.backups else {
        let matters = record.site.is_none() && spec.control_plane.external_etcd.is_none();
        return matters.then(|| Area::Backups.warning("no backups are scheduled", "set `backups` in the cluster file"));
    };
    let on_node = async |node| list(&run.machines.connect(node).await?, schedule).await;
    let lists = match survey.hosted {
        Some(_) => vec![async { list(&survey.any_etcd_member().await?.1, schedule).await }.await],
        None => join_all(survey.control_plane.nodes.iter().map(on_node)).await,
    };
    // With no control plane in reach, nothing is known.
    if lists.is_empty() {
        return None;
    }
    let ours = format!("/{}-", crate::backup::scheduled_stem(record));
    let newest = lists.iter().flatten().flatten().filter(|file| file.location.contains(&ours)).map(|file| file.written);
    let what = match (newest.max(), lists.into_iter().find_map(Result::err)) {
        (Some(written), _) if Timestamp::now().duration_since(written).unsigned_abs() < 2 * schedule.every.0 => {
            return None;
        }
        (Some(written), _) => {
            format!("the newest backup is of {written:.0}, though one is due every {}", schedule.every)
        }
        (None, Some(error)) => format!("no scheduled backup was found: {error:#}"),
        (None, None) => format!("there is no scheduled backup in {}", schedule.to),
    };
    let logs = format!("`skeg logs {} -c skeg-agent`", record.name());
    Some(Area::Backups.warning(what, format!("a new schedule begins within five minutes; else look for why in {logs}")))
}

/// The node lists them, since the folder or the bucket's credentials are its own.
async fn list(node: &Connection, schedule: &Backups) -> Result<Vec<BackupFile>> {
    let command = [&format!("{}/skeg", paths::BIN), "backups", "list", "-o", "json", "--", &schedule.to];
    let call =
        calls::Run { command: command.map(Into::into).into(), env: Default::default(), deadline: LISTING_DEADLINE };
    let listed = node.call(call).await?;
    serde_json::from_str(&listed).context("cannot read the list of backups")
}
