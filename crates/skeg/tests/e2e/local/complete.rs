//! What a user expects of any cluster, on one with both address families.

use serde_json::{Value, json};

use super::*;
use crate::lab::{self, Hosts};

const SECRET: &str = "marker-in-a-kubernetes-secret";
const INPUT: &str = "marker-in-a-file-that-the-cluster-file-names";

#[test]
fn a_cluster_is_complete_changes_in_place_and_leaves_nothing() {
    lab::run(Hosts::none(), |lab| {
        let before = footprint(lab);
        let mut cluster = lab.local_cluster("full", 1, 1);
        cluster
            .set("network", json!({"pods": ["10.244.0.0/16", "fd01::/48"], "services": ["10.96.0.0/12", "fd02::/112"]}))
            .set("controlPlane.ports", json!([{"hostPort": 8080, "nodePort": 30080}]))
            .set("workers.0.mounts", json!([{"hostPath": "site", "nodePath": "/srv/site", "readOnly": true}]))
            .set("workers.0.labels", json!({"tier": "web"}))
            .set(
                "components.apiServer.files",
                json!([{"path": "/etc/kubernetes/token", "from": lab.write("token", INPUT)}]),
            );
        assert_holds(&cluster.apply().exits(2).stderr, &["site: it does not exist"]);
        lab.sh("mkdir site && echo from-the-host >site/page").ok();
        assert_holds(&cluster.plan().arg("--exit-code").exits(3).stdout, &["make the machine"]);
        assert_eq!(footprint(lab), before);

        let made = cluster.apply().words("-vv --timings -o json").exits(0);
        let outcome: Value = serde_json::from_str(&made.stdout).unwrap();
        assert_eq!(
            [&outcome["changed"], &outcome["nodes"], &outcome["context"]],
            [&json!(true), &json!(2), &json!("skeg-full")]
        );
        assert_holds(&made.stderr, &["install kube-apiserver", "in all:"]);
        let nowhere = lab.skeg("kubectl full get nodes").env("KUBECONFIG", "/dev/null").exits(2);
        assert_holds(&nowhere.stderr, &["set KUBECONFIG to a file"]);
        assert!(u64::from_str_radix(status(lab, "full")["etcd"][0]["id"].as_str().unwrap(), 16).is_ok());
        let [plane, worker] = node_names(lab, "full").try_into().unwrap();
        assert_eq!(lab.kubectl("get nodes -l tier=web -o name").ok(), format!("node/{worker}"));

        create(&cluster, &workloads(&plane, &worker));
        traffic_flows(lab, &cluster);
        kubelets_answer(lab, &cluster);
        the_api_is_set_up(lab, &cluster, &plane);
        commands_show_it(lab, &worker);
        an_unchanged_file_changes_nothing(lab, &cluster);
        in_pod(&cluster, "far", "echo kept >/data/note").ok();
        a_read_only_mount_stays_so(lab, &cluster, &worker);

        lab.skeg("stop full").ok();
        assert_eq!(status(lab, "full")["state"], "stopped");
        lab.skeg("start full").ok();
        await_page(&cluster, "near", "http://far/data/note", "kept");
        eventually("the published port", || lab.sh(&get("http://127.0.0.1:8080")).prints("far"));

        workers_come_and_go(lab, &mut cluster, &worker);
        secrecy::nothing_is_told(lab, "full", &[SECRET, INPUT], &made.stderr);
        secrecy::keys_stay_where_they_belong(lab, "full", &worker);

        assert_holds(&lab.skeg("delete full").exits(2).stderr, &["--yes"]);
        lab.skeg("delete full --yes").ok();
        assert_eq!(footprint(lab), before);
        assert_eq!(lab.sh("cat site/page").ok(), "from-the-host");
    });
}

fn workloads(plane: &str, worker: &str) -> [Value; 5] {
    let mut far = web_pod("far", worker);
    far["spec"]["volumes"] = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "site", "hostPath": {"path": "/srv/site"}},
        {"name": "secret", "secret": {"secretName": "secret"}},
    ]);
    far["spec"]["containers"][0]["volumeMounts"] =
        ["data", "site", "secret"].map(|name| json!({"name": name, "mountPath": format!("/{name}")})).into();
    far["spec"]["containers"][0]["volumeMounts"][1]["readOnly"] = true.into();
    let object = |kind, name, key: &str, value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, key: value});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let service = json!({
        "type": "NodePort",
        "ipFamilyPolicy": "RequireDualStack",
        "selector": {"app": "far"},
        "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}],
    });
    [
        object("Secret", "secret", "stringData", json!({"password": SECRET})),
        object("PersistentVolumeClaim", "data", "spec", claim),
        object("Service", "far", "spec", service),
        web_pod("near", plane),
        far,
    ]
}

fn url(address: &Value, port: u16) -> String {
    format!("http://{}", std::net::SocketAddr::new(text(address).parse().unwrap(), port))
}

fn traffic_flows(lab: &Lab, cluster: &Cluster) {
    await_page(cluster, "near", "http://far", "far");
    let (pod, service) = (json_of(cluster.kubectl("get pod far")), json_of(cluster.kubectl("get service far")));
    for family in 0..2 {
        await_page(cluster, "near", &url(&pod["status"]["podIPs"][family]["ip"], 8080), "far");
        await_page(cluster, "near", &url(&service["spec"]["clusterIPs"][family], 80), "far");
        await_page(cluster, "far", &url(&service["spec"]["clusterIPs"][family], 80), "far");
    }
    for node in items(&status(lab, "full")["nodes"]) {
        assert_eq!(lab.sh(&get(&url(&node["addresses"][0], 30080))).ok(), "far");
    }
    assert_eq!(lab.sh(&get("http://127.0.0.1:8080")).ok(), "far");
}

fn kubelets_answer(lab: &Lab, cluster: &Cluster) {
    assert_eq!(cluster.kubectl("logs far").ok(), "serving");
    assert_eq!(in_pod(cluster, "far", "cat /secret/password").ok(), SECRET);
    let _forward = cluster.kubectl("port-forward pod/far 9090:8080").spawn();
    eventually("the forwarded port", || lab.sh(&get("http://127.0.0.1:9090")).prints("far"));
    assert_holds(&lab.sh("pgrep -a kube-apiserver").ok(), &["--kubelet-certificate-authority"]);
}

fn a_read_only_mount_stays_so(lab: &Lab, cluster: &Cluster, worker: &str) {
    assert_eq!(in_pod(cluster, "far", "cat /site/page").ok(), "from-the-host");
    let refused = lab.skeg(&format!("ssh full {worker} -- touch /srv/site/new")).exits(1);
    assert_holds(&refused.stderr, &["Read-only file system"]);

    let mut writer = web_pod("writer", worker);
    writer["spec"]["restartPolicy"] = "Never".into();
    writer["spec"]["volumes"] = json!([{"name": "site", "hostPath": {"path": "/srv/site"}}]);
    writer["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "site", "mountPath": "/site"}]);
    writer["spec"]["containers"][0]["command"] = json!(["touch", "/site/new"]);
    cluster.kubectl("create -f -").stdin(writer.to_string()).ok();
    cluster.kubectl("wait pod/writer --timeout=120s --for=jsonpath={.status.phase}=Failed").ok();
    println!("{}", cluster.kubectl("get pod writer -o jsonpath={.status.containerStatuses[0].state}").ok());
    assert!(!lab.path("site/new").exists());
}

fn the_api_is_set_up(lab: &Lab, cluster: &Cluster, plane: &str) {
    let aggregation = json_of(cluster.kubectl("get -n kube-system configmap extension-apiserver-authentication"));
    let aggregation = &aggregation["data"];
    assert_eq!(aggregation["requestheader-allowed-names"], r#"["front-proxy-client"]"#);
    assert_ne!(aggregation["requestheader-client-ca-file"], aggregation["client-ca-file"]);
    lab.write("front-proxy.crt", text(&aggregation["requestheader-client-ca-file"]));
    let client = nodes_folder(lab, "full").join(plane).join("root/etc/kubernetes/pki/front-proxy-client.crt");
    Command::new("openssl").words("verify -purpose sslclient -CAfile front-proxy.crt").arg(client).ok();

    let read = "cd /etc/kubernetes/pki/etcd
        etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key \
          --endpoints https://127.0.0.1:2379 get /registry/secrets/default/secret";
    let stored = lab.skeg("ssh full -- sh -ec").arg(read).ok();
    assert!(stored.contains("k8s:enc:") && !stored.contains(SECRET), "{stored}");

    cluster.kubectl("create -f -").stdin(lab.skeg("schema --crd").ok()).ok();
    eventually("a cluster file to be accepted as an object", || {
        cluster.kubectl("create --validate=strict -f -").stdin(lab.skeg("init").quiet().ok()).succeeds()
    });
}

fn commands_show_it(lab: &Lab, worker: &str) {
    assert_eq!(items(&healthy_status(lab, "full")["etcd"]).len(), 1);
    assert_holds(&lab.skeg("status full").ok(), &["`full` is ", "leader", worker]);
    assert_eq!(json_of(lab.skeg("list"))[0]["workers"], 1);
    assert_holds(&lab.skeg("list").ok(), &["full", "local", "1.34.3"]);
    assert_eq!(items(&json_of(lab.skeg("history full"))).len(), 1);
    assert_holds(&lab.skeg("history full").ok(), &["skeg apply", "done"]);
    assert_eq!(json_of(lab.skeg("kubeconfig full"))["current-context"], "skeg-full");
    assert_eq!(lab.skeg("kubectl full get pod far -o name").ok(), "pod/far");
    assert_eq!(lab.skeg("logs full -c etcd -n 3").ok().lines().count(), 3);
    assert_holds(&lab.skeg("logs full -c etcd").arg(worker).exits(2).stderr, &[worker, "etcd"]);
    assert_holds(&lab.skeg("logs full nobody").exits(2).stderr, &["nobody"]);
    assert_eq!(lab.skeg(&format!("ssh full {worker} -- sh -c")).arg("uname -n; exit 7").exits(7).stdout.trim(), worker);
}

fn an_unchanged_file_changes_nothing(lab: &Lab, cluster: &Cluster) {
    let files = "find kubeconfig state/full/state.json state/full/history.jsonl state/machines/*/nodes/*/root/etc \
        -printf '%p %i %C@\n'; pgrep -a 'kube-|kubelet|etcd|^containerd$|coredns'; pgrep -af 'skeg agen[t]'";
    let objects = "get -A configmaps,serviceaccounts,clusterroles,clusterrolebindings,services,deployments,storageclasses \
        -o custom-columns=:metadata.name,:metadata.resourceVersion";
    let look = || (lab.sh(files).quiet().ok(), cluster.kubectl(objects).quiet().ok());
    let before = look();
    assert_holds(&cluster.plan().arg("--exit-code").ok(), &["is as its file says"]);
    assert_eq!(json_of(cluster.plan())["steps"], json!([]));
    assert_eq!(json_of(cluster.apply())["changed"], false);
    assert_eq!(look(), before);
}

fn workers_come_and_go(lab: &Lab, cluster: &mut Cluster, first: &str) {
    cluster.set("workers.0.replicas", 2).apply().ok();
    let added = node_names(lab, "full").pop().unwrap();
    assert_ne!(added, first);

    let retag = "mkdir image; tar -xf $SKEG_LAB/busybox/image.tar -C image
        sed -i s/busybox:1/loaded:2/ image/manifest.json; cd image; tar -cf ../loaded.tar *";
    lab.sh(retag).ok();
    assert_eq!(json_of(lab.skeg("image load full loaded.tar")), json!(["lab.test/loaded:2"]));
    lab.skeg("image load full absent.tar").exits(2);
    assert_holds(&lab.skeg("image load full full.yaml").output().stderr, &["error:"]);
    let mut pod = web_pod("late", &added);
    pod["spec"]["containers"][0]["image"] = "lab.test/loaded:2".into();
    create(cluster, &[pod]);
    await_page(cluster, "late", "http://far", "far");

    cluster.set("workers.0.replicas", 1);
    assert_holds(&lab.skeg("apply -f full.yaml").exits(2).stderr, &[&added, "--yes"]);
    cluster.apply().ok();
    assert!(!cluster.kubectl("get nodes").ok().contains(&added));
    assert!(!nodes_folder(lab, "full").join(&added).exists());

    cluster.set("workers.0.replicas", 0);
    assert_holds(&cluster.apply().exits(1).stderr, &[first, "--delete-local-volumes"]);
    let volumes = nodes_folder(lab, "full").join(first).join("root/var/lib/skeg/volumes");
    assert_eq!(volumes.read_dir().unwrap().count(), 1);
    cluster.kubectl("delete pod/far pvc/data").ok();
    eventually("the volume and its folder to go", || {
        volumes.read_dir().unwrap().count() == 0 && cluster.kubectl("get pv -o name").quiet().ok().is_empty()
    });
}
