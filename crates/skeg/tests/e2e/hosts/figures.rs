//! Prints how long everyday runs take. Run it with `--release` on a quiet machine.

use std::time::Instant;

use super::assert_says;
use crate::lab::{self, Command, Hosts};

#[test]
#[ignore = "a measurement"]
fn an_unchanged_apply_and_one_more_worker() {
    lab::run(Hosts::count(9), |lab| {
        let timed = |what: &str, apply: Command, result: &str| {
            let started = Instant::now();
            let output = apply.exits(0);
            println!("figure: {what}: {:.2?}", started.elapsed());
            assert_says(&output, &[result]);
        };
        let mut cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4, 5, 6]);
        timed("three plus three", cluster.apply().quiet(), "is ready");
        cluster.usable(6);
        for _ in 0..5 {
            timed("an unchanged apply on six hosts", cluster.apply().quiet(), "is up to date");
        }
        for last in 7..=9 {
            cluster.set_hosts(&[1, 2, 3], &Vec::from_iter(4..=last));
            timed("one more worker", cluster.apply().arg("--timings"), &format!("{last} nodes"));
        }
    });
}
