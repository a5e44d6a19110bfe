//! What happens to a cluster behind skeg's back.

use skeg_spec::Component;

use super::machine::{Power, Process};
use super::{Cordon, Name, Provider, Simulation, names};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CutOff(Name),
    Die(Name),
    Wipe(Name),
    Destroy(Name),
    LoseEtcdData(Name),
    Stop(Name, Component),
    Hang(Name, Component),
    /// Every service of every node.
    StopAll,
    DeleteNodeObject(Name),
}

impl Simulation {
    pub fn suffer(&mut self, fault: Fault) {
        self.note(format!("{fault:?}"));
        match fault {
            Fault::CutOff(name) => self.machine(name).cut_off = true,
            Fault::Die(name) if self.machines[name].power == Power::Absent => {}
            Fault::Die(name) => self.machine(name).power = Power::Off,
            Fault::Wipe(name) => self.machine(name).wipe(Power::On),
            Fault::Destroy(name) => self.machine(name).wipe(Power::Absent),
            Fault::LoseEtcdData(name) => self.machine(name).data = None,
            Fault::Stop(name, component) => self.machine(name).set(component, Process::Stopped),
            Fault::Hang(name, component) => self.machine(name).set(component, Process::Hung),
            Fault::StopAll => {
                let units = self.machines.values_mut().flat_map(|machine| machine.units.values_mut());
                units.for_each(|unit| unit.process = Process::Stopped);
            }
            Fault::DeleteNodeObject(name) => _ = self.objects.nodes.remove(name),
        }
        self.run_etcd();
    }

    /// Makes a host answer again; a destroyed one is rebuilt blank.
    pub fn bring_back(&mut self, name: Name) {
        self.note(format!("bring back {name}"));
        self.machine(name).cut_off = false;
        match self.machines[name].power {
            Power::On => {}
            Power::Absent if self.provider == Provider::Local => {}
            _ => self.machine(name).boot(),
        }
        self.run_etcd();
    }

    pub fn bind_volume(&mut self, name: Name) {
        if self.objects.nodes.contains_key(name) {
            self.note(format!("bind a volume on {name}"));
            self.objects.volumes.insert(name);
        }
    }

    pub fn cordon(&mut self, name: Name) {
        if let Some(node) = self.objects.nodes.get_mut(name) {
            node.cordon.get_or_insert(Cordon::User);
        }
    }

    /// Reboots end, and what is not healthy by now counts as failing.
    pub fn let_time_pass(&mut self) {
        for name in names() {
            let machine = self.machine(name);
            if machine.power == Power::Rebooting {
                machine.boot();
            }
            machine.units.values_mut().for_each(|unit| unit.young = false);
        }
        self.run_etcd();
    }
}
