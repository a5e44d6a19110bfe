//! Waiting for a service to get healthy.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use skeg_protocol::Service;
use skeg_protocol::calls::Wait;
use tokio::time::{sleep, timeout};

use crate::manager::Manager;
use crate::probe::{self, PATIENT, PROMPT};
use crate::process::Process;
use crate::{eventually, pause};

/// How often the manager is asked for the next process, when one died for want of its needs.
const NEXT_PROCESS: Duration = Duration::from_millis(500);

/// Runs `start`, which ends any former process, and waits until the one after it is healthy and has stayed up.
pub async fn await_health(
    service: &Service,
    wait: Wait,
    manager: Manager,
    start: impl Future<Output = Result<()>>,
) -> Result<()> {
    let healthy = async {
        start.await?;
        first_healthy_process(service, manager).await
    };
    let Ok(process) = timeout(wait.deadline, healthy).await else {
        bail!("{} was not healthy within {:?}: {}", service.component, wait.deadline, hindrance(service).await);
    };
    let process = process?;
    manager.set_first_start(service.component, &Default::default())?;
    let died = eventually(wait.hold, || async { !process.is_alive() }).await;
    ensure!(!died, "{} was healthy, but ended within {:?}", service.component, wait.hold);
    Ok(())
}

async fn first_healthy_process(service: &Service, manager: Manager) -> Result<Process> {
    loop {
        if let Some(process) = manager.process(service.component).await?
            && gets_healthy(process, service).await
        {
            return Ok(process);
        }
        let is_to_blame = probe::check_all(&service.needs, PROMPT).await.is_ok();
        ensure!(!is_to_blame, "{} ended before it was healthy", service.component);
        sleep(NEXT_PROCESS).await;
    }
}

/// Answers `false` once the process has died.
async fn gets_healthy(process: Process, service: &Service) -> bool {
    let began = Instant::now();
    loop {
        let healthy = probe::check(&service.health, PATIENT).await.is_ok();
        let alive = process.is_alive();
        if healthy || !alive {
            return alive;
        }
        pause(began).await;
    }
}

async fn hindrance(service: &Service) -> String {
    match tokio::join!(probe::check_all(&service.needs, PROMPT), probe::check(&service.health, PROMPT)) {
        (Err(error), _) => format!("it needs {error:#}"),
        (_, Err(error)) => format!("{error:#}"),
        _ => "its start or the stop before that took too long".to_owned(),
    }
}
