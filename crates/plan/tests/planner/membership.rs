//! Stories of founding, scaling, replacing and repairing.

use insta::assert_snapshot;
use skeg_plan::{Action, Blocker};
use skeg_spec::Component::{Etcd, Kubelet};

use crate::outline::outline;
use crate::simulation::Outcome::{Blocked, Done, Failed, Guarded, Killed};
use crate::simulation::*;

fn file(control_planes: usize, workers: usize) -> File {
    File::new(control_planes, workers, kubernetes(33, 2))
}

fn running(control_planes: usize, workers: usize) -> Simulation {
    Simulation::created(Provider::Ssh, file(control_planes, workers))
}

#[test]
fn all_founders_start_at_once_and_a_second_apply_plans_nothing() {
    let mut cluster = Simulation::new(Provider::Ssh, file(3, 2));
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
    let plan = cluster.plan();
    assert!(plan.steps.is_empty() && plan.blockers.is_empty() && !plan.partial);
}

#[test]
fn an_external_etcd_is_left_alone() {
    let mut cluster = Simulation::created(Provider::Ssh, File { external_etcd: true, ..file(1, 0) });
    cluster.file.control_planes = vec!["cp-2"];
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn nothing_is_founded_while_a_control_plane_is_out_of_reach() {
    let mut cluster = Simulation::new(Provider::Ssh, file(3, 0));
    cluster.suffer(Fault::CutOff("cp-2"));
    assert_snapshot!(outline(&cluster.plan()), @"blocked: no cluster is founded while control plane `cp-2` cannot be used: no route to host");
}

#[test]
fn a_founder_that_is_out_of_reach_may_hold_a_cluster() {
    let mut cluster = Simulation::new(Provider::Ssh, file(1, 0));
    cluster.apply_until("cp-1", |action| matches!(action, Action::FoundEtcd { .. }), 2, Mishap::Kill);
    cluster.suffer(Fault::CutOff("cp-1"));
    cluster.file.control_planes = vec!["cp-2"];
    assert_snapshot!(outline(&cluster.plan()), @"blocked: founding began with the control planes cp-1; list those again, or delete the cluster");
}

#[test]
fn a_cluster_that_lost_all_its_data_is_not_founded_again() {
    let mut cluster = running(3, 1);
    CONTROL_PLANES.into_iter().for_each(|name| cluster.suffer(Fault::Wipe(name)));
    assert_snapshot!(outline(&cluster.plan()), @"blocked: this cluster was founded, but no control plane holds its data; use `skeg restore`, or `skeg delete` it");
}

#[test]
fn a_blank_first_host_founds_nothing_while_the_others_are_out_of_reach() {
    let mut cluster = running(3, 0);
    [Fault::Wipe("cp-1"), Fault::CutOff("cp-2"), Fault::CutOff("cp-3")].into_iter().for_each(|it| cluster.suffer(it));
    assert_snapshot!(outline(&cluster.plan()));
}

#[test]
fn a_blank_first_host_joins_the_others() {
    let mut cluster = running(3, 0);
    cluster.suffer(Fault::Wipe("cp-1"));
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn control_planes_join_one_at_a_time_as_learners() {
    let mut cluster = running(1, 1);
    cluster.file = file(3, 1);
    assert_snapshot!(outline(&cluster.plan()));
    for count in [3, 5, 3, 1] {
        cluster.file = file(count, 1);
        assert_eq!(cluster.apply(), Done);
    }
}

#[test]
fn members_leave_one_at_a_time_before_their_machines() {
    let mut cluster = running(3, 1);
    cluster.file.control_planes = vec!["cp-3"];
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_member_that_never_started_is_removed_and_added_again() {
    let mut cluster = running(3, 0);
    cluster.file.control_planes.push("cp-4");
    assert_eq!(
        cluster.apply_until("cp-4", |action| matches!(action, Action::JoinEtcd { .. }), 0, Mishap::Kill),
        Killed
    );
    let outline = outline(&cluster.plan());
    assert_snapshot!(outline.lines().filter(|line| line.contains("etcd")).collect::<Vec<_>>().join("\n"));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn no_voter_leaves_while_its_replacement_is_a_learner() {
    let mut cluster = running(3, 0);
    cluster.file.control_planes = vec!["cp-2", "cp-3", "cp-4"];
    let falls_behind = Mishap::Suffer(Fault::Hang("cp-4", Etcd));
    let outcome = cluster.apply_until("cp-4", |action| action == Action::Promote, 0, falls_behind);
    assert!(matches!(outcome, Failed(_)));
    assert!(cluster.is_healthy("cp-1", Etcd));
    cluster.let_time_pass();
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_member_that_dies_meanwhile_stops_a_removal() {
    let mut cluster = running(3, 0);
    cluster.file.control_planes = vec!["cp-1", "cp-2"];
    let dies = Mishap::Suffer(Fault::Die("cp-2"));
    let outcome = cluster.apply_until("cp-3", |action| matches!(action, Action::RemoveMember { .. }), 0, dies);
    assert_eq!(outcome, Guarded(Blocker::WouldCostQuorum { member: "`cp-3`".into(), healthy: 1, voters: 2 }));
}

#[test]
fn a_destroyed_member_is_cleared_before_its_replacement_joins() {
    let mut cluster = running(3, 0);
    cluster.suffer(Fault::Destroy("cp-1"));
    cluster.file.control_planes = vec!["cp-2", "cp-3", "cp-4"];
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn every_host_can_be_replaced_in_one_apply() {
    for seed in 0..8 {
        let mut cluster = running(3, 2);
        cluster.suffer(Fault::CutOff("web-2"));
        (cluster.file.control_planes, cluster.file.workers) = (CONTROL_PLANES[3..].into(), vec!["db-1"]);
        assert_eq!(cluster.run(&Command::Apply, seed, |_, _| None), Done);
    }
}

#[test]
fn dropping_a_dead_worker_lets_no_control_plane_leave_early() {
    let mut cluster = running(3, 1);
    cluster.suffer(Fault::Die("web-1"));
    (cluster.file.control_planes, cluster.file.workers) = (vec!["cp-2", "cp-3", "cp-4"], Vec::new());
    let outline = outline(&cluster.plan());
    assert!(outline.find("cp-4: promote").unwrap() < outline.find("cp-1: drain").unwrap(), "{outline}");
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_new_worker_disturbs_nothing_and_waits_for_no_dead_host() {
    let mut cluster = running(3, 1);
    cluster.suffer(Fault::Die("cp-1"));
    cluster.file.workers.push("web-2");
    assert_snapshot!(outline(&cluster.plan()));
    assert!(matches!(cluster.apply(), Blocked(_)));
    assert!(cluster.is_healthy("web-2", Kubelet));
}

#[test]
fn a_worker_is_drained_once_its_replacement_works() {
    let mut cluster = running(1, 2);
    cluster.suffer(Fault::Die("web-2"));
    cluster.file.workers = vec!["web-3"];
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_node_with_local_volumes_leaves_only_with_the_flag_even_without_its_node_object() {
    let mut cluster = running(1, 1);
    cluster.bind_volume("web-1");
    cluster.suffer(Fault::DeleteNodeObject("web-1"));
    cluster.file.workers.clear();
    assert_snapshot!(outline(&cluster.plan()), @"blocked: `web-1` holds the volumes of `shop/orders`; move that data, or pass --delete-local-volumes");
    cluster.delete_local_volumes = true;
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_stopped_cluster_is_started_without_disturbance() {
    let mut cluster = running(3, 1);
    cluster.suffer(Fault::StopAll);
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn machines_that_are_off_are_powered_on_before_all_else() {
    let mut cluster = Simulation::created(Provider::Local, file(1, 1));
    cluster.suffer(Fault::Die("cp-1"));
    cluster.file.workers.clear();
    assert_eq!(outline(&cluster.plan()), "01 cp-1: power on\nthen look again");
    assert_eq!(cluster.apply(), Done);
}
