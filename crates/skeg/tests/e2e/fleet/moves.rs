//! Moves that are refused, and moves that are killed.

use serde_json::Value;

use super::Fleet;
use crate::lab::{self, Command, Hosts};

/// The lines of a move that come before its last.
const STEPS: usize = 6;

fn owns(stored: &str) -> bool {
    serde_json::from_str::<Value>(stored).is_ok_and(|stored| stored["document"]["keys"].is_object())
}

#[track_caller]
fn fails(command: Command, code: i32, cause: &str) {
    let stderr = command.exits(code).stderr;
    assert!(stderr.contains(cause), "`{cause}` is not in: {stderr}");
}

#[test]
#[ignore = "it moves a cluster eighteen times"]
fn a_move_killed_at_any_step_is_finished_by_the_next_with_no_restart_and_never_two_owners() {
    lab::run(Hosts::count(1), |lab| {
        let [east, west] = ["east", "west"].map(|name| Fleet::on(lab, &lab.local_cluster(name, 1, 0)));
        let mut prod = lab.ssh_cluster("prod", &[1], &[]);
        prod.apply().quiet().ok();
        let credentials = prod.kubeconfig();
        let owners = || {
            let template = r#"-ogo-template={{index .data "state.json" | base64decode}}"#;
            let stored = |fleet: &Fleet| fleet.kubectl("get secret state.team.prod -n skeg-system").arg(template);
            let here = std::fs::read_to_string("state/prod/state.json").unwrap_or_default();
            [here, stored(&east).quiet().output().stdout, stored(&west).quiet().output().stdout].map(|it| owns(&it))
        };
        let services =
            || lab.host(1).sh("systemctl show -p MainPID etcd kube-apiserver containerd kubelet skeg-agent").ok();

        fails(east.skeg("move team/nothing --to"), 2, "has no cluster named `nothing`");
        fails(east.skeg("move team/prod --to"), 2, "no controller serves");
        let _controllers = [&east, &west].map(|fleet| fleet.start_controller(|command| command));
        fails(east.skeg("move team/prod --to"), 2, "do not fit into a Secret");
        prod.set("artifacts.images", Value::Null).apply().quiet().ok();
        lab.host(1).sh("systemctl stop kube-proxy").ok();
        fails(east.skeg("move team/prod --to"), 1, "`prod` stays with the state in");
        assert_eq!(east.kubectl("get clusters.skeg.dev,secrets -o name").ok(), "");
        prod.apply().quiet().ok();
        let before = services();

        let legs: [(&dyn Fn() -> Command, _); 3] = [
            (&|| east.skeg("move team/prod --to"), [false, true, false]),
            (&|| east.skeg("move team/prod --from").arg("--to").arg(&west.kubeconfig), [false, false, true]),
            (&|| west.skeg("move team/prod --from"), [true, false, false]),
        ];
        for step in 1..=STEPS {
            for (command, wanted) in &legs {
                assert!(command().kill_at_line(step));
                assert!(owners().iter().filter(|owns| **owns).count() <= 1);
                command().ok();
                assert_eq!(owners(), *wanted);
            }
        }
        assert_eq!(services(), before);
        lab.kubectl("get node host1").env("KUBECONFIG", credentials).ok();
        prod.plan().arg("--exit-code").ok();
        east.skeg("move team/prod --forget --from").ok();
    });
}
