//! kcli's parameters, from files and from `-P`.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;
use skeg_spec::foreign::quoted;
use skeg_spec::{Invalid, Problem};

use crate::File;
use crate::source::{Node, Reader};

const FLAG: &str = "-P";

/// Mappings, of which a later one replaces the keys of those before.
#[derive(Clone, Default)]
pub struct Parameters {
    values: HashMap<Rc<str>, Node>,
    /// Where to say what follows from one of kcli's defaults.
    last: Option<Node>,
}

impl Parameters {
    pub fn add(&mut self, layer: &Node) {
        layer.otherwise("skeg has no such setting");
        for (key, value) in layer.entries() {
            if let Some(earlier) = self.values.insert(key.clone(), value.clone()) {
                earlier.otherwise("a later value replaces it");
            }
        }
        self.last = Some(layer.clone());
    }

    pub fn given(&self, key: &str) -> Option<&Node> {
        self.values.get(key)
    }

    pub fn get(&self, key: &str) -> Node {
        self.given(key).cloned().unwrap_or_else(|| self.last.as_ref().expect("there is a file").key(key))
    }

    pub fn all(&self) -> impl Iterator<Item = (&Rc<str>, &Node)> {
        self.values.iter()
    }
}

/// The words of `-P`, as a mapping.
pub fn from_flags(flags: &[String], reader: &mut Reader) -> Result<Vec<Node>, Invalid> {
    let (mut text, mut seen) = (String::new(), HashSet::new());
    for flag in flags {
        let Some((key, value)) = flag.split_once('=').filter(|(key, _)| !key.is_empty()) else {
            return Err(Problem::new(FLAG, "a parameter has no name or no `=`", "write `-P KEY=VALUE`").into());
        };
        if !seen.insert(key) {
            return Err(Problem::new(FLAG, format!("the parameter {} appears twice", quoted(key)), "keep one").into());
        }
        text += &format!("{}: {}\n", Value::from(key), as_yaml(value));
    }
    reader.read(&File { name: FLAG.into(), text }, None, &|_| None)
}

fn as_yaml(value: &str) -> String {
    let is_digits = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
    match value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        // A Python literal, which is YAML too.
        Some(items) if items.is_empty() || items.contains('{') => value.replace(['\r', '\n'], " "),
        Some(items) => items.split(',').map(str::trim).collect::<Value>().to_string(),
        None if value == "None" => "null".into(),
        None if is_digits || ["true", "false"].contains(&&*value.to_ascii_lowercase()) => value.into(),
        None => Value::from(value).to_string(),
    }
}
