//! A control plane of pods.

use skeg_plan::{Api, Blocker, Health, Hosted, Level, Service, Template, Wanted, World, plan};
use skeg_spec::Version;

use crate::outline::outline;

const OLD: Level = Level { version: Version::new(1, 33, 4), emulates: None };
const NEW: Level = Level { version: Version::new(1, 34, 3), emulates: None };

/// Three pods at [`OLD`], of which the first has etcd's leader, in a file that asks for `wanted`.
fn world(wanted: Level, change: impl FnOnce(&mut Hosted)) -> World {
    let mut hosted = Hosted {
        wanted: Wanted { level: wanted, first_level: OLD },
        published: true,
        has_data: true,
        template: Some(Template { level: OLD, current: true }),
        pods: vec![Some(Service { level: OLD, current: wanted == OLD, health: Health::Healthy }); 3],
        replicas: 3,
        leader: Some(0),
        etcd: None,
    };
    change(&mut hosted);
    World { founded: true, external_etcd: true, api: Some(Api::default()), hosted: Some(hosted), ..World::default() }
}

#[test]
fn settled_pods_plan_nothing_and_lost_volumes_are_not_founded_again() {
    assert_eq!(outline(&plan(&world(OLD, |_| {}))), "");
    let lost = plan(&world(OLD, |hosted| (hosted.has_data, hosted.pods) = (false, vec![None; 3])));
    assert!(lost.steps.is_empty() && outline(&lost).contains("use `skeg restore`"));
}

#[test]
fn an_upgrade_checks_flags_takes_a_snapshot_and_then_one_pod_at_a_time_with_the_leader_last() {
    insta::assert_snapshot!(outline(&plan(&world(NEW, |_| {}))), @r"
    01 cluster: deliver the image of 1.34.3
    02 cluster: check the control plane's flags against 1.34.3
    03 cluster: snapshot etcd
    04 cluster: begin the roll
    05 cluster: define the control plane's pods at 1.34.3
    06 cluster: move control-plane pod 1 from 1.33.4 to 1.34.3 [restart]
    07 cluster: move control-plane pod 2 from 1.33.4 to 1.34.3 [restart]
    08 cluster: move control-plane pod 0 from 1.33.4 to 1.34.3 [restart]
    09 cluster: end the roll
    ");
}

#[test]
fn an_upgrade_waits_until_a_sick_pod_is_repaired_at_its_own_version() {
    let sick = world(NEW, |hosted| hosted.pods[2].as_mut().unwrap().health = Health::Failing);
    insta::assert_snapshot!(outline(&plan(&sick)), @r"
    01 cluster: deliver the image of 1.33.4
    02 cluster: define the control plane's pods at 1.33.4
    03 cluster: repair control-plane pod 2
    then look again
    ");
}

#[test]
fn an_interrupted_upgrade_waits_for_the_pod_that_it_took_down_before_it_takes_another() {
    let interrupted = world(NEW, |hosted| {
        (hosted.template, hosted.pods[1]) = (Some(Template { level: NEW, current: true }), None);
    });
    insta::assert_snapshot!(outline(&plan(&World { roll_open: true, ..interrupted })), @r"
    01 cluster: start control-plane pod 1
    then look again
    ");
}

#[test]
fn an_upgrade_that_would_skip_the_last_patches_of_etcd_is_refused() {
    let refused = plan(&world(NEW, |hosted| hosted.etcd = Some((Version::new(3, 5, 16), Version::new(3, 6, 4)))));
    assert!(refused.steps.is_empty() && matches!(refused.blockers[..], [Blocker::EtcdPath { .. }]));
}

/// `pods` of which those in `gone` are missing, in a file that asks for `replicas`.
fn resized(pods: u32, gone: &[u32], replicas: u32) -> World {
    let pod = Service { level: OLD, current: false, health: Health::Healthy };
    let pods = (0..pods).map(|replica| (!gone.contains(&replica)).then_some(pod)).collect();
    world(OLD, |hosted| (hosted.pods, hosted.replicas) = (pods, replicas))
}

#[test]
fn replicas_come_one_at_a_time_after_the_present_one_is_fit_for_them() {
    insta::assert_snapshot!(outline(&plan(&resized(1, &[], 3))), @r"
    01 cluster: deliver the image of 1.33.4
    02 cluster: begin the roll
    03 cluster: define the control plane's pods at 1.33.4
    04 cluster: reconfigure control-plane pod 0 [restart]
    05 cluster: add control-plane pod 1
    06 cluster: add control-plane pod 2
    07 cluster: end the roll
    ");
}

#[test]
fn replicas_leave_from_the_last_on_and_a_dead_one_is_repaired_only_if_its_vote_is_needed() {
    let shrinking = outline(&plan(&resized(3, &[], 1)));
    insta::assert_snapshot!(shrinking, @r"
    01 cluster: deliver the image of 1.33.4
    02 cluster: begin the roll
    03 cluster: remove control-plane pod 2 and its volume [destroy]
    04 cluster: remove control-plane pod 1 and its volume [destroy]
    05 cluster: define the control plane's pods at 1.33.4
    06 cluster: reconfigure control-plane pod 0 [restart]
    07 cluster: end the roll
    ");
    assert_eq!(outline(&plan(&resized(3, &[2], 1))), shrinking);
    for needed in [resized(3, &[1], 1), World { api: None, ..resized(2, &[1], 1) }] {
        let plan = outline(&plan(&needed));
        assert!(plan.contains("start control-plane pod 1") && !plan.contains("remove"), "{plan}");
    }
}
