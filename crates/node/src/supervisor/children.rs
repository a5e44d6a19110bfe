//! Starting children, and reaping them along with every orphan of the node.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::manager::STOP_SECONDS;

#[derive(Clone, Default)]
pub struct Children(Arc<Mutex<HashMap<Pid, watch::Sender<Option<ExitStatus>>>>>);

#[derive(Clone)]
pub struct Child {
    id: Pid,
    end: watch::Receiver<Option<ExitStatus>>,
}

impl Children {
    pub fn reap() -> Result<Self> {
        let mut deaths = signal(SignalKind::child())?;
        let children = Self::default();
        let awaited = children.0.clone();
        tokio::spawn(async move {
            loop {
                while let Ok(Some((id, status))) = wait(WaitOptions::NOHANG) {
                    if let Some(end) = awaited.lock().unwrap().remove(&id) {
                        end.send_replace(Some(ExitStatus::from_raw(status.as_raw())));
                    }
                }
                deaths.recv().await;
            }
        });
        Ok(children)
    }

    /// There is one thread, so the child cannot be reaped before it is listed.
    pub fn spawn(&self, command: &mut Command) -> std::io::Result<Child> {
        let id = Pid::from_child(&command.spawn()?);
        let (sender, end) = watch::channel(None);
        self.0.lock().unwrap().insert(id, sender);
        Ok(Child { id, end })
    }
}

impl Child {
    pub fn id(&self) -> u32 {
        self.id.as_raw_pid() as u32
    }

    pub async fn ended(&mut self) -> ExitStatus {
        self.end.wait_for(Option::is_some).await.ok().and_then(|status| *status).unwrap_or_default()
    }

    pub async fn stop(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            if self.end.borrow().is_none() {
                _ = kill_process(self.id, signal);
                // A process that was suspended could not act on it.
                _ = kill_process(self.id, Signal::CONT);
                _ = tokio::time::timeout(Duration::from_secs(STOP_SECONDS), self.ended()).await;
            }
        }
    }
}
