//! Replacing the authorities, the service-account key and the encryption key.

use std::fs;

use super::*;
use crate::local::secrecy;
use crate::rolls::watchers;

fn rotate(lab: &Lab, cluster: &Cluster, keys: &str) -> Command {
    lab.skeg("certs --yes --grace 0s -vv --rotate").arg(keys).arg(&cluster.name)
}

fn write_secret(cluster: &Cluster, name: &str) {
    cluster.kubectl("create secret generic --from-literal word=swordfish").arg(name).ok();
}

fn secret(cluster: &Cluster, name: &str, key: &str) -> String {
    cluster
        .kubectl("get secret")
        .arg(name)
        .arg(format!("-o=go-template={{{{.data.{key} | base64decode}}}}"))
        .quiet()
        .ok()
}

fn token_of_app(cluster: &Cluster) -> String {
    cluster.kubectl("exec app -- cat /var/run/secrets/kubernetes.io/serviceaccount/token").quiet().ok()
}

fn accepts_token(lab: &Lab, cluster: &Cluster, token: &str) -> bool {
    let mut config = json_of(lab.skeg("kubeconfig").arg(&cluster.name));
    config["users"][0]["user"] = json!({"token": token});
    lab.kubectl("auth whoami").env("KUBECONFIG", lab.write("token.conf", config.to_string())).succeeds()
}

/// What worked before a rotation. The pod `app` must be running.
struct Before {
    token: String,
    authorities: Vec<Value>,
}

impl Before {
    fn keep(lab: &Lab, cluster: &Cluster, control_plane: &str) -> Self {
        write_secret(cluster, "before");
        let stored = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
            "metadata": {"name": "stored", "annotations": {"kubernetes.io/service-account.name": "default"}},
        });
        cluster.kubectl("create -f -").stdin(stored.to_string()).ok();
        fs::copy(cluster.kubeconfig(), "old.conf").unwrap();
        on_node(lab, cluster, control_plane, "cp -r /etc/kubernetes/pki/etcd /etc/old-etcd").ok();
        let token = cluster.kubectl("create token default").quiet().ok();
        assert!(accepts_token(lab, cluster, &token));
        let authorities = report(lab, cluster).into_iter().filter(|entry| entry["place"] == "(state)");
        Self { token, authorities: authorities.map(|mut entry| entry["subject"].take()).collect() }
    }

    fn is_refused_and_all_else_works(&self, lab: &Lab, cluster: &Cluster, control_plane: &str) {
        // It gets as far as being refused: like a running pod, it trusts only the old authority.
        fails(lab.kubectl("--kubeconfig old.conf get --raw /api"), 1, "logged in");
        assert!(!accepts_token(lab, cluster, &self.token));
        let etcd_accepts = |folder: &str| {
            let pair = format!("--cert {folder}/healthcheck-client.crt --key {folder}/healthcheck-client.key");
            let ask = "/opt/skeg/bin/etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --command-timeout 1s member list";
            on_node(lab, cluster, control_plane, &format!("{ask} {pair}")).succeeds()
        };
        eventually("etcd to answer", || etcd_accepts("/etc/kubernetes/pki/etcd"));
        assert!(!etcd_accepts("/etc/old-etcd"));
        let report = report(lab, cluster);
        assert_eq!(problems(&report), [""; 0]);
        assert!(report.iter().all(|entry| !self.authorities.contains(&entry["issuer"])));
        let extensions = json_of(cluster.kubectl("get configmap -n kube-system extension-apiserver-authentication"));
        let trusted = skeg_pki::certificates_in(extensions["data"]["client-ca-file"].as_str().unwrap());
        assert!(trusted.len() == 1 && !self.authorities.contains(&json!(trusted[0].subject)), "{trusted:?}");

        await_logs_and_exec(cluster);
        let of_pod = token_of_app(cluster);
        assert!(
            accepts_token(lab, cluster, &of_pod) && accepts_token(lab, cluster, &secret(cluster, "stored", "token"))
        );
        assert_eq!(secret(cluster, "before", "word"), "swordfish");
        lab.kubectl("get nodes").ok();
        cluster.plan().arg("--exit-code").ok();
    }
}

pub fn after_an_interrupted_rotation_old_credentials_are_refused_and_running_pods_work(lab: &Lab, cluster: &Cluster) {
    let before = Before::keep(lab, cluster, CONTROL_PLANE);
    fails(lab.skeg("certs dev --rotate ca"), 2, "--yes");
    // Without the state there are no keys, and none are made up.
    fails(rotate(lab, cluster, "ca").env("SKEG_HOME", lab.path("elsewhere")), 2, "no cluster named");

    let mut first = rotate(lab, cluster, "all").spawn();
    assert!(first.until(|line| line.contains("encrypt every Secret anew")));
    let mut told = first.kill().stderr;
    let mut secrets = secrecy::secrets(lab, "dev", &["swordfish"]);
    let finishing = cluster.apply().words("-vv").exits(0);
    told.extend([finishing.stderr, lab.skeg("certs dev -o json").ok()]);
    before.is_refused_and_all_else_works(lab, cluster, CONTROL_PLANE);
    let keys = on_node(lab, cluster, CONTROL_PLANE, "grep -c '\"secret\":' /etc/kubernetes/pki/encryption.json").ok();
    assert_eq!(keys, "1");
    secrets.extend(secrecy::secrets(lab, "dev", &[]));
    secrecy::nothing_is_told(lab, "dev", &secrets.iter().map(String::as_str).collect::<Vec<_>>(), &told);
}

#[test]
#[ignore = "takes minutes"]
fn three_control_planes_rotate_unseen_through_kills_a_lost_state_and_an_absent_node() {
    lab::run(Hosts::count(4), |lab| {
        let cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4]);
        cluster.apply().ok();
        start_app(&cluster);
        let before = Before::keep(lab, &cluster, "host1");
        // These have the old credentials, which work until the last stage.
        let [reader, writer] = watchers::api_clients(lab, "prod");

        lab.host(4).sh("systemctl stop ssh").ok();
        fails(rotate(lab, &cluster, "all"), 1, "`host4` is left as it is");
        assert_eq!(json_of(lab.skeg("certs prod"))["rotation"]["stage"], "trusting");
        lab.host(4).sh("systemctl start ssh").ok();
        rotate(lab, &cluster, "all").kill_at(": reconfigure etcd");
        fs::remove_dir_all(lab.path("state")).unwrap();
        cluster.apply().kill_at(": reconfigure kubelet");
        reader.saw_no_failure("reads");
        // As in an upgrade, a write can fail if it crosses etcd's change of leader, or a server's notice to move on.
        let crossed = writer.finish("writes").failures;
        let is_crossing = |why: &str| why.contains("etcdserver: ") || why.contains("apiserver is shutting down");
        assert!(crossed.len() <= 4 && crossed.iter().all(|(_, why)| is_crossing(why)));
        rotate(lab, &cluster, "all").ok();
        before.is_refused_and_all_else_works(lab, &cluster, "host1");
        cluster.usable(4);
    });
}

#[test]
#[ignore = "takes minutes"]
fn backups_from_before_and_during_a_rotation_restore_after_it() {
    lab::run(Hosts::none(), |lab| {
        let cluster = lab.local_cluster("dev", 1, 0);
        let recipient = lab.sh("age-keygen -o backup.key && age-keygen -y backup.key").quiet().ok();
        let back_up = |to: &str| lab.skeg("backup dev --recipient").arg(&recipient).arg("--to").arg(to).ok();
        let restore = |from: &str| lab.skeg("restore --yes --identity backup.key -f dev.yaml --from").arg(from).ok();
        cluster.apply().ok();
        write_secret(&cluster, "before");
        fs::copy(cluster.kubeconfig(), "old.conf").unwrap();
        back_up("before.age");
        rotate(lab, &cluster, "ca,encryption").kill_at("encrypt every Secret anew");
        write_secret(&cluster, "during");
        back_up("during.age");
        fails(rotate(lab, &cluster, "service-account"), 2, "finish it first");
        rotate(lab, &cluster, "ca,encryption").ok();

        restore("before.age");
        assert_eq!(secret(&cluster, "before", "word"), "swordfish");
        fails(lab.kubectl("--kubeconfig old.conf get --raw /api"), 1, "logged in");

        lab.skeg("delete dev --yes").ok();
        restore("during.age");
        cluster.apply().ok();
        assert_eq!(json_of(lab.skeg("certs dev"))["rotation"], Value::Null);
        assert_eq!(["before", "during"].map(|name| secret(&cluster, name, "word")), ["swordfish"; 2]);
    });
}

#[test]
#[ignore = "takes a minute"]
fn a_new_token_key_alone_reaches_running_pods() {
    lab::run(Hosts::none(), |lab| {
        let cluster = lab.local_cluster("dev", 1, 1);
        cluster.apply().ok();
        start_app(&cluster);
        let before = Before::keep(lab, &cluster, CONTROL_PLANE);
        rotate(lab, &cluster, "service-account").ok();
        let of_pod = token_of_app(&cluster);
        assert!(accepts_token(lab, &cluster, &of_pod) && !accepts_token(lab, &cluster, &before.token));
        lab.kubectl("--kubeconfig old.conf get nodes").ok();
    });
}
