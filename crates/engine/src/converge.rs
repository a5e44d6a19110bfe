//! The loop: observe, plan, ask, execute, until nothing is left to do.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use futures::future::{join_all, try_join_all};
use serde::Serialize;
use skeg_plan::{Action, Change, Disturbance, HostedStep, Step};
use skeg_spec::{Component, Role, VersionRequest};

use crate::execute::{Executor, release_leases};
use crate::releases::Fetch;
use crate::run::{Opening, Run, known_machines};
use crate::survey::Survey;
use crate::{Event, Proposal, verify};

/// Powering on, starting, mending and tidying up may each need a look of their own; minors and replacements need more.
const SPARE_ROUNDS: usize = 8;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub cluster: String,
    pub changed: bool,
    pub version: VersionRequest,
    /// The minor that the control plane emulates, during a trial.
    pub trial_from: Option<u32>,
    pub nodes: usize,
    pub endpoint: String,
    pub context: String,
    pub kubeconfig: std::path::PathBuf,
}

fn is_power(step: &Step) -> bool {
    matches!(step.action, Action::MakeShared | Action::Make | Action::PowerOn)
}

/// The steps of a plan that can run before the cluster is looked at again.
fn first_of(steps: &[Step]) -> fn(&Step) -> bool {
    let publishes = |step: &Step| step.action == Action::Hosted(HostedStep::Publish);
    // All that is rendered depends on a hosted control plane's address, and what a machine gets on its facts.
    if steps.iter().any(publishes) {
        publishes
    } else if steps.iter().any(is_power) {
        use HostedStep::*;
        |step| is_power(step) || matches!(step.action, Action::Hosted(DeliverImage { .. } | Define { .. }))
    } else {
        |_| true
    }
}

impl Run<'_> {
    pub async fn converge(&self, mut opening: Opening) -> Result<Outcome> {
        let (mut approved, mut rounds, mut allowed) = (BTreeMap::new(), 0, SPARE_ROUNDS);
        let (mut show_plan, mut powered_on) = (true, false);
        loop {
            let mut survey = Survey::take(self, opening).await?;
            let proposal = survey.propose(self, Fetch::Yes).await?;
            if !proposal.has_changes() {
                return self.finish(&survey, &proposal, rounds > 0, powered_on).await;
            }
            allowed =
                allowed.max(SPARE_ROUNDS + 2 * proposal.later_minors.len() + 3 * proposal.later_replacements.len());
            rounds += 1;
            ensure!(rounds <= allowed, "the cluster does not settle; still to do: {}", summary(&proposal));
            if show_plan {
                self.engine.ui.event(Event::Planned(&proposal));
            }
            self.approve(&survey, &proposal, &mut approved)?;
            self.approve_pruning()?;
            if !survey.record.members.is_empty() {
                self.machines.provider.authenticate().await?;
            }
            let steps = &proposal.plan.steps;
            let founding = steps.iter().any(|step| matches!(step.action, Action::FoundEtcd { .. }));
            if founding {
                let founders =
                    survey.record.control_planes().filter(|member| survey.roster.staying.contains(&member.name));
                survey.record.founders = founders.map(|member| member.name.clone()).collect();
            }
            if !survey.record.founded {
                survey.record.settled = Some(survey.stage.first);
            }
            self.commit(&survey).await?;
            self.announce(summary(&proposal)).await?;

            Executor::new(self, &survey).execute(&proposal.plan, first_of(steps)).await?;
            show_plan =
                !steps.iter().any(|step| matches!(step.action, Action::Make | Action::Hosted(HostedStep::Publish)));
            // Each stage of a rotation is a roll of its own.
            if steps.iter().any(|step| step.action == Action::AdvanceRotation) {
                allowed = allowed.max(rounds + SPARE_ROUNDS);
            }
            powered_on |= steps.iter().any(|step| step.action == Action::PowerOn);
            opening = self.look_again().await?;
        }
    }

    pub async fn look_again(&self) -> Result<Opening> {
        let record = self.saved().await?;
        Ok(Opening { sights: self.machines.look(&known_machines(&record)).await?, record })
    }

    /// Asks before anything drains or destroys more than has been agreed to.
    fn approve(
        &self,
        survey: &Survey,
        proposal: &Proposal,
        approved: &mut BTreeMap<String, Disturbance>,
    ) -> Result<()> {
        let mut asked = proposal.disturbances();
        if !proposal.later_minors.is_empty() && survey.roster.staying.len() > 1 {
            for node in &survey.roster.staying {
                asked
                    .entry(node)
                    .and_modify(|worst| *worst = Disturbance::Drain.max(*worst))
                    .or_insert(Disturbance::Drain);
            }
        }
        asked.extend(proposal.later_replacements.iter().map(|node| (node.as_str(), Disturbance::Destroy)));
        asked.retain(|node, worst| {
            *worst >= Disturbance::Drain && approved.get(*node).is_none_or(|agreed| agreed < worst)
        });
        if !asked.is_empty() {
            self.engine.ui.confirm(&question(&asked))?;
            approved.extend(asked.into_iter().map(|(node, worst)| (node.to_owned(), worst)));
        }
        Ok(())
    }

    /// Writes the intent down before anything acts on it.
    async fn commit(&self, survey: &Survey) -> Result<()> {
        self.save(&survey.record).await?;
        self.entrust_hosted(survey).await?;
        let keepers = survey
            .working()
            .filter(|(member, seen)| member.role == Role::ControlPlane && seen.observation.identity.is_some());
        let keepers: Vec<_> =
            keepers.map(|(member, seen)| (survey.record.machine(member), seen.observation.record_serial)).collect();
        try_join_all(keepers.iter().map(|(machine, has)| self.entrust(machine, *has))).await.map(drop)
    }

    async fn finish(&self, survey: &Survey, proposal: &Proposal, changed: bool, powered_on: bool) -> Result<Outcome> {
        let blockers: Vec<_> = proposal.plan.blockers.iter().map(ToString::to_string).collect();
        // A file that was refused whole is not the cluster's file.
        if survey.view.nodes.is_none() || (!changed && !blockers.is_empty()) {
            bail!(if blockers.is_empty() { "no API server answers".into() } else { blockers.join("\n") });
        }
        self.commit(survey).await?;
        if powered_on {
            let api = survey.control_plane.api();
            for (_, seen) in survey.working().filter(|(member, _)| member.role == Role::ControlPlane) {
                let started = |component| {
                    seen.observation.services.get(&component).and_then(|state| state.started).unwrap_or_default()
                };
                release_leases(&api, &seen.observation.facts.hostname, started).await?;
            }
        }
        let verifying = verify::verify(self, survey);
        if changed {
            self.engine.step(None, "check nodes and DNS", verifying).await?
        } else {
            verifying.await?
        }
        if let Some(made) = self.machines.provider.as_made().filter(|_| changed) {
            self.engine.step(None, "wait for the API's address", made.maker.await_front()).await?;
        }
        self.settle(survey).await?;
        self.update(|record| record.rolling_back = false).await?;
        let record = self.saved().await?;
        let (context, kubeconfig) = crate::commands::merge_kubeconfig(&record).await?;
        ensure!(blockers.is_empty(), "{}", blockers.join("\n"));
        let (level, nodes) = (survey.stage.control_plane, record.members.len());
        let (cluster, endpoint) = (record.name().into(), record.endpoint()?);
        Ok(Outcome {
            cluster,
            changed,
            version: level.version.into(),
            trial_from: level.emulates,
            nodes,
            endpoint,
            context,
            kubeconfig,
        })
    }

    /// Notes the version that every node now runs, and drops the programs of all but it and the one before.
    async fn settle(&self, survey: &Survey) -> Result<()> {
        let (version, before) = (survey.stage.nodes, survey.record.settled);
        let lags = |(member, seen): (_, &crate::machines::Seen)| {
            let kubelet = seen.observation.services.get(&Component::Kubelet);
            kubelet.is_some_and(|kubelet| kubelet.version != survey.stage_of(member).nodes)
        };
        if before == Some(version) || survey.working().any(lags) {
            return Ok(());
        }
        self.update(|record| (record.previous, record.settled) = (before, Some(version))).await?;
        let kept = survey
            .record
            .releases
            .iter()
            .filter(|release| release.kubernetes >= version || Some(release.kubernetes) == before);
        let keep: Vec<_> = kept.flat_map(|release| release.programs.values().map(|program| program.folder())).collect();
        let prune = async |member| {
            self.machines
                .provider
                .prune(&self.machines.connect(&survey.record.machine(member)).await?, keep.clone())
                .await
        };
        let pruned = join_all(survey.working().filter(|_| before.is_some()).map(|(member, _)| prune(member))).await;
        if let Err(error) = crate::gather(pruned) {
            self.engine.notice(format!("old programs were not all removed: {error:#}"));
        }
        Ok(())
    }
}

/// What is about to happen to which nodes, the worst first.
fn question(asked: &BTreeMap<&str, Disturbance>) -> String {
    let clauses = [Disturbance::Destroy, Disturbance::Reboot, Disturbance::Drain].into_iter().filter_map(|kind| {
        let nodes = asked.iter().filter(|(_, worst)| **worst == kind);
        let names: Vec<_> = nodes.map(|(&node, _)| if node.is_empty() { "an etcd member" } else { node }).collect();
        (!names.is_empty()).then(|| format!("{kind}s {}", names.join(", ")))
    });
    format!("this {}", clauses.collect::<Vec<_>>().join(", and "))
}

/// A plan in one line, for the history.
fn summary(proposal: &Proposal) -> String {
    use Action::*;
    let mut counts: Vec<(String, usize)> = Vec::new();
    let headlines = proposal.plan.steps.iter().filter_map(|step| match step.action {
        Converge { component: Component::Kubelet, change: Change::Install, .. } => Some("add a node".into()),
        Converge { change: Change::Install, .. } | Make | Claim | Stage { .. } | AwaitReady | Hook { .. } => None,
        Hosted(HostedStep::DeliverImage { .. } | HostedStep::Rehearse { .. } | HostedStep::Define { .. }) => None,
        Rehearse | AddLearner | Promote | YieldLeadership | Stop { .. } | Drain | Uncordon | Destroy => None,
        action => (!action.is_bookkeeping()).then(|| action.to_string()),
    });
    for headline in headlines {
        match counts.iter_mut().find(|(known, _)| *known == headline) {
            Some((_, count)) => *count += 1,
            None => counts.push((headline, 1)),
        }
    }
    counts
        .iter()
        .map(|(what, count)| if *count > 1 { format!("{what} ({count})") } else { what.clone() })
        .collect::<Vec<_>>()
        .join(", ")
}
