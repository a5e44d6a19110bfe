//! The life of a service: converging it to a form, starting it and stopping it.

mod health;
pub mod install;
pub mod kept;
pub mod prepare;
pub mod store;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use skeg_protocol::calls::{self, Wait};
use skeg_protocol::{Installed, NODE_FORMAT, Probe, Service, paths};
use skeg_spec::Component;
use tokio::sync::{Mutex, MutexGuard};

use self::health::await_health;
use self::store::Form;
use crate::manager::{Environment, Manager};
use crate::supervisor::control::Order;
use crate::{blocking, disk, probe};

/// One call at a time changes a service.
pub async fn take_turn(component: Component) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; Component::ALL.len()] = [const { Mutex::const_new(()) }; _];
    TURNS[component as usize].lock().await
}

pub async fn converge(call: calls::Converge, manager: Manager) -> Result<()> {
    let calls::Converge { service, fingerprint, key_pairs, first_start, wait } = call;
    let component = service.component;
    let form = Form { installed: Installed { format: NODE_FORMAT, service, fingerprint, settled: false }, key_pairs };
    install::check(&form, &first_start, manager).with_context(|| format!("cannot install {component}"))?;
    let _turns = (take_turn(component).await, crate::certificates::hold_off_renewal().await?);
    let Err(failure) = put_into_effect(form, &first_start, wait, manager).await else { return Ok(()) };

    let log = manager.log_end(component).await;
    let outcome = match way_back(component)? {
        None => String::new(),
        Some(former) => match put_into_effect(former, &Environment::new(), wait, manager).await {
            Ok(()) => "; its former configuration runs again".to_owned(),
            Err(error) => format!("; its former configuration was put back, but {error:#}"),
        },
    };
    bail!("{failure:#}{outcome}; its log ends:{log}")
}

/// The form to return to after a failure, unless returning would change nothing.
fn way_back(component: Component) -> Result<Option<Form>> {
    let Some(failed) = store::read(component)?.filter(|installed| !installed.settled).map(Form::capture) else {
        return Ok(None);
    };
    Ok(store::fallback(component)?.filter(|former| {
        former.installed.service != failed.installed.service
            || former.key_pairs.iter().any(|(stem, pair)| failed.key_pairs.get(stem) != Some(pair))
    }))
}

async fn put_into_effect(form: Form, first_start: &Environment, wait: Wait, manager: Manager) -> Result<()> {
    let form = Arc::new(form);
    let service = &form.installed.service;
    let component = service.component;
    let known = manager.may_know(component);
    manager.set_first_start(component, first_start)?;
    let (installing, settling) = (form.clone(), form.clone());
    blocking(move || install::install(&installing, manager)).await?;
    if known {
        manager.refresh(component).await?;
    }
    end_resignation(component)?;
    await_health(service, wait, manager, restart(service, manager)).await?;
    blocking(move || install::settle(&settling.installed, manager)).await
}

async fn restart(service: &Service, manager: Manager) -> Result<()> {
    forget_health(service)?;
    if service.component == Component::Agent
        && let Some(agent) = manager.process(Component::Agent).await?.filter(|agent| agent.handles(Signal::HUP))
    {
        agent.signal(Signal::HUP);
        return Ok(());
    }
    if !manager.awaits_needs() {
        _ = probe::await_needs(&service.needs).await;
    }
    manager.order(Order::Restart, service.component).await
}

pub async fn restart_as_installed(component: Component, wait: Wait, manager: Manager) -> Result<()> {
    let service = store::require(component)?.service;
    await_health(&service, wait, manager, restart(&service, manager)).await
}

/// A file outlives the process and the form that it was written for, and must not vouch for the next.
fn forget_health(service: &Service) -> Result<()> {
    match &service.health {
        Probe::FileHolds { path, .. } => disk::remove(path),
        _ => Ok(()),
    }
}

/// A node whose API server or agent is wanted again is no longer about to go down.
fn end_resignation(component: Component) -> Result<()> {
    if matches!(component, Component::Agent | Component::ApiServer) {
        disk::remove(paths::AGENT_RESIGN)
    } else {
        Ok(())
    }
}

pub async fn start(calls::Start { component, wait }: calls::Start, manager: Manager) -> Result<()> {
    let _turn = take_turn(component).await;
    let service = store::require(component)?.service;
    blocking(move || manager.enable(component)).await?;
    end_resignation(component)?;
    if matches!(service.health, Probe::FileHolds { .. }) && manager.process(component).await?.is_none() {
        forget_health(&service)?;
    }
    let Err(failure) = await_health(&service, wait, manager, manager.order(Order::Start, component)).await else {
        return Ok(());
    };
    bail!("{failure:#}; its log ends:{}", manager.log_end(component).await)
}

/// A service of the same name that is not skeg's is left alone.
pub async fn stop(component: Component, manager: Manager) -> Result<()> {
    if store::is_installed(component) { manager.order(Order::Stop, component).await } else { Ok(()) }
}
