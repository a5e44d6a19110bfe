//! What is wrong with a cluster file, for people and as JSON.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde::Serialize;

use crate::report::Finding;

/// A longer line, as in minified JSON, is not shown.
const LONGEST_SHOWN_LINE: usize = 4096;
const LONGEST_QUOTE: usize = 80;

/// Every problem found, in the order of the file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Invalid {
    pub problems: Vec<Problem>,
    /// How many more there are.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub omitted: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Problem {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Counted from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// In characters, counted from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<usize>,
    /// Such as `spec.workers[0].name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub message: String,
    pub hint: String,
    #[serde(skip)]
    excerpt: Option<Box<Excerpt>>,
}

/// A stretch of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    /// In bytes.
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug)]
struct Excerpt {
    line: String,
    marked: Range<usize>,
}

impl Invalid {
    /// A problem of a file as a whole.
    pub(crate) fn of_file(file: &str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Problem::new(file, message, hint).into()
    }
}

impl From<Problem> for Invalid {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem], omitted: 0 }
    }
}

impl Problem {
    pub fn new(file: &str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { file: Some(file.into()), message: message.into(), hint: hint.into(), ..Self::default() }
    }

    pub(crate) fn of(finding: Finding) -> Self {
        let field = (!finding.field.steps().is_empty()).then(|| finding.field.to_string());
        Self { field, message: finding.message, hint: finding.hint, ..Self::default() }
    }

    pub(crate) fn located(self, file: &str, text: &str, place: Place) -> Self {
        let excerpt = Excerpt::of(text, place).map(Box::new);
        Self { file: Some(file.into()), line: Some(place.line), column: Some(place.column), excerpt, ..self }
    }
}

impl Excerpt {
    fn of(text: &str, place: Place) -> Option<Self> {
        let (before, after) = text.split_at_checked(place.start)?;
        let in_line = |byte: &u8| !b"\r\n".contains(byte);
        let left = before.bytes().rev().take(LONGEST_SHOWN_LINE).take_while(in_line).count();
        let right = after.bytes().take(LONGEST_SHOWN_LINE).take_while(in_line).count();
        (left + right < LONGEST_SHOWN_LINE).then(|| Self {
            line: hide_credentials(&hide_secret_values(&text[place.start - left..place.start + right])),
            marked: left..left + right.min(place.end.saturating_sub(place.start)),
        })
    }
}

/// The user's text as part of a message: short, on one line and with no credentials.
pub fn quoted(text: &str) -> String {
    let text = hide_credentials(text);
    let mut shown = String::new();
    for letter in text.chars().take(LONGEST_QUOTE) {
        if "\"'\\".contains(letter) { shown.push(letter) } else { shown.extend(letter.escape_debug()) }
    }
    format!("`{shown}{}`", if text.chars().nth(LONGEST_QUOTE).is_some() { "..." } else { "" })
}

/// Stars out from the first `user:password` to the last `@`. Every byte keeps its offset.
fn hide_credentials(text: &str) -> String {
    let Some((before, after)) = text.rsplit_once('@') else { return text.into() };
    let offset_of = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    let is_login = |word: &&str| word.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
    let bare = text.split([' ', '"']).find(|word| is_login(word) && !word.contains("://")).map(offset_of);
    match before.find("://").map(|scheme| scheme + 3).into_iter().chain(bare).min() {
        Some(start) => format!("{}{}@{after}", &before[..start], "*".repeat(before.len() - start)),
        None => text.into(),
    }
}

/// Stars out an age key and what follows a key such as `password:`, which have no place in the file but get put there.
fn hide_secret_values(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let is_secret = |key: &str| ["password", "passphrase", "secret", "token"].iter().any(|word| key.ends_with(word));
    let mut colons = lower.match_indices(':').map(|(colon, _)| colon);
    let colon = colons.find(|&colon| is_secret(lower[..colon].trim_end_matches(['"', '\'', ' '])));
    match colon.map(|colon| colon + 1).into_iter().chain(lower.find("age-secret-key-")).min() {
        Some(start) => format!("{}{}", &line[..start], "*".repeat(line.len() - start)),
        None => line.into(),
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let title = match &self.field {
            Some(field) => format!("{field}: {}", self.message),
            None => self.message.clone(),
        };
        let mut group = annotate_snippets::Group::with_title(Level::ERROR.primary_title(title));
        if let Some(file) = &self.file {
            group = match (&self.excerpt, self.line.zip(self.column)) {
                (Some(excerpt), Some((line, _))) => {
                    let mark = AnnotationKind::Primary.span(excerpt.marked.clone());
                    group.element(Snippet::source(&excerpt.line).path(file).line_start(line).annotation(mark))
                }
                (None, Some((line, column))) => group.element(Origin::path(file).line(line).char_column(column)),
                (_, None) => group.element(self.line.into_iter().fold(Origin::path(file), Origin::line)),
            };
        }
        f.write_str(&Renderer::plain().render(&[group.element(Level::HELP.message(&self.hint))]))
    }
}

/// Each problem opens with its own `error:`.
impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let more = (self.omitted > 0).then(|| format!("and {} more", self.omitted));
        let parts: Vec<_> = self.problems.iter().map(Problem::to_string).chain(more).collect();
        f.write_str(&parts.join("\n\n"))
    }
}

impl std::error::Error for Invalid {}
