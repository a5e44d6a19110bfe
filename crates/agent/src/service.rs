//! The agent's life: start, reload, replacement and stop.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skeg_protocol::agent::Config;
use skeg_protocol::hosted::Endpoint;
use skeg_protocol::paths;
use skeg_spec::Plugin;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::api::Api;
use crate::balancer::Balancer;
use crate::handover::{self, Inherited};
use crate::task::{Retry, Task, absent_is_fine, write_file};
use crate::virtual_ip::{Membership, VirtualIp};
use crate::{backups, hosted, network, policy, renewal, settings, sys, volumes};

struct Agent {
    program: String,
    balancer: Balancer,
    virtual_ip: Option<VirtualIp>,
    /// The virtual IP, while it is on this host and no election is running.
    held_address: Option<IpAddr>,
    /// The network, the volumes, the backups and renewal, with the configuration that they follow.
    followers: Option<(Config, [Task; 4])>,
    policy: Option<(Config, Task)>,
    /// Kept apart, so that no other change of the configuration cuts them.
    tunnels: Option<(Endpoint, Task)>,
}

pub async fn run(inherited: Inherited) -> Result<()> {
    let mut reload = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    sys::release_signals();
    absent_is_fine(paths::AGENT_READY, std::fs::remove_file)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let Inherited { program, state, descriptors } = inherited;
    let balancer = Balancer::resume(&state, descriptors)?;
    let mut agent = Agent {
        program,
        balancer,
        virtual_ip: None,
        held_address: state.held_address,
        followers: None,
        policy: None,
        tunnels: None,
    };
    let mut retry = Retry::default();
    loop {
        let outcome = agent.configure().await;
        let failed = outcome.is_err();
        let pause = retry.pause_after(outcome);
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = reload.recv() => {}
            // The name of a hosted API may come to mean other addresses.
            () = sleep(pause), if failed || agent.tunnels.is_some() => {}
        }
    }
    match agent.virtual_ip {
        Some(running) => running.stop().await?.resign().await,
        None => Ok(()),
    }
}

impl Agent {
    /// Puts the file into effect. A part that fails does not hold up the others.
    async fn configure(&mut self) -> Result<()> {
        let program = settings::program()?;
        let replacement = if program == self.program { Ok(()) } else { self.replace_with(&program).await };
        let settings = settings::load()?;
        let policy = self.configure_policy(&settings.config).await;
        let balancer = self.configure_balancer(settings.config.clone()).await;
        let virtual_ip = self.configure_virtual_ip(&settings.config).await;
        let followers = self.configure_followers(settings.config).await;
        if let Err(error) = replacement.and(policy).and(balancer).and(virtual_ip).and(followers) {
            // Now the earlier configuration is not in effect either.
            return absent_is_fine(paths::AGENT_READY, std::fs::remove_file).and(Err(error));
        }
        write_file(paths::AGENT_READY.into(), settings.digest).await
    }

    async fn replace_with(&mut self, program: &str) -> Result<()> {
        if let Some(running) = self.virtual_ip.take() {
            self.held_address = running.stop().await?.ask_for_patience().await?;
        }
        let exec = |state, sockets: &[BorrowedFd]| {
            handover::exec(program, &handover::State { held_address: self.held_address, ..state }, sockets)
        };
        match self.balancer.lend_sockets(exec)? {}
    }

    async fn configure_balancer(&mut self, mut config: Config) -> Result<()> {
        self.tunnels.take_if(|(followed, _)| config.hosted.as_ref().is_none_or(|remote| remote.endpoint != *followed));
        if let Some(remote) = &config.hosted {
            self.tunnels.get_or_insert_with(|| (remote.endpoint.clone(), hosted::start(remote.endpoint.clone())));
            config.api_servers = hosted::prepare(remote).await?;
        }
        self.balancer.configure(&config).await
    }

    async fn configure_virtual_ip(&mut self, config: &Config) -> Result<()> {
        let wanted = Membership::of(config);
        if let Some(running) = self.virtual_ip.take_if(|running| Some(&running.membership) != wanted.as_ref()) {
            let mut member = running.stop().await?;
            self.held_address = member.held_address();
            if self.held_address != wanted.as_ref().map(|membership| membership.address) {
                member.resign().await?;
            }
        }
        let held_address = self.held_address.take();
        if let (None, Some(membership)) = (&self.virtual_ip, wanted) {
            let holding = held_address == Some(membership.address);
            self.virtual_ip = Some(VirtualIp::start(membership, holding, self.balancer.connections()).await?);
        }
        Ok(())
    }

    async fn configure_policy(&mut self, config: &Config) -> Result<()> {
        self.policy.take_if(|(followed, _)| followed != config);
        if self.policy.is_none() && config.network.plugin == Plugin::Builtin {
            let api = Api::new(&config.kubeconfig, self.balancer.connections().health());
            self.policy = Some((config.clone(), policy::start(&config.network.node_ranges, api).await?));
        }
        Ok(())
    }

    async fn configure_followers(&mut self, config: Config) -> Result<()> {
        if self.followers.as_ref().is_some_and(|(followed, _)| *followed == config) {
            return Ok(());
        }
        self.followers = None;
        let api = Api::new(&config.kubeconfig, self.balancer.connections().health());
        let tasks = [
            network::start(&config, api.clone()).await?,
            volumes::start(&config, api.clone()),
            backups::start(&config),
            renewal::start(&config, api),
        ];
        self.followers = Some((config, tasks));
        Ok(())
    }
}
