//! The life of a management cluster's providers.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skeg_capi::{Config, Delete, Log, Management, ProviderType};

use super::{Server, assert_says, declared, documents, releases, title};
use crate::lab::{self, Hosts, Lab};

const INVENTORY: &str = "/apis/clusterctl.cluster.x-k8s.io/v1alpha3/providers";

/// What these providers install, by `generate provider`, with their entries in the inventory.
pub fn expected(lab: &Lab, providers: &[&str]) -> BTreeSet<String> {
    let mut titles = BTreeSet::new();
    for words in providers {
        let objects = documents(&super::capi(lab, "generate provider").words(words).quiet().ok());
        let metadata = &objects[0]["metadata"];
        let [namespace, label] =
            [&metadata["name"], &metadata["labels"]["cluster.x-k8s.io/provider"]].map(|it| it.as_str().unwrap());
        titles.extend(objects.iter().map(title).chain([format!("Provider {namespace}/{label}")]));
    }
    titles
}

/// All that is installed, but for cert-manager.
pub fn of_providers(lab: &Lab, server: &Server) -> BTreeSet<String> {
    server.installed(lab).into_iter().filter(|title| !title.contains("cert-manager")).collect()
}

#[test]
fn providers_are_installed_used_upgraded_and_deleted() {
    lab::run(Hosts::none(), |lab| {
        releases::publish_all(lab);
        let [server] = &Server::start(lab, ["manager"]);
        let capi = |words: &str| server.capi(lab, words);

        assert_eq!(capi("init list-images -i toy").ok(), lab::BUSYBOX);
        assert_says(&capi("init -i toy").exits(2).stderr, &["`infrastructure-toy` v0.3.0 has the contract v1"]);
        assert_says(&capi("init --core -").exits(2).stderr, &["core provider"]);
        assert_eq!(server.get(INVENTORY), None);

        // The defaults are still added after a kill that came when the core provider was in place.
        let init = "init --core cluster-api:v1.11.0 -b kubeadm:v1.11.0 -i toy:v0.1.0 --wait-providers";
        capi(init).kill_at("install control-plane-kubeadm");
        assert!(!capi(init).arg("-v").exits(0).stderr.contains("from-the-file"));
        let first = ["--core cluster-api:v1.11.0", "-b kubeadm:v1.11.0", "-c kubeadm:v1.12.0", "-i toy:v0.1.0"];
        assert_eq!(of_providers(lab, server), expected(lab, &first));
        let entry = server.labelled(INVENTORY).into_iter().find(|entry| entry["providerName"] == "toy").unwrap();
        assert_eq!([&entry["type"], &entry["version"]], ["InfrastructureProvider", "v0.1.0"]);
        assert_eq!(entry["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/core"], "inventory");
        let managers = || server.labelled("/apis/apps/v1/deployments");
        assert!(managers().iter().all(|manager| manager["status"]["availableReplicas"] == 1));
        assert_says(&capi("init -i toy:v0.1.0").exits(0).stderr, &["installed already"]);
        assert_says(&capi("init -i toy:v0.2.0").exits(2).stderr, &["upgrade apply"]);

        let cluster = declared::create(lab, server);

        releases::publish_cert_manager(lab, "v1.1.0");
        let plans: Value = serde_json::from_str(&capi("upgrade plan -o json").ok()).unwrap();
        let next = plans["plans"][0]["providers"].as_array().unwrap().iter().map(|step| step["next"].clone());
        assert_eq!(Value::from_iter(next), json!(["v1.12.0", "v1.12.0", null, "v0.2.0"]));
        assert_says(&capi("upgrade plan").ok(), &["cert-manager will be upgraded to v1.1.0", "--contract v1beta2"]);
        let generations =
            || Vec::from_iter(managers().iter().map(|it| json!([it["metadata"]["uid"], it["metadata"]["generation"]])));
        let before = generations();
        for (words, complaint) in [
            ("", "not both"),
            ("--contract v1beta2 --core cluster-api:v1.12.0", "not both"),
            ("--contract v2", "there is v1beta2"),
            ("--core cluster-api", "needs the version"),
            ("--core cluster-api:v1.15.0-rc.1", "at most to 1.14"),
            ("--core cluster-api:v1.10.0", "`bootstrap-kubeadm` v1.11.0 has the contract v1beta2"),
            ("--ipam pool:v1.0.0", "not installed"),
        ] {
            assert_says(&capi("upgrade apply").words(words).exits(2).stderr, &[complaint]);
        }
        assert_eq!(generations(), before);
        capi("upgrade apply --contract v1beta2").kill_at("upgrade bootstrap-kubeadm");
        capi("upgrade apply --contract v1beta2").ok();
        let second =
            expected(lab, &["--core cluster-api:v1.12.0", "-b kubeadm:v1.12.0", "-c kubeadm:v1.12.0", "-i toy:v0.2.0"]);
        assert_eq!(of_providers(lab, server), second);
        assert!(managers().iter().all(|manager| manager["spec"]["replicas"] == 1));
        let releases = server.labelled("/api/v1/namespaces/cert-manager/configmaps");
        assert_eq!(Vec::from_iter(releases.iter().map(|map| &map["metadata"]["name"])), ["v1.1.0"]);

        assert_says(&capi("delete --all --include-crd").exits(1).stderr, &["Cluster `team/shop` still exists"]);
        assert_says(&capi("delete -i toy:v0.1.0").exits(2).stderr, &["installed at v0.2.0"]);
        assert_eq!(of_providers(lab, server), second);
        declared::change_and_delete(lab, server, cluster);

        // The library does the same, with a log of its own for each operation.
        let management = Management::from(server.api.clone());
        server.runtime.block_on(async {
            let config = Config::load(lab.path("cluster-api/clusterctl.yaml").to_str()).await.unwrap();
            let providers = vec![ProviderType::Ipam.named("pool").unwrap()];
            let init = skeg_capi::Init { providers, target_namespace: Some("toy-system".into()), ..Default::default() };
            init.run(&config, &management, &Log::to_file("logs/init.log").unwrap()).await.unwrap();
            let delete = Delete { providers: init.providers, include_namespace: true, ..Delete::default() };
            let refusal = delete.run(&management, &Log::default()).await.unwrap_err();
            assert_says(&refusal.to_string(), &["toy-system holds the provider `infrastructure-toy`"]);
        });
        assert_says(
            &std::fs::read_to_string("logs/init.log").unwrap(),
            &["install Deployment `toy-system/pool-manager`"],
        );

        capi("delete -b kubeadm --include-crd").ok();
        capi("delete --all").ok();
        let is_kept = |title: &&String| {
            title.starts_with("Namespace") || (title.starts_with("Custom") && !title.contains("bootstrap"))
        };
        assert_eq!(of_providers(lab, server), second.iter().filter(is_kept).cloned().collect());
    });
}
