//! A reset removes all that is skeg's, and nothing else.

use skeg_protocol::{File, Probe, ProgramName, calls, paths};
use skeg_spec::Component;

use super::node::{CLUSTER_ID, Manager, Node, converge, on_host, service};
use crate::lab::{self, BUSYBOX, Host, Hosts, Lab, eventually};

const USERS_THINGS: &str = "
    mkdir -p /etc/containerd /opt/cni/bin /var/lib/kubelet /var/lib/containerd /var/disk /srv/volume
    echo mine | tee /etc/containerd/config.toml /opt/cni/bin/ptp /var/lib/kubelet/config.json /srv/volume/data
    chown 7:7 /opt/cni/bin/ptp; chmod 750 /opt/cni/bin/ptp
    mount --bind /var/disk /var/lib/containerd
    iptables -A INPUT -p tcp --dport 23 -j DROP";
const INVENTORY: &str = r"
    find /etc /opt /run /srv /tmp /usr/libexec /var -regex '/\(run\|var/l..\)/\(journal\|log\|motd.dynamic\|sudo\|systemd\|udev\|user\|.tmp\|lastlog\)' -prune \
      -o -type f -printf '%p %m %U %s %T@\n' -o -printf '%p %l\n' | sort
    find /sys/fs/cgroup -name 'kubepods*'; findmnt -rno TARGET | grep -v /run/user; nft list tables; iptables -S
    ip -brief address; ip route; ip -6 route; ps -eo comm | grep -E 'containerd|kube|etcd|pause|sleep|skeg' || true
    systemctl list-units --all --plain --no-legend 'kube*' 'cri-*' 'containerd*' 'etcd*' 'skeg*'
    sysctl net.ipv4.ip_forward net.ipv6.conf.all.forwarding net.ipv6.conf.eth0.accept_ra";

#[track_caller]
fn assert_unchanged(lab: &Lab, host: &Host, before: &str) {
    let changes = || {
        lab.write("before", before);
        lab.write("after", host.sh(INVENTORY).quiet().ok());
        lab.sh("diff before after").quiet().output().stdout
    };
    // The kernel takes a pod's link down some time after its namespace has gone.
    eventually("pods' links to go", || !changes().contains("veth"));
    let changes = changes();
    assert!(changes.is_empty(), "{changes}");
}

/// Installs containerd, and runs a container in a pod's cgroup.
fn run_a_pod(lab: &Lab, node: &Node) {
    let [program, runc] = [ProgramName::Containerd, ProgramName::Runc].map(|name| node.stage(name));
    let mut containerd = service(
        Component::Containerd,
        &[&program.path("containerd")],
        Probe::UnixSocket(paths::CONTAINERD_SOCKET.into()),
    );
    containerd.files.insert("/etc/containerd/config.toml".into(), File { content: "version = 2".into(), mode: 0o600 });
    containerd.files.insert("/etc/audit/deep/policy".into(), File { content: "".into(), mode: 0o600 });
    for (program, name) in
        [(&program, "ctr"), (&program, "containerd-shim-runc-v2"), (&runc, "runc"), (&runc, "libseccomp.so.2")]
    {
        containerd.links.insert(format!("{}/{name}", paths::BIN), program.path(name));
    }
    containerd.links.insert("/opt/cni/bin/ptp".into(), runc.path("runc"));
    node.begin(converge(&containerd));
    lab.sh("gzip -1 <\"$0\" >image.tgz").arg(lab.prepared("busybox/image.tar")).ok();
    assert_eq!(node.upload(calls::ImportImage { digest: "abc".into() }, &lab.path("image.tgz")).unwrap(), [BUSYBOX]);
    assert_eq!(node.observe().images, ["abc".into()].into());
    assert!(node.sh("ctr -n k8s.io images list").ok().contains("io.cri-containerd.pinned=pinned"));
    node.sh(&format!("ctr -n k8s.io run -d --null-io --cgroup /kubepods/pod1 {BUSYBOX} pod sleep 600")).ok();
}

#[test]
fn a_reset_returns_the_host_to_how_it_was_but_stops_at_a_volume_in_use() {
    on_host(Manager::Systemd, |lab, node| {
        let reset = || calls::Reset { cluster_id: CLUSTER_ID.into() };
        node.sh(USERS_THINGS).ok();
        let before = node.sh(INVENTORY).ok();
        node.claim();
        run_a_pod(lab, &node);
        node.sh("nft add table ip kube-proxy; ip6tables -t mangle -N KUBE-KUBELET-CANARY
                 iptables -N KUBE-FIREWALL; iptables -A INPUT -j KUBE-FIREWALL
                 mkdir -p '/var/lib/kubelet/pods/a b'; mount --bind /srv/volume '/var/lib/kubelet/pods/a b'
                 systemd-run --unit user --service-type=exec --working-directory='/var/lib/kubelet/pods/a b' tail -f data").ok();

        let error = node.failure(reset());
        assert!(error.starts_with("cannot unmount /var/lib/kubelet/pods/a b, so no data was deleted"), "{error}");
        assert!(node.observe().identity.is_some());
        node.sh("systemctl stop user").ok();
        for _ in 0..2 {
            node.call(reset()).unwrap();
        }
        assert_unchanged(lab, &node.host, &before);
    });
}

#[test]
fn a_reset_spares_an_etcd_that_is_not_the_clusters() {
    on_host(Manager::Systemd, |_, node| {
        node.claim();
        node.sh("mkdir -p /var/lib/etcd/member; touch /var/lib/etcd/member/db; systemd-run --unit etcd sleep 600").ok();
        node.call(calls::Reset { cluster_id: CLUSTER_ID.into() }).unwrap();
        node.sh("ls /var/lib/etcd/member/db; systemctl is-active etcd; ! ls /etc/skeg").ok();
    });
}

#[test]
fn a_deleted_cluster_leaves_nothing_on_its_host() {
    lab::run(Hosts::count(1), |lab| {
        let (host, mut cluster) = (lab.host(1), lab.ssh_cluster("test", &[1], &[]));
        host.sh("iptables -N MINE").ok();
        let before = host.sh(INVENTORY).ok();
        cluster.set("network", serde_json::json!({"pods": ["10.244.0.0/16", "fd01::/48"], "encapsulation": "always"}));
        cluster.apply().ok();
        let port =
            r#"--overrides={"spec":{"containers":[{"name":"web","ports":[{"containerPort":80,"hostPort":80}]}]}}"#;
        cluster.kubectl(&format!("run web --image {BUSYBOX} --override-type=strategic {port} -- httpd -f")).ok();
        cluster.kubectl("wait --for=condition=Ready --timeout=120s pod/web").ok();
        lab.skeg("delete test --yes").ok();
        assert_unchanged(lab, &host, &before);
    });
}
