//! Running the host's own programs.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use crate::wait;

/// Root does not search the user's `PATH`.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(SYSTEM_PATH).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Returns the program's output. A failure carries what it said.
pub fn run(program: impl AsRef<Path>, arguments: &[&str], input: &str) -> Result<String> {
    let mut command = tokio::process::Command::new(program.as_ref());
    command.args(arguments).env_clear().env("PATH", SYSTEM_PATH).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let finished = async {
        let mut child = command.spawn()?;
        // A program that does not read its input says why below.
        _ = child.stdin.take().context("no input")?.write_all(input.as_bytes()).await;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let bounded = async { tokio::time::timeout(wait::PATIENCE, finished).await.context("it did not end in time")? };
    let outcome: Result<String> = wait::on_own_thread(|| crate::runtime()?.block_on(bounded));
    outcome.with_context(|| format!("`{} {}` failed", program.as_ref().display(), arguments.join(" ")))
}
