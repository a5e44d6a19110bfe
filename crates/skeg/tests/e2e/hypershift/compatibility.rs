//! `--version-check`, and `--arch` against the management cluster and a release in a real registry.

use serde_json::{Value, json};
use skeg_protocol::sha256;

use super::life::{create, fails};
use crate::bundles::registry::{self, PASSWORD, REGISTRY};
use crate::lab::{Command, Lab};

/// Pushes a release with no layers: `single` is one image, and `multi` a list for two architectures.
fn push_release(lab: &Lab) {
    let url = format!("https://{REGISTRY}/v2/release");
    let curl = |words: &str| {
        Command::new("curl").words("-fsS --cacert ca.crt -u").arg(format!("robot:{PASSWORD}")).words(words).quiet()
    };
    let put = |url: String, kind: &str, content: &str| {
        curl("-X PUT --data-binary @- -H").arg(format!("Content-Type: {kind}")).arg(url).stdin(content).ok();
        json!({"mediaType": kind, "size": content.len(), "digest": format!("sha256:{}", sha256(content))})
    };
    let headers = curl("-i -X POST").arg(format!("{url}/blobs/uploads/")).ok();
    let upload = headers
        .lines()
        .find_map(|line| line.split_once(": ").filter(|(name, _)| name.eq_ignore_ascii_case("location")));
    let upload = format!("{}&digest=sha256:{}", upload.unwrap().1.trim(), sha256("{}"));
    let config = put(upload, "application/vnd.oci.image.config.v1+json", "{}");
    let manifest = |tag: &str, kind: &str, mut content: Value| {
        let kind = format!("application/vnd.oci.image.{kind}.v1+json");
        (content["schemaVersion"], content["mediaType"]) = (json!(2), json!(kind));
        put(format!("{url}/manifests/{tag}"), &kind, &content.to_string())
    };
    let image = manifest("single", "manifest", json!({"config": config, "layers": []}));
    let entries = ["amd64", "s390x"].map(|arch| {
        let mut entry = image.clone();
        entry["platform"] = json!({"os": "linux", "architecture": arch});
        entry
    });
    manifest("multi", "index", json!({"manifests": entries}));
    lab.write("robot.json", json!({"auths": {REGISTRY: {"username": "robot", "password": PASSWORD}}}).to_string());
}

pub fn checks_the_operator_and_the_architecture(lab: &Lab) {
    let checked = || create(lab, "--name checked --render --version-check");
    fails(checked(), 1, "the operator gives no version");
    lab.kubectl("create namespace hypershift").ok();
    lab.kubectl("create configmap supported-versions -n hypershift --from-literal server-version=0a1b").ok();
    let mismatch = checked().exits(1).stderr;
    assert!(mismatch.contains("and the operator is 0a1b"), "{mismatch}");
    let own = mismatch.split_once("skeg follows HyperShift ").unwrap().1.split(',').next().unwrap();
    let patch = json!({"data": {"server-version": own}}).to_string();
    lab.kubectl("patch configmap supported-versions -n hypershift -p").arg(patch).ok();
    checked().quiet().ok();

    let authority = std::fs::read_to_string(registry::set_up(lab)["caFile"].as_str().unwrap()).unwrap();
    lab.write("ca.crt", authority.replace(['\u{feff}', '\r'], ""));
    let _registry = registry::start();
    push_release(lab);
    let foreign = |name: &str, tag: &str| {
        let flags = format!("--name {name} --namespace foreign --arch s390x --release-image {REGISTRY}/release:{tag}");
        create(lab, &flags).words("--pull-secret robot.json").env("SSL_CERT_FILE", lab.path("ca.crt"))
    };
    fails(foreign("single", "single"), 2, "--arch is s390x, but the management cluster is");
    assert!(!lab.kubectl("get namespace foreign").succeeds());
    assert!(!foreign("multi", "multi").exits(0).stderr.contains("not comparing"));
    assert!(foreign("unknown", "absent").exits(0).stderr.contains("not comparing --arch"));
}
