//! EKS, AKS and GKE on a real API server, directly and through Git, and clusters that are only registered.

pub mod cloud;

use serde_json::{Value, json};

use crate::gitops::{Repository, documents, fails};
use crate::lab::{self, Hosts, Lab, Running};
use cloud::Cloud;

const CLUSTERS: &str = include_str!("managed/clusters.yaml");

fn data(lab: &Lab, words: &str) -> Value {
    serde_json::from_str(&lab.skeg(words).words("-o json").ok()).unwrap()
}

/// Writes one of [`CLUSTERS`] to `one.yaml`, with these replacements.
fn choose(lab: &Lab, index: usize, edits: &[(&str, &str)]) {
    let file = CLUSTERS.split("---\n").nth(index).unwrap().to_owned();
    lab.write("one.yaml", edits.iter().fold(file, |file, (from, to)| file.replace(from, to)));
}

#[track_caller]
fn awaits(running: &mut Running, text: &str) {
    assert!(running.until(|line| line.contains(text)), "it ended before it said `{text}`");
}

#[test]
fn a_file_that_no_cloud_would_take_is_refused_offline() {
    lab::run(Hosts::none(), |lab| {
        for (index, from, to, cause) in [
            (0, "\"1.33\"", "1.33.4", "EKS chooses the patch"),
            (0, "version: \"1.33\"", "", "needs a `version`"),
            (
                0,
                "workers:",
                "network: {pods: [10.0.0.0/16]}\n  workers:",
                "spec.network: a cluster on `eks` does not take",
            ),
            (0, "    eks:", "    ssh: {}\n    eks:", "spec.provider.ssh"),
            (0, "region:", "range: 10.0.0.0/28, region:", "cannot be a VPC's range"),
            (0, "region:", "zones: [eu-west-1a, us-east-1a], region:", "is not a zone of"),
            (1, "private: [subnet-1, subnet-2],", "", "subnets in two zones"),
            (2, "name: batch", "name: night-batch", "AKS takes no pool of this name"),
            (2, "diskGiB: 64", "spot: true", "in the first pool"),
            (3, "replicas: 4", "replicas: 3", "a multiple of 2"),
        ] {
            choose(lab, index, &[(from, to)]);
            fails(lab.skeg("validate -f one.yaml"), 2, cause);
        }
        choose(lab, 0, &[("kubeconfig: management.conf,", "")]);
        fails(lab.skeg("apply -f one.yaml"), 2, "no management cluster is named");
    });
}

#[test]
fn managed_clusters_live_their_whole_life_directly_and_through_git() {
    lab::run(Hosts::none(), |lab| life(lab, None));
}

/// skeg applies with strict field validation, and so does `kubectl`.
#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn the_real_definitions_of_crossplane_and_flux_accept_every_object() {
    lab::run(Hosts::none(), |lab| {
        let reference = std::env::var("SKEG_REFERENCE").expect("SKEG_REFERENCE names the reference data");
        let script =
            r#"for file in "$0"/crossplane-*/provider-v2/* "$0"/flux-*/*.yaml; do echo ---; zcat -f "$file"; done"#;
        life(lab, Some(lab.sh(script).arg(reference).ok()));
    });
}

fn life(lab: &Lab, definitions: Option<String>) {
    let management = lab.local_cluster("management", 1, 0);
    management.apply().ok();
    management.kubeconfig();
    lab.write("all.yaml", CLUSTERS);
    fails(lab.skeg("plan -f all.yaml"), 1, "is its provider installed?");
    let objects = documents(&lab.skeg("render -f all.yaml").ok());
    let is_real = definitions.is_some();
    let cloud = Cloud::new(lab, &objects, definitions);
    create(lab, &cloud, objects.len());
    change_and_delete(lab, &cloud);
    let repository = Repository::new(lab);
    through_git(lab, &cloud, &repository);
    if is_real {
        rehearse_the_rest(lab, &repository);
    }
    register(lab);
}

fn create(lab: &Lab, cloud: &Cloud, objects: usize) {
    choose(lab, 0, &[("timeout: 2m", "timeout: 1s")]);
    fails(lab.skeg("apply -f one.yaml"), 1, "gave up waiting for VPC `own.network` after 1 s");
    assert_eq!(data(lab, "status own")["state"], "degraded");
    cloud.serve(lab.skeg("apply -f all.yaml"));
    assert_eq!(cloud.objects().len(), objects);
    lab.skeg("plan --exit-code -f all.yaml").ok();

    let status = data(lab, "status own");
    let ids = |access: &str| ["a", "b"].map(|zone| format!("id-own.{access}-eu-west-1{zone}"));
    assert_eq!(status["subnets"], json!({"private": ids("private"), "public": ids("public")}));
    assert_eq!(
        (&status["state"], &status["version"], &status["workers"]),
        (&json!("healthy"), &json!("1.33"), &json!(2))
    );
    assert!(lab.skeg("status given").ok().contains("private subnets: subnet-1, subnet-2\npublic subnets: subnet-3\n"));
    let listed = data(lab, "list");
    let providers: Vec<_> = listed.as_array().unwrap().iter().map(|it| it["provider"].as_str().unwrap()).collect();
    assert_eq!(providers, ["aks", "eks", "gke", "local", "eks"]);
    lab.kubectl("--context skeg-azure get nodes").ok();
    assert!(lab.skeg("kubeconfig google").ok().contains("gke-gcloud-auth-plugin"));
}

fn change_and_delete(lab: &Lab, cloud: &Cloud) {
    choose(lab, 0, &[("eu-west-1", "eu-west-2")]);
    fails(lab.skeg("apply --yes -f one.yaml"), 2, "`provider.eks.region` cannot change");

    // The conditions are still True from before, and then True while the cloud is at work.
    choose(lab, 0, &[("replicas: 2", "replicas: 5")]);
    let mut applying = lab.skeg("apply -f one.yaml").spawn();
    awaits(&mut applying, "NodeGroup `own.general`: Synced is not reported for the latest change yet");
    cloud.work(false);
    awaits(&mut applying, "its size is 2, not 5 yet");
    cloud.finish(applying);

    choose(lab, 0, &[("1.33", "1.34"), ("general", "newer")]);
    fails(lab.skeg("apply -f one.yaml"), 2, "pass --yes");
    let mut applying = lab.skeg("apply --yes -f one.yaml").spawn();
    awaits(&mut applying, "Cluster `own`: Synced is not reported");
    cloud.work(false);
    awaits(&mut applying, "its version is 1.33, not 1.34 yet");
    applying.kill();
    let has_old_pool = || lab.kubectl("get nodegroups -o name").ok().contains("own.general");
    assert!(has_old_pool(), "a pool stays until the one that follows it is ready");
    cloud.serve(lab.skeg("apply --yes -f one.yaml"));
    assert!(!has_old_pool());

    let hold = |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}}).to_string();
        lab.kubectl("patch nodegroups own.newer --type merge -p").arg(patch).ok()
    };
    hold(json!(["finalizer.managedresource.crossplane.io"]));
    lab.skeg("delete own --yes").kill_at("delete its pools");
    lab.kubectl("get clusters.eks.aws.upbound.io/own vpcs/own.network").ok();
    hold(Value::Null);
    lab.skeg("delete --yes -f all.yaml").ok();
    assert_eq!(cloud.objects(), Vec::<Value>::new());
    assert_eq!(lab.kubectl("config get-contexts -o name").ok(), "skeg-management");
}

fn through_git(lab: &Lab, cloud: &Cloud, repository: &Repository) {
    lab.kubectl("create namespace flux-system").ok();
    let synchronize = |verb: &str| {
        lab.kubectl(verb).words("-f copy/management/given.yaml -f copy/clusters/given/infrastructure").ok();
    };
    choose(lab, 1, &[("name: given", "name: management")]);
    fails(repository.add("-f one.yaml --no-bootstrap"), 2, "second owner");

    choose(lab, 1, &[]);
    let mut adding = repository.add("-f one.yaml --flux-url https://git.test/fleet.git --wait=2m").spawn();
    awaits(&mut adding, "Kustomization `flux-system/cluster-given`: it does not exist");
    repository.pull();
    synchronize("apply --server-side");
    cloud.reconcile("cluster-given");
    awaits(&mut adding, "Cluster `given`: Synced is not reported yet");
    cloud.work(true);
    awaits(&mut adding, "flux-on-given`: Ready is not reported yet");
    cloud.reconcile("flux-on-given");
    cloud.finish(adding);
    assert_eq!(data(lab, "status given")["state"], "healthy");
    lab.kubectl("--context skeg-given get nodes").ok();
    fails(lab.skeg("apply --yes -f one.yaml"), 2, "is kept in Git");
    fails(lab.skeg("delete --yes given"), 1, "is kept in Git");

    choose(lab, 1, &[("replicas: 2", "replicas: 3")]);
    fails(repository.fleet("update -f one.yaml --wait=1s"), 1, "the commit stands");
    let mut updating = repository.fleet("update -f one.yaml --wait=2m").spawn();
    awaits(&mut updating, "it is that of another commit");
    repository.pull();
    synchronize("apply --server-side");
    awaits(&mut updating, "cluster-given`: Ready is not reported for the latest change yet");
    cloud.reconcile("cluster-given");
    cloud.finish(updating);
    assert_eq!(data(lab, "status given")["workers"], 3);

    let mut removing = repository.fleet("remove given --yes --wait=2m --kubeconfig management.conf").spawn();
    awaits(&mut removing, "it still exists");
    synchronize("delete");
    assert_eq!(removing.wait().code, Some(0));
    assert_eq!(data(lab, "list").as_array().unwrap().len(), 1);
}

/// The objects that no other part applies.
fn rehearse_the_rest(lab: &Lab, repository: &Repository) {
    let rehearse = |file: &str| lab.kubectl("create --dry-run=server --validate=strict -f").arg(file);
    choose(lab, 3, &[]);
    repository.fleet("add -f one.yaml --flux-url https://git.test/fleet.git").ok();
    repository.pull();
    rehearse("copy/management/google.yaml").words("-f copy/clusters/google/flux/sync.yaml").ok();
    choose(lab, 2, &[("location:", "resourceGroup: mine, location:")]);
    let objects = lab.skeg("render -f one.yaml").ok();
    rehearse("-").stdin(objects.clone()).ok();
    fails(rehearse("-").stdin(objects.replace("dnsPrefix", "dnsPrefixx")), 1, "unknown field");
}

fn register(lab: &Lab) {
    // Its key is a file beside it, and both are gone afterwards.
    let mut theirs = data(lab, "kubeconfig management");
    lab.sh("mkdir theirs").ok();
    let key = theirs["users"][0]["user"].as_object_mut().unwrap().remove("client-key-data").unwrap();
    lab.sh("base64 -d >theirs/key").stdin(key.as_str().unwrap()).ok();
    theirs["users"][0]["user"]["client-key"] = json!("key");
    lab.write("theirs/config", theirs.to_string());
    fails(lab.skeg("fleet register management --kubeconfig theirs/config"), 2, "already");
    fails(lab.skeg("fleet register old --kubeconfig theirs/config --context absent"), 2, "has no context");
    lab.skeg("fleet register old --kubeconfig theirs/config").ok();
    lab.sh("rm -r theirs").ok();
    let (status, listed) = (data(lab, "status old"), data(lab, "list")[1].take());
    assert_eq!((&status["state"], &status["nodes"][0]["state"]), (&json!("healthy"), &json!("ready")));
    assert_eq!(
        (&listed["provider"], &listed["version"], &listed["controlPlanes"]),
        (&json!("registered"), &json!("1.34.3"), &json!(1))
    );
    lab.write("old.conf", lab.skeg("kubeconfig old").ok());
    lab.kubectl("--kubeconfig old.conf get nodes").ok();
    for words in ["delete old --yes", "up old", "stop old"] {
        fails(lab.skeg(words), 2, "is only registered");
    }
    fails(lab.skeg("fleet unregister management"), 2, "no registered cluster");
    lab.skeg("delete management --yes --timeout 60s").quiet().ok();
    assert_eq!(data(lab, "status old --timeout 1s")["state"], "down");
    lab.skeg("fleet unregister old").ok();
    assert_eq!(data(lab, "list"), json!([]));
}
