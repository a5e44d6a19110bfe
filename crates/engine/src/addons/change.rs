//! What a plan says of add-ons.

use std::fmt;

use serde::Serialize;
use skeg_kube::Id;
use skeg_spec::Phase;

/// How many fields a line names.
const NAMED: usize = 8;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectChange {
    pub addon: String,
    pub phase: Phase,
    pub verb: Verb,
    #[serde(flatten)]
    pub object: Id,
    /// Their paths, never their values.
    pub fields: Vec<String>,
    pub destroys_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Create,
    /// It exists, and has not been this add-on's.
    Adopt,
    Change,
    /// Deleted and made again, as a Job that has changed must be.
    Replace,
    /// A Helm hook.
    Run,
    Prune,
    /// It has left the add-on, and stays in the cluster.
    Leave,
}

impl fmt::Display for ObjectChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.verb.serialize(&mut *f)?;
        write!(f, " {}", self.object)?;
        if !self.fields.is_empty() {
            write!(f, ": {}", self.fields[..self.fields.len().min(NAMED)].join(", "))?;
        }
        if self.fields.len() > NAMED {
            write!(f, " and {} more", self.fields.len() - NAMED)?;
        }
        f.write_str(if self.destroys_data { "  [destroy]" } else { "" })
    }
}
