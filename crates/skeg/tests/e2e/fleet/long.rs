//! The controller's pods at work on hosts.

use serde_json::{Value, json};

use super::Fleet;
use crate::lab::{self, Hosts, eventually};

#[test]
#[ignore = "it makes three clusters, upgrades two, and waits out two leases"]
fn resources_on_hosts_and_hosted_are_upgraded_though_the_leader_is_killed_and_a_wiped_worker_is_repaired() {
    lab::run(Hosts::count(3), |lab| {
        let fleet = Fleet::on(lab, &lab.ssh_cluster("management", &[1], &[]));
        fleet.skeg("fleet init --version 1.33.4,1.34.3 --interval 5s --kubeconfig").ok();
        lab.write("routes", "Host 10.77.0.*\n  User ops\n");
        fleet.kubectl("create secret generic login --from-file=key --from-file=routes").ok();
        let [key, routes] = ["key", "routes"].map(|key| json!({"name": "login", "key": key}));
        let provider = json!({"ssh": {"identityFileSecretRef": key, "configFileSecretRef": routes}});
        let declare = |version: &str| {
            let (own, pool) =
                (json!({"hosts": [lab.host(2).address]}), json!({"name": "general", "hosts": [lab.host(3).address]}));
            fleet.declare(&[
                ("prod", json!({"version": version, "provider": provider, "controlPlane": own})),
                ("shop", json!({"version": version, "provider": provider, "controlPlane": {"hosted": {}}, "workers": [pool]})),
            ]);
        };
        let all_run = |version: &str| {
            for name in ["prod", "shop"] {
                fleet.await_state(name, "Ready");
                let kubectl = |words| lab.kubectl(words).env("KUBECONFIG", fleet.credentials(name));
                let server: Value = serde_json::from_str(&kubectl("get --raw /version").ok()).unwrap();
                assert!(server["gitVersion"].as_str().unwrap().starts_with(version), "{server}");
                let kubelet = kubectl("get nodes -ojsonpath={.items[*].status.nodeInfo.kubeletVersion}").ok();
                assert!(kubelet.starts_with(version), "{kubelet}");
                kubectl("wait --for condition=Available deployment/coredns -n kube-system --timeout 100s").ok();
            }
        };
        declare("1.33.4");
        all_run("v1.33.4");

        let leader = || fleet.kubectl("get lease controller -n skeg-system -ojsonpath={.spec.holderIdentity}").ok();
        let first = leader();
        let pod = first.trim_start_matches("skeg@");
        declare("1.34.3");
        eventually("the upgrade to be under way", || {
            let log = fleet.kubectl("logs -n skeg-system").arg(pod).quiet().ok();
            log.lines()
                .any(|line| line.contains("team/prod") && line.contains("kube-apiserver") && line.contains("1.34.3"))
        });
        let kill = format!(
            "for process in /proc/[0-9]*; do
               if grep -qzx HOSTNAME={pod} $process/environ && grep -qzx controller $process/cmdline; then
                 kill -9 ${{process#/proc/}} && echo killed
               fi
             done 2>/dev/null"
        );
        assert_eq!(lab.host(1).sh(&kill).ok(), "killed");
        all_run("v1.34.3");
        assert!(fleet.skeg("history team/prod --fleet").ok().contains("unfinished"));

        fleet.kubectl("annotate cluster shop skeg.dev/no-repair=general").ok();
        lab.host(3).wipe();
        assert!(fleet.await_state("shop", "NeedsRepair").contains("`host3`"));
        fleet.kubectl("annotate cluster shop skeg.dev/no-repair-").ok();
        all_run("v1.34.3");

        // As when its whole manifest is removed, the key goes with the resource.
        fleet.kubectl("annotate cluster prod skeg.dev/deletion-policy=Delete").ok();
        fleet.kubectl("delete secret/login cluster/prod --timeout 120s").ok();
        assert!(!lab.host(2).sh("test -e /var/lib/etcd").succeeds());
    });
}
