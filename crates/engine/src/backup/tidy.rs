//! Clears a restored API of what belonged to machines and processes that are no more.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use skeg_kube::{Api, in_parallel, unless};
use skeg_plan::Action;
use skeg_spec::Component;

use super::restore::Progress;
use crate::certificates::forget_retired_authorities;
use crate::node_object::{self, Metadata, NODES};
use crate::retry;
use crate::run::Run;
use crate::survey::Survey;

/// Each API server keeps its address here, for the `kubernetes` Service.
const API_SERVER_LEASES: &str = "/registry/masterleases/";

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    spec: Placement,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Placement {
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<ipnet::IpNet>,
}

/// Whether a step would act on stale objects, or start something that does. Each such step waits for an API server.
pub(crate) fn needs_tidy_objects(action: Action) -> bool {
    use Component::*;
    match action {
        Action::Converge { component, .. } => matches!(component, ControllerManager | Scheduler | Kubelet | KubeProxy),
        _ => matches!(action, Action::Register | Action::StartDns),
    }
}

impl Run<'_> {
    pub(crate) async fn tidy_restored(&self, survey: &Survey) -> Result<()> {
        if self.saved().await?.restoring.is_none_or(|restoring| restoring.progress == Progress::Tidied) {
            return Ok(());
        }
        let api = survey.control_plane.api();
        let authorities = || forget_retired_authorities(&api, &survey.record.keys);
        let tidy = || async {
            tokio::try_join!(api_server_leases(survey), leases(&api), nodes(&api, survey), dns(&api), authorities())
        };
        // A new API server answers a moment before it admits every write.
        let tidying = retry(self.engine.options.timeout, Duration::from_millis(100), tidy);
        self.engine.step(None, "clear stale Nodes and leases", tidying).await?;
        self.note_progress(Progress::Tidied).await
    }
}

/// They would expire, but until then pods would be sent to API servers that are gone.
async fn api_server_leases(survey: &Survey) -> Result<()> {
    if survey.hosted.is_some() {
        return Ok(());
    }
    let (control_plane, encode) = (&survey.control_plane, |text: &str| BASE64_STANDARD.encode(text));
    let (node, _) = control_plane.etcd_others(None).await?;
    let past_the_last = API_SERVER_LEASES.replace("s/", "s0");
    let range = json!({"key": encode(API_SERVER_LEASES), "range_end": encode(&past_the_last), "keys_only": true});
    let listed: Value = control_plane.etcd(node, "kv/range", range).await?;
    let addresses = survey.record.control_planes().map(|member| member.address());
    let ours: Vec<_> = addresses.map(|address| encode(&format!("{API_SERVER_LEASES}{address}"))).collect();
    for lease in listed["kvs"].as_array().into_iter().flatten() {
        if !ours.iter().any(|key| lease["key"] == **key) {
            control_plane.etcd::<Value>(node, "kv/deleterange", json!({"key": lease["key"]})).await?;
        }
    }
    Ok(())
}

async fn leases(api: &Api) -> Result<()> {
    let path = |component| format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{component}");
    api.delete(&path(Component::ControllerManager)).await?;
    api.delete(&path(Component::Scheduler)).await
}

/// A Node's pod range cannot change, so one that now has another is made anew.
async fn nodes(api: &Api, survey: &Survey) -> Result<()> {
    let record = &survey.record;
    let clear = async |node: Object| {
        let name = &node.metadata.name;
        let wanted = record.member(name).ok().map(|member| member.node_object(record.spec())).transpose()?;
        if wanted.as_ref().is_some_and(|wanted| wanted.pod_ranges == node.spec.pod_ranges) {
            return Ok(());
        }
        drop_pods(api, "/api/v1/pods", &format!("spec.nodeName={name}")).await?;
        api.delete(&format!("{NODES}/{name}")).await
    };
    in_parallel(api.list(NODES, None).await?.into_iter().map(clear)).await?;
    let register = async |member: &skeg_render::Member| {
        node_object::register(api, &member.name, &member.node_object(record.spec())?).await
    };
    in_parallel(record.members.iter().map(register)).await.map(drop)
}

/// A cluster's first DNS pods carry the address that their node had.
async fn dns(api: &Api) -> Result<()> {
    drop_pods(api, "/api/v1/namespaces/kube-system/pods", "spec.serviceAccountName=coredns").await
}

/// With no grace, since no kubelet is going to confirm their end.
async fn drop_pods(api: &Api, collection: &str, fields: &str) -> Result<()> {
    let delete = async |Object { metadata: Metadata { namespace, name, .. }, .. }| {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0");
        let deleted = api.0.request_text(http::Request::delete(path).body(Vec::new())?).await;
        unless(404, deleted.map_err(Into::into)).with_context(|| format!("cannot delete pod `{namespace}/{name}`"))
    };
    in_parallel(api.list(collection, Some(fields)).await?.into_iter().map(delete)).await.map(drop)
}
