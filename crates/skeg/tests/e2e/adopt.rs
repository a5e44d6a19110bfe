//! Taking over clusters that kubeadm made.

mod kubeadm;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::lab::{self, Command, Hosts, Lab, eventually, script};
use crate::rolls::watchers;

fn adopt(lab: &Lab) -> Command {
    lab.skeg("adopt ops@10.77.0.11 --name old --to old.yaml -i key --known-hosts-file known_hosts")
}

fn apply(lab: &Lab) -> Command {
    lab.skeg("apply --yes --timeout 90s -f old.yaml")
}

/// Kills `apply` in the middle of the step that takes the first host's static pod away.
fn kill_once_gone(lab: &Lab, step: &str, pod: &str) {
    let mut run = apply(lab).spawn();
    assert!(run.until(|said| said.contains(step)), "it ended before `{step}`");
    let has_gone = format!("test ! -e /etc/kubernetes/manifests/{pod}.yaml");
    eventually("the manifest to go", || lab.host(1).sh(&has_gone).succeeds());
}

fn file() -> Value {
    serde_saphyr::from_str(&fs::read_to_string("old.yaml").unwrap()).unwrap()
}

fn edit_file(change: impl FnOnce(&mut Value)) {
    let mut document = file();
    change(&mut document["spec"]);
    fs::write("old.yaml", document.to_string()).unwrap();
}

/// Every container of the workload, and how often it has started.
fn containers(lab: &Lab) -> String {
    let fields = "{.items[*].status.containerStatuses[*]['containerID','restartCount']}";
    lab.kubectl(&format!("get pods -l app=web -o jsonpath={fields}")).ok()
}

/// All that skeg would touch on the hosts.
fn disks(lab: &Lab) -> Vec<String> {
    let script = "find /etc/kubernetes /etc/systemd /etc/containerd /opt/skeg /etc/skeg /run/skeg /tmp/skeg* \
        -printf '%p %T@\n' 2>/dev/null | sort | md5sum";
    lab.hosts().iter().map(|host| host.sh(script).quiet().ok()).collect()
}

fn stored_secret(lab: &Lab) -> String {
    let pki = "/etc/kubernetes/pki/etcd";
    let client =
        format!("--cacert {pki}/ca.crt --cert {pki}/healthcheck-client.crt --key {pki}/healthcheck-client.key");
    lab.host(1).sh(&format!("etcdctl {client} get /registry/secrets/default/kept --print-value-only | head -c 24")).ok()
}

fn usable(lab: &Lab, nodes: usize) {
    Command::new(script("usable")).arg(lab.path("kubeconfig")).arg(nodes.to_string()).ok();
    lab.kubectl("delete pods --selector lab=usable --force --wait=false").quiet().ok();
}

/// Nothing of kubeadm's runs any more, and nothing is left to do.
fn is_handed_over(lab: &Lab) {
    let of_kube_system = "get pods,daemonsets -n kube-system -o name --selector k8s-app!=kube-dns";
    eventually("kubeadm's pods to go", || lab.kubectl(of_kube_system).quiet().ok().is_empty());
    assert_eq!(lab.kubectl("get validatingadmissionpolicies,storageclasses -o name").ok(), "");
    lab.skeg("plan --exit-code -f old.yaml").ok();
}

#[test]
fn a_host_that_is_no_control_plane_of_kubeadms_is_refused_and_nothing_is_written() {
    lab::run(Hosts::count(1), |lab| {
        assert!(adopt(lab).exits(1).stderr.contains("10.77.0.11 is not a control plane of kubeadm's"));
        assert!(lab.skeg("adopt -- -oProxyCommand=x").exits(2).stderr.contains("not an address or host name"));
        assert!(!lab.path("old.yaml").exists() && !lab.skeg("list").ok().contains("old"));
        lab.write("old.yaml", "mine");
        assert!(adopt(lab).exits(2).stderr.contains("old.yaml exists"));
    });
}

#[test]
#[ignore = "takes minutes, and needs kubeadm's images"]
fn a_hand_edited_cluster_keeps_its_settings_and_its_only_replica_through_kills() {
    lab::run(kubeadm::hosts(2), |lab| {
        kubeadm::create(lab, 1, 1);
        let (first, worker) = (lab.host(1), lab.host(2));
        kubeadm::edit_kubelet(&worker, "--max-pods=77");
        kubeadm::edit_api_servers(lab, &lab.hosts()[..1]);
        lab.kubectl("create secret generic kept --from-literal=word=hush").ok();
        let corefile = lab.kubectl("get -n kube-system configmap coredns -o json").ok();
        let corefile =
            corefile.replace("    ready", "    hosts {\\n 192.0.2.7 ours.test\\n fallthrough\\n }\\n    ready");
        lab.kubectl("replace -f -").stdin(corefile).ok();
        lab.kubectl("cordon host1").ok();
        let targets = kubeadm::deploy_web(lab, 1);
        lab.kubectl("uncordon host1").ok();

        first.sh("mv /etc/kubernetes/pki/etcd/ca.key /root").ok();
        let refusal = adopt(lab).words("--host host2=10.77.0.99").exits(1).stderr;
        assert!(refusal.contains("etcd/ca.key is missing") && refusal.contains("host2: cannot connect"), "{refusal}");
        first.sh("mv /root/ca.key /etc/kubernetes/pki/etcd").ok();

        let (before, started) = (disks(lab), containers(lab));
        let said = adopt(lab).exits(0).stderr + &lab.skeg("plan --exit-code -f old.yaml").exits(3).stdout;
        assert!(said.contains("take over etcd") && !said.contains("drain"), "{said}");
        eventually("skeg's copy to go from the hosts", || disks(lab) == before);
        let (text, spec) = (fs::read_to_string("old.yaml").unwrap(), file()["spec"].take());
        println!("{said}{text}");
        let flags = json!({"service-node-port-range": "20000-32767", "token-auth-file": "/srv/api/tokens.csv"});
        assert_eq!(spec["components"]["apiServer"]["flags"], flags);
        assert_eq!(spec["workers"][0]["kubelet"]["flags"], json!({"max-pods": "77"}));
        assert_eq!(spec["controlPlane"]["endpoint"], "10.77.0.11");
        assert!([kubeadm::TOKEN, kubeadm::ENCRYPTION_KEY].iter().all(|it| !text.contains(it) && !said.contains(it)));
        assert_eq!(fs::metadata("old-files/srv/api/tokens.csv").unwrap().permissions().mode() & 0o777, 0o600);

        first.sh("echo other,other,2 >>/srv/api/tokens.csv").ok();
        assert!(apply(lab).exits(1).stderr.contains("has changed since it was read"));
        first.sh("sed -i 2d /srv/api/tokens.csv").ok();
        assert!(lab.skeg("reboot old --yes").exits(1).stderr.contains("finish it with `skeg apply`"));

        let service = watchers::service_client(Arc::new(targets.into()));
        kill_once_gone(lab, "host1: hand port 6443", "kube-apiserver");
        apply(lab).kill_at("host2: take over kube-proxy");
        edit_file(|spec| spec["workers"][0]["kubelet"]["config"]["maxOpenFiles"] = (-1).into());
        assert!(apply(lab).exits(1).stderr.contains("kubeadm's is back in its place"));
        assert!(worker.sh("systemctl show --property=ExecStart kubelet").ok().contains("/usr/local/bin/kubelet"));
        fs::write("old.yaml", &text).unwrap();
        kill_once_gone(lab, "host1: take over etcd", "etcd");
        apply(lab).ok();
        service.saw_no_failure("Service requests");
        assert_eq!(containers(lab), started);
        is_handed_over(lab);

        assert_eq!(lab.kubectl("get secret kept -o jsonpath={.data.word}").ok(), "aHVzaA==");
        assert!(stored_secret(lab).starts_with("k8s:enc:aescbc:v1:theirs"));
        assert!(kubeadm::knows_the_robot(lab, "--server=https://10.77.0.11:6443"));
        assert_eq!(lab.kubectl("get node host2 -o jsonpath={.status.capacity.pods}").ok(), "77");
        assert!(lab.kubectl("exec deployment/web -- nslookup -type=a ours.test.").ok().contains("192.0.2.7"));

        lab.skeg("certs old --rotate encryption --yes").ok();
        assert!(stored_secret(lab).starts_with("k8s:enc:secretbox"));
        let recipient = lab.sh("age-keygen -o backup.key && age-keygen -y backup.key").quiet().ok();
        lab.skeg("backup old --to old.age --recipient").arg(recipient).ok();

        // The worker leaves, and comes back as a blank host would.
        let network = worker.sh("cat /etc/cni/net.d/*").quiet().ok();
        edit_file(|spec| spec["workers"] = json!([]));
        apply(lab).ok();
        fs::write("old.yaml", text).unwrap();
        let mut run = apply(lab).spawn();
        assert!(run.until(|said| said.contains("host2: install kubelet")));
        worker.sh("mkdir -p /etc/cni/net.d; cat >/etc/cni/net.d/10-lab.conflist").stdin(network).ok();
        assert_eq!(run.wait().code, Some(0));
        assert_eq!(lab.kubectl("get node host2 -o jsonpath={.status.capacity.pods}").ok(), "77");

        lab.skeg("delete old --yes").ok();
        for host in lab.hosts() {
            let left = "find /etc/kubernetes /var/lib/kubelet /etc/systemd/system/kubelet.service.d -mindepth 1 2>/dev/null
                ps -eo comm | grep -E 'containerd|kube|etcd|httpd'; ls /etc/systemd/system/multi-user.target.wants | grep -E 'kube|containerd'";
            assert_eq!(host.sh(&format!("set +e; {left}; true")).ok(), "", "on {}", host.name);
        }
    });
}

#[test]
#[ignore = "needs the machine to itself"]
fn six_hosts_are_adopted_and_upgraded_with_their_workload_answering_throughout() {
    lab::run(kubeadm::hosts(6), |lab| {
        kubeadm::create(lab, 3, 3);
        lab.kubectl("create secret generic kept --from-literal=word=hush").ok();
        let service = watchers::service_client(Arc::new(kubeadm::deploy_web(lab, 6).into()));
        let (started, authority) = (containers(lab), lab.host(2).sh("cat /etc/kubernetes/pki/ca.crt").quiet().ok());

        adopt(lab).ok();
        apply(lab).ok();
        assert_eq!(containers(lab), started);
        is_handed_over(lab);
        assert_eq!(lab.host(2).sh("cat /etc/kubernetes/pki/ca.crt").quiet().ok(), authority);
        assert!(lab.hosts().iter().any(|host| host.sh("etcdutl snapshot status /var/lib/skeg/snapshots/*").succeeds()));

        edit_file(|spec| spec["version"] = "1.34.3".into());
        apply(lab).ok();
        service.saw_no_failure("Service requests");
        let kubelets = lab.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}").ok();
        assert_eq!(kubelets, ["v1.34.3"; 6].join(" "));
        assert_eq!(lab.kubectl("get secret kept -o jsonpath={.data.word}").ok(), "aHVzaA==");
        usable(lab, 6);
    });
}
