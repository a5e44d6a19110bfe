//! What the nodes of one cluster share: a folder, a cgroup, a network and a DNS relay.
//!
//! All but the folder exist only while a node runs. The first node to start brings them up, and the last
//! to stop takes them down.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use skeg_providers::local::Site;
use skeg_providers::local::calls::{Start, State};

use crate::cgroup::Cgroup;
use crate::files::{self, Access, Lock};
use crate::machine::Machine;
use crate::network::{self, Firewall};
use crate::process::Process;
use crate::programs::Programs;
use crate::{daemon, init, relay, wait};

const OVERLAY_MAGIC: u64 = 0x794c_7630;

pub struct Cluster {
    pub site: Site,
    pub programs: Programs,
}

/// Each thing is written here before it is made.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    cgroup: Cgroup,
    dns_relay: Option<Process>,
    firewall: bool,
    /// Whether all of it was made.
    up: bool,
}

/// What a starting node needs of its cluster, which stays up while this is held.
pub struct Footing {
    pub cgroup: Cgroup,
    /// The network namespace that holds the bridge.
    pub edge: File,
    /// The staged skeg executable.
    pub skeg: PathBuf,
    _starting: Lock,
}

impl Cluster {
    pub fn new(site: Site) -> Result<Self> {
        let Site { folder, cluster_id, .. } = &site;
        let is_own = folder.is_absolute() && files::name(folder) == *cluster_id && !cluster_id.is_empty();
        ensure!(is_own, "{} is not the folder of cluster {cluster_id}", folder.display());
        ensure!(!site.subnets.is_empty(), "cluster {cluster_id} has no subnet");
        Ok(Self { programs: Programs::new(folder), site })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.site.folder.join(name)
    }

    pub fn machine(&self, name: &str) -> Result<Machine<'_>> {
        Machine::new(self, name)
    }

    pub fn machines(&self) -> Result<Vec<Machine<'_>>> {
        files::entries(self.path("nodes"))?.iter().map(|folder| self.machine(&files::name(folder))).collect()
    }

    fn record(&self) -> Result<Record> {
        files::read_record(&self.path("running.json"))
    }

    fn save(&self, record: &Record) -> Result<()> {
        files::write_record(&self.path("running.json"), record)
    }

    pub fn cgroup(&self) -> Result<Cgroup> {
        Ok(self.record()?.cgroup)
    }

    pub fn lock(&self, name: &str) -> Result<Lock> {
        Lock::take(&self.lock_path(name), Access::Exclusive)
    }

    fn lock_path(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}.lock"))
    }

    /// Nodes that run in a PID namespace which skeg cannot see would look stopped, and be started twice.
    /// The DNS relay's lock shows across namespaces.
    pub fn check_visible(&self) -> Result<()> {
        let visible = || {
            Ok(!self.site.folder.exists()
                || self.record()?.dns_relay.is_some_and(|relay| relay.is_running())
                || Lock::try_take(&self.lock_path("dns"), Access::Shared)?.is_some())
        };
        wait::until("its processes to show", Duration::from_secs(3), visible)
            .context("the cluster seems to run in another container; run skeg there")
    }

    pub fn list(&self) -> Result<BTreeMap<String, State>> {
        let relayed = self.is_up(&self.record()?)?;
        self.machines()?.iter().map(|machine| Ok((machine.name.clone(), machine.state(relayed)?))).collect()
    }

    fn is_up(&self, record: &Record) -> Result<bool> {
        Ok(record.up && record.dns_relay.as_ref().is_some_and(Process::is_running) && network::has_uplink(&self.site)?)
    }

    pub fn start(&self, call: &Start) -> Result<()> {
        let machine = self.machine(&call.name)?;
        self.make_folder()?;
        let started = self.bring_up(call).and_then(|footing| machine.start(call, &footing));
        if started.is_err() {
            // The first error is the one that matters, and a later run tidies up again.
            _ = self.take_down_if_idle();
        }
        started.with_context(|| format!("cannot start node `{}`", call.name))
    }

    fn make_folder(&self) -> Result<()> {
        let folder = &self.site.folder;
        files::make_folder(folder)?;
        fs::set_permissions(folder, PermissionsExt::from_mode(0o700))?;
        let on_overlay = u64::try_from(rustix::fs::statfs(folder)?.f_type) == Ok(OVERLAY_MAGIC);
        ensure!(!on_overlay, "{} is on an overlay, where containerd cannot work; put it on a volume", folder.display());
        files::make_folder(self.path("nodes"))
    }

    fn bring_up(&self, call: &Start) -> Result<Footing> {
        let skeg = self.programs.stage(&call.skeg)?.join("bin/skeg");
        call.nft.iter().try_for_each(|nft| self.programs.stage(nft).map(drop))?;
        let _lock = self.lock("cluster")?;
        let starting = Lock::take(&self.lock_path("starting"), Access::Shared)?;
        let mut record = self.record()?;
        let edge = match self.find_edge(&record)? {
            Some(edge) => edge,
            None => {
                self.take_down()?;
                init::load_modules()?;
                record = Record { cgroup: Cgroup::place(&self.site.label())?, ..Record::default() };
                self.save(&record)?;
                network::make_edge(&self.site).context("cannot make the cluster's network")?
            }
        };
        if !self.is_up(&record)? {
            record.up = false;
            self.start_dns_relay(&mut record, &edge, &skeg)?;
            record.cgroup.delegate()?;
            self.connect_host(&mut record, &edge)?;
            self.save(&Record { up: true, ..self.record()? })?;
        }
        Ok(Footing { cgroup: record.cgroup, edge, skeg, _starting: starting })
    }

    /// The relay and every node hold the edge's namespace, so it lasts as long as any of them.
    fn find_edge(&self, record: &Record) -> Result<Option<File>> {
        let relay = record.dns_relay.iter().filter(|relay| record.up && relay.is_running());
        let mut holders: Vec<_> = relay.map(|relay| relay.path(relay::dns::EDGE_ENTRY)).collect();
        for machine in self.machines()? {
            holders.extend(machine.running_init()?.map(|init| init.path(&format!("root{}", init::EDGE_MOUNT))));
        }
        Ok(holders.iter().find_map(|path| File::open(path).ok()))
    }

    fn start_dns_relay(&self, record: &mut Record, edge: &File, skeg: &Path) -> Result<()> {
        record.dns_relay.iter().try_for_each(Process::kill)?;
        let mut command = record.cgroup.open_with(skeg)?;
        command.args(["machines", "dns"]);
        let waiting = daemon::spawn(command, UnshareFlags::empty())?;
        record.dns_relay = Some(waiting.process.clone());
        self.save(record)?;
        let order = relay::dns::Order {
            cgroup: relay::cgroup(&record.cgroup),
            edge: network::path_for_children(edge),
            address: self.site.edge_addresses()[0].addr(),
            lock: self.lock_path("dns"),
        };
        waiting.order(&order).context("cannot start the DNS relay")
    }

    fn connect_host(&self, record: &mut Record, edge: &File) -> Result<()> {
        let routed = network::routed_subnets(&self.site)?;
        if !routed.is_empty() || network::forwards_already(&self.site) {
            let firewall = self.firewall()?;
            record.firewall = true;
            self.save(record)?;
            firewall.install().context("cannot set up the host's firewall")?;
        }
        network::add_uplink(&self.site, edge)?;
        routed.iter().try_for_each(network::turn_on_forwarding)
    }

    fn firewall(&self) -> Result<Firewall<'_>> {
        Firewall::new(&self.site, self.programs.nft()?)
    }

    pub fn take_down_if_idle(&self) -> Result<()> {
        let _lock = self.lock("cluster")?;
        let Some(_none_starting) = Lock::try_take(&self.lock_path("starting"), Access::Exclusive)? else {
            return Ok(());
        };
        for machine in self.machines()? {
            if machine.running_init()?.is_some() {
                return Ok(());
            }
        }
        self.take_down()
    }

    /// The caller holds the cluster's lock.
    fn take_down(&self) -> Result<()> {
        self.machines()?.iter().try_for_each(Machine::kill)?;
        let record = self.record()?;
        if record.cgroup == Cgroup::default() {
            return Ok(());
        }
        network::remove_uplink(&self.site)?;
        record.dns_relay.iter().try_for_each(Process::kill)?;
        if record.firewall {
            self.firewall()?.remove().context("cannot remove the cluster's firewall rules")?;
        }
        record.cgroup.remove()?;
        self.save(&Record::default())
    }

    pub fn release(&self) -> Result<()> {
        if self.site.folder.exists() {
            let _lock = self.lock("cluster")?;
            self.take_down()?;
            self.machines()?.iter().try_for_each(Machine::erase)?;
            files::remove_tree(&self.site.folder)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_clusters_record_of_format_1_opens() {
        let hierarchy = serde_json::json!({"controllers": "", "mount_point": "/sys/fs/cgroup", "folder": "/a"});
        crate::files::tests::assert_opens::<super::Record>(serde_json::json!({
            "cgroup": {"hierarchies": [hierarchy], "scope": "skeg0123456789.scope"},
            "dns_relay": {"pid": 7, "started": 100, "boot": "b"}, "firewall": true, "up": true,
        }));
    }
}
