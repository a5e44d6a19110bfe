//! Other tools' files, through the command line. `crates/import` has the tests of each format.

use serde_json::{Value, json};

use crate::lab::{self, BUSYBOX, Command, Hosts, SKEG, eventually};

const KIND: &str = "\
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: moved
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    maxPods: 42
nodes:
  - role: control-plane
    image: kindest/node:v1.34.3
    extraPortMappings: [{containerPort: 30080, hostPort: 8080}]
  - role: worker
    labels: {has: site}
    extraMounts: [{hostPath: ./site, containerPath: /srv/site, propagation: HostToContainer}]
  - role: worker
";

#[test]
fn a_kind_file_with_several_nodes_a_mount_and_a_port_becomes_a_working_cluster() {
    lab::run(Hosts::none(), |lab| {
        lab.sh("mkdir site; echo from-the-host >site/index.html").ok();
        lab.write("kind.yaml", KIND);
        let imported = lab.skeg("import kind.yaml").exits(0);
        assert!(imported.stderr.contains("kind.yaml:14: nodes[1].extraMounts[0].propagation: "), "{}", imported.stderr);
        lab.write("moved.yaml", imported.stdout);
        lab.skeg("apply -f moved.yaml").ok();
        lab.skeg("image load moved").arg(lab.prepared("busybox/image.tar")).ok();

        let container = json!({
            "name": "web",
            "image": BUSYBOX,
            "command": ["httpd", "-fp", "80", "-h", "/www"],
            "volumeMounts": [{"name": "site", "mountPath": "/www"}],
        });
        let volume = json!({"name": "site", "hostPath": {"path": "/srv/site", "type": "Directory"}});
        let pod = json!({"nodeSelector": {"has": "site"}, "containers": [container], "volumes": [volume]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "labels": {"app": "web"}}, "spec": pod});
        eventually("the pod to be accepted", || lab.kubectl("apply -f -").stdin(pod.to_string()).succeeds());
        lab.kubectl("create service nodeport web --tcp 80 --node-port 30080").ok();
        eventually("the mounted page on the published port", || {
            lab.sh("timeout 2 busybox wget -qO- http://127.0.0.1:8080").prints("from-the-host")
        });
        assert_eq!(lab.kubectl("get nodes -o jsonpath={.items[*].status.capacity.pods}").ok(), "42 42 42");

        // The kind file itself stands for the same cluster.
        eventually("a plan with no change", || lab.skeg("plan --exit-code -f kind.yaml").succeeds());
        let outcome: Value = serde_json::from_str(&lab.skeg("up kind.yaml -o json").ok()).unwrap();
        assert_eq!(outcome["cluster"], "moved");
        lab.skeg("delete moved --yes").ok();
    });
}

#[test]
fn an_import_is_valid_as_yaml_and_as_json_however_the_file_was_saved() {
    let skeg = |words: &str| Command::new(SKEG).words(words);
    let clean = skeg("import -").stdin(KIND).ok();
    let utf16: Vec<_> =
        format!("\u{feff}{}", KIND.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(skeg("import -").stdin(utf16).ok(), clean);

    let json = skeg("import - -o json").stdin(KIND).ok();
    let omitted = &serde_json::from_str::<Value>(&json).unwrap()["status"]["import"]["omitted"];
    assert_eq!(
        (&omitted[0]["line"], &omitted[0]["field"]),
        (&json!(14), &json!("nodes[1].extraMounts[0].propagation"))
    );
    for file in [clean, json, KIND.into()] {
        assert_eq!(skeg("validate -f -").stdin(file).ok(), "`moved` is valid");
    }

    let refused = skeg("import - -o json -P okd=true").stdin("workers: 1").exits(2);
    assert!(refused.stderr.contains("OpenShift"), "{}", refused.stderr);
    assert_eq!(serde_json::from_str::<Value>(&refused.stdout).unwrap()["problems"][0]["field"], "okd");
}
