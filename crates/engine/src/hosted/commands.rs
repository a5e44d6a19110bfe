//! The hosted part of `stop`, `delete`, `status`, `logs`, `render` and `restore`.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};
use skeg_kube::{poll, unless};
use skeg_plan::{Action, Health, HostedStep, Level};
use skeg_protocol::certificates::{Held, ListCertificates};
use skeg_protocol::{Body, Connection};
use skeg_render::hosted::{COMPONENTS, pod_name};
use skeg_spec::{CONTROL_PLANE_POOL, Cluster, Component, Role};

use super::management::{Management, items};
use super::pods::{Pod, container_health};
use super::{Direct, View, reach};
use crate::execute::Executor;
use crate::record::Record;
use crate::releases::Fetch;
use crate::run::Run;
use crate::survey::Survey;
use crate::{ComponentStatus, Engine, NodeStatus, refuse, retry};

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
            let none = json!({"spec": {"replicas": 0}});
            unless(404, management.api.merge(&management.stateful_set_path(), &none).await)?;
            let left = || async {
                let pods = management.pods(record.spec().hosted_replicas()).await?;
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
                // The namespace's controller would wait five seconds before it began with the pods.
                management.api.delete(&management.stateful_set_path()).await?;
                management.api.delete(&management.namespace_path()).await?;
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
        Ok(join_all((0..record.spec().hosted_replicas()).map(pod_name).map(list)).await)
    }

    /// A restore may go to another management cluster than the one that was lost.
    pub(crate) async fn rehome(&self, record: &mut Record) -> Result<()> {
        if record.spec().is_hosted() {
            let management = self.management.get_or_try_init(|| Management::open(record)).await?;
            if record.published.take_if(|published| published.management != management.identity).is_some() {
                self.engine.notice("this is another management cluster; the control plane on the former is left there");
            }
        }
        Ok(())
    }

    /// Has the address and the image there, which disturbs nothing. Returns whether to look again.
    pub(crate) async fn prepare_hosted(&self, survey: &Survey) -> Result<bool> {
        let Some(view) = &survey.hosted else { return Ok(false) };
        let image = HostedStep::DeliverImage { level: survey.stage.control_plane };
        for step in (!view.is_published).then_some(HostedStep::Publish).into_iter().chain([image]) {
            Executor::new(self, survey).perform_on_cluster(Action::Hosted(step)).await?;
        }
        Ok(!view.is_published)
    }

    /// Stops every component, and answers a connection to each volume, with its member's name.
    pub(crate) async fn open_hosted_volumes(&self, survey: &Survey) -> Result<Vec<(String, Connection)>> {
        let (record, view, timeout) = (&survey.record, survey.hosted()?, self.engine.options.timeout);
        let idle =
            record.workload(&view.skeg, survey.stage.control_plane, |tenant, build| tenant.idle_workload(build))?;
        view.management.define(&idle).await?;
        let replicas = 0..record.spec().hosted_replicas();
        let replace = |replica| view.management.replace_pod(replica, &idle.fingerprint, None, timeout);
        try_join_all(replicas.clone().map(replace)).await?;
        let open = async |replica| {
            let (direct, name) = (view.direct()?, pod_name(replica));
            retry(timeout, Duration::from_millis(100), || direct.pod(Some(&name))).await
        };
        try_join_all(replicas.map(open)).await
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
                // The folder of a program is `NAME-VERSION-DIGEST`.
                Component::Etcd => {
                    Level::of(pod.spec["containers"][0]["args"][0].as_str()?.split('-').nth(1)?.parse().ok()?)
                }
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
        let mut pods = (0..record.spec().hosted_replicas()).map(pod_name);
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
        let workload = record.workload(&skeg, Level::of(version), |tenant, build| tenant.workload(build))?;
        let mut objects = vec![record.tenant()?.namespace_object()];
        objects.extend(record.surroundings()?);
        objects.extend(with_secrets.then_some(workload.secret).into_iter().chain([workload.stateful_set]));
        Ok(objects)
    }
}
