//! Certificates and keys: the report, renewal, rotation, and credentials for users.

mod renewal;
mod rotation;
mod users;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::{self, BUSYBOX, Cluster, Command, Hosts, Lab, eventually};

const CONTROL_PLANE: &str = "dev-control-plane-1";
const WORKER: &str = "dev-general-1";

#[test]
fn a_cluster_outlives_its_certificates_and_then_all_its_keys() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("dev", 1, 1);
        let foreign = skeg_pki::Authority::generate("webhook").unwrap().certificate;
        let content = json!({"certificate-authority-data": BASE64_STANDARD.encode(foreign)}).to_string();
        cluster.set("components.scheduler.files", json!([{"path": "/etc/webhook.conf", "content": content}]));
        // With one API server, balancers have nowhere else to go.
        cluster.set("components.apiServer.flags.shutdown-delay-duration", "0s").apply().ok();
        start_app(&cluster);
        renewal::the_report_has_what_is_embedded_and_what_is_served(lab, &cluster);
        users::a_user_has_a_name_and_groups_and_no_rights_and_an_end(lab, &cluster);
        renewal::a_worker_gets_no_certificate_for_another_name(lab, &cluster);
        renewal::old_certificates_are_renewed_with_nobody_at_hand(lab, &cluster);
        renewal::expired_certificates_are_renewed_without_the_api(lab, &cluster);
        rotation::after_an_interrupted_rotation_old_credentials_are_refused_and_running_pods_work(lab, &cluster);
    });
}

fn json_of(command: Command) -> Value {
    serde_json::from_str(&command.words("-o json").quiet().ok()).unwrap()
}

fn report(lab: &Lab, cluster: &Cluster) -> Vec<Value> {
    let report = json_of(lab.skeg("certs").arg(&cluster.name));
    assert_eq!(report["unseen"], json!([]));
    report["certificates"].as_array().unwrap().clone()
}

fn problems(report: &[Value]) -> Vec<String> {
    let line = |entry: &Value| Some(format!("{} {}: {}", entry["place"], entry["name"], entry["problem"].as_str()?));
    report.iter().filter_map(line).collect()
}

/// Those that skeg issues to components.
fn managed(report: &[Value]) -> impl Iterator<Item = &Value> {
    report.iter().filter(|entry| entry["managed"] == true)
}

/// Runs a script as root.
fn on_node(lab: &Lab, cluster: &Cluster, node: &str, script: &str) -> Command {
    match lab.hosts().into_iter().find(|host| host.name == node) {
        Some(host) => host.sh(script),
        None => lab.skeg(&format!("ssh {} {node} -- sh -ec", cluster.name)).arg(script),
    }
}

#[track_caller]
fn fails(command: Command, code: i32, cause: &str) {
    let stderr = command.exits(code).stderr;
    assert!(stderr.contains(cause), "`{cause}` is not in: {stderr}");
}

/// Starts the pod `app`.
fn start_app(cluster: &Cluster) {
    let run = format!("run app --image {BUSYBOX} --restart Never -- sh -c");
    // Its service account may not be there yet.
    eventually("the pod to be accepted", || cluster.kubectl(&run).arg("echo hello; exec sleep 86400").succeeds());
    await_logs_and_exec(cluster);
}

/// These pass through the API server's, the kubelet's and the user's certificates. The pod is never restarted.
fn await_logs_and_exec(cluster: &Cluster) {
    eventually("logs and exec", || {
        cluster.kubectl("logs app").prints("hello") && cluster.kubectl("exec app -- echo here").prints("here")
    });
}
