//! Which minor comes next.

use skeg_plan::{Blocker, Course, Level, Versions, course};

use crate::simulation::kubernetes;

fn levels(minors: &[u32]) -> Vec<Level> {
    minors.iter().map(|&minor| Level::of(kubernetes(minor, 1))).collect()
}

fn running(api_servers: &[u32], followers: &[u32]) -> Versions {
    Versions { api_servers: levels(api_servers), followers: levels(followers), stranded: Vec::new() }
}

/// 1.34 emulating 1.33, beside these other API servers.
fn on_trial(others: &[u32]) -> Versions {
    let mut versions = running(others, &[33]);
    versions.api_servers.push(Level { version: kubernetes(34, 1), emulates: Some(33) });
    versions
}

fn to(minor: u32, oldest: u32, later: &[u32]) -> Course {
    Course { minor, emulates: None, oldest, later: later.into() }
}

#[test]
fn the_next_minor_is_one_up_once_everything_has_caught_up() {
    let cases = [
        ("a new cluster", running(&[], &[]), 34, to(34, 34, &[])),
        ("no change", running(&[34], &[34]), 34, to(34, 34, &[])),
        ("one minor", running(&[33, 33], &[33]), 34, to(34, 33, &[])),
        ("three minors", running(&[31], &[31]), 34, to(32, 31, &[33, 34])),
        ("an old API server", running(&[32, 33], &[32]), 35, to(33, 32, &[34, 35])),
        ("an old kubelet", running(&[33], &[33, 31]), 34, to(33, 33, &[34])),
        ("no API server left", running(&[], &[32]), 34, to(33, 32, &[34])),
        ("a guess that is older than a kubelet", running(&[32, 33], &[33]), 34, to(34, 33, &[])),
        ("a guess that is two behind", running(&[31, 33], &[31]), 34, to(33, 32, &[34])),
        ("a trial that is committed", on_trial(&[]), 34, to(34, 33, &[])),
        ("a commit that was interrupted", on_trial(&[34]), 34, to(34, 33, &[])),
        ("a trial that is undone", on_trial(&[]), 33, to(33, 33, &[])),
    ];
    for (case, versions, target, expected) in cases {
        assert_eq!(course(&versions, kubernetes(target, 0), false), Ok(expected), "{case}");
    }
}

#[test]
fn only_the_last_step_of_an_upgrade_is_a_trial() {
    let cases = [
        ("a new cluster", running(&[], &[]), None),
        ("one minor", running(&[33], &[33]), Some(33)),
        ("two minors", running(&[32], &[32]), None),
        ("a straggler", running(&[33], &[32]), None),
        ("half begun", on_trial(&[33]), Some(33)),
        ("going on", on_trial(&[]), Some(33)),
        ("half committed", on_trial(&[34]), None),
        ("a patch", running(&[34], &[34]), None),
    ];
    for (case, versions, emulates) in cases {
        assert_eq!(course(&versions, kubernetes(34, 2), true).unwrap().emulates, emulates, "{case}");
    }
}

#[test]
fn there_is_no_way_back_from_a_minor_that_has_run() {
    let target = kubernetes(33, 2);
    for versions in [running(&[34], &[34]), running(&[33, 34], &[33]), on_trial(&[34]), running(&[], &[34])] {
        assert_eq!(course(&versions, target, false), Err(Blocker::Downgrade { running: 34, target }), "{versions:?}");
    }
}

#[test]
fn a_kubelet_that_is_out_of_reach_may_fall_three_minors_behind() {
    let version = kubernetes(31, 0);
    let from = |minor| {
        let versions = Versions { stranded: vec![("web-1".into(), version)], ..running(&[minor], &[minor]) };
        course(&versions, kubernetes(35, 0), false)
    };
    assert_eq!(from(33), Ok(to(34, 33, &[35])));
    assert_eq!(from(34), Err(Blocker::KubeletTooOld { node: "web-1".into(), version, next: 35 }));
}
