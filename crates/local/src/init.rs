//! A node's first process: builds the node around itself, then becomes the supervisor.

mod etc;
mod filesystem;
mod kernel;
mod read_only;

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ipnet::IpNet;
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use skeg_protocol::paths;
use skeg_providers::local::Site;
use skeg_spec::Mount;

use crate::cgroup::Cgroup;
use crate::{command, daemon, network, sys};

/// Where each node holds on to the network namespace of the cluster's bridge.
pub const EDGE_MOUNT: &str = "/run/machine/edge";
/// What the supervisor itself has said since the boot.
const CONSOLE: &str = "/var/log/console.log";
/// The kernel loads other modules when they are first used, but programs look for these beforehand.
const MODULES: [&str; 3] = ["overlay", "nf_conntrack", "nf_tables"];

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub site: Site,
    pub name: String,
    pub root: PathBuf,
    pub programs: PathBuf,
    /// The skeg executable, as the node sees it.
    pub supervisor: String,
    pub cgroup: Cgroup,
    pub edge: PathBuf,
    pub addresses: Vec<IpNet>,
    pub mounts: Vec<Mount>,
}

pub fn boot(order: &Order) -> Result<()> {
    order.cgroup.make()?;
    order.cgroup.join()?;
    let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC;
    sys::unshare(namespaces | UnshareFlags::NEWCGROUP)?;
    if order.cgroup.pure_v2().is_some() {
        order.cgroup.leaf().make()?;
        order.cgroup.leaf().join()?;
        order.cgroup.delegate()?;
    }
    rustix::system::sethostname(order.name.as_bytes())?;
    let edge = File::open(&order.edge).context("the cluster's network is gone")?;
    network::plug_in(&order.site, &edge, &order.addresses).context("cannot connect it to the cluster's network")?;
    filesystem::build(order, &edge)?;

    let console = File::create(CONSOLE).with_context(|| format!("cannot write {CONSOLE}"))?;
    let mut launcher = daemon::announce_ready(daemon::null()?, &console)?;
    let error = set_environment(&mut Command::new(&order.supervisor)).args(["node", "supervise"]).exec();
    writeln!(launcher, "cannot run {}: {error}", order.supervisor)?;
    Err(error.into())
}

/// Nothing of the user's environment reaches a node.
pub fn set_environment(command: &mut Command) -> &mut Command {
    let path = format!("{}:{}", paths::BIN, command::SYSTEM_PATH);
    command.env_clear().envs([("PATH", &*path), ("HOME", "/root"), ("container", "skeg")]).current_dir("/")
}

/// Does nothing where the kernel's modules are not to be had, as in a container.
pub fn load_modules() -> Result<()> {
    let missing: Vec<_> = MODULES.into_iter().filter(|name| !Path::new("/sys/module").join(name).exists()).collect();
    let modules = Path::new("/lib/modules").join(&*rustix::system::uname().release().to_string_lossy());
    if let Some(modprobe) = command::find("modprobe").filter(|_| !missing.is_empty() && modules.exists()) {
        command::run(modprobe, &[&["--all"], &missing[..]].concat(), "")?;
    }
    Ok(())
}
