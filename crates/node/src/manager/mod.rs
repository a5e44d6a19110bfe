//! What keeps the services running: systemd on real hosts, skeg's supervisor in local nodes.

mod systemd;
mod unit;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use skeg_protocol::{Body, Service, calls};
use skeg_spec::Component;
use tokio::process::Command;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::disk::{self, Entry};
use crate::process::Process;
use crate::supervisor::control::{self, Order};
use crate::{command, layout};

pub use systemd::{forget_failures, reload, systemctl};

/// Each group stops before the next: clients before the API server, and that before etcd and the balancer.
pub const STOP_ORDER: [&[Component]; 3] = [
    &[Component::ControllerManager, Component::Scheduler, Component::Kubelet, Component::KubeProxy],
    &[Component::ApiServer],
    &[Component::Agent, Component::Etcd, Component::Containerd],
];
/// How long a service gets to finish its work before it is killed. An API server may take a minute.
pub const STOP_SECONDS: u64 = 90;

pub type Environment = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub process_id: Option<u32>,
    pub restarts: u32,
}

impl Status {
    pub fn process(self) -> Option<Process> {
        Process::find(self.process_id?)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    Systemd,
    Supervisor,
}

impl Manager {
    pub fn of_this_host() -> Self {
        if Path::new("/run/systemd/system").is_dir() { Self::Systemd } else { Self::Supervisor }
    }

    /// Every path that [`Self::entries`] can name.
    pub fn paths(self, component: Component) -> Vec<PathBuf> {
        match self {
            Self::Systemd => vec![unit::path(component), unit::boot_link(component), unit::environment_path(component)],
            Self::Supervisor => Vec::new(),
        }
    }

    /// The files that describe a service to the manager. The supervisor reads the installed form itself.
    pub fn entries(self, service: &Service) -> Vec<(PathBuf, Entry)> {
        match self {
            Self::Systemd => unit::entries(service),
            Self::Supervisor => Vec::new(),
        }
    }

    /// Whether those files are as skeg wrote them.
    pub fn is_intact(self, service: &Service) -> bool {
        self == Self::Supervisor || unit::is_intact(service)
    }

    /// Whether the manager may have read an earlier description of the service.
    pub fn may_know(self, component: Component) -> bool {
        self == Self::Systemd && (unit::exists_anywhere(component) || disk::exists(layout::removed(component)))
    }

    /// systemd remembers a unit whose file is gone, and would start that instead of the next one of its name.
    pub fn note_removal(self, component: Component) -> Result<()> {
        match self {
            Self::Systemd => disk::put(&[(layout::removed(component), Entry::public(""))]),
            Self::Supervisor => Ok(()),
        }
    }

    pub fn starts_at_boot(self, component: Component) -> bool {
        match self {
            Self::Systemd => disk::exists(unit::boot_link(component)),
            Self::Supervisor => !disk::exists(layout::halted(component)),
        }
    }

    pub fn enable(self, component: Component) -> Result<()> {
        match self {
            Self::Systemd => disk::put(&[unit::boot_entry(component)]),
            Self::Supervisor => disk::remove(layout::halted(component)),
        }
    }

    pub fn disable(self, component: Component) -> Result<()> {
        match self {
            Self::Systemd => disk::remove(unit::boot_link(component)).and_then(|()| disk::flush(layout::BOOT_LINKS)),
            Self::Supervisor => disk::put(&[(layout::halted(component), Entry::public(""))]),
        }
    }

    /// Sets the variables that override the service's own at each start from now on. None ends that.
    pub fn set_first_start(self, component: Component, variables: &Environment) -> Result<()> {
        let path = layout::first_start(component);
        if variables.is_empty() {
            return disk::remove(path);
        }
        match self {
            Self::Systemd => disk::put(&[(path, Entry::private(unit::environment(variables)))]),
            Self::Supervisor => disk::write_json(path, variables),
        }
    }

    /// Makes the manager take note of changed files.
    pub async fn refresh(self, component: Component) -> Result<()> {
        match self {
            Self::Systemd => systemd::refresh(component).await,
            Self::Supervisor => Ok(()),
        }
    }

    pub async fn statuses(self, components: &[Component]) -> Result<BTreeMap<Component, Status>> {
        match self {
            _ if components.is_empty() => Ok(BTreeMap::new()),
            Self::Systemd => systemd::statuses(components).await,
            Self::Supervisor => control::connect().await?.call(control::Report).await,
        }
    }

    pub async fn process(self, component: Component) -> Result<Option<Process>> {
        Ok(self.statuses(&[component]).await?.get(&component).and_then(|status| status.process()))
    }

    /// Returns once the manager has carried the order out, which it does even if nobody waits.
    pub async fn order(self, order: Order, component: Component) -> Result<()> {
        match self {
            Self::Systemd => systemd::order(order, component).await,
            Self::Supervisor => control::connect().await?.call(control::Direct { order, component }).await,
        }
    }

    /// Whether the manager can hold a service back until its needs answer.
    pub fn awaits_needs(self) -> bool {
        self == Self::Supervisor || Path::new(layout::SKEG).exists()
    }

    fn log_reader(self, component: Component, lines: usize, follow: bool) -> Command {
        let lines = format!("--lines={lines}");
        let (mut reader, follow_flag) = match self {
            Self::Systemd => {
                let options = ["--quiet", "--no-pager", "--all", "--output=cat", &lines, "--unit", component.name()];
                (command::new("journalctl", options), "--follow")
            }
            Self::Supervisor => (command::new("tail", [lines.into(), layout::log(component)]), "-F"),
        };
        reader.args(follow.then_some(follow_flag));
        reader
    }

    pub fn logs(self, call: &calls::Logs) -> Result<Body> {
        let mut reader = self.log_reader(call.component, call.lines as usize, call.follow);
        let mut child = reader.stdout(Stdio::piped()).spawn().context("cannot read the log")?;
        let output = ReaderStream::new(child.stdout.take().expect("it is piped"));
        // The stream owns the reader, which so ends when the caller stops listening.
        let end = stream::once(async move { child.wait().await }).filter_map(async |ended| ended.err().map(Err));
        Ok(Box::pin(StreamReader::new(output.chain(end))))
    }

    /// The last lines of a service's log, set out to end an error.
    pub async fn log_end(self, component: Component) -> String {
        if self == Self::Systemd {
            _ = command::run("journalctl", ["--sync"]).await;
        }
        let reader = self.log_reader(component, command::LINES_IN_ERRORS, false);
        let log = command::finish(reader, std::time::Duration::from_secs(20)).await;
        command::quote_end(&log.unwrap_or_else(|error| format!("(unreadable: {error:#})")))
    }
}
