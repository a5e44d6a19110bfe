//! What would stop a roll halfway, and what a drain would end for good.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;
use skeg_kube::Api;
use skeg_plan::{Action, Blocker, Change, HostedStep};
use skeg_spec::Component;

use super::Survey;
use crate::node_object::Metadata;
use crate::{Options, Proposal};

#[derive(Deserialize)]
pub(crate) struct Pod {
    pub metadata: Metadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    volumes: Vec<Value>,
}

impl Pod {
    pub fn label(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    fn controller(&self) -> Option<&Value> {
        self.metadata.owner_references.iter().find(|owner| owner["controller"] == true)
    }
}

/// The pods that a drain of `node` evicts: all that run there, but for those that belong to the node itself.
pub(crate) async fn evictable_pods(api: &Api, node: &str) -> Result<Vec<Pod>> {
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let mut pods: Vec<Pod> = api.list("/api/v1/pods", Some(&fields)).await?;
    pods.retain(|pod| !pod.controller().is_some_and(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node"));
    Ok(pods)
}

/// Adds notes to `proposal`, and returns what forbids its roll.
pub(super) async fn examine(survey: &Survey, options: &Options, proposal: &mut Proposal) -> Result<Vec<Blocker>> {
    let (steps, api) = (&proposal.plan.steps, survey.control_plane.api());
    let mut blockers = Vec::new();
    let api_move = steps.iter().find_map(|step| match step.action {
        Action::Converge { component: Component::ApiServer, level, change: Change::From(old) } => Some((old, level)),
        Action::Hosted(HostedStep::Converge { level, change: Change::From(old), .. }) => Some((old, level)),
        _ => None,
    });
    if let Some((old, new)) = api_move {
        if new.minor() > old.minor() {
            proposal.notes.push(format!(
                "once an API server runs 1.{}, only a backup leads back to 1.{}",
                new.minor(),
                old.minor()
            ));
        }
        let has_begun = survey.record.roll_open;
        if survey.record.version.minor > old.minor() && !has_begun && !options.ignore_removed_apis {
            blockers.extend(removed_apis(survey).await?);
        }
    }

    let drained: Vec<_> =
        steps.iter().filter(|step| step.action == Action::Drain).filter_map(|step| step.node.as_deref()).collect();
    let pods = try_join_all(drained.iter().map(|node| evictable_pods(&api, node))).await?;
    let budgets =
        if drained.is_empty() || options.ignore_budgets { Vec::new() } else { unyielding_budgets(&api).await? };
    for (node, pod) in drained.iter().zip(&pods).flat_map(|(node, pods)| pods.iter().map(move |pod| (node, pod))) {
        if pod.controller().is_none() {
            proposal
                .notes
                .push(format!("the drain of `{node}` ends pod `{}`, which nothing will recreate", pod.label()));
        } else if pod.spec.volumes.iter().any(|volume| volume["emptyDir"].is_object()) {
            proposal.notes.push(format!("the drain of `{node}` ends pod `{}` and its emptyDir data", pod.label()));
        }
        let covers = |(budget, selector): &&(Metadata, Selector)| {
            budget.namespace == pod.metadata.namespace && selector.matches(&pod.metadata.labels)
        };
        if let Some((budget, _)) = budgets.iter().find(covers).filter(|_| survey.roster.staying.contains(*node)) {
            blockers.push(Blocker::Budget {
                node: node.to_string(),
                pod: pod.label(),
                budget: format!("{}/{}", budget.namespace, budget.name),
            });
        }
    }
    Ok(blockers)
}

/// The budgets that allow no eviction even when every pod is healthy, so that waiting cannot help.
async fn unyielding_budgets(api: &Api) -> Result<Vec<(Metadata, Selector)>> {
    let budgets: Vec<Value> = api.list("/apis/policy/v1/poddisruptionbudgets", None).await?;
    let count = |budget: &Value, field: &str| budget["status"][field].as_i64().unwrap_or_default();
    let unyielding = budgets.iter().filter(|budget| {
        budget["spec"]["selector"].is_object()
            && (1..=count(budget, "desiredHealthy")).contains(&count(budget, "expectedPods"))
    });
    let parse = |budget: &Value| {
        let selector =
            k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector::deserialize(&budget["spec"]["selector"])?;
        Ok((Metadata::deserialize(&budget["metadata"])?, selector.try_into()?))
    };
    unyielding.map(parse).collect()
}

/// Each API server counts the deprecated APIs that it has been asked for since it started.
async fn removed_apis(survey: &Survey) -> Result<Vec<Blocker>> {
    let of_nodes = survey.control_plane.serving().into_iter().map(|node| survey.control_plane.api_of(node));
    let apis = match &survey.control_plane.hosted {
        Some(hosted) => hosted.api_servers(&survey.record).await?,
        None => of_nodes.collect(),
    };
    let metrics = try_join_all(apis.iter().map(|api| api.text("/metrics"))).await?;
    let used: BTreeSet<_> = metrics.iter().flat_map(|text| text.lines()).filter_map(requested_deprecated_api).collect();
    let removed = used.into_iter().filter(|(_, removed_in)| *removed_in <= survey.record.version.minor);
    Ok(removed.map(|(api, removed_in)| Blocker::RemovedApi { api, removed_in }).collect())
}

fn requested_deprecated_api(metric: &str) -> Option<(String, u32)> {
    let (labels, _) = metric.strip_prefix("apiserver_requested_deprecated_apis{")?.split_once('}')?;
    let label =
        |name| labels.split(',').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.trim_matches('"')));
    let api = format!("{}/{} {}", label("group")?, label("version")?, label("resource")?);
    Some((api, label("removed_release")?.strip_prefix("1.")?.parse().ok()?))
}
