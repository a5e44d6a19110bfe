//! Applying, waiting and destroying, on a real API server with small stand-ins for HyperShift's CRDs.

use serde_json::{Value, json};

use super::documents;
use super::inputs::{self, COMMON};
use crate::lab::{self, Command, Hosts, Lab, eventually};

fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let open =
        |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let schema = open(json!({"spec": open(json!({"replicas": {"type": "integer", "maximum": 9}}))}));
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.hypershift.openshift.io")},
        "spec": {"group": "hypershift.openshift.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

pub fn create(lab: &Lab, flags: &str) -> Command {
    lab.skeg(&format!("hypershift create cluster none {COMMON} {flags}"))
}

fn get(lab: &Lab, object: &str) -> Value {
    serde_json::from_str(&lab.kubectl("get -n clusters -o json").arg(object).quiet().ok()).unwrap()
}

fn names(lab: &Lab) -> String {
    let listed = lab.kubectl("get hostedclusters,nodepools,secrets -n clusters -o").arg("jsonpath={..metadata.name}");
    listed.ok()
}

fn patch(lab: &Lab, object: &str, change: Value) {
    let part = if change.get("status").is_some() { "--subresource status" } else { "" };
    lab.kubectl(&format!("patch -n clusters {object} {part} --type merge -p")).arg(change.to_string()).ok();
}

#[track_caller]
pub fn fails(command: Command, code: i32, cause: &str) {
    let output = command.exits(code);
    assert!(output.stderr.contains(cause), "{output:?}");
}

#[test]
fn a_cluster_is_applied_awaited_reached_and_destroyed_beside_another() {
    lab::run(Hosts::none(), |lab| {
        lab.local_cluster("management", 1, 0).apply().ok();
        inputs::write(&lab.path(""));
        fails(create(lab, "--name one"), 1, "is HyperShift installed there?");
        for kind in ["HostedCluster", "NodePool"] {
            lab.kubectl("create -f -").stdin(definition(kind).to_string()).ok();
        }
        eventually("both kinds to be served", || {
            let served = |kind: &str| lab.kubectl("get --raw /apis/hypershift.openshift.io/v1beta1").prints(kind);
            served("HostedCluster") && served("NodePool") && lab.kubectl("get hostedclusters,nodepools").succeeds()
        });
        fails(create(lab, "--name one --context absent"), 2, "has no context `absent`");
        fails(create(lab, "--name one --node-pool-replicas 10"), 2, "cannot apply NodePool `clusters/one`");
        assert_eq!(names(lab), "", "a refusal leaves nothing behind");

        waits_for_the_present_spec(lab);
        let late =
            format!("--timeout 300ms hypershift create cluster kubevirt {COMMON} --name late --namespace apart --wait");
        fails(lab.skeg(&late), 1, "gave up");
        spares_what_exists(lab);
        hands_out_credentials(lab);
        destroys_only_its_own(lab);
        super::compatibility::checks_the_operator_and_the_architecture(lab);
        forces_only_its_own(lab);
    });
}

fn waits_for_the_present_spec(lab: &Lab) {
    let mut run = create(lab, "--name one --additional-trust-bundle ca.pem --wait --timeout 2m").spawn();
    let mut says = |text: &str| assert!(run.until(|line| line.contains(text)), "it ended before `{text}`");
    says("`clusters/one`: its release has not rolled out");
    let condition = |kind: &str, status: &str, generation: u32| json!([{"type": kind, "status": status, "message": "no room", "observedGeneration": generation}]);
    patch(lab, "hostedcluster/one", json!({"status": {"conditions": condition("EtcdAvailable", "False", 1)}}));
    says("HostedCluster `clusters/one`: EtcdAvailable is False: no room");
    patch(lab, "nodepool/one", json!({"status": {"conditions": condition("AllMachinesReady", "False", 1)}}));
    says("NodePool `clusters/one`: AllMachinesReady is False: no room");
    patch(lab, "hostedcluster/one", json!({"spec": {"channel": "fast"}}));
    let version = json!({"history": [{"completionTime": "2030-01-01T00:00:00Z"}]});
    let status =
        |generation| json!({"status": {"version": version, "conditions": condition("Available", "True", generation)}});
    patch(lab, "hostedcluster/one", status(1));
    says("Available is not reported for the latest change yet");
    patch(lab, "hostedcluster/one", status(2));
    assert_eq!(run.wait().code, Some(0));

    let (cluster, secret) = (get(lab, "hostedcluster/one"), get(lab, "secret/one-pull-secret"));
    let address = lab.kubectl("get nodes -o").arg("jsonpath={..addresses[?(@.type=='InternalIP')].address}").ok();
    assert_eq!(cluster["spec"]["services"][0]["servicePublishingStrategy"]["nodePort"]["address"], address);
    assert_eq!(
        secret["metadata"]["labels"]["hypershift.openshift.io/auto-created-for-infra"],
        cluster["spec"]["infraID"]
    );
}

fn spares_what_exists(lab: &Lab) {
    let key = |name: &str| get(lab, &format!("secret/{name}-etcd-encryption-key"))["data"].clone();
    let before = key("one");
    fails(create(lab, "--name one"), 2, "HostedCluster `clusters/one` already exists");
    assert_eq!(key("one"), before);
    fails(create(lab, "--name two --additional-trust-bundle id.pub"), 2, "other authorities of `one`");

    // As after a run that was killed before the HostedCluster, and then one killed just after it.
    lab.kubectl("create secret generic two-etcd-encryption-key -n clusters --from-literal key=first").ok();
    create(lab, "--name two --node-pool-replicas -1").ok();
    patch(lab, "hostedcluster/two", json!({"metadata": {"annotations": {"skeg.dev/awaits-node-pools": "true"}}}));
    create(lab, "--name two").ok();
    assert_eq!((&key("two")["key"], &get(lab, "nodepool/two")["spec"]["replicas"]), (&json!("Zmlyc3Q="), &json!(2)));
    fails(create(lab, "--name two"), 2, "already exists");

    let entries = "--from-literal pullSecret=a --from-literal ssh-publickey=b --from-literal ssh-privatekey=c";
    lab.kubectl("create secret generic own -n clusters").words(entries).ok();
    let aws = "aws --name three --infra-json aws-infra.json --iam-json aws-iam.json --render --render-sensitive";
    let objects = documents(&lab.skeg("hypershift create cluster").words(aws).words("--secret-creds own").ok());
    assert_eq!(objects[2]["data"], json!({"id_rsa.pub": "Yg==", "id_rsa": "Yw=="}));
}

fn hands_out_credentials(lab: &Lab) {
    let command = |flags: &str| lab.skeg("hypershift create kubeconfig").words(flags);
    fails(command("--name one"), 1, "has no kubeconfig yet");
    // The management cluster's own, so that it can be tried.
    let issued = lab.skeg("kubeconfig management").quiet().ok();
    lab.write("issued.conf", &issued);
    lab.kubectl("create secret generic admin -n clusters --from-file kubeconfig=issued.conf").ok();
    patch(lab, "hostedcluster/one", json!({"status": {"kubeconfig": {"name": "admin"}}}));
    assert_eq!(command("--name one").ok(), issued);
    let all = command("").exits(0);
    assert!(all.stderr.contains("leaving out `two`"), "{}", all.stderr);
    lab.write("all.conf", all.stdout);
    lab.kubectl("--kubeconfig all.conf --context clusters-one get namespace clusters").ok();

    patch(lab, "hostedcluster/one", json!({"spec": {"platform": {"aws": {"endpointAccess": "Private"}}}}));
    lab.kubectl("create namespace clusters-one").ok();
    lab.kubectl("create service clusterip kube-apiserver -n clusters-one --tcp 7443").ok();
    let forwarded = documents(&command("--name one --port-forward").ok());
    assert_eq!(forwarded[0]["clusters"][0]["cluster"]["server"], "https://localhost:7443");
}

fn destroys_only_its_own(lab: &Lab) {
    let destroy = |flags: &str| lab.skeg("hypershift destroy cluster").words(flags);
    fails(destroy("none --name one"), 2, "pass --yes");
    fails(destroy("aws --name one --yes"), 2, "is on the platform none");
    fails(destroy("--name absent --yes"), 2, "there is no HostedCluster");
    patch(lab, "hostedcluster/one", json!({"metadata": {"finalizers": ["example.com/operator"]}}));
    let mut run = destroy("none --name one --yes").spawn();
    assert!(run.until(|line| line.contains("held by its finalizers")));
    run.kill();
    fails(
        destroy("--name one --yes --cluster-grace-period 50ms"),
        1,
        "gave up waiting for HostedCluster `clusters/one`",
    );
    let annotations = &get(lab, "hostedcluster/one")["metadata"]["annotations"];
    assert_eq!(annotations["hypershift.openshift.io/cleanup-cloud-resources"], "true");
    assert!(names(lab).contains("one-pull-secret"), "the operator still needs the Secrets");
    patch(lab, "hostedcluster/one", json!({"metadata": {"finalizers": null}}));
    destroy("--name one --yes").ok();
    assert_eq!(names(lab), "two two admin own two-etcd-encryption-key two-pull-secret");
    destroy("--name two --yes").ok();
    assert_eq!(names(lab), "admin own");
}

fn forces_only_its_own(lab: &Lab) {
    let held = json!({"metadata": {"finalizers": ["example.com/operator"]}});
    for name in ["stuck", "other"] {
        create(lab, &format!("--name {name}")).ok();
        ["hostedcluster", "nodepool"].into_iter().for_each(|kind| patch(lab, &format!("{kind}/{name}"), held.clone()));
    }
    lab.kubectl("create namespace clusters-stuck").ok();
    lab.kubectl("label namespace clusters-stuck hypershift.openshift.io/hosted-control-plane=true").ok();
    lab.kubectl("create deployment api -n clusters-stuck --replicas 0 --image none").ok();
    lab.kubectl("patch deployment api -n clusters-stuck --type merge -p").arg(held.to_string()).ok();
    let force =
        |name: &str| lab.skeg("hypershift destroy cluster --yes --force --cluster-grace-period 50ms --name").arg(name);
    fails(force("stuck").words("--cluster-grace-period 0"), 2, "0 has no end");
    let told = force("stuck").exits(0).stderr;
    assert!(told.contains("from Deployment `clusters-stuck/api`") && told.contains("deleted Namespace"), "{told}");
    assert!(!lab.kubectl("get namespace clusters-stuck").succeeds() && !names(lab).contains("stuck"));
    assert_eq!(get(lab, "nodepool/other")["metadata"]["finalizers"], held["metadata"]["finalizers"]);

    // This namespace only has the name of a control plane's.
    lab.kubectl("create namespace clusters-other").ok();
    force("other").ok();
    assert_eq!(lab.kubectl("get namespace clusters-other -o jsonpath={.status.phase}").ok(), "Active");
}
