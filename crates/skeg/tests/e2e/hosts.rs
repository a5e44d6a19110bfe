//! Clusters on existing hosts, through the command line.

mod availability;
mod figures;
mod networks;
mod preflight;
mod repair;
mod scaling;
mod soak;
mod teams;
mod workers;
mod writer;

use serde_json::{Value, json};

use crate::lab::{BUSYBOX, Cluster, Command, Host, Lab, Output, eventually};

/// All that skeg could leave behind on a host.
const INVENTORY: &str = "
    find /bin/ /sbin/ /etc /home /opt /root /run /srv /tmp /usr/libexec /usr/local /var \\
      \\( -path /run/systemd -o -path /run/log -o -path /run/sudo -o -path /run/mount -o -path /var/lib/systemd \\
         -o -path /var/log/journal -o -name '?tmp' -o -name lastlog -o -name 'systemd-private-*' -o -name 'motd.*' \\) -prune \\
      -o -type f -printf '%p %m %U %s\\n' -o -printf '%p %l\\n' | sort
    systemctl list-unit-files --no-legend --type=service,slice,mount,target
    systemctl list-units --no-legend --plain --all 'kube*' 'skeg*' 'etcd*' 'containerd*' 'cri-*'
    nft list ruleset; ip -brief link | cut -d @ -f 1; ip netns
    (ip -oneline address | cut -d ' ' -f 2-; ip route show table all; ip -6 route show table all) | grep -v ' fe80::ff:'
    findmnt -rno TARGET; find /sys/fs/cgroup -name 'kubepods*'; pgrep -l 'kube|etcd|containerd|coredns|pause|skeg' || true
    sysctl net.ipv4.ip_forward net.ipv6.conf.all.forwarding net.ipv6.conf.default.accept_dad net.ipv6.conf.eth0.accept_ra";

/// Changes when a service restarts, or when one of skeg's files is written. The agent's file names the control planes.
const ACTIVITY: &str = "
    systemctl show --property Id,InvocationID skeg-agent etcd kube-apiserver kube-controller-manager kube-scheduler \\
      containerd kubelet kube-proxy
    find /etc/kubernetes /etc/containerd /etc/systemd/system -type f ! -name 'skeg-agent.[ck]*' -printf '%p %T@\\n' | sort";

/// What a script prints on some hosts, to compare with later.
struct Snapshot(Vec<(Host, &'static str, String)>);

impl Snapshot {
    fn inventory(lab: &Lab, hosts: &[usize]) -> Self {
        Self::take(lab, hosts, INVENTORY)
    }

    fn activity(lab: &Lab, hosts: &[usize]) -> Self {
        Self::take(lab, hosts, ACTIVITY)
    }

    fn take(lab: &Lab, hosts: &[usize], script: &'static str) -> Self {
        let look = |host: Host| (host.clone(), script, host.sh(script).quiet().ok());
        Self(hosts.iter().map(|&number| look(lab.host(number))).collect())
    }

    #[track_caller]
    fn assert_unchanged(&self) {
        for (host, script, before) in &self.0 {
            // The far end of a connection outlives the command by a moment.
            eventually("skeg's connection to close", || !host.sh("pgrep -u ops").succeeds());
            let after = host.sh(script).quiet().ok();
            let only_in = |one: &str, other: &str| {
                let lines = one.lines().filter(|line| !other.lines().any(|known| known == *line));
                lines.take(40).collect::<Vec<_>>().join("\n")
            };
            let (lost, gained) = (only_in(before, &after), only_in(&after, before));
            assert!(lost.is_empty() && gained.is_empty(), "{} lost:\n{lost}\nand gained:\n{gained}", host.name);
        }
    }
}

#[track_caller]
fn assert_says(output: &Output, texts: &[&str]) {
    let error = output.stderr.find("error: ").map_or(&*output.stderr, |start| &output.stderr[start..]);
    for text in texts {
        assert!(error.contains(text), "`{text}` is not in:\n{error}");
    }
}

fn etcdctl(host: &Host, words: &str) -> Command {
    let credentials = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
    host.sh(&format!("cd /etc/kubernetes/pki/etcd; etcdctl {credentials} --command-timeout 60s {words}"))
}

/// The members as etcd itself lists them, sorted, such as `host1 host2(learner) (learner)`.
fn etcd_members(host: &Host) -> String {
    let list = etcdctl(host, "member list").quiet().ok();
    let member = |line: &str| {
        let name = line.split(", ").nth(2).unwrap();
        format!("{name}{}", if line.ends_with("true") { "(learner)" } else { "" })
    };
    let mut members: Vec<_> = list.lines().map(member).collect();
    members.sort();
    members.join(" ")
}

fn node_names(cluster: &Cluster) -> String {
    cluster.kubectl("get nodes --output jsonpath={.items[*].metadata.name}").ok()
}

/// A pod on that node, labelled `app=NAME`, that serves `/size` on port 80: 100 kB, so many full packets.
fn web_pod(name: &str, node: &str) -> Value {
    let script = "head -c 100000 /dev/zero >/size; exec httpd -f -h /";
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "web", "image": BUSYBOX, "command": ["sh", "-c", script]}],
        },
    })
}

/// Creates the objects, and waits until all pods are Ready.
fn deploy(cluster: &Cluster, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    cluster.kubectl("apply --validate=false -f -").stdin(list.to_string()).ok();
    cluster.kubectl("wait --for=condition=Ready --timeout=3m pods --selector app").ok();
}

/// A Service in front of [`web_pod`], with an address of each of the cluster's families.
fn web_service(name: &str) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 80}], "ipFamilyPolicy": "PreferDualStack"});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

/// Waits until a pod can download all of [`web_pod`]'s file from that address or name.
#[track_caller]
fn assert_downloads(cluster: &Cluster, pod: &str, from: &str) {
    let from = if from.contains(':') { format!("[{from}]") } else { from.into() };
    let download = format!("timeout 10 wget -qO- http://{from}/size | wc -c");
    eventually(&format!("`{pod}` to reach {from}"), || {
        cluster.kubectl(&format!("exec {pod} -- sh -c")).arg(&download).prints("100000")
    });
}
