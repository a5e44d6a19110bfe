//! The etcd of a hosted control plane: its leader and its size.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};
use skeg_providers::Machine;
use skeg_render::hosted::pod_name;

use super::management::items;
use super::reach::run;
use super::{Direct, View};
use crate::Defragmented;
use crate::etcd::ask;
use crate::record::Record;
use crate::run::Run;
use crate::survey::Survey;

const CALL_DEADLINE: Duration = Duration::from_secs(30);

impl Direct {
    /// A call to any member.
    pub(super) async fn etcd(&self, call: &str, request: Value) -> Result<Value> {
        let asking = async { ask(&self.pod(None).await?.1, call, request).await };
        tokio::time::timeout(CALL_DEADLINE, asking).await.context("etcd does not answer")?
    }

    /// The name of the pod whose member leads.
    pub(super) async fn leader(&self) -> Result<String> {
        let (status, listed) =
            tokio::try_join!(self.etcd("maintenance/status", json!({})), self.etcd("cluster/member/list", json!({})))?;
        let leader = items(&listed["members"]).find(|member| member["ID"] == status["leader"]);
        Ok(leader.and_then(|member| member["name"].as_str()).context("etcd has no leader")?.into())
    }

    /// etcd silently drops the writes that are on their way while its leadership moves, and their requests fail
    /// seconds later. So the API servers stand still for that moment.
    async fn yield_leadership(&self, pod: &str, replicas: u32) -> Result<()> {
        if replicas == 1 || self.leader().await? != pod {
            return Ok(());
        }
        let pods = try_join_all((0..replicas).map(async |replica| self.pod(Some(&pod_name(replica))).await)).await?;
        let (_, leader) = pods.iter().find(|(name, _)| name == pod).context("it is no replica")?;
        // The answer is the members, and shows that all that the member was asked before has been written.
        let settle = |pod| ask::<Value>(pod, "cluster/member/list", json!({"linearizable": true}));
        // Each pod's first call makes its connection to etcd, which need not lengthen the pause.
        let listed = try_join_all(pods.iter().map(|(_, pod)| settle(pod))).await?;
        // The first pods are the last to be removed.
        let others = items(&listed[0]["members"]).filter(|member| member["name"] != pod);
        let heir = others.min_by_key(|member| member["name"].as_str()).context("it has no heir")?;
        let handing_on = async {
            try_join_all(pods.iter().map(async |(_, pod)| run(pod, &["pause"]).await.and(settle(pod).await))).await?;
            ask::<Value>(leader, "maintenance/transfer-leadership", json!({"targetID": heir["ID"]})).await
        };
        let outcome = tokio::time::timeout(CALL_DEADLINE, handing_on).await.context("etcd does not answer").flatten();
        join_all(pods.iter().map(|(_, pod)| run(pod, &["resume", "0"]))).await;
        outcome.map(drop)
    }
}

impl Run<'_> {
    /// Waits until the cluster can spare a healthy pod, and has another lead etcd.
    pub(super) async fn make_way(&self, record: &Record, view: &View, replica: u32) -> Result<()> {
        view.management.await_others(record, replica, self.engine.options.timeout).await?;
        // A member that is stopped hands its leadership on by itself, if less gently.
        if let Err(error) = view.direct()?.yield_leadership(&pod_name(replica), record.replicas()).await {
            self.engine.notice(format!("etcd's leadership was not handed on beforehand: {error:#}"));
        }
        Ok(())
    }

    /// One member at a time. Its own API server waits for it meanwhile.
    pub(crate) async fn defrag_hosted(&self, survey: &Survey) -> Result<Vec<Defragmented>> {
        let (control_plane, view) = (&survey.control_plane, survey.hosted()?);
        let names = survey.record.pod_names();
        let pods: Vec<_> = names.map(|name| Machine { name, ..Machine::default() }).collect();
        if let Some(sick) = view.statuses().find(|pod| pod.state != "ready") {
            anyhow::bail!("`{}` is {}; see `skeg doctor`", sick.name, sick.state);
        }
        self.announce("defragment etcd".into()).await?;
        let status = control_plane.etcd_status(&pods[0]).await?;
        if status.has_alarm("NOSPACE") {
            self.engine.step(None, "drop etcd's history", control_plane.compact(&pods[0], &status)).await?;
        }
        let mut report = Vec::new();
        for pod in &pods {
            let bytes_before = control_plane.etcd_status(pod).await?.size();
            let defragmenting = control_plane.defragment(pod, self.engine.options.timeout);
            self.engine.step(Some(&pod.name), "defragment etcd", defragmenting).await?;
            let bytes_after = control_plane.etcd_status(pod).await?.size();
            report.push(Defragmented { node: pod.name.clone(), bytes_before, bytes_after });
        }
        control_plane.lift_space_alarms(&pods[0]).await.map(|()| report)
    }
}
