//! The calls that the root helper of one cluster answers. Each is safe to repeat, and to cut off at any point.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skeg_artifacts::Cached;
use skeg_protocol::Program;
use skeg_spec::{Mount, PortMapping};

use crate::Outlet;

skeg_protocol::calls!(
    List -> BTreeMap<String, State>,
    Start -> (),
    Stop -> (),
    Destroy -> (),
    Release -> (),
    Connect -> (),
    Stage -> (),
    Prune -> (),
);

/// Answers the state of every node that has been made, by name.
#[derive(Serialize, Deserialize)]
pub struct List;

#[derive(Serialize, Deserialize)]
pub enum State {
    Off,
    On {
        ports: Vec<PortMapping>,
        mounts: Vec<Mount>,
        outlets: Vec<Outlet>,
        /// Whether the host's link to the cluster and the DNS relay are there.
        relayed: bool,
    },
}

/// Boots the node unless it runs, and publishes exactly these ports.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<PortMapping>,
    pub mounts: Vec<Mount>,
    pub outlets: Vec<Outlet>,
    pub skeg: Stage,
    pub nft: Option<Stage>,
}

#[derive(Serialize, Deserialize)]
pub struct Stop(pub String);

#[derive(Serialize, Deserialize)]
pub struct Destroy(pub String);

#[derive(Serialize, Deserialize)]
pub struct Release;

/// Runs `skeg node serve` in the node, on a new connection to `socket`.
#[derive(Serialize, Deserialize)]
pub struct Connect {
    pub name: String,
    pub socket: PathBuf,
}

/// Gives all nodes the program in `source`.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub program: Program,
    pub source: PathBuf,
}

impl From<&Cached> for Stage {
    fn from(cached: &Cached) -> Self {
        Self { program: cached.program.clone(), source: cached.folder.clone() }
    }
}

/// Removes the programs that no node uses, except these folders.
#[derive(Serialize, Deserialize)]
pub struct Prune {
    pub keep: Vec<String>,
}
