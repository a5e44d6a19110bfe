//! etcd's membership, with its rules for quorum, learners and strict reconfiguration.

use skeg_plan::{EtcdMember, Level};
use skeg_spec::Component;

use super::steps::{Refusal, await_that, insist};
use super::{Name, Simulation};

#[derive(Clone, Default)]
pub struct Etcd {
    pub members: Vec<Member>,
    pub leader: Option<u64>,
    /// The cluster's version: the lowest of its members' minors, and it never falls.
    pub minor: u32,
    pub had_quorum: bool,
    last_id: u64,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub id: u64,
    pub node: Name,
    pub learner: bool,
    /// Whether it has ever taken part.
    started: bool,
}

impl Etcd {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    pub fn member(&self, node: Name) -> Option<&Member> {
        self.members.iter().find(|member| member.node == node)
    }

    fn add(&mut self, node: Name, learner: bool) {
        self.last_id += 1;
        self.members.push(Member { id: self.last_id, node, learner, started: false });
    }
}

impl Simulation {
    pub(super) fn holds_data(&self, member: &Member) -> bool {
        self.machines[member.node].data == Some(member.id)
    }

    fn is_alive(&self, member: &Member) -> bool {
        let is_new_enough = |level: Level| level.version.minor >= self.etcd.minor;
        self.holds_data(member)
            && self.runs(member.node, Component::Etcd)
            && self.machines[member.node].level(Component::Etcd).is_some_and(is_new_enough)
    }

    pub(super) fn live_member(&self, node: Name) -> Option<&Member> {
        self.etcd.member(node).filter(|member| self.is_alive(member))
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.etcd.voters().filter(|member| self.is_alive(member)).count() > self.etcd.voters().count() / 2
    }

    /// What etcd does by itself.
    pub(super) fn run_etcd(&mut self) {
        if !self.has_quorum() {
            self.etcd.leader = None;
            return;
        }
        let alive: Vec<_> = self.etcd.members.iter().copied().filter(|member| self.is_alive(member)).collect();
        let voters = || alive.iter().filter(|member| !member.learner).map(|member| member.id);
        self.etcd.leader = voters().find(|id| Some(*id) == self.etcd.leader).or(voters().next());
        self.etcd.had_quorum = true;
        self.etcd.members.iter_mut().for_each(|member| member.started |= alive.iter().any(|it| it.id == member.id));
        if alive.len() == self.etcd.members.len() {
            let levels = alive.iter().filter_map(|member| self.machines[member.node].level(Component::Etcd));
            self.etcd.minor = levels.map(|level| level.version.minor).min().unwrap();
        }
    }

    /// Whether a voter other than `subject` can be asked.
    pub(super) fn etcd_answers(&self, subject: Option<Name>) -> Result<(), Refusal> {
        let answers = self.etcd.voters().any(|it| Some(it.node) != subject && self.answers(it.node, Component::Etcd));
        await_that(answers, "no etcd member answers")
    }

    pub(super) fn etcd_view(&self) -> Option<Vec<EtcdMember>> {
        self.etcd_answers(None).ok()?;
        let view = |member: &Member| EtcdMember {
            id: member.id,
            node: Some(member.node.into()),
            learner: member.learner,
            leader: self.etcd.leader == Some(member.id),
            healthy: self.answers(member.node, Component::Etcd),
        };
        Some(self.etcd.members.iter().map(view).collect())
    }

    pub(super) fn found(&mut self, node: Name) -> Result<(), Refusal> {
        let founders = self.record.founders.clone();
        let has_survivor = self.etcd.members.iter().any(|member| self.holds_data(member));
        let same =
            self.etcd.members.len() == founders.len() && founders.iter().all(|it| self.etcd.member(it).is_some());
        self.require(!self.record.founded, || "a founded cluster is founded again".into());
        self.require(same || !has_survivor, || "a second cluster is founded beside the first".into());
        if !has_survivor {
            self.etcd = Etcd { last_id: self.etcd.last_id, ..Etcd::default() };
            (self.objects, self.snapshot_before) = Default::default();
            founders.into_iter().for_each(|founder| self.etcd.add(founder, false));
        }
        self.take_seat(node)
    }

    /// etcd's first start on a node.
    pub(super) fn take_seat(&mut self, node: Name) -> Result<(), Refusal> {
        let member = *self.etcd.member(node).ok_or(Refusal::Fails("it is not a member"))?;
        insist(self.machines[node].data.is_none(), "it has another member's data")?;
        insist(!member.started || !self.has_quorum(), "the member has already been bootstrapped")?;
        self.machine(node).data = Some(member.id);
        Ok(())
    }

    pub(super) fn add_learner(&mut self, node: Name) -> Result<(), Refusal> {
        self.etcd_answers(Some(node))?;
        if self.etcd.member(node).is_none() {
            await_that(self.etcd.voters().all(|member| self.is_alive(member)), "unhealthy cluster")?;
            await_that(self.etcd.members.iter().all(|member| !member.learner), "too many learners")?;
            self.etcd.add(node, true);
        }
        Ok(())
    }

    pub(super) fn promote(&mut self, node: Name) -> Result<(), Refusal> {
        self.etcd_answers(Some(node))?;
        await_that(self.live_member(node).is_some(), "the learner is not in sync")?;
        self.etcd.members.iter_mut().filter(|member| member.node == node).for_each(|member| member.learner = false);
        Ok(())
    }

    pub(super) fn remove_member(&mut self, id: u64, node: Option<Name>) -> Result<(), Refusal> {
        self.etcd_answers(node)?;
        if let Some(member) = self.etcd.voters().find(|member| member.id == id) {
            let others = || self.etcd.voters().filter(|other| other.id != id);
            let is_majority = |count: usize| count > others().count() / 2;
            await_that(is_majority(others().filter(|other| other.started).count()), "not enough started members")?;
            let alive = others().filter(|other| self.is_alive(other)).count();
            await_that(!self.is_alive(member) || is_majority(alive), "unhealthy cluster")?;
        }
        self.etcd.members.retain(|member| member.id != id);
        Ok(())
    }

    pub(super) fn yield_leadership(&mut self, node: Name) -> Result<(), Refusal> {
        self.etcd_answers(None)?;
        let suits =
            |it: &&Member| it.node != node && self.record.file.lists(it.node) && self.answers(it.node, Component::Etcd);
        let heir = self.etcd.voters().find(suits).map(|heir| heir.id);
        if self.etcd.member(node).map(|member| member.id) == self.etcd.leader {
            self.etcd.leader = heir.or(self.etcd.leader);
        }
        Ok(())
    }
}
