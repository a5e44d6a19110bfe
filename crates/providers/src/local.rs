//! Nodes as namespaces on this machine. This side runs as the user, and asks one helper for all that needs root.

pub mod calls;
mod helper;
pub mod routes;
mod site;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use skeg_artifacts::Cached;
use skeg_protocol::{Call, Connection};
use tokio::io::BufReader;
use tokio::net::UnixListener;

use self::helper::Helper;
pub use self::site::Site;
use crate::{ConnectError, Machine, Power, Provider};

const GREETING_DEADLINE: Duration = Duration::from_secs(30);

pub struct LocalProvider {
    site: Site,
    skeg: Cached,
    nft: OnceLock<Cached>,
    helper: Helper,
}

impl LocalProvider {
    /// `skeg` is the program that nodes boot. Nothing is started until it is needed.
    /// `notify` gets each line that the root helper has for the user.
    pub fn new(site: Site, skeg: Cached, notify: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { site, skeg, nft: OnceLock::new(), helper: Helper::new(std::sync::Arc::new(notify)) }
    }

    async fn call<C: Call>(&self, call: C) -> Result<C::Reply> {
        self.helper.connection(&self.site).await?.call(call).await
    }

    /// Spares the user a password prompt when there is nothing to look at or remove.
    async fn call_if_made<C: Call<Reply: Default>>(&self, call: C) -> Result<C::Reply> {
        match self.site.folder.try_exists() {
            Ok(false) => Ok(C::Reply::default()),
            _ => self.call(call).await,
        }
    }

    async fn enter(&self, machine: &Machine) -> Result<Connection> {
        // A socket's path must be short, which `TMPDIR` need not be.
        let mut private = tempfile::Builder::new();
        private.prefix("skeg-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = private.tempdir_in("/tmp").context("cannot make a folder in /tmp")?;
        let socket = folder.path().join("node");
        let listener = UnixListener::bind(&socket)?;
        self.call(calls::Connect { name: machine.name.clone(), socket }).await?;
        drop(folder);
        let greeted = async {
            let (input, output) = listener.accept().await?.0.into_split();
            Connection::open(BufReader::new(input), output, ()).await
        };
        tokio::time::timeout(GREETING_DEADLINE, greeted).await.context("it sent no greeting in time")?
    }
}

#[async_trait]
impl Provider for LocalProvider {
    fn owns_machines(&self) -> bool {
        true
    }

    fn program_for(&self, _: &str) -> Option<Cached> {
        Some(self.skeg.clone())
    }

    async fn list(&self, machines: &[Machine]) -> Result<BTreeMap<String, Power>> {
        let made = self.call_if_made(calls::List).await?;
        let power = |machine: &Machine| match made.get(&machine.name) {
            None => Power::Absent,
            Some(calls::State::Off) => Power::Off,
            Some(calls::State::On { ports, relayed, .. }) if !relayed || !same_ports(ports, &machine.ports) => {
                Power::OnWithOtherPorts
            }
            Some(calls::State::On { outlets, .. }) if !same_ports(outlets, &machine.outlets) => Power::OnWithOtherPorts,
            Some(calls::State::On { mounts, .. }) if *mounts != machine.mounts => Power::OnWithOtherMounts,
            Some(calls::State::On { .. }) => Power::On,
        };
        Ok(machines.iter().map(|machine| (machine.name.clone(), power(machine))).collect())
    }

    fn offer_nft(&self, nft: Cached) {
        _ = self.nft.set(nft);
    }

    async fn authenticate(&self) -> Result<()> {
        self.helper.connection(&self.site).await.map(drop)
    }

    async fn start(&self, machine: &Machine) -> Result<()> {
        let Machine { name, addresses, ports, mounts, outlets, .. } = machine.clone();
        let (skeg, nft) = ((&self.skeg).into(), self.nft.get().map(Into::into));
        self.call(calls::Start { name, addresses, ports, mounts, outlets, skeg, nft }).await
    }

    async fn stop(&self, machine: &Machine, _: Option<&Connection>) -> Result<()> {
        self.call_if_made(calls::Stop(machine.name.clone())).await
    }

    async fn reboot(&self, machine: &Machine, connection: &Connection) -> Result<()> {
        self.stop(machine, Some(connection)).await?;
        self.start(machine).await
    }

    async fn destroy(&self, machine: &Machine, _: Option<&Connection>) -> Result<()> {
        self.call_if_made(calls::Destroy(machine.name.clone())).await
    }

    async fn release(&self) -> Result<()> {
        self.call_if_made(calls::Release).await
    }

    async fn connect(&self, machine: &Machine) -> Result<Connection, ConnectError> {
        let connection = self.enter(machine).await.with_context(|| format!("cannot reach node `{}`", machine.name));
        connection.map_err(ConnectError::Unreachable)
    }

    async fn shell(&self, machine: &Machine, arguments: &[String]) -> Result<Command> {
        let mut command = helper::as_root("shell", &self.site)?;
        command.arg(&machine.name).args(arguments);
        Ok(command)
    }

    async fn stage(&self, _: &Connection, cached: &Cached) -> Result<()> {
        self.call(calls::Stage::from(cached)).await
    }

    async fn prune(&self, _: &Connection, mut keep: Vec<String>) -> Result<()> {
        keep.extend(self.nft.get().into_iter().chain([&self.skeg]).map(|cached| cached.program.folder()));
        self.call(calls::Prune { keep }).await
    }
}

fn same_ports<T: PartialEq>(published: &[T], wanted: &[T]) -> bool {
    published.len() == wanted.len() && wanted.iter().all(|port| published.contains(port))
}
