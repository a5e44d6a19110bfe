//! Success means a cluster that works, not steps that ran.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use skeg_kube::Api;
use skeg_protocol::calls::{Logs, Resolve};
use skeg_protocol::{Connection, Observation};
use skeg_render::Member;
use skeg_spec::{Component, Plugin, Spec};
use tokio::io::AsyncReadExt;

use crate::gather;
use crate::machines::observe;
use crate::node_object::{NODES, Node};
use crate::run::Run;
use crate::survey::Survey;

/// How long a service that has crashed must then stay up, in milliseconds.
const PROBATION: i64 = 10_000;

/// Every node is Ready and resolves a Service, and no component has died meanwhile.
pub(crate) async fn verify(run: &Run<'_>, survey: &Survey) -> Result<()> {
    let (spec, timeout, api) = (survey.record.spec(), run.engine.options.timeout, survey.control_plane.api());
    let plugin = spec.network.plugin;
    let check = async |member: &Member, before: &Observation| {
        let connection = run.machines.connect(&survey.record.machine(member)).await?;
        let name = Some(member.name.as_str());
        if survey.view.node(&member.name).is_none_or(|node| reports(node, before, plugin).is_err()) {
            run.engine
                .step(name, "wait until Ready", await_ready(&api, &member.name, &connection, plugin, timeout))
                .await?;
        }
        if let Some(call) = dns_question(spec, timeout)
            && let Err(error) = connection.call(call).await
        {
            bail!("{}: the cluster's DNS does not answer: {error:#}\n{}", member.name, dns_pods(&api).await);
        }
        if spec.is_hosted() {
            crate::hosted::check_tunnel(&api, &member.name, timeout).await?;
        }
        stayed_up(member, &connection, before).await
    };
    // A control plane that cannot join yet runs no kubelet, and the plan has said why.
    let nodes = survey.working().filter(|(_, seen)| seen.observation.services.contains_key(&Component::Kubelet));
    gather(join_all(nodes.map(|(member, seen)| check(member, &seen.observation))).await).map(drop)
}

/// `None` for a cluster that is meant to have no DNS.
pub(crate) fn dns_question(spec: &Spec, deadline: Duration) -> Option<Resolve> {
    let name = format!("kubernetes.default.svc.{}", spec.network.dns_domain);
    let has_dns = spec.components.coredns.replicas != Some(0) && spec.network.plugin != Plugin::None;
    has_dns.then(|| Resolve { server: spec.network.dns_address(), name, deadline })
}

/// A Node can say Ready from before its host rebooted or its kubelet changed.
fn reports(node: &Node, host: &Observation, plugin: Plugin) -> Result<(), String> {
    let kubelet = host.services.get(&Component::Kubelet).map(|state| state.version);
    node.readiness_with(plugin)?;
    let is_fresh = node.status.node_info.boot_id == host.facts.boot_id && node.kubelet_version() == kubelet;
    let said = &node.status.node_info.kubelet_version;
    is_fresh.then_some(()).ok_or_else(|| format!("its kubelet has not reported since it started; the Node says {said}"))
}

pub(crate) async fn await_ready(
    api: &Api,
    name: &str,
    connection: &Connection,
    plugin: Plugin,
    timeout: Duration,
) -> Result<()> {
    let host = observe(connection).await?;
    match api.wait(NODES, name, timeout, |node| reports(node, &host, plugin)).await {
        Err(error) => Err(anyhow!("{error:#}\n{}", log_tail(connection, Component::Kubelet).await)),
        ready => ready,
    }
}

/// One death may be a lost election on a busy host. A second of the same service within the probation is a crash loop.
async fn stayed_up(member: &Member, connection: &Connection, before: &Observation) -> Result<()> {
    let (mut seen, mut have_died) = (before.clone(), BTreeSet::new());
    loop {
        let crashed = seen.services.values().filter(|state| state.restarts > 0 || state.started.is_none());
        let latest = crashed.map(|state| state.started.unwrap_or(seen.facts.clock)).max();
        let probation = latest.map_or(0, |started| started + PROBATION - seen.facts.clock);
        tokio::time::sleep(Duration::from_millis(probation.clamp(0, PROBATION) as u64)).await;
        let now = observe(connection).await?;
        let died = now.services.iter().filter(|(component, state)| {
            // One that was down had a restart still to come.
            let known =
                seen.services.get(component).map(|before| before.restarts + u32::from(before.started.is_none()));
            state.started.is_none() || known.is_some_and(|known| state.restarts > known)
        });
        let died: Vec<_> = died.map(|(&component, _)| component).collect();
        if died.is_empty() {
            return Ok(());
        }
        if let Some(component) = died.into_iter().find(|&component| !have_died.insert(component)) {
            bail!("{}: {component} does not stay up\n{}", member.name, log_tail(connection, component).await);
        }
        seen = now;
    }
}

async fn log_tail(connection: &Connection, component: Component) -> String {
    format!("the last lines of {component}:\n{}", last_lines(connection, component, 15).await)
}

/// As much of the log as can be had.
pub(crate) async fn last_lines(connection: &Connection, component: Component, lines: u32) -> String {
    let mut log = Vec::new();
    if let Ok(((), mut body)) = connection.download(Logs { component, lines, follow: false }).await {
        _ = body.read_to_end(&mut log).await;
    }
    String::from_utf8_lossy(&log).into_owned()
}

/// The state and last words of each CoreDNS pod.
async fn dns_pods(api: &Api) -> String {
    let path = "/api/v1/namespaces/kube-system/pods";
    let pods: Vec<serde_json::Value> =
        api.list(path, Some("spec.serviceAccountName=coredns")).await.unwrap_or_default();
    let mut text = String::new();
    for pod in pods {
        let (name, status) = (pod["metadata"]["name"].as_str().unwrap_or_default(), &pod["status"]);
        let state = status.pointer("/containerStatuses/0/state").unwrap_or(&status["conditions"]);
        let log = api.text(&format!("{path}/{name}/log?tailLines=10")).await.unwrap_or_default();
        text += &format!("pod `{name}`: {state}\n{log}");
        // Why a pod cannot be created is only in its events.
        let warnings = format!("type=Warning,involvedObject.name={name}");
        let warnings: Vec<serde_json::Value> =
            api.list("/api/v1/namespaces/kube-system/events", Some(&warnings)).await.unwrap_or_default();
        text.extend(warnings.last().and_then(|event| event["message"].as_str()).map(|message| format!("{message}\n")));
    }
    text
}
