//! Background work, and trying it again.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinHandle;

/// Work that ends when this is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(tokio::task::spawn_local(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Paces the attempts at one job, and logs a failure once however often it repeats.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    logged: String,
}

impl Retry {
    const QUICK: Duration = Duration::from_millis(100);
    const QUICK_ATTEMPTS: u32 = 50;
    /// The pause after success, for jobs that look again in case something changed unnoticed.
    const REVIEW: Duration = Duration::from_secs(30);

    /// How long to wait after this outcome.
    pub fn pause_after(&mut self, outcome: Result<()>) -> Duration {
        let Err(error) = outcome else {
            *self = Self::default();
            return Self::REVIEW;
        };
        let message = format!("{error:#}");
        if message != self.logged {
            eprintln!("{message}");
            self.logged = message;
        }
        self.failures = self.failures.saturating_add(1);
        Self::QUICK * (1 << self.failures.saturating_sub(Self::QUICK_ATTEMPTS).min(5))
    }
}

/// Keeps the disk from delaying adverts and connections.
pub async fn on_disk(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    tokio::task::spawn_blocking(work).await?
}

/// Writes a file, unless it has that content already.
pub async fn write_file(path: String, content: String) -> Result<()> {
    on_disk(move || {
        if std::fs::read(&path).is_ok_and(|present| present == content.as_bytes()) {
            return Ok(());
        }
        skeg_protocol::files::replace(path, content, skeg_protocol::files::PUBLIC)
    })
    .await
}

pub fn absent_is_fine<'a>(path: &'a str, remove: impl FnOnce(&'a str) -> io::Result<()>) -> Result<()> {
    match remove(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {path}")),
    }
}
