//! The reference page, the starting files, the schema and the CRD agree with the reader.

use serde_json::{Value, json};

use crate::{FULL, problems, valid};

const REFERENCE: &str = include_str!("../../../../docs/cluster-file.md");

/// Every schema within `schema`, with the name of its field.
fn descendants<'a>(name: &'a str, schema: &'a Value) -> Vec<(&'a str, &'a Value)> {
    let fields = schema["properties"].as_object().into_iter().flatten().map(|(name, schema)| (name.as_str(), schema));
    let inner = [&schema["items"], &schema["additionalProperties"]].into_iter().filter(|inner| inner.is_object());
    let children = fields.chain(inner.map(|inner| (name, inner)));
    children.flat_map(|(name, schema)| descendants(name, schema)).chain([(name, schema)]).collect()
}

#[test]
fn every_example_in_the_reference_loads() {
    let examples: Vec<_> = REFERENCE.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        valid(example);
    }
}

#[test]
fn the_reference_names_every_field() {
    let schema = skeg_spec::schema();
    for (name, _) in descendants("spec", &schema["properties"]["spec"]) {
        assert!([format!("`{name}`"), format!(".{name}`")].iter().any(|form| REFERENCE.contains(form)), "{name}");
    }
}

#[test]
fn starting_files_load_as_they_are_and_with_their_comments_switched_on() {
    for provider in ["local", "ssh", "libvirt", "hetzner", "aws", "kubevirt"] {
        let text = skeg_spec::starter(provider, "null").unwrap();
        let cluster = valid(&text);
        assert_eq!((cluster.spec.provider.name(), &*cluster.metadata.name), (provider, "null"));
        assert_ne!(valid(&text.replace(" # ", " ")), cluster);
    }
    assert_eq!(skeg_spec::starter("cloud", "demo"), None);
    assert_eq!(problems(&skeg_spec::starter("local", "a: \"b").unwrap()).len(), 1);
}

#[test]
fn the_schema_takes_the_loose_forms_that_the_reader_takes() {
    let schema = skeg_spec::schema();
    let spec = &schema["properties"]["spec"]["properties"];
    assert_eq!(spec["version"]["type"], json!(["string", "number", "boolean", "null"]));
    assert_eq!(spec["controlPlane"]["properties"]["hosts"]["items"]["type"], json!(["object", "string"]));
    assert_eq!(spec["artifacts"]["properties"]["source"]["enum"], json!(["upstream", "packages", null]));
    assert_eq!((&schema["required"], &schema["additionalProperties"]), (&json!(["metadata"]), &json!(false)));
    assert!(schema["properties"]["status"].is_object());
}

#[test]
fn the_crd_is_structural_and_has_a_place_for_every_stored_field() {
    let crd = skeg_spec::crd();
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    for (name, schema) in descendants("", root) {
        let untyped = name == "hosts" && schema["x-kubernetes-preserve-unknown-fields"] == true;
        assert!(schema["type"].is_string() || untyped, "{name}");
        assert!(schema["properties"].is_null() || schema["additionalProperties"].is_null(), "{name}");
    }
    assert_nothing_pruned(&json!(valid(FULL).spec), &root["properties"]["spec"]);
}

fn assert_nothing_pruned(value: &Value, schema: &Value) {
    assert!(schema.is_object(), "{value} would be pruned");
    match value {
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
        Value::Array(items) => items.iter().for_each(|item| assert_nothing_pruned(item, &schema["items"])),
        Value::Object(entries) => entries.iter().for_each(|(key, value)| {
            assert_nothing_pruned(value, schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]));
        }),
        _ => {}
    }
}
