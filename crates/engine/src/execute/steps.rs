//! What each step does.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::Value;
use skeg_plan::{Action, HookPoint, Phase};
use skeg_protocol::calls::{self, Claim, SetEtcdAside, SnapshotEtcd, Stop};
use skeg_protocol::{Connection, Identity, NODE_FORMAT};
use skeg_render::{Member, joining_environment};
use skeg_spec::{Component, Plugin, Role};

use super::{Executor, drain, release_leases};
use crate::machines::observe;
use crate::node_object::{self, NODES};
use crate::survey::hooks_at;
use crate::{retry, verify};

const MEMBERSHIP_PAUSE: Duration = Duration::from_millis(100);
/// Servers can take this long in their firmware alone.
const BOOT_DEADLINE: Duration = Duration::from_secs(1200);

impl Executor<'_> {
    pub(super) async fn connect(&self, member: &Member) -> Result<Connection> {
        self.run.machines.connect(&self.survey.record.machine(member)).await
    }

    pub(super) fn timeout(&self) -> Duration {
        self.run.engine.options.timeout
    }

    pub(super) async fn on_cluster(&self, action: Action) -> Result<()> {
        match action {
            Action::Gate => Ok(()),
            Action::MakeShared => self.run.make_shared(&self.survey.record).await,
            Action::Adopt(step) => Box::pin(self.adopt(None, step)).await,
            Action::StartDns => self.start_dns().await,
            Action::AwaitApi => self.await_api().await,
            Action::Hosted(step) => Box::pin(self.run.hosted_step(self.survey, step)).await,
            Action::MarkFounded => {
                Box::pin(self.run.end_hosted_founding(self.survey)).await?;
                self.run.update(|record| record.founded = true).await
            }
            Action::OpenRoll => self.run.update(|record| record.roll_open = true).await,
            Action::CloseRoll => self.run.update(|record| record.roll_open = false).await,
            Action::RemoveMember { id } => self.remove_member(id, None).await,
            Action::ApplyObjects { phase } => self.apply_objects(phase).await,
            Action::ApplyAddons { phase } => self.run.apply_addons(self.survey, phase).await,
            Action::AdvanceRotation => Box::pin(self.run.advance_rotation(self.survey)).await,
            Action::Rehearse => self.rehearse().await,
            Action::Snapshot => self.snapshot().await,
            Action::Hook { point } => self.run_hooks_here(point).await,
            _ => bail!("that step needs a node"),
        }
    }

    pub(super) async fn on_node(&self, member: &Member, action: Action) -> Result<()> {
        let (record, control_plane, name) = (&self.survey.record, &self.survey.control_plane, member.name.as_str());
        match action {
            Action::Make | Action::PowerOn | Action::PublishPorts => self.power_on(member).await,
            Action::Adopt(step) => Box::pin(self.adopt(Some(member), step)).await,
            Action::Claim => self.claim(member).await,
            Action::Stage { component } => self.stage(member, component).await,
            Action::LoadImages => self.load_images(member).await,
            Action::Converge { component, level, change } => {
                self.converge(member, component, level, change, BTreeMap::new()).await
            }
            Action::Start { component } => self.start(member, component).await,
            Action::Stop { component } => {
                control_plane.set_serving(name, false);
                self.connect(member).await?.call(Stop(component)).await
            }
            Action::FoundEtcd { level } => self.found_etcd(member, level).await,
            Action::SetEtcdAside => self.connect(member).await?.call(SetEtcdAside).await,
            // etcd admits a member only when all others have been connected for five seconds.
            Action::AddLearner => retry(self.timeout(), MEMBERSHIP_PAUSE, || control_plane.add_learner(member)).await,
            Action::JoinEtcd { level } => {
                let (_, listed) =
                    retry(self.timeout(), MEMBERSHIP_PAUSE, || control_plane.etcd_others(Some(name))).await?;
                let peers = listed.iter().map(|peer| {
                    (if peer.is(member) { name } else { &peer.name }.to_owned(), peer.peer_urls[0].clone())
                });
                self.start_etcd(member, level, joining_environment(peers)).await
            }
            Action::Promote => retry(self.timeout(), MEMBERSHIP_PAUSE, || control_plane.promote(member)).await,
            Action::YieldLeadership => retry(self.timeout(), MEMBERSHIP_PAUSE, || self.yield_leadership(member)).await,
            Action::RemoveMember { id } => self.remove_member(id, Some(name)).await,
            Action::Register => node_object::register(&self.api, name, &self.survey.node_object(member)?).await,
            Action::AwaitReady => {
                verify::await_ready(
                    &self.api,
                    name,
                    &self.connect(member).await?,
                    record.spec().network.plugin,
                    self.timeout(),
                )
                .await
            }
            Action::Hook { point } => self.run_hooks_on(member, point).await,
            Action::Drain => {
                let terms = drain::Terms {
                    deadline: record.spec().upgrade.drain_timeout.0,
                    ignore_budgets: self.run.engine.options.ignore_budgets,
                    await_shutdown: self.survey.seen(name).is_some(),
                };
                drain::drain(&self.api, name, terms).await
            }
            Action::Uncordon => node_object::set_cordon(&self.api, name, false).await,
            Action::Reboot => self.reboot(member).await,
            Action::CloseReboot => self.run.update(|record| _ = record.reboots.remove(name)).await,
            Action::Destroy => self.destroy(member).await,
            Action::Forget => self.forget(member).await,
            _ => bail!("that step is for the whole cluster"),
        }
    }

    async fn claim(&self, member: &Member) -> Result<()> {
        let record = &self.survey.record;
        let (cluster_id, cluster, node) = (record.id.clone(), record.name().into(), member.name.clone());
        let identity = Identity { format: NODE_FORMAT, cluster_id, cluster, node, role: member.role };
        self.connect(member).await?.call(Claim { identity, settings: record.host_settings(member.role) }).await?;
        if member.role == Role::ControlPlane {
            self.run.entrust(&record.machine(member), None).await?;
        }
        Ok(())
    }

    async fn remove_member(&self, id: u64, node: Option<&str>) -> Result<()> {
        retry(self.timeout(), MEMBERSHIP_PAUSE, || self.survey.control_plane.remove_member(id, node)).await
    }

    async fn yield_leadership(&self, member: &Member) -> Result<()> {
        let (members, _) = self.look_at_control_plane().await?;
        let leads = members.iter().any(|other| other.leader && other.node.as_ref() == Some(&member.name));
        let stays = |node: &Option<String>| node.as_ref().is_some_and(|node| self.survey.roster.staying.contains(node));
        match members.iter().find(|other| other.healthy && !other.leader && !other.learner && stays(&other.node)) {
            Some(heir) if leads => {
                self.survey.control_plane.move_leader(&self.survey.record.machine(member), heir.id).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn apply_objects(&self, phase: Phase) -> Result<()> {
        let objects = self.survey.objects(phase)?;
        let (workloads, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object["kind"] == "Deployment");
        try_join_all(others.into_iter().map(|object| self.api.apply(object))).await?;
        for workload in workloads {
            let live = self.api.apply(workload).await?;
            // A first rollout needs nodes, and is covered by the final check of DNS.
            if live["metadata"]["generation"] != 1 && self.survey.record.spec().network.plugin != Plugin::None {
                let path = skeg_kube::object_path(workload)?;
                let (collection, name) = path.rsplit_once('/').context("an object without a name")?;
                self.api.wait(collection, name, self.timeout(), |live: &Value| rolled_out(name, live)).await?;
            }
        }
        Ok(())
    }

    async fn snapshot(&self) -> Result<()> {
        let (node, connection) = self.survey.any_etcd_member().await?;
        let label = format!("before-{}", self.survey.stage.control_plane.version);
        let path = connection.call(SnapshotEtcd { label }).await?;
        self.run.engine.notice(format!("etcd's snapshot is {path} on `{node}`"));
        Ok(())
    }

    fn hook_environment(&self, node: Option<&str>) -> BTreeMap<String, String> {
        let version = self.survey.stage.control_plane.version.to_string();
        let pairs =
            [("SKEG_CLUSTER", Some(self.survey.record.name())), ("SKEG_VERSION", Some(&version)), ("SKEG_NODE", node)];
        pairs.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
    }

    async fn run_hooks_here(&self, point: HookPoint) -> Result<()> {
        for hook in hooks_at(&self.survey.record.spec().hooks, point) {
            let (program, mut command) = (&hook.command[0], tokio::process::Command::new(&hook.command[0]));
            command.args(&hook.command[1..]).envs(self.hook_environment(None));
            command.stdin(Stdio::null()).stdout(std::io::stderr()).kill_on_drop(true);
            let status = tokio::time::timeout(hook.timeout.0, command.status()).await;
            let status = status.with_context(|| format!("`{program}` did not end within {}", hook.timeout))?;
            let status = status.with_context(|| format!("cannot run `{program}`"))?;
            ensure!(status.success(), "`{program}` ended with {status}");
        }
        Ok(())
    }

    async fn run_hooks_on(&self, member: &Member, point: HookPoint) -> Result<()> {
        for hook in hooks_at(&self.survey.record.spec().hooks, point) {
            let call = calls::Run {
                command: hook.command.clone(),
                env: self.hook_environment(Some(&member.name)),
                deadline: hook.timeout.0,
            };
            let output = self.connect(member).await?.call(call).await?;
            output.lines().for_each(|line| self.run.engine.notice(format!("{}: {line}", member.name)));
        }
        Ok(())
    }

    async fn reboot(&self, member: &Member) -> Result<()> {
        let (machines, machine) = (&self.run.machines, self.survey.record.machine(member));
        let connection = self.connect(member).await?;
        let before = observe(&connection).await?;
        self.survey.control_plane.set_serving(&member.name, false);
        self.run.relieve(&member.name);
        machines.provider.reboot(&machine, &connection).await?;
        drop(connection);
        let booted = || async {
            machines.hang_up(&machine);
            let connection = machines.connect(&machine).await?;
            ensure!(observe(&connection).await?.facts.boot_id != before.facts.boot_id, "it is still in the same boot");
            Ok(machines.lock(&machine, &connection).await?)
        };
        retry(BOOT_DEADLINE.max(self.timeout()), Duration::from_millis(500), booted).await?;
        try_join_all(before.services.keys().map(|&component| self.start(member, component))).await.map(drop)
    }

    async fn destroy(&self, member: &Member) -> Result<()> {
        let (provider, machine) = (&self.run.machines.provider, self.survey.record.machine(member));
        let connection = self.connect(member).await?;
        self.run.relieve(&member.name);
        if member.role == Role::ControlPlane {
            // A gentle stop hands the virtual IP on, and then nobody need wait out its leases.
            let hostname = observe(&connection).await?.facts.hostname;
            provider.retire(&machine, &connection).await?;
            release_leases(&self.api, &hostname, |_: Component| i64::MAX).await?;
        }
        provider.destroy(&machine, Some(&connection)).await
    }

    async fn forget(&self, member: &Member) -> Result<()> {
        let (provider, name) = (&self.run.machines.provider, &member.name);
        if self.survey.seen(name).is_none() {
            if provider.owns_machines() {
                provider.destroy(&self.survey.record.machine(member), None).await?;
            } else {
                self.run.engine.notice(format!(
                    "`{name}` is out of reach, so it was not cleaned; wipe it before it is used again"
                ));
            }
        }
        self.api.delete(&format!("{NODES}/{name}")).await?;
        let forget = |record: &mut crate::record::Record| {
            record.members.retain(|other| other.name != *name);
            record.reboots.remove(name);
            record.estate.iter_mut().for_each(|estate| _ = estate.machines.remove(name));
        };
        self.run.update(forget).await
    }
}

pub(super) fn rolled_out(name: &str, deployment: &Value) -> Result<(), String> {
    let count = |field: &str| deployment["status"][field].as_i64().unwrap_or_default();
    let wanted = deployment["spec"]["replicas"].as_i64().unwrap_or(1);
    let is_seen = deployment["metadata"]["generation"] == count("observedGeneration");
    let done =
        is_seen && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|field| count(field) == wanted);
    done.then_some(()).ok_or_else(|| format!("the new pods of Deployment `{name}` are not ready"))
}
