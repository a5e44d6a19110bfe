//! Kills and power cuts.

use std::collections::BTreeSet;

use super::*;
use crate::lab::{self, Hosts};

/// The step of a creation that a line of progress announces, whichever node takes it. Mending after a kill is none.
fn step<'a>(cluster: &Cluster, line: &'a str) -> Option<&'a str> {
    let (place, step) = line.split_once(": ")?;
    let mends = ["repair", "reconfigure", "stop", "start kube", "start etcd", "hand on"]
        .iter()
        .any(|verb| step.starts_with(verb));
    ((place.starts_with(&cluster.name) || place == "cluster") && !mends).then_some(step)
}

fn identity(lab: &Lab, cluster: &Cluster) -> Vec<Value> {
    let status = healthy_status(lab, &cluster.name);
    let addresses = items(&status["nodes"]).iter().map(|node| node["addresses"].clone());
    let members: BTreeSet<_> = items(&status["etcd"]).iter().map(|member| member["id"].to_string()).collect();
    assert_eq!(members.len(), 3);
    let data = json_of(cluster.kubectl("get configmap note"))["data"].take();
    addresses.chain([status["endpoint"].clone(), json!(members), data]).collect()
}

#[test]
fn three_control_planes_survive_a_kill_at_every_step_a_stop_and_a_power_cut() {
    lab::run(Hosts::none(), |lab| {
        let before = footprint(lab);
        let cluster = lab.local_cluster("tough", 3, 0);
        let mut killed_at = BTreeSet::new();
        loop {
            let mut run = cluster.apply().spawn();
            if !run.until(|line| step(&cluster, line).is_some_and(|step| killed_at.insert(step.to_owned()))) {
                let last = run.wait();
                assert_eq!(last.code, Some(0), "{}", last.stderr);
                break;
            }
            let killed = run.kill();
            assert!(!killed.stderr.contains(": failed after"), "{}", killed.stderr);
        }
        assert_holds(&format!("{killed_at:?}"), &["make the machine", "found etcd", "install kubelet"]);
        cluster.usable(3);
        cluster.kubectl("create configmap note --from-literal kept=yes").ok();
        let founded = identity(lab, &cluster);

        lab.skeg("stop tough").ok();
        lab.skeg("start tough").ok();
        assert_eq!(identity(lab, &cluster), founded);

        lab.sh("kill -KILL $(find $LAB_CGROUPS -path '*/skeg*' -name cgroup.procs -exec cat {} + | sort -u) || true")
            .ok();
        eventually("the nodes to die", || lab.skeg("status tough").prints("is stopped"));
        lab.skeg("start tough").ok();
        assert_eq!(identity(lab, &cluster), founded);
        cluster.usable(3);

        lab.skeg("delete tough --yes").kill_at(": delete");
        lab.skeg("delete tough --yes").ok();
        assert_eq!(footprint(lab), before);
    });
}

#[test]
#[ignore = "it makes a cluster for every step"]
fn a_creation_killed_at_any_one_step_is_finished_by_the_same_command() {
    lab::run(Hosts::none(), |lab| {
        let before = footprint(lab);
        let cluster = lab.local_cluster("fresh", 1, 0);
        for number in 1.. {
            let mut steps = 1..;
            let killed =
                cluster.apply().spawn().until(|line| step(&cluster, line).is_some() && steps.next() == Some(number));
            cluster.apply().ok();
            cluster.usable(1);
            lab.skeg("delete fresh --yes").ok();
            assert_eq!(footprint(lab), before);
            if !killed {
                return assert!(number > 10, "only {number} steps were seen");
            }
        }
    });
}
