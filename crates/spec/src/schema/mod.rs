//! The JSON Schema for editors, and the custom resource definition.

pub mod shape;

use serde_json::{Value, json};

use crate::{API_VERSION, KIND};
use shape::{CLUSTER, Format, Property, Record, Shape};

/// The JSON Schema of one document. It accepts whatever [`crate::load`] does, and cannot see all that it refuses.
pub fn schema() -> Value {
    let mut schema = lenient(&CLUSTER);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("skeg cluster file");
    schema
}

/// The `CustomResourceDefinition` of `Cluster`.
pub fn crd() -> Value {
    let (group, version) = API_VERSION.split_once('/').expect("the API version has a group");
    let mut schema = structural(&CLUSTER);
    // The API server owns these, and refuses a definition that says more about them.
    schema["properties"]["apiVersion"] = json!({"type": "string"});
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});
    schema["properties"]["status"] = structural(&Shape::Patch);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("clusters.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": KIND, "listKind": format!("{KIND}List"), "plural": "clusters", "singular": "cluster"},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

/// An editor types scalars by their look, while the reader goes by the field.
fn lenient(shape: &Shape) -> Value {
    match shape {
        Shape::Text(Format::Address | Format::Range | Format::Span) => json!({"type": ["string"]}),
        Shape::Text(_) => json!({"type": ["string", "number", "boolean"]}),
        Shape::Choice(choices) => json!({"type": ["string"], "enum": choices}),
        Shape::Boolean => json!({"type": ["boolean", "string"], "pattern": boolean_pattern()}),
        Shape::Count(most) => {
            json!({"type": ["integer", "string"], "minimum": 0, "maximum": most, "pattern": "^[0-9]+$"})
        }
        Shape::List(items) => json!({"type": ["array"], "items": lenient(items)}),
        Shape::Map(values) => json!({"type": ["object"], "additionalProperties": lenient(values)}),
        Shape::Patch => json!({"type": ["object"]}),
        Shape::Record(record) => {
            let mut schema = object(record, |property| {
                let schema = lenient(&property.shape);
                if property.required { schema } else { or_null(schema) }
            });
            schema["type"] = if record.shorthand.is_some() { json!(["object", "string"]) } else { json!(["object"]) };
            schema["additionalProperties"] = json!(false);
            for name in &record.ignored {
                schema["properties"][name] = json!({"description": "Ignored."});
            }
            schema
        }
    }
}

fn boolean_pattern() -> String {
    let any_case =
        |word: &str| word.chars().map(|letter| format!("[{letter}{}]", letter.to_ascii_uppercase())).collect();
    let words: Vec<String> = crate::read::BOOLEANS.iter().map(|(word, _)| any_case(word)).collect();
    format!("^({})$", words.join("|"))
}

fn or_null(mut schema: Value) -> Value {
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null)] {
        if let Some(Value::Array(allowed)) = schema.get_mut(keyword) {
            allowed.push(null);
        }
    }
    schema
}

/// Kubernetes wants one type for each field, or none.
fn structural(shape: &Shape) -> Value {
    match shape {
        Shape::Text(_) => json!({"type": "string"}),
        Shape::Choice(choices) => json!({"type": "string", "enum": choices}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::Count(most) => json!({"type": "integer", "minimum": 0, "maximum": most}),
        Shape::List(items) => json!({"type": "array", "items": structural(items)}),
        Shape::Map(values) => json!({"type": "object", "additionalProperties": structural(values)}),
        Shape::Patch => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        Shape::Record(Record { shorthand: Some(_), .. }) => json!({"x-kubernetes-preserve-unknown-fields": true}),
        Shape::Record(record) => object(record, |property| structural(&property.shape)),
    }
}

fn object(record: &Record, schema_of: impl Fn(&Property) -> Value) -> Value {
    let mut schema = json!({"type": "object", "properties": {}});
    for property in &record.properties {
        schema["properties"][&property.name] = schema_of(property);
        if let Some(description) = &property.description {
            schema["properties"][&property.name]["description"] = json!(description);
        }
    }
    if record.required().next().is_some() {
        schema["required"] = record.required().map(|property| property.name.as_str()).collect();
    }
    schema
}
