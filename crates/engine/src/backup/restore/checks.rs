//! What a restore makes sure of, and asks, before it touches anything.

use anyhow::{Result, bail};
use skeg_plan::Level;
use skeg_spec::{Component, Version};

use crate::backup::data_version;
use crate::backup::source::Source;
use crate::machines::Sight;
use crate::refuse;
use crate::releases::Fetch;
use crate::run::Run;
use crate::survey::{Survey, level};

impl Run<'_> {
    /// Returns the version to restore at, with its programs pinned.
    pub(super) async fn check(&self, survey: &mut Survey, source: &Source<'_>, is_repeat: bool) -> Result<Version> {
        refuse_absentees(survey)?;
        let (data, what) = match source {
            Source::Archive(archive) => {
                let manifest = &archive.contents.manifest;
                (manifest.version, format!("its backup of {}", manifest.created))
            }
            Source::Member(node) => {
                let levels = match &survey.hosted {
                    Some(view) => view.check_survivor(&survey.record, node).map(|()| view.levels())?,
                    None => check_survivor(survey, node, is_repeat)?,
                };
                let has_quorum = survey.hosted.as_ref().map_or(survey.view.etcd.is_some(), |view| view.has_quorum());
                if has_quorum && !is_repeat {
                    refuse!("etcd has a quorum, so there is nothing to recover; `skeg apply` replaces lost members");
                }
                (data_version(&survey.record, levels.into_iter())?, format!("what `{node}` holds"))
            }
        };
        let mut wanted = survey.record.clone();
        (wanted.version, wanted.settled) = (data, Some(data));
        if let Some(request) = wanted.spec().version.filter(|request| request.minor != data.minor) {
            refuse!(
                "the data is of Kubernetes {data}, but the file asks for 1.{}; \
                 restore with `version: {data}`, and upgrade afterwards",
                request.minor
            );
        }
        self.engine.resolve(&mut wanted).await?;
        for arch in survey.arches() {
            self.engine.pin(&mut survey.record, wanted.version, arch, Fetch::Yes).await?;
        }
        let is_in_use = |sight: &Sight| {
            matches!(sight, Sight::Off) || sight.observation().is_some_and(|seen| !seen.services.is_empty())
        };
        if survey.roster.sights.values().any(is_in_use) || survey.hosted.as_ref().is_some_and(|it| it.has_data) {
            let name = survey.record.name();
            self.engine.ui.confirm(&format!("this stops `{name}`, and replaces all its objects with {what}"))?;
        }
        // With no data anywhere, this is what keeps `apply` from founding an empty cluster with these keys.
        survey.record.founded = true;
        self.save(&survey.record).await?;
        self.announce(format!("restore {what}")).await?;
        Ok(wanted.version)
    }
}

/// Returns the levels of the API servers that may have written to its data.
fn check_survivor(survey: &Survey, node: &str, is_repeat: bool) -> Result<Vec<Level>> {
    survey.record.member(node)?;
    let is_off = matches!(survey.roster.sights[node], Sight::Off);
    if !(is_repeat || is_off || survey.seen(node).is_some_and(|seen| seen.observation.etcd_data)) {
        refuse!("`{node}` is out of reach, or holds no etcd data");
    }
    let seen = survey.roster.sights.values().filter_map(Sight::observation);
    Ok(seen.filter_map(|seen| seen.services.get(&Component::ApiServer)).map(level).collect())
}

pub(super) fn refuse_absentees(survey: &Survey) -> Result<()> {
    let members = survey.roster.staying.iter().filter_map(|node| match &survey.roster.sights[node] {
        Sight::Unusable(why) => Some(format!("{node}: {why}")),
        _ => None,
    });
    let outsiders = survey.roster.outsiders.iter().map(|(address, _, why)| format!("{address}: {why}"));
    let problems: Vec<_> = members.chain(outsiders).collect();
    if !problems.is_empty() {
        bail!("a restore needs every host in the file; nothing was changed\n{}", problems.join("\n"));
    }
    Ok(())
}
