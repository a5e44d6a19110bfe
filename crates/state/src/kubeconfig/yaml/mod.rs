//! YAML that can be edited without interpreting it.
//!
//! Parsers disagree on what `no`, `0644` or `1e3` mean. Here a bare scalar stays bare and a quoted one quoted,
//! so every reader sees what it saw before. Order and comments stay too; aliases are written out.

mod parse;
mod render;

use serde_json::Value;

pub struct Document {
    pub root: Node,
    comments: Vec<Comment>,
}

struct Comment {
    text: String,
    /// The number of the scalar that it goes with.
    scalar: usize,
    /// It ends that scalar's line, rather than standing above it.
    trailing: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Node {
    tag: Option<String>,
    content: Content,
}

#[derive(Clone, PartialEq)]
enum Content {
    Scalar(Scalar),
    Sequence(Vec<Node>),
    Mapping(Vec<(Node, Node)>),
}

#[derive(Clone)]
struct Scalar {
    text: String,
    bare: bool,
    /// Counts the scalars that were read, from 1.
    number: usize,
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, self.bare) == (&other.text, other.bare)
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::Scalar(Scalar { text: "null".into(), bare: true, number: 0 })
    }
}

impl Node {
    fn from_json(value: &Value) -> Self {
        let scalar = |text: String, bare| Content::Scalar(Scalar { text, bare, number: 0 });
        let content = match value {
            Value::String(text) => scalar(text.clone(), is_plainly_text(text)),
            Value::Array(items) => Content::Sequence(items.iter().map(Self::from_json).collect()),
            Value::Object(fields) => Content::Mapping(
                fields.iter().map(|(key, value)| (Self::from_json(&key[..].into()), Self::from_json(value))).collect(),
            ),
            other => scalar(other.to_string(), true),
        };
        Self { tag: None, content }
    }

    /// For looking only: a bare scalar that is not JSON counts as text.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(Scalar { text, bare, .. }) => match self.text() {
                None => Value::Null,
                Some(_) if *bare && self.tag.is_none() => text.parse().unwrap_or_else(|_| text[..].into()),
                Some(text) => text.into(),
            },
            Content::Sequence(items) => items.iter().map(Self::to_json).collect(),
            Content::Mapping(fields) => {
                fields.iter().filter_map(|(key, value)| Some((key.text()?, value.to_json()))).collect()
            }
        }
    }

    /// The text of a scalar that is not null.
    pub fn text(&self) -> Option<&str> {
        let Content::Scalar(Scalar { text, bare, .. }) = &self.content else { return None };
        (!bare || !["", "~", "null", "Null", "NULL"].contains(&&text[..])).then_some(text)
    }

    /// Of two equal keys the last counts, as in kubectl.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Content::Mapping(fields) = &self.content else { return None };
        fields.iter().rfind(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    pub fn items(&self) -> &[Self] {
        if let Content::Sequence(items) = &self.content { items } else { &[] }
    }

    /// Makes this a sequence if it is none.
    pub fn items_mut(&mut self) -> &mut Vec<Self> {
        if !matches!(self.content, Content::Sequence(_)) {
            *self = Self { tag: None, content: Content::Sequence(Vec::new()) };
        }
        let Content::Sequence(items) = &mut self.content else { unreachable!() };
        items
    }

    /// Makes this a mapping if it is none, and adds `key` if it is missing.
    pub fn field(&mut self, key: &str) -> &mut Self {
        if !matches!(self.content, Content::Mapping(_)) {
            *self = Self { tag: None, content: Content::Mapping(Vec::new()) };
        }
        let Content::Mapping(fields) = &mut self.content else { unreachable!() };
        let position = fields.iter().rposition(|(name, _)| name.text() == Some(key)).unwrap_or_else(|| {
            fields.push((Self::from_json(&key.into()), Self::default()));
            fields.len() - 1
        });
        &mut fields[position].1
    }

    /// An equal value stays as it was written.
    pub fn set(&mut self, key: &str, value: &Value) {
        let field = self.field(key);
        if field.to_json() != *value {
            *field = Self::from_json(value);
        }
    }

    pub fn remove(&mut self, key: &str) {
        if let Content::Mapping(fields) = &mut self.content {
            fields.retain(|(name, _)| name.text() != Some(key));
        }
    }
}

/// Whether every YAML reader takes `text` for a string without quotes.
fn is_plainly_text(text: &str) -> bool {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:+=".contains(c))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}
