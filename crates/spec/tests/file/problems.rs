//! How problems are shown.

use serde_json::json;
use skeg_spec::Cluster;

use crate::{parse, problems, valid, with_spec};

const FAULTY: &str = "\
metadata:
  name: Démo
spec:
  version: 1.30
  provider: {ssh: {port: high}}
  controlplane:
    hosts: [10.0.0.1, 10.100.0.5]
";

#[test]
fn problems_of_every_kind_are_shown_together_in_the_order_of_the_file() {
    assert_eq!(parse(FAULTY).unwrap_err().to_string(), include_str!("faulty.txt").trim_end());
}

#[test]
fn problems_serialize_with_their_place() {
    let invalid = parse(&FAULTY.replace('\n', "\r\n")).unwrap_err();
    assert_eq!(
        json!(invalid)["problems"][1],
        json!({
            "file": "cluster.yaml", "line": 4, "column": 12, "field": "spec.version",
            "message": "Kubernetes 1.30 is too old", "hint": "skeg runs 1.31 and later",
        })
    );
}

#[test]
fn every_document_is_looked_at() {
    let invalid = parse("metadata: {name: A}\n---\nmetadata: {name: B}\n---\nmetadata: {name: [").unwrap_err();
    assert_eq!(invalid.problems.iter().map(|problem| problem.line.unwrap()).collect::<Vec<_>>(), [1, 3, 5]);
}

#[test]
fn a_list_item_that_cannot_be_read_does_not_shift_the_others() {
    let found = problems(&with_spec("workers: [oops, {name: Bad}]"));
    assert!(found.len() == 2 && found[1].starts_with("spec.workers[1].name: `Bad`"), "{found:#?}");
}

#[test]
fn a_flood_of_problems_is_cut_short_and_counted() {
    let invalid = parse(&with_spec(&(0..1000).map(|n| format!("field{n}: 1, ")).collect::<String>())).unwrap_err();
    assert_eq!((invalid.problems.len(), invalid.omitted), (200, 800));
    let shown = invalid.to_string();
    assert!(shown.contains("cluster.yaml:4:8") && shown.ends_with("and 800 more"));
}

#[test]
fn the_problems_of_a_folder_are_cut_short_together() {
    let folder = tempfile::tempdir().unwrap();
    let text = with_spec(&(0..150).map(|n| format!("field{n}: 1, ")).collect::<String>());
    ["a.yaml", "b.yaml"].iter().for_each(|name| std::fs::write(folder.path().join(name), &text).unwrap());
    let invalid = skeg_spec::load(folder.path()).unwrap_err();
    assert_eq!((invalid.problems.len(), invalid.omitted), (200, 100));
}

#[test]
fn huge_counts_are_refused_without_going_through_them() {
    let pool = "{name: w, replicas: 4000000000, machineOverrides: {x: {cpus: 2}}}";
    let found = problems(&with_spec(&format!("provider: {{libvirt: {{}}}}, workers: [{pool}]")));
    assert!(found.len() == 2 && found[1].contains("has no machine `x`"), "{found:#?}");
    let registries: String = (0..501).map(|n| format!("{{host: r{n}.test, mirrors: ['https://m.test']}}, ")).collect();
    let found = problems(&with_spec(&format!("registries: [{registries}]")));
    assert!(found.len() == 1 && found[0].contains("at most 1000 registries and mirrors"), "{found:#?}");
}

#[test]
fn a_password_in_the_file_is_refused_and_never_shown() {
    for entries in [
        "version: 1, proxy: {http: 'http://me:hunter2@proxy:3128'}",
        "proxy: {https: 'me:hunter2@proxy:3128'}",
        "proxy: {https: 'http://me:a hunter2@proxy:3128'}",
        "proxy: {http: 'me:hunter2@proxy', https: 'http://me:hunter2@proxy'}",
        "artifacts: {mirror: 'https://hunter2@mirror'}",
        "provider: {ssh: {password: hunter2}}, controlPlane: {hosts: [a]}",
        "provider: {ssh: {}}, controlPlane: {hosts: ['root:hunter2@a']}",
        "proxy: {http: 'http://me:hunter2@proxy'",
        "backups: {recipients: [AGE-SECRET-KEY-1hunter2]}",
    ] {
        let invalid = parse(&with_spec(entries)).unwrap_err();
        assert!(!format!("{invalid} {invalid:?} {}", json!(invalid)).contains("hunter2"), "{invalid}");
    }
}

#[test]
fn a_cluster_made_in_code_gets_the_same_checks_without_places() {
    let mut cluster = Cluster::named("demo");
    cluster.check().unwrap();
    valid(crate::FULL).check().unwrap();
    cluster.spec.control_plane.replicas = Some(0);
    assert_eq!(
        cluster.check().unwrap_err().to_string(),
        "error: spec.controlPlane.replicas: a cluster needs a control plane\n |\n = help: write 1 or more; three outlive the loss of one"
    );
}
