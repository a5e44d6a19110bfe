//! Keeps a node's pods in their Services while its kubelet is replaced.
//!
//! A kubelet that starts reports every container as not ready until it has probed it, which can take a probe's whole
//! period. For that time an admission policy refuses such a report, unless a container has really ended.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use skeg_kube::{items, object_path, refusal};
use skeg_render::Member;

use crate::execute::Executor;
use crate::node_object::NODES;
use crate::retry;

const GROUP: &str = "admissionregistration.k8s.io/v1";
const LABEL: &str = "skeg.dev/handover";
/// A status with this message is always refused, which shows that the policy is in effect.
const TRIAL: &str = "skeg-handover";
const PAUSE: Duration = Duration::from_millis(100);
/// For a kubelet to get from answering to probing.
const STARTING: Duration = Duration::from_secs(20);

/// One container's readiness probe.
struct Probe {
    pod: String,
    uid: String,
    container: String,
    period: u64,
    successes: u64,
}

fn probes(pod: &Value) -> Vec<Probe> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let is_ready = items(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
    let is_static = metadata["annotations"]["kubernetes.io/config.mirror"].is_string();
    let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
    let probed = containers.filter(|container| container["readinessProbe"].is_object());
    let probe = |container: &Value| Probe {
        pod: format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"])),
        uid: text(&metadata["uid"]),
        container: text(&container["name"]),
        period: container["readinessProbe"]["periodSeconds"].as_u64().unwrap_or(10),
        successes: container["readinessProbe"]["successThreshold"].as_u64().unwrap_or(1),
    };
    probed.filter(|_| is_ready && !is_static && metadata["deletionTimestamp"].is_null()).map(probe).collect()
}

impl Probe {
    /// Whether the kubelet, whose counters these are, has a verdict of its own.
    fn has_run(&self, metrics: &str) -> bool {
        let labels = [("container", &*self.container), ("pod_uid", &self.uid), ("probe_type", "Readiness")];
        let labels = labels.map(|(name, value)| format!("{name}=\"{value}\""));
        let mut counters = metrics
            .lines()
            .filter(|line| line.starts_with("prober_probe_total{") && labels.iter().all(|label| line.contains(label)));
        counters.any(|line| {
            let needed = if line.contains("result=\"successful\"") { self.successes } else { 1 };
            line.rsplit(' ').next().and_then(|count| count.parse().ok()).is_some_and(|count: u64| count >= needed)
        })
    }
}

/// The policy and its binding.
fn hold(node: &str) -> [Value; 2] {
    let name = format!("skeg-handover-{node}");
    let metadata = json!({"name": name, "labels": {LABEL: "true"}});
    let ready = |pod| format!("{pod}.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')");
    let same_containers = "object.status.containerStatuses.all(c, has(c.state.running) && \
        oldObject.status.containerStatuses.exists(o, o.containerID == c.containerID))";
    let (was_ready, is_ready) = (ready("oldObject"), ready("object"));
    let keeps_readiness =
        format!("!{was_ready} || {is_ready} || has(object.metadata.deletionTimestamp) || !{same_containers}");
    let message = "skeg keeps this node's pods ready until its new kubelet has probed them";
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]});
    let policy = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "node", "expression": format!("object.spec.nodeName == {}", json!(node))}],
        "validations": [
            {"expression": keeps_readiness, "message": message},
            {"expression": format!("!has(object.status.message) || object.status.message != '{TRIAL}'")},
        ],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| json!({"apiVersion": GROUP, "kind": kind, "metadata": metadata, "spec": spec}))
}

impl Executor<'_> {
    pub(super) async fn holding_readiness(
        &self,
        member: &Member,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let pods: Vec<Value> = self.api.list("/api/v1/pods", Some(&format!("spec.nodeName={}", member.name))).await?;
        let probes: Vec<_> = pods.iter().flat_map(probes).collect();
        let Some(first) = probes.first() else { return work.await };
        let objects = hold(&member.name);
        let held = async {
            try_join_all(objects.iter().map(|object| self.api.apply(object))).await?;
            self.await_hold(&first.pod).await?;
            let outcome = work.await;
            // After a failure, kubeadm's kubelet has been started again.
            self.await_probes(member, &probes).await;
            outcome
        };
        let outcome = held.await;
        for object in &objects {
            self.api.delete(&object_path(object)?).await?;
        }
        outcome
    }

    pub(super) async fn lift_all_holds(&self) -> Result<()> {
        for kind in ["validatingadmissionpolicybindings", "validatingadmissionpolicies"] {
            self.api.delete(&format!("/apis/{GROUP}/{kind}?labelSelector={LABEL}")).await?;
        }
        Ok(())
    }

    /// Each API server takes up to a second to learn of a policy.
    async fn await_hold(&self, pod: &str) -> Result<()> {
        let (path, patch) = (format!("{pod}/status?dryRun=All"), json!({"status": {"message": TRIAL}}));
        let control_plane = &self.survey.control_plane;
        let refuses = async |node: skeg_providers::Machine| {
            let api = control_plane.api_of(node.clone());
            let attempt = || async {
                match api.send(Method::PATCH, &path, "application/merge-patch+json", &patch).await {
                    Err(error) if refusal(&error).is_some() => Ok(()),
                    Err(error) => Err(error),
                    Ok(_) => anyhow::bail!("the API server of `{}` applies no ValidatingAdmissionPolicy", node.name),
                }
            };
            retry(self.timeout(), PAUSE, attempt).await
        };
        try_join_all(control_plane.serving().into_iter().map(refuses)).await.map(drop)
    }

    /// A pod that has gone meanwhile is never probed, so this ends after the longest time that a probe can need.
    async fn await_probes(&self, member: &Member, probes: &[Probe]) {
        let longest = probes.iter().map(|probe| probe.period * probe.successes).max().unwrap_or_default();
        let path = format!("{NODES}/{}/proxy/metrics/probes", member.name);
        let have_run = || async {
            let metrics = self.api.text(&path).await?;
            ensure!(probes.iter().all(|probe| probe.has_run(&metrics)), "a probe is still to come");
            Ok(())
        };
        _ = retry(STARTING + Duration::from_secs(longest), PAUSE, have_run).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_has_run_once_it_has_failed_or_succeeded_often_enough() {
        let pod = json!({
            "metadata": {"name": "web", "namespace": "shop", "uid": "1"},
            "spec": {"containers": [{"name": "plain"}, {"name": "web", "readinessProbe": {"successThreshold": 2}}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let [probe] = &probes(&pod)[..] else { panic!("one container has a probe") };
        let has_run = |uid, kind, result, count| {
            let labels = format!(r#"container="web",pod_uid="{uid}",probe_type="{kind}",result="{result}""#);
            probe.has_run(&format!("prober_probe_total{{{labels}}} {count}\n"))
        };
        assert!(has_run(1, "Readiness", "successful", 2) && has_run(1, "Readiness", "failed", 1));
        assert!(!has_run(1, "Readiness", "successful", 1) && !has_run(1, "Liveness", "successful", 2));
        assert!(!has_run(12, "Readiness", "successful", 2));
    }
}
