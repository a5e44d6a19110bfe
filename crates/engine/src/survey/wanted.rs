//! What this round wants on each node and in the API.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::Value;
use skeg_artifacts::bundle::Bundle;
use skeg_kube::Api;
use skeg_plan::{Level, Phase, Wanted};
use skeg_protocol::{Facts, Image, Program, Release};
use skeg_render::objects::DNS_NODE_LABEL;
use skeg_render::{Member, NodeObject, Target};
use skeg_spec::Component;

use super::Survey;
use crate::machines::Seen;
use crate::releases::Stage;
use crate::run::Run;

/// An image archive that a node lacks.
pub(crate) enum Archive<'a> {
    Own(&'a Release, &'a Image),
    Users { path: &'a std::path::Path, digest: &'a str },
    Bundled(&'a Bundle, &'a str),
}

impl Survey {
    pub fn stage_of(&self, member: &Member) -> Stage {
        self.stage.capped(self.record.held_version(member))
    }

    fn release(&self, member: &Member, level: Level) -> Result<&Release> {
        let arch = self.arch(member).with_context(|| format!("`{}` is neither amd64 nor arm64", member.name))?;
        self.record.release(level.version, arch)
    }

    /// `level` is that of a Kubernetes release.
    pub fn target<'a>(&'a self, member: &'a Member, seen: &'a Seen, level: Level) -> Result<Target<'a>> {
        let (facts, skeg) = (&seen.observation.facts, &seen.skeg.program);
        Ok(Target { member, facts, release: self.release(member, level)?, skeg, emulates: level.emulates })
    }

    /// The target whose build of `component` is at `level`: this round's if it is, else that of an earlier one.
    pub fn target_at<'a>(
        &'a self,
        member: &'a Member,
        seen: &'a Seen,
        component: Component,
        level: Level,
    ) -> Result<Target<'a>> {
        let wanted = self.target(member, seen, self.stage_of(member).level(component))?;
        let pinned = self.record.releases.iter().rev().filter(|release| release.arch == wanted.release.arch);
        let first = self.release(member, self.stage_of(member).first_level(component))?;
        let mut targets = [wanted.release, first].into_iter().chain(pinned).map(|release| Target {
            release,
            emulates: level.emulates,
            ..wanted
        });
        // The agent is always this binary.
        let suits =
            |target: &Target| component == Component::Agent || target.programs(component)[0].version == level.version;
        targets.find(suits).with_context(|| format!("the record has no release with {component} {level}"))
    }

    pub(super) fn wanted_levels(&self, run: &Run<'_>, member: &Member) -> Result<BTreeMap<Component, Wanted>> {
        let for_new_machine = || run.machines.provider.program_for(&member.name);
        let skeg: Option<Program> =
            self.seen(&member.name).map(|seen| seen.skeg.clone()).or_else(for_new_machine).map(|skeg| skeg.program);
        let (Some(skeg), Some(_)) = (skeg, self.arch(member)) else { return Ok(BTreeMap::new()) };
        let facts = Facts::default();
        let own_level = |component, level: Level| {
            let target =
                Target { member, facts: &facts, release: self.release(member, level)?, skeg: &skeg, emulates: None };
            anyhow::Ok(Level { version: target.programs(component)[0].version, ..level })
        };
        let wanted = |component| {
            let (level, first_level) =
                (self.stage_of(member).level(component), self.stage_of(member).first_level(component));
            Ok((
                component,
                Wanted { level: own_level(component, level)?, first_level: own_level(component, first_level)? },
            ))
        };
        skeg_render::components(self.record.spec(), member.role).map(wanted).collect()
    }

    /// By digest.
    pub fn missing_images(&self, member: &Member, seen: &Seen) -> Result<BTreeMap<&str, Archive<'_>>> {
        let mut archives = BTreeMap::new();
        for version in [self.stage.first, self.stage.nodes, self.stage_of(member).nodes] {
            let release = self.release(member, Level::of(version))?;
            let dns = self.dns_nodes.contains(&member.name).then_some(&release.coredns);
            let images = [&release.sandbox].into_iter().chain(dns);
            archives.extend(images.map(|image| (image.digest.as_str(), Archive::Own(release, image))));
        }
        archives
            .extend(self.record.images.iter().map(|(path, digest)| (digest.as_str(), Archive::Users { path, digest })));
        if let Some((bundle, arch)) = self.record.bundle.as_deref().zip(self.arch(member)) {
            let digests = bundle.contents.images.iter().filter(|it| it.suits(arch)).map(|it| it.digest.as_str());
            archives.extend(digests.map(|digest| (digest, Archive::Bundled(bundle, digest))));
        }
        archives.retain(|digest, _| !seen.observation.images.contains(*digest));
        Ok(archives)
    }

    pub fn objects(&self, phase: Phase) -> Result<Vec<Value>> {
        if phase == Phase::Early {
            let mut objects = skeg_render::objects::access()?;
            // A default class would take the claims of an adopted cluster from the storage that it has.
            objects.retain(|object| self.record.adopted.is_none() || object["kind"] != "StorageClass");
            return Ok([objects, skeg_render::hosted::api_endpoints(self.record.spec())].concat());
        }
        Ok(skeg_render::objects::coredns(self.record.spec(), self.dns_image()?))
    }

    pub fn node_object(&self, member: &Member) -> Result<NodeObject> {
        let mut object = member.node_object(self.record.spec())?;
        object.labels.extend(self.dns_nodes.contains(&member.name).then(|| (DNS_NODE_LABEL.into(), "true".into())));
        if let Some(found) = self.roster.found.get(&member.name) {
            object.labels = found.labels.clone().into_iter().chain(object.labels).collect();
            object.provider_id = found.provider_id.clone();
        }
        Ok(object)
    }

    pub fn dns_image(&self) -> Result<&Image> {
        let of_node = self.record.members.iter().find_map(|member| self.arch(member));
        let arch = of_node.or_else(|| self.arches().pop_first()).context("no node answers")?;
        Ok(&self.record.release(self.stage.nodes, arch)?.coredns)
    }

    pub(super) async fn compare_objects(&self, api: &Api) -> Result<skeg_plan::Api> {
        let differ = async |phase| {
            let objects = self.objects(phase)?;
            anyhow::Ok(try_join_all(objects.iter().map(|object| api.holds(object))).await?.contains(&false))
        };
        let (early_objects_differ, late_objects_differ) = tokio::try_join!(differ(Phase::Early), differ(Phase::Late))?;
        Ok(skeg_plan::Api { early_objects_differ, late_objects_differ })
    }
}
