//! Gives etcd's free pages back to the disk, one member at a time.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde::Serialize;
use skeg_plan::{Action, Guard};
use skeg_protocol::calls::Examine;
use skeg_protocol::paths;
use skeg_providers::Machine;
use skeg_spec::Component::ApiServer;

use crate::etcd_storage::quota;
use crate::execute::Executor;
use crate::run::{Run, Subject};
use crate::survey::{Survey, is_healthy};
use crate::{Engine, refuse};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Defragmented {
    pub node: String,
    pub bytes_before: u64,
    pub bytes_after: u64,
}

impl Engine {
    /// On a full etcd it also drops the history of changes first, and lifts the alarm afterwards.
    pub async fn defrag(&self, name: &str) -> Result<Vec<Defragmented>> {
        self.change(Subject::Name(name), async |run, opening| run.defrag(&Survey::take(run, opening).await?).await)
            .await
    }
}

impl Run<'_> {
    async fn defrag(&self, survey: &Survey) -> Result<Vec<Defragmented>> {
        let (record, control_plane) = (&survey.record, &survey.control_plane);
        if record.spec().control_plane.external_etcd.is_some() {
            refuse!("the cluster has an external etcd, which is defragmented with that etcd's own tools");
        }
        if survey.hosted.is_some() {
            return self.defrag_hosted(survey).await;
        }
        let mut members = survey.view.etcd.clone().context("etcd has no quorum; see `skeg doctor`")?;
        Guard::OthersHealthy { api_servers: Vec::new() }.check(None, &members, |_| true)?;
        members.sort_by_key(|member| member.leader);
        let voters = members.iter().filter(|member| !member.learner).filter_map(|member| member.node.as_deref());
        let nodes = voters.map(|node| Ok(record.machine(record.member(node)?))).collect::<Result<Vec<_>>>()?;
        let before = try_join_all(nodes.iter().map(|node| control_plane.etcd_status(node))).await?;
        try_join_all(nodes.iter().zip(&before).map(|(node, status)| self.check_room(node, status.size_in_use())))
            .await?;
        self.announce("defragment etcd".into()).await?;

        let (executor, start) = (Executor::new(self, survey), Action::Start { component: ApiServer });
        let is_full = before.iter().any(|status| status.has_alarm("NOSPACE"));
        if is_full {
            self.engine.step(None, "drop etcd's history", control_plane.compact(&nodes[0], &before[0])).await?;
        }
        // A run that was killed may have left one stopped.
        let is_down =
            |node: &&Machine| survey.seen(&node.name).is_some_and(|seen| !is_healthy(&seen.observation, ApiServer));
        let down: Vec<_> = nodes.iter().filter(is_down).collect();
        for node in down.iter().filter(|_| !is_full) {
            executor.perform(&node.name, start).await?;
        }
        let mut report = Vec::new();
        for (node, before) in nodes.iter().zip(before) {
            // A member answers nothing meanwhile, so its API server makes way. None can start on a full etcd.
            let others = nodes.iter().filter(|other| other.name != node.name && !is_full);
            let api_servers: Vec<_> = others.map(|other| other.name.clone()).collect();
            let makes_way = !api_servers.is_empty();
            let guard = Some(Guard::OthersHealthy { api_servers });
            executor.perform_guarded(&node.name, Action::YieldLeadership, guard).await?;
            if makes_way {
                executor.perform(&node.name, Action::Stop { component: ApiServer }).await?;
            }
            let defragmenting = control_plane.defragment(node, self.engine.options.timeout);
            let done = self.engine.step(Some(&node.name), "defragment etcd", defragmenting).await;
            let started = if makes_way { executor.perform(&node.name, start).await } else { Ok(()) };
            done.and(started)?;
            let bytes_after = control_plane.etcd_status(node).await?.size();
            report.push(Defragmented { node: node.name.clone(), bytes_before: before.size(), bytes_after });
        }
        if is_full {
            let largest = report.iter().map(|member| member.bytes_after).max().unwrap_or_default();
            let size = largest >> 20;
            ensure!(
                largest < quota(record.spec()),
                "etcd still holds {size} MiB; raise its flag `quota-backend-bytes`"
            );
            self.engine.step(None, "lift etcd's alarm", control_plane.lift_space_alarms(&nodes[0])).await?;
            try_join_all(down.iter().map(|node| executor.perform(&node.name, start))).await?;
        }
        Ok(report)
    }

    /// etcd copies what is in use to a new file, and a member whose disk fills meanwhile stops.
    async fn check_room(&self, node: &Machine, in_use: u64) -> Result<()> {
        let disks = self.machines.connect(node).await?.call(Examine).await?.disks;
        let free = disks.iter().find(|disk| disk.path == paths::ETCD_DATA).map_or(0, |disk| disk.free);
        let needed = in_use + in_use / 4;
        ensure!(
            free > needed,
            "`{}` has {} MiB free, and needs {}; nothing was changed",
            node.name,
            free >> 20,
            needed >> 20
        );
        Ok(())
    }
}
