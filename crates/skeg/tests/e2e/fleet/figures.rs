//! What the controller costs with many managed clusters. `CLUSTERS` changes how many.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skeg_kube::Api;

use super::{Fleet, reconciles};
use crate::lab::{self, Hosts, eventually};
use crate::managed::cloud::Cloud;

fn spec(replicas: u32) -> Value {
    let crossplane = json!({"kubeconfigSecretRef": {"name": "crossplane", "key": "management.conf"}});
    let aks = json!({"location": "westeurope", "resourceGroup": "shared", "crossplane": crossplane});
    json!({"version": "1.34", "provider": {"aks": aks}, "workers": [{"name": "system", "replicas": replicas}]})
}

#[test]
#[ignore = "it prints measurements"]
fn memory_writes_and_delays_with_a_thousand_managed_clusters() {
    lab::run(Hosts::none(), |lab| {
        let count: usize = std::env::var("CLUSTERS").map_or(1000, |count| count.parse().unwrap());
        let fleet = Fleet::on(lab, &lab.local_cluster("management", 1, 0));
        let kind = json!({"apiVersion": "containerservice.azure.upbound.io/v1beta2", "kind": "KubernetesCluster"});
        let cloud = Cloud::new(lab, &[kind], None);
        fleet.kubectl("create secret generic crossplane --from-file=management.conf").ok();
        // Each managed cluster is then looked at once a minute, which is ten times as often as by default.
        let controller = fleet.start_controller(|command| command.words("--interval 6s --metrics-address 127.0.0.1"));
        let names: Vec<_> = (0..count).map(|number| format!("cluster-{number}")).collect();
        fleet.declare(&Vec::from_iter(names.iter().map(|name| (name.as_str(), spec(1)))));
        let metrics = || lab.sh("busybox wget -qO- 127.0.0.1:8080/metrics").quiet().ok();
        for share in 1..=10 {
            eventually("more clusters to be ready", || {
                cloud.work(true);
                metrics().matches("state=\"Ready\"").count() >= count * share / 10
            });
        }

        let has_event = "get events --field-selector reason=Ready -o name";
        eventually("the last event", || fleet.kubectl(has_event).quiet().ok().lines().count() >= count);
        let (versions, before) = (fleet.versions(), reconciles(&metrics()));
        for share in 1..=10 {
            eventually("more looks", || reconciles(&metrics()) >= before + count * share / 10);
        }
        assert_eq!(fleet.versions(), versions);
        println!("{count} looks changed no resource, event, Secret or cluster's Lease");

        skeg_pki::install_tls_provider();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let api = Api::connect(Some(&fleet.kubeconfig), None).await.unwrap();
            let objects = "/apis/containerservice.azure.upbound.io/v1beta2/kubernetesclusters";
            let is_scaled = |object: &Value| {
                (object["spec"]["forProvider"]["defaultNodePool"]["nodeCount"] == 2)
                    .then_some(())
                    .ok_or_else(String::new)
            };
            for name in names.iter().step_by(count.div_ceil(5)) {
                let (path, started) =
                    (format!("/apis/skeg.dev/v1alpha1/namespaces/team/clusters/{name}"), Instant::now());
                api.merge(&path, &json!({"spec": spec(2)})).await.unwrap();
                api.wait(objects, name, Duration::from_secs(120), is_scaled).await.unwrap();
                println!("an edit reached Crossplane's object in {:.2?}", started.elapsed());
            }
        });
        let started = Instant::now();
        assert_eq!(fleet.skeg("list --fleet").ok().lines().count(), count + 1);
        println!("list took {:.2?}", started.elapsed());
        let status = std::fs::read_to_string(format!("/proc/{}/status", controller.id())).unwrap();
        println!(
            "the controller's peak memory: {}",
            status.lines().find_map(|it| it.strip_prefix("VmHWM:")).unwrap().trim()
        );
    });
}
