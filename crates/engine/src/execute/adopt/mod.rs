//! The steps of a handover from kubeadm.

mod dns;
mod readiness;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::json;
use skeg_kube::unless;
use skeg_plan::{AdoptStep, Change, Level};
use skeg_protocol::adopt::{CheckPorts, TakeOver};
use skeg_protocol::ports;
use skeg_render::{Member, POOL_LABEL};
use skeg_spec::Component;

use super::Executor;
use crate::adopt::KUBE_PROXY;
use crate::node_object::NODES;

impl Executor<'_> {
    pub(super) async fn adopt(&self, member: Option<&Member>, step: AdoptStep) -> Result<()> {
        let member = || member.context("that step needs a node");
        match step {
            AdoptStep::CheckPorts => {
                let servers = self.survey.control_plane.nodes.iter();
                let servers = servers.map(|node| SocketAddr::new(node.addresses[0], ports::API_SERVER)).collect();
                self.connect(member()?).await?.call(CheckPorts(servers)).await
            }
            AdoptStep::PrepareObjects => self.lift_all_holds().await.and(self.fence_kube_proxy().await),
            AdoptStep::TakeOver { component: Component::Kubelet, level } => {
                self.holding_readiness(member()?, self.take_over(member()?, Component::Kubelet, level)).await
            }
            AdoptStep::TakeOver { component: Component::KubeProxy, level } => {
                self.take_over_kube_proxy(member()?, level).await
            }
            AdoptStep::TakeOver { component, level } => self.take_over(member()?, component, level).await,
            AdoptStep::TakeOverDns => self.take_over_dns().await,
            AdoptStep::Close => {
                self.api.delete(KUBE_PROXY).await?;
                self.run.update(|record| record.adoption = None).await
            }
        }
    }

    async fn take_over(&self, member: &Member, component: Component, level: Level) -> Result<()> {
        // The API's port is closed until the agent has it, so the agent is not kept waiting.
        let change = if component == Component::Agent { Change::Install } else { Change::Reconfigure };
        let mut call = self.converge_call(member, component, level, change, BTreeMap::new()).await?;
        if component == Component::ApiServer {
            // kubeadm's kubelets sign their own serving certificates, and `kubectl logs` must go on working.
            call.service.command.retain(|flag| !flag.starts_with("--kubelet-certificate-authority="));
            call.fingerprint = call.service.fingerprint();
        }
        self.connect(member).await?.call(TakeOver(call)).await?;
        self.started(member, component, true).await
    }

    /// With `OnDelete`, the new template restarts no pod. The rules of a pod that goes stay until its successor's replace them.
    async fn fence_kube_proxy(&self) -> Result<()> {
        let terms = json!([{"matchExpressions": [{"key": POOL_LABEL, "operator": "DoesNotExist"}]}]);
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let patch = json!({"spec": {
            "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
            "template": {"spec": {"affinity": {"nodeAffinity": affinity}}},
        }});
        unless(404, self.api.merge(KUBE_PROXY, &patch).await).map(drop)
    }

    async fn take_over_kube_proxy(&self, member: &Member, level: Level) -> Result<()> {
        let outcome = self.take_over(member, Component::KubeProxy, level).await;
        if outcome.is_err() {
            // Without the label, the node gets the DaemonSet's pod again.
            let patch = json!({"metadata": {"labels": {POOL_LABEL: null}}});
            self.api.merge(&format!("{NODES}/{}", member.name), &patch).await?;
        }
        outcome
    }
}
