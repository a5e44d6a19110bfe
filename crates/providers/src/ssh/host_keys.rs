//! What is recorded of hosts' keys, and why `ssh` refused one.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::quoting;
use super::route::Route;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Untrusted(String);

impl Untrusted {
    /// Whether it is the key recorded under `name`, and not a jump host's.
    pub fn is_about(&self, name: &str) -> bool {
        self.0.contains(&format!(" {name} "))
    }
}

pub async fn is_known(route: &Route) -> Result<bool> {
    for file in route.known_hosts_files() {
        if !recorded(&route.key_name(), &file).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn recorded(name: &str, file: &Path) -> Result<Vec<String>> {
    let output = Command::new("ssh-keygen").args(["-l", "-F", name, "-f"]).arg(file).output().await;
    Ok(fingerprints(&String::from_utf8_lossy(&output.context("cannot run `ssh-keygen`")?.stdout)))
}

fn fingerprints(text: &str) -> Vec<String> {
    let words = text.split_whitespace().filter(|word| word.starts_with("SHA256:") || word.starts_with("MD5:"));
    words.map(|word| word.trim_end_matches('.').into()).collect()
}

/// Reads what a failed `ssh` printed, which OpenSSH never translates.
pub async fn refusal(stderr: &str) -> Option<Untrusted> {
    let (before, _) = stderr.rsplit_once("Host key verification failed.")?;
    let reason = before.trim().lines().last().unwrap_or("the host key is not trusted");
    Some(Untrusted(change(before).await.unwrap_or_else(|| reason.into())))
}

async fn change(stderr: &str) -> Option<String> {
    let (_, warning) = stderr.rsplit_once("REMOTE HOST IDENTIFICATION HAS CHANGED")?;
    let (place, name) = warning.lines().fold((None, None), |(place, name), line| {
        let here = line.strip_prefix("Offending ").and_then(|rest| Some(rest.split_once(" key in ")?.1));
        let named = line.split_once(" key for ").and_then(|(_, rest)| Some(rest.split_once(" has changed")?.0));
        (here.or(place), named.or(name))
    });
    let ((file, _line), name) = (place?.rsplit_once(':')?, name?);
    let (offered, recorded) = (fingerprints(warning), recorded(name, Path::new(file)).await.ok()?);
    Some(format!(
        "the host key of {name} has changed: it offers {}, but {file} records {}; \
         if the host was rebuilt, forget the old key with `ssh-keygen -f {} -R {}`",
        offered.first()?,
        recorded.join(" and "),
        quoting::word(file),
        quoting::word(name),
    ))
}
