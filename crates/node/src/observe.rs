//! The node's report on itself.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use futures::future::join_all;
use skeg_protocol::{Installed, Observation, ServiceState, paths};
use skeg_spec::Component;

use crate::manager::{Manager, Status};
use crate::service::{install, store};
use crate::{disk, etcd, host, images, probe, programs, record};

pub async fn observe(manager: Manager) -> Result<Observation> {
    let (services, facts) = tokio::try_join!(services(manager), host::facts::gather(manager))?;
    Ok(Observation {
        facts,
        identity: record::identity()?,
        settings: host::settings_in_effect()?,
        record_serial: record::serial(),
        programs: programs::installed().collect(),
        images: images::held(),
        services,
        etcd_data: etcd::has_data(Path::new(paths::ETCD_DATA)),
        etcd_pod_healthy: crate::adopt::inspect::has_healthy_etcd_pod().await,
    })
}

async fn services(manager: Manager) -> Result<BTreeMap<Component, ServiceState>> {
    let components = store::installed_components();
    let installed = components.iter().copied().map(store::require).collect::<Result<Vec<_>>>()?;
    // A service that is merely slow, on a busy host, must not be taken for one to repair.
    let probes = join_all(installed.iter().map(|form| probe::check(&form.service.health, probe::PATIENT)));
    let (statuses, verdicts) = tokio::join!(manager.statuses(&components), probes);
    let statuses = statuses?;
    let entry = |(installed, verdict): (Installed, Result<()>)| {
        let component = installed.service.component;
        (component, state(installed, statuses.get(&component).copied().unwrap_or_default(), verdict.is_ok(), manager))
    };
    Ok(installed.into_iter().zip(verdicts).map(entry).collect())
}

fn state(installed: Installed, status: Status, answers: bool, manager: Manager) -> ServiceState {
    let Installed { service, fingerprint, settled, .. } = installed;
    let certificate = |stem: &String| {
        let [certificate, key] = store::pair_paths(stem).map(disk::peek);
        Some((stem.clone(), skeg_pki::inspect(&certificate).ok().filter(|_| key.contains("PRIVATE KEY"))?))
    };
    let certificates: BTreeMap<_, _> = service.certificates.keys().filter_map(certificate).collect();
    let process = status.process();
    let intact = certificates.len() == service.certificates.len()
        && install::is_intact(&service, manager)
        // Starting a halted service also enables it, so only a running one can be wrongly disabled.
        && (process.is_none() || manager.starts_at_boot(service.component));
    ServiceState {
        version: service.version,
        emulates: service.emulates,
        fingerprint: (settled && intact).then_some(fingerprint),
        command: service.command,
        started: process.map(|process| process.started()),
        restarts: status.restarts,
        healthy: process.is_some() && answers,
        certificates,
    }
}
