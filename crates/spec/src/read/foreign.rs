//! What readers of other tools' files share with that of the cluster file: encodings, limits and rules.

use std::rc::Rc;

pub use super::scalar::{BOOLEANS, by_look};
pub use super::tree::{Content, Node};
pub use super::{MOST_BYTES, MOST_DEPTH, MOST_VALUES, read_file};
pub use crate::check::reserved::advice as reserved_flag;
pub use crate::field::Field;
pub use crate::invalid::quoted;
pub use crate::syntax::split_port;

use super::tree::Documents;
use crate::Problem;
use crate::report::{Report, Target};

/// The documents of `text`. A repeated key stays in its mapping, for the caller to judge. A problem has no excerpt,
/// since such files hold passwords.
pub fn documents(text: &str) -> Result<Vec<Rc<Node>>, Box<Problem>> {
    let (mut documents, mut report) = (Documents::new(text.trim_start_matches('\u{feff}')), Report::default());
    documents.keeps_repeats = true;
    let roots = std::iter::from_fn(|| documents.next(&mut report).transpose()).collect::<Result<Vec<_>, _>>();
    let finding = report.findings.into_iter().next().map_or(roots, Err);
    finding.map_err(|finding| {
        let place = if let Target::Place(place) = finding.target { Some(place) } else { None };
        let mut problem = Problem::of(finding);
        (problem.line, problem.column) = place.map(|place| (place.line, place.column)).unzip();
        problem.into()
    })
}
