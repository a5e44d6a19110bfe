//! Another tool's files, as a tree that remembers what became of each value.

mod build;
mod node;
mod placeholders;
mod secrets;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use skeg_spec::foreign::{Field, MOST_BYTES, MOST_VALUES};
use skeg_spec::{Invalid, Problem};

use crate::{File, Note, Notes};
use build::Builder;
pub use node::Node;
use node::{Content, Fate};
pub use placeholders::{Variables, unset};
pub use secrets::{SECRET, names_a_secret};

const MOST_PROBLEMS: usize = 200;
const UNKNOWN: &str = "skeg has no such setting";

/// What all nodes of one import write to.
#[derive(Default)]
struct Ledger {
    problems: RefCell<Vec<Problem>>,
    notes: RefCell<Notes>,
    /// The values and bytes so far. Text within text counts too, so that no limit can be met piece by piece.
    spent: Cell<(usize, usize)>,
}

impl Ledger {
    fn refuse(&self, problem: Problem) {
        let mut problems = self.problems.borrow_mut();
        let is_same = |other: &Problem| (other.line, &other.field) == (problem.line, &problem.field);
        if problems.len() < MOST_PROBLEMS && !problems.iter().any(is_same) {
            problems.push(problem);
        }
    }

    fn is_spent(&self) -> bool {
        let (values, bytes) = self.spent.get();
        values > MOST_VALUES || bytes > 2 * MOST_BYTES
    }

    /// Counts work, and says whether there was room for it.
    fn spend(&self, values: usize, bytes: usize, spot: &Spot) -> bool {
        let (had_room, before) = (!self.is_spent(), self.spent.get());
        self.spent.set((before.0 + values, before.1 + bytes));
        if had_room && self.is_spent() {
            let message = format!("the input is past the limit of {MOST_VALUES} values or {} MiB", MOST_BYTES >> 19);
            self.refuse(
                spot.problem(message, "aliases, ranges, patches and variables count as all that they stand for"),
            );
        }
        !self.is_spent()
    }
}

/// Where a value was written.
#[derive(Clone)]
struct Spot {
    file: Rc<str>,
    line: Option<usize>,
    /// The way to the value's parent, and the last step as it is shown.
    path: Option<Rc<(Spot, String)>>,
}

impl Spot {
    fn then(&self, step: String, line: Option<usize>) -> Self {
        Self { file: self.file.clone(), line, path: Some(Rc::new((self.clone(), step))) }
    }

    fn key(&self, key: &str, line: Option<usize>) -> Self {
        let step = Field::default().key(key).to_string();
        self.then(if self.path.is_none() || step.starts_with('[') { step } else { format!(".{step}") }, line)
    }

    fn field(&self) -> String {
        self.path.as_deref().map_or_else(String::new, |(parent, step)| parent.field() + step)
    }

    fn note(&self, reason: &str) -> Note {
        Note { file: self.file.to_string(), line: self.line, field: self.field(), reason: reason.into() }
    }

    fn problem(&self, message: impl Into<String>, hint: impl Into<String>) -> Problem {
        let mut problem = Problem::new(&self.file, message, hint);
        (problem.line, problem.field) = (self.line, self.path.is_some().then(|| self.field()));
        problem
    }
}

#[derive(Default)]
pub struct Reader {
    ledger: Rc<Ledger>,
    documents: Vec<Node>,
}

impl Reader {
    /// The documents of all files. With `variables`, those in values are expanded.
    pub fn files(&mut self, files: &[File], variables: Option<&Variables>) -> Result<Vec<Node>, Invalid> {
        let documents = files.iter().map(|file| self.read(file, variables, &Some));
        Ok(documents.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The documents of text that was made from a file. `line_of` gives the file's line for one of the text.
    pub fn read(
        &mut self,
        file: &File,
        variables: Option<&Variables>,
        line_of: &dyn Fn(usize) -> Option<usize>,
    ) -> Result<Vec<Node>, Invalid> {
        let spot = Spot { file: file.name.as_str().into(), line: None, path: None };
        let documents = Builder { ledger: &self.ledger, variables, line_of }.yaml(&file.text, &spot);
        self.verdict()?;
        self.documents.extend(documents.iter().cloned());
        Ok(documents)
    }

    /// Whether anything was refused so far.
    pub fn verdict(&self) -> Result<(), Invalid> {
        let mut problems = self.ledger.problems.take();
        problems.sort_by(|one, other| (&one.file, one.line).cmp(&(&other.file, other.line)));
        if problems.is_empty() { Ok(()) } else { Err(Invalid { problems, omitted: 0 }) }
    }

    pub fn notes(self, tool: String) -> Notes {
        let mut notes = Notes { tool, ..self.ledger.notes.take() };
        for document in &self.documents {
            if list_unused(document, UNKNOWN, &mut notes.omitted) == Use::None {
                notes.omitted.push(document.spot().note(UNKNOWN));
            }
        }
        for list in [&mut notes.omitted, &mut notes.remarks] {
            list.sort();
            list.dedup();
        }
        notes
    }
}

/// A problem of the input as a whole.
pub fn refusal(files: &[File], message: impl Into<String>, hint: impl Into<String>) -> Invalid {
    Problem::new(files.first().map_or("", |file| &file.name), message, hint).into()
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// It holds no value, so nothing is lost.
    Empty,
    /// Nothing in it was used or listed, and whoever holds it must list it.
    None,
    Accounted,
}

/// Lists the largest parts of `node` that were not used.
fn list_unused(node: &Node, reason: &str, notes: &mut Vec<Note>) -> Use {
    let own_reason = match node.fate() {
        _ if node.is_empty() => return Use::Empty,
        Fate::Taken => return Use::Accounted,
        Fate::Left(reason) => {
            notes.push(node.spot().note(&reason));
            return Use::Accounted;
        }
        Fate::Open(reason) => reason,
    };
    let reason = own_reason.as_deref().unwrap_or(reason);
    let children = node.children();
    let uses: Vec<_> = children.iter().map(|child| list_unused(child, reason, notes)).collect();
    if uses.contains(&Use::Accounted) {
        let unused = children.iter().zip(uses).filter(|(_, used)| *used == Use::None);
        notes.extend(unused.map(|(child, _)| child.spot().note(if child.is_secret() { SECRET } else { reason })));
    } else if !uses.contains(&Use::None) && !matches!(node.content(), Content::Scalar { .. }) {
        return Use::Empty;
    } else if own_reason.is_some() {
        notes.push(node.spot().note(reason));
    } else {
        return Use::None;
    }
    Use::Accounted
}
