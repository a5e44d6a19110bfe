//! Running `nft`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Runs `script`, which concerns `table`, as one transaction. Listings leave out the elements of sets.
pub async fn run(table: &str, script: &str) -> Result<String> {
    let attempt = async {
        let mut command = Command::new("nft");
        command.args(["--terse", "-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let written = child.stdin.take().context("it has no input")?.write_all(script.as_bytes()).await;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
        written?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let outcome = tokio::time::timeout(Duration::from_secs(30), attempt).await.context("it did not finish").flatten();
    outcome.with_context(|| format!("cannot change the table `{table}` with nft"))
}

pub async fn remove_table(table: &str) -> Result<()> {
    run(table, &format!("add table {table}\ndelete table {table}\n")).await.map(drop)
}
