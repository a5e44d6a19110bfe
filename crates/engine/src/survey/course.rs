//! Which versions run, and which a round goes to.

use std::sync::atomic::Ordering;

use anyhow::Result;
use skeg_plan::{Blocker, Level, Versions};
use skeg_protocol::ProgramName;
use skeg_spec::Component;

use super::{Survey, level};
use crate::hosted;
use crate::machines::Sight;
use crate::releases::Fetch;
use crate::run::Run;

impl Survey {
    pub(super) async fn set_course(&mut self, run: &Run<'_>, fetch: Fetch) -> Result<()> {
        if let Some(restoring) = self.record.restoring.as_ref().filter(|_| !run.restores.load(Ordering::Relaxed)) {
            self.refusal = Some(Blocker::Restoring { command: restoring.command.clone() });
            return Ok(());
        }
        run.engine.resolve(&mut self.record).await?;
        let versions = self.versions();
        let course = match skeg_plan::course(&versions, self.record.version, self.record.spec().upgrade.trial) {
            Ok(course) => self.record.after_handover(course),
            Err(refusal) => {
                self.refusal = Some(refusal);
                return Ok(());
            }
        };
        let running: Vec<_> = versions.api_servers.iter().map(|level| level.version).collect();
        let arches = self.arches();
        self.stage = run.engine.stage(&mut self.record, &course, &running, &arches, fetch).await?;
        self.refusal = Box::pin(self.objection_to_handover(run)).await?.or(self.etcd_dead_end());
        Ok(())
    }

    /// The planner judges etcd's step in this round. This looks at those of the minors that follow.
    fn etcd_dead_end(&self) -> Option<Blocker> {
        let etcd_in = |minor: &u32| {
            let releases = self.record.releases.iter().filter(|release| release.kubernetes.minor == *minor);
            releases.filter_map(|release| Some(release.programs.get(&ProgramName::Etcd)?.version)).max()
        };
        let path: Vec<_> =
            [self.stage.nodes.minor].iter().chain(&self.stage.later_minors).filter_map(etcd_in).collect();
        let is_ours = self.record.spec().control_plane.external_etcd.is_none();
        path.windows(2).find_map(|step| skeg_plan::check_etcd_path(step[0], step[1]).err()).filter(|_| is_ours)
    }

    pub(super) fn versions(&self) -> Versions {
        let mut versions = Versions::default();
        versions.api_servers.extend(self.hosted.iter().flat_map(hosted::View::levels));
        for member in &self.record.members {
            let staying = self.roster.staying.contains(&member.name);
            if let Some(seen) = self.seen(&member.name) {
                let levels = |components: &'static [Component]| {
                    components.iter().filter_map(|component| seen.observation.services.get(component)).map(level)
                };
                versions.api_servers.extend(levels(&[Component::ApiServer]));
                // One that has not yet been healthy in its new form may still fall back to the old.
                let api_server = seen.observation.services.get(&Component::ApiServer);
                let may_fall_back = api_server.is_some_and(|state| state.fingerprint.is_none());
                versions.api_servers.extend(self.record.settled.filter(|_| may_fall_back).map(Level::of));
                let followers = levels(&[
                    Component::ControllerManager,
                    Component::Scheduler,
                    Component::Kubelet,
                    Component::KubeProxy,
                ]);
                match self.record.held_version(member) {
                    // Only the skew policy ties a pool that is held back to the control plane.
                    Some(_) => versions.stranded.extend(followers.map(|level| (member.name.clone(), level.version))),
                    None => versions.followers.extend(followers),
                }
            } else if staying && !matches!(self.roster.sights[&member.name], Sight::Absent) {
                let kubelet = self.view.node(&member.name).and_then(|node| node.kubelet_version());
                versions.stranded.extend(kubelet.map(|version| (member.name.clone(), version)));
                let is_control_plane = member.role == skeg_spec::Role::ControlPlane;
                versions.api_servers.extend(self.record.settled.filter(|_| is_control_plane).map(Level::of));
            }
        }
        // etcd's data is of some version even where no API server is left to tell.
        let has_data = || self.roster.sights.values().filter_map(Sight::observation).any(|seen| seen.etcd_data);
        if versions.api_servers.is_empty() && (self.record.founded || has_data()) {
            versions.api_servers.extend(self.record.settled.map(Level::of));
        }
        versions
    }
}
