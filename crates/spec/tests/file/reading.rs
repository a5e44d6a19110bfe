//! However a file was written or saved, it gives the same cluster or a problem that names the cause.

use std::path::{Path, PathBuf};

use serde_json::json;
use skeg_spec::{Cluster, Host, Invalid};

use crate::{FULL, assert_each_refused, parse, valid, with_spec};

fn load(bytes: &[u8]) -> Result<Vec<Cluster>, Invalid> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    skeg_spec::load(file.path())
}

#[test]
fn encoding_line_ends_and_markers_make_no_difference() {
    let wanted = load(FULL.as_bytes()).unwrap();
    let marked = format!("\u{feff}{FULL}");
    let forms = [
        ("BOM", marked.clone().into_bytes()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("CRLF", FULL.replace('\n', "\r\n").into()),
        ("empty documents", format!("# notes\n---\n---\n{FULL}...\n---\n# nothing\n").into()),
        ("JSON", serde_json::to_vec(&wanted[0]).unwrap()),
        ("JSON with tabs", serde_json::to_string_pretty(&wanted[0]).unwrap().replace("  ", "\t").into()),
    ];
    for (form, bytes) in forms {
        assert_eq!(load(&bytes).unwrap_or_else(|invalid| panic!("{form}: {invalid}")), wanted, "{form}");
    }
}

#[test]
fn other_encodings_are_refused_at_the_first_bad_byte() {
    let latin1 = load(b"metadata:\n  name: demo # Zo\xeb\n").unwrap_err().problems.remove(0);
    assert_eq!((latin1.line, latin1.column, &*latin1.message), (Some(2), Some(18), "the file is not UTF-8 text"));
    let unmarked: Vec<_> = "metadata: {name: demo}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&unmarked).unwrap_err().problems[0].hint, "save it as UTF-8");
}

#[test]
fn a_missing_file_is_named() {
    let shown = skeg_spec::load(Path::new("no/such.yaml")).unwrap_err().to_string();
    assert!(shown.contains("no/such.yaml") && shown.contains("cannot read the file"), "{shown}");
}

#[test]
fn only_the_name_is_required() {
    assert_eq!(valid("metadata: {name: demo}"), Cluster::named("demo"));
}

#[test]
fn scalars_take_the_type_of_their_field() {
    let spec = valid(&with_spec(
        r#"version: 1.40, featureGates: {A: yes, B: "False"},
           controlPlane: {replicas: "3", labels: {a: true, b: no, c: 1.10, d: 007}, kubelet: {flags: {v: 2, x: 1e3}}}"#,
    ))
    .spec;
    assert_eq!(spec.version.unwrap().to_string(), "1.40");
    assert_eq!(json!(spec.feature_gates), json!({"A": true, "B": false}));
    assert_eq!(
        json!(spec.control_plane),
        json!({"replicas": 3, "labels": {"a": "true", "b": "no", "c": "1.10", "d": "007"}, "kubelet": {"flags": {"v": "2", "x": "1e3"}}})
    );
}

#[test]
fn a_config_patch_types_scalars_by_their_look_and_keeps_null() {
    let patch = r#"a: 1, b: -0.5, c: True, d: "2", e: null, f: [10%, 0o644, inf], g: !!str 3, h: {i: 1.2.3}"#;
    let cluster = valid(&with_spec(&format!("components: {{kubelet: {{config: {{{patch}}}}}}}")));
    assert_eq!(
        json!(cluster.spec.components.kubelet.config),
        json!({"a": 1, "b": -0.5, "c": true, "d": "2", "e": null, "f": ["10%", 420, "inf"], "g": "3", "h": {"i": "1.2.3"}})
    );
}

#[test]
fn a_field_with_no_value_has_its_default_but_still_chooses_the_provider() {
    let empty = "metadata:\n  name: demo\n  labels:\nspec:\n  version:\n  workers:\n  network:\n    dnsDomain: ~\n";
    assert_eq!(valid(empty), Cluster::named("demo"));
    let ssh =
        valid("metadata: {name: demo}\nspec:\n  provider:\n    ssh:\n  controlPlane: {hosts: [a], externalEtcd: }");
    assert_eq!(ssh.spec.provider.name(), "ssh");
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let cluster = valid(&with_spec(
        "workers: [&a {name: a, replicas: 2, labels: &l {x: y}}, &b {name: b, replicas: 3, maxUnavailable: 2},
                   {name: c, <<: [*a, *b]}, {name: d, labels: *l}]",
    ));
    let workers = json!(cluster.spec.workers);
    assert_eq!(workers[2], json!({"name": "c", "replicas": 2, "maxUnavailable": 2, "labels": {"x": "y"}}));
    assert_eq!(workers[3], json!({"name": "d", "labels": {"x": "y"}}));
}

#[test]
fn each_document_is_a_cluster() {
    let clusters = parse("metadata: {name: a}\n---\n---\nmetadata: {name: b}\n").unwrap();
    assert_eq!(clusters, [Cluster::named("a"), Cluster::named("b")]);
}

#[test]
fn what_an_api_server_adds_is_ignored() {
    let text = "metadata: {name: demo, uid: 1-2, generation: 3, managedFields: [{a: b}],\n annotations: {kubectl.kubernetes.io/last-applied-configuration: x}}\nstatus: {ready: no}";
    assert_eq!(valid(text), Cluster::named("demo"));
}

#[test]
fn paths_start_at_the_file() {
    let spec = valid(&FULL.replace("keys/gpu\n", "~/.ssh/gpu\n")).spec;
    assert_eq!(spec.artifacts.images, [PathBuf::from("/srv/clusters/app.tar")]);
    assert_eq!(json!(spec.artifacts.node_binaries), json!({"arm64": "/srv/clusters/bin/skeg-arm64"}));
    assert_eq!(spec.provider.ssh.unwrap().sudo_password_file.unwrap(), Path::new("/run/keys/sudo"));
    assert_eq!(spec.workers[0].hosts[1].identity_file, Some(std::env::home_dir().unwrap().join(".ssh/gpu")));
    assert_eq!(spec.hooks.before_roll[0].command, ["/srv/clusters/hooks/announce", "start"]);
    assert_eq!(spec.hooks.after_roll[0].command[0], "logger");
    assert_eq!(spec.hooks.before_drain[0].command[0], "./on-node");

    let relative = skeg_spec::load(Path::new("tests/file/full.yaml")).unwrap().remove(0);
    assert_eq!(relative.spec.artifacts.images, [std::env::current_dir().unwrap().join("tests/file/app.tar")]);
}

#[test]
fn the_stored_form_is_compact_and_comes_back_the_same() {
    let cluster = valid(FULL);
    assert_eq!(serde_json::from_str::<Cluster>(&serde_json::to_string(&cluster).unwrap()).unwrap(), cluster);
    let hosts = [Host::at("a"), Host { port: Some(2222), ..Host::at("b") }];
    assert_eq!(json!(hosts), json!(["a", {"address": "b", "port": 2222}]));
    // Defaults that are values are stored, so that a later release cannot change them under a cluster.
    assert_eq!(
        json!(Cluster::named("demo").spec),
        json!({
            "network": {"dnsDomain": "cluster.local", "encapsulation": "auto"},
            "certificates": {"lifetime": "8760h"},
            "upgrade": {"drainTimeout": "5m"},
        })
    );
}

#[test]
fn five_thousand_hosts_with_settings_are_within_the_limits() {
    let host = |n| {
        format!(
            "{{address: 172.16.{}.{}, name: node-{n}, user: ops, labels: {{rack: r{n}, zone: a}}}},\n ",
            n / 250,
            n % 250 + 1
        )
    };
    let hosts: String = (0..5000).map(host).collect();
    let cluster = valid(&with_spec(&format!(
        "provider: {{ssh: }}, network: {{pods: [10.128.0.0/11]}}, controlPlane: {{hosts: [a]}}, workers: [{{name: w, hosts: [{hosts}]}}]"
    )));
    assert_eq!(cluster.spec.workers[0].hosts.len(), 5000);
}

#[test]
fn text_that_is_no_cluster_file_is_refused() {
    let cases = [
        ("", "holds no cluster"),
        ("# nothing\n---\n", "holds no cluster"),
        ("- a\n- b", "expected a mapping, found a list"),
        ("spec: {}", "metadata: this field is required"),
        ("metadata: {name: a}\n---\nmetadata: {name: a}", "`a` appears twice (the other one starts on line 1"),
        ("metadata:\n  name: a\n  name: b", "the key `name` appears twice (it is also on line 2"),
        ("metadata:\n\tname: a", "invalid YAML"),
        ("metadata: {name: a", "invalid YAML"),
        ("metadata:\n\u{a0}\u{a0}name: a", "an invisible character, U+00A0"),
        ("kind:\u{a0}Cluster\nmetadata: {name: a}", "an invisible character, U+00A0"),
        ("metadata: {name: a}\nspec: {artifacts: {images: [“a.tar”]}}", "use straight quotes"),
        ("metadata: *nowhere", "invalid YAML"),
        ("metadata: &m {name: *m}", "inside its own anchor"),
        ("metadata: {name: a, <<: b}", "merges only mappings"),
        ("metadata:\n  name: {{ name }}", "template"),
        ("metadata: {name: !env a}", "the tag `!env` is not supported"),
        ("metadata: {name: a}\n\0spec: {}", "not UTF-8 text"),
        (
            "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nnodes: []",
            "`kind.x-k8s.io/v1alpha4` is not a skeg cluster",
        ),
        ("kind: cluster\nmetadata: {name: a}", "did you mean `Cluster`?"),
    ];
    assert_each_refused(cases.map(|(text, wanted)| (text.into(), wanted)));
}

#[test]
fn input_past_a_limit_is_refused() {
    let chain = |first: &str, next: fn(usize) -> String| {
        (1..60).fold(format!("a0: &a0 {first}\n"), |text, n| format!("{text}a{n}: &a{n} {}\n", next(n - 1)))
    };
    let ports: String = (1..=1001).map(|port| format!("{{hostPort: {port}, nodePort: 1}}, ")).collect();
    assert_each_refused([
        ("#".repeat((4 << 20) + 1), "limit of 4 MiB"),
        (format!("a: {}{}", "[".repeat(40), "]".repeat(40)), "limit of 32 levels"),
        ("[".repeat(100_000), "limit of 32 levels"),
        (with_spec(&format!("controlPlane: {{ports: [{ports}]}}")), "at most 1000 ports"),
        ("- ".repeat(100_000), "limit of 32 levels"),
        (chain("x", |n| format!("[*a{n}]")), "limit of 32 levels"),
        (chain("x", |n| format!("[{}]", format!("*a{n}, ").repeat(9))), "limit of 250000 keys and values"),
        (chain(&"x".repeat(100_000), |_| "[*a0]".into()), "limit of 4 MiB"),
    ]);
    let endless = skeg_spec::load(Path::new("/dev/zero")).unwrap_err();
    assert!(endless.problems[0].message.contains("limit of 4 MiB"));
}
