//! Runs a plan as widely as its edges allow. It rechecks guards, and decides nothing.

mod adopt;
mod drain;
mod founding;
mod install;
mod leases;
mod steps;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use skeg_plan::{Action, EtcdMember, Guard, Plan, Step, StepId};
use skeg_spec::Component;

pub(crate) use leases::release_leases;

use crate::machines::observe;
use crate::run::Run;
use crate::survey::{Survey, is_healthy};
use crate::{backup, gather, node_object, retry};

/// How long a guard may stay shut, as during an election, before its step fails.
const GUARD_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct Executor<'a> {
    run: &'a Run<'a>,
    survey: &'a Survey,
    api: skeg_kube::Api,
    tidied: tokio::sync::OnceCell<()>,
}

impl<'a> Executor<'a> {
    pub fn new(run: &'a Run<'a>, survey: &'a Survey) -> Self {
        Self { run, survey, api: survey.control_plane.api(), tidied: Default::default() }
    }

    /// Runs the chosen steps. After a failure, whatever does not depend on it still runs.
    pub async fn execute(&self, plan: &Plan, chosen: impl Fn(&Step) -> bool) -> Result<()> {
        let mut waiting: Vec<_> = plan.steps.iter().map(|step| step.after.len()).collect();
        let mut followers = vec![Vec::new(); plan.steps.len()];
        for (id, step) in plan.steps.iter().enumerate() {
            step.after.iter().for_each(|&before| followers[before].push(id));
        }
        let start =
            |id: StepId| chosen(&plan.steps[id]).then_some(async move { (id, self.step(&plan.steps[id]).await) });
        let mut running: FuturesUnordered<_> =
            (0..waiting.len()).filter(|&id| waiting[id] == 0).filter_map(start).collect();
        let (mut outcomes, mut cordoned, mut stopped) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let (mut failed, mut awaiting_api) =
            (false, plan.steps.iter().any(|step| step.action == Action::AwaitApi && chosen(step)));
        while let Some((id, outcome)) = running.next().await {
            let node = plan.steps[id].node.as_deref();
            match (plan.steps[id].action, &outcome) {
                (Action::Drain, _) => cordoned.extend(node),
                (Action::Converge { .. } | Action::Uncordon, Ok(()))
                | (Action::Reboot | Action::Stop { .. } | Action::Destroy, _) => {
                    cordoned.retain(|other| Some(*other) != node);
                }
                _ => {}
            }
            match plan.steps[id].action {
                Action::Stop { .. } => stopped.extend(node.filter(|node| self.survey.roster.staying.contains(*node))),
                Action::Start { component: Component::ApiServer }
                | Action::Converge { component: Component::ApiServer, .. } => {
                    stopped.retain(|other| Some(*other) != node);
                }
                _ => {}
            }
            for &follower in followers[id].iter().filter(|_| outcome.is_ok()) {
                waiting[follower] -= 1;
                running.extend(start(follower).filter(|_| waiting[follower] == 0));
            }
            failed |= outcome.is_err();
            awaiting_api &= plan.steps[id].action != Action::AwaitApi;
            outcomes.push(outcome);
            // With nothing else at work, no API server is going to answer.
            if failed && awaiting_api && running.len() == 1 {
                break;
            }
        }
        if failed {
            // An API server that only made way for its etcd member serves again.
            for node in stopped {
                let (member, action) =
                    (self.survey.record.member(node)?, Action::Start { component: Component::ApiServer });
                outcomes.push(self.run.engine.step(Some(node), action, self.on_node(member, action)).await);
            }
            // A node that was drained for nothing takes pods again, so that repeated attempts eat no capacity.
            let uncordon = |node| {
                self.run.engine.step(Some(node), Action::Uncordon, node_object::set_cordon(&self.api, node, false))
            };
            outcomes.extend(join_all(cordoned.into_iter().map(uncordon)).await);
        }
        gather(outcomes).map(drop)
    }

    /// Runs one step that is in no plan.
    pub async fn perform(&self, node: &str, action: Action) -> Result<()> {
        self.perform_guarded(node, action, None).await
    }

    pub async fn perform_guarded(&self, node: &str, action: Action, guard: Option<Guard>) -> Result<()> {
        let disturbance = Default::default();
        self.step(&Step { node: Some(node.into()), action, disturbance, after: Vec::new(), guard }).await
    }

    pub async fn perform_on_cluster(&self, action: Action) -> Result<()> {
        self.run.engine.step(None, action, self.on_cluster(action)).await
    }

    async fn step(&self, step: &Step) -> Result<()> {
        let node = step.node.as_deref();
        if self.survey.record.restoring.is_some() && backup::needs_tidy_objects(step.action) {
            self.tidied.get_or_try_init(|| self.run.tidy_restored(self.survey)).await?;
        }
        let work = async {
            if let Some(guard) = &step.guard {
                retry(GUARD_DEADLINE, Duration::from_millis(200), || self.check(guard, node)).await?;
            }
            match node {
                Some(node) => Box::pin(self.on_node(self.survey.record.member(node)?, step.action)).await,
                None => Box::pin(self.on_cluster(step.action)).await,
            }
        };
        if step.action.is_bookkeeping() { work.await } else { self.run.engine.step(node, step.action, work).await }
    }

    async fn check(&self, guard: &Guard, node: Option<&str>) -> Result<()> {
        let (members, serving) = self.look_at_control_plane().await?;
        Ok(guard.check(node, &members, |name| serving.contains(&name))?)
    }

    /// etcd's view at this moment, and the nodes whose API server is ready.
    async fn look_at_control_plane(&self) -> Result<(Vec<EtcdMember>, Vec<&str>)> {
        let (control_plane, record) = (&self.survey.control_plane, self.run.saved().await?);
        let nodes: Vec<_> = control_plane.nodes.iter().filter(|node| record.member(&node.name).is_ok()).collect();
        let look = async |machine| observe(&self.run.machines.connect(machine).await?).await;
        let seen = join_all(nodes.iter().map(|&machine| look(machine))).await;
        let healthy = |component| {
            let healthy =
                nodes.iter().zip(&seen).filter(|(_, seen)| seen.as_ref().is_ok_and(|seen| is_healthy(seen, component)));
            healthy.map(|(machine, _)| machine.name.as_str()).collect::<Vec<_>>()
        };
        let members = match record.spec().control_plane.external_etcd {
            Some(_) => Vec::new(),
            None => control_plane.etcd_view(&record.members, &healthy(Component::Etcd)).await?,
        };
        Ok((members, healthy(Component::ApiServer)))
    }
}
