//! Text that a script or a template engine was to fill in.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use skeg_spec::foreign::{MOST_BYTES, quoted};

use super::secrets::{WITHHELD, names_a_secret};

pub type Variables = BTreeMap<String, String>;

const UNSET: &str = "<unset ";

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\$\{[^}]*\}",
        r"(?:^|[^A-Za-z0-9$]|\bv)(\$[A-Za-z_][A-Za-z0-9_]*)",
        r"\$\([^)]*\)",
        r"\{\{[^}]*\}\}",
        r"\{%[^%]*%\}",
        r"<[A-Za-z][A-Za-z0-9 ._-]*>",
        r"\b_+[A-Z][A-Za-z0-9_]*_\b",
        r"%%[A-Za-z_]+%%|@[A-Z_]+@|\b(?:CHANGE|REPLACE)_?ME\b",
    ];
    Regex::new(&forms.join("|").replace(r"\b", r"(?-u:\b)")).expect("the pattern is valid")
});

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$(?:\$|([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)(?:(:?)([-=+])([^{}]*))?\})")
        .expect("the pattern is valid")
});

/// Stands in for a variable that has no value. It refuses the import only if what holds it is needed.
pub fn unset(name: &str) -> String {
    let name: String =
        name.chars().filter(|letter| letter.is_ascii_alphanumeric() || "_.|".contains(*letter)).collect();
    format!("{UNSET}{name}>")
}

/// The message and the hint for the first placeholder.
pub(super) fn find(text: &str) -> Option<(String, String)> {
    find_unset(text).or_else(|| {
        let found = PLACEHOLDER.captures(text)?;
        let message = format!("the placeholder {} is not filled in", quoted(found.get(1).or(found.get(0))?.as_str()));
        Some((message, "this file is a template; import what your script makes of it, or write the value in".into()))
    })
}

pub(super) fn find_unset(text: &str) -> Option<(String, String)> {
    let (name, _) = text.split_once(UNSET)?.1.split_once('>')?;
    let hint = "set the variable (in the environment for k0sctl, with `-P` for kcli), or write the value in";
    Some((format!("the placeholder {} is not filled in: it has no value", quoted(name)), hint.into()))
}

/// As k0sctl does: `$V`, `${V}`, `${V:-default}` and its kin, and `$$` for a dollar. It stops past the limit of size.
pub(super) fn expand(text: &str, variables: &Variables) -> String {
    let (mut expanded, mut done) = (String::new(), 0);
    for found in VARIABLE.captures_iter(text) {
        let part = |group| found.get(group).map_or("", |part| part.as_str());
        let (whole, name) = (found.get_match(), [part(1), part(2)].concat());
        let value = variables.get(&name).filter(|value| part(3).is_empty() || !value.is_empty());
        expanded += &text[done..whole.start()];
        expanded += &match (value, part(4)) {
            _ if name.is_empty() => "$".into(),
            _ if names_a_secret(&name) => WITHHELD.into(),
            (Some(_), "+") | (None, "-" | "=") => part(5).into(),
            (None, "+") => String::new(),
            (Some(value), _) => value.clone(),
            (None, _) => unset(&name),
        };
        done = whole.end();
        if expanded.len() > 2 * MOST_BYTES {
            break;
        }
    }
    expanded + &text[done..]
}
