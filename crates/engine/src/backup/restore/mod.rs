//! A restore is a founding whose members bring data. This is all that comes before the loop.
//!
//! Seeds are made beside whatever runs, so a failure up to there changes nothing. Then the intent is written, and
//! until it is closed no other command plans a step.

mod checks;
mod seeds;

use std::sync::atomic::Ordering;

use anyhow::Result;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use skeg_plan::Action;
use skeg_protocol::calls::{Retire, Stop};
use skeg_protocol::paths::SNAPSHOTS;
use skeg_render::Member;
use skeg_spec::{Cluster, Component, Role, Version};

use super::refuse_external_etcd;
use super::source::{Archive, RestoreFrom, Source, record_for};
use crate::execute::Executor;
use crate::machines::Sight;
use crate::releases::{Fetch, Stage};
use crate::run::{Opening, Run, Subject};
use crate::survey::Survey;
use crate::{Engine, Outcome, gather, refuse};
use checks::refuse_absentees;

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
                let record = record_for(&archive.contents.record, cluster)?;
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
        // kubeadm's etcd would run on, with its data moved from under it.
        if opening.record.adoption.is_some() {
            refuse!(
                "`{}` is still to be handed over from kubeadm; finish that with `skeg apply`, \
                 or restore onto other hosts under another name",
                opening.record.name()
            );
        }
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
            Box::pin(self.retire(survey, version, &id, source)).await?;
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
        let (executor, is_made) = (Executor::new(self, &survey), self.machines.provider.as_made().is_some());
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

    /// Writes the intent, and ends the old cluster.
    async fn retire(&self, survey: Survey, version: Version, id: &str, source: &Source<'_>) -> Result<()> {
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
        record.restoring = Some(Restoring {
            id: id.into(),
            source: source.id(),
            command: self.engine.options.command.clone(),
            progress: Progress::Retiring,
            departed: departed.clone(),
        });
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
        self.seed_hosted(&survey, source, id).await?;
        self.note_progress(Progress::Founding).await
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
