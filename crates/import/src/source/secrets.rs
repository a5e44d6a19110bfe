//! Tells secrets by their key or their look. In doubt a value is one: that costs a note, and the other mistake a leak.

use std::sync::LazyLock;

use regex::Regex;

pub const SECRET: &str = "it looks like a secret, and none is copied";
/// Stands in for the value of a variable that is named like a secret.
pub(super) const WITHHELD: &str = "(a secret variable)";

/// Of a key's last word, so that `DBPASS` and `bindpw` are among them.
const SECRET_ENDS: &str = "passwd pass pwd pw passphrase secret token apikey accesskey secretkey privatekey credential \
    credentials creds auth authorization psk dsn salt dockerconfigjson";
const BEFORE_KEY: &str = "api access secret private license encrypt encryption certificate cert auth master signing app \
    account shared jwt hmac session cookie admin service routing integration";
/// After one of these, a key names where a secret is, or how it is treated.
const HARMLESS_ENDS: &str = "file path dir name names ref enabled length policy type mode ttl";
const COLLECTIONS: [&str; 6] = ["secret", "secrets", "credentials", "creds", "passwords", "tokens"];
/// No name, path or word is this long with no break in it.
const KEY_LENGTH: usize = 32;

static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let login = r"://[^/\s]*@|^[^\s/:@]+:[^\s/@]+@";
    let assigned = r#"(?:passw(?:or)?d|passphrase|(?-u:\b|[_-])(?:pass|pwd)|secret|token|(?:api|access|secret|private)[_-]?key)["']? *[=:] *[^\s,]"#;
    let bootstrap_token = r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b";
    let announced = r"PRIVATE KEY-|AGE-SECRET-KEY-|\b(?:bearer|requirepass|masterauth) \w";
    let webhook = r"hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/|webhook\.office\.com/";
    let issued = r"\b(?:gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA)[\w-]{16}|\beyJ[\w-]+\.eyJ";
    let password_hash = r"\$(?:apr1|2[aby]|[56])\$";
    let forms = format!("{webhook}|{issued}|{password_hash}|{bootstrap_token}");
    Regex::new(&format!("(?i-u:{announced})|{login}|(?i:{assigned})|(?-u:{forms})")).expect("the pattern is valid")
});

/// The lower-case words of `apiKey`, `api-key` or `API_KEY`.
fn words(key: &str) -> Vec<String> {
    let (mut words, mut previous) = (vec![String::new()], ' ');
    for letter in key.chars() {
        if !letter.is_ascii_alphabetic() || (letter.is_ascii_uppercase() && previous.is_ascii_lowercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_ascii_alphabetic()) {
            word.push(letter.to_ascii_lowercase());
        }
        previous = letter;
    }
    words.retain(|word| !word.is_empty());
    words
}

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

fn is_harmless(words: &[String]) -> bool {
    words.last().is_some_and(|last| is_among(last, HARMLESS_ENDS))
        || words.iter().any(|word| word == "existing")
        || words.starts_with(&["image".into(), "pull".into()])
}

pub fn names_a_secret(key: &str) -> bool {
    let words = words(key);
    let by_end = match &words[..] {
        [.., before, last] if last == "key" => is_among(before, BEFORE_KEY),
        [.., last] => last != "bypass" && SECRET_ENDS.split_whitespace().any(|end| last.ends_with(end)),
        [] => false,
    };
    !is_harmless(&words) && (by_end || words.iter().any(|word| word.contains("password")))
}

/// Whether what is under `key` is secret. `text` is that value unless it is a collection.
pub(super) fn is_under(key: &str, text: Option<&str>, in_secret: bool) -> bool {
    let words = words(key);
    let ends_with = |ends: &[&str]| words.last().is_some_and(|last| ends.contains(&last.as_str()));
    let by_key = match text {
        // KubeKey 4 names a file this way.
        Some(text)
            if ends_with(&["key"])
                && (text.starts_with("~/") || text.starts_with('/'))
                && text.contains(['.', '_']) =>
        {
            false
        }
        Some(text) => {
            let is_long = text.split(['.', ' ', '-']).any(|part| part.len() >= KEY_LENGTH);
            names_a_secret(key) || (ends_with(&["key"]) && is_long)
        }
        None => ends_with(&COLLECTIONS) || ends_with(&["password"]),
    };
    (in_secret || by_key) && !is_harmless(&words)
}

/// Whether `text` is a flag whose secret value is the next argument.
pub(super) fn is_flag(text: &str) -> bool {
    text.starts_with("--") && !text.contains(['=', ' ']) && names_a_secret(text)
}

/// An image with a tag and a digest looks like a login, and is none.
pub(super) fn is_in(text: &str) -> bool {
    text.contains(WITHHELD) || IN_TEXT.is_match(&text.replace("@sha256:", ""))
}
