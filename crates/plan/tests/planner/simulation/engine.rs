//! The engine's loop and executor, with chance in the place of timing.

use std::collections::BTreeSet;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use skeg_plan::{Action, Blocker, Plan, Reboot, Step, StepId, World};
use skeg_spec::Component::{ApiServer, Kubelet};

use super::rules::Watch;
use super::steps::{Progress, Refusal};
use super::survey::Stage;
use super::{Fault, Line, Name, Simulation, named};

/// The engine's limit, to which it adds two rounds for each later minor.
const SPARE_ROUNDS: usize = 8;

#[derive(Clone, Debug)]
pub enum Command {
    Apply,
    Reboot(Vec<Name>),
    Rollback,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Kill,
    FailStep,
    Suffer(Fault),
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done,
    Blocked(Vec<Blocker>),
    /// A guard stayed shut.
    Guarded(Blocker),
    Failed(String),
    Killed,
}

/// Asked before each move, with the step and the moves that it has made. Its first answer is its last.
type Fate<'a> = &'a mut dyn FnMut(&Step, u32) -> Option<Mishap>;

struct Run<'a> {
    chance: TestRng,
    mishap: Option<Fate<'a>>,
}

fn is_power(step: &Step) -> bool {
    matches!(step.action, Action::Make | Action::PowerOn)
}

impl Simulation {
    /// What `apply` would do first.
    pub fn plan(&mut self) -> Plan {
        self.plan_with(|_| {})
    }

    pub fn plan_reboot(&mut self) -> Plan {
        self.plan_with(|world| world.nodes.iter_mut().for_each(|node| node.reboot = Reboot::Due))
    }

    pub fn plan_with(&mut self, adjust: impl FnOnce(&mut World)) -> Plan {
        let saved = self.record.clone();
        self.record.file = self.file.clone();
        self.enrol();
        let plan = match self.set_course() {
            Ok(stage) => {
                let mut world = self.world(&stage);
                adjust(&mut world);
                skeg_plan::plan(&world)
            }
            Err(refusal) => Plan { blockers: vec![refusal], ..Plan::default() },
        };
        self.record = saved;
        plan
    }

    pub fn apply(&mut self) -> Outcome {
        self.run(&Command::Apply, 0, |_, _| None)
    }

    /// Applies the file, with a mishap once `action` on `node` has made so many moves.
    pub fn apply_until(&mut self, node: Name, action: fn(Action) -> bool, moves: u32, mishap: Mishap) -> Outcome {
        self.run(&Command::Apply, 0, |step, made| {
            (step.node.as_deref() == Some(node) && action(step.action) && made == moves).then_some(mishap)
        })
    }

    pub fn run(
        &mut self,
        command: &Command,
        seed: u8,
        mut mishap: impl FnMut(&Step, u32) -> Option<Mishap>,
    ) -> Outcome {
        self.note(format!("{command:?} {:?}", self.file));
        let chance =
            TestRng::from_seed(RngAlgorithm::XorShift, &std::array::from_fn::<_, 16, _>(|at| seed ^ (at as u8 * 17)));
        let outcome = self.run_rounds(command, &mut Run { chance, mishap: Some(&mut mishap) });
        self.note(format!("  {outcome:?}"));
        outcome
    }

    fn intend(&mut self, command: &Command) {
        let record = &mut self.record;
        match command {
            Command::Reboot(names) if record.founded => {
                let chosen =
                    names.iter().filter(|name| record.members.contains(name) && self.machines[*name].is_reachable());
                if record.reboots.is_empty() {
                    record.reboots = chosen.map(|name| (*name, self.machines[name].boot)).collect();
                }
            }
            Command::Rollback if record.founded => {
                let is_moving = record.roll_open || record.settled != Some(record.file.version);
                if let Some(version) = if is_moving { record.settled } else { record.previous } {
                    (record.file.version, record.file.trial) = (version, false);
                    (self.file.version, self.file.trial) = (version, false);
                }
            }
            _ => record.file = self.file.clone(),
        }
    }

    fn run_rounds(&mut self, command: &Command, run: &mut Run) -> Outcome {
        let saved = self.record.clone();
        self.intend(command);
        let (mut rounds, mut allowed) = (0, SPARE_ROUNDS);
        let blockers = loop {
            self.enrol();
            let stage = match self.set_course() {
                Ok(stage) => stage,
                Err(refusal) => break vec![refusal],
            };
            let world = self.world(&stage);
            let plan = skeg_plan::plan(&world);
            if plan.steps.is_empty() {
                if rounds > 0 || plan.blockers.is_empty() {
                    self.record_version(&stage);
                }
                self.check_cordons();
                break plan.blockers;
            }
            (rounds, allowed) = (rounds + 1, allowed.max(SPARE_ROUNDS + 2 * stage.later_minors));
            self.note(format!("  round {rounds}"));
            self.require(rounds <= allowed, || "the cluster does not settle".into());
            if plan.steps.iter().any(|step| matches!(step.action, Action::FoundEtcd { .. })) {
                self.record.founders = self.record.file.control_planes.clone();
            }
            if !self.record.founded {
                self.record.settled = Some(stage.first);
            }
            let mut watch = Watch::new(self, &world, &plan);
            if let Err(outcome) = self.execute(&plan, &stage, run, &mut watch) {
                watch.check_failure(self, &outcome, run.mishap.is_none());
                return outcome;
            }
        };
        blockers.iter().for_each(|blocker| self.check_blocker(blocker));
        if blockers.is_empty() {
            self.check_as_wanted();
            return Outcome::Done;
        }
        if rounds == 0 {
            self.record = saved;
        }
        Outcome::Blocked(blockers)
    }

    fn record_version(&mut self, stage: &Stage) {
        let moved = |name| self.is_ready(name) && self.machines[name].level(Kubelet) == Some(stage.level(Kubelet));
        let all_moved = self.record.file.hosts().filter(|name| self.machines[name].is_reachable()).all(moved);
        if all_moved && self.api_answers() && self.record.settled != Some(stage.nodes) {
            self.record.previous = self.record.settled.replace(stage.nodes);
        }
    }

    fn execute(&mut self, plan: &Plan, stage: &Stage, run: &mut Run, watch: &mut Watch) -> Result<(), Outcome> {
        let powers = plan.steps.iter().any(is_power);
        let mut waiting: Vec<_> = plan.steps.iter().map(|step| step.after.len()).collect();
        let is_chosen = |id: &StepId| !powers || is_power(&plan.steps[*id]);
        let mut running: Vec<_> = (0..waiting.len()).filter(|&id| waiting[id] == 0).filter(is_chosen).collect();
        let (mut made, mut failure, mut cordoned) = (vec![0; waiting.len()], None, BTreeSet::new());
        // The steps at the front of `running` have been found to wait since anything last moved.
        let mut stalled = 0;
        while !running.is_empty() {
            let timed_out = stalled == running.len();
            let from = if timed_out { 0 } else { stalled };
            let at = from + run.chance.next_u32() as usize % (running.len() - from);
            let (id, step) = (running[at], &plan.steps[running[at]]);
            let node = step.node.as_deref().map(named);
            let mishap = run.mishap.as_mut().and_then(|mishap| mishap(step, made[id]));
            run.mishap.take_if(|_| mishap.is_some());
            let moved = match mishap {
                Some(Mishap::Kill) => return Err(Outcome::Killed),
                Some(Mishap::FailStep) => Err((Refusal::Fails("bad luck"), None)),
                Some(Mishap::Suffer(fault)) => {
                    self.suffer(fault);
                    (stalled, watch.troubled) = (0, true);
                    continue;
                }
                None => self.make_move(step, made[id], stage, watch),
            };
            if matches!(moved, Err((Refusal::Waits(_), _))) && !timed_out {
                running.swap(at, stalled);
                stalled += 1;
                continue;
            }
            (stalled, made[id]) = (0, made[id] + 1);
            match (step.action, &moved) {
                (_, Ok(Progress::Underway)) => continue,
                (Action::Drain, _) => cordoned.extend(node),
                (Action::Converge { .. } | Action::Uncordon, Ok(_))
                | (Action::Reboot | Action::Stop { .. } | Action::Destroy, _) => {
                    cordoned.retain(|it| Some(*it) != node)
                }
                (Action::Converge { component, .. }, Err(_)) if made[id] > 1 => {
                    self.machine(node.unwrap()).fall_back(component);
                    self.run_etcd();
                }
                _ => {}
            }
            running.swap_remove(at);
            if let Err((Refusal::Waits(why) | Refusal::Fails(why), blocker)) = moved {
                let why = format!("{}: cannot {}: {why}", node.unwrap_or("cluster"), step.action);
                self.note(format!("    {why}"));
                failure.get_or_insert(blocker.map_or(Outcome::Failed(why), Outcome::Guarded));
                continue;
            }
            watch.finished(id, step);
            for (follower, step) in plan.steps.iter().enumerate().skip(id) {
                let edges = step.after.iter().filter(|&&before| before == id).count();
                waiting[follower] -= edges;
                running.extend(Some(follower).filter(|it| edges > 0 && waiting[follower] == 0 && is_chosen(it)));
            }
        }
        if failure.is_some() && self.api_answers() {
            cordoned.into_iter().for_each(|name| self.uncordon(name));
        }
        failure.map_or(Ok(()), Err)
    }

    fn make_move(
        &mut self,
        step: &Step,
        made: u32,
        stage: &Stage,
        watch: &mut Watch,
    ) -> Result<Progress, (Refusal, Option<Blocker>)> {
        let node = step.node.as_deref().map(named);
        if let Some(guard) = step.guard.as_ref().filter(|_| made == 0) {
            let members = if self.record.file.external_etcd { Some(Vec::new()) } else { self.etcd_view() };
            let members = members.ok_or((Refusal::Waits("no etcd member answers"), None))?;
            let verdict = guard.check(node, &members, |name| self.answers(named(name), ApiServer));
            verdict.map_err(|blocker| (Refusal::Waits("its guard is shut"), Some(blocker)))?;
        }
        let before = watch.before(self, step);
        let progress = match node {
            Some(name) => self.move_node(name, step.action, made, stage),
            None => self.move_cluster(step.action, stage),
        };
        let progress = progress.map_err(|refusal| (refusal, None))?;
        if made == 0 && step.action != Action::Gate {
            self.transcript.push(Line::Step(node, step.action));
        }
        self.run_etcd();
        watch.after(self, step, made, &before);
        Ok(progress)
    }
}
