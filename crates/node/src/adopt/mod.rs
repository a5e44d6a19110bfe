//! Taking a node over from kubeadm, one component at a time.

mod drop_ins;
pub mod inspect;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use skeg_protocol::adopt::MANIFESTS;
use skeg_protocol::calls::Converge;
use skeg_protocol::{Service, ports};
use skeg_spec::Component::{
    self, Agent, ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler,
};

pub use drop_ins::remove_masks;

use crate::host::ledger;
use crate::layout::{BOOT_LINKS, KEPT};
use crate::manager::{Manager, reload, systemctl};
use crate::service::{self, install, store};
use crate::{blocking, disk, eventually, probe};

/// Where the manifests of kubeadm's static pods go, out of the kubelet's sight.
const FORMER_MANIFESTS: &str = "/etc/kubernetes/kubeadm-manifests";
const NEEDS_DEADLINE: Duration = Duration::from_secs(30);

/// The static pod that is in a service's way. skeg's API server has a port of its own, and the agent gets kubeadm's.
fn manifest_of(component: Component) -> Option<String> {
    match component {
        Agent => Some(format!("{ApiServer}.yaml")),
        Etcd | ControllerManager | Scheduler => Some(format!("{component}.yaml")),
        _ => None,
    }
}

/// The ports that a service's predecessor must have given up.
fn ports_of(component: Component) -> &'static [u16] {
    match component {
        Agent => &[ports::API],
        Etcd => &[ports::ETCD_CLIENT, ports::ETCD_PEER, ports::ETCD_METRICS],
        ControllerManager => &[ports::CONTROLLER_MANAGER],
        Scheduler => &[ports::SCHEDULER],
        KubeProxy => &[ports::KUBE_PROXY_HEALTH, ports::KUBE_PROXY_METRICS],
        ApiServer | Containerd | Kubelet => &[],
    }
}

/// Whether skeg's unit takes the name of the one that runs now, so that one restart changes over.
fn shares_unit(component: Component) -> bool {
    matches!(component, Containerd | Kubelet)
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_ok()
}

pub async fn take_over(call: Converge, manager: Manager) -> Result<()> {
    let component = call.service.component;
    if store::read(component)?.is_some_and(|form| form.settled) || store::fallback(component)?.is_some() {
        return service::converge(call, manager).await;
    }
    let replacing = async {
        make_way(&call.service, call.wait.deadline, manager).await?;
        service::converge(call, manager).await
    };
    match replacing.await {
        // A deleted cluster's hosts get their former units back, but must not start them.
        Ok(()) => disk::remove(format!("{KEPT}{BOOT_LINKS}/{component}.service")),
        Err(failure) => match hand_back(component, manager).await {
            Ok(()) => bail!("kubeadm's is back in its place, since {failure:#}"),
            Err(error) => bail!("{failure:#}\nkubeadm's could not be put back: {error:#}"),
        },
    }
}

async fn make_way(service: &Service, deadline: Duration, manager: Manager) -> Result<()> {
    let component = service.component;
    let has_needs = || async { probe::check_all(&service.needs, probe::PATIENT).await.is_ok() };
    if !eventually(NEEDS_DEADLINE, has_needs).await {
        probe::check_all(&service.needs, probe::PROMPT).await.with_context(|| format!("{component} would lack"))?;
    }
    if component == Kubelet {
        // It comes last, so from here on what kubeadm left is the cluster's, and goes when that is deleted.
        blocking(|| ledger::update(ledger::Ledger::own_all_data)).await?;
    }
    if shares_unit(component) {
        return drop_ins::mask(component).await;
    }
    // A run that was killed may have started it already.
    service::stop(component, manager).await?;
    move_manifest(component, MANIFESTS, FORMER_MANIFESTS)?;
    for &port in ports_of(component) {
        ensure!(eventually(deadline, || async { is_free(port) }).await, "port {port} was in use for {deadline:?}");
    }
    Ok(())
}

async fn hand_back(component: Component, manager: Manager) -> Result<()> {
    let was_replaced = store::is_installed(component);
    service::stop(component, manager).await?;
    blocking(move || install::uninstall(component, manager)).await?;
    move_manifest(component, FORMER_MANIFESTS, MANIFESTS)?;
    if shares_unit(component) {
        drop_ins::unmask(component)?;
        reload().await?;
        if was_replaced {
            systemctl(&["restart", component.name()]).await?;
        }
    }
    Ok(())
}

fn move_manifest(component: Component, from: &str, to: &str) -> Result<()> {
    let Some(name) = manifest_of(component).filter(|name| disk::exists(Path::new(from).join(name))) else {
        return Ok(());
    };
    disk::make_folder(to)?;
    fs::rename(Path::new(from).join(&name), Path::new(to).join(&name))
        .with_context(|| format!("cannot move {name} from {from} to {to}"))?;
    [to, from].into_iter().try_for_each(disk::flush)
}
