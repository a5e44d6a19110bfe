//! Control planes that run as pods of a local management cluster.

mod figures;
mod long;
mod replicas;
mod sharing;
mod tenants;
mod webhook;

use serde_json::{Value, json};

use crate::lab::{self, BUSYBOX, Cluster, Command, Hosts, Lab, eventually};

fn management(lab: &Lab) -> Cluster<'_> {
    let management = lab.local_cluster("management", 1, 0);
    management.apply().quiet().ok();
    management
}

fn tenant<'a>(lab: &'a Lab, management: &Cluster, name: &str, workers: usize) -> Cluster<'a> {
    let mut tenant = lab.local_cluster(name, 1, workers);
    tenant.set("controlPlane.hosted.kubeconfig", management.kubeconfig().to_str().unwrap());
    tenant
}

/// Tells a story of a running management cluster and of `shop`, which has not been applied yet.
fn with_shop(workers: usize, story: impl FnOnce(&Lab, &Cluster, Cluster)) {
    lab::run(Hosts::none(), |lab| {
        let management = management(lab);
        let _witness = Witness(&management);
        story(lab, &management, tenant(lab, &management, "shop", workers));
    });
}

fn status(lab: &Lab, name: &str) -> Value {
    serde_json::from_str(&lab.skeg("status -o json").arg(name).ok()).unwrap()
}

fn set_word(cluster: &Cluster, word: &str) {
    cluster.kubectl("create secret generic word --from-literal").arg(format!("word={word}")).ok();
}

/// What the Secret `word` holds.
fn word(kubectl: Command) -> String {
    kubectl.words("get secret word -o").arg("go-template={{.data.word | base64decode}}").ok()
}

/// The recipient of a new `backup.key`.
fn backup_key(lab: &Lab) -> String {
    lab.sh("age-keygen -o backup.key && age-keygen -y backup.key").quiet().ok()
}

fn restore(lab: &Lab, cluster: &Cluster, from: &str) -> Command {
    lab.skeg("restore --yes --identity backup.key --from").arg(from).arg("-f").arg(cluster.file())
}

/// The pod of each of `shop`'s replicas has been called by its worker.
fn await_tunnels(lab: &Lab, replicas: u32) {
    for replica in 0..replicas {
        eventually("a tunnel to each replica", || {
            let log = lab.skeg("logs shop -c skeg-agent").arg(format!("control-plane-{replica}"));
            log.prints("the tunnel of shop-general-1 is open")
        });
    }
}

#[track_caller]
fn refuses(command: Command, cause: &str) {
    let stderr = command.exits(2).stderr;
    assert!(stderr.contains(cause), "`{cause}` is not in: {stderr}");
}

/// Shows what the management cluster has when a test fails.
struct Witness<'a>(&'a Cluster<'a>);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "for namespace in $(kubectl get namespaces -l skeg.dev/cluster-id -o name); do
                kubectl -n ${namespace#*/} logs -l app.kubernetes.io/name --all-containers --prefix --tail 8; done";
            let tools = self.0.kubectl("get pods,pvc -A").output();
            let tools_path = format!("{}/tools/bin:/usr/bin:/bin", std::env::var("SKEG_LAB").unwrap());
            let logs = Command::new("sh").arg("-c").arg(logs).env("PATH", tools_path);
            println!("{}{}", tools.stdout, logs.env("KUBECONFIG", self.0.kubeconfig()).output().stdout);
        }
    }
}

#[test]
fn a_hosted_cluster_works_with_no_route_from_its_control_plane_to_its_workers() {
    lab::run(Hosts::none(), |lab| {
        let management = management(lab);
        let _witness = Witness(&management);
        let shop = tenant(lab, &management, "shop", 1);
        shop.apply().words("--timeout 100s").ok();
        shop.plan().arg("--exit-code").ok();
        shop.usable(1);
        let seen = status(lab, "shop");
        assert_eq!((&seen["state"], &seen["nodes"][0]["name"]), (&json!("healthy"), &json!("control-plane-0")));
        assert!(lab.skeg("logs shop -c etcd -n 1000").ok().contains("ready to serve client requests"));

        // The management node, and so each of its pods, has no way to the worker.
        let worker = seen["nodes"][1]["addresses"][0].as_str().unwrap();
        let reach = |address: &str| format!("timeout 1 bash -c 'echo >/dev/tcp/{address}/10250'");
        assert!(lab.sh(&reach(worker)).succeeds());
        assert!(!lab.skeg("ssh management -- sh -c").arg(reach(worker)).succeeds());

        let server = webhook::Server::start(worker);
        let relay = format!("echo started; httpd -p 8080 -h /etc; exec nc -ll -p 8443 -e nc {}", server.address);
        shop.kubectl("run hook --port 8443 --image").arg(BUSYBOX).words("--command -- sh -c").arg(relay).ok();
        shop.kubectl("expose pod hook --port 443 --target-port 8443").ok();
        shop.kubectl("wait --for condition=Ready pod/hook --timeout 100s").ok();
        eventually("its log", || shop.kubectl("logs hook").prints("started"));
        let bulk = "0123456789abcdef".repeat(1 << 17);
        assert!(shop.kubectl("exec -i hook -- cat").stdin(bulk.clone()).ok() == bulk);
        let _forwarding = shop.kubectl("port-forward pod/hook 18080:8080").spawn();
        eventually("the forwarded port", || lab.sh("busybox wget -qO- 127.0.0.1:18080/hostname").prints("hook"));
        shop.kubectl("apply -f -").stdin(server.registrations().to_string()).ok();
        eventually("the webhook's verdict", || {
            let refused = shop.kubectl("create serviceaccount judged --dry-run=server").quiet().output();
            refused.stderr.contains(webhook::VERDICT)
        });
        shop.kubectl("wait --for condition=Available apiservice/v1.lab.test --timeout 100s").ok();
        shop.kubectl("delete -f -").stdin(server.registrations().to_string()).ok();

        lab.skeg("stop shop").ok();
        assert_eq!(management.kubectl("get pods -n skeg-shop -o name").ok(), "");
        assert_eq!(status(lab, "shop")["state"], "stopped");
        lab.skeg("start shop").ok();
        shop.kubectl("get service hook").ok();
        let question = lab.skeg("delete management").exits(2).stderr;
        assert!(question.contains("the hosted control plane in namespace skeg-shop"), "{question}");
        lab.skeg("delete shop --yes").ok();
        assert!(!management.kubectl("get namespace skeg-shop").succeeds());
    });
}
