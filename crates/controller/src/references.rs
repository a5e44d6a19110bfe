//! On a resource each path of the cluster file has a twin, `…SecretRef`, that names a key of a Secret instead.

use std::sync::LazyLock;

use anyhow::Result;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use skeg_spec::bad_input;

use crate::contents::Content;
use crate::refuse;

const SUFFIX: &str = "SecretRef";
/// In a route, stands for every item of a list.
const EACH: &str = "*";
/// Folders and programs, which no Secret can hold, each with what to do instead.
const WITHOUT_TWIN: [(&str, &str); 4] = [
    (
        "bundle",
        "have the controller's image carry the programs, with `skeg fleet init --version`, and name a registry for images",
    ),
    ("hostPath", "only a local cluster has mounts, so keep it with `skeg apply`"),
    ("kustomize", "give what `kustomize build` prints as `manifests`"),
    ("nodeBinaries", "nodes get the controller's own binary, so use a management cluster of their architecture"),
];

/// A field that holds a path, or a list or mapping of them.
struct PathField {
    /// From `spec` to the mapping that has it.
    route: Vec<String>,
    name: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    One,
    List,
    Map,
}

/// Taken from the types, so that a new path is refused without anybody thinking of it.
static FIELDS: LazyLock<Vec<PathField>> = LazyLock::new(|| {
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    path_fields(generator.into_root_schema_for::<skeg_spec::Spec>().as_value(), &[])
});

fn path_fields(schema: &Value, route: &[String]) -> Vec<PathField> {
    let then = |step: &str| [route, &[step.into()]].concat();
    if schema["items"].is_object() {
        return path_fields(&schema["items"], &then(EACH));
    }
    let fields = schema["properties"].as_object().into_iter().flatten().flat_map(|(name, field)| {
        let kind = match field {
            _ if field["format"] != "path" => return path_fields(field, &then(name)),
            _ if field["items"].is_object() => Kind::List,
            _ if field["type"] == "object" => Kind::Map,
            _ => Kind::One,
        };
        vec![PathField { route: route.into(), name: name.clone(), kind }]
    });
    fields.collect()
}

impl PathField {
    /// Its twin's name, or else what to do without one.
    fn twin(&self) -> Result<String, &'static str> {
        let lacking = WITHOUT_TWIN.iter().find(|(name, _)| *name == self.name);
        lacking.map_or_else(|| Ok(format!("{}{SUFFIX}", self.name)), |(_, advice)| Err(*advice))
    }

    /// The mappings of `spec` that may have it, each with the field's full name there.
    fn parents<'a>(&self, spec: &'a mut Value) -> Vec<(String, &'a mut Map<String, Value>)> {
        let mut found = vec![("spec".to_owned(), spec)];
        for step in &self.route {
            let below = |(place, value): (String, &'a mut Value)| -> Vec<(String, &'a mut Value)> {
                match value {
                    Value::Array(items) => {
                        items.iter_mut().enumerate().map(|(index, item)| (format!("{place}[{index}]"), item)).collect()
                    }
                    value => Vec::from_iter(value.get_mut(step).map(|inner| (format!("{place}.{step}"), inner))),
                }
            };
            found = found.into_iter().flat_map(below).collect();
        }
        let named =
            |(place, value): (String, &'a mut Value)| Some((format!("{place}.{}", self.name), value.as_object_mut()?));
        found.into_iter().filter_map(named).collect()
    }

    /// Moves the field's value from one of its names to the other, and has `convert` replace each file in it.
    fn rename(&self, parent: &mut Map<String, Value>, names: [&str; 2], place: &str, convert: Convert) -> Result<()> {
        let Some(mut value) = parent.remove(names[0]) else { return Ok(()) };
        let content = match (self.route.last().map(String::as_str), &*self.name) {
            (_, "kubeconfig") => Content::Kubeconfig { context: parent.get("context").and_then(Value::as_str) },
            (Some("ssh"), "configFile") => Content::SshConfig,
            _ => Content::Data,
        };
        let usage = Usage { place, content };
        let files: Vec<&mut Value> = match (self.kind, &mut value) {
            (Kind::List, Value::Array(items)) => items.iter_mut().collect(),
            (Kind::Map, Value::Object(entries)) => entries.values_mut().collect(),
            (_, value) => vec![value],
        };
        for file in files {
            *file = convert(file, &usage)?;
        }
        parent.insert(names[1].into(), value);
        Ok(())
    }
}

/// What a file is for.
pub struct Usage<'a> {
    /// The full name of its field.
    pub place: &'a str,
    pub content: Content<'a>,
}

impl Usage<'_> {
    pub fn harmless(&self, given: Vec<u8>) -> Result<Vec<u8>> {
        self.content.harmless(given).map_err(|error| bad_input(error.context(format!("`{}`", self.place))))
    }
}

type Convert<'a> = &'a mut dyn FnMut(&Value, &Usage) -> Result<Value>;

/// Turns a resource's `spec` into a file's. `convert` gets each reference, and answers a path.
pub fn to_paths(spec: &mut Value, convert: Convert) -> Result<()> {
    for field in FIELDS.iter() {
        for (place, parent) in field.parents(spec) {
            match field.twin() {
                Ok(twin) if parent.contains_key(&field.name) => {
                    refuse!("`{place}` would be a file of the controller's; name a Secret in `{twin}` instead")
                }
                Ok(twin) => field.rename(parent, [&twin, &field.name], &format!("{place}{SUFFIX}"), convert)?,
                Err(advice) if parent.contains_key(&field.name) => refuse!("a resource takes no `{place}`; {advice}"),
                Err(_) => {}
            }
        }
    }
    Ok(())
}

/// Turns a file's `spec` into a resource's. `convert` gets each path, and answers a reference.
pub fn to_references(spec: &mut Value, convert: Convert) -> Result<()> {
    for field in FIELDS.iter() {
        let Ok(twin) = field.twin() else { continue };
        for (place, parent) in field.parents(spec) {
            field.rename(parent, [&field.name, &twin], &place, convert)?;
        }
    }
    Ok(())
}

/// The `CustomResourceDefinition` of `Cluster`. It keeps the paths, so that they are refused rather than dropped.
pub fn crd() -> Value {
    let text = json!({"type": "string"});
    let reference = json!({"type": "object", "properties": {"name": text, "key": text}, "required": ["name", "key"]});
    let mut crd = skeg_spec::crd();
    let version = &mut crd["spec"]["versions"][0];
    for field in FIELDS.iter() {
        let step = |step: &String| if step == EACH { "/items".into() } else { format!("/properties/{step}") };
        let route: String = field.route.iter().map(step).collect();
        let parent = version.pointer_mut(&format!("/schema/openAPIV3Schema/properties/spec{route}"));
        // A host's entry is untyped.
        let (Some(parent), Ok(twin)) = (parent.filter(|it| it["properties"].is_object()), field.twin()) else {
            continue;
        };
        parent["properties"][twin] = match field.kind {
            Kind::One => reference.clone(),
            Kind::List => json!({"type": "array", "items": reference}),
            Kind::Map => json!({"type": "object", "additionalProperties": reference}),
        };
        if let Some(Value::Array(required)) = parent.get_mut("required") {
            required.retain(|name| *name != *field.name);
        }
    }
    let column = |(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path});
    let columns = [
        ("Provider", "string", ".status.provider"),
        ("Version", "string", ".status.version"),
        ("State", "string", ".status.conditions[0].reason"),
        ("Endpoint", "string", ".status.endpoint"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    version["additionalPrinterColumns"] = columns.into_iter().map(column).collect();
    crd
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_in_lists_mappings_and_hosts_go_to_references_and_back_and_are_refused_as_they_are() {
        let file = json!({
            "provider": {"ssh": {"identityFile": "a"}},
            "workers": [{"hosts": ["one", {"address": "two", "sudoPasswordFile": "b"}]}],
            "addons": [{"valuesFiles": ["c", "d"], "secretValues": {"name": "e"}}],
        });
        let mut spec = file.clone();
        to_references(&mut spec, &mut |path, _| Ok(json!({"name": "files", "key": path}))).unwrap();
        assert_eq!(spec["workers"][0]["hosts"][1]["sudoPasswordFileSecretRef"]["key"], "b");
        assert_eq!(spec["addons"][0]["valuesFilesSecretRef"][1]["key"], "d");
        assert_eq!(spec["addons"][0]["secretValuesSecretRef"]["name"]["key"], "e");
        let mut to_key = |reference: &Value, _: &Usage| -> Result<Value> { Ok(reference["key"].clone()) };
        to_paths(&mut spec, &mut to_key).unwrap();
        assert_eq!(spec, file);
        for (key, value) in file.as_object().unwrap() {
            let refusal = to_paths(&mut json!({key: value}), &mut to_key).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("`spec.{key}")), "{refusal}");
        }
    }
}
