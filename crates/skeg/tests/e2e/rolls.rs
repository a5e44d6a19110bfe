//! Upgrades, reconfiguration, reboots and the way back.

pub mod watchers;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::{self, BUSYBOX, Cluster, Hosts, Lab, eventually};

const NODE_PORT: u16 = 30080;

fn create(cluster: &Cluster, objects: Value) {
    cluster.kubectl("apply -f -").stdin(json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).ok();
}

/// Web servers that keep answering for a moment after they are told to stop, behind a budget and a NodePort.
fn deploy_web(cluster: &Cluster, replicas: u32, min_available: u32) {
    let (metadata, labels) = (json!({"name": "web"}), json!({"app": "web"}));
    let container = json!({
        "name": "web", "image": BUSYBOX, "command": ["sh", "-c", "httpd -p 8080 -h /; trap 'sleep 3; exit' TERM; sleep 3600 & wait"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    create(
        cluster,
        json!([
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
             "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}},
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
             "spec": {"minAvailable": min_available, "selector": {"matchLabels": labels}}},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata,
             "spec": {"type": "NodePort", "selector": labels, "ports": [{"port": 8080, "nodePort": NODE_PORT}]}},
        ]),
    );
    cluster.kubectl("rollout status deployment/web --timeout=120s").ok();
    cluster.kubectl(&format!("wait pdb/web --timeout=120s --for=jsonpath={{.status.currentHealthy}}={replicas}")).ok();
}

fn node_ports(lab: &Lab) -> Vec<String> {
    let targets: Vec<_> = lab.hosts().iter().map(|host| format!("{}:{NODE_PORT}", host.address)).collect();
    for target in &targets {
        eventually("the NodePort", || {
            std::net::TcpStream::connect_timeout(&target.parse().unwrap(), Duration::from_secs(1)).is_ok()
        });
    }
    targets
}

fn kubelets(cluster: &Cluster) -> String {
    cluster.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}").ok()
}

fn cordoned(cluster: &Cluster) -> String {
    cluster.kubectl("get nodes -o name --field-selector spec.unschedulable=true").ok()
}

fn server_version(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.kubectl("get --raw /version").ok()).unwrap()
}

/// A hook that notes its name, and whatever a shell would have made of the rest, in `file`.
fn note(file: &str, name: &str) -> Value {
    json!([{"command": ["sh", "-c", "echo \"$1 $SKEG_NODE\" >>\"$0\"", file, format!("{name} $(id); %n")]}])
}

#[test]
#[ignore = "needs the machine to itself"]
fn six_hosts_upgrade_without_a_failed_request() {
    lab::run(Hosts::count(6), |lab| {
        let mut cluster = lab.ssh_cluster("roll", &[1, 2, 3], &[4, 5, 6]);
        cluster.set("version", "1.33.4").apply().ok();
        deploy_web(&cluster, 3, 2);
        cluster.kubectl("cordon host2").ok();
        cluster.kubectl(&format!("run loner --image={BUSYBOX} --overrides={{\"spec\":{{\"terminationGracePeriodSeconds\":0}}}} --command -- sleep 3600")).ok();
        cluster.kubectl("wait pod/loner --for=condition=Ready --timeout=120s").ok();
        let here = lab.path("hooks").display().to_string();
        let hooks = json!({
            "beforeRoll": note(&here, "before"), "afterRoll": note(&here, "after"),
            "beforeDrain": note("/root/hooks", "drain"), "afterStart": note("/root/hooks", "start"),
        });
        cluster.set("version", "1.34.3").set("hooks", hooks);
        let plan = cluster.plan().arg("--exit-code").exits(3).stdout;
        assert!(
            plan.contains("pod `default/loner`, which nothing will recreate")
                && plan.contains("only a backup leads back"),
            "{plan}"
        );
        assert!(lab.skeg("apply -f").arg(cluster.file()).exits(2).stderr.contains("--yes"));

        let [reader, writer] = watchers::api_clients(lab, "roll");
        let (service, skew) = (watchers::service_client(Arc::new(node_ports(lab).into())), watchers::skew());
        let kept = watchers::KeptConnections::start(lab, "roll");
        cluster.apply().ok();
        kept.lost_no_awaited_write();
        let reports = [(reader, "reads"), (writer, "writes"), (service, "Service requests"), (skew, "skew checks")];
        assert!(reports.map(|(watcher, what)| watcher.finish(what).failures.is_empty()) == [true; 4]);

        assert_eq!(kubelets(&cluster), ["v1.34.3"; 6].join(" "));
        assert_eq!(cordoned(&cluster), "node/host2");
        assert_eq!(std::fs::read_to_string(here).unwrap(), "before $(id); %n \nafter $(id); %n \n");
        assert_eq!(lab.host(5).sh("cat /root/hooks").ok(), "drain $(id); %n host5\nstart $(id); %n host5");
        let has_snapshot =
            |host: &lab::Host| host.sh("etcdutl snapshot status /var/lib/skeg/snapshots/*before-1.34.3*").succeeds();
        assert!(lab.hosts().iter().any(has_snapshot));
        cluster.plan().arg("--exit-code").ok();
        assert!(lab.skeg("rollback roll --yes").exits(1).stderr.contains("point of no return"));
    });
}

#[test]
#[ignore = "needs the machine to itself"]
fn kept_connections_lose_no_awaited_write_in_thirty_restarts() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("roll", 3, 0);
        cluster.apply().ok();
        let kept = watchers::KeptConnections::start(lab, "roll");
        for limit in 401..=410 {
            cluster.set("components.apiServer.flags.max-requests-inflight", limit.to_string()).apply().ok();
        }
        kept.lost_no_awaited_write();
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_rolling_reboot_fails_requests_only_as_leadership_or_the_virtual_ip_moves() {
    lab::run(Hosts::count(6), |lab| {
        let cluster = lab.ssh_cluster("roll", &[1, 2, 3], &[4, 5, 6]);
        cluster.apply().ok();
        deploy_web(&cluster, 3, 2);
        let boots: Vec<_> = lab.hosts().iter().map(|host| host.boot_id()).collect();
        let all = node_ports(lab);
        let targets = Arc::new(Mutex::new(all.clone()));
        let ([reader, writer], service) =
            (watchers::api_clients(lab, "roll"), watchers::service_client(targets.clone()));

        let (mut run, mut moves) = (lab.skeg("reboot roll --yes").spawn(), Vec::new());
        run.until(|line| {
            // As a load balancer would, keep away from the node that is being worked on.
            if let Some(number) = line.strip_prefix("host").and_then(|line| line.strip_suffix(": drain")) {
                let away = &all[number.parse::<usize>().unwrap() - 1];
                *targets.lock().unwrap() = all.iter().filter(|target| *target != away).cloned().collect();
            }
            let is_control_plane = ["host1", "host2", "host3"].iter().any(|name| line.starts_with(name));
            moves.extend(
                (is_control_plane && (line.ends_with(": reboot") || line.contains("leadership"))).then(Instant::now),
            );
            false
        });
        assert_eq!(run.wait().code, Some(0));
        let failures = [reader.finish("reads").failures, writer.finish("writes").failures].concat();
        service.saw_no_failure("Service requests");
        let is_near = |began: &Instant, moment: &Instant| {
            began.max(moment).duration_since(*began.min(moment)) < Duration::from_secs(5)
        };
        assert!(failures.iter().all(|(began, _)| moves.iter().any(|moment| is_near(began, moment))));
        assert!(lab.hosts().iter().zip(boots).all(|(host, before)| host.boot_id() != before));
        assert_eq!(cordoned(&cluster), "");
    });
}

#[test]
fn one_node_crosses_three_minors_with_its_data() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("far", 1, 0);
        // This gate is gone in 1.32.
        cluster.set("version", "1.31.4").set("featureGates.ServerSideApply", true).apply().ok();
        let container = json!({"name": "keeper", "image": BUSYBOX, "command": ["sleep", "3600"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        create(
            &cluster,
            json!([
                {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
                 "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}},
                {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "keeper"},
                 "spec": {"containers": [container], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}},
            ]),
        );
        cluster.kubectl("wait pod/keeper --for=condition=Ready --timeout=120s").ok();
        cluster.kubectl("exec keeper -- sh -c").arg("echo kept >/data/file").ok();
        cluster.kubectl("get --raw /apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas").quiet().ok();

        cluster.set("version", "1.34.3");
        assert!(cluster.apply().exits(1).stderr.contains("v1beta3 flowschemas` is still in use, and 1.32 removes it"));
        assert!(cluster.apply().arg("--ignore-removed-apis").exits(1).stderr.contains("ServerSideApply"));
        assert_eq!(server_version(&cluster)["minor"], "31");

        let skew = watchers::skew();
        let output = cluster.set("featureGates", Value::Null).apply().arg("--ignore-removed-apis").exits(0).stderr;
        skew.saw_no_failure("skew checks");
        assert!(output.contains("kube-apiserver from 1.32.3 to 1.33.4") && !output.contains(": drain"), "{output}");
        assert_eq!(kubelets(&cluster), "v1.34.3");
        eventually("the data", || cluster.kubectl("exec keeper -- cat /data/file").prints("kept"));

        assert!(cluster.set("version", "1.33.4").apply().exits(1).stderr.contains("point of no return"));
        cluster.set("version", "1.34.3").set("network.services", json!(["10.100.0.0/16"]));
        assert!(cluster.apply().exits(2).stderr.contains("`network.services` cannot change"));
    });
}

#[test]
fn a_trial_and_a_patch_can_be_rolled_back() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("trial", 1, 0);
        cluster.set("version", "1.33.4").apply().ok();
        cluster.set("version", "1.34.0").set("upgrade.trial", true).apply().ok();
        let version = server_version(&cluster);
        assert_eq!((&version["gitVersion"], &version["emulationMinor"]), (&json!("v1.34.0"), &json!("33")));
        assert_eq!(kubelets(&cluster), "v1.33.4");
        cluster.plan().arg("--exit-code").ok();
        cluster.kubectl("create secret generic written --from-literal=during=trial").ok();

        lab.skeg("rollback trial").kill_at("move kube-apiserver");
        lab.skeg("rollback trial").ok();
        assert_eq!(server_version(&cluster)["gitVersion"], "v1.33.4");
        assert_eq!(cluster.kubectl("get secret written -o jsonpath={.data.during}").ok(), "dHJpYWw=");

        cluster.apply().ok();
        cluster.set("upgrade.trial", false).apply().ok();
        assert_eq!(kubelets(&cluster), "v1.34.0");
        cluster.set("version", "1.34.3").apply().ok();
        lab.skeg("rollback trial").ok();
        assert_eq!(
            (server_version(&cluster)["gitVersion"].as_str(), &*kubelets(&cluster)),
            (Some("v1.34.0"), "v1.34.0")
        );
    });
}

#[test]
fn settings_change_in_place_and_rolls_stop_at_what_blocks_them() {
    lab::run(Hosts::count(3), |lab| {
        let mut cluster = lab.ssh_cluster("live", &[1], &[2, 3]);
        cluster.set("version", "1.33.4").set("workers.0.labels", json!({"old": "1"})).apply().ok();
        deploy_web(&cluster, 1, 1);
        let pids = |number| {
            lab.host(number).sh("systemctl show -p MainPID --value etcd kube-apiserver containerd kube-proxy").ok()
        };
        let before = [pids(1), pids(2)];

        cluster
            .set("workers.0.labels", json!({"new": "2"}))
            .set("workers.0.taints", json!([{"key": "slow", "effect": "PreferNoSchedule"}]));
        cluster.set("workers.0.kubelet.config.maxPods", 55);
        lab.skeg("apply -f").arg(cluster.file()).ok();
        let fields =
            "jsonpath={.metadata.labels.old}/{.metadata.labels.new}/{.spec.taints[*].key}/{.status.capacity.pods}";
        eventually("the new settings", || cluster.kubectl("get node host3 -o").arg(fields).prints("/2/slow/55"));
        assert_eq!([pids(1), pids(2)], before);

        let failure = cluster.set("components.apiServer.flags.no-such-flag", "1").apply().exits(1).stderr;
        assert!(failure.contains("host1") && failure.contains("unknown flag: --no-such-flag"), "{failure}");
        cluster.kubectl("get --raw /readyz").ok();
        cluster.set("components", Value::Null).set("components.etcd.flags.no-such-flag", "1").apply().exits(1);
        cluster.kubectl("get --raw /readyz").ok();
        cluster
            .set("components", Value::Null)
            .set("components.etcd.flags.quota-backend-bytes", "4000000000")
            .apply()
            .ok();
        lab.host(1).sh("systemctl cat etcd | grep -q quota-backend-bytes=4000000000").ok();

        // A budget that can never allow an eviction is found before anything changes.
        let failure = cluster.set("version", "1.34.3").apply().exits(1).stderr;
        assert!(failure.contains("budget `default/web`") && failure.contains("pod `default/web-"), "{failure}");
        assert_eq!(server_version(&cluster)["minor"], "33");
        // One that only waits for a replica that cannot start is met at the deadline.
        cluster.kubectl("create quota one --hard=pods=1").ok();
        cluster.kubectl("wait quota/one --timeout=120s --for=jsonpath={.status.used.pods}=1").ok();
        cluster.kubectl("scale deployment/web --replicas=2").ok();
        // The budget is counted again only when it changes, so the controllers must know of the new size first.
        cluster.kubectl("wait deployment/web --timeout=120s --for=jsonpath={.status.observedGeneration}=2").ok();
        cluster.kubectl("patch pdb/web --type=merge -p").arg(r#"{"spec": {"minAvailable": "50%"}}"#).ok();
        cluster.kubectl("wait pdb/web --timeout=120s --for=jsonpath={.status.expectedPods}=2").ok();
        let node = cluster.kubectl("get pods -l app=web -o jsonpath={.items[0].spec.nodeName}").ok();
        cluster.set("version", "1.33.4").set("upgrade.drainTimeout", "5s").apply().ok();
        let failure = lab.skeg("reboot live --yes").arg(&node).exits(1).stderr;
        assert!(failure.contains("pod `default/web-") && failure.contains("disruption budget web"), "{failure}");
        assert_eq!(cordoned(&cluster), "");
        cluster.kubectl("delete pdb/web quota/one").ok();
        cluster.set("upgrade", Value::Null).set(
            "hooks",
            json!({"beforeReboot": note("/root/hooks", "down"), "afterReboot": note("/root/hooks", "up")}),
        );
        let host = lab.hosts().into_iter().find(|host| host.name == node).unwrap();
        let boot = host.boot_id();
        cluster.apply().ok();
        assert_ne!(host.boot_id(), boot);
        assert_eq!(host.sh("cut -d' ' -f1 /root/hooks").ok(), "down\nup");

        let boots = || lab.hosts().iter().map(|host| host.boot_id()).collect::<Vec<_>>();
        let before = boots();
        lab.host(3).sh("touch /run/reboot-required").ok();
        lab.skeg("reboot live --if-needed --yes").ok();
        assert_eq!(
            before.iter().zip(boots()).map(|(before, after)| *before == after).collect::<Vec<_>>(),
            [true, true, false]
        );

        // A worker that is away is skipped, and catches up when it is back.
        cluster.kubectl("delete deployment/web").ok();
        lab.host(3).sh("systemctl stop ssh").ok();
        assert!(cluster.set("version", "1.34.3").apply().exits(1).stderr.contains("`host3` is left as it is"));
        assert_eq!(kubelets(&cluster), "v1.34.3 v1.34.3 v1.33.4");
        lab.host(3).sh("systemctl start ssh").ok();
        cluster.apply().ok();
        assert_eq!(kubelets(&cluster), ["v1.34.3"; 3].join(" "));
    });
}

/// Kills every run as it begins a step that no run has begun before.
fn upgrade_through_kills(lab: &Lab, control_planes: usize, workers: usize) {
    let mut cluster = lab.local_cluster("killed", control_planes, workers);
    cluster.set("version", "1.33.4").apply().ok();
    let skew = watchers::skew();
    cluster.set("version", "1.34.3");
    let mut begun = BTreeSet::new();
    let is_step = |line: &str| line.starts_with("killed-") || line.starts_with("cluster: ");
    for moment in (0..200).map(|number| Duration::from_millis([0, 20, 200][number % 3])) {
        let mut run = cluster.apply().spawn();
        if !run.until(|line| is_step(line) && begun.insert(line.to_owned())) {
            assert_eq!(run.wait().code, Some(0));
            break;
        }
        // Some steps are cut as they begin, and some halfway.
        std::thread::sleep(moment);
    }
    println!("killed at {} steps", begun.len());
    skew.saw_no_failure("skew checks");
    assert_eq!(kubelets(&cluster), vec!["v1.34.3"; control_planes + workers].join(" "));
    assert_eq!(cordoned(&cluster), "");
    cluster.usable(control_planes + workers);
}

#[test]
fn an_upgrade_killed_at_every_step_finishes() {
    lab::run(Hosts::none(), |lab| upgrade_through_kills(lab, 1, 1));
}

#[test]
#[ignore = "takes minutes"]
fn an_upgrade_of_six_nodes_killed_at_every_step_finishes() {
    lab::run(Hosts::none(), |lab| upgrade_through_kills(lab, 3, 3));
}
