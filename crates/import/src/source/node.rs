//! One value of an imported file. Asking for the wrong type refuses the import, and gives nothing.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;
use skeg_spec::Problem;
use skeg_spec::foreign::{BOOLEANS, by_look, quoted};

use super::build::Builder;
use super::secrets::WITHHELD;
use super::{Ledger, SECRET, Spot, placeholders};

/// A field that the file lacks is a node too, with no value.
#[derive(Clone)]
pub struct Node(Rc<Inner>);

struct Inner {
    ledger: Rc<Ledger>,
    spot: Spot,
    content: Content,
    fate: RefCell<Fate>,
    /// The documents in its text, once that has been read as YAML or TOML.
    embedded: RefCell<Vec<Node>>,
}

pub(super) enum Content {
    Null,
    Scalar { text: String, plain: bool, secret: bool },
    List(Vec<Node>),
    Map(Vec<(Rc<str>, Node)>),
}

#[derive(Clone)]
pub(super) enum Fate {
    /// Its parts decide. Those that go unused are listed with this reason, or else with one from further out.
    Open(Option<Rc<str>>),
    Taken,
    Left(Rc<str>),
}

impl Node {
    pub(super) fn new(ledger: &Rc<Ledger>, spot: Spot, content: Content) -> Self {
        let (fate, embedded) = (RefCell::new(Fate::Open(None)), RefCell::default());
        Self(Rc::new(Inner { ledger: ledger.clone(), spot, content, fate, embedded }))
    }

    pub(super) fn spot(&self) -> &Spot {
        &self.0.spot
    }

    pub(super) fn content(&self) -> &Content {
        &self.0.content
    }

    pub(super) fn fate(&self) -> Fate {
        self.0.fate.borrow().clone()
    }

    pub(super) fn children(&self) -> Vec<Node> {
        match self.content() {
            Content::List(items) => items.clone(),
            Content::Map(entries) => entries.iter().map(|(_, value)| value.clone()).collect(),
            _ => self.0.embedded.borrow().clone(),
        }
    }

    fn beside(&self, content: Content) -> Self {
        Self::new(&self.0.ledger, self.spot().clone(), content)
    }

    /// A list of `items` that the file does not have as one.
    pub fn list_of(&self, items: Vec<Node>) -> Self {
        self.beside(Content::List(items))
    }

    /// A mapping of `entries` that the file does not have as one.
    pub fn map_of(&self, entries: Vec<(Rc<str>, Node)>) -> Self {
        self.beside(Content::Map(entries))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content(), Content::Null)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.content(), Content::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content(), Content::Map(_))
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.content(), Content::Scalar { secret: true, .. })
    }

    /// Of a secret that is written `NAME=VALUE`, the name.
    pub fn secret_name(&self) -> Option<&str> {
        let Content::Scalar { text, secret: true, .. } = self.content() else { return None };
        text.split_once('=')
            .map(|(name, _)| name)
            .filter(|name| name.split(['.', '-', '_']).all(|word| word.chars().all(char::is_alphanumeric)))
    }

    /// Whether the import is refused already, so that what follows from that need not be reported too.
    pub fn has_refusals(&self) -> bool {
        !self.0.ledger.problems.borrow().is_empty()
    }

    pub fn is_used(&self) -> bool {
        matches!(self.fate(), Fate::Taken)
    }

    pub fn is_empty(&self) -> bool {
        match self.content() {
            Content::Null => true,
            Content::Scalar { text, .. } => text.trim().is_empty(),
            Content::List(items) => items.is_empty(),
            Content::Map(entries) => entries.is_empty(),
        }
    }

    /// The field at a dotted path. Like most of these tools, it takes a key in any case.
    pub fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |node, key| node.key(key))
    }

    pub fn key(&self, key: &str) -> Self {
        let found = self.entries().iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        let absent = || Self::new(&self.0.ledger, self.spot().key(key, self.spot().line), Content::Null);
        found.map_or_else(absent, |(_, value)| value.clone())
    }

    /// Itself if it has a value.
    pub fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    pub fn entries(&self) -> &[(Rc<str>, Node)] {
        match self.content() {
            Content::Map(entries) => entries,
            _ => self.mismatch("a mapping"),
        }
    }

    pub fn items(&self) -> &[Node] {
        match self.content() {
            Content::List(items) => items,
            _ => self.mismatch("a list"),
        }
    }

    fn mismatch<T: Default>(&self, expected: &str) -> T {
        self.misfit(expected, "check the indentation, and the dashes of lists")
    }

    fn misfit<T: Default>(&self, expected: &str, hint: &str) -> T {
        if !self.is_empty() && !self.refuse_placeholder() {
            self.refuse(format!("expected {expected}"), hint);
        }
        T::default()
    }

    /// Its text as it is, unless that is a secret. This does not count as using it.
    pub fn peek(&self) -> Option<&str> {
        match self.content() {
            Content::Scalar { text, secret: false, .. } => Some(text),
            _ => None,
        }
    }

    /// As [`Self::text`], but it does not count as using it.
    pub fn read(&self) -> Option<&str> {
        match self.content() {
            Content::Scalar { secret: true, .. } => {
                self.leave(SECRET);
                None
            }
            Content::Scalar { text, .. } => {
                Some(text.trim()).filter(|text| !text.is_empty() && !self.refuse_placeholder())
            }
            _ => self.mismatch("a single value"),
        }
    }

    /// Its text, if it has any that is no secret.
    pub fn text(&self) -> Option<&str> {
        self.read().inspect(|_| self.take())
    }

    pub fn boolean(&self) -> Option<bool> {
        let text = self.text()?;
        boolean(text).or_else(|| self.misfit("a boolean", "write true or false"))
    }

    pub fn is_true(&self) -> bool {
        self.boolean() == Some(true)
    }

    pub fn number(&self) -> Option<u64> {
        self.text()?.parse().ok().or_else(|| self.misfit("a whole number", "write digits only, with no unit"))
    }

    /// Its value for a template. What the template makes of a secret is one too.
    pub fn for_template(&self) -> Value {
        match self.content() {
            Content::Null => Value::Null,
            Content::Scalar { secret: true, .. } => WITHHELD.into(),
            // A version such as 1.30 is no number.
            Content::Scalar { text, plain: true, .. } if !text.contains('.') => typed(text),
            Content::Scalar { text, .. } => text.as_str().into(),
            Content::List(items) => items.iter().map(Self::for_template).collect(),
            Content::Map(entries) => entries.iter().map(|(key, value)| (&**key, value.for_template())).collect(),
        }
    }

    /// Its value, unless that is a secret, with the type that it looks like.
    pub fn by_look(&self) -> Value {
        match self.content() {
            Content::Scalar { text, plain, secret: false } => {
                if *plain {
                    typed(text)
                } else {
                    text.as_str().into()
                }
            }
            _ => Value::Null,
        }
    }

    /// The YAML documents in its text.
    pub fn yaml(&self) -> Vec<Node> {
        self.embed(|builder, text, spot| builder.yaml(text, spot))
    }

    pub fn toml(&self) -> Vec<Node> {
        self.embed(|builder, text, spot| builder.toml(text, spot))
    }

    fn embed(&self, read: impl Fn(&Builder, &str, &Spot) -> Vec<Node>) -> Vec<Node> {
        let Content::Scalar { text, .. } = self.content() else { return self.mismatch("text") };
        // A block's place is that of its first line. Quoted text has its line ends spelt out, and is on one line.
        let first = self.spot().line;
        let line_of = |line| first.map(|first| first + line - 1);
        let documents =
            read(&Builder { ledger: &self.0.ledger, variables: None, line_of: &line_of }, text, self.spot());
        if documents.is_empty() {
            self.take();
        }
        self.0.embedded.replace(documents.clone());
        documents
    }

    /// Counts all of it as carried over, or as what skeg does anyway.
    pub fn take(&self) {
        if !matches!(self.fate(), Fate::Left(_)) {
            self.0.fate.replace(Fate::Taken);
        }
    }

    /// Lists it as not carried over, whatever was read of it.
    pub fn leave(&self, reason: impl AsRef<str>) {
        self.0.fate.replace(Fate::Left(reason.as_ref().into()));
    }

    /// Leaves it, unless it has one of the values that skeg works by anyway.
    pub fn leave_unless(&self, same: &[&str], reason: impl AsRef<str>) {
        let is_same = self.peek().is_some_and(|text| same.iter().any(|same| same.eq_ignore_ascii_case(text.trim())));
        if is_same { self.take() } else { self.leave(reason) }
    }

    /// Leaves the fields at each of these dotted paths, which have spaces between them.
    pub fn leave_all(&self, paths: &str, reason: &str) {
        paths.split_whitespace().for_each(|path| self.get(path).leave(reason));
    }

    /// The reason for whatever in it goes unused.
    pub fn otherwise(&self, reason: &str) {
        if matches!(self.fate(), Fate::Open(_)) {
            self.0.fate.replace(Fate::Open(Some(reason.into())));
        }
    }

    /// Lists a part of its text, or an absence that has a meaning, as not carried over.
    pub fn omit(&self, reason: impl AsRef<str>) {
        self.0.ledger.notes.borrow_mut().omitted.push(self.spot().note(reason.as_ref()));
    }

    pub fn remark(&self, remark: impl AsRef<str>) {
        self.0.ledger.notes.borrow_mut().remarks.push(self.spot().note(remark.as_ref()));
    }

    pub fn problem(&self, message: impl Into<String>, hint: impl Into<String>) -> Problem {
        self.spot().problem(message, hint)
    }

    pub fn refuse(&self, message: impl Into<String>, hint: impl Into<String>) {
        self.0.ledger.refuse(self.problem(message, hint));
    }

    /// Refuses a value that is none of `known`.
    pub fn refuse_unknown(&self, known: &str) {
        let text = quoted(self.peek().unwrap_or_default());
        self.refuse(format!("{text} is not a known value"), format!("write one of: {known}"));
    }

    /// Refuses text that a script was to fill in, and says whether it did.
    fn refuse_placeholder(&self) -> bool {
        let found = self.peek().and_then(placeholders::find);
        found.map(|(message, hint)| self.refuse(message, hint)).is_some()
    }

    /// Refuses a variable that had no value. Other text that looks like a placeholder may be meant as it is.
    pub fn refuse_unset(&self) {
        if let Some((message, hint)) = self.peek().and_then(placeholders::find_unset) {
            self.refuse(message, hint);
        }
    }

    /// Counts another use of all of it against the limits, and says whether there is room for that.
    pub fn may_repeat(&self) -> bool {
        self.0.ledger.spend(1, self.peek().map_or(0, str::len), self.spot())
            && self.children().iter().all(Self::may_repeat)
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    BOOLEANS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}

/// These tools read YAML 1.1, where `no` is false and `0600` is octal.
fn typed(text: &str) -> Value {
    let old_forms = || boolean(text).map(Value::from).or_else(|| i64::from_str_radix(text, 8).ok().map(Value::from));
    by_look(text).ok().or_else(old_forms).unwrap_or_else(|| text.into())
}
