//! Add-ons, network plug-ins and the API server's security settings.

use std::time::Instant;

use serde_json::{Value, json};

use crate::lab::{self, BUSYBOX, Cluster, Hosts};

const TOKEN: &str = "marker-7f3a9c";

fn fixture(name: &str) -> String {
    format!("{}/tests/e2e/addons/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The plan's lines about objects.
fn planned(cluster: &Cluster) -> Vec<String> {
    let plan = cluster.plan().ok();
    assert!(!plan.contains(TOKEN), "{plan}");
    plan.lines()
        .skip_while(|line| !line.starts_with("  add-on"))
        .filter_map(|line| line.strip_prefix("    "))
        .map(Into::into)
        .collect()
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": "value"}})
}

#[test]
fn add_ons_are_installed_kept_up_changed_and_pruned() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("test", 1, 0);
        cluster.set("network", json!({"plugin": "flannel", "pods": ["10.50.0.0/16"]})).set("addons", json!([
            {"name": "flannel", "manifests": [fixture("flannel.yaml")], "images": {"flannel.example.com/flannel:1": BUSYBOX}},
            {"name": "settings", "kustomize": fixture("overlay")},
            {
                "name": "shop", "namespace": "shop", "chart": {"path": fixture("chart")},
                "secretValues": {"token": lab.write("token", format!("{TOKEN}\n"))},
            },
        ]));
        assert!(planned(&cluster).contains(&"create Deployment `shop/shop`".into()));
        cluster.apply().ok();
        let get = |cluster: &Cluster, what: &str, path: &str| {
            cluster.kubectl(&format!("get -n shop {what} -o jsonpath={path}")).ok()
        };
        assert!(get(&cluster, "pods", "{.items[0].status.podIP}").starts_with("10.50."));
        assert_eq!(get(&cluster, "deployment/shop", "{.status.availableReplicas}"), "1");
        assert_eq!(get(&cluster, "secret/shop", "{.data.token}"), "bWFya2VyLTdmM2E5Yw==");
        assert_eq!(get(&cluster, "jobs,configmaps,widgets", "{.items[*].metadata.name}"), "kube-root-ca.crt first");
        assert_eq!(lab.skeg("ssh test -- ls /etc/cni/net.d").ok(), "10-flannel.conflist");

        // Random values, `stringData` and respelt quantities are no difference.
        let versions = |cluster: &Cluster| {
            cluster.kubectl("get -A secrets,widgets,pvc -o jsonpath={.items[*].metadata.resourceVersion}").ok()
        };
        let (before, password) = (versions(&cluster), get(&cluster, "secret/shop", "{.data.password}"));
        assert!(cluster.apply().exits(0).stderr.contains("is up to date"));
        assert_eq!(versions(&cluster), before);

        // An edit is undone, and is no upgrade.
        cluster.kubectl(r#"patch configmap our-settings -p {"data":{"colour":"blue"}}"#).ok();
        cluster.kubectl("delete -n shop secret/shop").ok();
        assert_eq!(
            planned(&cluster),
            ["change ConfigMap `default/our-settings`: data.colour", "create Secret `shop/shop`"]
        );
        cluster.apply().ok();

        lab.write("token", "another");
        cluster.set("addons.2.values", json!({"greeting": "hi", "claim": false}));
        let expected = [
            "run Job `shop/migrate`",
            "change Secret `shop/shop`: data.token",
            "change Deployment `shop/shop`: spec.template.spec.containers[0].env[0].value",
            "prune PersistentVolumeClaim `shop/orders`  [destroy]",
        ];
        assert_eq!(planned(&cluster), expected);
        let refusal = lab.skeg("apply -f").arg(cluster.file()).exits(2).stderr;
        assert!(refusal.contains("this deletes PersistentVolumeClaim `shop/orders`"), "{refusal}");
        assert_eq!(get(&cluster, "jobs,pvc", "{.items[*].metadata.name}"), "orders");
        cluster.apply().kill_at("wait until `shop` is ready");
        cluster.apply().ok();
        assert_eq!(get(&cluster, "jobs,pvc", "{.items[*].metadata.name}"), "migrate");
        assert_eq!(get(&cluster, "secret/shop", "{.data.password}"), password);

        // A command that has no file neither needs the add-ons' files nor prunes.
        std::fs::remove_file(lab.path("token")).unwrap();
        lab.skeg("start test").ok();
        assert_eq!(get(&cluster, "widgets", "{.items[*].metadata.name}"), "first");

        // An object that moves to another add-on is not pruned on the way.
        let uid = |cluster: &Cluster| cluster.kubectl("get configmap our-settings -o jsonpath={.metadata.uid}").ok();
        let before = uid(&cluster);
        cluster.set("addons.1.name", "renamed");
        cluster.set(
            "addons.2",
            json!({"name": "note", "manifests": [lab.write("note.json", config_map("note").to_string())]}),
        );
        cluster.apply().ok();
        assert_eq!(uid(&cluster), before);
        assert_eq!(get(&cluster, "deployments,secrets,jobs,crds", "{.items[*].metadata.name}"), "");
        let inventories = cluster.kubectl("get -n kube-system secrets -o jsonpath={.items[*].metadata.name}").ok();
        assert_eq!(inventories, "skeg-addon-flannel skeg-addon-note skeg-addon-renamed");
        cluster.plan().arg("--exit-code").ok();
    });
}

#[test]
fn a_bare_cluster_guards_its_api_and_says_what_is_wrong_with_an_add_on() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("test", 1, 0);
        cluster.set("network", json!({"plugin": "none", "kubeProxy": false})).set(
            "security",
            json!({
                "podSecurity": {"enforce": "baseline"},
                "auditLog": {},
                "oidc": {"issuerURL": "https://127.0.0.1:1", "clientID": "kubernetes"},
            }),
        );
        cluster.apply().ok();
        assert!(!lab.skeg("status test -o json").ok().contains("kube-proxy"));
        assert_eq!(lab.sh("$0 ssh test -- ls /etc/cni/net.d || true").arg(lab::SKEG).ok(), "");
        let log = lab.skeg("ssh test -- cat /var/log/kubernetes/audit.log").quiet().ok();
        assert!(log.contains("/deployments/coredns") && !log.contains("/readyz"));

        let apply = |cluster: &mut Cluster, object: Value, code| {
            cluster.set("addons", json!([{"name": "app", "manifests": [lab.write("app.json", object.to_string())]}]));
            cluster.apply().words("--timeout 10s").exits(code).stderr
        };
        let mut coredns = config_map("coredns");
        coredns["metadata"]["namespace"] = "kube-system".into();
        let mut misspelt = config_map("app");
        misspelt["dta"] = json!({});
        let privileged = json!({"hostPID": true, "containers": [{"name": "app", "image": BUSYBOX}]});
        for (object, code, wanted) in [
            (coredns, 2, "add-on `app` has ConfigMap `kube-system/coredns`, which skeg manages"),
            (misspelt, 1, ".dta: field not declared in schema"),
            (
                json!({"apiVersion": "v1", "kind": "Pods", "metadata": {"name": "app"}}),
                1,
                "the cluster has no kind Pods in v1",
            ),
            (
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": privileged}),
                1,
                "violates PodSecurity",
            ),
        ] {
            let complaint = apply(&mut cluster, object, code);
            assert!(complaint.contains(wanted), "{complaint}");
        }
        apply(&mut cluster, config_map("app"), 0);
        cluster.set("addons", Value::Null).apply().ok();
        assert_eq!(cluster.kubectl("get configmap app --ignore-not-found").ok(), "");

        let refusal = cluster.set("network.plugin", "cilium").apply().exits(2).stderr;
        assert!(refusal.contains("`network.plugin` cannot change in an existing cluster"), "{refusal}");
    });
}

#[test]
fn what_was_fetched_is_rendered_with_its_site_gone() {
    lab::run(Hosts::none(), |lab| {
        // The cache outlives the test, so each run has addresses and content of its own.
        let run = lab.path("").file_name().unwrap().to_string_lossy().to_lowercase();
        let site = format!("http://127.0.0.1:8080/{run}");
        lab.sh(&format!("mkdir -p www/{run} && tar -czf www/{run}/shop.tgz -C \"$0\" chart")).arg(fixture("")).ok();
        let entry = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "urls": ["shop.tgz"]});
        lab.write(
            &format!("www/{run}/index.yaml"),
            json!({"apiVersion": "v1", "entries": {"shop": [entry]}}).to_string(),
        );
        let manifest = config_map(&run).to_string();
        lab.write(&format!("www/{run}/note.json"), &manifest);
        let url = |content: &str| json!([format!("{site}/note.json#sha256={}", skeg_protocol::sha256(content))]);

        let server = lab::Command::new("busybox").words("httpd -f -p 127.0.0.1:8080 -h www").spawn();
        lab::eventually("the web server", || std::net::TcpStream::connect("127.0.0.1:8080").is_ok());
        let mut cluster = lab.local_cluster("test", 1, 0);
        cluster.set(
            "addons",
            json!([
                {"name": "note", "urls": url("something else")},
                {"name": "shop", "chart": {"repository": site, "name": "shop", "version": "1.0.0"}},
            ]),
        );
        let fetch = |cluster: &Cluster| lab.skeg("fetch -f").arg(cluster.file());
        assert!(fetch(&cluster).exits(2).stderr.contains("its checksum is"));
        fetch(cluster.set("addons.0.urls", url(&manifest))).ok();
        server.kill();

        let plan = planned(&cluster);
        assert_eq!(plan[0], format!("create ConfigMap `default/{run}`"));
        assert!(plan.contains(&"create Deployment `default/shop`".into()), "{plan:?}");
    });
}

#[test]
#[ignore = "a measurement"]
fn five_hundred_objects_are_applied_by_skeg_and_by_kubectl() {
    lab::run(Hosts::none(), |lab| {
        let mut cluster = lab.local_cluster("test", 1, 0);
        cluster.apply().ok();
        let role = |name: &str| {
            let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules})
        };
        let objects = |prefix: &str| {
            let four = (0..125).map(|number| format!("{prefix}-{number}")).flat_map(|name| {
                let metadata = json!({"name": name});
                let secret =
                    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "value"}});
                [
                    config_map(&name),
                    secret,
                    role(&name),
                    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
                ]
            });
            lab.write(
                &format!("{prefix}.yaml"),
                four.map(|object| format!("---\n# {prefix}\n{object}\n")).collect::<String>(),
            )
        };
        let seconds = |command: lab::Command| {
            let start = Instant::now();
            command.quiet().ok();
            start.elapsed().as_secs_f64()
        };
        for round in 0..3 {
            let name = format!("skeg{round}");
            let kubectl = seconds(cluster.kubectl("apply --server-side -f").arg(objects(&format!("kubectl{round}"))));
            cluster.set("addons", json!([{"name": name, "namespace": name, "manifests": [objects(&name)]}]));
            let (skeg, unchanged) = (seconds(cluster.apply()), seconds(cluster.apply()));
            println!("kubectl {kubectl:.2} s, skeg {skeg:.2} s ({:.1}x), unchanged {unchanged:.2} s", kubectl / skeg);
            let made = cluster
                .kubectl(&format!("get -n {name} configmaps,secrets,roles,serviceaccounts -o name"))
                .quiet()
                .ok();
            assert_eq!(made.matches(&format!("/{name}-")).count(), 500);
            cluster.set("addons", Value::Null).apply().quiet().ok();
        }
    });
}
