//! Gives each founder the data that it will start with.

use anyhow::{Context, Result};
use futures::future::join_all;
use skeg_plan::Action;
use skeg_protocol::calls::{DropSeeds, SeedEtcd};
use skeg_protocol::{Connection, ProgramName};
use skeg_render::peer_url;
use skeg_spec::{Component, Role};

use crate::backup::source::Source;
use crate::execute::Executor;
use crate::gather;
use crate::run::Run;
use crate::survey::Survey;

impl Run<'_> {
    pub(super) async fn seed(&self, survey: &Survey, source: &Source<'_>, id: &str) -> Result<()> {
        let (record, executor, revision_bump) = (&survey.record, Executor::new(self, survey), source.revision_bump());
        let founders: Vec<_> = survey.working().filter(|(member, _)| member.role == Role::ControlPlane).collect();
        let peers: Vec<_> =
            founders.iter().map(|(member, _)| format!("{}={}", member.name, peer_url(member))).collect();
        let connect = async |member| self.machines.connect(&record.machine(member)).await;
        let seed = async |(member, seen)| {
            let target = survey.target(member, seen, survey.stage.level(Component::Etcd))?;
            let (name, etcd) = (&member.name, target.programs(Component::Etcd)[0].clone());
            if seen.observation.identity.is_none() {
                executor.perform(name, Action::Claim).await?;
            }
            if !seen.observation.programs.contains(&etcd.folder()) {
                executor.perform(name, Action::Stage { component: Component::Etcd }).await?;
            }
            let call = |size| SeedEtcd {
                id: id.into(),
                etcd,
                size,
                has_checksum: matches!(source, Source::Archive(_)),
                name: name.clone(),
                peer_url: peer_url(member),
                founders: peers.clone(),
                revision_bump,
            };
            let connection = connect(member).await?;
            let reach = async |node: &str| self.machines.connect(&record.machine(record.member(node)?)).await;
            self.engine.step(Some(name), "prepare the restored data", source.send(reach, id, &connection, call)).await
        };
        let seeded = gather(join_all(founders.iter().copied().map(seed)).await);
        if seeded.is_err() {
            join_all(founders.iter().map(async |(member, _)| connect(member).await?.call(DropSeeds).await)).await;
        }
        seeded.map(drop)
    }

    /// A pod's volume is in reach only while a pod runs, so these seeds are made once the old pods have stopped.
    pub(super) async fn seed_hosted(&self, survey: &Survey, source: &Source<'_>, id: &str) -> Result<()> {
        let (record, Ok(tenant)) = (&survey.record, survey.record.tenant()) else { return Ok(()) };
        let etcd = &record.release(survey.stage.nodes, tenant.hosted.arch())?.programs[&ProgramName::Etcd];
        let volumes = self.engine.step(None, "stop the old control plane", self.open_hosted_volumes(survey)).await?;
        let revision_bump = source.revision_bump();
        let seed = async |(name, connection): &(String, Connection)| {
            let call = |size| SeedEtcd {
                id: id.into(),
                etcd: etcd.clone(),
                size,
                has_checksum: matches!(source, Source::Archive(_)),
                name: name.clone(),
                peer_url: tenant.peer_url(name),
                founders: tenant.peers(),
                revision_bump,
            };
            // On one connection, the survivor copies its database once for all.
            let reach =
                async |pod: &str| Ok(volumes.iter().find(|(name, _)| name == pod).context("no such pod")?.1.clone());
            let sending = source.send(reach, id, connection, call);
            self.engine.step(Some(name), "prepare the restored data", sending).await
        };
        gather(join_all(volumes.iter().map(seed)).await).map(drop)
    }
}
