//! Tenants beside each other.

use serde_json::{Value, json};
use skeg_pki::{KeyPair, Secret};
use skeg_protocol::hosted::{AGENT_PROTOCOL, Endpoint, OPERATOR_PROTOCOL, dial};

use super::{Witness, backup_key, management, refuses, restore, status, tenant, word};
use crate::lab::{self, BUSYBOX, Cluster, Command, Hosts, Lab, eventually};

/// The authority of the `shop` in this state, and its certificate for an agent of the node `probe`.
fn agent_credentials(lab: &Lab, state: &str, group: &str) -> (String, KeyPair) {
    let words = format!("kubeconfig shop -o json --user skeg:agent:probe --group {group}");
    let config: Value = serde_json::from_str(&lab.skeg(&words).env("SKEG_HOME", lab.path(state)).quiet().ok()).unwrap();
    let pem = |pointer| lab.sh("base64 -d").stdin(config.pointer(pointer).unwrap().as_str().unwrap()).quiet().ok();
    let (certificate, key) = (pem("/users/0/user/client-certificate-data"), pem("/users/0/user/client-key-data"));
    (pem("/clusters/0/cluster/certificate-authority-data"), KeyPair { certificate, key: Secret::from(key) })
}

fn only_its_own_nodes_open_a_tunnel(lab: &Lab, management: &Cluster, red: &Cluster) {
    skeg_pki::install_tls_provider();
    let port = management.kubectl("get service api -n skeg-shop -o jsonpath={.spec.ports[1].nodePort}").ok();
    let host = status(lab, "management")["nodes"][0]["addresses"][0].as_str().unwrap().to_owned();
    let endpoint = Endpoint { host, api_port: 0, tunnel_port: port.parse().unwrap() };
    let (trust, own) = agent_credentials(lab, "state", "skeg:agents");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let admits = |protocol, pair: &KeyPair| runtime.block_on(dial(&endpoint, protocol, &trust, pair)).is_ok();
    assert!(!admits(AGENT_PROTOCOL, &own), "there is no such Node yet");
    let metadata = json!({"name": "probe", "annotations": {"skeg.dev/addresses": "10.77.0.50"}});
    red.kubectl("create -f -")
        .stdin(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string())
        .ok();
    eventually("its own node to be let in", || admits(AGENT_PROTOCOL, &own));
    assert!(!admits(AGENT_PROTOCOL, &agent_credentials(lab, "blue", "skeg:agents").1), "another tenant's node");
    assert!(!admits(AGENT_PROTOCOL, &agent_credentials(lab, "state", "system:masters").1), "no node");
    assert!(!admits(OPERATOR_PROTOCOL, &own), "a node is not skeg");
    red.kubectl("delete node probe").ok();
}

#[test]
fn two_tenants_of_one_name_share_nothing_and_one_comes_back_from_its_backup_after_deletion() {
    lab::run(Hosts::none(), |lab| {
        let management = management(lab);
        let _witness = Witness(&management);
        let mut red = tenant(lab, &management, "shop", 0);
        let objects = lab.skeg("render -f").arg(red.file()).quiet().ok();
        assert!(objects.contains("kind: StatefulSet") && objects.contains("--egress-selector-config-file"));
        assert!(!objects.contains("kind: Secret") && !objects.contains("PRIVATE KEY"));
        assert!(lab.skeg("render --secrets -f").arg(red.file()).quiet().ok().contains("PRIVATE KEY"));
        red.apply().kill_at("cluster: deliver the image");
        red.apply().kill_at("cluster: start control-plane pod 0");

        // Another team, with a state of its own, has a `shop` too.
        let as_blue = |command: Command| command.env("SKEG_HOME", lab.path("blue")).env("KUBECONFIG", "blue.conf");
        let blue = |words| as_blue(lab.kubectl(words));
        refuses(as_blue(red.apply()), "a namespace `skeg-shop` that was not made for this cluster");
        let mut file: Value = serde_json::from_slice(&std::fs::read(red.file()).unwrap()).unwrap();
        file["metadata"]["namespace"] = "blue".into();
        lab.write("blue.yaml", file.to_string());
        red.apply().ok();
        // That state has no management cluster, so the image must be there already.
        eventually("the node to report the image", || {
            management.kubectl("get nodes -o jsonpath={..images}").prints("skeg.local/control-plane")
        });
        as_blue(lab.skeg("apply -f blue.yaml")).ok();

        red.kubectl("create secret generic word --from-literal word=red").ok();
        blue("create secret generic word --from-literal word=blue").ok();
        let server = status(lab, "shop")["endpoint"].as_str().unwrap().to_owned();
        let trespass = blue("get secrets --insecure-skip-tls-verify --server").arg(&server).exits(1);
        assert!(trespass.stderr.contains("must be logged in"), "{}", trespass.stderr);
        only_its_own_nodes_open_a_tunnel(lab, &management, &red);

        let pod = management.kubectl("get pod control-plane-0 -n skeg-shop -o jsonpath={.status.podIP}").ok();
        let scan = format!(
            "try() {{ nc -w 2 {pod} $1 -e true 2>/dev/null; }}; until try 6443; do sleep 1; done; try 2380 && echo open || echo closed"
        );
        management.kubectl("run neighbour --restart Never --image").arg(BUSYBOX).words("-- sh -c").arg(scan).ok();
        management.kubectl("wait pod/neighbour --for jsonpath={.status.phase}=Succeeded --timeout 60s").ok();
        assert_eq!(management.kubectl("logs neighbour").ok(), "closed");

        refuses(red.set("controlPlane.hosted.storage.size", "9Gi").apply(), "cannot change");
        red.set("controlPlane.hosted.storage", Value::Null);

        let recipient = backup_key(lab);
        super::sharing::a_teammate_with_no_state_schedules_backups(lab, &management, &recipient);
        lab.skeg("backup shop --to shop.age --recipient").arg(recipient).ok();
        let untouched = || {
            let objects = "get pods,pvc,secrets,services -n skeg-blue--shop -o jsonpath={..uid}{..restartCount}";
            (management.kubectl(objects).ok(), blue("get secret word -o yaml").ok())
        };
        let before = untouched();
        lab.skeg("delete shop --yes").ok();
        assert!(!management.kubectl("get namespace skeg-shop").succeeds());
        restore(lab, &red, "shop.age").ok();
        assert_eq!((word(red.kubectl("")), word(blue(""))), ("red".into(), "blue".into()));
        assert_eq!(untouched(), before);
        red.plan().arg("--exit-code").ok();
    });
}
