//! Existing hosts, reached through the system's OpenSSH with one connection each.

mod bootstrap;
mod host_keys;
mod password;
mod quoting;
mod route;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use skeg_artifacts::bundle::{BadBundle, Bundle};
use skeg_artifacts::{Artifacts, Cached};
use skeg_protocol::{Connection, calls};
use skeg_spec::{Arch, Host, Ssh};
use tokio::sync::Semaphore;

use crate::{ConnectError, Machine, Power, Provider};
use bootstrap::Platform;
use password::Refused;
use route::Route;
use session::Session;

/// sshd starts to drop connections when ten have not yet logged in (`MaxStartups`), and a bastion has other users too.
const LOGINS_THROUGH_JUMP_HOSTS: usize = 8;

pub struct SshProvider {
    settings: Ssh,
    artifacts: Artifacts,
    node_binaries: BTreeMap<Arch, PathBuf>,
    bundle: Option<Arc<Bundle>>,
    programs: tokio::sync::Mutex<BTreeMap<Platform, Cached>>,
    chosen: Mutex<BTreeMap<String, Cached>>,
    passwords: password::Passwords,
    /// By host. Trying a wrong password in every round of a run would lock the account.
    refusals: Mutex<BTreeMap<String, Refused>>,
    jump_logins: Semaphore,
    /// The jump hosts whose keys have had their chance to be recorded.
    jump_hosts_met: tokio::sync::Mutex<BTreeSet<String>>,
}

impl SshProvider {
    pub fn new(settings: Ssh, artifacts: Artifacts, node_binaries: BTreeMap<Arch, PathBuf>) -> Self {
        Self {
            settings,
            artifacts,
            node_binaries,
            bundle: None,
            programs: Default::default(),
            chosen: Default::default(),
            passwords: Default::default(),
            refusals: Default::default(),
            jump_logins: Semaphore::new(LOGINS_THROUGH_JUMP_HOSTS),
            jump_hosts_met: Default::default(),
        }
    }

    /// Hosts that the bundle is not for are then refused before anything is sent to them.
    pub fn with_bundle(self, bundle: Option<Arc<Bundle>>) -> Self {
        Self { bundle, ..self }
    }

    async fn route(&self, machine: &Machine) -> Result<Route> {
        let mut route = Route::to(host_of(machine)?, &self.settings).await?;
        if let Some(command) = &machine.relay {
            route.relay_through(command);
        }
        match &machine.host_keys {
            Some(file) => route.trusting_only(&machine.name, file),
            None => Ok(route),
        }
    }

    async fn open(&self, machine: &Machine) -> Result<Connection> {
        let host = host_of(machine)?;
        let route = self.route(machine).await?;
        if let Some(refused) = self.refusals.lock().unwrap().get(&route.key_name()) {
            return Err(refused.clone().into());
        }
        let (mut session, platform) = self.log_in(&route).await?;
        let program = self.program(platform).await?;
        let password_file = host.sudo_password_file.as_ref().or(self.settings.sudo_password_file.as_ref());
        bootstrap::become_root(&mut session, self.passwords.get(password_file)).await.inspect_err(|error| {
            let refused = error.downcast_ref().cloned();
            self.refusals.lock().unwrap().extend(refused.map(|refused| (route.key_name(), refused)));
        })?;
        bootstrap::start(&mut session, &program).await?;
        let connection = session.into_connection().await?;
        self.chosen.lock().unwrap().extend([(host.address.clone(), program.clone()), (machine.name.clone(), program)]);
        Ok(connection)
    }

    async fn log_in(&self, route: &Route) -> Result<(Session, Platform)> {
        let mut met = self.jump_hosts_met.lock().await;
        let mut first_contact = false;
        for jump in route.jumps() {
            first_contact |= met.insert(jump.key_name()) && !host_keys::is_known(jump).await?;
        }
        // Each `ssh` that finds a key missing appends it, so the first one through goes alone.
        let _alone = first_contact.then_some(met);
        let _turn = match route.jumps().next() {
            Some(_) => Some(self.jump_logins.acquire().await?),
            None => None,
        };
        bootstrap::begin(route).await
    }

    async fn program(&self, platform: Platform) -> Result<Cached> {
        let mut programs = self.programs.lock().await;
        if let Some(program) = programs.get(&platform) {
            return Ok(program.clone());
        }
        let given = self.node_binaries.get(&platform.arch).map(PathBuf::as_path);
        let given = match &self.bundle {
            Some(bundle) => self.artifacts.node_binary(bundle, platform.arch, given).await?,
            None => given.map(Into::into),
        };
        let program = self.artifacts.skeg(platform.arch, given.as_deref(), platform.glibc).await?;
        programs.insert(platform, program.clone());
        Ok(program)
    }
}

fn host_of(machine: &Machine) -> Result<&Host> {
    machine.host.as_ref().with_context(|| format!("`{}` has no address for ssh", machine.name))
}

fn required<'a>(connection: Option<&'a Connection>, action: &str, machine: &Machine) -> Result<&'a Connection> {
    connection.ok_or_else(|| anyhow!("cannot {action} `{}`, because it cannot be reached", machine.name))
}

#[async_trait]
impl Provider for SshProvider {
    fn owns_machines(&self) -> bool {
        false
    }

    fn program_for(&self, machine: &str) -> Option<Cached> {
        self.chosen.lock().unwrap().get(machine).cloned()
    }

    async fn list(&self, machines: &[Machine]) -> Result<BTreeMap<String, Power>> {
        Ok(machines.iter().map(|machine| (machine.name.clone(), Power::On)).collect())
    }

    async fn start(&self, _: &Machine) -> Result<()> {
        Ok(())
    }

    async fn stop(&self, machine: &Machine, connection: Option<&Connection>) -> Result<()> {
        required(connection, "stop", machine)?.call(calls::Halt).await
    }

    async fn reboot(&self, _: &Machine, connection: &Connection) -> Result<()> {
        connection.call(calls::Reboot).await
    }

    async fn destroy(&self, machine: &Machine, connection: Option<&Connection>) -> Result<()> {
        required(connection, "reset", machine)?.call(calls::Reset { cluster_id: machine.cluster_id.clone() }).await
    }

    async fn release(&self) -> Result<()> {
        Ok(())
    }

    async fn connect(&self, machine: &Machine) -> Result<Connection, ConnectError> {
        self.open(machine).await.map_err(|error| {
            let address = machine.host.as_ref().map_or(&machine.name, |host| &host.address);
            // The advice for a changed key does not fit a key that skeg chose.
            let is_stranger = machine.host_keys.is_some()
                && error.downcast_ref().is_some_and(|it: &host_keys::Untrusted| it.is_about(&machine.name));
            let error =
                if is_stranger { anyhow!("it shows another host key than the one that skeg gave it") } else { error };
            let stops_the_run = error.is::<host_keys::Untrusted>() || error.is::<BadBundle>();
            let kind = if stops_the_run { ConnectError::Untrusted } else { ConnectError::Unreachable };
            kind(error.context(format!("cannot connect to {address}")))
        })
    }

    async fn shell(&self, machine: &Machine, arguments: &[String]) -> Result<std::process::Command> {
        let route = self.route(machine).await?;
        let terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut command = route.command(if terminal { &["-t"] } else { &["-T"] });
        if !arguments.is_empty() {
            command.arg(quoting::in_sh(&quoting::join(arguments)));
        }
        Ok(command)
    }
}
