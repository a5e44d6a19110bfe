//! Reaching hosts: the SSH provider against real sshd, sudo and login shells.

mod commands;
mod keys;
mod logins;

use std::sync::Arc;
use std::time::Duration;

use skeg_artifacts::Artifacts;
use skeg_protocol::{Connection, calls};
use skeg_providers::ssh::SshProvider;
use skeg_providers::{ConnectError, Machine, Provider};
use skeg_spec::{Arch, Host, Ssh};
use tokio::runtime::Runtime;

use crate::lab::{self, Hosts, Lab, eventually};

/// The provider, for tests that are not asynchronous.
struct Client {
    provider: SshProvider,
    runtime: Runtime,
}

fn settings(lab: &Lab) -> Ssh {
    let (identity_file, known_hosts_file) = (Some(lab.path("key")), Some(lab.path("known_hosts")));
    Ssh { user: Some("ops".into()), identity_file, known_hosts_file, ..Ssh::default() }
}

fn machine(address: &str) -> Machine {
    let host = Some(Host { address: address.into(), ..Host::default() });
    Machine { name: address.into(), host, ..Machine::default() }
}

impl Client {
    fn new(settings: Ssh) -> Self {
        let artifacts = Artifacts::new(std::env::var_os("SKEG_CACHE").unwrap().into(), Arc::new(|_| {}));
        let provider = SshProvider::new(settings, artifacts, [(Arch::NATIVE, lab::SKEG.into())].into());
        Self { provider, runtime: Runtime::new().unwrap() }
    }

    fn connect(&self, address: &str) -> Result<Connection, ConnectError> {
        self.runtime.block_on(self.provider.connect(&machine(address)))
    }

    fn run(&self, connection: &Connection, script: &str) -> anyhow::Result<String> {
        let command = ["sh", "-c", script].map(String::from).into();
        let call = calls::Run { command, env: Default::default(), deadline: Duration::from_secs(60) };
        Ok(self.runtime.block_on(connection.call(call))?.trim().into())
    }

    #[track_caller]
    fn becomes_root(&self, address: &str) {
        assert_eq!(self.run(&self.connect(address).unwrap(), "id -u").unwrap(), "0");
    }

    fn install_skeg(&self, address: &str) {
        let (connection, program) = (self.connect(address).unwrap(), self.provider.program_for(address).unwrap());
        self.runtime.block_on(self.provider.stage(&connection, &program)).unwrap();
    }

    #[track_caller]
    fn unreachable(&self, address: &str, words: &[&str]) -> String {
        match self.connect(address).err() {
            Some(error @ ConnectError::Unreachable(_)) => saying(error, words),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn untrusted(&self, address: &str, words: &[&str]) -> String {
        match self.connect(address).err() {
            Some(error @ ConnectError::Untrusted(_)) => saying(error, words),
            other => panic!("{other:?}"),
        }
    }
}

#[track_caller]
fn saying(error: ConnectError, words: &[&str]) -> String {
    let message = error.to_string();
    println!("{message}");
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?}");
    message
}

const TEMPORARY_COPIES: &str = "find /tmp /var/tmp /dev/shm /opt -maxdepth 1 -name 'skeg*'";

#[test]
fn a_visit_leaves_nothing_on_a_host_whose_temporary_folders_are_noexec() {
    lab::run(Hosts::count(1), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        host.sh("for folder in /tmp /var/tmp /dev/shm; do mount -t tmpfs -o noexec tmpfs $folder; done").ok();
        let connection = client.connect(&host.address).unwrap();
        assert!(host.sh(TEMPORARY_COPIES).ok().starts_with("/opt/skeg."));
        lab.sh("kill -KILL $(pgrep --ns $$ --nslist pid -x ssh)").ok();
        eventually("the copy to go", || host.sh(TEMPORARY_COPIES).quiet().ok().is_empty());
        assert!(client.run(&connection, "true").is_err());
        assert!(!host.sh("pgrep skeg").succeeds());
    });
}

#[test]
fn an_installed_skeg_is_not_sent_again_unless_it_is_damaged() {
    lab::run(Hosts::count(1), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        let running = || client.run(&client.connect(&host.address6).unwrap(), "readlink /proc/$PPID/exe").unwrap();
        client.install_skeg(&host.address6);
        let installed = client.provider.program_for(&host.address6).unwrap().program.path("skeg");
        assert_eq!(running(), installed);
        host.sh(&format!("rm {installed}; head -c 999 /bin/true >{installed}; chmod +x {installed}")).ok();
        assert!(running().starts_with("/tmp/skeg."));
    });
}

#[test]
fn skeg_runs_on_a_host_with_an_older_c_library() {
    lab::run(Hosts::count(1).image("bullseye"), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        assert_eq!(host.sh("getconf GNU_LIBC_VERSION").ok(), "glibc 2.31");
        client.becomes_root(&host.address);
        client.install_skeg(&host.address);
        let _connection = client.connect(&host.address).unwrap();
        eventually("only the installed skeg to run", || host.sh(TEMPORARY_COPIES).quiet().ok() == "/opt/skeg");
    });
}

#[test]
fn a_host_that_no_binary_fits_is_refused() {
    lab::run(Hosts::count(1), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        let other = if Arch::NATIVE == Arch::Amd64 { "aarch64" } else { "x86_64" };
        for (arch, advice) in [(other, "artifacts.nodeBinaries"), ("riscv64", "riscv64")] {
            host.sh(&format!("echo 'echo {arch}' >/usr/local/bin/uname; chmod +x /usr/local/bin/uname")).ok();
            client.unreachable(&host.address, &[&host.address, advice]);
        }
    });
}

#[test]
fn a_dead_host_is_noticed_and_failures_carry_the_words_of_ssh() {
    lab::run(Hosts::count(1), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        let with = |settings| Client::new(settings);
        with(Ssh { port: Some(2222), ..settings(lab) }).unreachable(&host.address, &["Connection refused"]);
        with(Ssh { user: Some("nobody".into()), ..settings(lab) }).unreachable(&host.address, &["Permission denied"]);
        with(Ssh { identity_file: Some("lost".into()), ..settings(lab) }).unreachable(&host.address, &["file lost"]);
        client.unreachable("-V", &["-V", "hostname"]);

        let connection = client.connect(&host.address).unwrap();
        host.power_off();
        client.unreachable(&host.address, &[&host.address, "port 22"]);
        eventually("the connection to close", || !connection.is_open());
    });
}
