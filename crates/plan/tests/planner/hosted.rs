//! A control plane of pods.

use skeg_plan::{Api, Health, Hosted, Level, Service, Template, Wanted, World, plan};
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
        leader: Some(0),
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
fn an_upgrade_takes_a_snapshot_and_then_one_pod_at_a_time_with_the_leader_last() {
    insta::assert_snapshot!(outline(&plan(&world(NEW, |_| {}))), @r"
    01 cluster: snapshot etcd
    02 cluster: begin the roll
    03 cluster: deliver the image of 1.34.3
    04 cluster: define the control plane's pods at 1.34.3
    05 cluster: move control-plane pod 1 from 1.33.4 to 1.34.3 [restart]
    06 cluster: move control-plane pod 2 from 1.33.4 to 1.34.3 [restart]
    07 cluster: move control-plane pod 0 from 1.33.4 to 1.34.3 [restart]
    08 cluster: end the roll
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
