//! A restore is a founding whose members bring data. This is all that comes before the loop.
//!
//! Seeds are made beside whatever runs, so a failure up to there changes nothing. Then the intent is written, and
//! until it is closed no other command plans a step.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use skeg_plan::{Action, Level};
use skeg_protocol::calls::{DropSeeds, Retire, SeedEtcd, Stop};
use skeg_protocol::paths::SNAPSHOTS;
use skeg_protocol::{Connection, ProgramName};
use skeg_render::{Member, peer_url};
use skeg_spec::{Cluster, Component, Role, Version};

use super::source::{Archive, RestoreFrom, Source};
use super::{data_version, refuse_external_etcd};
use crate::execute::Executor;
use crate::machines::Sight;
use crate::releases::{Fetch, Stage};
use crate::run::{Opening, Run, Subject};
use crate::survey::{Survey, level};
use crate::{Engine, Outcome, gather, refuse};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Restoring {
    /// Names the seeds.
    pub id: String,
    source: String,
    pub command: String,
    pub(super) progress: Progress,
    /// The nodes that have left the file. They wait, stopped and with their data, until the restored cluster works.
    departed: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Progress {
    Retiring,
    /// No old member is left.
    Founding,
    /// The objects of old nodes are gone.
    Tidied,
}

impl Engine {
    pub async fn restore(&self, cluster: &Cluster, from: RestoreFrom<'_>) -> Result<Outcome> {
        refuse_external_etcd(&cluster.spec)?;
        let (source, backed_up) = match from {
            RestoreFrom::Member(node) => (Source::Member(node), None),
            RestoreFrom::Backup { location, identity } => {
                let archive = self.step(None, "check the backup", Archive::open(location, identity)).await?;
                let record = archive.record_for(cluster)?;
                (Source::Archive(archive.into()), Some(record))
            }
        };
        self.change_from(Subject::File(cluster), backed_up, async |run, opening| {
            Box::pin(run.restore(opening, &source)).await
        })
        .await
    }
}

impl Run<'_> {
    async fn restore(&self, mut opening: Opening, source: &Source<'_>) -> Result<Outcome> {
        self.restores.store(true, Ordering::Relaxed);
        if let Source::Archive(archive) = source {
            archive.lend_keys(&mut opening.record)?;
        } else if opening.record.serial == 0 {
            refuse!("there is no cluster named `{}`, here or on its hosts", opening.record.name());
        }
        self.rehome(&mut opening.record).await?;
        let mut survey = Survey::take(self, opening).await?;
        let begun = survey.record.restoring.clone().filter(|restoring| restoring.source == source.id());
        if begun.as_ref().is_some_and(|begun| can_go_on(begun, &survey)) {
            self.engine.notice("finishing the restore that was interrupted");
            self.save(&survey.record).await?;
        } else {
            let version = self.check(&mut survey, source, begun.is_some()).await?;
            let id = begun.map_or_else(skeg_pki::random_hex::<8>, |begun| Ok(begun.id))?;
            // Unboxed, these futures together overflow the stack of a debug build.
            let survey = Box::pin(self.prepare(survey, version)).await?;
            Box::pin(self.seed(&survey, source, &id)).await?;
            Box::pin(self.retire(survey, version, id, source)).await?;
        }
        let outcome = Box::pin(self.converge(self.look_again().await?)).await?;
        let mut any_departed = false;
        self.update(|record| {
            for member in record.restoring.take().into_iter().flat_map(|restoring| restoring.departed) {
                if record.member(&member.name).is_err() {
                    record.members.push(member);
                    any_departed = true;
                }
            }
        })
        .await?;
        if !any_departed {
            return Ok(Outcome { changed: true, ..outcome });
        }
        self.engine.notice("the restore is done; `skeg apply` would do the rest, which removes the former nodes");
        Box::pin(self.converge(self.look_again().await?)).await
    }

    /// All that can be known with nothing touched. Returns the version to restore at, with its programs pinned.
    async fn check(&self, survey: &mut Survey, source: &Source<'_>, is_repeat: bool) -> Result<Version> {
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

    /// Has every machine running.
    async fn prepare(&self, mut survey: Survey, version: Version) -> Result<Survey> {
        survey.stage = Stage::of(version);
        if Box::pin(self.prepare_hosted(&survey)).await? {
            survey = Survey::take(self, self.look_again().await?).await?;
            survey.stage = Stage::of(version);
        }
        let dark = survey.roster.sights.iter().filter_map(|(node, sight)| match sight {
            Sight::Absent if survey.roster.staying.contains(node) => Some((node, Action::Make)),
            Sight::Off => Some((node, Action::PowerOn)),
            _ => None,
        });
        let (executor, is_made) = (Executor::new(self, &survey), survey.record.estate.is_some());
        if is_made {
            executor.perform_on_cluster(Action::MakeShared).await?;
        }
        if gather(join_all(dark.map(|(node, action)| executor.perform(node, action))).await)?.is_empty() && !is_made {
            return Ok(survey);
        }
        let mut survey = Survey::take(self, self.look_again().await?).await?;
        survey.stage = Stage::of(version);
        refuse_absentees(&survey)?;
        // Only now are the architectures of new machines certain.
        for arch in survey.arches() {
            self.engine.pin(&mut survey.record, version, arch, Fetch::Yes).await?;
        }
        Ok(survey)
    }

    async fn seed(&self, survey: &Survey, source: &Source<'_>, id: &str) -> Result<()> {
        let (record, executor, revision_bump) = (&survey.record, Executor::new(self, survey), source.revision_bump());
        let founders: Vec<_> = survey.working().filter(|(member, _)| member.role == Role::ControlPlane).collect();
        let peers: Vec<_> =
            founders.iter().map(|(member, _)| format!("{}={}", member.name, peer_url(member))).collect();
        let connect = async |member| self.machines.connect(&record.machine(member)).await;
        let seed = async |(member, seen)| {
            let target = survey.target(member, seen, survey.stage.level(Component::Etcd))?;
            let (name, etcd) = (&member.name, target.programs(Component::Etcd)[0].clone());
            if seen.observation.identity.is_none() {
                executor.perform(name, Action::Claim).await?;
            }
            if !seen.observation.programs.contains(&etcd.folder()) {
                executor.perform(name, Action::Stage { component: Component::Etcd }).await?;
            }
            let call = |size| SeedEtcd {
                id: id.into(),
                etcd,
                size,
                has_checksum: matches!(source, Source::Archive(_)),
                name: name.clone(),
                peer_url: peer_url(member),
                founders: peers.clone(),
                revision_bump,
            };
            let connection = connect(member).await?;
            let reach = async |node: &str| self.machines.connect(&record.machine(record.member(node)?)).await;
            self.engine.step(Some(name), "prepare the restored data", source.send(reach, id, &connection, call)).await
        };
        let seeded = gather(join_all(founders.iter().copied().map(seed)).await);
        if seeded.is_err() {
            join_all(founders.iter().map(async |(member, _)| connect(member).await?.call(DropSeeds).await)).await;
        }
        seeded.map(drop)
    }

    /// Writes the intent, and ends the old cluster.
    async fn retire(&self, survey: Survey, version: Version, id: String, source: &Source<'_>) -> Result<()> {
        let mut record = survey.record.clone();
        let mut departed = record.restoring.take().map_or_else(Vec::new, |earlier| earlier.departed);
        for member in record.members.extract_if(.., |member| !survey.roster.staying.contains(&member.name)) {
            match &survey.roster.sights[&member.name] {
                Sight::Unusable(why) if member.host.is_some() => {
                    self.engine.notice(format!("`{}` is given up; wipe it before it runs again: {why}", member.name));
                }
                _ => departed.push(member),
            }
        }
        let (origin, seed) = (source, id.clone());
        let (source, command) = (source.id(), self.engine.options.command.clone());
        record.restoring =
            Some(Restoring { id, source, command, progress: Progress::Retiring, departed: departed.clone() });
        (record.version, record.settled, record.previous) = (version, Some(version), None);
        (record.founded, record.roll_open) = (false, false);
        record.founders = record.control_planes().map(|member| member.name.clone()).collect();
        record.reboots.clear();
        // This record must outrank every copy that an old control plane could bring back.
        record.serial = record.serial.max(jiff::Timestamp::now().as_second().unsigned_abs());
        self.save(&record).await?;

        let is_ours =
            |member: &&Member| survey.seen(&member.name).is_none_or(|seen| seen.observation.identity.is_some());
        let in_reach = |member: &&Member| {
            !matches!(survey.roster.sights.get(&member.name), Some(Sight::Absent | Sight::Unusable(_)))
        };
        let retire = async |member: &Member| {
            let machine = record.machine(member);
            let connection = self.machines.connect(&machine).await?;
            if member.role == Role::ControlPlane {
                self.entrust(&machine, None).await?;
            }
            connection.call(Retire).await?;
            // It must not keep the virtual IP.
            if departed.contains(member) {
                connection.call(Stop(Component::Agent)).await?;
            }
            if survey.seen(&member.name).is_some_and(|seen| seen.observation.etcd_data) {
                self.engine.notice(format!("the old etcd data of `{}` is kept there, in {SNAPSHOTS}", member.name));
            }
            Ok(())
        };
        let old = record.members.iter().chain(&departed).filter(is_ours).filter(in_reach);
        let retiring = old.map(|member| self.engine.step(Some(&member.name), "stop the old cluster", retire(member)));
        gather(join_all(retiring).await)?;
        self.seed_hosted(&survey, origin, &seed).await?;
        self.note_progress(Progress::Founding).await
    }

    /// A pod's volume is in reach only while a pod runs, so these seeds are made once the old pods have stopped.
    async fn seed_hosted(&self, survey: &Survey, source: &Source<'_>, id: &str) -> Result<()> {
        let (record, Ok(tenant)) = (&survey.record, survey.record.tenant()) else { return Ok(()) };
        let etcd = &record.release(survey.stage.nodes, tenant.hosted.arch())?.programs[&ProgramName::Etcd];
        let volumes = self.engine.step(None, "stop the old control plane", self.open_hosted_volumes(survey)).await?;
        let revision_bump = source.revision_bump();
        let seed = async |(name, connection): &(String, Connection)| {
            let call = |size| SeedEtcd {
                id: id.into(),
                etcd: etcd.clone(),
                size,
                has_checksum: matches!(source, Source::Archive(_)),
                name: name.clone(),
                peer_url: tenant.peer_url(name),
                founders: tenant.peers(),
                revision_bump,
            };
            // On one connection, the survivor copies its database once for all.
            let reach =
                async |pod: &str| Ok(volumes.iter().find(|(name, _)| name == pod).context("no such pod")?.1.clone());
            let sending = source.send(reach, id, connection, call);
            self.engine.step(Some(name), "prepare the restored data", sending).await
        };
        gather(join_all(volumes.iter().map(seed)).await).map(drop)
    }

    pub(super) async fn note_progress(&self, progress: Progress) -> Result<()> {
        self.update(|record| record.restoring.iter_mut().for_each(|restoring| restoring.progress = progress)).await
    }
}

/// Until etcd has been founded, beginning again loses nothing, and is right whatever has become of the seeds.
fn can_go_on(restoring: &Restoring, survey: &Survey) -> bool {
    let has_data = survey.roster.sights.values().filter_map(Sight::observation).any(|seen| seen.etcd_data);
    let is_off = survey.roster.sights.values().any(|sight| matches!(sight, Sight::Off));
    restoring.progress > Progress::Retiring
        && survey.record.founded
        && (has_data || is_off || survey.hosted.as_ref().is_some_and(|it| it.has_data))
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

fn refuse_absentees(survey: &Survey) -> Result<()> {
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
