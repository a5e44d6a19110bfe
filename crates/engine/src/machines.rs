//! The provider, and one connection to each of its machines.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use skeg_artifacts::Cached;
use skeg_protocol::calls::{Lock, Observe};
use skeg_protocol::{Connection, Observation};
use skeg_providers::local::LocalProvider;
use skeg_providers::ssh::SshProvider;
use skeg_providers::{ConnectError, Machine, Power, Provider};
use skeg_spec::{Arch, Ssh};

use crate::Engine;
use crate::record::Record;

/// A host that hangs must not hang the run.
const OBSERVE_DEADLINE: Duration = Duration::from_secs(30);

/// Within this, a host has told whether the run that holds its lock is alive.
const QUIET_WAIT: Duration = Duration::from_secs(8);

pub(crate) struct Machines {
    pub provider: Box<dyn Provider>,
    /// Who locks each host on connecting; `None` for a run that only looks.
    holder: Option<String>,
    ui: Arc<dyn crate::Ui>,
    links: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Link>>>>>,
}

#[derive(Clone)]
pub(crate) struct Link {
    pub connection: Connection,
    /// The skeg program that suits this machine.
    pub skeg: Cached,
}

#[derive(Clone)]
pub(crate) enum Sight {
    Absent,
    Off,
    Unusable(String),
    Up(Arc<Seen>),
}

pub(crate) struct Seen {
    pub observation: Observation,
    pub power: Power,
    pub skeg: Cached,
    /// How far its clock is ahead of ours, in milliseconds.
    pub clock_offset: i64,
}

impl Sight {
    pub fn observation(&self) -> Option<&Observation> {
        if let Self::Up(seen) = self { Some(&seen.observation) } else { None }
    }
}

/// What tells machines apart before their names are known.
pub(crate) fn key(machine: &Machine) -> String {
    match &machine.host {
        Some(host) => [
            Some(host.address.clone()),
            host.port.map(|port| format!("port {port}")),
            host.jump.as_ref().map(|jump| format!("via {jump}")),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" "),
        None => machine.name.clone(),
    }
}

impl Machines {
    pub async fn new(engine: &Engine, record: &Record, holder: Option<String>) -> Result<Arc<Self>> {
        let hosts = |settings| {
            let binaries = record.spec().artifacts.node_binaries.clone();
            SshProvider::new(settings, engine.artifacts.clone(), binaries).with_bundle(record.bundle.clone())
        };
        let provider: Box<dyn Provider> = if let Some(site) = &record.site {
            let skeg = engine.artifacts.skeg(Arch::NATIVE, None, None).await?;
            Box::new(LocalProvider::new(site.clone(), skeg, engine.notifier()))
        } else if let Some(maker) = record.spec().provider.maker() {
            let skeg_spec::Access { jump, config_file, known_hosts_file, .. } = maker.access().clone();
            let ssh = hosts(Ssh { jump, config_file, known_hosts_file, ..Ssh::default() });
            Box::new(engine.made_provider(record, ssh).await?)
        } else {
            Box::new(hosts(record.spec().provider.ssh.clone().unwrap_or_default()))
        };
        // Only this state folder knows local machines, so its lock is enough for them.
        let holder = holder.filter(|_| record.site.is_none());
        Ok(Arc::new(Self { provider, holder, ui: engine.ui.clone(), links: Mutex::default() }))
    }

    pub async fn connect(&self, machine: &Machine) -> Result<Connection> {
        Ok(self.link(machine).await?.connection)
    }

    pub async fn link(&self, machine: &Machine) -> Result<Link, ConnectError> {
        let slot = self.links.lock().unwrap().entry(key(machine)).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(link) = slot.as_ref().filter(|link| link.connection.is_open()) {
            return Ok(link.clone());
        }
        let connection = self.provider.connect(machine).await?;
        let skeg = self
            .provider
            .program_for(&machine.name)
            .ok_or_else(|| ConnectError::Unreachable(anyhow!("no skeg binary suits it")))?;
        Ok(slot.insert(Link { connection, skeg }).clone())
    }

    /// Drops the connection, so that the next call makes a new one.
    pub fn hang_up(&self, machine: &Machine) {
        self.links.lock().unwrap().remove(&key(machine));
    }

    /// Locks the host for as long as its connection lasts, where this run changes things.
    pub async fn lock(&self, machine: &Machine, connection: &Connection) -> Result<(), ConnectError> {
        let Some(holder) = self.holder.clone() else { return Ok(()) };
        let mut locking = std::pin::pin!(connection.call(Lock { holder }));
        let answer = match tokio::time::timeout(QUIET_WAIT, &mut locking).await {
            Ok(answer) => answer,
            Err(_) => {
                let holder = "a run that was cut off, or by a renewal of its certificates";
                self.ui
                    .event(crate::Event::Notice(format!("waiting for {}, which is locked by {holder}", key(machine))));
                locking.await
            }
        };
        match answer.map_err(ConnectError::Unreachable)? {
            Some(other) => Err(ConnectError::Untrusted(anyhow!("{} is locked by {other}", key(machine)))),
            None => Ok(()),
        }
    }

    /// Looks at all of `machines` at once. The answer is by [`key`].
    pub async fn look(&self, machines: &[Machine]) -> Result<BTreeMap<String, Sight>> {
        let power = self.provider.list(machines).await?;
        let reach = async |machine: &Machine| {
            let sight = match power.get(&machine.name).copied().unwrap_or(Power::Absent) {
                Power::Absent => Err(Sight::Absent),
                Power::Off => Err(Sight::Off),
                power => unless_unreachable(self.link(machine).await)?.map(|link| (link, power)),
            };
            anyhow::Ok((key(machine), sight))
        };
        let reached = try_join_all(machines.iter().map(reach)).await?;
        // Two runs meet at the same first host, so one of them goes on rather than neither.
        let linked = machines
            .iter()
            .zip(&reached)
            .filter_map(|(machine, (key, link))| Some((key, machine, link.as_ref().ok()?)));
        if let Some((_, machine, (link, _))) = linked.min_by_key(|(key, ..)| *key) {
            _ = unless_unreachable(self.lock(machine, &link.connection).await)?;
        }
        let see = async |machine: &Machine, (key, link): (String, Result<(Link, Power), Sight>)| {
            let sight = match link {
                Ok((link, power)) => unless_unreachable(self.see(machine, link, power).await)?
                    .map_or_else(|sight| sight, |seen| Sight::Up(seen.into())),
                Err(sight) => sight,
            };
            anyhow::Ok((key, sight))
        };
        Ok(try_join_all(machines.iter().zip(reached).map(|(machine, link)| see(machine, link)))
            .await?
            .into_iter()
            .collect())
    }

    pub async fn see(&self, machine: &Machine, link: Link, power: Power) -> Result<Seen, ConnectError> {
        self.lock(machine, &link.connection).await?;
        let observation = observe(&link.connection).await.map_err(ConnectError::Unreachable)?;
        let clock_offset = observation.facts.clock - jiff::Timestamp::now().as_millisecond();
        Ok(Seen { observation, power, skeg: link.skeg, clock_offset })
    }
}

pub(crate) async fn observe(connection: &Connection) -> Result<Observation> {
    let answer = tokio::time::timeout(OBSERVE_DEADLINE, connection.call(Observe)).await;
    answer.map_err(|_| anyhow!("it did not answer within {} s", OBSERVE_DEADLINE.as_secs()))?
}

fn unless_unreachable<T>(result: Result<T, ConnectError>) -> Result<Result<T, Sight>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(ConnectError::Unreachable(error)) => Ok(Err(Sight::Unusable(format!("{error:#}")))),
        Err(ConnectError::Untrusted(error)) => Err(error),
    }
}
