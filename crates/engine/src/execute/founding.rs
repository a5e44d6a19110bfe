//! Short cuts that only a new cluster can take.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{select_ok, try_join_all};
use serde_json::Value;
use skeg_kube::{object_path, unless};
use skeg_plan::Level;
use skeg_protocol::calls::PlantSeed;
use skeg_render::{Member, founding_environment, objects, quick_election};
use skeg_spec::{Plugin, Role};

use super::Executor;
use crate::node_object::{NODES, Node};
use crate::retry;

const PAUSE: Duration = Duration::from_millis(25);

impl Executor<'_> {
    pub(super) async fn found_etcd(&self, member: &Member, level: Level) -> Result<()> {
        let record = &self.survey.record;
        if let Some(restoring) = &record.restoring {
            self.connect(member).await?.call(PlantSeed { id: restoring.id.clone() }).await?;
        }
        let founders = record.control_planes().filter(|member| record.founders.contains(&member.name));
        let mut environment = founding_environment(&record.id, founders);
        if record.site.is_some() && record.founders.len() == 1 {
            environment.extend(quick_election(&record.spec().components.etcd.flags));
        }
        self.start_etcd(member, level, environment).await
    }

    /// Of the namespaces that an API server makes for itself, kubelets need this one.
    pub(super) async fn await_api(&self) -> Result<()> {
        let control_plane = &self.survey.control_plane;
        if let Some(hosted) = &control_plane.hosted {
            return hosted.await_answer(self.timeout()).await;
        }
        let answers = async |node: &skeg_providers::Machine| {
            let api = control_plane.api_of(node.clone());
            let ask = || async {
                api.get::<Value>("/api/v1/namespaces/kube-node-lease").await?.context("it has no namespaces")
            };
            retry(self.timeout(), PAUSE, ask).await.context("no API server answers")?;
            control_plane.set_serving(&node.name, true);
            anyhow::Ok(())
        };
        select_ok(control_plane.nodes.iter().map(|node| Box::pin(answers(node)))).await.map(drop)
    }

    /// Starts the first DNS pods while the controllers that would do so cannot even start yet.
    pub(super) async fn start_dns(&self) -> Result<()> {
        let record = &self.survey.record;
        // Pods that wait long for another plug-in's network only collect back-off.
        if record.spec().network.plugin != Plugin::Builtin {
            return Ok(());
        }
        let control_planes: Vec<_> = self
            .survey
            .working()
            .map(|(member, _)| member)
            .filter(|member| member.role == Role::ControlPlane && self.survey.dns_nodes.contains(&member.name))
            .collect();
        let create = async |object: Value| {
            let path = object_path(&object)?;
            let collection = path.rsplit_once('/').context("an object without a name")?.0;
            // Admission learns of an account or a class a moment after it is written.
            retry(self.timeout(), PAUSE, || async { unless(409, self.api.create(collection, &object).await) }).await
        };
        let [needs, pods] = objects::first_dns_pods(&record.renderer(), self.survey.dns_image()?, &control_planes);
        try_join_all(needs.into_iter().map(create)).await?;
        // A kubelet refuses pods for good while its Node shows no capacity.
        let has_reported =
            |node: &Node| node.kubelet_version().map(drop).ok_or_else(|| "its kubelet has not reported".into());
        try_join_all(
            control_planes.iter().map(|member| self.api.wait(NODES, &member.name, self.timeout(), has_reported)),
        )
        .await?;
        try_join_all(pods.into_iter().map(create)).await.map(drop)
    }
}
