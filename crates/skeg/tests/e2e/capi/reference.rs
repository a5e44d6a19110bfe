//! Against Cluster API's own releases, providers' templates and substitution cases, in the folder `SKEG_REFERENCE`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skeg_capi::Template;

use super::providers::{expected, of_providers};
use super::releases::{self, OWN};
use super::{Server, capi, documents};
use crate::lab::{self, Hosts, Lab};

fn reference(name: &str) -> PathBuf {
    Path::new(&std::env::var("SKEG_REFERENCE").expect("SKEG_REFERENCE names the reference data")).join(name)
}

fn entries(folder: &Path) -> Vec<(PathBuf, String)> {
    folder.read_dir().unwrap().flatten().map(|entry| (entry.path(), entry.file_name().into_string().unwrap())).collect()
}

/// Cluster API's own three providers as they were released, beside `toy`.
pub fn publish_real(lab: &Lab) {
    for (.., label) in OWN {
        for (folder, version) in entries(&reference("cluster-api-local-repository").join(label)) {
            let components = lab.sh(&format!("zcat '{}'/*.gz", folder.display())).quiet().ok();
            let metadata = std::fs::read_to_string(folder.join("metadata.yaml")).unwrap();
            releases::publish(lab, label, &version, &[("components.yaml", &components), ("metadata.yaml", &metadata)]);
        }
    }
    releases::publish_toy(lab);
    releases::publish_cert_manager(lab, "v1.0.0");
    releases::configure(
        lab,
        &[&OWN[..], &[("toy", "InfrastructureProvider", "infrastructure-toy")]].concat(),
        "TOY_TOKEN: t",
    );
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn every_substitution_case_gives_its_result() {
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(reference("envsubst/cases.json")).unwrap()).unwrap();
    assert_eq!(cases.len(), 34);
    for case in cases {
        let template = Template::parse(case["input"].as_str().unwrap()).unwrap();
        assert_eq!(
            template.render(&|name| case["variables"][name].as_str().map(Into::into)).unwrap(),
            case["output"],
            "{case}"
        );
    }
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn every_template_renders_and_kubectl_reads_the_same_objects() {
    lab::run(Hosts::none(), |lab| {
        let mut rendered = 0;
        for (folder, name) in entries(&reference("cluster-api-templates")) {
            let label = format!("infrastructure-{name}");
            releases::configure(lab, &[(&name, "InfrastructureProvider", &label)], "");
            for (path, file) in entries(&folder) {
                releases::publish(lab, &label, "v1.0.0", &[(&file, &std::fs::read_to_string(path).unwrap())]);
            }
            for (_, file) in entries(&folder) {
                let Some(flavor) = file.strip_prefix("cluster-template").and_then(|rest| rest.strip_suffix(".yaml"))
                else {
                    continue;
                };
                let generate = |words: &str| {
                    let command = capi(
                        lab,
                        &format!("generate cluster one -n team -i {name}:v1.0.0 --kubernetes-version v1.34.3"),
                    );
                    command.arg(format!("--flavor={}", flavor.trim_start_matches('-'))).words(words).quiet()
                };
                let variables: Value = serde_json::from_str(&generate("--list-variables -o json").ok()).unwrap();
                let required = || variables.as_object().unwrap().iter().filter(|(_, default)| default.is_null());
                let filled =
                    |words| required().fold(generate(words), |command, (name, _)| command.env(name, "value")).ok();
                let (yaml, list) = (filled(""), documents(&filled("-o json")).remove(0));
                let objects = list["items"].as_array().unwrap();
                assert!(
                    objects.iter().any(|it| it["kind"] == "Cluster" && it["metadata"]["namespace"] == "team"),
                    "{name}/{file}"
                );
                let read = lab.kubectl("patch --local --type merge -p {} -o json -f -").stdin(yaml).quiet().ok();
                let read = serde_json::Deserializer::from_str(&read).into_iter::<Value>().map(Result::unwrap);
                assert_eq!(
                    skeg_kube::changed_fields(&json!(objects), &Value::from_iter(read)),
                    [""; 0],
                    "{name}/{file}"
                );
                rendered += 1;
            }
        }
        println!("{rendered} templates");
        assert!(rendered >= 15);
    });
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn real_releases_leave_exactly_the_objects_of_the_contract() {
    lab::run(Hosts::none(), |lab| {
        publish_real(lab);
        let [server] = &Server::start(lab, ["manager"]);
        let flags = |version: &str| {
            ["--core cluster-api", "-b kubeadm", "-c kubeadm"].map(|provider| format!("{provider}:{version}"))
        };
        let of = |version| expected(lab, &flags(version).each_ref().map(String::as_str));
        let images = || json!(server.labelled("/apis/apps/v1/deployments")).to_string();

        server.capi(lab, "init").words(&flags("v1.11.0").join(" ")).ok();
        assert_eq!(of_providers(lab, server), of("v1.11.0"));
        server.capi(lab, "upgrade apply --contract v1beta2").ok();
        let mut wanted = of("v1.12.0");
        assert_eq!(of_providers(lab, server), wanted);
        assert!(images().contains(":v1.12.0") && !images().contains(":v1.11.0"));
        println!("{} objects", wanted.len());
        server.capi(lab, "delete --all").ok();
        wanted.retain(|title| title.starts_with("Namespace ") || title.starts_with("CustomResourceDefinition "));
        assert_eq!(of_providers(lab, server), wanted);

        server.capi(lab, "init").ok();
        server.capi(lab, "delete --all --include-crd --include-namespace").ok();
        assert_eq!(of_providers(lab, server), [].into());
    });
}
