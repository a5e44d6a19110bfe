//! What the loop must know of a handover that has not ended.

use std::net::IpAddr;

use anyhow::{Context, Result};
use skeg_plan::{Blocker, Course, Handover, check_etcd_path};
use skeg_protocol::{ProgramName, Release};
use skeg_spec::{Host, Version};

use super::Adoption;
use super::cluster::Reader;
use crate::machines::Seen;
use crate::record::Record;
use crate::run::Run;
use crate::survey::Survey;

impl Record {
    /// Why a release's etcd or containerd could not go on where kubeadm's stop. One that is not fetched yet passes.
    pub(super) fn objection_to(&self, release: &Release) -> Option<String> {
        let version = |name| Some(release.programs.get(&name)?.version).filter(|it| *it != Version::default());
        let (kubernetes, spec) = (release.kubernetes, self.spec());
        let former = |name| self.adopted.as_ref()?.get(&name).copied();
        if let Some((theirs, ours)) = former(ProgramName::Etcd).zip(version(ProgramName::Etcd))
            && let Err(blocker) = check_etcd_path(theirs, ours)
        {
            return Some(format!("skeg runs Kubernetes {kubernetes} with etcd {ours}, and {blocker}"));
        }
        let (theirs, ours) = (former(ProgramName::Containerd)?, version(ProgramName::Containerd)?);
        let pairing = format!("skeg runs Kubernetes {kubernetes} with containerd {ours}");
        if (theirs.major, theirs.minor) > (ours.major, ours.minor) {
            return Some(format!("{pairing}, which cannot take over the containers of {theirs}"));
        }
        let is_for_theirs = spec.components.containerd.config.get("plugins").is_some_and(|plugins| {
            plugins.get(super::containerd::CRI).is_some() && plugins.get(super::containerd::RUNTIME).is_none()
        });
        (theirs.major < ours.major && is_for_theirs)
            .then(|| format!("{pairing}, which would ignore the settings of {theirs}; upgrade containerd first"))
    }

    /// A cluster is handed over at the minor that it has, whatever the file asks for after that.
    pub(crate) fn after_handover(&self, course: Course) -> Course {
        let Some(minor) = self.adoption.as_ref().and(self.settled).map(|version| version.minor) else { return course };
        Course { minor, emulates: None, oldest: minor, later: (minor + 1..=self.version.minor).collect() }
    }
}

impl Survey {
    pub(crate) fn handover(&self) -> Option<Handover> {
        self.record.adoption.as_ref()?;
        let pending = |(member, seen): (&skeg_render::Member, &Seen)| {
            let is_pending = |component: &_| {
                seen.observation.services.get(component).is_none_or(|it| !it.healthy || it.fingerprint.is_none())
            };
            (member.name.clone(), skeg_render::components(self.record.spec(), member.role).filter(is_pending).collect())
        };
        Some(self.working().map(pending).collect())
    }

    /// Why the handover may not begin, or go on.
    pub(crate) async fn objection_to_handover(&self, run: &Run<'_>) -> Result<Option<Blocker>> {
        let Some(adoption) = &self.record.adoption else { return Ok(None) };
        let (record, staying) = (&self.record, &self.roster.staying);
        let why = if run.addons.is_none() {
            Some("finish it with `skeg apply`".into())
        } else if let Some(new) = staying.difference(&adoption.nodes).next() {
            Some(format!("add `{new}` to the file only after that"))
        } else if let Some(gone) = adoption.nodes.difference(staying).find(|node| self.seen(node).is_some()) {
            Some(format!("take `{gone}` out of the file only after that"))
        } else {
            let releases = self.arches().into_iter().map(|arch| record.release(self.stage.nodes, arch));
            let releases = releases.collect::<Result<Vec<_>>>()?;
            match releases.into_iter().find_map(|release| record.objection_to(release)) {
                None => self.drift(run, adoption).await?,
                why => why,
            }
        };
        Ok(why.map(|why| Blocker::Handover { why }))
    }

    /// Until the first host is changed, the cluster must still be as it was read.
    async fn drift(&self, run: &Run<'_>, adoption: &Adoption) -> Result<Option<String>> {
        let record = &self.record;
        let is_untouched = |node: &String| self.seen(node).is_some_and(|seen| seen.observation.identity.is_none());
        if !adoption.nodes.iter().all(is_untouched) {
            return Ok(None);
        }
        let reach = |node: &str, own: IpAddr| {
            record.member(node).ok().and_then(|member| member.host.clone()).unwrap_or(Host::at(&own.to_string()))
        };
        let first = record.control_planes().find_map(|member| member.host.as_ref()).context("no control plane")?;
        let (pods, folder) = (record.spec().network.pod_ranges(), adoption.folder.clone());
        let reader =
            Reader { machines: &run.machines, first, reach: &reach, pods, folder, brings_nft: record.brings_nft() };
        Ok(match Box::pin(reader.read()).await {
            Ok(found) if found.adoption == *adoption => None,
            Ok(_) => Some("it has changed since it was read; run `skeg adopt` again".into()),
            Err(error) => Some(format!("{error:#}")),
        })
    }
}
