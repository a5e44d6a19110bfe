//! Writes a cluster file as a person would: fields in the manual's order, and short things on one line.

use serde_json::{Map, Value};
use skeg_spec::foreign::by_look;

const WIDTH: usize = 100;

/// Other fields come after these, in alphabetical order.
const ORDER: &str = "apiVersion kind metadata spec address host repository name namespace version artifacts provider \
    replicas machine type cpus memoryMiB diskGiB user port identityFile jump nodeAddresses hosts controlPlane workers virtualIP endpoint \
    certificateNames schedulable key value effect hostPort hostPath nodePort nodePath labels taints ports mounts network \
    plugin pods services featureGates components mirrors username registries chart phase";

/// The keys under these are the user's, and have no order of ours.
const FREE: [&str; 6] = ["config", "values", "flags", "labels", "env", "secretValues"];

pub fn write(document: &Value) -> String {
    let mut text = String::new();
    block(document, 0, false, &mut text);
    text
}

fn ordered(entries: &Map<String, Value>, is_free: bool) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = entries.iter().collect();
    if !is_free {
        entries.sort_by_cached_key(|(key, _)| {
            ORDER.split_whitespace().position(|known| known == *key).unwrap_or(usize::MAX)
        });
    }
    entries
}

/// The indentation of its first line is already written.
fn block(value: &Value, indent: usize, is_free: bool, text: &mut String) {
    let children: Vec<_> = match value {
        Value::Object(entries) => {
            ordered(entries, is_free).into_iter().map(|(key, value)| (Some(key), value)).collect()
        }
        _ => value.as_array().into_iter().flatten().map(|item| (None, item)).collect(),
    };
    let (margin, inner) = (" ".repeat(indent), " ".repeat(indent + 2));
    for (index, (key, child)) in children.into_iter().enumerate() {
        let lead = key.map_or("-".into(), |key| format!("{}:", string(key, false)));
        let is_free = is_free || key.is_some_and(|key| FREE.contains(&key.as_str()));
        *text += if index == 0 { "" } else { &margin };
        *text += &lead;
        if let Some(lines) = child.as_str().filter(|lines| suits_a_block(lines)) {
            *text += if lines.ends_with('\n') { " |\n" } else { " |-\n" };
            lines.lines().for_each(|line| text.extend([if line.is_empty() { "" } else { &inner }, line, "\n"]));
        } else if let Some(line) = one_line(child, key.is_none(), is_free, WIDTH.saturating_sub(indent + lead.len())) {
            text.extend([" ", &line, "\n"]);
        } else {
            text.extend(if key.is_some() { ["\n", &inner] } else { [" ", ""] });
            block(child, indent + 2, is_free, text);
        }
    }
}

/// A scalar, a short list of them, or a list's item that is a short mapping of them.
fn one_line(value: &Value, is_item: bool, is_free: bool, room: usize) -> Option<String> {
    let line = match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| scalar(item, true)).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Value::Object(entries)
            if entries.is_empty() || (is_item && entries.len() > 1 && !entries.contains_key("replicas")) =>
        {
            let entry = |(key, value): (&String, _)| Some(format!("{}: {}", string(key, true), scalar(value, true)?));
            format!("{{{}}}", ordered(entries, is_free).into_iter().map(entry).collect::<Option<Vec<_>>>()?.join(", "))
        }
        _ => return scalar(value, false),
    };
    (line.len() < room.max(3)).then_some(line)
}

fn scalar(value: &Value, in_brackets: bool) -> Option<String> {
    match value {
        Value::Array(_) | Value::Object(_) => None,
        Value::String(text) => Some(string(text, in_brackets)),
        other => Some(other.to_string()),
    }
}

fn string(text: &str, in_brackets: bool) -> String {
    let inner = if in_brackets { "-_./+=@%~*" } else { "-_./+=@%~*:," };
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphanumeric() || "/.~".contains(first))
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || inner.contains(letter))
        && !text.ends_with(':')
        && !["~", "null", "y", "n", ".inf", ".nan", "..."].iter().any(|word| word.eq_ignore_ascii_case(text))
        && by_look(text).is_ok_and(|look| look.is_string());
    if is_plain {
        return text.into();
    }
    let escape = |letter: char| if is_odd(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    Value::from(text).to_string().chars().map(escape).collect()
}

/// What YAML takes for a line end, or does not allow as it is.
fn is_odd(letter: char) -> bool {
    letter.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(letter)
}

fn suits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.lines().all(|line| !line.ends_with(' '))
        && !text.chars().any(|letter| letter != '\n' && is_odd(letter))
}
