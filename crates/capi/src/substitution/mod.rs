//! `${VARIABLE}` in raw text, with the forms that provider templates use.

mod glob;
mod parse;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{bad_input, refuse};

/// Text with variables in it. It need not be YAML until they are filled in.
#[derive(Debug)]
pub struct Template(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(String),
    Variable { name: String, form: Form, arguments: Vec<Template> },
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Plain,
    Default,
    Length,
    Substring,
    Case { upper: bool, all: bool },
    Strip { suffix: bool, longest: bool },
    Replace(Place),
}

#[derive(Clone, Copy, Debug)]
enum Place {
    First,
    All,
    Start,
    End,
}

impl Template {
    /// Fails, with the line, at a `${` that starts no known form.
    pub fn parse(text: &str) -> Result<Self> {
        parse::template(text)
    }

    /// Each variable with its default as it is written. One that has none is required.
    ///
    /// The first occurrence decides, and variables that occur only within a default are left out.
    pub fn variables(&self) -> BTreeMap<String, Option<String>> {
        let mut variables = BTreeMap::new();
        for piece in &self.0 {
            let Piece::Variable { name, arguments, .. } = piece else { continue };
            let written = arguments.iter().flat_map(|argument| &argument.0).map(|piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Variable { name, .. } => format!("${{{name}}}"),
            });
            variables
                .entry(name.clone())
                .or_insert_with(|| Some(written.collect()).filter(|it: &String| !it.is_empty()));
        }
        variables
    }

    /// The required variables that have no value, sorted.
    pub fn missing(&self, lookup: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
        let required = self.variables().into_iter().filter(|(_, default)| default.is_none());
        required.map(|(name, _)| name).filter(|name| lookup(name).is_none()).collect()
    }

    /// The text with the values of `lookup` in it. One error names every missing variable.
    pub fn render(&self, lookup: &dyn Fn(&str) -> Option<String>) -> Result<String> {
        require([self], lookup)?;
        Ok(self.expand(lookup))
    }

    /// The YAML documents of [`render`](Self::render).
    pub fn documents(&self, lookup: &dyn Fn(&str) -> Option<String>) -> Result<Vec<Value>> {
        skeg_addons::parse(&self.render(lookup)?).context(NOT_YAML).map_err(bad_input)
    }

    /// Like [`documents`](Self::documents), but each must be a Kubernetes object.
    pub(crate) fn objects(&self, lookup: &dyn Fn(&str) -> Option<String>) -> Result<Vec<Value>> {
        skeg_addons::objects(&self.render(lookup)?).context(NOT_YAML).map_err(bad_input)
    }

    /// Takes a variable without a value to be empty.
    pub(crate) fn expand(&self, lookup: &dyn Fn(&str) -> Option<String>) -> String {
        let expanded = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Variable { name, form, arguments } => {
                let arguments: Vec<_> = arguments.iter().map(|argument| argument.expand(lookup)).collect();
                evaluate(*form, lookup(name).unwrap_or_default(), &arguments)
            }
        });
        expanded.collect()
    }
}

const NOT_YAML: &str = "the template is faulty once its variables are filled in";

/// Fails with every variable that any of the templates lacks.
pub(crate) fn require<'a>(
    templates: impl IntoIterator<Item = &'a Template>,
    lookup: &dyn Fn(&str) -> Option<String>,
) -> Result<()> {
    let mut missing: Vec<_> = templates.into_iter().flat_map(|template| template.missing(lookup)).collect();
    missing.sort();
    missing.dedup();
    if !missing.is_empty() {
        refuse!("no value is set for [{}]; set each in the environment or the configuration file", missing.join(", "));
    }
    Ok(())
}

fn evaluate(form: Form, value: String, arguments: &[String]) -> String {
    let [first, second] = [0, 1].map(|index| arguments.get(index).map_or("", String::as_str));
    match form {
        Form::Default if value.is_empty() => first.into(),
        Form::Plain | Form::Default => value,
        Form::Length => value.len().to_string(),
        Form::Substring => substring(&value, first, arguments.get(1)).unwrap_or(value),
        Form::Case { upper, all } => {
            let end = if all { value.len() } else { value.chars().next().map_or(0, char::len_utf8) };
            let (head, tail) = value.split_at(end);
            (if upper { head.to_uppercase() } else { head.to_lowercase() }) + tail
        }
        Form::Strip { suffix, longest } => glob::strip(&value, first, suffix, longest),
        Form::Replace(Place::First) => value.replacen(first, second, 1),
        Form::Replace(Place::All) => value.replace(first, second),
        Form::Replace(Place::Start) => value.strip_prefix(first).map(|rest| format!("{second}{rest}")).unwrap_or(value),
        Form::Replace(Place::End) => value.strip_suffix(first).map(|rest| format!("{rest}{second}")).unwrap_or(value),
    }
}

/// Counts bytes, and from the end for a negative number. `None` if either is no number.
fn substring(value: &str, start: &str, length: Option<&String>) -> Option<String> {
    let size = value.len() as i64;
    let place = |index: i64| (if index < 0 { size + index } else { index }).clamp(0, size);
    let start = place(start.parse().ok()?);
    let end = match length.map(|length| length.parse::<i64>()).transpose().ok()? {
        None => size,
        Some(length) if length < 0 => place(length).max(start),
        Some(length) => place(start.saturating_add(length)),
    };
    Some(String::from_utf8_lossy(&value.as_bytes()[start as usize..end as usize]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: &str) -> Option<String> {
        let values = [("PATH", "/srv/a.b/c.tar.gz"), ("WORD", "éBc"), ("EMPTY", ""), ("SELF", "${WORD}")];
        values.into_iter().find(|(known, _)| *known == name).map(|(_, value)| value.into())
    }

    #[test]
    fn every_form_gives_what_templates_expect_of_it() {
        for (text, wanted) in [
            ("${WORD} ${ WORD } ${WORD\t} ${SELF}", "éBc éBc éBc ${WORD}"),
            (r"$WORD $(WORD) $$ $${WORD} $$${WORD} \\ \/ $", r"$WORD $(WORD) $ ${WORD} $éBc \\ \/ $"),
            ("${A:=1}${B=2}${C:-3}${D:?4}${E:+5}${EMPTY:=6}${WORD:+7}", "123456éBc"),
            (r#"${A:="x"} ${B:=<${WORD}|${UNSET}>} ${C:=[{a}]}"#, r#""x" <éBc|> [{a]}"#),
            (
                "${#WORD} ${PATH:5} ${PATH:5:3} ${PATH:99} ${PATH:x} ${PATH:5:-7}",
                "4 a.b/c.tar.gz a.b  /srv/a.b/c.tar.gz a.b/c",
            ),
            ("${WORD^} ${WORD^^} ${WORD,} ${WORD,,}", "ÉBc ÉBC éBc ébc"),
            ("${PATH#*.} ${PATH##*.} ${PATH%.*} ${PATH%%.*}", "b/c.tar.gz gz /srv/a.b/c.tar /srv/a"),
            (
                "${PATH##*/} ${PATH#/s?[t-w]} ${PATH%[^a]z} ${PATH#x}",
                "c.tar.gz /a.b/c.tar.gz /srv/a.b/c.tar. /srv/a.b/c.tar.gz",
            ),
            (r"${PATH/./-} ${PATH//./} ${PATH//\//:}", "/srv/a-b/c.tar.gz /srv/ab/ctargz :srv:a.b:c.tar.gz"),
            ("${WORD/#é/e} ${WORD/%c/${WORD}} ${WORD/#B/x} ${WORD/%c/}", "eBc éBéBc éBc éB"),
        ] {
            assert_eq!(Template::parse(text).unwrap().render(&lookup).unwrap(), wanted, "{text}");
        }
    }

    #[test]
    fn the_first_occurrence_makes_a_variable_required_and_one_error_names_all() {
        let text = r#"${Z} ${Z:=late} ${A:=} ${B:=""} ${C:=${NESTED}} ${C} ${EMPTY} # ${#IN_COMMENT}"#;
        let template = Template::parse(text).unwrap();
        assert_eq!(template.variables()["C"].as_deref(), Some("${NESTED}"));
        assert!(!template.variables().contains_key("NESTED"));
        assert!(template.render(&lookup).unwrap_err().to_string().contains("[A, IN_COMMENT, Z]"));
    }

    #[test]
    fn a_faulty_form_is_refused_with_its_line() {
        let deep = "${A:=".repeat(10_000);
        for text in ["${A-x}", "${}", "${A", "${A:=x", "${ A:=x}", "${A/x}", "${A[0]}", "${A^^^}", "${A#}", &deep] {
            let error = Template::parse(&format!("a\nb: {text}\n")).unwrap_err();
            assert!(error.is::<crate::BadInput>() && error.to_string().contains("line 2"), "{text}: {error}");
        }
    }
}
