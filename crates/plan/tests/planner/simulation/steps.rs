//! What each step needs and does. One that takes time has several moves, and others may come between them.

use skeg_plan::{Action, Level, Phase};
use skeg_spec::Component::{self, Containerd, Etcd, Kubelet};

use super::machine::{Power, Process};
use super::survey::Stage;
use super::{Cordon, Name, Provider, Simulation};

#[derive(Debug)]
pub enum Refusal {
    /// The step fails only if nothing else can move.
    Waits(&'static str),
    Fails(&'static str),
}

#[derive(PartialEq)]
pub enum Progress {
    Underway,
    Done,
}

pub fn await_that(holds: bool, otherwise: &'static str) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(Refusal::Waits(otherwise))
}

pub fn insist(holds: bool, otherwise: &'static str) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(Refusal::Fails(otherwise))
}

impl Simulation {
    fn await_api(&self) -> Result<(), Refusal> {
        await_that(self.api_answers(), "no API server is ready")
    }

    pub(super) fn move_cluster(&mut self, action: Action, stage: &Stage) -> Result<Progress, Refusal> {
        match action {
            Action::Gate | Action::Hook { .. } => {}
            Action::MarkFounded => self.record.founded = true,
            Action::OpenRoll | Action::CloseRoll => self.record.roll_open = action == Action::OpenRoll,
            Action::RemoveMember { id } => self.remove_member(id, None)?,
            Action::ApplyObjects { phase } => {
                self.await_api()?;
                match phase {
                    Phase::Early => self.objects.early = true,
                    Phase::Late => self.objects.late = Some(stage.nodes.minor),
                }
            }
            Action::AwaitApi | Action::StartDns => self.await_api()?,
            Action::ApplyAddons { phase } => {
                self.await_api()?;
                await_that(self.record.members.iter().any(|name| self.is_healthy(name, Kubelet)), "no pod starts")?;
                self.objects.addons.insert(phase);
            }
            Action::Rehearse => {
                let file = &self.record.file;
                for name in file.hosts().filter(|name| self.machines[name].is_reachable()) {
                    let is_staged = |it| self.machines[name].programs.contains(&(it, stage.level(it).version));
                    insist(file.components(name).all(is_staged), "a program is missing")?;
                }
            }
            Action::Snapshot => {
                insist(self.etcd_view().is_some(), "no etcd member answers")?;
                self.snapshot_before = Some(stage.control_plane.version.minor);
            }
            _ => return Err(Refusal::Fails("that step needs a node")),
        }
        Ok(Progress::Done)
    }

    /// `made` is the number of moves that the step has made so far.
    pub(super) fn move_node(
        &mut self,
        name: Name,
        action: Action,
        made: u32,
        stage: &Stage,
    ) -> Result<Progress, Refusal> {
        match action {
            Action::Make | Action::PowerOn => {
                insist(self.provider == Provider::Local, "this provider makes no machines")?;
                self.machine(name).boot();
            }
            Action::AddLearner => self.add_learner(name)?,
            Action::Promote => self.promote(name)?,
            Action::YieldLeadership => self.yield_leadership(name)?,
            Action::RemoveMember { id } => self.remove_member(id, Some(name))?,
            Action::Register => {
                self.await_api()?;
                self.objects.nodes.entry(name).or_default().taints = self.record.file.taints;
            }
            Action::Drain => return self.drain(name, made),
            Action::Uncordon => {
                self.await_api()?;
                self.uncordon(name);
            }
            Action::Reboot if made == 1 => {
                await_that(self.machines[name].power == Power::Rebooting, "it does not come back")?;
                self.machine(name).boot();
                return Ok(Progress::Underway);
            }
            Action::CloseReboot => _ = self.record.reboots.remove(name),
            Action::Forget => {
                self.await_api()?;
                self.objects.nodes.remove(name);
                self.objects.volumes.remove(name);
                self.record.members.retain(|member| *member != name);
                self.record.reboots.remove(name);
                // One that was out of reach is wiped by its owner, as skeg asks.
                self.release(name);
            }
            _ => return self.move_host(name, action, made, stage),
        }
        Ok(Progress::Done)
    }

    fn move_host(&mut self, name: Name, action: Action, made: u32, stage: &Stage) -> Result<Progress, Refusal> {
        insist(self.machines[name].is_reachable(), "the host does not answer")?;
        insist(self.machines[name].claimed || matches!(action, Action::Claim | Action::Destroy), "the host is blank")?;
        match action {
            Action::Hook { .. } => {}
            Action::Claim => self.machine(name).claimed = true,
            Action::Stage { component } => {
                self.machine(name).programs.insert((component, stage.level(component).version));
            }
            Action::LoadImages => {
                insist(self.runs(name, Containerd), "containerd does not answer")?;
                self.machine(name).images.extend([stage.first.minor, stage.nodes.minor]);
            }
            Action::Converge { component, level, .. } => return self.converge(name, component, level, made, stage),
            Action::FoundEtcd { level } | Action::JoinEtcd { level } => {
                match action {
                    Action::FoundEtcd { .. } if made == 1 => self.found(name)?,
                    _ if made == 1 => self.take_seat(name)?,
                    _ => {}
                }
                return self.converge(name, Etcd, level, made, stage);
            }
            Action::Start { component } if made == 0 => {
                insist(self.machines[name].units.contains_key(&component), "it is not installed")?;
                self.machine(name).start(component);
                return Ok(Progress::Underway);
            }
            Action::Start { component } => await_that(self.is_healthy(name, component), "it does not get healthy")?,
            Action::Stop { component } => self.machine(name).set(component, Process::Stopped),
            Action::SetEtcdAside => {
                self.machine(name).units.remove(&Etcd);
                self.machine(name).data = None;
            }
            Action::AwaitReady => {
                self.await_api()?;
                await_that(self.is_ready(name), "the Node is not Ready")?;
            }
            Action::Reboot if made == 0 => {
                self.machine(name).power = Power::Rebooting;
                return Ok(Progress::Underway);
            }
            Action::Reboot => {
                let healthy = self.machines[name].units.keys().all(|&component| self.is_healthy(name, component));
                await_that(healthy, "a service does not get healthy")?;
            }
            Action::Destroy => self.release(name),
            _ => return Err(Refusal::Fails("that step is for the whole cluster")),
        }
        Ok(Progress::Done)
    }

    fn converge(
        &mut self,
        name: Name,
        component: Component,
        level: Level,
        made: u32,
        stage: &Stage,
    ) -> Result<Progress, Refusal> {
        match made {
            0 => {
                // The engine copies the programs of an earlier release by itself.
                let is_staged = self.machines[name].programs.contains(&(component, level.version));
                insist(is_staged || level != stage.level(component), "its program is missing")?;
                if component == Kubelet && self.machines[name].level(Kubelet).is_none() {
                    insist(self.objects.nodes.contains_key(name), "its Node would have no pod range")?;
                    insist(!self.machines[name].images.is_empty(), "the sandbox image is missing")?;
                }
                let form = self.form(component, level);
                self.machine(name).install(component, form);
            }
            1 => {
                self.machine(name).start(component);
                if let Some(node) = self.objects.nodes.get_mut(name).filter(|_| component == Kubelet) {
                    node.kubelet = Some(level.version);
                }
            }
            _ => {
                await_that(self.is_healthy(name, component), "it does not get healthy")?;
                self.machine(name).settle(component);
                return Ok(Progress::Done);
            }
        }
        Ok(Progress::Underway)
    }

    fn drain(&mut self, name: Name, made: u32) -> Result<Progress, Refusal> {
        self.await_api()?;
        await_that(made == 0 || self.is_healthy(name, Kubelet), "a pod is still shutting down")?;
        let Some(node) = self.objects.nodes.get_mut(name) else { return Ok(Progress::Done) };
        node.cordon.get_or_insert(Cordon::Skeg);
        node.drained = made > 0;
        Ok(if node.drained { Progress::Done } else { Progress::Underway })
    }

    pub(super) fn uncordon(&mut self, name: Name) {
        if let Some(node) = self.objects.nodes.get_mut(name) {
            node.cordon.take_if(|cordon| *cordon == Cordon::Skeg);
            node.drained = false;
        }
    }

    fn release(&mut self, name: Name) {
        let power = if self.provider == Provider::Local { Power::Absent } else { Power::On };
        self.machine(name).wipe(power);
    }
}
