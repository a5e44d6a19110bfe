//! One command's hold on a cluster: its record, its lock and its machines.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use skeg_protocol::Connection;
use skeg_protocol::calls::WriteRecord;
use skeg_providers::Machine;
use skeg_spec::Cluster;
use skeg_state::{Entry, Holder, Lock, Outcome};
use tokio::sync::Mutex;

use crate::machines::{Machines, Sight, key};
use crate::record::Record;
use crate::{BadInput, Engine, refuse};

/// How a command names its cluster.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Name(&'a str),
    File(&'a Cluster),
}

pub(crate) struct Run<'a> {
    pub engine: &'a Engine,
    pub machines: Arc<Machines>,
    /// `None` if the command has only the cluster's name.
    pub addons: Option<crate::addons::Addons>,
    /// Whether this is the one command that may go on while the record has an unfinished restore.
    pub restores: AtomicBool,
    /// Of a hosted control plane.
    pub management: crate::hosted::Link,
    lock: Option<&'a Lock>,
    /// What the store holds.
    stored: Mutex<Option<Record>>,
    /// The connections of the control planes that keep a copy.
    keepers: std::sync::Mutex<BTreeMap<String, Connection>>,
    /// What the history says of this run, once it changes something.
    summary: std::sync::Mutex<Option<String>>,
}

/// A run that has just begun: the record with the file's intent in it, and a first look at the machines.
#[derive(Clone)]
pub(crate) struct Opening {
    pub record: Record,
    pub sights: BTreeMap<String, Sight>,
}

impl Subject<'_> {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::File(cluster) => &cluster.metadata.name,
        }
    }
}

impl Engine {
    pub(crate) async fn read(&self, name: &str) -> Result<Option<Record>> {
        self.store.read(name).await?.map(Record::parse).transpose()
    }

    pub(crate) async fn record(&self, name: &str) -> Result<Record> {
        let record = if skeg_state::is_name(name) { self.read(name).await? } else { None };
        Ok(record.ok_or_else(|| unknown(name))?)
    }

    /// Opens a run that changes nothing and locks nothing.
    pub(crate) async fn look(&self, subject: Subject<'_>) -> Result<(Run<'_>, Opening)> {
        Run::open(self, subject, None, None).await
    }

    /// Does `work` under the cluster's lock, and writes its end into the history.
    pub(crate) async fn change<T>(
        &self,
        subject: Subject<'_>,
        work: impl AsyncFnOnce(&Run<'_>, Opening) -> Result<T>,
    ) -> Result<T> {
        self.change_from(subject, None, work).await
    }

    /// Where the state has no record, `backed_up` stands in for a new one.
    pub(crate) async fn change_from<T>(
        &self,
        subject: Subject<'_>,
        backed_up: Option<Record>,
        work: impl AsyncFnOnce(&Run<'_>, Opening) -> Result<T>,
    ) -> Result<T> {
        if let Subject::Name(name) = subject {
            self.record(name).await?;
        }
        let working = async |lock: &Lock| {
            let (run, opening) = Run::open(self, subject, backed_up, Some(lock)).await?;
            let outcome = work(&run, opening).await;
            run.management.release().await;
            let logged = run.log(ending(&outcome)).await;
            outcome.and_then(|value| logged.map(|()| value))
        };
        self.locked(subject.name(), working).await
    }

    /// Does `work` for as long as it holds the cluster's lock.
    pub(crate) async fn locked<T>(&self, name: &str, work: impl AsyncFnOnce(&Lock) -> Result<T>) -> Result<T> {
        let lock = self.store.lock(name, Holder::current(&self.options.command)).await?;
        let outcome = tokio::select! {
            outcome = work(&lock) => outcome,
            _ = lock.lost() => bail!("another run has taken over the lock of `{name}`"),
        };
        let released = lock.release().await;
        outcome.and_then(|value| released.map(|()| value))
    }

    /// What the history says of this command.
    pub(crate) fn entry(&self, summary: String, outcome: Outcome) -> Entry {
        let command = self.options.command.clone();
        Entry { time: jiff::Timestamp::now(), who: Holder::current(&command).who, command, summary, outcome }
    }
}

pub(crate) fn unknown(name: &str) -> BadInput {
    BadInput(format!("there is no cluster named `{name}`; see `skeg list`"))
}

pub(crate) fn ending<T>(outcome: &Result<T>) -> Outcome {
    outcome.as_ref().map_or_else(|error| Outcome::Failed(headline(error)), |_| Outcome::Done)
}

/// The history is not encrypted, so the log lines that follow an error's first line stay out of it.
fn headline(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().to_owned()
}

impl<'a> Run<'a> {
    async fn open(
        engine: &'a Engine,
        subject: Subject<'_>,
        backed_up: Option<Record>,
        lock: Option<&'a Lock>,
    ) -> Result<(Self, Opening)> {
        let (stored, mut record) = match subject {
            Subject::Name(name) => engine.record(name).await.map(|record| (Some(record.clone()), record))?,
            Subject::File(cluster) => {
                let stored = engine.read(subject.name()).await?;
                let mut record = stored.clone().or(backed_up.clone()).map_or_else(|| Record::new(cluster), Ok)?;
                engine.intend(&mut record, cluster).await?;
                (stored, record)
            }
        };
        let management = crate::hosted::Link::default();
        Box::pin(management.catch_up(engine, subject, &mut record, stored.is_none(), lock.is_some())).await?;
        if record.site.is_none() && record.spec().provider.is_local() {
            engine.place(&mut record).await?;
        }
        if record.spec().provider.maker().is_some() {
            record.estate.get_or_insert_default();
        }
        let holder = lock.map(|_| Holder::current(&engine.options.command).to_string());
        let machines = Machines::new(engine, &record, holder).await?;
        let is_new = stored.is_none() && backed_up.is_none() && record.serial == 0;
        let addons = matches!(subject, Subject::File(_)).then(Default::default);
        let run = Self {
            engine,
            machines,
            addons,
            restores: false.into(),
            management,
            lock,
            stored: stored.into(),
            keepers: Default::default(),
            summary: None.into(),
        };
        let mut sights = run.machines.look(&known_machines(&record)).await?;
        if let Some(newer) = run.newer_record(&record, is_new, &sights).await? {
            engine.notice(format!("taking the keys and members of `{}` from its control plane", record.name()));
            let ours = std::mem::replace(&mut record, newer);
            match subject {
                Subject::File(cluster) => engine.intend(&mut record, cluster).await?,
                Subject::Name(_) => record.keep_operators_own(ours.spec()),
            }
            sights = run.machines.look(&known_machines(&record)).await?;
        }
        Ok((run, Opening { record, sights }))
    }

    /// The record that the control planes hold, if this state has none or an older one.
    async fn newer_record(
        &self,
        record: &Record,
        is_new: bool,
        sights: &BTreeMap<String, Sight>,
    ) -> Result<Option<Record>> {
        let machines = known_machines(record);
        let claimed = machines.iter().filter_map(|machine| {
            let observation = sights[&key(machine)].observation()?;
            Some((machine, observation.identity.as_ref()?, observation.record_serial))
        });
        let ours =
            claimed.filter(
                |(_, identity, _)| {
                    if is_new { identity.cluster == record.name() } else { identity.cluster_id == record.id }
                },
            );
        let Some((machine, _, serial)) = ours.max_by_key(|(.., serial)| *serial) else { return Ok(None) };
        if is_new && serial.is_none() {
            let (host, name) = (key(machine), record.name());
            refuse!(
                "{host} is a node of `{name}`, whose keys are neither in this state nor on a control plane in reach"
            );
        }
        if !is_new && serial <= Some(record.serial) {
            return Ok(None);
        }
        if self.engine.confinement.is_some() {
            refuse!("{} belongs to a `{}` that another state keeps; see `skeg move`", key(machine), record.name());
        }
        Record::copy_on(&self.machines.connect(machine).await?)
            .await
            .map(Some)
            .with_context(|| format!("on {}", key(machine)))
    }

    /// Stores `record`, if it differs from what is stored.
    pub async fn save(&self, record: &Record) -> Result<()> {
        self.write(&mut *self.stored.lock().await, record.clone()).await
    }

    pub async fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut stored = self.stored.lock().await;
        let mut record = stored.clone().context("the cluster has no record yet")?;
        change(&mut record);
        self.write(&mut stored, record).await
    }

    pub async fn saved(&self) -> Result<Record> {
        self.stored.lock().await.clone().context("the cluster has no record yet")
    }

    async fn write(&self, stored: &mut Option<Record>, mut record: Record) -> Result<()> {
        record.serial = record.serial.max(stored.as_ref().map_or(0, |stored| stored.serial));
        if stored.as_ref() == Some(&record) {
            return Ok(());
        }
        record.serial += 1;
        self.locked()?.write(&record).await?;
        // The next round begins by sending this copy again, and fails if it cannot.
        _ = Box::pin(self.management.copy(stored.insert(record.clone()))).await;
        let copy = serde_json::to_string(&record)?;
        let keepers = self.keepers.lock().unwrap().clone();
        // A control plane that misses this copy gets one when it is next seen.
        join_all(keepers.values().map(|keeper| keeper.call(WriteRecord(copy.as_str().into())))).await;
        Ok(())
    }

    /// Has a control plane keep a copy of the record from now on. `has` is the serial of the copy that it holds.
    pub async fn entrust(&self, machine: &Machine, has: Option<u64>) -> Result<()> {
        let stored = self.stored.lock().await;
        // A local node cannot outlive this state, so it needs a copy only for its backups and to sign for workers.
        let has_use = |record: &Record| record.spec().backups.is_some() || !record.spec().workers.is_empty();
        let Some(record) = stored.as_ref().filter(|record| record.site.is_none() || has_use(record)) else {
            return Ok(());
        };
        let connection = self.machines.connect(machine).await?;
        if has != Some(record.serial) {
            connection.call(WriteRecord(serde_json::to_string(record)?.into())).await?;
        }
        self.keepers.lock().unwrap().insert(machine.name.clone(), connection);
        Ok(())
    }

    /// Stops sending copies to a node that is about to be cleaned.
    pub fn relieve(&self, node: &str) {
        self.keepers.lock().unwrap().remove(node);
    }

    pub async fn forget_cluster(&self) -> Result<()> {
        self.locked()?.remove().await
    }

    /// Opens this run's entry in the history, once.
    pub async fn announce(&self, summary: String) -> Result<()> {
        if self.summary.lock().unwrap().is_some() {
            return Ok(());
        }
        *self.summary.lock().unwrap() = Some(summary);
        self.log(Outcome::Started).await
    }

    async fn log(&self, outcome: Outcome) -> Result<()> {
        let Some(summary) = self.summary.lock().unwrap().clone() else { return Ok(()) };
        self.locked()?.log(&self.engine.entry(summary, outcome)).await
    }

    fn locked(&self) -> Result<&Lock> {
        self.lock.context("a run that only looks cannot write")
    }
}

/// The file's hosts, and every member that is not among them.
pub(crate) fn known_machines(record: &Record) -> Vec<Machine> {
    let members = record.members.iter().map(|member| record.machine(member));
    let mut machines: BTreeMap<_, _> = members.map(|machine| (key(&machine), machine)).collect();
    for host in record.spec().pools().flat_map(|pool| pool.hosts) {
        let listed = Machine::for_host(host);
        machines.entry(key(&listed)).or_insert(listed).host = Some(host.clone());
    }
    machines.into_values().collect()
}
