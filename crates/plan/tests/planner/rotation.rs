//! When a stage of a rotation may end.

use skeg_plan::{Action, Api, Machine, Node, Reboot, World, plan};
use skeg_spec::Role;

fn advances(world: &World) -> bool {
    plan(world).steps.iter().any(|step| step.action == Action::AdvanceRotation)
}

#[test]
fn a_stage_ends_only_when_every_node_is_in_reach_and_nothing_else_is_left() {
    let rested =
        World { founded: true, external_etcd: true, api: Some(Api::default()), rotating: true, ..World::default() };
    assert!(advances(&rested));
    assert!(!advances(&World { roll_open: true, ..rested.clone() }));
    assert!(!advances(&World { api: None, ..rested.clone() }));
    let absent = Node {
        name: "worker".into(),
        role: Role::Worker,
        pool: "general".into(),
        max_unavailable: 1,
        leaving: false,
        wanted: Default::default(),
        machine: Machine::Unusable("no route".into()),
        registration: None,
        local_volumes: Vec::new(),
        reboot: Reboot::NotWanted,
    };
    assert!(!advances(&World { nodes: vec![absent], ..rested }));
}
