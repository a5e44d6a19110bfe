//! Carrying out what the election decides.

use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use skeg_protocol::paths;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::Membership;
use super::election::{CONCEDING, Election, INSISTING, INTERVAL, NOT_HOLDING, Step};
use super::packet::{Advert, Router};
use super::wire::Wire;
use crate::balancer::Connections;
use crate::netlink::{Link, Netlink};
use crate::task::Retry;

/// The kernel removes the address this long after the agent last renewed it.
const LEASE_SECONDS: u32 = 2;
const RENEWAL: Duration = Duration::from_millis(500);
/// A new holder announces itself with every advert until a dead one's lease has surely run out.
const EAGER_ANNOUNCING: Duration = Duration::from_secs(4);
const REMINDER: Duration = Duration::from_secs(10);

pub struct Member {
    membership: Membership,
    election: Election,
    wire: Wire,
    netlink: Netlink,
    connections: Rc<Connections>,
    link: Link,
    renewed: Instant,
    contested: Instant,
    announced: Instant,
}

impl Member {
    pub async fn join(membership: Membership, holding: bool, connections: Rc<Connections>) -> Result<Self> {
        let now = Instant::now();
        let netlink = Netlink::open()?;
        let mut member = Self {
            link: netlink.link_with(membership.own).await?,
            election: Election::new(membership.own, membership.peers.clone(), now),
            wire: Wire::open(membership.own, Router { id: membership.router_id, address: membership.address })?,
            membership,
            netlink,
            connections,
            renewed: now,
            contested: now,
            announced: now,
        };
        if holding || member.membership.peers.is_empty() {
            member.look_at_servers();
            member.election.hold(now);
            member.perform(Step::Take).await?;
        } else {
            member.release().await?;
        }
        Ok(member)
    }

    pub async fn run(mut self, mut stop: oneshot::Receiver<()>) -> Self {
        let mut retry = Retry::default();
        loop {
            let outcome = self.take_turn().await;
            if outcome.is_err() {
                // A host that cannot keep the address falls silent, so that another takes it.
                self.election.stand_by(Instant::now());
            }
            if outcome.is_err() || self.election.holding() {
                retry.pause_after(outcome);
            }
            tokio::select! {
                _ = &mut stop => return self,
                () = self.wire.arrival() => {}
                () = sleep_until(self.election.due()) => {}
            }
        }
    }

    async fn take_turn(&mut self) -> Result<()> {
        if !self.membership.peers.is_empty() && Path::new(paths::AGENT_RESIGN).exists() {
            self.resign().await?;
            self.wire.receive();
            self.election.stand_by(Instant::now() + INTERVAL);
            return Ok(());
        }
        self.look_at_servers();
        for (sender, advert) in self.wire.receive() {
            if let Some(step) = self.election.hear(Instant::now(), sender, advert) {
                self.perform(step).await?;
            }
        }
        match self.election.tick(Instant::now()) {
            Some(step) => self.perform(step).await,
            None => Ok(()),
        }
    }

    fn look_at_servers(&mut self) {
        self.election.serving = self.connections.health().borrow().any_ready();
    }

    async fn perform(&mut self, step: Step) -> Result<()> {
        let now = Instant::now();
        match step {
            Step::Take => {
                self.link = self.netlink.link_with(self.membership.own).await?;
                self.renew(LEASE_SECONDS).await?;
                eprintln!("holding the virtual IP {}", self.membership.address);
                self.contested = now;
                self.advertise(now);
            }
            Step::Keep => {
                if now - self.renewed >= RENEWAL {
                    self.renew(LEASE_SECONDS).await?;
                }
                self.advertise(now);
            }
            Step::Defend => {
                self.contested = now;
                self.advertise(now);
            }
            Step::Concede => {
                eprintln!("conceding the virtual IP {} to another holder", self.membership.address);
                self.release().await?;
                self.tell_peers(CONCEDING);
            }
            Step::Ask => self.tell_peers(NOT_HOLDING),
            Step::Answer(stranger) => self.wire.send(Advert { priority: INSISTING, interval: INTERVAL }, &[stranger]),
        }
        Ok(())
    }

    fn advertise(&mut self, now: Instant) {
        if now - self.contested < EAGER_ANNOUNCING || now - self.announced >= REMINDER {
            self.wire.announce(&self.link);
            self.announced = now;
        }
        self.tell_peers(self.election.priority());
    }

    fn tell_peers(&self, priority: u8) {
        self.wire.send(Advert { priority, interval: INTERVAL }, &self.membership.peers);
    }

    async fn renew(&mut self, seconds: u32) -> Result<()> {
        self.renewed = Instant::now();
        self.netlink.put_address(self.link.index, self.membership.address, Some(seconds)).await
    }

    async fn release(&self) -> Result<()> {
        // Resets can only be sent while the address is still here.
        self.connections.reset(self.membership.address);
        self.netlink.remove_leased_address(self.membership.address).await
    }

    pub fn held_address(&self) -> Option<IpAddr> {
        self.election.holding().then_some(self.membership.address)
    }

    /// Gives the address up, serving it until a peer has taken it so that it is never nowhere.
    pub async fn resign(&mut self) -> Result<()> {
        if !self.election.holding() {
            return Ok(());
        }
        eprintln!("giving up the virtual IP {}", self.membership.address);
        self.election.stand_by(Instant::now());
        self.tell_peers(NOT_HOLDING);
        let succession = async {
            while !self.wire.receive().iter().any(|(_, advert)| advert.priority > CONCEDING) {
                self.wire.arrival().await;
            }
        };
        if !self.membership.peers.is_empty() {
            _ = timeout(INTERVAL * 2, succession).await;
        }
        self.release().await
    }

    /// Buys a holder three seconds of silence, for the next program to start in. Returns the address if it is held.
    pub async fn ask_for_patience(&mut self) -> Result<Option<IpAddr>> {
        if self.election.holding() {
            let advert = Advert { priority: self.election.priority(), interval: Duration::from_secs(1) };
            self.wire.send(advert, &self.membership.peers);
            self.renew(LEASE_SECONDS + 2).await?;
        }
        Ok(self.held_address())
    }
}
