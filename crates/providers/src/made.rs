//! Virtual machines: a maker makes and powers them, and from there on they are SSH hosts.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use futures::future::join_all;
use skeg_artifacts::Cached;
use skeg_makers::retry::until;
use skeg_makers::{Found, Maker, Order, USER, WayIn};
use skeg_pki::SshKey;
use skeg_protocol::{Connection, calls};
use skeg_spec::Host;

use crate::ssh::SshProvider;
use crate::{ConnectError, Machine, Power, Provider};

/// An emulated machine boots for minutes, and the user's own data may install packages.
const BOOT_DEADLINE: Duration = Duration::from_secs(900);

/// What a machine was ordered with.
#[derive(Clone, Debug)]
pub struct Made {
    pub order: Order,
    pub login_key: SshKey,
    /// In the user data, where the provider and perhaps pods can read it.
    pub first_host_key: SshKey,
    /// It replaces the first as the last step of making, so a machine that shows it is finished.
    pub host_key: SshKey,
    /// Whether it has been seen finished.
    pub is_known: bool,
    /// Whether skeg brings no `nft`. Most cloud images have none either.
    pub needs_nft: bool,
}

pub struct MadeProvider {
    pub maker: Box<dyn Maker>,
    ssh: SshProvider,
    /// For the files that `ssh` needs. All of them can be written again.
    folder: PathBuf,
    /// Stands for the program of a machine that is still to be made, since a plan needs only its version.
    skeg: Cached,
    timeout: Duration,
    /// The last listing.
    found: Mutex<BTreeMap<String, Found>>,
    /// Machines that this run started. A listing may lag behind.
    started: Mutex<BTreeMap<String, Found>>,
    /// Logins that were made to see whether one works, kept for whoever connects next.
    spare: Mutex<BTreeMap<String, Connection>>,
}

impl MadeProvider {
    pub fn new(maker: Box<dyn Maker>, ssh: SshProvider, folder: PathBuf, skeg: Cached, timeout: Duration) -> Self {
        let (found, started, spare) = Default::default();
        Self { maker, ssh, folder, skeg, timeout, found, started, spare }
    }

    /// The machines with the cluster's label, as last listed.
    pub fn found(&self) -> BTreeMap<String, Found> {
        self.found.lock().unwrap().clone()
    }

    pub fn find(&self, name: &str) -> Option<Found> {
        self.found.lock().unwrap().get(name).cloned()
    }

    fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        let write = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(content.as_bytes())?;
            anyhow::Ok(file.persist(&path)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// The machine as a host that must show one of `keys`.
    fn as_host(&self, machine: &Machine, keys: &[&SshKey]) -> Result<Machine> {
        let address = self.find(&machine.name).and_then(|found| found.address);
        let address = address.with_context(|| format!("`{}` has no address", machine.name))?;
        let login_key = made(machine)?.login_key.private.expose();
        let identity_file = Some(self.write(&format!("{}.key", machine.name), login_key)?);
        let (jump, relay) = match self.maker.way_in(&machine.name) {
            WayIn::Direct => (None, None),
            WayIn::Jump(host) => (Some(host), None),
            WayIn::Command(words) => (None, Some(words)),
        };
        let host = Host { address, user: Some(USER.into()), identity_file, jump, ..Host::default() };
        let lines: String = keys.iter().map(|key| format!("{} {}\n", machine.name, key.public)).collect();
        let host_keys = Some(self.write(&format!("{}.{}.known_hosts", machine.name, keys.len()), &lines)?);
        Ok(Machine { host: Some(host), host_keys, relay, ..machine.clone() })
    }

    async fn log_in(&self, machine: &Machine, keys: &[&SshKey]) -> Result<Connection> {
        Ok(self.ssh.connect(&self.as_host(machine, keys)?).await?)
    }

    /// Until cloud-init has run, a machine may refuse the login or show another key.
    async fn await_login(&self, machine: &Machine, keys: &[&SshKey]) -> Result<Connection> {
        let last = Mutex::new(anyhow!("no answer"));
        let attempt = async || Ok(self.log_in(machine, keys).await.map_err(|error| *last.lock().unwrap() = error).ok());
        let outcome = until("it to take logins", BOOT_DEADLINE.max(self.timeout), attempt).await;
        outcome.map_err(|error| last.into_inner().unwrap().context(error))
    }

    fn note_started(&self, found: Found) {
        for machines in [&self.found, &self.started] {
            machines.lock().unwrap().insert(found.name.clone(), found.clone());
        }
    }

    fn keep(&self, machine: &Machine, connection: Connection) {
        self.spare.lock().unwrap().insert(machine.name.clone(), connection);
    }

    fn forget(&self, machine: &Machine) {
        self.started.lock().unwrap().remove(&machine.name);
        self.spare.lock().unwrap().remove(&machine.name);
    }

    async fn make(&self, machine: &Machine, made: &Made) -> Result<()> {
        self.note_started(self.maker.make(&made.order).await?);
        let connection = self.await_login(machine, &[&made.first_host_key, &made.host_key]).await?;
        let (key, nft) = (&made.host_key, made.needs_nft.to_string());
        let env = [("PRIVATE", key.private.expose()), ("PUBLIC", &key.public), ("NEEDS_NFT", &nft)];
        let finish = calls::Run {
            command: ["/bin/sh", "-c", include_str!("made/finish.sh")].map(String::from).into(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            deadline: BOOT_DEADLINE.max(self.timeout),
        };
        connection.call(finish).await.context("its first boot did not end well")?;
        self.keep(machine, connection);
        Ok(())
    }

    async fn power(&self, machine: &Machine) -> Power {
        let running = self.find(&machine.name).map(|found| found.running);
        match (running, &machine.made) {
            (Some(true), Some(made)) if !made.is_known => match self.connect(machine).await {
                Ok(connection) => {
                    self.keep(machine, connection);
                    Power::On
                }
                Err(_) => Power::Absent,
            },
            (Some(true), Some(_)) => Power::On,
            (Some(false), Some(made)) if made.is_known => Power::Off,
            _ => Power::Absent,
        }
    }
}

fn made(machine: &Machine) -> Result<&Made> {
    machine.made.as_ref().with_context(|| format!("`{}` is not in the cluster's record", machine.name))
}

#[async_trait]
impl Provider for MadeProvider {
    fn owns_machines(&self) -> bool {
        true
    }

    fn as_made(&self) -> Option<&Self> {
        Some(self)
    }

    fn program_for(&self, machine: &str) -> Option<Cached> {
        self.ssh.program_for(machine).or(Some(self.skeg.clone()))
    }

    /// A machine that is half made counts as absent, since making it again finishes it.
    async fn list(&self, machines: &[Machine]) -> Result<BTreeMap<String, Power>> {
        let listed = self.maker.list().await.context("cannot list the cluster's machines")?;
        let mut found: BTreeMap<_, _> = listed.into_iter().map(|found| (found.name.clone(), found)).collect();
        found.extend(self.started.lock().unwrap().clone());
        *self.found.lock().unwrap() = found;
        let power = async |machine: &Machine| (machine.name.clone(), self.power(machine).await);
        Ok(join_all(machines.iter().map(power)).await.into_iter().collect())
    }

    async fn start(&self, machine: &Machine) -> Result<()> {
        let made = made(machine)?;
        if !made.is_known {
            return self.make(machine, made).await;
        }
        self.note_started(self.maker.power_on(&machine.name).await?);
        self.keep(machine, self.await_login(machine, &[&made.host_key]).await?);
        Ok(())
    }

    async fn stop(&self, machine: &Machine, connection: Option<&Connection>) -> Result<()> {
        if let Some(objection) = self.maker.objection_to_stopping() {
            bail!(objection);
        }
        if connection.is_some() {
            self.ssh.stop(machine, connection).await?;
        }
        self.forget(machine);
        self.maker.power_off(&machine.name).await
    }

    async fn retire(&self, machine: &Machine, connection: &Connection) -> Result<()> {
        self.maker.withdraw(&machine.name).await?;
        self.ssh.retire(machine, connection).await
    }

    async fn reboot(&self, machine: &Machine, connection: &Connection) -> Result<()> {
        self.ssh.reboot(machine, connection).await
    }

    async fn destroy(&self, machine: &Machine, _: Option<&Connection>) -> Result<()> {
        self.forget(machine);
        self.maker.destroy(&machine.name).await
    }

    async fn release(&self) -> Result<()> {
        self.maker.release().await?;
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder).with_context(|| format!("cannot remove {}", self.folder.display()))?;
        }
        Ok(())
    }

    /// Another key means that the address is somebody else's now, which is no reason to stop the whole run.
    async fn connect(&self, machine: &Machine) -> Result<Connection, ConnectError> {
        let spare = self.spare.lock().unwrap().remove(&machine.name);
        match spare.filter(Connection::is_open) {
            Some(connection) => Ok(connection),
            None => async { self.log_in(machine, &[&made(machine)?.host_key]).await }
                .await
                .map_err(ConnectError::Unreachable),
        }
    }

    async fn shell(&self, machine: &Machine, arguments: &[String]) -> Result<std::process::Command> {
        self.list(&[]).await?;
        let made = made(machine)?;
        // A machine whose first boot failed is the one that most needs looking into.
        let keys = [&made.host_key, &made.first_host_key];
        self.ssh.shell(&self.as_host(machine, &keys[..if made.is_known { 1 } else { 2 }])?, arguments).await
    }
}
