//! Two clusters on a machine that has a way out, a strict firewall, and a kubeconfig in use.

use super::*;
use crate::lab::{self, Hosts};

/// It drops what is forwarded, and has names that nft would take for commands.
const FIREWALL: &str = r#"{"nftables": [
    {"add": {"table": {"family": "inet", "name": "strict; list tables"}}},
    {"add": {"chain": {"family": "inet", "table": "strict; list tables", "name": "fwd",
        "type": "filter", "hook": "forward", "prio": 0, "policy": "drop"}}}
]}"#;

/// The default gateway is a web server with no route back to any node.
const SURROUNDINGS: &str = "
    ip netns add outside
    ip link add uplink type veth peer name eth0 netns outside
    ip addr add 192.0.2.2/24 dev uplink; ip addr add 2001:db8::2/64 dev uplink nodad; ip link set uplink up
    ip -n outside addr add 192.0.2.1/24 dev eth0; ip -n outside addr add 2001:db8::1/64 dev eth0 nodad
    ip -n outside link set eth0 up
    ip route add default via 192.0.2.1; ip -6 route add default via 2001:db8::1
    echo nameserver 192.0.2.1 >resolv.conf; [ ! -e /etc/resolv.conf ] || mount --bind resolv.conf /etc/resolv.conf
    mkdir www; echo outside >www/index.html; ip netns exec outside busybox httpd -h www >/dev/null 2>&1
";

#[test]
fn clusters_side_by_side_reach_the_outside_and_leave_each_other_alone() {
    lab::run(Hosts::none(), |lab| {
        lab.sh(SURROUNDINGS).ok();
        lab.sh("nft --json -f -").stdin(FIREWALL).ok();
        lab.kubectl("config set-context mine --cluster elsewhere").ok();
        lab.kubectl("config use-context mine").ok();
        let before = footprint(lab);

        let mut six = lab.local_cluster("six", 1, 0);
        six.set("network", json!({"pods": ["fd01::/48"], "services": ["fd02::/112"]}));
        let folder = "a b; $(id) %n \"c\" \\040";
        std::fs::create_dir(lab.path(folder)).unwrap();
        six.set(
            "controlPlane.mounts",
            json!([{"hostPath": folder, "nodePath": format!("/{folder}"), "readOnly": true}]),
        );
        let failed = six.set("components.apiServer.flags.no-such-flag", "1").apply().exits(1).stderr;
        let [node] = node_names(lab, "six").try_into().unwrap();
        assert_holds(&failed, &["turning on IPv6 forwarding"]);
        assert_holds(
            failed.split_once("error: ").unwrap().1,
            &[&node, "kube-apiserver", "unknown flag: --no-such-flag"],
        );
        assert_eq!(status(lab, "six")["state"], "down");
        six.set("components", Value::Null).apply().ok();
        let refused = lab.skeg("ssh six -- touch").arg(format!("/{folder}/new")).exits(1).stderr;
        assert_holds(&refused, &["Read-only file system"]);
        create(&six, &[web_pod("web", &node)]);
        six.kubectl("expose pod web --name site --port 80 --target-port 8080").ok();
        await_page(&six, "web", "http://site", "web");
        await_page(&six, "web", "http://[2001:db8::1]", "outside");

        // With no source named, `up` tries upstream first. Here that means a proxy that is not running.
        let up = || lab.skeg("up").env("SKEG_SOURCE", "").env("HTTPS_PROXY", "http://127.0.0.1:1");
        assert_holds(&up().exits(0).stderr, &["using the `packages` source", "`skeg` is ready"]);
        assert_holds(&up().exits(0).stderr, &["`skeg` is up to date"]);
        lab.skeg("image load skeg").arg(lab.prepared("busybox/image.tar")).ok();
        let kubectl = |words: &str| lab.kubectl("--context skeg-skeg").words(words);
        kubectl("create -f -").stdin(web_pod("web", &node_names(lab, "skeg")[0]).to_string()).ok();
        let outside = || kubectl("exec web -- sh -c").arg(get("http://192.0.2.1")).prints("outside");
        eventually("a pod to reach the outside", outside);
        assert_eq!(items(&json_of(lab.skeg("list"))).len(), 2);

        lab.skeg("delete --yes -f six.yaml").ok();
        eventually("the other cluster to keep its way out", outside);
        healthy_status(lab, "skeg");
        lab.skeg("delete skeg --yes").ok();
        assert_eq!(footprint(lab), before);
        assert_eq!(lab.kubectl("config get-contexts -o name").ok(), "mine");
        assert_eq!(lab.kubectl("config current-context").ok(), "mine");
    });
}
