//! One node, seen from outside: starting, stopping and removing it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use skeg_providers::Outlet;
use skeg_providers::local::calls::{Start, State};
use skeg_spec::{Mount, PortMapping};

use crate::cgroup::Cgroup;
use crate::cluster::{Cluster, Footing};
use crate::files::{self, Lock};
use crate::process::Process;
use crate::{daemon, init, network, relay, wait};

/// How long a node gets to stop its services before it is killed.
const GRACE: Duration = Duration::from_secs(30);
const LONGEST_NAME: usize = 64;

pub struct Machine<'a> {
    cluster: &'a Cluster,
    pub name: String,
    folder: PathBuf,
}

/// Each thing is written here before it is made.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    init: Option<Process>,
    /// Whether `init` got as far as becoming the supervisor.
    booted: bool,
    cgroup: Cgroup,
    /// Its port of the bridge.
    link: String,
    mounts: Vec<Mount>,
    relays: Vec<(PortMapping, Process)>,
    outlets: Vec<(Outlet, Process)>,
}

impl Record {
    fn running_init(&self) -> Option<&Process> {
        self.init.as_ref().filter(|init| self.booted && init.is_running())
    }
}

impl<'a> Machine<'a> {
    pub fn new(cluster: &'a Cluster, name: &str) -> Result<Self> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        ensure!(plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()), "`{name}` is not a node's name");
        ensure!(name.len() <= LONGEST_NAME, "the node name `{name}` is longer than {LONGEST_NAME} characters");
        Ok(Self { cluster, name: name.into(), folder: cluster.path("nodes").join(name) })
    }

    /// The node's own files, as the host sees them.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    fn record(&self) -> Result<Record> {
        files::read_record(&self.folder.join("running.json"))
    }

    fn save(&self, record: &Record) -> Result<()> {
        files::write_record(&self.folder.join("running.json"), record)
    }

    fn lock(&self) -> Result<Lock> {
        self.cluster.lock(&format!("node-{}", self.name))
    }

    pub fn running_init(&self) -> Result<Option<Process>> {
        Ok(self.record()?.running_init().cloned())
    }

    /// Its init, and the cgroup for further processes.
    pub fn way_in(&self) -> Result<(Process, Cgroup)> {
        let record = self.record()?;
        let init = record.running_init().with_context(|| format!("node `{}` is not running", self.name))?;
        Ok((init.clone(), record.cgroup.leaf()))
    }

    pub fn state(&self, relayed: bool) -> Result<State> {
        let record = self.record()?;
        if record.running_init().is_none() {
            return Ok(State::Off);
        }
        let ports = record.relays.into_iter().filter(|(_, relay)| relay.is_running()).map(|(port, _)| port).collect();
        let outlets = record.outlets.into_iter().filter(|(_, relay)| relay.is_running()).map(|(it, _)| it).collect();
        Ok(State::On { ports, mounts: record.mounts, outlets, relayed })
    }

    pub fn start(&self, call: &Start, footing: &Footing) -> Result<()> {
        let _lock = self.lock()?;
        if self.running_init()?.is_some() {
            return self.publish(call, footing).and_then(|()| self.open_outlets(call, footing));
        }
        self.end()?;
        files::make_folder(self.root())?;
        // Ports come first, so that one that is taken leaves nothing running.
        let started = self.publish(call, footing).and_then(|()| self.boot(call, footing));
        if started.is_err() {
            self.end()?;
        }
        started.and_then(|()| self.open_outlets(call, footing))
    }

    fn boot(&self, call: &Start, footing: &Footing) -> Result<()> {
        let site = &self.cluster.site;
        let addresses = network::with_prefixes(site, &call.addresses)?;
        let mut command = Command::new("/proc/self/exe");
        command.args(["machines", "init"]);
        let waiting = daemon::spawn(command, UnshareFlags::NEWPID)?;
        let record = Record {
            init: Some(waiting.process.clone()),
            booted: false,
            cgroup: footing.cgroup.child(&format!("node-{}", self.name)),
            link: network::port_name(addresses[0].addr()),
            mounts: call.mounts.clone(),
            relays: self.record()?.relays,
            outlets: Vec::new(),
        };
        self.save(&record)?;
        waiting.order(&init::Order {
            site: site.clone(),
            name: self.name.clone(),
            root: self.root(),
            programs: self.cluster.programs.folder.clone(),
            supervisor: call.skeg.program.path("skeg"),
            cgroup: record.cgroup.clone(),
            edge: network::path_for_children(&footing.edge),
            addresses,
            mounts: call.mounts.clone(),
        })?;
        self.save(&Record { booted: true, ..record })
    }

    /// Leaves the relays of unchanged ports alone, and so their connections too.
    fn publish(&self, call: &Start, footing: &Footing) -> Result<()> {
        let mut record = self.record()?;
        let unwanted = |(port, relay): &mut (PortMapping, Process)| !call.ports.contains(port) || !relay.is_running();
        record.relays.extract_if(.., unwanted).try_for_each(|(_, relay)| relay.kill())?;
        for port in &call.ports {
            if record.relays.iter().any(|(published, _)| published == port) {
                continue;
            }
            let node = SocketAddr::new(*call.addresses.first().context("it has no address")?, port.node_port);
            let mut command = Command::new(&footing.skeg);
            command.args(["machines", "port"]);
            let waiting = daemon::spawn(command, UnshareFlags::empty())?;
            record.relays.push((port.clone(), waiting.process.clone()));
            self.save(&record)?;
            waiting.order(&relay::port::Order { cgroup: relay::cgroup(&footing.cgroup), port: port.clone(), node })?;
        }
        Ok(())
    }

    fn open_outlets(&self, call: &Start, footing: &Footing) -> Result<()> {
        let mut record = self.record()?;
        let unwanted = |(outlet, relay): &mut (Outlet, Process)| !call.outlets.contains(outlet) || !relay.is_running();
        record.outlets.extract_if(.., unwanted).try_for_each(|(_, relay)| relay.kill())?;
        for outlet in &call.outlets {
            if record.outlets.iter().all(|(open, _)| open != outlet) {
                let mut command = Command::new(&footing.skeg);
                command.args(["machines", "outlet"]);
                let waiting = daemon::spawn(command, UnshareFlags::empty())?;
                record.outlets.push((outlet.clone(), waiting.process.clone()));
                self.save(&record)?;
                let (cgroup, network) = (relay::cgroup(&footing.cgroup), self.way_in()?.0.path("ns/net"));
                waiting.order(&relay::outlet::Order { cgroup, network, outlet: outlet.clone() })?;
            }
        }
        Ok(())
    }

    pub fn stop(&self) -> Result<()> {
        let stop = || {
            let _lock = self.lock()?;
            let record = self.record()?;
            if let Some(init) = record.running_init() {
                let edge = self.edge(&record);
                let listens = || Ok(init.expects(Signal::TERM) || !init.is_running());
                if wait::until("the supervisor to start", GRACE, listens).is_ok() {
                    init.signal_and_wait(Signal::TERM, GRACE)?;
                }
                self.end_with(edge)?;
            }
            self.end()
        };
        stop().with_context(|| format!("cannot stop node `{}`", self.name))?;
        self.cluster.take_down_if_idle()
    }

    pub fn destroy(&self) -> Result<()> {
        self.kill().and_then(|()| self.erase()).with_context(|| format!("cannot remove node `{}`", self.name))?;
        self.cluster.take_down_if_idle()
    }

    pub fn kill(&self) -> Result<()> {
        let _lock = self.lock()?;
        self.end()
    }

    fn edge(&self, record: &Record) -> Option<File> {
        File::open(record.running_init()?.path(&format!("root{}", init::EDGE_MOUNT))).ok()
    }

    fn end(&self) -> Result<()> {
        self.end_with(self.edge(&self.record()?))
    }

    /// Removes all of the node but its files. The end of its init ends every process and mount in it.
    fn end_with(&self, edge: Option<File>) -> Result<()> {
        let record = self.record()?;
        record.relays.iter().try_for_each(|(_, relay)| relay.kill())?;
        record.outlets.iter().try_for_each(|(_, relay)| relay.kill())?;
        if let Some(init) = &record.init {
            init.signal_and_wait(Signal::KILL, Duration::ZERO)?;
            record.cgroup.thaw()?;
            init.kill()?;
            // Its network namespace may linger, and would go on answering for its addresses.
            edge.map_or(Ok(()), |edge| network::unplug(&edge, &record.link))?;
            record.cgroup.remove()?;
        }
        Ok(files::optional(fs::remove_file(self.folder.join("running.json"))).map(drop)?)
    }

    /// The folder is moved away first, so that a half-deleted node can never boot.
    pub fn erase(&self) -> Result<()> {
        let _lock = self.lock()?;
        let doomed = self.cluster.path(&format!("removing-{}", self.name));
        files::refuse_mounts_in(&self.folder)?;
        files::remove_tree(&doomed)?;
        files::optional(fs::rename(&self.folder, &doomed))?;
        files::remove_tree(&doomed)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_nodes_record_of_format_1_opens() {
        let process = serde_json::json!({"pid": 7, "started": 100, "boot": "b"});
        crate::files::tests::assert_opens::<super::Record>(serde_json::json!({
            "init": process, "booted": true, "link": "node0a00000a",
            "cgroup": {"hierarchies": [], "scope": null},
            "mounts": [{"hostPath": "/a", "nodePath": "/b", "readOnly": true}],
            "relays": [[{"hostPort": 80, "nodePort": 30080, "listenAddress": "::1", "protocol": "UDP"}, process]],
            "outlets": [[{"node_port": 6444, "host": "10.0.0.1", "port": 30443}, process]],
        }));
    }
}
