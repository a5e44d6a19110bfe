//! Providers make, list, power and destroy machines, and say how to reach them. They know nothing of Kubernetes.

pub mod local;
pub mod made;
pub mod ssh;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use async_trait::async_trait;
use skeg_artifacts::Cached;
use skeg_protocol::{Connection, calls};
use skeg_spec::{Host, Mount, PortMapping};

/// What a provider needs to know of one machine.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// The node's name. For a host that was never reached, its address.
    pub name: String,
    pub cluster_id: String,
    /// How to reach an existing host.
    pub host: Option<Host>,
    /// A `known_hosts` file with the only keys that the host may show, under its `name`.
    pub host_keys: Option<std::path::PathBuf>,
    /// A command whose standard input and output lead to the host's SSH port.
    pub relay: Option<Vec<String>>,
    pub made: Option<made::Made>,
    /// The addresses that a machine made by skeg gets, one for each family.
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<PortMapping>,
    pub mounts: Vec<Mount>,
    pub outlets: Vec<Outlet>,
}

/// A port on a local node's loopback that leads to `host`, as this machine reaches it.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Outlet {
    pub node_port: u16,
    pub host: String,
    pub port: u16,
}

impl Machine {
    /// A host that is not known to be a node yet.
    pub fn for_host(host: &Host) -> Self {
        Self { name: host.address.clone(), host: Some(host.clone()), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// Not made yet, or gone.
    Absent,
    Off,
    On,
    /// On, but with ports that differ from those asked for; `start` mends that without disturbing it.
    OnWithOtherPorts,
    /// On, but with mounts that differ from those asked for; they take effect at its next boot.
    OnWithOtherMounts,
}

/// Why a machine could not be reached.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The rest of the cluster can be worked on without it.
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
    /// The whole run must stop, as for a changed host key.
    #[error("{0:#}")]
    Untrusted(anyhow::Error),
}

/// Every method is safe to repeat and to cut off, and may be called for many machines at once.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Whether machines are made and destroyed, rather than borrowed and given back.
    fn owns_machines(&self) -> bool;

    /// Itself, if its machines are virtual ones.
    fn as_made(&self) -> Option<&made::MadeProvider> {
        None
    }

    /// The skeg program that suits a machine, by the name or address under which [`Self::connect`] reached it.
    fn program_for(&self, machine: &str) -> Option<Cached>;

    /// The power of each of `machines`, by name. Borrowed hosts count as on.
    async fn list(&self, machines: &[Machine]) -> Result<BTreeMap<String, Power>>;

    /// Offers an `nft` program, for a provider that writes firewall rules on this machine.
    fn offer_nft(&self, _nft: Cached) {}

    /// Asks for any password that making machines needs, while no live progress can draw over the prompt.
    async fn authenticate(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the machine if need be and turns it on. Returns once it can be reached.
    async fn start(&self, machine: &Machine) -> Result<()>;

    /// Ends everything on the machine gently and keeps its data. A borrowed host stays on.
    async fn stop(&self, machine: &Machine, connection: Option<&Connection>) -> Result<()>;

    /// Ends a control plane's services gently, ahead of its destruction.
    async fn retire(&self, machine: &Machine, connection: &Connection) -> Result<()> {
        self.stop(machine, Some(connection)).await
    }

    /// Begins a reboot. The machine may be unreachable for a while afterwards.
    async fn reboot(&self, machine: &Machine, connection: &Connection) -> Result<()>;

    /// Removes the machine with its data, or returns a borrowed host to how it was.
    async fn destroy(&self, machine: &Machine, connection: Option<&Connection>) -> Result<()>;

    /// Removes what the machines shared, and any machine of this cluster that is left.
    async fn release(&self) -> Result<()>;

    /// Opens a new connection to skeg on the machine, as root. It leaves nothing behind on a blank host.
    async fn connect(&self, machine: &Machine) -> Result<Connection, ConnectError>;

    /// A command that runs `arguments` on the machine with the user's terminal, or a shell if there are none.
    async fn shell(&self, machine: &Machine, arguments: &[String]) -> Result<std::process::Command>;

    /// Puts a program on the machine.
    async fn stage(&self, connection: &Connection, cached: &Cached) -> Result<()> {
        let is_skeg = cached.program.name == skeg_protocol::ProgramName::Skeg;
        if is_skeg && connection.call(calls::StageSelf(cached.program.clone())).await? {
            return Ok(());
        }
        let call = calls::Stage { program: cached.program.clone(), archive_digest: cached.archive_digest.clone() };
        connection.upload(call, tokio::fs::File::open(&cached.archive).await?).await
    }

    /// Removes programs that nothing uses, except the folders in `keep`.
    async fn prune(&self, connection: &Connection, keep: Vec<String>) -> Result<()> {
        connection.call(calls::Prune { keep }).await
    }
}
