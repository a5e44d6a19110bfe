//! An emulated cloud whose machines are the lab's hosts, booted by cloud-init from the user data that skeg sends.

use std::io::copy;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::emulated::{Account, Aws, Cloud, Hetzner, Power, Request, Service, Switch, private_address};
use crate::lab::{Cluster, Command, Lab, eventually, script};

pub struct Site<'a, S> {
    pub lab: &'a Lab,
    pub cloud: Cloud<S>,
    pub cluster: Cluster<'a>,
    /// With a stranger's things in it.
    pub before: Account,
}

/// A machine boots after the cloud has answered, but is off before.
fn switch(hosts: usize) -> Switch {
    let work = |host: usize| {
        let (queue, orders) = channel::<(Power, Sender<()>)>();
        thread::spawn(move || {
            for (power, _done) in orders {
                let command = Command::new(script("host")).arg(host.to_string());
                match power {
                    Power::FirstBoot(user_data) => command.arg("seed").stdin(user_data).ok(),
                    Power::On => command.arg("on").ok(),
                    Power::Off => command.arg("off").ok(),
                };
            }
        });
        queue
    };
    let queues: Vec<_> = (1..=hosts).map(work).collect();
    Box::new(move |host, power| {
        let ((done, ended), is_awaited) = (channel(), matches!(power, Power::Off));
        if queues.get(host - 1).is_some_and(|queue| queue.send((power, done)).is_ok()) && is_awaited {
            _ = ended.recv();
        }
    })
}

fn balance<S: Service>(cloud: Cloud<S>) {
    let listener = TcpListener::bind("0.0.0.0:6443").unwrap();
    let connect = |host| {
        TcpStream::connect_timeout(&format!("{}:6443", private_address(host)).parse().unwrap(), Duration::from_secs(2))
            .ok()
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let targets = cloud.state().service.targets();
            let Some(server) = targets.into_iter().find_map(connect) else { continue };
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        }
    });
}

impl<'a, S: Service> Site<'a, S> {
    pub fn new(lab: &'a Lab, control_planes: usize, workers: usize) -> Self {
        let hosts = lab.hosts().len();
        if hosts > 0 {
            // No host has its public address on a link, as on AWS.
            let chain = "chain out { type nat hook output priority -100; ip daddr 198.51.100.0/24 dnat prefix to 10.77.0.0/24; }";
            lab.sh(&format!("ip route add 198.51.100.0/24 dev lab77; nft 'table ip public {{ {chain}; }}'")).ok();
        }
        let cloud = Cloud::<S>::start(switch(hosts));
        cloud.state().service.add_stranger("bystander", None);
        balance(cloud.clone());
        let mut settings = json!({"range": "10.77.0.0/16"});
        if S::PROVIDER == "aws" {
            settings["region"] = Aws::REGION.into();
        }
        let mut cluster = lab.local_cluster("prod", control_planes, workers);
        cluster.set("provider", json!({S::PROVIDER: settings}));
        Self { lab, before: cloud.account(), cloud, cluster }
    }

    /// With the cloud's credentials.
    pub fn signed_in(&self, command: Command) -> Command {
        command
            .env("HOME", self.lab.path(""))
            .env("HCLOUD_ENDPOINT", self.cloud.url())
            .env("HCLOUD_TOKEN", Hetzner::TOKEN)
            .env("AWS_ENDPOINT_URL", self.cloud.url())
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test")
    }

    pub fn skeg(&self, words: &str) -> Command {
        self.signed_in(self.lab.skeg(words))
    }

    pub fn apply(&self) -> Command {
        self.signed_in(self.cluster.apply())
    }

    pub fn set(&mut self, path: &str, value: impl Into<Value>) -> &mut Self {
        self.cluster.set(path, value);
        self
    }

    /// The cluster's machines that are on, without `prod-`, and with spaces between.
    pub fn running(&self) -> String {
        let all = self.cloud.state().service.running();
        let mut names: Vec<_> = all.iter().filter_map(|(name, _)| name.strip_prefix("prod-")).collect();
        names.sort();
        names.join(" ")
    }

    /// Checks that these are the machines, the Nodes, and where due the load balancer's targets.
    #[track_caller]
    pub fn assert_has(&self, names: &str) {
        assert_eq!(self.running(), names);
        assert_eq!(
            self.cluster.kubectl("get nodes -o jsonpath={.items[*].metadata.name}").ok().replace("prod-", ""),
            names
        );
        assert_eq!(self.cloud.state().service.targets().len(), names.matches("control-plane").count());
    }

    /// Sends SIGKILL when the call of this number has taken effect, or when it is `far_enough`. True for the former.
    pub fn kill_at(
        &self,
        call: usize,
        counts: fn(&Request) -> bool,
        command: Command,
        far_enough: impl Fn() -> bool,
    ) -> bool {
        self.cloud.freeze_at(call, counts);
        let mut running = command.spawn();
        eventually("the call", || {
            let is_frozen = self.cloud.state().is_frozen;
            is_frozen || running.has_ended() || far_enough()
        });
        let (output, was_reached) = (running.kill(), self.cloud.state().is_frozen);
        assert!(output.code.is_none_or(|code| code == 0), "{}", output.stderr);
        self.cloud.forget_client();
        was_reached
    }

    #[track_caller]
    pub fn assert_is_gone(&self) {
        assert_eq!(self.cloud.account(), self.before);
        assert_eq!(self.skeg("list -o json").quiet().ok(), "[]");
    }
}
