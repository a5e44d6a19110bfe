//! The handover of a kubeadm cluster.

use skeg_plan::{EtcdMember, Host, Level, Machine, Node, Reboot, Wanted, World, plan};
use skeg_spec::Component::{self, Agent, ApiServer, ControllerManager, Etcd, Scheduler};
use skeg_spec::{Role, Version};

use crate::outline::outline;

const LEVEL: Level = Level { version: Version::new(1, 33, 4), emulates: None };

/// Nothing has been handed over, and the first control plane leads etcd.
fn world(control_planes: u64, workers: u64) -> World {
    let node = |(name, role): (String, Role)| {
        let of_control_plane = |it: &Component| [Etcd, ApiServer, ControllerManager, Scheduler].contains(it);
        let components = Component::ALL.into_iter().filter(|it| role == Role::ControlPlane || !of_control_plane(it));
        Node {
            name,
            role,
            pool: role.to_string(),
            max_unavailable: 2,
            leaving: false,
            wanted: components.map(|component| (component, Wanted { level: LEVEL, first_level: LEVEL })).collect(),
            machine: Machine::Up(Host { claimed: true, has_images: true, ..Host::default() }),
            registration: None,
            local_volumes: Vec::new(),
            reboot: Reboot::NotWanted,
        }
    };
    let names = (1..=control_planes).map(|number| (format!("cp-{number}"), Role::ControlPlane));
    let names = names.chain((1..=workers).map(|number| (format!("w-{number}"), Role::Worker)));
    let nodes: Vec<_> = names.map(node).collect();
    let member = |id| EtcdMember { id, node: Some(format!("cp-{id}")), learner: false, leader: id == 1, healthy: true };
    World {
        founded: true,
        etcd: Some((1..=control_planes).map(member).collect()),
        handover: Some(nodes.iter().map(|node| (node.name.clone(), node.wanted.keys().copied().collect())).collect()),
        nodes,
        ..World::default()
    }
}

#[test]
fn api_servers_start_together_then_workers_go_and_etcds_leader_is_last() {
    insta::assert_snapshot!(outline(&plan(&world(2, 3))));
}

#[test]
fn a_member_that_a_killed_run_stopped_comes_back_before_anything_else() {
    let mut world = world(2, 0);
    world.etcd = None;
    let pending = world.handover.as_mut().unwrap();
    pending.values_mut().for_each(|pending| pending.retain(|it| ![Agent, ControllerManager, Scheduler].contains(it)));
    pending.get_mut("cp-2").unwrap().clear();
    let plan = outline(&plan(&world));
    let first =
        "01 cp-1: take over etcd with 1.33.4 [restart]\n02 cp-1: start kube-apiserver 1.33.4 beside kubeadm's\n";
    assert!(plan.starts_with(first) && !plan.contains("stop") && !plan.contains("cp-2"), "{plan}");
}

#[test]
fn nothing_is_handed_over_while_a_node_is_away_or_a_member_is_sick() {
    let mut world = world(3, 1);
    world.etcd.as_mut().unwrap()[1].healthy = false;
    world.nodes[3].machine = Machine::Unusable("no route".into());
    let blocked = "blocked: etcd member `cp-2` is not healthy\nblocked: `w-1` is left as it is: no route";
    assert_eq!(outline(&plan(&world)), blocked);
}
