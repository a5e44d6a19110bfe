//! Small providers of the tests' own, in a local repository.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{BUSYBOX, Lab};

pub const CORE: &str = "cluster.x-k8s.io";
pub const TOY: &str = "infrastructure.cluster.x-k8s.io";
pub const TEMPLATE: &str = include_str!("template.yaml");
pub const CLASS: &str = include_str!("class.yaml");
const TOPOLOGY: &str = "\
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  topology:
    classRef: {name: small}
    version: ${KUBERNETES_VERSION}
";

pub fn definition(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}{}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" });
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let is_global = kind == "ToyAccount";
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{group}"),
            "labels": is_global.then(|| json!({"clusterctl.cluster.x-k8s.io/move-hierarchy": ""})),
        },
        "spec": {
            "group": group,
            "scope": if is_global { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

pub fn metadata(series: &[(u32, u32, &str)]) -> String {
    let series =
        series.iter().map(|(major, minor, contract)| json!({"major": major, "minor": minor, "contract": contract}));
    json!({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": Vec::from_iter(series)}).to_string()
}

/// Its controller only sleeps. One of its objects is named after the version.
pub fn components(short: &str, version: &str, definitions: &[Value]) -> String {
    let own =
        include_str!("components.yaml").replace("SHORT", short).replace("RELEASE", version).replace("IMAGE", BUSYBOX);
    definitions.iter().fold(own, |text, definition| format!("{text}---\n{definition}\n"))
}

pub fn publish(lab: &Lab, label: &str, version: &str, files: &[(&str, &str)]) {
    let folder = lab.path(&format!("releases/{label}/{version}"));
    fs::create_dir_all(&folder).unwrap();
    files.iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
}

/// Only its kinds: nothing issues certificates here.
pub fn publish_cert_manager(lab: &Lab, version: &str) {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cert-manager"}});
    let marker =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": version, "namespace": "cert-manager"}});
    let [certificate, issuer] = ["Certificate", "Issuer"].map(|kind| definition("cert-manager.io", "v1", kind));
    let manifest = [namespace, certificate, issuer, marker].map(|object| object.to_string()).join("\n---\n");
    publish(lab, "cert-manager", version, &[("components.yaml", &manifest)]);
}

/// Writes the configuration file for these providers, each with its type and label.
pub fn configure(lab: &Lab, providers: &[(&str, &str, &str)], rest: &str) {
    let url = |label: &str| format!("{}/{label}/latest/components.yaml", lab.path("releases").display());
    let providers = providers.iter().map(|(name, kind, label)| json!({"name": name, "type": kind, "url": url(label)}));
    let text = format!(
        "providers: {}\ncert-manager: {{url: {}, timeout: 60s}}\n{rest}",
        Value::from_iter(providers),
        url("cert-manager")
    );
    fs::create_dir_all(lab.path("cluster-api")).unwrap();
    lab.write("cluster-api/clusterctl.yaml", text);
}

pub const OWN: [(&str, &str, &str); 3] = [
    ("cluster-api", "CoreProvider", "cluster-api"),
    ("kubeadm", "BootstrapProvider", "bootstrap-kubeadm"),
    ("kubeadm", "ControlPlaneProvider", "control-plane-kubeadm"),
];

/// Cluster API's own three at 1.10, 1.11, 1.12 and a candidate for 1.15; `toy` at 0.1 to 0.3; and an IPAM provider.
pub fn publish_all(lab: &Lab) {
    let series = metadata(&[(1, 10, "v1beta1"), (1, 11, "v1beta2"), (1, 12, "v1beta2"), (1, 15, "v1beta2")]);
    let kinds = ["Cluster", "ClusterClass", "MachineDeployment", "MachineSet", "Machine"];
    let own = [
        ("capi", kinds.map(|kind| definition(CORE, "v1beta2", kind)).to_vec()),
        ("boot", vec![definition("bootstrap.cluster.x-k8s.io", "v1beta2", "KubeadmConfig")]),
        ("plane", vec![definition("controlplane.cluster.x-k8s.io", "v1beta2", "KubeadmControlPlane")]),
    ];
    for ((.., label), (short, definitions)) in OWN.iter().zip(own) {
        for version in ["v1.10.0", "v1.11.0", "v1.12.0", "v1.15.0-rc.1"] {
            publish(
                lab,
                label,
                version,
                &[("components.yaml", &components(short, version, &definitions)), ("metadata.yaml", &series)],
            );
        }
    }
    publish_toy(lab);
    let files =
        [("components.yaml", &*components("pool", "v1.0.0", &[])), ("metadata.yaml", &metadata(&[(1, 0, "v1beta2")]))];
    publish(lab, "ipam-pool", "v1.0.0", &files);
    publish_cert_manager(lab, "v1.0.0");
    let others = [("toy", "InfrastructureProvider", "infrastructure-toy"), ("pool", "IPAMProvider", "ipam-pool")];
    configure(lab, &[&OWN[..], &others].concat(), "TOY_TOKEN: from-the-file\n");
}

pub fn publish_toy(lab: &Lab) {
    let series = metadata(&[(0, 1, "v1beta1"), (0, 2, "v1beta2"), (0, 3, "v1")]);
    let definitions =
        ["ToyCluster", "ToyMachine", "ToyTemplate", "ToyAccount"].map(|kind| definition(TOY, "v1beta2", kind));
    let secret =
        "---\napiVersion: v1\nkind: Secret\nmetadata: {name: toy-login}\nstringData: {token: '${TOY_TOKEN}'}\n";
    for version in ["v0.1.0", "v0.2.0", "v0.3.0"] {
        let files = [
            ("components.yaml", &*(components("toy", version, &definitions) + secret)),
            ("metadata.yaml", &series),
            ("cluster-template.yaml", &TEMPLATE.replace("RELEASE", version)),
            ("cluster-template-topology.yaml", TOPOLOGY),
            ("clusterclass-small.yaml", CLASS),
        ];
        publish(lab, "infrastructure-toy", version, &files);
    }
}
