//! The small languages of flag values, and JSON as Go writes it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
pub use skeg_kube::items;
use skeg_spec::{Span, is_dns_label, is_dns_subdomain};

pub type Pair = (String, String);

/// Leaves out the fields that are null, empty text or an empty list.
pub fn compact(mut object: Value) -> Value {
    let is_empty = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_empty(value)));
    object
}

/// Adds those of the `fields` that are not empty.
pub fn extend(object: &mut Value, fields: Value) {
    fields_of(compact(fields)).into_iter().for_each(|(key, value)| object[key] = value);
}

fn fields_of(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object { fields } else { Map::new() }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `given`, unless it is empty.
pub fn or<'a>(given: &'a str, default: &'a str) -> &'a str {
    if given.is_empty() { default } else { given }
}

/// Null if there are no pairs. The last value of a key wins.
pub fn mapping(pairs: &[Pair]) -> Value {
    if pairs.is_empty() { Value::Null } else { pairs.iter().cloned().collect() }
}

pub fn pair(text: &str) -> Result<Pair> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).context("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub fn dns_label(text: &str) -> Result<String> {
    ensure!(is_dns_label(text), "an RFC 1123 label has up to 63 lower-case letters, digits and inner dashes");
    Ok(text.into())
}

/// A DNS name, or nothing.
pub fn dns_name(text: &str) -> Result<String> {
    ensure!(text.is_empty() || is_dns_subdomain(text), "it is not a DNS name in lower case");
    Ok(text.into())
}

pub fn quantity(text: &str) -> Result<String> {
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len()));
    let is_unit = ["", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].contains(&unit)
        || unit.strip_prefix(['e', 'E']).is_some_and(|exponent| exponent.parse::<i8>().is_ok());
    ensure!(is_unit && number.parse::<f64>().is_ok_and(|number| number > 0.0), "it is not a size such as 8Gi");
    Ok(text.into())
}

pub fn pause(text: &str) -> Result<String> {
    // The parser alone would also take other forms of ISO 8601.
    let has_form = [(10, b'T'), (16, b':')].iter().all(|(at, byte)| text.as_bytes().get(*at) == Some(byte));
    let is_time = has_form && !text.ends_with(']') && text.parse::<jiff::Timestamp>().is_ok();
    ensure!(is_time || matches!(text, "" | "true"), "it is neither `true` nor a time such as 2030-01-31T08:00:00Z");
    Ok(text.into())
}

/// In Go, zero needs no unit.
pub fn duration(text: &str) -> Result<Span, String> {
    if text == "0" { Ok(Span::seconds(0)) } else { text.parse() }
}

pub fn go_duration(Span(duration): Span) -> String {
    let (hours, minutes) = (duration.as_secs() / 3600, duration.as_secs() / 60 % 60);
    let seconds = (duration.as_millis() % 60_000) as f64 / 1000.0;
    match (hours, minutes) {
        (0, 0) => format!("{seconds}s"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

/// `key=K,value=V,operator=O,effect=E,tolerationSeconds=N`, where names and fixed words are in any case.
pub fn toleration(text: &str) -> Result<Value> {
    let mut toleration = json!({});
    for part in text.split(',') {
        let (field, value) = pair(part)?;
        let (field, value) = (field.trim().to_lowercase(), value.trim());
        let one_of = |words: &[&str]| match words.iter().find(|word| word.eq_ignore_ascii_case(value)) {
            None if !value.is_empty() => bail!("the {field} `{value}` is none of {}", words.join(", ")),
            word => Ok(json!(word)),
        };
        match field.as_str() {
            "key" | "value" => toleration[&field] = json!(value),
            "operator" => toleration[&field] = one_of(&["Exists", "Equal"])?,
            "effect" => toleration[&field] = one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"])?,
            "tolerationseconds" => {
                let seconds: i64 = value.parse().ok().context("tolerationSeconds is not a whole number")?;
                toleration["tolerationSeconds"] = json!(seconds);
            }
            _ => bail!("`{field}` is none of key, value, operator, effect, tolerationSeconds"),
        }
    }
    Ok(compact(toleration))
}

/// From a selector as kubectl takes it to a `LabelSelector`; null for an empty one.
pub fn label_selector(selector: &str) -> Result<Value> {
    if selector.trim().is_empty() {
        return Ok(Value::Null);
    }
    let (mut labels, mut expressions, mut is_in_list) = (BTreeMap::new(), Vec::new(), false);
    let terms = selector.split(|letter| {
        is_in_list = letter == '(' || (is_in_list && letter != ')');
        letter == ',' && !is_in_list
    });
    for term in terms.map(str::trim) {
        let (key, operator, mut values) = requirement(term).with_context(|| format!("`{term}` is no requirement"))?;
        values.sort_unstable();
        values.dedup();
        if operator == "=" && !labels.contains_key(key) {
            labels.insert(key, values[0]);
        } else {
            let operator = if operator == "=" { "In" } else { operator };
            expressions.push(compact(json!({"key": key, "operator": operator, "values": values})));
        }
    }
    expressions.sort_by(|one, other| text(&one["key"]).cmp(text(&other["key"])));
    Ok(compact(json!({"matchLabels": (!labels.is_empty()).then_some(labels), "matchExpressions": expressions})))
}

fn requirement(term: &str) -> Option<(&str, &str, Vec<&str>)> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
    let subject = term.strip_prefix('!').unwrap_or(term).trim_start();
    let (key, rest) = subject.split_at(subject.find(|letter| !is_plain(letter)).unwrap_or(subject.len()));
    let rest = rest.trim();
    let (operator, values) = if rest.is_empty() {
        (if term.starts_with('!') { "DoesNotExist" } else { "Exists" }, vec![])
    } else if term.starts_with('!') {
        return None;
    } else if let Some(value) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        ("=", vec![value.trim()])
    } else if let Some(value) = rest.strip_prefix("!=") {
        ("NotIn", vec![value.trim()])
    } else {
        let (word, list) = rest.strip_suffix(')')?.split_once('(')?;
        let (_, operator) = [("in", "In"), ("notin", "NotIn")].into_iter().find(|(known, _)| *known == word.trim())?;
        (operator, list.split(',').map(str::trim).collect())
    };
    (!key.is_empty() && values.iter().all(|value| value.chars().all(is_plain))).then_some((key, operator, values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_split_at_commas_outside_lists() {
        let expressions = json!([
            {"key": "gpu", "operator": "DoesNotExist"},
            {"key": "rack", "operator": "NotIn", "values": ["7"]},
            {"key": "ssd", "operator": "Exists"},
            {"key": "zone", "operator": "NotIn", "values": ["a", "b"]},
        ]);
        let found = label_selector("size=large, zone notin (b, a),!gpu,ssd,rack!=7").unwrap();
        assert_eq!(found, json!({"matchLabels": {"size": "large"}, "matchExpressions": expressions}));
        for faulty in ["a=b,", "a in (b", "a near (b)", "!a=b", "=b", "a=b c", "a>1"] {
            assert!(label_selector(faulty).is_err(), "{faulty}");
        }
    }

    #[test]
    fn durations_are_written_as_go_writes_them() {
        let written = ["0", "90s", "1.5s", "2h", "1h30m45s"].map(|text| go_duration(duration(text).unwrap()));
        assert_eq!(written, ["0s", "1m30s", "1.5s", "2h0m0s", "1h30m45s"]);
    }
}
