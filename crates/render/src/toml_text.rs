//! TOML that every containerd reads.
//!
//! The parser of containerd 1 ends a string in triple quotes too early if its text ends with a quote, and takes neither
//! brackets nor escapes in a table's heading. A general writer makes all of these.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

pub(crate) fn document(root: &Value) -> Result<String> {
    Ok(tables(&[], root.as_object().context("it is no table")?)?.trim_start().into())
}

/// JSON's escapes are TOML's too.
pub(crate) fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.into() } else { quoted(name) }
}

/// A table's own values under its heading, and then the tables within it.
fn tables(heading: &[&str], entries: &Map<String, Value>) -> Result<String> {
    let (mut own, mut inner) = (String::new(), String::new());
    for (name, value) in entries {
        let name = key(name);
        match value.as_object().filter(|_| !name.contains(['[', ']', '\\'])) {
            Some(table) => inner += &tables(&[heading, &[&name]].concat(), table)?,
            None => own += &format!("{name} = {}\n", inline(value)?),
        }
    }
    let is_implied = heading.is_empty() || (own.is_empty() && !inner.is_empty());
    Ok(if is_implied { own + &inner } else { format!("\n[{}]\n{own}{inner}", heading.join(".")) })
}

fn inline(value: &Value) -> Result<String> {
    Ok(match value {
        Value::Null => bail!("TOML has no `null`"),
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Result<Vec<_>>>()?.join(", ")),
        Value::Object(entries) => {
            let pairs = entries.iter().map(|(name, value)| Ok(format!("{} = {}", key(name), inline(value)?)));
            format!("{{ {} }}", pairs.collect::<Result<Vec<_>>>()?.join(", "))
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_is_read_back_without_triple_quotes_or_odd_headings() {
        let texts = ["", "a'b\"", "a\\b'", "]\n[plugins]\nx = 1", "\t\r\x01\x7f é", "[fd00::1]:5000", "a.b"];
        let entries = texts.map(|text| (text, json!({"text": text, "list": [{text: 1.5}, {}], "empty": {}})));
        let root = json!({"version": 2, "on": true, "outer": {"inner": Value::from_iter(entries)}});
        let text = document(&root).unwrap();
        assert_eq!(toml::from_str::<Value>(&text).unwrap(), root, "{text}");
        let mut headings = text.lines().filter_map(|line| line.strip_prefix('['));
        assert!(!text.contains("'''") && !text.contains("\"\"\"") && headings.all(|it| !it.contains(['[', '\\'])));
    }
}
