//! Keeps a chart's random passwords and certificates as they were first made.
//!
//! What is random shows as a difference between two renderings of the same input.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const POD_ANNOTATIONS: &str = "/spec/template/metadata/annotations";

/// Where `object` differs from its `twin`, gives it the values that it had `before`.
pub fn keep_random_values(object: &mut Value, twin: &Value, before: &Value) {
    let is_encoded = object["kind"] == "Secret";
    keep(object, twin, before, is_encoded);
}

/// Takes the annotations of its pods from a `fresh` rendering.
///
/// A checksum over anything random is random itself, so one that is kept would no longer restart the pods.
pub fn renew_checksums(object: &mut Value, fresh: &Value) {
    if let (Some(kept), Some(fresh)) = (object.pointer_mut(POD_ANNOTATIONS), fresh.pointer(POD_ANNOTATIONS)) {
        kept.clone_from(fresh);
    }
}

fn keep(value: &mut Value, twin: &Value, before: &Value, is_encoded: bool) {
    match (value, twin, before) {
        (Value::Object(entries), ..) => {
            entries.iter_mut().for_each(|(key, value)| keep(value, &twin[key], &before[key], is_encoded));
        }
        (Value::Array(items), ..) => {
            for (index, item) in items.iter_mut().enumerate() {
                // Variables and the like may have moved since.
                let named = before.as_array().into_iter().flatten().find(|old| old["name"] == item["name"]);
                let old = if item["name"].is_string() { named.unwrap_or(&Value::Null) } else { &before[index] };
                keep(item, &twin[index], old, is_encoded);
            }
        }
        (Value::String(text), Value::String(twin), Value::String(before)) if text != twin => {
            let [new, other, old] = [&*text, twin, before].map(|text| {
                let decoded = BASE64_STANDARD.decode(text).ok().filter(|_| is_encoded);
                decoded.map_or_else(|| text.clone(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
            });
            if only_chance_differs(&new, &other, &old) {
                text.clone_from(before);
            }
        }
        _ => {}
    }
}

/// A file or URL with a password in it must still follow the settings around that password.
fn only_chance_differs(new: &str, twin: &str, old: &str) -> bool {
    if new.starts_with("-----BEGIN ") || !(new.contains('\n') || new.contains("://") || new.starts_with("{\"")) {
        return true;
    }
    let [new, twin, old] = [new, twin, old].map(|text| {
        text.split(|letter: char| letter.is_whitespace() || ":@&;,\"'".contains(letter)).collect::<Vec<_>>()
    });
    new.len() == old.len() && new.iter().zip(twin).zip(old).all(|((new, twin), old)| *new != twin || *new == old)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(new: &str, twin: &str, old: &str) -> String {
        let [mut new, twin, old] =
            [new, twin, old].map(|text| json!({"kind": "Secret", "data": {"a": BASE64_STANDARD.encode(text)}}));
        keep_random_values(&mut new, &twin, &old);
        String::from_utf8(BASE64_STANDARD.decode(new["data"]["a"].as_str().unwrap()).unwrap()).unwrap()
    }

    #[test]
    fn a_random_value_stays_and_a_given_one_wins() {
        assert_eq!(kept("kq3x", "p0zz", "first"), "first");
        assert_eq!(kept("given", "given", "first"), "given");
    }

    #[test]
    fn text_around_a_random_value_still_changes() {
        assert_eq!(kept("db://u:kq3x@one", "db://u:p0zz@one", "db://u:first@one"), "db://u:first@one");
        assert_eq!(kept("db://u:kq3x@two", "db://u:p0zz@two", "db://u:first@one"), "db://u:kq3x@two");
    }

    #[test]
    fn a_variable_keeps_its_own_value_when_another_is_put_before_it() {
        let rendered = |token| json!({"env": [{"name": "NEW", "value": "1"}, {"name": "TOKEN", "value": token}]});
        let mut object = rendered("kq3x");
        keep_random_values(&mut object, &rendered("p0zz"), &json!({"env": [{"name": "TOKEN", "value": "first"}]}));
        assert_eq!(object, rendered("first"));
    }
}
