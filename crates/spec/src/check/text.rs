//! Rules that hold for text wherever it is.

use serde_json::Value;

use crate::Cluster;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::Report;

/// Fields that may hold lines and tabs, because they end up in a file or an argument of their own.
const FREE_TEXT: [&str; 7] = ["annotations", "command", "config", "content", "corefile", "merge", "values"];
/// Mappings whose keys are the user's, and so are no names of fields.
const USERS_KEYS: [&str; 3] = ["env", "flags", "labels"];

/// Looks at the stored form, so that a field added later is covered too.
pub fn refuse_control_characters(cluster: &Cluster, report: &mut Report) {
    match serde_json::to_value(cluster) {
        Ok(value) => visit(&value, &Field::default(), "", report),
        Err(error) => {
            report.value(&Field::default(), format!("the cluster cannot be stored: {error}"), "use UTF-8 paths")
        }
    }
}

fn visit(value: &Value, field: &Field, name: &str, report: &mut Report) {
    match value {
        Value::String(text) => {
            // The text itself is not shown: an environment value may be private.
            if let Some(letter) = text.chars().find(|letter| letter.is_control()) {
                let hint = "keep the value on one line; a block that starts with `>-` joins its lines";
                report.value(
                    field,
                    format!("the control character {} is not allowed", quoted(&letter.to_string())),
                    hint,
                );
                report.mark_unread(field);
            }
        }
        Value::Array(items) => field.items(items).for_each(|(field, item)| visit(item, &field, name, report)),
        Value::Object(entries) => {
            for (key, value) in entries {
                if USERS_KEYS.contains(&name) || !FREE_TEXT.contains(&key.as_str()) {
                    visit(value, &field.key(key), key, report);
                } else if holds_nul(value) {
                    report.value(&field.key(key), "the NUL character is not allowed", "remove the `\\0`");
                }
            }
        }
        _ => {}
    }
}

fn holds_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(holds_nul),
        Value::Object(entries) => entries.values().any(holds_nul),
        _ => false,
    }
}

/// A path on a node is absolute and has one spelling.
pub fn check_node_path(path: &str, field: &Field, report: &mut Report) {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 255;
    if !path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name)) {
        let hint = "write an absolute path below `/`, with no `.`, `..` or doubled `/`";
        report.value(field, format!("{} is not a clean absolute path", quoted(path)), hint);
    }
}
