//! Replicas that come and go, and those that have lost their volume. etcd refuses any change that would cost its quorum.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use skeg_kube::poll;
use skeg_plan::{Health, Level};
use skeg_render::hosted::{Beginning, Workload, pod_name};

use super::management::{Management, items};
use super::pods::Pod;
use super::reach::run;
use super::{Direct, View};
use crate::execute::release_leases;
use crate::record::Record;
use crate::retry;
use crate::run::Run;
use crate::survey::Survey;

const PAUSE: Duration = Duration::from_millis(200);

/// The place of one replica in etcd.
pub(super) struct Seat<'a> {
    direct: &'a Direct,
    peer_urls: Value,
}

impl Seat<'_> {
    /// Only etcd with a quorum answers.
    pub async fn member(&self) -> Result<Option<Value>> {
        let listed = self.direct.etcd("cluster/member/list", json!({"linearizable": true})).await?;
        Ok(items(&listed["members"]).find(|member| member["peerURLs"] == self.peer_urls).cloned())
    }

    async fn change(&self, how: &str, member: &Value) -> Result<()> {
        self.direct.etcd(&format!("cluster/member/{how}"), json!({"ID": member["ID"]})).await.map(drop)
    }

    async fn vacate(&self) -> Result<()> {
        let Some(member) = self.member().await? else { return Ok(()) };
        self.change("remove", &member).await
    }

    /// Has the others expect a learner with no data.
    async fn offer(&self) -> Result<()> {
        match self.member().await? {
            // One that has never started has no name, and nothing to forget.
            Some(member) if member["name"].is_null() => return Ok(()),
            Some(member) => self.change("remove", &member).await?,
            None => {}
        }
        self.direct.etcd("cluster/member/add", json!({"peerURLs": self.peer_urls, "isLearner": true})).await.map(drop)
    }

    /// Gives a learner its vote, which etcd refuses until it has caught up.
    pub async fn promote(&self, timeout: Duration) -> Result<()> {
        let promote = || async {
            let Some(learner) = self.member().await?.filter(|member| member["isLearner"] == true) else {
                return Ok(());
            };
            self.change("promote", &learner).await
        };
        retry(timeout, PAUSE, promote).await
    }
}

impl View {
    pub(super) fn seat(&self, record: &Record, replica: u32) -> Result<Seat<'_>> {
        Ok(Seat { direct: self.direct()?, peer_urls: json!([record.tenant()?.peer_url(&pod_name(replica))]) })
    }

    /// Has a pod that is new, or whose member is lost, be a new member. Returns it once it is healthy.
    pub(super) async fn join(
        &self,
        record: &Record,
        replica: u32,
        wanted: &Workload,
        timeout: Duration,
    ) -> Result<Pod> {
        let (management, tenant, seat) = (&self.management, record.tenant()?, self.seat(record, replica)?);
        let member = tokio::select! {
            member = retry(timeout, PAUSE, || seat.member()) => member?,
            Ok(()) = management.await_loss_of_most_volumes(record) => bail!(
                "most replicas have lost their data, so etcd has no quorum; use `skeg restore`, with a backup or `--from-member`"
            ),
        };
        if member.is_none() {
            management.discard_volume(replica, timeout).await?;
        }
        retry(timeout, PAUSE, || seat.offer()).await?;
        management.api.apply(&tenant.etcd_settings(Beginning::Joining(&pod_name(replica)))).await?;
        let crashed = management.api.get::<Pod>(&management.pod_path(replica)).await?.map(|pod| pod.metadata.uid);
        management.define(wanted).await?;
        let outcome = self.await_pod(record, replica, &wanted.fingerprint, crashed.as_deref(), timeout).await;
        management.api.apply(&tenant.etcd_settings(record.beginning())).await.and(outcome)
    }
}

impl Management {
    async fn await_loss_of_most_volumes(&self, record: &Record) -> Result<()> {
        let hope = || async {
            let pods = self.pods(record.replicas()).await?;
            let lost = pods.iter().flatten().filter(|pod| pod.has_lost_its_data()).count();
            Ok((lost <= pods.len() / 2).then(String::new))
        };
        poll(Duration::MAX, hope).await
    }

    /// Only for a replica that etcd has just said is no member.
    async fn discard_volume(&self, replica: u32, timeout: Duration) -> Result<()> {
        let path = self.claim_path(replica);
        self.api.delete(&path).await?;
        self.kill_pod(replica).await?;
        let left = || async {
            let claim = self.api.get::<Pod>(&path).await?.filter(Pod::is_ending);
            Ok(claim.map(|claim| format!("the claim `{}` is still there", claim.metadata.name)))
        };
        poll(timeout, left).await
    }
}

impl Run<'_> {
    /// After a kill it is a replica like any other that has no data.
    pub(super) async fn add_replica(&self, record: &Record, view: &View, replica: u32, level: Level) -> Result<()> {
        let timeout = self.engine.options.timeout;
        view.management.await_others(record, replica, timeout).await?;
        let record = self.count_replicas(replica + 1).await?;
        view.join(&record, replica, &record.workload(&view.skeg, level)?, timeout).await.map(drop)
    }

    pub(super) async fn remove_replica(&self, survey: &Survey, record: &Record, replica: u32) -> Result<()> {
        let (view, name, timeout) = (survey.hosted()?, pod_name(replica), self.engine.options.timeout);
        let (management, seat) = (&view.management, view.seat(record, replica)?);
        let pod = management.api.get::<Pod>(&management.pod_path(replica)).await?;
        if pod.is_some_and(|pod| pod.health() == Health::Healthy) {
            self.make_way(record, view, replica).await?;
            // Its member must run until it is removed, since of two the other has no quorum alone.
            if let Err(error) = async { run(&view.direct()?.pod(Some(&name)).await?.1, &["retire"]).await }.await {
                self.engine.notice(format!("the API server of `{name}` was not let finish its requests: {error:#}"));
            }
        }
        retry(timeout, PAUSE, || seat.vacate()).await?;
        management.scale(replica).await?;
        management.discard_volume(replica, timeout).await?;
        release_leases(&survey.control_plane.api(), &name, |_| i64::MAX).await?;
        self.count_replicas(replica).await.map(drop)
    }

    /// The copy must have the number too: whoever took over with a smaller one would stop a voter.
    async fn count_replicas(&self, replicas: u32) -> Result<Record> {
        self.update(|record| record.published.iter_mut().for_each(|published| published.replicas = replicas)).await?;
        let record = self.saved().await?;
        self.management.copy(&record).await.map(|()| record)
    }
}
