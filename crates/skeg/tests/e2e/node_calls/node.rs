//! A connection to `skeg node serve` on a lab host, for tests that are not async.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use skeg_artifacts::{Artifacts, Cached, Origin};
use skeg_protocol::calls::{self, Converge, Wait};
use skeg_protocol::{
    Call, Connection, HostSettings, Identity, Observation, Probe, Program, ProgramName, Service, ServiceState,
};
use skeg_spec::{Arch, Component, DEFAULT_VERSION, Role, Source};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::runtime::Runtime;

use crate::lab::{self, Host, Hosts, Lab, SKEG, eventually};

pub const CLUSTER_ID: &str = "0123";
pub const WAIT: Wait = Wait { deadline: Duration::from_secs(120), hold: Duration::ZERO };
const BINARY: &str = "/root/skeg";

#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    Systemd,
    Supervisor,
}

pub struct Node {
    pub host: Host,
    manager: Manager,
    connection: Connection,
    runtime: Runtime,
}

/// Runs `story` on one blank host.
pub fn on_host(manager: Manager, story: impl FnOnce(&Lab, Node)) {
    on(Hosts::count(1), manager, story);
}

pub fn on(hosts: Hosts, manager: Manager, story: impl FnOnce(&Lab, Node)) {
    lab::run(hosts, |lab| {
        skeg_pki::install_tls_provider();
        let host = lab.host(1);
        host.sh(&format!("cat >{BINARY}; chmod +x {BINARY}")).stdin(std::fs::read(SKEG).unwrap()).ok();
        story(lab, Node::after_boot(host, manager));
    });
}

/// The start of a command line that runs where the services do.
fn entrance(manager: Manager) -> &'static str {
    match manager {
        Manager::Systemd => "exec",
        Manager::Supervisor => "exec nsenter --mount --pid --target \"$(pgrep -fx '/root/skeg node supervise')\"",
    }
}

impl Node {
    fn after_boot(host: Host, manager: Manager) -> Self {
        if manager == Manager::Supervisor {
            let boot = format!("mount -t tmpfs tmpfs /run && exec {BINARY} node supervise");
            host.sh(&format!("systemd-run --quiet unshare --pid --fork --mount-proc sh -c '{boot}'")).ok();
            eventually("the supervisor", || host.sh(&format!("{} true", entrance(manager))).succeeds());
        }
        Self::connect(host, manager)
    }

    fn connect(host: Host, manager: Manager) -> Self {
        let runtime = Runtime::new().unwrap();
        let connection = runtime.block_on(async {
            let mut serve = tokio::process::Command::new(lab::script("host"));
            serve.args(["1", "run", "sh", "-c", &format!("{} {BINARY} node serve", entrance(manager))]);
            let mut child = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            Connection::open(BufReader::new(child.stdout.take().unwrap()), child.stdin.take().unwrap(), child).await
        });
        Self { host, manager, connection: connection.unwrap(), runtime }
    }

    pub fn another_connection(&self) -> Self {
        Self::connect(self.host.clone(), self.manager)
    }

    pub fn reboot(self) -> Self {
        let (host, boot_id) = (self.host.clone(), self.host.boot_id().unwrap());
        let manager = self.manager;
        self.call(calls::Reboot).unwrap();
        drop(self);
        match manager {
            Manager::Systemd => host.await_boot_after(&boot_id),
            Manager::Supervisor => eventually("the node to end", || !host.sh("pgrep -x unshare").succeeds()),
        }
        Self::after_boot(host, manager)
    }

    /// Runs a script where the services run.
    pub fn sh(&self, script: &str) -> lab::Command {
        self.host.sh(&format!("{} sh -ec \"$0\"", entrance(self.manager))).arg(script)
    }

    pub fn call<C: Call>(&self, call: C) -> Result<C::Reply> {
        self.runtime.block_on(self.connection.call(call))
    }

    #[track_caller]
    pub fn failure<C: Call>(&self, call: C) -> String {
        self.call(call).err().expect("the call should fail").to_string()
    }

    /// Makes a call and does not wait for its answer.
    pub fn begin<C: Call + Sync>(&self, call: C) {
        let connection = self.connection.clone();
        self.runtime.spawn(async move { connection.call(call).await });
    }

    pub fn upload<C: Call>(&self, call: C, file: &Path) -> Result<C::Reply> {
        self.runtime.block_on(async { self.connection.upload(call, tokio::fs::File::open(file).await?).await })
    }

    /// The answer, and the first line of its body that holds `text`.
    pub fn line_with<C: Call>(&self, call: C, text: &str) -> (C::Reply, Option<String>) {
        self.runtime.block_on(async {
            let (reply, body) = self.connection.download(call).await.unwrap();
            let mut lines = BufReader::new(body).lines();
            loop {
                match lines.next_line().await.unwrap() {
                    Some(line) if !line.contains(text) => {}
                    found => return (reply, found),
                }
            }
        })
    }

    pub fn observe(&self) -> Observation {
        self.call(calls::Observe).unwrap()
    }

    pub fn state(&self, component: Component) -> ServiceState {
        self.observe().services.remove(&component).unwrap()
    }

    pub fn claim(&self) {
        self.call(claim(CLUSTER_ID)).unwrap();
    }

    pub fn cached(&self, name: ProgramName) -> Cached {
        let artifacts = Artifacts::new(std::env::var_os("SKEG_CACHE").unwrap().into(), Arc::new(drop));
        let origin = Origin::from(Source::Packages);
        let release = artifacts.cached_release(&origin, DEFAULT_VERSION, Arch::NATIVE).expect("a full cache");
        self.runtime.block_on(artifacts.program(&origin, &release, name)).unwrap()
    }

    pub fn stage(&self, name: ProgramName) -> Program {
        let Cached { program, archive, archive_digest, .. } = self.cached(name);
        self.upload(calls::Stage { program: program.clone(), archive_digest }, &archive).unwrap();
        program
    }
}

pub fn settings() -> HostSettings {
    let ranges = |ranges: [&str; 2]| ranges.map(|range| range.parse().unwrap()).into();
    HostSettings {
        role: Role::ControlPlane,
        pods: ranges(["10.244.0.0/16", "fd01::/48"]),
        services: ranges(["10.96.0.0/12", "fd02::/112"]),
    }
}

pub fn claim(cluster_id: &str) -> calls::Claim {
    let (cluster, node) = ("test".into(), "host1".into());
    let identity = Identity { format: 1, cluster_id: cluster_id.into(), cluster, node, role: Role::ControlPlane };
    calls::Claim { identity, settings: settings() }
}

/// A service with no files of its own.
pub fn service(component: Component, command: &[&str], health: Probe) -> Service {
    Service {
        component,
        version: DEFAULT_VERSION,
        emulates: None,
        command: command.iter().map(|word| word.to_string()).collect(),
        env: Default::default(),
        files: Default::default(),
        links: [("/opt/skeg/bin/skeg".into(), BINARY.into())].into(),
        certificates: Default::default(),
        needs: Vec::new(),
        health,
    }
}

pub fn converge(service: &Service) -> Converge {
    let (key_pairs, first_start) = Default::default();
    Converge { service: service.clone(), fingerprint: service.fingerprint(), key_pairs, first_start, wait: WAIT }
}
