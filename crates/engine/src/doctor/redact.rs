//! Takes secrets out of whatever `doctor` hands on.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::record::Record;

const MASK: &str = "[redacted]";
/// All that is below these fields of the cluster file is the user's own text, which may hold anything.
const FREE_TEXT: [&str; 4] = ["env", "content", "values", "command"];
const TELLING_NAMES: [&str; 6] = ["secret", "token", "password", "passwd", "credential", "key"];
/// Shorter texts would match all over a log.
const SHORTEST: usize = 6;
const SHORTEST_WORD: usize = 12;
/// Private keys, JSON web tokens, age keys, authorization headers, and the user and password of a URL.
const SHAPES: [&str; 5] = [
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"AGE-SECRET-KEY-[A-Z0-9-]+",
    r"(?:Bearer|Basic) [A-Za-z0-9._~+/=-]{8,}",
    r#"[^\s/:@"']+:[^\s/@"']+@"#,
];

pub(super) struct Redactor {
    pattern: Regex,
    /// The cluster file, with its free text masked.
    pub cluster: Value,
}

impl Redactor {
    pub fn new(record: &Record) -> Result<Self> {
        let (mut cluster, mut secrets) = (serde_json::to_value(&record.cluster)?, Vec::new());
        mask(&mut cluster, false, &mut secrets);
        secrets.extend(record.inputs.values().map(|content| content.expose().to_owned()));
        secrets.extend(record.keys.encryption.iter().map(|key| key.secret.expose().to_owned()));
        Ok(Self { pattern: pattern(&secrets)?, cluster })
    }

    pub fn text(&self, text: &str) -> String {
        self.pattern.replace_all(text, MASK).into_owned()
    }
}

fn mask(value: &mut Value, hidden: bool, secrets: &mut Vec<String>) {
    let hides = |name: &str| {
        let name = name.to_lowercase();
        FREE_TEXT.contains(&&*name) || TELLING_NAMES.iter().any(|telling| name.contains(telling) && name != "key")
    };
    match value {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| mask(value, hidden || hides(name), secrets))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, hidden, secrets)),
        Value::String(text) if hidden => secrets.push(std::mem::replace(text, MASK.into())),
        Value::Number(number) if hidden => {
            secrets.push(number.to_string());
            *value = MASK.into();
        }
        _ => {}
    }
}

/// A program may quote a whole secret, one line or word of it, or its base64.
fn pattern(secrets: &[String]) -> Result<Regex> {
    let lines = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim).filter(|line| line.len() >= SHORTEST);
    let words = secrets.iter().flat_map(|secret| secret.split(|c: char| c.is_whitespace() || ",;:=\"'".contains(c)));
    let parts = lines.chain(words.filter(|word| word.len() >= SHORTEST_WORD));
    let forms: BTreeSet<_> = parts.flat_map(|part| [part.to_owned(), BASE64_STANDARD_NO_PAD.encode(part)]).collect();
    let mut forms: Vec<_> = forms.iter().map(|form| regex::escape(form)).collect();
    // The first alternative that matches wins, so a secret comes before its own beginning.
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    let alternatives: Vec<_> = SHAPES.into_iter().chain(forms.iter().map(String::as_str)).collect();
    Ok(RegexBuilder::new(&alternatives.join("|")).size_limit(usize::MAX).build()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_secrets_and_the_shapes_of_others_go_and_the_rest_stays() {
        let mut file = json!({
            "flags": {"oidc-client-secret": "hunter2(", "v": "2"},
            "files": [{"path": "/etc/tokens", "content": "0123456789abcdef,admin,1\n"}],
            "taints": [{"key": "dedicated"}],
        });
        let mut secrets = Vec::new();
        mask(&mut file, false, &mut secrets);
        assert_eq!(file["flags"], json!({"oidc-client-secret": MASK, "v": "2"}));
        assert_eq!(
            (&file["files"][0]["path"], &file["taints"][0]["key"]),
            (&json!("/etc/tokens"), &json!("dedicated"))
        );

        let redactor = Redactor { pattern: pattern(&secrets).unwrap(), cluster: file };
        let log = "bad token 0123456789abcdef; --secret=hunter2( aHVudGVyMig via http://me:pw@proxy:3128 for admin\n\
            eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln -----BEGIN EC PRIVATE KEY-----\nMHcC\n-----END EC PRIVATE KEY-----";
        let wanted = "bad token X; --secret=X X via http://Xproxy:3128 for admin\nX X";
        assert_eq!(redactor.text(log).replace(MASK, "X"), wanted);
    }
}
