//! Local machines: namespaces, cgroups and their network. Everything here runs as root.
#![cfg(target_os = "linux")]

mod cgroup;
mod cluster;
mod command;
mod daemon;
mod enter;
mod files;
mod init;
mod machine;
mod network;
mod process;
mod programs;
mod relay;
mod serve;
mod sys;
mod wait;

use anyhow::{Result, bail};

use crate::cluster::Cluster;

/// Runs `skeg machines ARGUMENTS`. No thread may exist yet.
pub fn run(arguments: &[&str]) -> Result<()> {
    let cluster = |site| Cluster::new(serde_json::from_str(site)?);
    match *arguments {
        ["serve", site] => serve::serve(cluster(site)?),
        ["shell", site, node, ref command @ ..] => enter::shell(&cluster(site)?.machine(node)?, command),
        ["connect", site, node] => enter::serve_node(&cluster(site)?.machine(node)?),
        ["init"] => init::boot(&daemon::read_order()?),
        ["dns"] => relay::dns::serve(&daemon::read_order()?),
        ["outlet"] => relay::outlet::serve(&daemon::read_order()?),
        ["port"] => relay::port::serve(&daemon::read_order()?),
        _ => bail!("`skeg machines` is for skeg's own use"),
    }
}

/// A runtime that stays on the calling thread, and so in its namespaces.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
