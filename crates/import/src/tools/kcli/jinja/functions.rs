//! Jinja's operators, filters and methods. Each gives nothing for what it does not know.

use serde_json::{Value, json};
use skeg_spec::foreign::{MOST_BYTES, MOST_VALUES};

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

/// As YAML reads it back.
pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn depth(value: &Value) -> usize {
    let inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|entries| entries.values()));
    inner.map(|inner| depth(inner) + 1).max().unwrap_or(0)
}

/// What a loop goes through.
pub fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Object(entries) => entries.into_iter().map(|(key, _)| key.into()).collect(),
        _ => Vec::new(),
    }
}

pub fn operate(operator: &str, left: &Value, right: &Value) -> Option<Value> {
    let numbers = left.as_i64().zip(right.as_i64());
    Some(match (operator, left, right) {
        ("==" | "!=", ..) => ((left == right) == (operator == "==")).into(),
        ("in", _, Value::Array(items)) => items.contains(left).into(),
        ("in", Value::String(part), Value::String(text)) => text.contains(part).into(),
        ("in", Value::String(key), Value::Object(entries)) => entries.contains_key(key).into(),
        ("~", ..) | ("+", Value::String(_), Value::String(_)) => (shown(left) + &shown(right)).into(),
        ("+", Value::Array(one), Value::Array(other)) => [&one[..], other].concat().into(),
        ("%", Value::String(form), _) if form.matches('%').count() == 1 => {
            form.replace("%d", "%s").replace("%s", &shown(right)).into()
        }
        _ => match (operator, numbers?) {
            ("<", (left, right)) => (left < right).into(),
            ("<=", (left, right)) => (left <= right).into(),
            (">", (left, right)) => (left > right).into(),
            (">=", (left, right)) => (left >= right).into(),
            ("+", (left, right)) => left.checked_add(right)?.into(),
            ("-", (left, right)) => left.checked_sub(right)?.into(),
            ("*", (left, right)) => left.checked_mul(right)?.into(),
            ("//", (left, right)) => left.checked_div_euclid(right)?.into(),
            ("%", (left, right)) => left.checked_rem_euclid(right)?.into(),
            _ => return None,
        },
    })
}

pub fn call(name: &str, value: &Value, arguments: &[Value]) -> Option<Value> {
    let text = || shown(value);
    let fits = |count: usize, each: &str| count.saturating_mul(each.len()) <= MOST_BYTES;
    Some(match (name, value, arguments) {
        ("range", Value::Null, [end]) => return call(name, value, &[0.into(), end.clone()]),
        ("range", Value::Null, [start, end]) => (start.as_i64()?..end.as_i64()?).take(MOST_VALUES).collect(),
        ("item", Value::Array(items), [index]) => {
            let index = index.as_i64()?;
            items.get(usize::try_from(if index < 0 { items.len() as i64 + index } else { index }).ok()?)?.clone()
        }
        ("item", _, [Value::String(key)]) => value.get(key)?.clone(),
        ("get", _, [Value::String(key), default @ ..]) => {
            value.get(key).or(default.first()).cloned().unwrap_or_default()
        }
        ("items", Value::Object(entries), []) => entries.iter().map(|entry| json!(entry)).collect(),
        ("length" | "count", Value::String(text), []) => text.chars().count().into(),
        ("length" | "count", _, []) => items(value.clone()).len().into(),
        ("first", Value::Array(items), []) => items.first()?.clone(),
        ("last", Value::Array(items), []) => items.last()?.clone(),
        ("list", _, []) => items(value.clone()).into(),
        ("int", _, []) => text().trim().parse::<i64>().unwrap_or(0).into(),
        ("string" | "none" | "safe", _, []) => text().into(),
        ("lower", _, []) => text().to_lowercase().into(),
        ("upper", _, []) => text().to_uppercase().into(),
        ("trim" | "strip", _, []) => text().trim().into(),
        ("tojson", _, []) => value.to_string().into(),
        ("startswith", _, [Value::String(start)]) => text().starts_with(start).into(),
        ("endswith", _, [Value::String(end)]) => text().ends_with(end).into(),
        ("split", _, [Value::String(mark)]) => text().split(mark).take(MOST_VALUES).collect(),
        ("replace", _, [Value::String(old), Value::String(new)]) if fits(text().matches(old).count(), new) => {
            text().replace(old, new).into()
        }
        ("join", Value::Array(items), [Value::String(mark)]) if fits(items.len(), mark) => {
            items.iter().map(shown).collect::<Vec<_>>().join(mark).into()
        }
        ("join", Value::String(_), [list @ Value::Array(_)]) => return call(name, list, std::slice::from_ref(value)),
        _ => return None,
    })
}
