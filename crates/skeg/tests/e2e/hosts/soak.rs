//! Random changes and faults for half an hour, under a writer. `SEED` and `MINUTES` choose the run.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use serde_json::json;

use super::writer::Writer;
use crate::lab::{self, Cluster, Command, Host, Hosts, Lab};

const HOSTS: usize = 6;
/// After the last, the cluster goes back and forth between its two patches.
const VERSIONS: [&str; 5] = ["1.31.4", "1.32.3", "1.33.4", "1.34.0", "1.34.3"];
const SERVICES: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kubelet", "containerd", "skeg-agent"];

struct Soak<'a> {
    lab: &'a Lab,
    cluster: Cluster<'a>,
    writer: Writer,
    /// The seed, and how many numbers it has given.
    dice: (u64, u64),
    control_planes: Vec<usize>,
    workers: Vec<usize>,
    version: usize,
    tally: BTreeMap<&'static str, usize>,
}

#[test]
#[ignore = "takes half an hour"]
fn no_acknowledged_write_is_lost_in_a_soak() {
    lab::run(Hosts::count(HOSTS), |lab| {
        let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
        let (seed, length) = (setting("SEED", 1), Duration::from_secs(60 * setting("MINUTES", 30)));
        let (control_planes, workers) = (vec![1, 2, 3], vec![4]);
        let mut cluster = lab.ssh_cluster("soak", &control_planes, &workers);
        cluster.set("version", VERSIONS[0]).apply().ok();
        let (writer, tally) = (Writer::start(lab, &cluster), BTreeMap::new());
        let mut soak = Soak { lab, cluster, writer, dice: (seed, 0), control_planes, workers, version: 0, tally };
        let began = Instant::now();
        while began.elapsed() < length {
            println!("--- at {:.0?}", began.elapsed());
            soak.event();
            soak.cluster.plan().arg("--exit-code").ok();
            soak.writer.assert_all_there(&soak.cluster);
        }
        soak.cluster.usable(soak.control_planes.len() + soak.workers.len());
        println!("figure: seed {seed}: {:?}", soak.tally);
        soak.writer.assert_nothing_lost(&soak.cluster);
    });
}

impl Soak<'_> {
    fn below(&mut self, bound: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        self.dice.1 += 1;
        self.dice.hash(&mut hasher);
        hasher.finish() as usize % bound
    }

    fn note(&mut self, what: &'static str) {
        println!("--- {what}");
        *self.tally.entry(what).or_default() += 1;
    }

    /// Control planes are most of them.
    fn any_node(&mut self) -> Host {
        let nodes = [&self.control_planes[..], &self.workers].concat();
        self.lab.host(nodes[self.below(nodes.len())])
    }

    fn event(&mut self) {
        match self.below(10) {
            0 => self.scale_workers(),
            1 => self.scale_control_planes(),
            2 | 3 => self.upgrade(),
            4 => {
                self.note("reconfiguration");
                let limit = (400 + self.dice.1).to_string();
                self.cluster.set("components.apiServer.flags", json!({"max-requests-inflight": limit}));
            }
            5 => {
                self.note("rolling reboot");
                let node = self.any_node().name;
                return self.persist(|soak| soak.lab.skeg("reboot soak --yes").arg(&node));
            }
            6 => {
                self.note("wiped host");
                self.any_node().wipe();
            }
            _ => {
                let mend = self.fault();
                // A quorum is left, so writes go on with nobody's help.
                self.writer.await_write();
                std::thread::sleep(Duration::from_secs(self.below(20) as u64));
                mend();
            }
        }
        self.persist(|soak| soak.cluster.apply());
    }

    fn spare_host(&self) -> Option<usize> {
        (1..=HOSTS).find(|host| !self.control_planes.contains(host) && !self.workers.contains(host))
    }

    fn scale_workers(&mut self) {
        self.note("scaling of workers");
        let leaves = self.workers.len() > 1 || self.below(3) == 0;
        self.workers.extend(self.spare_host().filter(|_| self.workers.len() < 2));
        self.workers.drain(..usize::from(leaves));
        self.cluster.set_hosts(&self.control_planes, &self.workers);
    }

    fn scale_control_planes(&mut self) {
        self.note("scaling of control planes");
        let leaves = self.control_planes.len() > 3 || self.below(2) == 0;
        self.control_planes.extend(self.spare_host().filter(|_| self.control_planes.len() < 4));
        if leaves {
            let which = self.below(3);
            self.control_planes.remove(which);
        }
        self.cluster.set_hosts(&self.control_planes, &self.workers);
    }

    fn upgrade(&mut self) {
        self.note("change of version");
        self.version = if self.version + 1 < VERSIONS.len() { self.version + 1 } else { self.version - 1 };
        self.cluster.set("version", VERSIONS[self.version]);
    }

    /// Returns what ends it.
    fn fault(&mut self) -> Box<dyn FnOnce()> {
        let host = self.any_node();
        match self.below(3) {
            0 => {
                self.note("power cut");
                host.power_off();
                Box::new(move || host.power_on())
            }
            1 => {
                self.note("partition");
                host.cut_off();
                Box::new(move || host.heal())
            }
            _ => {
                self.note("killed service");
                // A worker has only some of them.
                host.sh(&format!("systemctl kill --kill-whom=main -s KILL {}", SERVICES[self.below(SERVICES.len())]))
                    .output();
                Box::new(|| {})
            }
        }
    }

    /// Runs a command, often after a first run that is killed or meets a fault. The undisturbed run must succeed.
    fn persist(&mut self, command: impl Fn(&Self) -> Command) {
        let (line, mut lines) = (1 + self.below(30), 1..);
        match self.below(3) {
            0 if command(self).kill_at_line(line) => self.note("killed command"),
            1 => {
                let mut running = command(self).arg("--timeout=45s").spawn();
                if running.until(|_| lines.next() == Some(line)) {
                    self.note("fault during a command");
                    let mend = self.fault();
                    std::thread::sleep(Duration::from_secs(self.below(20) as u64));
                    mend();
                }
                running.wait();
            }
            _ => {}
        }
        command(self).ok();
    }
}
