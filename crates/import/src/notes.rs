//! What the user must know about an import.

use std::fmt;

use serde::Serialize;

/// It holds no value of the imported file that could be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub file: String,
    /// Counted from one. A parameter on the command line has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// Such as `nodes[0].image`; empty for a whole document.
    pub field: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Notes {
    pub tool: String,
    /// What was not carried over.
    pub omitted: Vec<Note>,
    /// What was, but works differently or needs a hand.
    pub remarks: Vec<Note>,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        if !self.field.is_empty() {
            write!(f, ": {}", self.field)?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (heading, notes) in [("Not carried over", &self.omitted), ("To check", &self.remarks)] {
            if !notes.is_empty() {
                writeln!(f, "{heading}:")?;
            }
            notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
        }
        Ok(())
    }
}
