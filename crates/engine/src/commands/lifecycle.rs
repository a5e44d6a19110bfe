//! The commands that change a cluster.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::join_all;
use skeg_pki::Issuer;
use skeg_plan::Blocker;
use skeg_protocol::Release;
use skeg_spec::{Arch, Cluster, Component};

use super::access::context_name;
use crate::machines::{Sight, key};
use crate::record::Record;
use crate::releases::Fetch;
use crate::run::{Opening, Run, Subject, known_machines};
use crate::survey::{Survey, level};
use crate::{Engine, Outcome, Proposal, gather, refuse, retry};

/// Which nodes to reboot.
pub enum RebootChoice {
    All,
    Named(Vec<String>),
    /// Those whose operating system asks for it.
    Wanted,
}

impl Engine {
    /// What `apply` would do. Nothing is changed or locked, and only what add-ons need is downloaded.
    pub async fn plan(&self, cluster: &Cluster) -> Result<Proposal> {
        if let Some(delegated) = self.delegated(Subject::File(cluster)).await? {
            return delegated.plan().await;
        }
        check_mounts(cluster)?;
        let (run, opening) = self.look(Subject::File(cluster)).await?;
        Survey::take(&run, opening).await?.propose(&run, Fetch::No).await
    }

    pub async fn apply(&self, cluster: &Cluster) -> Result<Outcome> {
        if let Some(delegated) = self.delegated(Subject::File(cluster)).await? {
            return delegated.apply().await;
        }
        check_mounts(cluster)?;
        self.change(Subject::File(cluster), async |run, opening| run.converge(run.await_reboots(opening).await?).await)
            .await
    }

    pub async fn start(&self, name: &str) -> Result<Outcome> {
        self.change(Subject::Name(name), async |run, opening| run.converge(opening).await).await
    }

    /// Fills the cache with all that `apply` of this file needs, every minor on the way included.
    pub async fn fetch(&self, cluster: &Cluster) -> Result<Vec<Release>> {
        let mut record = self.intended(cluster).await?;
        let arches = record.likely_arches();
        record.releases = self.pin_path(&mut record, &arches).await?;
        let origin = record.origin();
        for release in &record.releases {
            self.artifacts.verify(&origin, release).await?;
        }
        self.artifacts.skeg(Arch::NATIVE, None, None).await?;
        self.fetch_hosted_images(&record).await?;
        skeg_makers::images::fetch(&self.artifacts, record.spec()).await?;
        self.fetch_addons(&record).await?;
        Ok(record.releases)
    }

    pub async fn stop(&self, name: &str) -> Result<()> {
        self.change(Subject::Name(name), async |run, Opening { record, sights }| {
            run.announce("stop".into()).await?;
            let stop = async |machine: skeg_providers::Machine| {
                let connection = match &sights[&key(&machine)] {
                    Sight::Absent | Sight::Off => return Ok(()),
                    Sight::Unusable(_) if run.machines.provider.owns_machines() => None,
                    Sight::Unusable(why) => bail!("`{}` was not stopped: {why}", machine.name),
                    Sight::Up(_) => Some(run.machines.connect(&machine).await?),
                };
                self.step(Some(&machine.name), "stop", run.machines.provider.stop(&machine, connection.as_ref())).await
            };
            gather(join_all(record.members.iter().map(|member| stop(record.machine(member)))).await)?;
            run.stop_hosted(&record).await
        })
        .await
    }

    pub async fn reboot(&self, name: &str, choice: RebootChoice) -> Result<Outcome> {
        self.change(Subject::Name(name), async |run, opening| {
            let mut opening = run.await_reboots(opening).await?;
            let Opening { record, sights } = &mut opening;
            if let RebootChoice::Named(names) = &choice {
                gather(names.iter().map(|name| record.member(name)))?;
            }
            // The same command after an interruption finishes that reboot rather than starting another.
            let resuming = !record.reboots.is_empty();
            for member in record.members.clone() {
                let Some(seen) = sights[&key(&record.machine(&member))].observation() else { continue };
                let chosen = match &choice {
                    _ if resuming => false,
                    RebootChoice::All => true,
                    RebootChoice::Named(names) => names.contains(&member.name),
                    RebootChoice::Wanted => seen.facts.reboot_wanted,
                };
                record.reboots.extend(chosen.then(|| (member.name, seen.facts.boot_id.clone())));
            }
            if resuming {
                self.notice("finishing the reboot that was interrupted; no further node is chosen");
            }
            run.converge(opening).await
        })
        .await
    }

    /// Back from a trial or an unfinished upgrade, or else to the version before.
    pub async fn rollback(&self, name: &str) -> Result<Outcome> {
        self.change(Subject::Name(name), async |run, mut opening| {
            let record = &mut opening.record;
            let api_servers =
                opening.sights.values().filter_map(|sight| sight.observation()?.services.get(&Component::ApiServer));
            let running: Vec<_> = api_servers.map(level).collect();
            let is_moving = record.roll_open || record.settled != Some(record.version);
            let Some(target) = (if is_moving { record.settled } else { record.previous }) else {
                refuse!("`{name}` has never run another version");
            };
            // A rollback that was interrupted has its target in the record already.
            let target = if record.rolling_back { record.version } else { target };
            if let Some(newer) = running.iter().map(|level| level.minor()).max().filter(|minor| *minor > target.minor) {
                bail!(Blocker::Downgrade { running: newer, target });
            }
            if target.minor > record.version.minor {
                refuse!("`{name}` has never run an older version");
            }
            (record.version, record.rolling_back) = (target, true);
            (record.cluster.spec.version, record.cluster.spec.upgrade.trial) = (Some(target.into()), false);
            let outcome = run.converge(opening).await?;
            self.notice(format!("set `version: {target}` in the cluster file, or the next apply will upgrade again"));
            Ok(outcome)
        })
        .await
    }

    /// With `force`, hosts that are out of reach are given up instead of keeping the cluster's record alive.
    pub async fn delete(&self, subject: Subject<'_>, force: bool) -> Result<()> {
        if let Some(delegated) = self.delegated(subject).await? {
            return delegated.delete(force).await;
        }
        self.change(subject, async |run, opening| {
            let Opening { mut record, sights } = opening.clone();
            if record.serial == 0 {
                refuse!("there is no cluster named `{}`, here or on its hosts", record.name());
            }
            let hosted = record.spec().is_hosted().then(|| format!("namespace {}", record.cluster.hosted_namespace()));
            let tenants = Box::pin(run.tenants(&opening)).await;
            let teardown = Box::pin(run.list_teardown(opening)).await?;
            record.begin_teardown(&teardown, force)?;
            let names: Vec<_> = teardown.doomed.iter().cloned().chain(hosted).chain(tenants).collect();
            self.ui.confirm(&format!("this deletes `{}` with all its data: {}", record.name(), names.join(", ")))?;
            run.announce("delete".into()).await?;
            run.remove_balancers(&teardown, force).await?;
            let destroy = async |machine: skeg_providers::Machine| {
                let provider = &run.machines.provider;
                let connection = match &sights[&key(&machine)] {
                    _ if provider.owns_machines() => None,
                    Sight::Up(seen)
                        if seen
                            .observation
                            .identity
                            .as_ref()
                            .is_none_or(|identity| identity.cluster_id != record.id) =>
                    {
                        return Ok(());
                    }
                    Sight::Unusable(why) if force => {
                        self.notice(format!("`{}` was not cleaned: {why}", machine.name));
                        return Ok(());
                    }
                    Sight::Unusable(why) => {
                        bail!("`{}` was not cleaned; try again, or pass --force to give it up: {why}", machine.name)
                    }
                    _ => Some(run.machines.connect(&machine).await?),
                };
                self.step(Some(&machine.name), "delete", provider.destroy(&machine, connection.as_ref())).await
            };
            // A cluster that was found on its hosts alone must still be found if this run is cut short.
            run.save(&record).await?;
            let machines = join_all(record.members.iter().map(|member| destroy(record.machine(member))));
            let (machines, hosted) = tokio::join!(machines, run.delete_hosted(&record, force));
            gather(machines.into_iter().chain([hosted]))?;
            run.machines.provider.release().await?;
            skeg_state::kubeconfig::remove(&context_name(record.name()), &record.keys.trust(Issuer::Cluster)).await?;
            run.forget_cluster().await
        })
        .await
    }
}

/// A node that cannot have its mounts does not boot, which would show only once the cluster is half made.
fn check_mounts(cluster: &Cluster) -> Result<()> {
    for mount in cluster.spec.pools().flat_map(|pool| pool.mounts) {
        // Root mounts it, so it may lie where this user cannot look.
        if mount.host_path.try_exists().is_ok_and(|exists| !exists) {
            refuse!("cannot mount {}: it does not exist", mount.host_path.display());
        }
    }
    Ok(())
}

impl Run<'_> {
    /// A run that was killed may have left a node halfway through its reboot.
    async fn await_reboots(&self, opening: Opening) -> Result<Opening> {
        let record: &Record = &opening.record;
        let rebooting = record.members.iter().filter(|member| record.reboots.contains_key(&member.name));
        let away: Vec<_> = rebooting
            .map(|member| record.machine(member))
            .filter(|machine| matches!(opening.sights[&key(machine)], Sight::Unusable(_)))
            .collect();
        let [machine] = &away[..] else { return Ok(opening) };
        let back = retry(self.engine.options.timeout, Duration::from_millis(500), || self.machines.connect(machine));
        // If it stays away, the plan says so.
        _ = self.engine.step(Some(&machine.name), "wait for its reboot", back).await;
        Ok(Opening { sights: self.machines.look(&known_machines(record)).await?, ..opening })
    }
}
