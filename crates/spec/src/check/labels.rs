//! Labels and taints, by the rules of Kubernetes.

use std::collections::BTreeMap;

use crate::Taint;
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Target, Unique};
use crate::syntax::{is_dns_subdomain, is_word};

const WORD: &str = "up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

pub fn check(labels: &BTreeMap<String, String>, parent: &Field, report: &mut Report) {
    for (key, value) in labels {
        let field = parent.key("labels").key(key);
        check_key(key, &field, Target::Key, report);
        check_value(value, &field, report);
    }
}

pub fn check_taints(taints: &[Taint], parent: &Field, report: &mut Report) {
    let mut seen = Unique::new();
    for (field, taint) in parent.key("taints").items(taints) {
        check_key(&taint.key, &field.key("key"), Target::Value, report);
        check_value(taint.value.as_deref().unwrap_or_default(), &field.key("value"), report);
        if !report.is_unread(&field.key("effect")) {
            seen.claim((&taint.key, taint.effect as u8), "this key with this effect", &field.key("key"), report);
        }
    }
}

pub fn check_key(key: &str, field: &Field, target: Target, report: &mut Report) {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_word(name, "-_."),
        None => is_word(key, "-_."),
    };
    if !valid {
        let hint = format!("write `name` or `example.com/name`, where the name is {WORD}");
        report.add(field, target, format!("{} is not a valid key", quoted(key)), hint);
    }
}

fn check_value(value: &str, field: &Field, report: &mut Report) {
    if !value.is_empty() && !is_word(value, "-_.") {
        report.value(field, format!("{} is not a valid value", quoted(value)), format!("use {WORD}"));
    }
}
