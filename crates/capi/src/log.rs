//! Where an operation says what it does.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

/// How much a line says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A stage of the operation, or something that its user should know.
    Step,
    /// One object.
    Detail,
}

type Sink = dyn Fn(Level, &str) + Send + Sync;

/// The log of one operation. It never gets the content of an object or a variable. The default discards all.
#[derive(Clone, Default)]
pub struct Log(Option<Arc<Sink>>);

impl Log {
    /// Hands each line to `sink`.
    pub fn new(sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    /// Appends every line, with its time, to a file. Its folder is made if need be.
    pub fn to_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let opened = (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| File::options().create(true).append(true).open(path));
        let file = opened.with_context(|| format!("cannot open the log {}", path.display()))?;
        // A full disk must not end an operation halfway.
        Ok(Self::new(move |_, line| {
            _ = (&file).write_all(format!("{:.3} {line}\n", jiff::Timestamp::now()).as_bytes())
        }))
    }

    pub(crate) fn step(&self, line: impl AsRef<str>) {
        self.0.iter().for_each(|sink| sink(Level::Step, line.as_ref()));
    }

    pub(crate) fn detail(&self, line: impl AsRef<str>) {
        self.0.iter().for_each(|sink| sink(Level::Detail, line.as_ref()));
    }
}
