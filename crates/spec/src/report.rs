//! Gathers the problems of one cluster, from reading and from checking alike.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::field::{Field, Step};
use crate::invalid::Place;

/// Problems beyond this many are only counted.
pub const MOST_PROBLEMS: usize = 200;

/// A problem that is not yet tied to a file.
#[derive(Debug)]
pub struct Finding {
    pub field: Field,
    pub target: Target,
    pub message: String,
    pub hint: String,
}

/// What a finding points at.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Key,
    Value,
    Place(Place),
}

impl Finding {
    /// A problem of the text itself, which belongs to no field.
    pub fn at(place: Place, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { field: Field::default(), target: Target::Place(place), message: message.into(), hint: hint.into() }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// How many problems earlier documents of the file had.
    earlier: usize,
    /// How many findings there were beyond those kept.
    pub omitted: usize,
    /// Fields whose value could not be read. What stands in for it is not the user's, and is not criticised.
    unread: BTreeSet<Vec<Step>>,
}

impl Report {
    pub fn after(earlier: usize) -> Self {
        Self { earlier, ..Self::default() }
    }

    /// Whether further findings are only counted.
    pub fn is_full(&self) -> bool {
        self.earlier + self.findings.len() >= MOST_PROBLEMS
    }

    pub fn push(&mut self, finding: Finding) {
        if self.is_unread(&finding.field) {
            return;
        }
        if self.is_full() { self.omitted += 1 } else { self.findings.push(finding) }
    }

    pub fn add(&mut self, field: &Field, target: Target, message: impl Into<String>, hint: impl Into<String>) {
        self.push(Finding { field: field.clone(), target, message: message.into(), hint: hint.into() });
    }

    pub fn value(&mut self, field: &Field, message: impl Into<String>, hint: impl Into<String>) {
        self.add(field, Target::Value, message, hint);
    }

    pub fn key(&mut self, field: &Field, message: impl Into<String>, hint: impl Into<String>) {
        self.add(field, Target::Key, message, hint);
    }

    pub fn mark_unread(&mut self, field: &Field) {
        self.unread.insert(field.steps().to_vec());
    }

    /// Whether `field`, or one that holds it, could not be read.
    pub fn is_unread(&self, field: &Field) -> bool {
        let steps = field.steps();
        !self.unread.is_empty() && (0..=steps.len()).any(|depth| self.unread.contains(&steps[..depth]))
    }

    /// Whether all of `field` was read, so that other fields can be judged by it.
    pub fn is_whole(&self, field: &Field) -> bool {
        let next = self.unread.range(field.steps().to_vec()..).next();
        !self.is_unread(field) && !next.is_some_and(|unread| unread.starts_with(field.steps()))
    }
}

/// Finds values that must be unique and are not.
pub struct Unique<T>(HashMap<T, Field>);

impl<T: Eq + Hash> Unique<T> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn claim(&mut self, value: T, what: &str, field: &Field, report: &mut Report) {
        let first = self.0.entry(value).or_insert_with(|| field.clone());
        if first != field && !report.is_unread(first) {
            report.value(
                field,
                format!("{what} appears twice"),
                format!("it is also at {first}; change or remove one"),
            );
        }
    }
}
