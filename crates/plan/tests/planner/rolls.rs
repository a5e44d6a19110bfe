//! Stories of upgrades, new settings, reboots and ways back.

use std::collections::BTreeSet;

use insta::assert_snapshot;
use skeg_plan::{Action, Blocker, Change, Level, Phase};
use skeg_spec::Component::{ApiServer, Etcd, KubeProxy, Kubelet, Scheduler};
use skeg_spec::Version;

use crate::outline::outline;
use crate::simulation::Outcome::{Blocked, Done, Failed, Guarded, Killed};
use crate::simulation::*;

fn running(control_planes: usize, workers: usize, version: Version) -> Simulation {
    Simulation::created(Provider::Ssh, File::new(control_planes, workers, version))
}

/// On 1.33, with 1.34 in its file.
fn upgrading(control_planes: usize, workers: usize) -> Simulation {
    let mut cluster = running(control_planes, workers, kubernetes(33, 2));
    cluster.file.version = kubernetes(34, 2);
    cluster
}

fn moves_etcd(action: Action) -> bool {
    matches!(action, Action::Converge { component: Etcd, change: Change::From(_), .. })
}

fn drains(action: Action) -> bool {
    action == Action::Drain
}

fn roll_back(cluster: &mut Simulation) -> Outcome {
    cluster.run(&Command::Rollback, 0, |_, _| None)
}

#[test]
fn a_minor_goes_through_control_planes_then_a_canary_then_batches() {
    let mut cluster = upgrading(3, 5);
    cluster.file.max_unavailable = 2;
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn early_add_ons_go_before_a_roll_and_late_ones_after_it() {
    let plan = upgrading(1, 1).plan_with(|world| world.addons = [Phase::Early, Phase::Late].into());
    let step_of = |phase| plan.steps.iter().position(|step| step.action == Action::ApplyAddons { phase }).unwrap();
    let mut before: Vec<BTreeSet<usize>> = Vec::new();
    for step in &plan.steps {
        before.push(step.after.iter().flat_map(|&id| before[id].iter().copied().chain([id])).collect());
    }
    let is_move = |id: &usize| matches!(plan.steps[*id].action, Action::Converge { change: Change::From(_), .. });
    let moves: Vec<_> = (0..plan.steps.len()).filter(is_move).collect();
    assert!(!moves.is_empty());
    for id in moves {
        assert!(before[id].contains(&step_of(Phase::Early)) && before[step_of(Phase::Late)].contains(&id));
    }
}

#[test]
fn a_patch_drains_nothing() {
    let mut cluster = running(1, 1, kubernetes(34, 0));
    cluster.file.version = kubernetes(34, 1);
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
    assert_eq!(roll_back(&mut cluster), Done);
    assert_eq!(cluster.level("web-1", Kubelet), Some(Level::of(kubernetes(34, 0))));
}

#[test]
fn a_lone_node_upgrades_in_place() {
    let mut cluster = upgrading(1, 0);
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn several_minors_are_taken_one_at_a_time_in_one_apply() {
    let mut cluster = running(3, 2, kubernetes(31, 0));
    cluster.file.version = kubernetes(36, 1);
    assert!(outline(&cluster.plan()).contains("move kube-apiserver from 1.31.0 to 1.32.2"));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn stragglers_are_finished_before_the_next_minor() {
    let mut cluster = upgrading(1, 2);
    assert_eq!(cluster.apply_until("web-2", drains, 1, Mishap::Kill), Killed);
    cluster.file.version = kubernetes(35, 2);
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_node_made_in_mid_upgrade_begins_at_the_oldest_api_server() {
    let mut cluster = upgrading(3, 0);
    assert_eq!(cluster.apply_until("cp-3", moves_etcd, 0, Mishap::Kill), Killed);
    cluster.file.workers.push("web-1");
    assert!(outline(&cluster.plan()).contains("web-1: install kubelet 1.33.2"));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_member_that_joins_in_mid_upgrade_gets_an_etcd_that_the_others_admit() {
    let mut cluster = upgrading(1, 0);
    assert_eq!(cluster.apply_until("cp-1", moves_etcd, 2, Mishap::Kill), Killed);
    cluster.file.control_planes = CONTROL_PLANES[..3].into();
    assert!(outline(&cluster.plan()).contains("cp-2: join etcd 3.6.5"));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_member_that_fell_back_too_late_is_repaired_forwards() {
    for control_planes in [1, 3] {
        let mut cluster = upgrading(control_planes, 0);
        assert!(matches!(cluster.apply_until("cp-1", moves_etcd, 2, Mishap::FailStep), Failed(_)));
        assert!(!cluster.is_healthy("cp-1", Etcd));
        assert_eq!(cluster.apply(), Done);
    }
}

#[test]
fn etcd_goes_to_3_6_only_from_a_late_patch() {
    let mut cluster = running(3, 0, kubernetes(33, 0));
    cluster.file.version = kubernetes(34, 2);
    let (from, to) = (Version::new(3, 5, 21), Version::new(3, 6, 5));
    assert_eq!(cluster.apply(), Blocked(vec![Blocker::EtcdPath { from, to }]));
    for version in [kubernetes(33, 2), kubernetes(34, 2)] {
        cluster.file.version = version;
        assert_eq!(cluster.apply(), Done);
    }
}

#[test]
fn an_upgrade_waits_while_a_control_plane_is_out_of_reach() {
    let mut cluster = upgrading(3, 1);
    cluster.suffer(Fault::Die("cp-2"));
    assert_snapshot!(outline(&cluster.plan()));
}

#[test]
fn an_upgrade_waits_for_a_control_plane_that_cannot_leave() {
    let mut cluster = upgrading(3, 0);
    cluster.bind_volume("cp-3");
    cluster.file.remove("cp-3");
    assert_snapshot!(outline(&cluster.plan()));
}

#[test]
fn a_member_that_dies_meanwhile_stops_the_roll() {
    let mut cluster = upgrading(3, 0);
    let outcome = cluster.apply_until("cp-2", moves_etcd, 0, Mishap::Suffer(Fault::Die("cp-3")));
    assert_eq!(outcome, Guarded(Blocker::MemberUnhealthy { member: "`cp-3`".into() }));
}

#[test]
fn a_worker_that_is_out_of_reach_is_skipped_until_it_would_be_too_old() {
    let mut cluster = running(1, 2, kubernetes(31, 2));
    cluster.suffer(Fault::CutOff("web-1"));
    cluster.file.version = kubernetes(35, 2);
    let too_old = Blocker::KubeletTooOld { node: "web-1".into(), version: kubernetes(31, 2), next: 35 };
    assert_eq!(cluster.apply(), Blocked(vec![too_old]));
    assert_eq!(cluster.level("web-2", Kubelet), Some(Level::of(kubernetes(34, 2))));
    cluster.bring_back("web-1");
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_failed_drain_stops_the_roll_and_leaves_no_cordon() {
    let mut cluster = upgrading(1, 2);
    assert!(matches!(cluster.apply_until("web-1", drains, 1, Mishap::FailStep), Failed(_)));
    assert_eq!(cluster.cordon_of("web-1"), None);
    assert_eq!(cluster.level("web-2", Kubelet), Some(Level::of(kubernetes(33, 2))));
}

#[test]
fn a_budget_that_cannot_yield_stops_the_roll_and_frees_what_was_cordoned() {
    let mut cluster = upgrading(1, 2);
    assert_eq!(cluster.apply_until("web-1", drains, 1, Mishap::Kill), Killed);
    let budget = Blocker::Budget { node: "web-1".into(), pod: "shop/cart-0".into(), budget: "shop/cart".into() };
    assert_snapshot!(outline(&cluster.plan_with(|world| world.obstacles.push(budget))));
}

#[test]
fn somebody_elses_cordon_outlasts_a_roll() {
    let mut cluster = upgrading(1, 2);
    cluster.cordon("web-1");
    assert_eq!(cluster.apply(), Done);
    assert_eq!((cluster.cordon_of("web-1"), cluster.cordon_of("web-2")), (Some(Cordon::User), None));
}

#[test]
fn a_setting_restarts_only_its_own_component() {
    let mut cluster = running(3, 0, kubernetes(34, 2));
    cluster.file.settings.extend([(ApiServer, 1), (Scheduler, 1)]);
    assert_snapshot!(outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
}

#[test]
fn a_fatal_setting_gets_no_further_than_the_first_node() {
    let mut cluster = running(3, 1, kubernetes(34, 2));
    cluster.file.settings.insert(ApiServer, FATAL);
    assert_eq!(cluster.apply(), Failed("cp-2: cannot reconfigure kube-apiserver: it does not get healthy".into()));
    assert!(CONTROL_PLANES[..3].iter().all(|name| cluster.is_healthy(name, ApiServer)));
}

#[test]
fn an_upgrade_after_an_unfinished_roll_still_takes_its_snapshot() {
    let mut cluster = running(1, 0, kubernetes(33, 2));
    cluster.file.settings.insert(Scheduler, FATAL);
    assert!(matches!(cluster.apply(), Failed(_)));
    cluster.file = File::new(1, 0, kubernetes(34, 2));
    assert!(outline(&cluster.plan()).contains("snapshot etcd"));
}

#[test]
fn a_taint_that_evicts_counts_as_a_drain() {
    let mut cluster = running(1, 0, kubernetes(34, 2));
    cluster.file.taints = 1;
    assert_snapshot!(outline(&cluster.plan()), @"01 cp-1: set the Node's ranges, labels and taints [drain]");
}

#[test]
fn a_reboot_runs_its_hooks_in_order() {
    let mut cluster = running(1, 1, kubernetes(34, 2));
    cluster.file.hooks = true;
    assert_snapshot!(outline(&cluster.plan_reboot()));
}

#[test]
fn a_trial_moves_only_the_control_plane_and_can_be_undone() {
    let mut cluster = upgrading(1, 1);
    cluster.file.trial = true;
    assert_snapshot!("a_trial", outline(&cluster.plan()));
    assert_eq!(cluster.apply(), Done);
    cluster.file.version = kubernetes(33, 2);
    assert_snapshot!("a_trial_undone", outline(&cluster.plan()));
    assert_eq!(roll_back(&mut cluster), Done);
}

#[test]
fn a_committed_trial_is_past_the_point_of_no_return() {
    let mut cluster = upgrading(3, 1);
    for trial in [true, false] {
        cluster.file.trial = trial;
        assert_eq!(cluster.apply(), Done);
    }
    assert_eq!(roll_back(&mut cluster), Blocked(vec![Blocker::Downgrade { running: 34, target: kubernetes(33, 2) }]));
}

#[test]
fn a_build_that_crashes_can_be_rolled_back() {
    let mut cluster = running(1, 2, kubernetes(34, 0));
    cluster.file.version = kubernetes(34, 1);
    assert_eq!(cluster.apply(), Done);
    cluster.faulty_build = Some((KubeProxy, kubernetes(34, 1)));
    cluster.let_time_pass();
    assert_eq!(roll_back(&mut cluster), Done);
}
