//! Who did what: lines of JSON that are only ever appended.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skeg_protocol::format::refuse_newer;

use crate::format::FORMAT;

pub const FILE: &str = "history.jsonl";

/// History is not encrypted: keep secrets out of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub who: String,
    pub command: String,
    pub summary: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// Still running, or killed.
    Started,
    Done,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    run: String,
    #[serde(flatten)]
    entry: Entry,
}

/// The newline comes first, so that it also ends a line that a crash tore.
pub fn line(run: &str, entry: &Entry) -> Result<String> {
    Ok(format!("\n{}", serde_json::to_string(&Line { format: FORMAT, run: run.into(), entry: entry.clone() })?))
}

/// One entry a run, oldest first: the time of its start, and the rest from its last line.
pub fn fold(lines: &[u8]) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut unfinished = HashMap::new();
    for line in lines.split(|byte| *byte == b'\n') {
        refuse_newer(line, FORMAT)?;
        let Ok(Line { run, entry, .. }) = serde_json::from_slice(line) else { continue };
        let position = unfinished.remove(&run).unwrap_or(entries.len());
        if entry.outcome == Outcome::Started {
            unfinished.insert(run, position);
        }
        match entries.get_mut(position) {
            Some(start) => *start = Entry { time: start.time, ..entry },
            None => entries.push(entry),
        }
    }
    Ok(entries)
}
