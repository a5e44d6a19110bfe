//! What backups and restores need of a hosted control plane.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_pki::Secret;
use skeg_plan::{Action, Health, HostedStep, Level};
use skeg_protocol::hosted::SETTINGS;
use skeg_protocol::{Connection, Service};
use skeg_render::hosted::pod_name;
use skeg_spec::{Component, Spec};

use super::View;
use crate::etcd::ask;
use crate::execute::Executor;
use crate::record::Record;
use crate::run::Run;
use crate::survey::Survey;
use crate::{BadInput, refuse, retry};

const ETCD_DEADLINE: Duration = Duration::from_secs(10);

/// The file for the pods, without whatever an editor added.
pub(crate) fn backup_credentials(spec: &Spec) -> Result<Option<(PathBuf, Secret)>> {
    let path = spec.control_plane.hosted.as_ref().and_then(|hosted| hosted.backup_credentials_file.as_ref());
    let read = |path: &PathBuf| {
        let text = skeg_spec::read_text(File::open(path)?)?.replace("\r\n", "\n");
        let (_, profile) = text.split_once("[default]").context("it has no `[default]` profile")?;
        let profile = profile.split("\n[").next().unwrap_or_default().to_lowercase();
        for key in ["aws_access_key_id", "aws_secret_access_key"] {
            ensure!(profile.contains(key), "its `[default]` profile has no `{key}`");
        }
        Ok((path.clone(), text.into()))
    };
    let unusable = |path: &PathBuf| BadInput(format!("`backupCredentialsFile`: cannot use {}", path.display()));
    path.map(|path| read(path).with_context(|| unusable(path))).transpose()
}

/// Of the API server, in the pod that this process runs in. It fails unless that pod's etcd member is up to date.
pub(crate) async fn level_in_this_pod(pod: &Connection) -> Result<Level> {
    let asking = ask::<Value>(pod, "cluster/member/list", json!({"linearizable": true}));
    let answer = tokio::time::timeout(ETCD_DEADLINE, asking).await.context("no answer").flatten();
    answer.context("no backup was taken: this pod's etcd member is not healthy")?;
    let service: Service =
        serde_json::from_slice(&std::fs::read(format!("{SETTINGS}/{}.json", Component::ApiServer))?)?;
    Ok(Level { version: service.version, emulates: service.emulates })
}

impl View {
    /// Whether etcd has a quorum, as far as anything shows. With none, no pod is Ready and none can be asked.
    pub(crate) fn has_quorum(&self) -> bool {
        let healthy = self.pods.iter().flatten().filter(|(_, health)| *health == Health::Healthy).count();
        healthy > self.pods.len() / 2 || self.direct.as_ref().is_some_and(|direct| direct.serves)
    }

    /// Refuses a name from which `restore --from-member` could take nothing.
    pub(crate) fn check_survivor(&self, record: &Record, name: &str) -> Result<()> {
        let Some((_, pod)) = record.pod_names().zip(&self.pods).find(|(pod, _)| pod == name) else {
            refuse!(
                "`{}` has no replica `{name}`; it has {}",
                record.name(),
                Vec::from_iter(record.pod_names()).join(", ")
            );
        };
        if !self.has_data || pod.as_ref().is_some_and(|(pod, _)| pod.has_lost_its_data()) {
            refuse!("`{name}` holds no etcd data");
        }
        Ok(())
    }
}

impl Run<'_> {
    /// A restore may go to another management cluster than the one that was lost.
    pub(crate) async fn rehome(&self, record: &mut Record) -> Result<()> {
        if record.spec().is_hosted() {
            let management = self.management.reach(record).await?;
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
            record.render_with(&view.skeg, survey.stage.control_plane, |tenant, build| tenant.idle_workload(build))?;
        self.entrust_hosted(survey).await?;
        view.management.define(&idle).await?;
        let replicas = 0..record.replicas();
        let replace = async |replica| {
            // An API server whose etcd has no quorum would take a minute to end.
            if view.pods[replica as usize].as_ref().is_some_and(|(pod, _)| pod.fingerprint() != idle.fingerprint) {
                view.management.kill_pod(replica).await?;
            }
            view.management.replace_pod(replica, &idle.fingerprint, None, timeout).await
        };
        try_join_all(replicas.clone().map(replace)).await?;
        let open = async |replica| {
            let (direct, name) = (view.direct()?, pod_name(replica));
            retry(timeout, Duration::from_millis(100), || direct.pod(Some(&name))).await
        };
        try_join_all(replicas.map(open)).await
    }
}
