//! Walks a document against the shape of a cluster, and makes JSON that the types are sure to accept.
//!
//! A value that does not fit is reported and left out, or replaced where leaving it out is not possible.
//! That way the rest of the cluster can still be checked.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::scalar::{self, Refusal, Typed};
use super::suggest;
use super::tree::{Content, Entry, Node};
use crate::field::{Field, Step};
use crate::invalid::Place;
use crate::report::{Finding, Report, Target};
use crate::schema::shape::{CLUSTER, Format, Record, Shape};

pub struct Walk<'a> {
    root: &'a Node,
    folder: &'a Path,
    pub report: Report,
    /// Entries that were read as the field that they are a slip for.
    misspelt: HashMap<Vec<Step>, &'a Entry>,
}

impl<'a> Walk<'a> {
    pub fn new(root: &'a Node, folder: &'a Path, report: Report) -> Self {
        Self { root, folder, report, misspelt: HashMap::new() }
    }

    pub fn cluster(&mut self) -> Option<Value> {
        self.value(self.root, &CLUSTER, &Field::default())
    }

    /// Where a finding belongs: at its field, or else at the nearest one around it that the file has.
    pub fn locate(&self, finding: &Finding) -> Place {
        if let Target::Place(place) = finding.target {
            return place;
        }
        let steps = finding.field.steps();
        let (mut key, mut node) = (self.root.place, self.root);
        for (depth, step) in steps.iter().enumerate() {
            let child = match (step, &node.content) {
                (Step::Index(index), Content::List(items)) => items.get(*index).map(|item| (item.place, &**item)),
                (Step::Index(_), _) => None,
                (Step::Key(name), _) => {
                    let entry = node.entry(name).or_else(|| self.misspelt.get(&steps[..=depth]).copied());
                    entry.map(|entry| (entry.place, &*entry.value))
                }
            };
            let Some(child) = child else { return key };
            (key, node) = child;
        }
        if matches!(finding.target, Target::Value) && node.text().is_some() { node.place } else { key }
    }

    fn value(&mut self, node: &'a Node, shape: &Shape, field: &Field) -> Option<Value> {
        match self.typed(node, shape, field) {
            Ok(value) => Some(value),
            Err(Refusal { message, hint }) => {
                self.report.value(field, message, hint);
                self.report.mark_unread(field);
                None
            }
        }
    }

    fn typed(&mut self, node: &'a Node, shape: &Shape, field: &Field) -> Typed {
        match (shape, &node.content) {
            (Shape::Text(format), Content::Scalar { text, .. }) => scalar::formatted(text, *format, self.folder),
            (Shape::Choice(choices), Content::Scalar { text, .. }) => scalar::choice(text, choices),
            (Shape::Boolean, Content::Scalar { text, .. }) => scalar::boolean(text),
            (Shape::Count(most), Content::Scalar { text, .. }) => scalar::count(text, *most),
            (Shape::Record(Record { shorthand: Some(_), .. }), Content::Scalar { text, .. }) => Ok(json!(text)),
            (Shape::Record(record), Content::Map(entries)) => Ok(self.record(entries, record, field)),
            (Shape::Patch, Content::Map(_)) => Ok(self.untyped(node, field)),
            (Shape::List(shape), Content::List(items)) => Ok(field
                .items(items)
                .map(|(field, item)| self.value(item, shape, &field).unwrap_or_else(|| stand_in(shape)))
                .collect()),
            (Shape::Map(shape), Content::Map(entries)) => Ok(entries
                .iter()
                .filter_map(|entry| Some((&*entry.key, self.value(&entry.value, shape, &field.key(&entry.key))?)))
                .collect()),
            (shape, content) => Err(mismatch(shape, content)),
        }
    }

    fn record(&mut self, entries: &'a [Entry], record: &Record, field: &Field) -> Value {
        let mut object = Map::new();
        for entry in entries.iter().filter(|entry| !record.ignored.iter().any(|name| **name == *entry.key)) {
            let name = if record.property(&entry.key).is_some() {
                Some(&*entry.key)
            } else {
                self.unknown(entry, entries, record, field)
            };
            let Some(property) = name.and_then(|name| record.property(name)) else { continue };
            let value = match (&entry.value.content, &property.shape) {
                // `ssh:` with nothing after it still makes a choice.
                (Content::Null, Shape::Record(inner)) if inner.required().next().is_none() => Some(json!({})),
                (Content::Null, _) => None,
                (_, shape) => self.value(&entry.value, shape, &field.key(&property.name)),
            };
            object.extend(value.map(|value| (property.name.clone(), value)));
        }
        for property in record.required() {
            object.entry(&property.name).or_insert_with(|| {
                let field = field.key(&property.name);
                let hint = match &property.shape {
                    Shape::Record(inner) => format!("add `{}`; {}", property.name, suggest::fields(inner)),
                    _ => format!("add `{}` with a value", property.name),
                };
                self.report.key(&field, "this field is required", hint);
                self.report.mark_unread(&field);
                stand_in(&property.shape)
            });
        }
        object.into()
    }

    /// Reports a field that `record` lacks, and returns the one to read it as.
    fn unknown<'r>(
        &mut self,
        entry: &'a Entry,
        siblings: &[Entry],
        record: &'r Record,
        parent: &Field,
    ) -> Option<&'r str> {
        let field = parent.key(&entry.key);
        // Guessing is slow, and wasted on problems that are only counted.
        let (meant, hint) = if self.report.is_full() {
            (None, String::new())
        } else if let Some(name) = suggest::closest(&entry.key, record.names()) {
            (Some(name), format!("did you mean `{name}`?"))
        } else {
            (None, suggest::stray_field(&entry.key, record))
        };
        self.report.key(&field, "unknown field", hint);
        self.report.mark_unread(&field);
        let meant = meant.filter(|name| siblings.iter().all(|sibling| *sibling.key != **name))?;
        self.misspelt.insert(parent.key(meant).steps().to_vec(), entry);
        Some(meant)
    }

    fn untyped(&mut self, node: &Node, field: &Field) -> Value {
        match &node.content {
            Content::Null => Value::Null,
            Content::Scalar { text, plain: false } => json!(text),
            Content::Scalar { text, plain: true } => {
                scalar::by_look(text).unwrap_or_else(|Refusal { message, hint }| {
                    self.report.add(field, Target::Place(node.place), message, hint);
                    Value::Null
                })
            }
            Content::List(items) => items.iter().map(|item| self.untyped(item, field)).collect(),
            Content::Map(entries) => {
                entries.iter().map(|entry| (&*entry.key, self.untyped(&entry.value, field))).collect()
            }
        }
    }
}

fn mismatch(shape: &Shape, content: &Content) -> Refusal {
    let (expected, hint) = match (shape, content) {
        (Shape::Text(_), Content::Null) => ("text", "write \"\" for empty text, or remove the entry".into()),
        (Shape::Text(_), _) => ("text", "write one value, in quotes if it holds `: ` or starts with a bracket".into()),
        (Shape::Choice(choices), _) => ("text", format!("write one of: {}", choices.join(", "))),
        (Shape::Boolean, _) => ("a boolean", "write true or false".into()),
        (Shape::Count(_), _) => ("a whole number", "write digits only".into()),
        (Shape::List(_), _) => {
            ("a list", "write `[one, two]`, or start each item on a line of its own with `- `".into())
        }
        (Shape::Map(_) | Shape::Patch, _) => {
            ("a mapping", "write each entry as `key: value`, with no dash before it".into())
        }
        (Shape::Record(record), _) => ("a mapping", suggest::fields(record)),
    };
    let found = match content {
        Content::Null => "nothing",
        Content::Scalar { .. } => "a single value",
        Content::List(_) => "a list",
        Content::Map(_) => "a mapping",
    };
    Refusal { message: format!("expected {expected}, found {found}"), hint }
}

/// Takes the place of a list item or a required field that could not be read.
fn stand_in(shape: &Shape) -> Value {
    match shape {
        Shape::Text(Format::Any | Format::Path) => json!(""),
        Shape::Text(Format::Address) => json!("0.0.0.0"),
        Shape::Text(Format::Range) => json!("0.0.0.0/32"),
        Shape::Text(Format::Span) => json!("0s"),
        Shape::Text(Format::Version) => json!("1.0"),
        Shape::Choice(choices) => json!(choices[0]),
        Shape::Boolean => json!(false),
        Shape::Count(_) => json!(0),
        Shape::List(_) => json!([]),
        Shape::Map(_) | Shape::Patch => json!({}),
        Shape::Record(record) => {
            record.required().map(|property| (&*property.name, stand_in(&property.shape))).collect()
        }
    }
}
