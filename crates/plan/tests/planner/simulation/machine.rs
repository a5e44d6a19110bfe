//! One machine, and the services on it.

use std::collections::{BTreeMap, BTreeSet};

use skeg_plan::Level;
use skeg_spec::{Component, Version};

use super::Name;

#[derive(Clone, Default)]
pub struct Machine {
    pub power: Power,
    /// Only skeg cannot reach it; it works on.
    pub cut_off: bool,
    pub boot: u32,
    pub claimed: bool,
    pub programs: BTreeSet<(Component, Version)>,
    /// By minor.
    pub images: BTreeSet<u32>,
    pub units: BTreeMap<Component, Unit>,
    /// The etcd member whose data it holds.
    pub data: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Power {
    #[default]
    On,
    Rebooting,
    Off,
    Absent,
}

#[derive(Clone)]
pub struct Unit {
    pub form: Form,
    /// Whether it has been healthy in this form.
    pub settled: bool,
    /// The last form that was.
    pub fallback: Option<Form>,
    pub process: Process,
    /// Whether it started so recently that it is given time.
    pub young: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub level: Level,
    pub settings: u32,
    /// An agent's backends, or the names in an API server's certificate.
    pub control_planes: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Process {
    Stopped,
    Running,
    /// Only a restart helps.
    Hung,
}

impl Machine {
    pub fn is_reachable(&self) -> bool {
        self.power == Power::On && !self.cut_off
    }

    pub fn running(&self, component: Component) -> Option<&Form> {
        let unit = self.units.get(&component).filter(|unit| unit.process == Process::Running);
        unit.filter(|_| self.power == Power::On).map(|unit| &unit.form)
    }

    pub fn level(&self, component: Component) -> Option<Level> {
        self.units.get(&component).map(|unit| unit.form.level)
    }

    /// Leaves it stopped, but for the agent, which reloads.
    pub fn install(&mut self, component: Component, form: Form) {
        let reloads = component == Component::Agent && self.running(component).is_some();
        let process = if reloads { Process::Running } else { Process::Stopped };
        let fallback = self.units.remove(&component).and_then(|old| old.settled.then_some(old.form).or(old.fallback));
        self.units.insert(component, Unit { form, settled: false, fallback, process, young: true });
    }

    pub fn start(&mut self, component: Component) {
        if let Some(unit) = self.units.get_mut(&component).filter(|unit| unit.process == Process::Stopped) {
            (unit.process, unit.young) = (Process::Running, true);
        }
    }

    pub fn set(&mut self, component: Component, process: Process) {
        if let Some(unit) = self.units.get_mut(&component) {
            unit.process = process;
        }
    }

    pub fn settle(&mut self, component: Component) {
        if let Some(unit) = self.units.get_mut(&component) {
            (unit.settled, unit.fallback) = (true, None);
        }
    }

    pub fn fall_back(&mut self, component: Component) {
        if let Some(form) = self.units.get_mut(&component).and_then(|unit| unit.fallback.take()) {
            self.units.insert(
                component,
                Unit { form, settled: true, fallback: None, process: Process::Running, young: true },
            );
        }
    }

    pub fn boot(&mut self) {
        (self.power, self.boot) = (Power::On, self.boot + 1);
        self.units.values_mut().for_each(|unit| (unit.process, unit.young) = (Process::Running, true));
    }

    pub fn wipe(&mut self, power: Power) {
        *self = Self { power, boot: self.boot + 1, ..Self::default() };
    }
}
