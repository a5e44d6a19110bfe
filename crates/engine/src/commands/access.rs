//! Ways into a cluster: credentials, logs, a shell, images.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::future::join_all;
use serde_json::Value;
use skeg_pki::{Issuer, Profile, Usage};
use skeg_protocol::calls::{ImportImage, Logs};
use skeg_protocol::{Body, ProgramName};
use skeg_render::{ADMIN_GROUP, Member};
use skeg_spec::{Arch, Component};

use crate::machines::{Machines, Seen, Sight, key};
use crate::record::Record;
use crate::run::{Opening, Subject};
use crate::{BadInput, Engine, gather};

pub(super) const ADMIN_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn context_name(cluster: &str) -> String {
    format!("skeg-{cluster}")
}

pub(super) fn admin_kubeconfig(record: &Record, lifetime: Duration) -> Result<Value> {
    let (common_name, group) = ("skeg-admin".into(), Some(ADMIN_GROUP.into()));
    let profile =
        Profile { issuer: Issuer::Cluster, common_name, group, names: Vec::new(), usage: Usage::Client, lifetime };
    let trust = record.keys.trust(Issuer::Cluster);
    Ok(skeg_pki::embedded_kubeconfig(
        &context_name(record.name()),
        &record.endpoint()?,
        &trust,
        &record.keys.issue(&profile)?,
    ))
}

/// Puts the cluster's context into the user's kubeconfig, and returns its name and file. One that works is left.
pub(crate) async fn merge_kubeconfig(record: &Record) -> Result<(String, PathBuf)> {
    let (name, fresh) = (context_name(record.name()), admin_kubeconfig(record, ADMIN_LIFETIME)?);
    let still_works = |present: &Value| {
        let same = |pointer| present.pointer(pointer) == fresh.pointer(pointer);
        let certificate = present["users"][0]["user"]["client-certificate-data"]
            .as_str()
            .and_then(|data| skeg_pki::inspect(str::from_utf8(&BASE64_STANDARD.decode(data).ok()?).ok()?).ok());
        same("/clusters/0/cluster/server")
            && same("/clusters/0/cluster/certificate-authority-data")
            && certificate.is_some_and(|certificate| jiff::Timestamp::now().as_second() < certificate.aged(50))
    };
    let present = skeg_state::kubeconfig::current(&name).await?.filter(still_works);
    Ok((name, skeg_state::kubeconfig::merge(present.as_ref().unwrap_or(&fresh)).await?.path))
}

/// The named node, or else the first control plane, or else the first worker.
fn chosen<'a>(record: &'a Record, node: Option<&str>) -> Result<&'a Member> {
    node.map_or_else(
        || record.control_planes().chain(&record.members).next().context("the cluster has no node yet"),
        |node| record.member(node),
    )
}

impl Engine {
    pub async fn history(&self, name: &str) -> Result<Vec<skeg_state::Entry>> {
        let entries = if skeg_state::is_name(name) { self.store.history(name).await? } else { Vec::new() };
        if entries.is_empty() {
            self.record(name).await?;
        }
        Ok(entries)
    }

    pub async fn logs(
        &self,
        name: &str,
        node: Option<&str>,
        component: Component,
        lines: u32,
        follow: bool,
    ) -> Result<Body> {
        let record = self.record(name).await?;
        if let Some(log) = self.hosted_log(&record, node, component, lines, follow).await? {
            return Ok(log);
        }
        let (member, machines) = (chosen(&record, node)?, Machines::new(self, &record, None).await?);
        if !skeg_render::components(record.spec(), member.role).any(|runs| runs == component) {
            crate::refuse!("`{}` does not run {component}", member.name);
        }
        let connection = machines.connect(&record.machine(member)).await?;
        let ((), body) = connection.download(Logs { component, lines, follow }).await?;
        // The provider may own the process that carries the connection.
        Ok(Box::pin(tokio_util::io::InspectReader::new(body, move |_| _ = &machines)))
    }

    pub async fn shell(&self, name: &str, node: Option<&str>, arguments: &[String]) -> Result<std::process::Command> {
        let record = self.record(name).await?;
        Machines::new(self, &record, None)
            .await?
            .provider
            .shell(&record.machine(chosen(&record, node)?), arguments)
            .await
    }

    /// The cached `kubectl` of the cluster's version, aimed at the cluster.
    pub async fn kubectl(&self, name: &str) -> Result<std::process::Command> {
        let mut record = self.record(name).await?;
        let version = record.version;
        self.pin(&mut record, version, Arch::NATIVE, crate::releases::Fetch::Yes).await?;
        let cached = self
            .artifacts
            .program(&record.origin(), record.release(version, Arch::NATIVE)?, ProgramName::Kubectl)
            .await?;
        let (context, file) = merge_kubeconfig(&record).await?;
        if skeg_state::kubeconfig::current(&context).await?.is_none() {
            crate::refuse!("kubectl needs a context, which {} cannot keep; set KUBECONFIG to a file", file.display());
        }
        let mut command = std::process::Command::new(cached.folder.join("bin/kubectl"));
        command.arg(format!("--context={context}"));
        Ok(command)
    }

    /// Puts the images of an archive on every node, and returns their names.
    pub async fn load_image(&self, name: &str, archive: &Path) -> Result<Vec<String>> {
        let digest = self
            .artifacts
            .file_digest(archive)
            .await
            .with_context(|| BadInput(format!("cannot read {}", archive.display())))?;
        let (run, Opening { record, sights }) = self.look(Subject::Name(name)).await?;
        // Until its handover, an adopted node's containerd is not among skeg's services.
        let runs_containerd = |seen: &Seen| {
            let state = seen.observation.services.get(&Component::Containerd);
            state.map_or(record.adoption.is_some(), |state| state.started.is_some())
        };
        let load = async |member: &Member| {
            let machine = record.machine(member);
            match &sights[&key(&machine)] {
                Sight::Up(seen) if runs_containerd(seen) => {}
                Sight::Unusable(why) => bail!(why.clone()),
                _ => bail!("its containerd is not running; see `skeg doctor {name}`"),
            }
            let file = tokio::fs::File::open(archive).await?;
            run.machines.connect(&machine).await?.upload(ImportImage { digest: digest.clone() }, file).await
        };
        let loads = record.members.iter().map(|member| self.step(Some(&member.name), "load the images", load(member)));
        Ok(gather(join_all(loads).await)?.pop().unwrap_or_default())
    }
}
