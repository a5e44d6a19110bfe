//! How a live object differs from a wanted one.

use serde_json::Value;

/// What the server and controllers change by themselves.
const IGNORED: [&str; 4] = ["metadata.generation", "metadata.managedFields", "metadata.resourceVersion", "status"];

/// Whether `live` has all that `wanted` says, with lists item for item.
///
/// A no is not final: the server may have respelt a quantity, or somebody may have added to a list.
pub fn plainly_holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| plainly_holds(&live[key], wanted)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| plainly_holds(live, wanted))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        // The server leaves out what is zero.
        (Value::Null, _) => wanted == "" || wanted == false || wanted == 0,
        _ => live == wanted,
    }
}

/// The paths at which two forms of an object differ. They hold no values.
pub fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    let mut fields = Vec::new();
    compare(old, new, String::new(), &mut fields);
    fields
}

fn compare(old: &Value, new: &Value, path: String, fields: &mut Vec<String>) {
    if old == new || IGNORED.contains(&&*path) {
        return;
    }
    let keys: std::collections::BTreeSet<_> =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|entries| entries.keys()).collect();
    match (old, new) {
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(old, new, format!("{path}[{index}]"), fields);
            }
        }
        _ if keys.is_empty() => fields.push(path),
        _ => {
            for key in keys {
                let dot = if path.is_empty() { "" } else { "." };
                compare(&old[key], &new[key], format!("{path}{dot}{}", key.escape_debug()), fields);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_plainly_hold_but_an_added_argument_does_not() {
        let wanted = json!({"args": ["a"], "ports": [{"port": 53}], "hostNetwork": false, "resources": null});
        assert!(plainly_holds(&json!({"args": ["a"], "ports": [{"port": 53, "protocol": "TCP"}]}), &wanted));
        assert!(!plainly_holds(&json!({"args": ["a", "b"], "ports": [{"port": 53}]}), &wanted));
        assert!(!plainly_holds(&json!({"args": ["a"], "ports": [{"port": 53}], "hostNetwork": true}), &wanted));
    }

    #[test]
    fn changed_fields_are_named_but_not_the_servers_own() {
        let old = json!({"metadata": {"resourceVersion": "1"}, "data": {"a": "1", "b": "2"}, "list": [{"x": 1}]});
        let new =
            json!({"metadata": {"resourceVersion": "2"}, "data": {"a": "3"}, "list": [{"x": 2}], "status": {"y": 1}});
        assert_eq!(changed_fields(&old, &new), ["data.a", "data.b", "list[0].x"]);
    }
}
