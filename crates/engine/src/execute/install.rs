//! Puts programs, images and services on a node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use skeg_artifacts::Origin;
use skeg_plan::{Change, Level};
use skeg_protocol::ProgramName;
use skeg_protocol::calls::{self, Converge, Download, ImportImage, Start, Wait};
use skeg_render::{Member, Target};
use skeg_spec::{Component, Source};

use super::{Executor, release_leases};
use crate::machines::{Seen, observe};
use crate::survey::Archive;

/// A setting that kills its component often does so only just after it first answers.
const NEW_SETTINGS_HOLD: Duration = Duration::from_secs(1);

impl Executor<'_> {
    fn seen(&self, member: &Member) -> Result<&Seen> {
        self.survey.seen(&member.name).context("it has not been observed")
    }

    fn origin(&self, source: Source) -> Origin {
        Origin { source, ..self.survey.record.origin() }
    }

    pub(super) async fn power_on(&self, member: &Member) -> Result<()> {
        let (record, provider) = (&self.survey.record, &self.run.machines.provider);
        if provider.as_made().is_some() {
            return self.run.start_made(record, member).await;
        }
        let release = record.release(self.survey.stage.nodes, skeg_spec::Arch::NATIVE)?;
        if release.programs.contains_key(&ProgramName::Nft) {
            provider.offer_nft(
                self.run.engine.artifacts.program(&self.origin(release.source), release, ProgramName::Nft).await?,
            );
        }
        provider.start(&record.machine(member)).await
    }

    pub(super) async fn stage(&self, member: &Member, component: Component) -> Result<()> {
        let target = self.survey.target(member, self.seen(member)?, self.survey.stage_of(member).level(component))?;
        self.send_programs(target, component).await
    }

    async fn send_programs(&self, target: Target<'_>, component: Component) -> Result<()> {
        let (seen, connection) = (self.seen(target.member)?, self.connect(target.member).await?);
        let (provider, spec) = (&self.run.machines.provider, self.survey.record.spec());
        let origin = self.origin(target.release.source);
        for program in target
            .programs(component)
            .into_iter()
            .filter(|program| !seen.observation.programs.contains(&program.folder()))
        {
            if program.name == ProgramName::Skeg {
                provider.stage(&connection, &seen.skeg).await?;
            } else if spec.artifacts.download_on_hosts && origin.source == Source::Upstream {
                connection
                    .call(Download {
                        program: program.clone(),
                        mirror: origin.mirror.clone(),
                        proxy: spec.proxy.clone(),
                    })
                    .await?;
            } else {
                let cached = self.run.engine.artifacts.program(&origin, target.release, program.name).await;
                let hint = |error: anyhow::Error| match error.is::<skeg_artifacts::Unobtainable>() {
                    true => error.context("pass --repin to move the cluster to the builds that the source has now"),
                    false => error,
                };
                provider.stage(&connection, &cached.map_err(hint)?).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn load_images(&self, member: &Member) -> Result<()> {
        let connection = self.connect(member).await?;
        let load = async |archive: Archive<'_>| {
            let (path, digest) = match archive {
                Archive::Own(release, image) => (
                    self.run.engine.artifacts.image(&self.origin(release.source), release, image).await?,
                    &*image.digest,
                ),
                Archive::Users { path, digest } => (path.to_owned(), digest),
                Archive::Bundled(bundle, digest) => {
                    (self.run.engine.artifacts.bundled(bundle, digest).await?.path, digest)
                }
            };
            let imported = async {
                connection.upload(ImportImage { digest: digest.into() }, tokio::fs::File::open(&path).await?).await
            };
            imported.await.with_context(|| path.display().to_string())
        };
        try_join_all(self.survey.missing_images(member, self.seen(member)?)?.into_values().map(load)).await.map(drop)
    }

    pub(super) async fn start_etcd(
        &self,
        member: &Member,
        level: Level,
        first_start: BTreeMap<String, String>,
    ) -> Result<()> {
        self.converge(member, Component::Etcd, level, Change::Install, first_start).await
    }

    pub(super) async fn converge(
        &self,
        member: &Member,
        component: Component,
        level: Level,
        change: Change,
        first_start: BTreeMap<String, String>,
    ) -> Result<()> {
        let call = self.converge_call(member, component, level, change, first_start).await?;
        self.connect(member).await?.call(call).await?;
        self.started(member, component, change != Change::Install).await
    }

    /// Does all that comes before the call.
    pub(super) async fn converge_call(
        &self,
        member: &Member,
        component: Component,
        level: Level,
        change: Change,
        first_start: BTreeMap<String, String>,
    ) -> Result<Converge> {
        let (record, seen) = (&self.survey.record, self.seen(member)?);
        let target = self.survey.target_at(member, seen, component, level)?;
        // Only this round's own release has steps that copy it.
        if target.release.kubernetes != self.survey.stage_of(member).level(component).version {
            self.send_programs(target, component).await?;
        }
        let service = record.renderer().service(target, component)?;
        let key_pairs =
            service.certificates.iter().map(|(stem, profile)| Ok((stem.clone(), record.keys.issue(profile)?)));
        let is_risky = change == Change::Reconfigure && component != Component::Agent;
        let call = Converge {
            fingerprint: service.fingerprint(),
            key_pairs: key_pairs.collect::<Result<_>>()?,
            service,
            first_start,
            wait: Wait { deadline: self.timeout(), hold: if is_risky { NEW_SETTINGS_HOLD } else { Duration::ZERO } },
        };
        if component == Component::ApiServer {
            self.survey.control_plane.set_serving(&member.name, false);
        }
        Ok(call)
    }

    pub(super) async fn start(&self, member: &Member, component: Component) -> Result<()> {
        let wait = Wait { deadline: self.timeout(), hold: Duration::ZERO };
        self.connect(member).await?.call(Start { component, wait }).await?;
        self.started(member, component, true).await
    }

    pub(super) async fn started(&self, member: &Member, component: Component, ran_before: bool) -> Result<()> {
        match component {
            Component::ApiServer => self.survey.control_plane.set_serving(&member.name, true),
            Component::ControllerManager | Component::Scheduler if ran_before => {
                let now = observe(&self.connect(member).await?).await?;
                let started =
                    |component| now.services.get(&component).and_then(|state| state.started).unwrap_or_default();
                release_leases(&self.api, &now.facts.hostname, started).await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs each new program with its flags and `--version`, which makes it parse them and stop. One node a pool will do.
    pub(super) async fn rehearse(&self) -> Result<()> {
        use Component::*;
        let mut pools = BTreeSet::new();
        let mut rehearsals = Vec::new();
        for (member, seen) in self.survey.working().filter(|(member, _)| pools.insert(&member.pool)) {
            let components = skeg_render::components(self.survey.record.spec(), member.role);
            for component in components.filter(|component| !matches!(component, Agent | Etcd | Containerd)) {
                let target = self.survey.target(member, seen, self.survey.stage_of(member).level(component))?;
                let service = self.survey.record.renderer().service(target, component)?;
                let command = [service.command, vec!["--version".into()]].concat();
                let call = calls::Run { command, env: service.env, deadline: self.timeout() };
                let context = format!("{component} {} refuses its settings on `{}`", service.version, member.name);
                rehearsals.push(async move { self.connect(member).await?.call(call).await.context(context) });
            }
        }
        try_join_all(rehearsals).await.map(drop)
    }
}
