//! Files of each tool, and what becomes of them. Every secret in the samples is `hunter2`.

mod reference;
mod refusals;

use std::path::Path;

use serde_json::{Value, json};
use skeg_import::{File, Imported, Options};
use skeg_spec::Invalid;

const SAMPLES: [(&str, &str); 7] = [
    ("kind", include_str!("samples/kind.yaml")),
    ("k0sctl", include_str!("samples/k0sctl.yaml")),
    ("kubekey", include_str!("samples/kubekey.yaml")),
    ("kubekey-4", include_str!("samples/kubekey-4.yaml")),
    ("kubeadm", include_str!("samples/kubeadm.yaml")),
    ("kcli", include_str!("samples/kcli.yaml")),
    ("kcli-plan", include_str!("samples/kcli-plan.yaml")),
];

fn sample(name: &str) -> &'static str {
    SAMPLES.iter().find(|(its, _)| *its == name).unwrap().1
}

fn import_with(text: &str, options: Options) -> Result<Imported, Invalid> {
    let environment = [("PORT", "2222"), ("SHOP_TOKEN", "hunter2")].map(|(name, value)| (name.into(), value.into()));
    skeg_import::import(
        &[File { name: "in".into(), text: text.into() }],
        &Options { environment: environment.into(), ..options },
    )
}

fn import(text: &str) -> Result<Imported, Invalid> {
    import_with(text, Options::default())
}

fn parameters(words: &str) -> Options {
    Options { parameters: words.split(' ').map(String::from).collect(), ..Options::default() }
}

#[test]
fn each_sample_becomes_a_valid_file_with_notes_and_no_secret() {
    for (name, text) in SAMPLES {
        let imported = import(text).unwrap_or_else(|invalid| panic!("{name}: {invalid}"));
        assert_eq!(skeg_spec::parse(&imported.text, name, Path::new(".")).unwrap(), imported.clusters);
        for (document, cluster) in imported.documents.iter().zip(&imported.clusters) {
            assert_eq!(&skeg_spec::parse(&document.to_string(), name, Path::new(".")).unwrap()[0], cluster);
        }
        let all = format!("{}\n{}", imported.text, imported.notes);
        assert!(!all.contains("hunter"), "{all}");
        insta::assert_snapshot!(name, all);
    }
}

/// A key that no tool has, put before each line that begins a key of a mapping.
#[test]
fn an_unknown_key_anywhere_is_carried_over_or_listed() {
    for (name, text) in SAMPLES {
        let (lines, before) = (text.lines().collect::<Vec<_>>(), import(text).unwrap().notes.omitted.len());
        let mut tried = 0;
        for (index, line) in
            lines.iter().enumerate().filter(|(_, line)| line.trim_start().starts_with(char::is_alphabetic))
        {
            let added = format!("{}Unheard: true", &line[..line.len() - line.trim_start().len()]);
            let Ok(imported) = import(&[&lines[..index], &[&added], &lines[index..]].concat().join("\n")) else {
                continue;
            };
            let omitted = &imported.notes.omitted;
            // What holds it may be listed already, as a whole.
            let holds_it = |note: &skeg_import::Note| note.line.is_some_and(|at| at <= index + 1 && index < at + 4);
            let is_accounted_for =
                imported.text.contains("Unheard") || omitted.len() > before || omitted.iter().any(holds_it);
            assert!(is_accounted_for, "{name}: a key before line {} is dropped in silence", index + 1);
            tried += 1;
        }
        assert!(tried >= 10, "{name}: only {tried} places");
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    for (name, text) in SAMPLES {
        let clean = import(text).unwrap();
        for saved in [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), format!("{}\n\n---\n", text.trim_end())] {
            let imported = import(&saved).unwrap_or_else(|invalid| panic!("{name}: {invalid}"));
            assert_eq!((&imported.text, &imported.notes.omitted), (&clean.text, &clean.notes.omitted), "{name}");
        }
    }
}

#[test]
fn text_stays_text_in_the_file() {
    let texts = [
        "",
        "no",
        "1.30",
        "0600",
        "1e3",
        "~",
        "null",
        "a: b",
        "a #b",
        "- a",
        "*",
        "\"",
        " a\nb",
        "a\n\n",
        "a\nb",
        "é\u{85}\u{2028}",
    ];
    let values = json!({"list": texts, "map": texts.iter().map(|text| (*text, *text)).collect::<Value>(), "empty": [{}, [], null]});
    let chart = json!({"name": "a", "chartname": "oci://example.com/a", "version": "1.0.0", "values": values.to_string().replace('\u{85}', "\\u0085")});
    let config = json!({"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig", "spec": {"extensions": {"helm": {"charts": [chart]}}}});
    assert_eq!(json!(import(&config.to_string()).unwrap().clusters[0].spec.addons[0].values), values);
}

#[test]
fn secrets_among_a_charts_values_are_told_by_their_key_or_their_look() {
    let plain = json!({"bypass": "a", "existingSecret": "b", "topologyKey": "zone", "text": "compass: north"});
    let values = json!({
        "plain": plain,
        "bindPW": "hunter2", "requirepass": "hunter2", "masterauth": "hunter2", "jwtKey": "hunter2", "creds": ["hunter2"],
        "env": [{"name": "DBPASS", "value": "hunter2"}],
        "objects": [{"kind": "Secret", "data": {"a": "hunter2"}, "stringData": {"b": "hunter2"}}],
        "texts": [
            "db:\n  pass: hunter2", "Server=db;Pwd=hunter2;", "requirepass hunter2", "admin:$$apr1$$hunter2",
            "https://hooks.slack.com/services/hunter2", "glpat-hunter2hunter2hunter2",
        ],
    });
    let chart =
        json!({"name": "a", "chartname": "oci://example.com/a", "version": "1.0.0", "values": values.to_string()});
    let config = json!({"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig", "spec": {"extensions": {"helm": {"charts": [chart]}}}});
    let imported = import(&config.to_string()).unwrap();
    assert!(!format!("{}{}", imported.text, imported.notes).contains("hunter"), "{}", imported.text);
    let addon = &imported.clusters[0].spec.addons[0];
    assert_eq!((&addon.values["plain"], addon.secret_values.len()), (&plain, 14));
}

#[test]
fn repeated_flags_keep_their_meaning_and_removed_ones_are_listed() {
    let list = |pairs: &[[&str; 2]]| {
        pairs.iter().map(|[name, value]| json!({"name": name, "value": value})).collect::<Value>()
    };
    let (plugins, issuer) = ("enable-admission-plugins", "service-account-issuer");
    let given = list(&[[plugins, "A"], [issuer, "a"], [plugins, "B"], [issuer, "b"], ["insecure-port", "0"]]);
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
        "apiServer": {"extraArgs": given}, "scheduler": {"extraArgs": list(&[["port", "0"]])},
    });
    let imported = import(&config.to_string()).unwrap();
    assert_eq!(
        imported.documents[0]["spec"]["components"],
        json!({"apiServer": {"flags": {plugins: "A,B", issuer: "a"}}})
    );
    assert_eq!(imported.notes.omitted.len(), 3, "{}", imported.notes);
}

#[test]
fn docker_hub_is_one_registry_under_all_its_names() {
    let patch = "[plugins.cri.registry]\nmirrors.'docker.io'.endpoint = ['http://cache:5000']\n\
                 configs.'registry-1.docker.io'.auth = {username = 'me', password = 'hunter2'}";
    let config = json!({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "containerdConfigPatches": [patch]});
    let imported = import(&config.to_string()).unwrap();
    assert_eq!(
        imported.documents[0]["spec"]["registries"],
        json!([{"host": "docker.io", "mirrors": ["http://cache:5000"], "username": "me", "passwordFile": "secrets/docker.io"}])
    );
    assert!(imported.notes.to_string().contains("a Docker container's"), "{}", imported.notes);
}

#[test]
fn kcli_parameters_on_the_command_line_win_and_fill_in_a_plan() {
    let options = Options {
        name: Some("named".into()),
        provider: Some("hetzner".into()),
        ..parameters("workers=0 dualstack=false sdn=None flavor=cx32 apps=[a,certmanager]")
    };
    let imported = import_with(sample("kcli"), options).unwrap();
    let spec = &imported.documents[0]["spec"];
    assert_eq!(spec["controlPlane"]["machine"]["type"], "cx32");
    assert_eq!((&spec["workers"], &spec["addons"]), (&Value::Null, &json!([{"name": "cert-manager"}])));
    assert_eq!(
        (&spec["network"]["plugin"], &spec["network"]["dnsDomain"]),
        (&json!("none"), &json!("named.karmalabs.corp"))
    );
    assert!(imported.notes.to_string().contains("-P: apps[0]: this app is not in"), "{}", imported.notes);

    let options = Options { provider: Some("kubevirt".into()), ..parameters("dualstack=false") };
    let notes = import_with(sample("kcli"), options).unwrap().notes.to_string();
    assert!(notes.contains("put in the `context`"), "{notes}");

    let imported = import_with(sample("kcli-plan"), parameters("sites=[east] size=2 extra=1 hub=FALSE")).unwrap();
    let [cluster] = &imported.clusters[..] else { panic!("{}", imported.text) };
    assert_eq!(cluster.spec.pools().map(|pool| pool.size).collect::<Vec<_>>(), [3, 3]);
}

#[test]
fn kubeadms_config_maps_give_a_spec() {
    let data = json!({"ClusterConfiguration": "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\nscheduler: {extraArgs: {v: 4}}"});
    let text = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data}).to_string();
    let (spec, notes) = skeg_import::kubeadm_spec(&[File { name: "in".into(), text }]).unwrap();
    assert_eq!((&*spec.components.scheduler.flags["v"], notes.omitted.len()), ("4", 0));
}
