//! From text to a template.

use anyhow::Result;

use super::{Form, Piece, Place, Template};
use crate::refuse;

const MOST_DEPTH: usize = 32;

/// What may follow a name. A longer mark comes before the one that it starts with.
const MARKS: [(&str, Form); 18] = [
    (":=", Form::Default),
    (":-", Form::Default),
    (":?", Form::Default),
    (":+", Form::Default),
    ("=", Form::Default),
    (":", Form::Substring),
    ("^^", Form::Case { upper: true, all: true }),
    ("^", Form::Case { upper: true, all: false }),
    (",,", Form::Case { upper: false, all: true }),
    (",", Form::Case { upper: false, all: false }),
    ("##", Form::Strip { suffix: false, longest: true }),
    ("#", Form::Strip { suffix: false, longest: false }),
    ("%%", Form::Strip { suffix: true, longest: true }),
    ("%", Form::Strip { suffix: true, longest: false }),
    ("//", Form::Replace(Place::All)),
    ("/#", Form::Replace(Place::Start)),
    ("/%", Form::Replace(Place::End)),
    ("/", Form::Replace(Place::First)),
];

/// Pairs of characters that stand for their second.
const IN_TEXT: &[&str] = &["$$"];
const IN_REPLACEMENT: &[&str] = &["$$", r"\/", r"\\"];

pub(super) fn template(text: &str) -> Result<Template> {
    let mut reader = Reader { rest: text, outermost: text };
    if let Some(template) = reader.until(&[], IN_TEXT, 0) {
        return Ok(template);
    }
    let line = text[..text.len() - reader.outermost.len()].matches('\n').count() + 1;
    // What follows the name may be a default password.
    let name = Reader { rest: &reader.outermost[2..], ..reader }.name().unwrap_or_default();
    refuse!("line {line} of the template: `${{{name}` starts no known substitution; write `$${{` for a literal `${{`")
}

struct Reader<'a> {
    rest: &'a str,
    /// The text from the last `${` that is within no other.
    outermost: &'a str,
}

impl Reader<'_> {
    fn take(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn name(&mut self) -> Option<String> {
        let end = self.rest.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(self.rest.len());
        let name;
        (name, self.rest) = self.rest.split_at(end);
        (!name.is_empty()).then(|| name.into())
    }

    /// Reads up to one of `ends`, or to the end of the text.
    fn until(&mut self, ends: &[char], escapes: &[&str], depth: usize) -> Option<Template> {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while let Some(letter) = self.rest.chars().next().filter(|letter| !ends.contains(letter)) {
            let here = self.rest;
            if !matches!(letter, '$' | '\\') {
                let plain = here.find(|letter| matches!(letter, '$' | '\\') || ends.contains(&letter));
                let run;
                (run, self.rest) = here.split_at(plain.unwrap_or(here.len()));
                text += run;
            } else if let Some(escape) = escapes.iter().find(|escape| self.take(escape)) {
                text += &escape[1..];
            } else if self.take("${") {
                self.outermost = if depth == 0 { here } else { self.outermost };
                pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
                pieces.push(self.variable(depth + 1)?);
            } else {
                text.push(letter);
                self.rest = &here[1..];
            }
        }
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        Some(Template(pieces))
    }

    /// Reads what follows `${`, with its `}`.
    fn variable(&mut self, depth: usize) -> Option<Piece> {
        if depth > MOST_DEPTH {
            return None;
        }
        let is_length = self.take("#");
        let is_padded = self.rest.starts_with(char::is_whitespace);
        self.rest = self.rest.trim_start();
        let name = self.name()?;
        let form = match is_length {
            true => Form::Length,
            false => {
                MARKS.iter().find(|(mark, _)| !is_padded && self.take(mark)).map_or(Form::Plain, |(_, form)| *form)
            }
        };
        let filled = |argument: &Template| !argument.0.is_empty();
        let mut arguments = Vec::new();
        match form {
            Form::Plain => self.rest = self.rest.trim_start(),
            Form::Length | Form::Case { .. } => {}
            Form::Default => arguments.push(self.until(&['}'], &[], depth)?),
            Form::Strip { .. } => arguments.push(self.until(&['}'], &[], depth).filter(filled)?),
            Form::Substring => {
                arguments.push(self.until(&[':', '}'], &[], depth).filter(filled)?);
                if self.take(":") {
                    arguments.push(self.until(&['}'], &[], depth).filter(filled)?);
                }
            }
            Form::Replace(_) => {
                arguments.push(self.until(&['/'], IN_REPLACEMENT, depth).filter(filled)?);
                self.take("/").then_some(())?;
                arguments.push(self.until(&['}'], IN_REPLACEMENT, depth)?);
            }
        }
        self.take("}").then_some(Piece::Variable { name, form, arguments })
    }
}
