//! Running a package client.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(30 * 60);
const LINES_SHOWN: usize = 12;

/// Answers what the command printed. Its failure carries the end of its complaints.
pub async fn run(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let running = command.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(DEADLINE, running)
        .await
        .with_context(|| format!("waited 30 minutes for `{name}`"))?
        .with_context(|| format!("cannot run `{name}`, which the `packages` source needs"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
        let lines: Vec<_> = said.lines().collect();
        bail!("`{name}` failed ({}):\n{}", output.status, lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n"));
    }
    Ok(String::from_utf8(output.stdout)?)
}
