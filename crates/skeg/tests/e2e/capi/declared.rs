//! A cluster file that names a template.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Server, assert_says};
use crate::lab::{Cluster, Command, Lab, eventually};

const CLUSTER: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/team/clusters/shop";
const WORKERS: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/team/machinedeployments/shop-md";
const TEMPLATES: &str = "/apis/infrastructure.cluster.x-k8s.io/v1beta2/namespaces/team/toytemplates";
const LOGIN: &str = "/api/v1/namespaces/team/secrets/shop-login";

fn report_workers(server: &Server) {
    let workers = server.get(WORKERS).unwrap();
    let count = &workers["spec"]["replicas"];
    let status = json!({"observedGeneration": workers["metadata"]["generation"], "replicas": count, "readyReplicas": count, "upToDateReplicas": count});
    server.merge(&format!("{WORKERS}/status"), json!({"status": status}));
}

/// Plays the controller when the command says that it waits for `obstacle`.
fn run_until(command: Command, obstacle: &str, controller: impl FnOnce()) {
    let mut running = command.spawn();
    assert!(running.until(|line| line.contains(obstacle)), "it did not wait for `{obstacle}`");
    controller();
    let output = running.wait();
    assert!(output.code == Some(0) && !output.stderr.contains("hunter2"), "{}", output.stderr);
}

/// The management cluster's own credentials stand in for the new cluster's.
pub fn create<'a>(lab: &'a Lab, server: &Server) -> Cluster<'a> {
    let settings = json!({
        "kubeconfig": server.conf,
        "namespace": "team",
        "configFile": "cluster-api/clusterctl.yaml",
        "variables": {"TOY_REGION": "north"},
        "secretVariables": {"TOY_PASSWORD": lab.write("password", "hunter2\r\n")},
    });
    let mut cluster = lab.local_cluster("shop", 3, 2);
    cluster.set("provider", json!({"clusterAPI": settings}));
    assert_says(&cluster.plan().exits(2).stderr, &["artifacts", "Cluster API does not take"]);
    cluster.set("artifacts", Value::Null);
    let plan = cluster.plan().arg("--exit-code").exits(3).stdout;
    assert_says(&plan, &["create Namespace `team`", "create Cluster `team/shop`", "create Secret `team/shop-login`"]);
    assert_eq!(server.get("/api/v1/namespaces/team"), None);

    cluster.apply().kill_at("Available is not reported yet");
    assert_says(&lab.skeg("status shop").ok(), &["`shop` is degraded", "└─MachineDeployment/shop-md"]);
    run_until(cluster.apply(), "Available is not reported yet", || {
        assert_says(&cluster.apply().exits(1).stderr, &["cannot lock"]);
        let data = json!({"value": BASE64_STANDARD.encode(std::fs::read(&server.conf).unwrap())});
        server.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop-kubeconfig", "namespace": "team"}, "data": data}));
        report_workers(server);
        server.merge(
            &format!("{CLUSTER}/status"),
            json!({"status": {"conditions": [{"type": "Available", "status": "True"}]}}),
        );
    });
    assert_eq!(server.get(LOGIN).unwrap()["data"]["password"], BASE64_STANDARD.encode("hunter2"));
    assert_eq!(server.get(WORKERS).unwrap()["spec"]["template"]["spec"]["version"], "v1.34.3");
    lab.kubectl("--context skeg-shop get namespace team").ok();
    cluster.kubectl("get namespace team").ok();
    assert_eq!(
        server.capi(lab, "get kubeconfig shop -n team").ok(),
        std::fs::read_to_string(&server.conf).unwrap().trim_end()
    );
    assert_says(&lab.skeg("status shop").ok(), &["`shop` is healthy", "Available: True", "2/2"]);
    assert_says(
        &lab.skeg("list").ok(),
        &["shop     clusterAPI  1.34.3   3               2        https://", "manager"],
    );
    assert_says(&lab.skeg("stop shop").exits(2).stderr, &["another controller runs `shop`"]);
    assert!(!lab.sh("grep -rq hunter2 \"$SKEG_HOME\"").succeeds());
    cluster
}

pub fn change_and_delete(lab: &Lab, server: &Server, mut cluster: Cluster) {
    // The provider has been upgraded meanwhile, and its template with it.
    cluster.plan().arg("--exit-code").exits(0);
    let unasked = |cluster: &Cluster| lab.skeg("apply -f").arg(cluster.file());
    assert_says(&unasked(&cluster).exits(0).stderr, &["is up to date"]);
    cluster.set("workers.0.replicas", 3);
    run_until(unasked(&cluster), "has not seen the latest change", || report_workers(server));

    cluster.set("provider.clusterAPI.variables.TOY_SIZE", "large");
    let refusal = unasked(&cluster).exits(2).stderr;
    assert_says(
        &refusal,
        &["spec.template.spec.infrastructureRef.name  [destroy]", "prune ToyTemplate `team/shop-small`", "--yes"],
    );
    server.merge(CLUSTER, json!({"spec": {"paused": true}}));
    assert_says(
        &(cluster.apply().exits(1).stderr + &lab.skeg("delete shop --yes").exits(1).stderr),
        &["is paused", "--force"],
    );
    server.merge(CLUSTER, json!({"spec": {"paused": null}}));
    run_until(cluster.apply(), "has not seen the latest change", || report_workers(server));
    let templates = server.get(TEMPLATES).unwrap();
    assert_eq!(
        Vec::from_iter(templates["items"].as_array().unwrap().iter().map(|it| &it["metadata"]["name"])),
        ["shop-large"]
    );
    assert_says(&cluster.set("provider.clusterAPI.namespace", "other").apply().exits(2).stderr, &["second cluster"]);

    // The credentials outlive the Cluster, whose controller needs them to the end.
    server.merge(CLUSTER, json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}}));
    lab.skeg("delete shop").exits(2);
    lab.skeg("delete shop --yes").kill_at("held by its finalizers");
    assert!(server.get(LOGIN).is_some());
    server.merge(CLUSTER, json!({"metadata": {"finalizers": null}}));
    eventually("the Cluster to go", || server.get(CLUSTER).is_none());
    lab.skeg("delete shop --yes").ok();
    assert!(server.get(LOGIN).is_none() && server.get(WORKERS).is_none());
    assert!(server.get("/api/v1/namespaces/team/configmaps/everybodys").is_some());
    assert!(!lab.skeg("list").ok().contains("shop") && !lab.kubectl("config get-contexts").ok().contains("shop"));
    assert_says(&lab.skeg("history shop").ok(), &["unfinished (7 objects)", "done (1 objects)", "done (delete)"]);

    // A cluster that has vanished, as after a move, is not made a second time.
    cluster.set("provider.clusterAPI.namespace", "team").set("provider.clusterAPI.waitFor", "controlPlane");
    cluster.apply().kill_at("ControlPlaneInitialized is not reported yet");
    server.delete(CLUSTER);
    for command in [cluster.apply(), lab.skeg("delete shop --yes")] {
        assert_says(&command.exits(1).stderr, &["Cluster `team/shop` is not in the management cluster"]);
    }
    lab.skeg("delete shop --yes --force").ok();
    assert!(server.get(CLUSTER).is_none() && !lab.skeg("list").ok().contains("shop"));
    adopt_from_a_template_file(lab, server, cluster);
}

/// The objects come from a template in a ConfigMap first, as if clusterctl had made them.
fn adopt_from_a_template_file(lab: &Lab, server: &Server, mut cluster: Cluster) {
    let file = lab.write("own-template.yaml", super::releases::TEMPLATE.replace("RELEASE", "own"));
    server.kubectl(lab, "create configmap templates -n team --from-file=template=own-template.yaml").ok();
    let generate = "generate cluster shop -n team --kubernetes-version v1.34.3 --worker-machine-count 3 \
        --from-config-map templates --from-config-map-namespace team";
    let objects = server.capi(lab, generate).env("TOY_REGION", "north").env("TOY_PASSWORD", "hunter2").ok();
    server.kubectl(lab, "apply -f -").stdin(objects).ok();
    let made = server.get(CLUSTER).unwrap()["metadata"].take();
    assert_eq!(made["labels"]["release"], "own");

    cluster.set("provider.clusterAPI.template", json!(file)).set("provider.clusterAPI.variables.TOY_SIZE", "small");
    assert_says(&lab.skeg("apply -f").arg(cluster.file()).exits(2).stderr, &["adopt Cluster `team/shop`", "--yes"]);
    let conditions = json!([{"type": "ControlPlaneInitialized", "status": "True"}]);
    server.merge(&format!("{CLUSTER}/status"), json!({"status": {"conditions": conditions}}));
    cluster.apply().ok();
    cluster.plan().arg("--exit-code").exits(0);
    assert_eq!(server.get(CLUSTER).unwrap()["metadata"]["uid"], made["uid"]);
    lab.skeg("delete shop --yes").ok();
    assert!(server.get(CLUSTER).is_none() && server.get(LOGIN).is_none());
}
