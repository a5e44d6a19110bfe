//! Gives a scalar the type of its field.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use serde_json::{Number, Value};

use super::suggest;
use crate::invalid::quoted;
use crate::schema::shape::Format;
use crate::syntax::is_numeric;
use crate::{DEFAULT_VERSION, Span, VersionRequest};

/// The words for true and false, in any case.
pub const BOOLEANS: [(&str, bool); 6] =
    [("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];

pub struct Refusal {
    pub message: String,
    pub hint: String,
}

pub type Typed = Result<Value, Refusal>;

fn refusal(text: &str, complaint: &str, hint: impl Into<String>) -> Refusal {
    Refusal { message: format!("{} {complaint}", quoted(text)), hint: hint.into() }
}

pub fn formatted(text: &str, format: Format, folder: &Path) -> Typed {
    let (what, hint) = match format {
        Format::Path => return path(text, folder).map(Value::String),
        Format::Address if text.parse::<IpAddr>().is_err() => {
            ("an IP address", "write one such as 10.0.0.100 or fd00::100".into())
        }
        Format::Range if !is_range(text) => ("an address range", "write one such as 10.244.0.0/16 or fd01::/48".into()),
        Format::Span if text.parse::<Span>().is_err() => {
            ("a length of time", "write one such as 90s, 1h30m or 365d".into())
        }
        Format::Version if text.parse::<VersionRequest>().is_err() => (
            "a Kubernetes version",
            format!("write one such as {DEFAULT_VERSION}, or 1.{} for its newest patch", DEFAULT_VERSION.minor),
        ),
        _ => return Ok(text.into()),
    };
    Err(refusal(text, &format!("is not {what}"), hint))
}

/// `IpNet` alone takes `010.0.0.0/8`, which other programs read as octal.
fn is_range(text: &str) -> bool {
    text.parse::<IpNet>().is_ok() && text.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok())
}

/// The absolute form of a path that was written in a file in `folder`.
pub fn path(text: &str, folder: &Path) -> Result<String, Refusal> {
    let refused = |complaint: &str| {
        refusal(text, complaint, "write a path that is absolute, starts with `~/` or starts at this file")
    };
    let joined = match text.strip_prefix('~') {
        None if text.is_empty() => return Err(refused("is not a path")),
        None => folder.join(text),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let home = std::env::home_dir().ok_or_else(|| refused("needs a home folder, and there is none"))?;
            home.join(rest.trim_start_matches('/'))
        }
        Some(_) => return Err(refused("names another user's home folder")),
    };
    let absolute = std::path::absolute(joined).map_err(|error| refused(&format!("has no absolute form: {error}")))?;
    absolute.into_os_string().into_string().map_err(|_| refused("starts in a folder whose name is not UTF-8"))
}

pub fn choice(text: &str, choices: &[String]) -> Typed {
    if choices.iter().any(|choice| choice == text) {
        return Ok(text.into());
    }
    let hint = match suggest::closest(text, choices.iter().map(String::as_str)) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => format!("write one of: {}", choices.join(", ")),
    };
    Err(refusal(text, "is not a known value", hint))
}

pub fn boolean(text: &str) -> Typed {
    let known = BOOLEANS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    known.map(|&(_, value)| value.into()).ok_or_else(|| refusal(text, "is not a boolean", "write true or false"))
}

pub fn count(text: &str, most: u64) -> Typed {
    refuse_octal(text)?;
    let number = text.parse::<u64>().ok().filter(|&number| number <= most && is_numeric(text));
    number
        .map(Into::into)
        .ok_or_else(|| refusal(text, "is not a whole number in range", format!("write digits only, up to {most}")))
}

/// Types a plain scalar by its look, where no field says what it is. What YAML 1.1 and 1.2 read differently is refused.
pub fn by_look(text: &str) -> Typed {
    if let Ok(value) = boolean(text) {
        let is_literal = text.eq_ignore_ascii_case(&value.to_string());
        let hint = format!("write {value}, or put it in quotes");
        return if is_literal { Ok(value) } else { Err(refusal(text, "could be a boolean or text", hint)) };
    }
    refuse_octal(text)?;
    let in_base = |prefix, base| u64::from_str_radix(text.strip_prefix(prefix)?, base).ok().map(Number::from);
    let number = (text.parse::<i64>().ok().map(Number::from))
        .or_else(|| in_base("", 10))
        .or_else(|| in_base("0x", 16))
        .or_else(|| in_base("0o", 8))
        .or_else(|| Number::from_f64(text.parse().ok()?));
    Ok(number.map_or_else(|| text.into(), Value::Number))
}

fn refuse_octal(text: &str) -> Result<(), Refusal> {
    let digits = text.trim_start_matches(['+', '-']);
    if digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(refusal(text, "could be octal or decimal", "write it in decimal, with no leading zero"));
    }
    Ok(())
}
