//! Local clusters, from the command line to pods.

mod complete;
mod neighbours;
mod recovery;
pub mod secrecy;
mod user;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::lab::{BUSYBOX, Cluster, Command, Lab, eventually};

#[track_caller]
fn json_of(command: Command) -> Value {
    serde_json::from_str(&command.words("-o json").ok()).unwrap()
}

fn status(lab: &Lab, name: &str) -> Value {
    json_of(lab.skeg("status").arg(name))
}

/// The status, as soon as it is `healthy`. On an overloaded machine a component can be unwell for a moment.
#[track_caller]
fn healthy_status(lab: &Lab, name: &str) -> Value {
    let mut now = Value::Null;
    eventually(&format!("`{name}` to be healthy"), || {
        now = status(lab, name);
        now["state"] == "healthy" || {
            println!("{}", now["nodes"]);
            false
        }
    });
    now
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// Control planes come first.
fn node_names(lab: &Lab, name: &str) -> Vec<String> {
    items(&status(lab, name)["nodes"]).iter().map(|node| text(&node["name"])).collect()
}

fn state(lab: &Lab, name: &str) -> Value {
    let stored = std::fs::read(lab.path(&format!("state/{name}/state.json"))).unwrap();
    serde_json::from_slice::<Value>(&stored).unwrap()["document"].take()
}

/// Holds a folder for each node, with its files in `root`.
fn nodes_folder(lab: &Lab, name: &str) -> PathBuf {
    lab.path("state/machines").join(text(&state(lab, name)["id"])).join("nodes")
}

/// Serves its own name on port 8080, and `/data` below it.
fn web_pod(name: &str, node: &str) -> Value {
    let script =
        format!("mkdir /www; echo {name} >/www/index.html; ln -s /data /www; echo serving; httpd -fp 8080 -h /www");
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "web", "image": BUSYBOX, "command": ["sh", "-c", script]}],
        },
    })
}

#[track_caller]
fn create(cluster: &Cluster, objects: &[Value]) {
    cluster
        .kubectl("create -f -")
        .stdin(json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
        .ok();
}

fn in_pod(cluster: &Cluster, pod: &str, script: &str) -> Command {
    cluster.kubectl(&format!("exec {pod} -- sh -ec")).arg(script)
}

fn get(url: &str) -> String {
    format!("timeout 5 busybox wget -qO- '{url}'")
}

#[track_caller]
fn await_page(cluster: &Cluster, pod: &str, url: &str, content: &str) {
    eventually(&format!("pod {pod} to get `{content}` from {url}"), || in_pod(cluster, pod, &get(url)).prints(content));
}

/// All that a cluster could leave behind on the machine.
fn footprint(lab: &Lab) -> String {
    let script = r#"
        ps -eo stat=,args= | grep -v ^Z | cut -d' ' -f2- | grep -E '^ *(/opt/|/proc/|skeg |/pause|httpd)|/skeg [mn]' || true
        findmnt -rno TARGET
        ip -o link | cut -d: -f2
        ip route; ip -6 route show proto boot
        nft --stateless list ruleset
        find $LAB_CGROUPS -name 'skeg*' -prune
        ls state/machines 2>/dev/null || true
        grep -s skeg- kubeconfig || true"#;
    lab.sh(script).quiet().ok()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from:\n{text}");
    }
}
