//! Against HyperShift's own renderings and CRDs, in `hypershift` below the folder that `SKEG_REFERENCE` names.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::inputs::{self, CLUSTERS, COMMON};
use super::masked;
use super::rendering::Folder;
use crate::bundles::registry;
use crate::lab::{self, Hosts};

fn reference() -> PathBuf {
    Path::new(&std::env::var("SKEG_REFERENCE").expect("SKEG_REFERENCE names the reference data")).join("hypershift")
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn every_rendering_of_hypershift_s_own_is_matched() {
    let read = |name: &str| fs::read_to_string(reference().join("render").join(name)).unwrap();
    let (folder, index) = (Folder::new(), serde_json::from_str::<Value>(&read("cases.json")).unwrap());
    for (name, content) in index["files"].as_object().unwrap() {
        let path = folder.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.as_str().map_or_else(|| content.to_string(), Into::into)).unwrap();
    }
    let cases = index["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let command = folder.create(case["platform"].as_str().unwrap()).arg("--render");
        let command = case["args"].as_array().unwrap().iter().fold(command, |it, word| it.arg(word.as_str().unwrap()));
        let name = case["expected"].as_str().unwrap();
        assert_eq!(masked(&command.quiet().ok()), masked(&read(name)), "{name}");
    }
    println!("{} renderings match", cases.len());
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn hypershift_s_own_definitions_accept_a_complete_cluster_on_each_platform() {
    lab::run(Hosts::none(), |lab| {
        lab.local_cluster("management", 1, 0).apply().ok();
        inputs::write(&lab.path(""));
        let script = r#"for file in "$0"/crds/*; do echo ---; zcat -f "$file"; done >definitions.yaml"#;
        lab.sh(script).arg(reference()).ok();
        lab.kubectl("create -f definitions.yaml").ok();
        lab.kubectl("wait --for condition=Established --timeout 2m -f definitions.yaml").ok();
        // Where `--arch` has skeg look for the release, it finds none.
        let (_, _registry) = (registry::set_up(lab), registry::start());
        let create = |name: &str, flags: &str| {
            let release = format!("--release-image {}/release:4.20.1", registry::REGISTRY);
            lab.skeg(&format!("hypershift create cluster {flags} {COMMON} {release} --name {name}"))
        };
        for (name, flags) in CLUSTERS {
            create(name, flags).ok();
        }
        let count = |kind| lab.kubectl("get -n clusters -o name").arg(kind).ok().lines().count();
        assert_eq!((count("hostedclusters"), count("nodepools")), (CLUSTERS.len(), CLUSTERS.len() + 2));

        // The definitions' own rules are in force.
        let refused = create("arm", "kubevirt --arch arm64").exits(2);
        assert!(refused.stderr.contains("arm64 is only supported for"), "{refused:?}");

        for (name, _) in CLUSTERS {
            lab.skeg("hypershift destroy cluster --yes --name").arg(name).ok();
        }
        assert_eq!(count("hostedclusters,nodepools,secrets"), 0);
    });
}
