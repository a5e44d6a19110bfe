//! The calls that a node answers. Each is safe to repeat, and to cut off at any point.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skeg_pki::{KeyPair, Secret};
use skeg_spec::Component;

use crate::{HostSettings, Identity, Observation, Program, Service};

crate::calls!(
    Observe -> Observation,
    Examine -> Examination,
    Preflight -> Vec<Problem>,
    Lock -> Option<String>,
    Claim -> (),
    ReadRecord -> Option<Secret>,
    WriteRecord -> (),
    Stage -> (),
    StageSelf -> bool,
    Download -> (),
    Prune -> (),
    ImportImage -> Vec<String>,
    Converge -> (),
    Start -> (),
    Stop -> (),
    Http -> u16,
    Resolve -> (),
    Logs -> (),
    Run -> String,
    SetEtcdAside -> (),
    SnapshotEtcd -> String,
    StreamEtcd -> u64,
    SalvageEtcd -> u64,
    SeedEtcd -> (),
    DropSeeds -> (),
    Retire -> (),
    PlantSeed -> (),
    Halt -> (),
    Reboot -> (),
    Reset -> (),
);

/// Changes nothing, and answers within about five seconds even when services hang.
#[derive(Serialize, Deserialize)]
pub struct Observe;

/// What no plan depends on, but a diagnosis does. Changes nothing.
#[derive(Serialize, Deserialize)]
pub struct Examine;

#[derive(Serialize, Deserialize)]
pub struct Examination {
    /// One for each data folder that exists.
    pub disks: Vec<Disk>,
    /// The destinations that have a route.
    pub routes: BTreeSet<ipnet::IpNet>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub path: String,
    /// The same for folders on one file system.
    pub id: u64,
    pub size: u64,
    pub free: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

/// Says what keeps a blank host from becoming a node. Changes nothing.
#[derive(Serialize, Deserialize)]
pub struct Preflight {
    pub settings: HostSettings,
    /// Whether skeg brings its own `nft`.
    pub brings_nft: bool,
    pub runs_etcd: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub what: String,
    pub remedy: String,
}

/// Locks the host until this connection ends, or answers who holds it. A holder that is just going is waited for.
#[derive(Serialize, Deserialize)]
pub struct Lock {
    pub holder: String,
}

/// Makes the host this node and puts the settings into effect, for later boots too. Refuses another cluster's host.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub identity: Identity,
    pub settings: HostSettings,
}

#[derive(Serialize, Deserialize)]
pub struct ReadRecord;

#[derive(Serialize, Deserialize)]
pub struct WriteRecord(pub Secret);

/// Installs a program from the body, a tar archive of its folder in zstd.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub program: Program,
    pub archive_digest: String,
}

/// Installs the folder that the answering skeg runs from, if that is this program. Answers whether it is.
#[derive(Serialize, Deserialize)]
pub struct StageSelf(pub Program);

/// Installs an upstream program by downloading it on the node.
#[derive(Serialize, Deserialize)]
pub struct Download {
    pub program: Program,
    pub mirror: Option<String>,
    pub proxy: skeg_spec::Proxy,
}

/// Removes programs, except these folders and those that an installed service or a running process uses.
#[derive(Serialize, Deserialize)]
pub struct Prune {
    pub keep: Vec<String>,
}

/// Gives containerd the image archive in the body, pinned against collection, and answers the images' names.
#[derive(Serialize, Deserialize)]
pub struct ImportImage {
    pub digest: String,
}

/// Installs a service, starts or restarts it, and waits until it is healthy. The agent is told to reload instead.
///
/// If it does not get healthy, the last settled form is put back and started, and the error ends with its log.
#[derive(Serialize, Deserialize)]
pub struct Converge {
    pub service: Service,
    pub fingerprint: String,
    /// By stem.
    pub key_pairs: BTreeMap<String, KeyPair>,
    /// Overrides the environment until it has been healthy once, so that etcd can never found a cluster twice.
    pub first_start: BTreeMap<String, String>,
    pub wait: Wait,
}

/// How long a service gets, and what it must do in that time. A process that dies fails the wait early.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wait {
    pub deadline: Duration,
    /// How long it must stay up once healthy.
    pub hold: Duration,
}

/// Starts a service as installed, now and at every boot, and waits until it is healthy.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub component: Component,
    pub wait: Wait,
}

/// Lets a service finish its work, and returns once it has ended. It starts again at the next boot.
#[derive(Serialize, Deserialize)]
pub struct Stop(pub Component);

/// A request to this control plane's own API server or etcd, with the node's credentials.
/// The answer is the status, and its body the response's.
#[derive(Serialize, Deserialize)]
pub struct Http {
    pub server: Server,
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Server {
    /// On this address of the node.
    Api(IpAddr),
    /// On loopback.
    Etcd,
    /// The API server of a cluster that is to be adopted, on this address of the node.
    Kubeadm(IpAddr),
}

/// Asks a DNS server for a name's address in the server's own family, again and again until it has one.
#[derive(Serialize, Deserialize)]
pub struct Resolve {
    pub server: IpAddr,
    pub name: String,
    pub deadline: Duration,
}

/// The answer's body is the end of a service's log.
#[derive(Serialize, Deserialize)]
pub struct Logs {
    pub component: Component,
    pub lines: u32,
    pub follow: bool,
}

/// Runs a command as root, with no shell, and answers its output. A failure ends with the last lines of that.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub deadline: Duration,
}

/// Stops etcd, forgets its service, and moves any data under `SNAPSHOTS`, so that it can join afresh.
#[derive(Serialize, Deserialize)]
pub struct SetEtcdAside;

/// Saves a snapshot under `SNAPSHOTS`, keeps the newest few, and answers its path.
#[derive(Serialize, Deserialize)]
pub struct SnapshotEtcd {
    pub label: String,
}

/// The answer is the size of a snapshot of the running etcd, and its body the snapshot. No disk is used.
#[derive(Serialize, Deserialize)]
pub struct StreamEtcd;

/// Like [`StreamEtcd`], for a member without a quorum: stops it and keeps a copy of its database, once for each `id`.
#[derive(Serialize, Deserialize)]
pub struct SalvageEtcd {
    pub id: String,
}

/// Makes a member's data from the snapshot in the body, out of sight of any etcd that runs here.
#[derive(Serialize, Deserialize)]
pub struct SeedEtcd {
    /// Names the seed, and keeps the restored etcd apart from every other.
    pub id: String,
    pub etcd: Program,
    pub size: u64,
    /// A salvaged database has none.
    pub has_checksum: bool,
    pub name: String,
    pub peer_url: String,
    /// Every founder, as `NAME=URL`.
    pub founders: Vec<String>,
    pub revision_bump: u64,
}

#[derive(Serialize, Deserialize)]
pub struct DropSeeds;

/// Ends and forgets Kubernetes' own services, and does [`SetEtcdAside`]. The agent and the pods go on.
#[derive(Serialize, Deserialize)]
pub struct Retire;

/// Makes a seed etcd's data. It fails if there is no such seed, or if etcd has data.
#[derive(Serialize, Deserialize)]
pub struct PlantSeed {
    pub id: String,
}

/// Hands on the virtual IP, then stops every service and pod in order. They stay stopped, across boots too,
/// until each is started.
#[derive(Serialize, Deserialize)]
pub struct Halt;

/// Hands on the virtual IP, stops the API server gently, answers, and then reboots.
#[derive(Serialize, Deserialize)]
pub struct Reboot;

/// Returns a host of this cluster to how it was. A blank host is left alone, and another cluster's refused.
#[derive(Serialize, Deserialize)]
pub struct Reset {
    pub cluster_id: String,
}
