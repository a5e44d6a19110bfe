//! What needs no cluster: templates, components and the configuration.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::releases::{self, TEMPLATE};
use super::{assert_says, capi, documents, title};
use crate::lab::{self, Hosts};

#[test]
fn templates_and_components_render_with_no_cluster() {
    lab::run(Hosts::none(), |lab| {
        releases::publish_all(lab);
        let generate = |words: &str| capi(lab, "generate cluster one -i toy:v0.1.0").words(words);
        let filled = |words: &str| {
            generate(words).env("TOY_REGION", "north").env("TOY_PASSWORD", "0123").env("KUBERNETES_VERSION", "v1.33.0")
        };

        assert_says(&generate("").exits(2).stderr, &["[KUBERNETES_VERSION, TOY_PASSWORD, TOY_REGION]"]);
        assert_says(&generate("-f topology").exits(2).stderr, &["[KUBERNETES_VERSION, TOY_REGION]"]);
        let listed: Value = serde_json::from_str(&generate("--list-variables=true -o json").ok()).unwrap();
        let wanted = json!([null, "small", "one", "0"]);
        assert_eq!(
            json!(["TOY_REGION", "TOY_SIZE", "CLUSTER_NAME", "WORKER_MACHINE_COUNT"].map(|name| &listed[name])),
            wanted
        );

        let words = "-n team --kubernetes-version v1.34.3 --worker-machine-count=3 -v 5";
        let text = filled(words).env("WORKER_MACHINE_COUNT", "9").ok();
        let objects = documents(&text);
        assert!(objects.len() == 6 && objects.iter().all(|object| object["metadata"]["namespace"] == "team"));
        assert_eq!(objects[0]["spec"]["clusterNetwork"]["pods"]["cidrBlocks"], json!(["192.168.0.0/16"]));
        assert_eq!(
            (&objects[3]["spec"]["replicas"], &objects[3]["spec"]["template"]["spec"]["version"]),
            (&json!(3), &json!("v1.34.3"))
        );
        assert_eq!(objects[4]["stringData"]["password"], "0123");
        filled(words).words("--write-to one.yaml").ok();
        assert_eq!(std::fs::read_to_string("one.yaml").unwrap().trim_end(), text);
        assert_eq!(std::fs::metadata("one.yaml").unwrap().permissions().mode() & 0o777, 0o600);
        let with_class: Vec<_> = documents(&filled("--flavor topology").ok()).iter().map(title).collect();
        assert_eq!(with_class, ["ClusterClass default/small", "ToyTemplate default/small", "Cluster default/one"]);
        for (words, complaint) in [
            ("-f ../x", "cannot be a file"),
            ("-f large", "cluster-template-large.yaml"),
            ("-n Team", "cannot be a namespace"),
            ("--control-plane-machine-count 0", "at least 1"),
            ("--kubernetes-version 1.34", "not a version"),
        ] {
            assert_says(&filled(words).exits(2).stderr, &[complaint]);
        }

        // A file as Windows saves it, and standard input, give what the clean file gives.
        let saved = format!("\u{feff}{}", TEMPLATE.replace("RELEASE", "v0.1.0").replace('\n', "\r\n"));
        lab.write("windows.yaml", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        for source in ["windows.yaml", "-"] {
            let from = capi(lab, "generate cluster one --from").arg(source).words(words).stdin(saved.clone());
            assert_eq!(from.env("TOY_REGION", "north").env("TOY_PASSWORD", "0123").ok(), text);
        }
        let yaml = || capi(lab, "generate yaml").stdin("kind: Any\ntoken: ${TOY_TOKEN}\n");
        assert_eq!(documents(&yaml().ok())[0]["token"], "from-the-file");
        assert_eq!(documents(&yaml().env("TOY_TOKEN", "from-outside").ok())[0]["token"], "from-outside");
        assert_eq!(yaml().arg("--list-variables").ok(), "Variables:\n  - TOY_TOKEN");

        // `latest` is the highest final release. An override shadows one file, and adds no version.
        let describe = || capi(lab, "generate provider --core cluster-api --describe").ok();
        assert_says(&describe(), &["v1.12.0", "capi-system", "- MANAGERS", "- lab.test/busybox:1"]);
        for version in ["v1.12.0", "v1.13.0"] {
            std::fs::create_dir_all(format!("cluster-api/overrides/cluster-api/{version}")).unwrap();
            lab.write(
                &format!("cluster-api/overrides/cluster-api/{version}/components.yaml"),
                releases::components("mine", version, &[]),
            );
        }
        assert_says(&describe(), &["v1.12.0", "mine-system"]);

        releases::configure(
            lab,
            &[("pool", "IPAMProvider", "ipam-pool")],
            "images: {ipam-pool/busybox: {repository: mirror.test/x}}",
        );
        let text = capi(lab, "generate provider --ipam pool -n other").ok();
        assert!(!text.contains("pool-system"), "{text}");
        assert_says(&text, &["other/pool-serving", "pool-webhooks.other.svc", "mirror.test/x/busybox:1"]);
        let objects = documents(&text);
        assert_eq!([&objects[0]["kind"], &objects[1]["kind"]], ["Namespace", "Certificate"]);
        let labels = json!({"clusterctl.cluster.x-k8s.io": "", "cluster.x-k8s.io/provider": "ipam-pool"});
        assert!(objects.iter().all(|object| object["metadata"]["labels"] == labels));
        assert_says(&capi(lab, "generate provider --ipam pool --raw").ok(), &["${MANAGERS:=1}"]);
        let twice = releases::components("pool", "v2.0.0", &[])
            + &format!("---\n{}", releases::components("more", "v2.0.0", &[]));
        releases::publish(lab, "ipam-pool", "v2.0.0", &[("components.yaml", &twice)]);
        assert_says(&capi(lab, "generate provider --ipam pool:v2.0.0").exits(2).stderr, &["more than one Namespace"]);

        let known = documents(&capi(lab, "config repositories -o yaml").ok()).remove(0);
        let url = |name| known.as_array().unwrap().iter().find(|row| row["Name"] == name).unwrap()["URL"].to_string();
        assert_says(&(url("aws") + &url("pool")), &["cluster-api-provider-aws/releases/latest/", "ipam-pool/latest/"]);
        assert_says(&capi(lab, "config repositories --config absent.yaml").exits(2).stderr, &["absent.yaml"]);
    });
}
