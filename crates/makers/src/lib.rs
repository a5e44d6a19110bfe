//! Makes, lists, powers and destroys virtual machines, and what they share. Nothing here logs in to one.

mod aws;
mod cloud;
mod hetzner;
pub mod images;
mod kubevirt;
mod libvirt;
mod links;
pub mod retry;
mod user_data;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use skeg_artifacts::Artifacts;
use skeg_pki::Secret;
use skeg_spec::{MachineSettings, Role, Spec};

pub use user_data::{USER, UserData};

/// The label whose value, a cluster's ID, proves that skeg made a thing for that cluster.
pub const OWNER_LABEL: &str = "skeg.dev/cluster-id";

/// The cluster that a maker works for.
#[derive(Clone)]
pub struct Client {
    pub name: String,
    pub id: String,
    pub spec: Spec,
    /// For downloads.
    pub artifacts: Artifacts,
    /// How long any one wait may take.
    pub timeout: Duration,
    pub notify: Arc<dyn Fn(String) + Send + Sync>,
}

/// One machine to make.
#[derive(Clone, Debug)]
pub struct Order {
    pub name: String,
    pub role: Role,
    pub pool: String,
    /// From 1, and taken over by the machine that replaces it. It spreads a pool over zones.
    pub place: u32,
    /// Unique among the cluster's machines while this one exists, from 0.
    pub slot: u32,
    /// Random, and the same whenever this order is given again.
    pub token: String,
    pub settings: MachineSettings,
    /// For cloud-init.
    pub user_data: Secret,
}

/// A machine that carries the cluster's label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    pub name: String,
    pub running: bool,
    /// Where SSH reaches it, once it has an address.
    pub address: Option<String>,
    /// Where other nodes reach it. Left empty, they are those of the link that SSH comes in by.
    pub node_addresses: Vec<IpAddr>,
    /// What the cloud's controllers look for in its Node.
    pub provider_id: Option<String>,
    /// For its Node: zone, region and flavor.
    pub labels: BTreeMap<String, String>,
}

/// Where people reach the API, whichever control planes there are. It is empty for a hosted control plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Front {
    /// A load balancer's name or address, and port.
    pub endpoint: Option<(String, u16)>,
    pub virtual_ip: Option<IpAddr>,
}

/// Something that skeg can prove that it made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    /// In the provider's words, such as `load balancer`.
    pub kind: String,
    pub name: String,
    /// Whether [`Maker::prepare`] made it. Otherwise it is a machine, or belongs to one.
    pub shared: bool,
}

impl fmt::Display for Holding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// How SSH gets to a machine's address.
#[derive(Clone, Debug, PartialEq)]
pub enum WayIn {
    /// As the file and the user's configuration say.
    Direct,
    /// Through this host, as for `ssh -J`.
    Jump(String),
    /// Through this command's standard input and output.
    Command(Vec<String>),
}

/// Every method is safe to repeat and to cut off, and is called for many machines at once. Whatever is made gets
/// [`OWNER_LABEL`] in the call that makes it, and nothing without it is ever changed or removed.
#[async_trait]
pub trait Maker: Send + Sync {
    /// Makes what the machines share, or brings it up to date with the file.
    async fn prepare(&self) -> Result<Front>;

    /// Returns once the front leads to a control plane, which must be healthy for that.
    async fn await_front(&self) -> Result<()> {
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Found>>;

    /// Makes the machine or finishes making it, after [`Self::prepare`] on this maker. It ends running, with an
    /// address, and behind the load balancer if it is a control plane.
    async fn make(&self, order: &Order) -> Result<Found>;

    /// Returns once it runs, with an address.
    async fn power_on(&self, name: &str) -> Result<Found>;

    /// Shuts it down, and returns once it is off.
    async fn power_off(&self, name: &str) -> Result<()>;

    /// Why machines must not be powered off, as when they would come back with other addresses.
    fn objection_to_stopping(&self) -> Option<String> {
        None
    }

    /// How long something that was made may be missing from listings.
    fn listing_delay(&self) -> Duration {
        Duration::ZERO
    }

    fn way_in(&self, _name: &str) -> WayIn {
        WayIn::Direct
    }

    /// Takes a control plane out of the load balancer, ahead of its end.
    async fn withdraw(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Removes the machine and its disks, also if it was only half made or is gone.
    async fn destroy(&self, name: &str) -> Result<()>;

    /// All that [`Self::release`] would remove.
    async fn holdings(&self) -> Result<Vec<Holding>>;

    /// Removes every holding, machines included. Its error names whatever foreign thing stands in the way.
    async fn release(&self) -> Result<()>;
}

/// The maker that the client's file names. It makes no call yet.
pub async fn open(client: Client) -> Result<Box<dyn Maker>> {
    Ok(match client.spec.provider.clone().maker() {
        Some(skeg_spec::Maker::Hetzner(settings)) => Box::new(hetzner::Hetzner::open(client, settings.clone())?),
        Some(skeg_spec::Maker::Aws(settings)) => Box::new(aws::Aws::open(client, settings.clone())?),
        Some(skeg_spec::Maker::Libvirt(settings)) => Box::new(libvirt::Libvirt::new(client, settings.clone())),
        Some(skeg_spec::Maker::Kubevirt(settings)) => {
            Box::new(kubevirt::Kubevirt::connect(client, settings.clone()).await?)
        }
        None => bail!("the `{}` provider makes no virtual machines", client.spec.provider.name()),
    })
}
