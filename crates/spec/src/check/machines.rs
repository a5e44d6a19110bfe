//! What all providers that make virtual machines ask of a file.

use serde_json::json;

use super::hosts::check_connection;
use super::pools_of;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::Report;
use crate::syntax::is_made_of;
use crate::{MachineSettings, Maker, Pool, Spec, is_default};

const MOST_EXTRAS: usize = 8;
pub const MOST_SURGE: u32 = 99;

pub fn check(spec: &Spec, report: &mut Report) {
    let Some(maker) = spec.provider.maker() else { return refuse(spec, report) };
    let (name, access) = (maker.traits().name, maker.access());
    let ssh = Field::spec("provider").key(name).key("ssh");
    check_connection(None, None, access.jump.as_deref(), &ssh, report);
    for (field, key) in ssh.key("authorizedKeys").items(&access.authorized_keys) {
        if !key.split(' ').any(|word| word.starts_with("AAAA")) || key.contains("PRIVATE KEY") {
            report.value(&field, "this is not a public key", "write the one line of a `.pub` file");
        }
    }
    if spec.control_plane.virtual_ip.is_some() && !maker.traits().is_switched {
        let hint = "remove it: the API gets a load balancer";
        report.key(&Field::spec("controlPlane.virtualIP"), format!("`{name}` cannot carry a virtual IP"), hint);
    }
    for (field, pool) in pools_of(spec) {
        check_pool(maker, pool, &field, report);
    }
}

/// Each pool's settings, and each machine's own.
pub fn machines(spec: &Spec) -> impl Iterator<Item = (Field, &MachineSettings)> {
    pools_of(spec).flat_map(|(field, pool)| {
        let overrides = field.key("machineOverrides");
        let own = pool.machine_overrides.iter().map(move |(place, machine)| (overrides.key(place), machine));
        own.chain([(field.key("machine"), pool.machine)])
    })
}

fn refuse(spec: &Spec, report: &mut Report) {
    for (field, pool) in pools_of(spec) {
        let given = [
            ("machine", !is_default(pool.machine)),
            ("machineOverrides", !pool.machine_overrides.is_empty()),
            ("upgradeBy", !is_default(&pool.upgrade_by)),
            ("maxSurge", pool.max_surge != 1),
        ];
        for (key, _) in given.into_iter().filter(|(_, is_given)| *is_given) {
            let message = format!("the `{}` provider makes no virtual machines", spec.provider.name());
            report.key(&field.key(key), message, "remove it");
        }
    }
}

fn check_pool(maker: Maker, pool: Pool, field: &Field, report: &mut Report) {
    check_machine(maker, pool.machine, &field.key("machine"), report);
    if !(1..=MOST_SURGE).contains(&pool.max_surge) {
        report.value(&field.key("maxSurge"), "this is out of range", format!("write 1 to {MOST_SURGE}"));
    }
    for (place, machine) in pool.machine_overrides {
        let field = field.key("machineOverrides").key(place);
        if !place.parse::<u32>().is_ok_and(|number| (1..=pool.size).contains(&number) && number.to_string() == *place) {
            let hint = format!("the pool's machines are numbered from 1 to {}", pool.size);
            report.key(&field, format!("the pool has no machine {}", quoted(place)), hint);
        }
        check_machine(maker, machine, &field, report);
    }
}

fn check_machine(maker: Maker, machine: &MachineSettings, field: &Field, report: &mut Report) {
    let (traits, given) = (maker.traits(), json!(machine));
    for key in given.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !traits.machine_keys.contains(&key.as_str()) {
            let hint = format!("remove it; here there are `{}`", traits.machine_keys.join("`, `"));
            report.key(&field.key(key), format!("a machine on `{}` does not take this", traits.name), hint);
        }
    }
    for (key, value, least) in
        [("cpus", machine.cpus, 1), ("memoryMiB", machine.memory_mib, 1024), ("diskGiB", machine.disk_gib, 8)]
    {
        if value.is_some_and(|value| value < least) {
            report.value(&field.key(key), "this is too little for a node", format!("write {least} or more"));
        }
    }
    for (field, _) in field.key("extraDisksGiB").items(&machine.extra_disks_gib).filter(|(_, size)| **size == 0) {
        report.value(&field, "a disk cannot be empty", "write 1 or more");
    }
    for (key, count) in
        [("extraDisksGiB", machine.extra_disks_gib.len()), ("extraNetworks", machine.extra_networks.len())]
    {
        if count > MOST_EXTRAS {
            report.key(&field.key(key), format!("a machine has at most {MOST_EXTRAS} of these"), "list fewer");
        }
    }
    let first = machine.kind.iter().map(|kind| (field.key("type"), kind));
    for (field, kind) in first.chain(field.key("fallbackTypes").items(&machine.fallback_types)) {
        if !is_made_of(kind, ".-_") {
            report.value(&field, format!("{} is not a flavor's name", quoted(kind)), "write it as the cloud does");
        }
    }
    if machine.image.is_some() && machine.image_file.is_some() {
        report.key(&field.key("imageFile"), "a machine has one image", "keep either `image` or `imageFile`");
    }
    let is_digest = |digest: &String| digest.len() == 64 && digest.bytes().all(|digit| digit.is_ascii_hexdigit());
    if !machine.image_sha256.iter().all(is_digest) {
        report.value(&field.key("imageSHA256"), "this is not a SHA-256 digest", "write its 64 hexadecimal digits");
    }
}
