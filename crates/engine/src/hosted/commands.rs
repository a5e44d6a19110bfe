//! The hosted part of `stop`, `delete`, `status`, `certs`, `logs` and `render`.

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use serde_json::Value;
use skeg_kube::poll;
use skeg_plan::{Health, Level};
use skeg_protocol::Body;
use skeg_protocol::certificates::{Held, ListCertificates};
use skeg_render::hosted::{COMPONENTS, pod_name};
use skeg_spec::{CONTROL_PLANE_POOL, Cluster, Component, Role};

use super::management::{Management, items};
use super::pods::{Pod, container_health};
use super::{Direct, View, reach};
use crate::record::Record;
use crate::releases::Fetch;
use crate::run::Run;
use crate::{ComponentStatus, Engine, NodeStatus, refuse};

impl Run<'_> {
    /// Scales the pods to zero. Their volumes and the published address stay.
    pub(crate) async fn stop_hosted(&self, record: &Record) -> Result<()> {
        if !record.spec().is_hosted() {
            return Ok(());
        }
        let stopping = async {
            let management = self.management(record).await?;
            if !management.has_namespace(record).await? {
                return Ok(());
            }
            management.scale(0).await?;
            let left = || async {
                let pods = management.pods(record.replicas()).await?;
                Ok(pods.into_iter().flatten().next().map(|pod| format!("pod `{}` has not ended", pod.metadata.name)))
            };
            poll(self.engine.options.timeout, left).await
        };
        self.engine.step(None, "stop the control plane", stopping).await
    }

    /// Only a namespace that was made for this cluster is deleted.
    pub(crate) async fn delete_hosted(&self, record: &Record, force: bool) -> Result<()> {
        if !record.spec().is_hosted() {
            return Ok(());
        }
        let management = match self.management(record).await {
            Err(error) if force => {
                let namespace = record.cluster.hosted_namespace();
                self.engine.notice(format!("the namespace `{namespace}` was not deleted: {error:#}"));
                return Ok(());
            }
            Err(error) => return Err(error.context("try again, or pass --force to give the control plane up")),
            Ok(management) => management,
        };
        let left = || async {
            let Some(namespace) = management.own_namespace(record).await? else { return Ok(None) };
            if namespace["metadata"]["deletionTimestamp"].is_null() {
                // The namespace's controller first looks after five seconds. If it then finds a pod or a claim, it
                // looks again only after half their grace.
                management.api.delete(&management.namespace_path()).await?;
                management.api.delete(&management.stateful_set_path()).await?;
                let clear = async |replica| {
                    management.kill_pod(replica).await?;
                    management.api.delete(&management.claim_path(replica)).await
                };
                try_join_all((0..record.replicas()).map(clear)).await?;
            }
            let held = items(&namespace["status"]["conditions"]).filter(|condition| condition["status"] == "True");
            let why: Vec<_> = held.filter_map(|condition| condition["message"].as_str()).collect();
            Ok(Some(format!("the namespace `{}` is still there. {}", management.namespace, why.join(" "))))
        };
        self.engine.step(None, "delete the control plane", poll(self.engine.options.timeout, left)).await
    }

    /// Each pod's name, and its certificates.
    pub(crate) async fn hosted_certificates(&self, record: &Record) -> Result<Vec<(String, Result<Vec<Held>>)>> {
        if record.published.is_none() {
            return Ok(Vec::new());
        }
        let direct = Direct::open(record, &record.endpoint()?, false).await?;
        let list = async |pod: String| {
            let held = async { direct.pod(Some(&pod)).await?.1.call(ListCertificates).await }.await;
            (pod, held)
        };
        Ok(join_all(record.pod_names().map(list)).await)
    }
}

impl View {
    pub(crate) fn statuses(&self) -> impl Iterator<Item = NodeStatus> {
        (0..).zip(&self.pods).map(|(replica, seen)| {
            let pod = seen.as_ref().map(|(pod, _)| pod);
            let (state, problem) = match seen {
                None if self.is_stopped() => ("stopped", None),
                None => ("absent", None),
                Some((_, Health::Healthy)) => ("ready", None),
                Some((pod, _)) => ("not ready", pod.trouble()),
            };
            let addresses = pod.into_iter().flat_map(|pod| items(&pod.status["podIPs"]));
            NodeStatus {
                name: pod_name(replica),
                role: Role::ControlPlane,
                pool: CONTROL_PLANE_POOL.into(),
                addresses: addresses.filter_map(|address| address["ip"].as_str()?.parse().ok()).collect(),
                state,
                problem,
                cordoned: false,
                reboot_wanted: false,
                components: pod.map(|pod| self.components(pod, state == "ready")).unwrap_or_default(),
            }
        })
    }

    fn components(&self, pod: &Pod, is_healthy: bool) -> Vec<ComponentStatus> {
        let status = |container: &Value| {
            let name: Component = container["name"].as_str()?.parse().ok()?;
            let level = match name {
                Component::Agent => Level::of(self.skeg.program.version),
                Component::Etcd => Level::of(pod.etcd_version()?),
                _ => pod.level()?,
            };
            let health = if is_healthy { Health::Healthy } else { container_health(container) };
            Some(ComponentStatus { name, level, health, restarts: container["restartCount"].as_u64()? as u32 })
        };
        pod.containers().filter_map(status).collect()
    }
}

impl Engine {
    /// `None` if it is a worker's log that is asked for.
    pub(crate) async fn hosted_log(
        &self,
        record: &Record,
        node: Option<&str>,
        component: Component,
        lines: u32,
        follow: bool,
    ) -> Result<Option<Body>> {
        let mut pods = record.pod_names();
        let runs_there = COMPONENTS.contains(&component);
        let Some(pod) = pods.find(|pod| node.map_or(runs_there, |node| node == pod)) else { return Ok(None) };
        if !runs_there {
            refuse!("`{pod}` does not run {component}");
        }
        let management = Management::open(record).await?;
        ensure!(management.has_namespace(record).await?, "the control plane does not exist");
        let path = management.path(&format!("pods/{pod}"));
        reach::log(&management.api, &path, component.name(), lines, follow).await.map(Some)
    }

    /// The objects that `apply` would keep in the management cluster. Nothing is asked of any cluster.
    pub async fn render(&self, cluster: &Cluster, with_secrets: bool) -> Result<Vec<Value>> {
        let Some(hosted) = &cluster.spec.control_plane.hosted else {
            refuse!("`{}` has no hosted control plane, so there are no objects to print", cluster.metadata.name);
        };
        let mut record = self.intended(cluster).await?;
        let version = record.version;
        self.pin(&mut record, version, hosted.arch(), Fetch::Yes).await?;
        record.api_names.extend(hosted.publish.address.clone());
        let skeg = self.hosted_skeg(&record).await?;
        let workload = record.workload(&skeg, Level::of(version))?;
        let mut objects = vec![record.tenant()?.namespace_object()];
        objects.extend(record.surroundings()?);
        objects.extend(with_secrets.then_some(workload.secret).into_iter().chain([workload.stateful_set]));
        Ok(objects)
    }
}
