//! The form of the file, taken once from the types. The reader, the editors' schema and the CRD all follow it.
//!
//! Three schema keywords on the types steer it: `format` (of a text, or of each text in a list or mapping),
//! `x-shorthand` (the field that a plain text stands for) and `x-ignored` (fields that are accepted and dropped).

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::Cluster;

pub static CLUSTER: LazyLock<Shape> = LazyLock::new(|| {
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    Shape::of(generator.into_root_schema_for::<Cluster>().as_value(), None)
});

pub enum Shape {
    Text(Format),
    Choice(Vec<String>),
    Boolean,
    /// A whole number from zero up to this one.
    Count(u64),
    List(Box<Shape>),
    /// A mapping whose keys the user chooses.
    Map(Box<Shape>),
    Record(Record),
    /// A mapping that holds anything.
    Patch,
}

#[derive(Clone, Copy)]
pub enum Format {
    Any,
    Address,
    Range,
    Path,
    Span,
    Version,
}

pub struct Record {
    pub properties: Vec<Property>,
    pub shorthand: Option<String>,
    pub ignored: Vec<String>,
}

pub struct Property {
    pub name: String,
    pub description: Option<String>,
    pub required: bool,
    pub shape: Shape,
}

impl Shape {
    fn of(schema: &Value, outer_format: Option<&str>) -> Self {
        let format = schema["format"].as_str().or(outer_format);
        // An optional field has `null` as a second type.
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        match (kind, &schema["additionalProperties"]) {
            (Some("string"), _) if schema["enum"].is_array() => Self::Choice(texts(&schema["enum"])),
            (Some("string"), _) => Self::Text(Format::named(format)),
            (Some("boolean"), _) => Self::Boolean,
            (Some("integer"), _) => Self::Count(schema["maximum"].as_u64().unwrap_or(u32::MAX.into())),
            (Some("array"), _) => Self::List(Self::of(&schema["items"], format).into()),
            (Some("object"), Value::Bool(false)) => Self::Record(Record::of(schema, format)),
            (Some("object"), values @ Value::Object(_)) => Self::Map(Self::of(values, format).into()),
            (Some("object"), _) => Self::Patch,
            _ => unreachable!("the cluster's types have a schema that the reader does not know: {schema}"),
        }
    }
}

impl Format {
    fn named(name: Option<&str>) -> Self {
        match name {
            Some("ip") => Self::Address,
            Some("cidr") => Self::Range,
            Some("path") => Self::Path,
            Some("span") => Self::Span,
            Some("version") => Self::Version,
            _ => Self::Any,
        }
    }
}

impl Record {
    fn of(schema: &Value, format: Option<&str>) -> Self {
        let required = texts(&schema["required"]);
        let properties = schema["properties"].as_object().into_iter().flatten().map(|(name, schema)| Property {
            name: name.clone(),
            description: schema["description"].as_str().map(Into::into),
            required: required.contains(name),
            shape: Shape::of(schema, format),
        });
        Self {
            properties: properties.collect(),
            shorthand: schema["x-shorthand"].as_str().map(Into::into),
            ignored: texts(&schema["x-ignored"]),
        }
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties.iter().find(|property| property.name == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().map(|property| property.name.as_str())
    }

    pub fn required(&self) -> impl Iterator<Item = &Property> {
        self.properties.iter().filter(|property| property.required)
    }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
}
