//! Text that must pass through shells and OpenSSH's options unchanged.

use std::path::Path;

use anyhow::{Context, Result};

/// One word, read alike by POSIX shells, fish and csh. Only the first two take a line break in it.
pub fn word(text: &str) -> String {
    let mut quoted = String::from("'");
    for character in text.chars() {
        match character {
            // fish reads backslashes inside single quotes, and csh exclamation marks.
            '\'' | '\\' | '!' => quoted.extend(['\'', '\\', character, '\'']),
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}

pub fn join(words: &[String]) -> String {
    words.iter().map(|text| word(text)).collect::<Vec<_>>().join(" ")
}

/// What `printf %b` turns back into `script`.
pub fn one_line(script: &str) -> String {
    script.replace('\\', r"\\").replace('\n', r"\n")
}

/// A command for any login shell that runs `script` in `sh`.
pub fn in_sh(script: &str) -> String {
    format!(r#"exec /bin/sh -c 'eval "$(printf %b "$1")"' sh {}"#, word(&one_line(script)))
}

/// Keeps OpenSSH from expanding `%h` and the like.
pub fn without_tokens(text: &str) -> String {
    text.replace('%', "%%")
}

/// A path as the value of an OpenSSH option.
pub fn option_path(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains("${") && !text.contains('\n'));
    let text = text.with_context(|| format!("ssh cannot be given the path {path:?}"))?;
    Ok(format!("\"{}\"", without_tokens(text).replace('\\', r"\\").replace('"', "\\\"")))
}
