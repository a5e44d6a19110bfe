//! The ways in which tools list a program's flags.

use std::collections::HashMap;

use skeg_spec::foreign::quoted;

use crate::source::{Node, SECRET, names_a_secret};

/// Given again, each of these adds to its list.
const LISTS: &str = "api-audiences authorization-mode controllers disable-admission-plugins enable-admission-plugins \
    runtime-config tls-cipher-suites";
/// The first one signs tokens, and the others are only accepted.
const ISSUER: &str = "service-account-issuer";

/// A flag, however the tool lists it.
pub struct Argument {
    pub name: String,
    pub value: String,
    pub source: Node,
}

/// From a mapping, a list of `name` and `value`, or a list of `--name=value`.
pub fn arguments(list: &Node) -> Vec<Argument> {
    let pair = |name: &str, value: &Node| {
        let text = value.read().or_else(|| (!value.is_secret()).then_some(""))?;
        Some(Argument { name: name.trim_start_matches('-').into(), value: text.into(), source: value.clone() })
    };
    if !list.is_list() {
        return list.entries().iter().filter_map(|(name, value)| pair(name, value)).collect();
    }
    let (mut found, mut items) = (Vec::new(), list.items().iter().peekable());
    while let Some(item) = items.next() {
        if item.is_map() {
            found.extend(item.get("name").text().and_then(|name| pair(name, &item.get("value"))));
            continue;
        }
        let Some(text) = item.read() else { continue };
        let is_value = |next: &&Node| text.starts_with('-') && !next.peek().is_some_and(|next| next.starts_with('-'));
        let next = if text.contains(['=', ' ']) { None } else { items.next_if(is_value) };
        match next {
            Some(value) => found.extend(pair(text, value).inspect(|_| item.take())),
            None => found.extend(argument(item, text)),
        }
    }
    without_repeats(found)
}

/// A flag has one value in a cluster file. Of those that this leaves repeated, the last counts.
fn without_repeats(arguments: Vec<Argument>) -> Vec<Argument> {
    let (mut kept, mut places) = (Vec::<Argument>::new(), HashMap::new());
    for argument in arguments {
        let first = *places.entry(argument.name.clone()).or_insert(kept.len());
        match kept.get_mut(first) {
            Some(_) if argument.name == ISSUER => argument.leave("a cluster file has one issuer, which is the first"),
            Some(first) if LISTS.split_whitespace().any(|list| list == argument.name) => {
                first.value.extend([",", &argument.value]);
                argument.source.take();
            }
            _ => kept.push(argument),
        }
    }
    kept
}

/// `--name=value`, `--name value` or `--name`, which is all or part of the text of `source`.
pub fn argument(source: &Node, text: &str) -> Option<Argument> {
    let (name, value) =
        text.trim_start_matches('-').split_once(['=', ' ']).unwrap_or((text.trim_start_matches('-'), "true"));
    let value = value.trim().trim_matches(['"', '\'']);
    if names_a_secret(name) && !["true", "false"].contains(&value) {
        source.take();
        source.omit(format!("{}: {SECRET}", quoted(name)));
        return None;
    }
    Some(Argument { name: name.into(), value: value.into(), source: source.clone() })
}

impl Argument {
    /// Other flags may have the same source.
    pub fn leave(&self, reason: &str) {
        self.source.take();
        self.source.omit(reason);
    }
}
