//! Moves between two real API servers.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::fleet::{Fleet, assert_same};
use super::{Server, assert_says, capi, releases};
use crate::lab::{self, Command, Hosts, Lab, eventually};

const BLOCK: &str = "clusterctl.cluster.x-k8s.io/block-move";
const TOY_MACHINES: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/toymachines.infrastructure.cluster.x-k8s.io";

/// Providers without pods, which would only take time.
pub fn init(lab: &Lab, server: &Server, words: &str) {
    server.capi(lab, "init").words(words).env("MANAGERS", "0").quiet().ok();
}

pub fn moving(lab: &Lab, from: Fleet, to: Fleet) -> Command {
    from.server.capi(lab, "move").arg("-n").arg(from.namespace).arg("--to-kubeconfig").arg(&to.server.conf)
}

fn names(fleet: Fleet) -> Vec<String> {
    fleet.picture().into_keys().collect()
}

/// Kills a move at each line that it prints, finishes it, and turns round.
fn kill_at_every_line<'a>(lab: &Lab, mut from: Fleet<'a>, mut to: Fleet<'a>, flags: &str) {
    let (whole, rest) = (from.picture(), to.picture());
    for line in 1.. {
        let was_killed = moving(lab, from, to).words(flags).quiet().kill_at_line(line);
        let mut again = moving(lab, from, to).quiet().output();
        // A write of the killed run can still have been on its way.
        if again.stderr.contains("has taken over") {
            again = moving(lab, from, to).quiet().output();
        }
        // The kill can come too late, and then there is nothing left to move.
        assert!(
            again.code == Some(0) || again.stderr.contains("has no Cluster"),
            "after line {line}: {}",
            again.stderr
        );
        assert_same(&to.picture(), &whole);
        assert_same(&from.picture(), &rest);
        (from, to) = (to, from);
        if !was_killed {
            return assert!(line > 10, "there were only {line} lines");
        }
    }
}

#[test]
fn a_move_loses_nothing_whatever_stops_it() {
    lab::run(Hosts::none(), |lab| {
        releases::publish_all(lab);
        let [one, two] = &Server::start(lab, ["one", "two"]);
        let [source, target] = [one, two].map(|server| Fleet { server, namespace: "team" });
        init(lab, one, "-i toy:v0.2.0");
        init(lab, two, "-i toy:v0.1.0");
        source.make_namespace();
        source.add_clusters(&["shop".into()], 2);
        source.add("Secret", "login", None, json!({"stringData": {"password": "hunter2"}}));
        source.add("ConfigMap", "unrelated", None, json!({}));
        describe(lab, one);
        refusals(lab, source, target);
        failures(lab, source, target);
        through_a_folder(lab, target, source);
        with_classes_and_accounts(
            lab,
            Fleet { namespace: "classy", ..source },
            Fleet { namespace: "classy", ..target },
        );

        let [source, target] = [one, two].map(|server| Fleet { server, namespace: "killed" });
        source.make_namespace();
        source.add_clusters(&["shop".into()], 0);
        kill_at_every_line(lab, source, target, "");
    });
}

#[test]
#[ignore = "kills a move at each of its objects, which takes minutes"]
fn a_move_killed_at_any_object_ends_the_same() {
    lab::run(Hosts::none(), |lab| {
        releases::publish_all(lab);
        let servers = Server::start(lab, ["one", "two"]);
        servers.iter().for_each(|server| init(lab, server, "-i toy:v0.2.0"));
        let [source, target] = servers.each_ref().map(|server| Fleet { server, namespace: "team" });
        source.make_namespace();
        source.add_clusters(&["shop".into(), "blog".into()], 1);
        kill_at_every_line(lab, source, target, "-v --parallelism 1");
    });
}

fn describe(lab: &Lab, server: &Server) {
    let tree = |flags: &str| {
        let text = server.capi(lab, "describe cluster shop -n team").words(flags).ok();
        let names =
            text.lines().skip(1).map(|line| line.chars().take(text.find("REPLICAS").unwrap()).collect::<String>());
        names.map(|name| name.trim_end().to_owned() + "\n").collect::<String>()
    };
    insta::assert_snapshot!(tree(""), @r"
    Cluster/shop
    ├─ClusterInfrastructure - ToyCluster/shop
    ├─ControlPlane - KubeadmControlPlane/shop
    │ └─Machine/shop-0
    └─Workers
      └─MachineDeployment/shop
        └─2 Machines
    ");
    let all = tree("--grouping=false --show-machinesets --show-templates --echo");
    assert_says(
        &all,
        &["└─MachineSet/shop", "Machine/shop-2", "MachineInfrastructure - ToyMachine/shop-1", "- ToyTemplate/shop"],
    );
    let conditions = server.capi(lab, "describe cluster shop -n team --show-conditions Cluster/shop").ok();
    assert_says(&conditions, &["Available: True", "ControlPlaneInitialized: True", "See shop-1, shop-2"]);
    assert_says(&server.capi(lab, "describe cluster shop").exits(2).stderr, &["no Cluster `default/shop`"]);
}

/// Each is found before anything is paused.
fn refusals(lab: &Lab, source: Fleet, target: Fleet) {
    let (one, two) = (source.server, target.server);
    let refused = |code, words: &[&str]| {
        let before = one.get(&source.path("Cluster", "shop"));
        assert_says(&moving(lab, source, target).exits(code).stderr, words);
        assert_eq!(one.get(&source.path("Cluster", "shop")), before);
    };
    assert_says(
        &moving(lab, Fleet { namespace: "default", ..source }, target).exits(1).stderr,
        &["nothing was moved", "some in team"],
    );
    assert_says(&moving(lab, source, source).exits(2).stderr, &["the same cluster"]);
    refused(1, &["`infrastructure-toy` is at v0.1.0"]);
    two.capi(lab, "upgrade apply -i toy:v0.2.0").env("MANAGERS", "0").quiet().ok();

    one.merge(&source.path("Cluster", "shop"), json!({"spec": {"paused": true}}));
    one.merge(&source.path("Machine", "shop-1/status"), json!({"status": {"nodeRef": null}}));
    refused(1, &["Cluster `team/shop` is paused", "Machine `team/shop-1` has no node yet"]);
    one.merge(&source.path("Cluster", "shop"), json!({"spec": {"paused": null}}));
    let preview = one.capi(lab, "move -n team --dry-run").ok();
    assert_says(
        &preview,
        &["moved Machine `team/shop-1`", "copied Secret `team/login`", "dry run: 1 cluster; objects: 21 moved"],
    );
    one.merge(&source.path("Machine", "shop-1/status"), json!({"status": {"nodeRef": {"name": "shop-1"}}}));

    target.make_namespace();
    target.add("Cluster", "shop", None, json!({"spec": {}}));
    refused(1, &["other clusters of these names", "team/shop"]);
    two.delete(&target.path("Cluster", "shop"));

    let open = two.get(TOY_MACHINES).unwrap()["spec"]["versions"].take();
    let mut closed = open.clone();
    closed[0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": {"type": "object"}});
    let probe = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "ToyMachine", "metadata": {"name": "probe"}, "spec": {"size": 1}});
    let set_schema = |versions: Value, takes_size: bool| {
        two.merge(TOY_MACHINES, json!({"spec": {"versions": versions}}));
        let probing = || two.kubectl(lab, "create --dry-run=server -f -").stdin(probe.to_string());
        eventually("the schema to take effect", || probing().succeeds() == takes_size);
    };
    set_schema(closed, false);
    refused(1, &["the target would refuse", "spec.size"]);
    set_schema(open, true);
}

fn failures(lab: &Lab, source: Fleet, target: Fleet) {
    let (one, two) = (source.server, target.server);
    let block = |value: Value| {
        one.merge(&source.path("ToyCluster", "shop"), json!({"metadata": {"annotations": {BLOCK: value}}}))
    };

    // The target takes no Secret of that name, which shows only in the last wave.
    target.add("Secret", "shop-2", None, json!({"immutable": true, "stringData": {"value": "another"}}));
    let before = source.picture();
    let failure = moving(lab, source, target).arg("-v").exits(1).stderr;
    assert_says(&failure, &["cannot make Secret `team/shop-2`", "the clusters run in the source again"]);
    assert!(!failure.contains("hunter2") && !failure.contains("aHVudGVyM"));
    assert_same(&source.picture(), &before);
    assert_eq!(two.get(&target.path("Cluster", "shop")).unwrap()["spec"]["paused"], true);

    // The cluster then loses a machine. Its copy in the target must not come to life.
    for kind in ["Secret", "KubeadmConfig", "ToyMachine", "Machine"] {
        one.merge(&source.path(kind, "shop-1"), json!({"metadata": {"finalizers": null}}));
        one.delete(&source.path(kind, "shop-1"));
    }
    two.delete(&target.path("Secret", "shop-2"));
    target.add("Secret", "shop-2", None, json!({"stringData": {"value": "another"}}));

    // A controller holds the move up, and makes one more object before it lets go.
    block("".into());
    let mut running = moving(lab, source, target).words("-o json").spawn();
    assert!(running.until(|line| line.contains("block the move")));
    let cluster = one.get(&source.path("Cluster", "shop")).unwrap();
    assert_eq!(cluster["spec"]["paused"], true);
    source.add("ConfigMap", "late", Some(&cluster), json!({}));
    let mut wanted = source.picture();
    block(Value::Null);
    let output = running.wait();
    assert_eq!(output.code, Some(0));

    let mut found = target.picture();
    wanted.remove("ConfigMap team/unrelated");
    wanted.insert("Cluster team/shop".into(), before["Cluster team/shop"].clone());
    assert_eq!(
        found.remove("ToyCluster team/shop").unwrap()["status"],
        wanted.remove("ToyCluster team/shop").unwrap()["status"]
    );
    assert_same(&found, &wanted);
    assert_eq!(names(source), ["ConfigMap team/unrelated", "Secret team/login"]);
    let account: Value = serde_json::from_str(&output.stdout).unwrap();
    let entries = account["objects"].as_array().unwrap().iter();
    let fates: BTreeMap<_, _> =
        entries.map(|it| (it["name"].as_str().unwrap(), format!("{} {}", it["fate"], it["reason"]))).collect();
    assert_eq!(fates["late"], r#""moved" null"#);
    assert_eq!(fates["login"], r#""copied" "ToyCluster `team/shop` refers to it""#);
    assert_eq!(fates["unrelated"], r#""left" "nothing that moves owns it or refers to it""#);
}

fn through_a_folder(lab: &Lab, source: Fleet, target: Fleet) {
    let save = || source.server.capi(lab, "move -n team --to-directory saved");
    let restore = || capi(lab, "move --from-directory saved --to-kubeconfig").arg(&target.server.conf);
    let before = source.picture();
    assert_says(&save().exits(2).stderr, &["cannot read the folder saved"]);
    std::fs::create_dir("saved").unwrap();
    assert_says(&restore().exits(2).stderr, &["holds no Cluster"]);
    save().kill_at("write to");
    save().ok();
    assert_same(&source.picture(), &before);
    let file = "saved/Machine_team_shop-0.yaml";
    assert_eq!(std::fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap()["kind"], "Machine");

    target.server.merge(&target.path("Secret", "login"), json!({"stringData": {"password": "newer"}}));
    let mut wanted = before;
    wanted.extend(target.picture());
    restore().kill_at("copy wave 3");
    assert_says(&restore().ok(), &["the target keeps its own Secret `team/login`, which differs in data.password"]);
    assert_same(&target.picture(), &wanted);
}

/// What others use as well is copied, and is paused nowhere afterwards.
fn with_classes_and_accounts(lab: &Lab, source: Fleet, target: Fleet) {
    let (one, two) = (source.server, target.server);
    let library = Fleet { namespace: "library", ..source };
    [source, library].iter().for_each(Fleet::make_namespace);
    let template =
        json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "ToyTemplate", "name": "base"});
    for (fleet, name) in [(library, "far"), (source, "lent"), (source, "own")] {
        fleet.add("ClusterClass", name, None, json!({"spec": {"infrastructure": {"templateRef": template}}}));
    }
    library.add("ToyTemplate", "base", None, json!({}));
    let status = json!({"initialization": {"infrastructureProvisioned": true}, "conditions": [{"type": "ControlPlaneInitialized", "status": "True"}]});
    for (fleet, class, namespace) in [(source, "far", "library"), (library, "lent", "classy")] {
        let spec = json!({"topology": {"classRef": {"name": class, "namespace": namespace}}});
        fleet.add("Cluster", "app", None, json!({"spec": spec, "status": status}));
    }
    let account = one.create(&json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "ToyAccount", "metadata": {"name": "main"}}));
    Fleet { namespace: "toy-system", ..source }.add("Secret", "main", Some(&account), json!({}));
    let alone =
        source.add("Secret", "alone", None, json!({"metadata": {"labels": {"clusterctl.cluster.x-k8s.io/move": ""}}}));
    source.add("ConfigMap", "child", Some(&alone), json!({}));
    one.merge(&source.path("ConfigMap", "child"), json!({"metadata": {"labels": null}}));

    let (before, said) = (library.picture(), moving(lab, source, target).ok());
    assert_says(
        &said,
        &["ClusterClass `classy/lent` is used in another namespace", "ToyAccount `main` is cluster-wide"],
    );
    assert_eq!(names(source), ["ClusterClass classy/lent", "ConfigMap classy/child"]);
    assert_eq!(
        names(target),
        ["Cluster classy/app", "ClusterClass classy/lent", "ClusterClass classy/own", "Secret classy/alone"]
    );
    assert_same(&library.picture(), &before);
    let copied = Fleet { server: two, ..library };
    assert_eq!(names(copied), ["ClusterClass library/far", "ToyTemplate library/base"]);
    assert!(!json!([source, target, copied].map(|fleet| fleet.picture())).to_string().contains("paused"));
    let owner = two.get("/apis/infrastructure.cluster.x-k8s.io/v1beta2/toyaccounts/main").unwrap();
    let secret = two.get("/api/v1/namespaces/toy-system/secrets/main").unwrap();
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
}
