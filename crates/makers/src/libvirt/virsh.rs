//! Calls libvirt through `virsh`, which knows every transport and the user's own configuration.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::retry::{Failure, with_backoff};

/// Each call is a login to a remote host, and sshd turns away more than ten at a time.
const WIDTH: usize = 8;
const UPLOAD_DEADLINE: Duration = Duration::from_secs(3600);
/// What libvirt says when its answer was lost, or when an earlier call is still at work.
const PASSING: [&str; 9] = [
    "End of file while reading data",
    "Connection reset by peer",
    "Broken pipe",
    "client socket is closed",
    "keepalive timeout",
    "cannot acquire state change lock",
    "is still in use",
    "is still being allocated",
    "asynchronous jobs running",
];

pub struct Virsh {
    uri: String,
    timeout: Duration,
    turns: Semaphore,
}

/// One of libvirt's objects with a UUID, by the words for it in commands.
#[derive(Clone, Copy)]
pub struct Kind {
    pub noun: &'static str,
    prefix: &'static str,
}

pub const DOMAIN: Kind = Kind { noun: "domain", prefix: "" };
pub const NETWORK: Kind = Kind { noun: "network", prefix: "net-" };
pub const POOL: Kind = Kind { noun: "pool", prefix: "pool-" };

impl Virsh {
    pub fn new(uri: &str, timeout: Duration) -> Self {
        Self { uri: uri.into(), timeout, turns: Semaphore::new(WIDTH) }
    }

    /// Of several words, `virsh` takes each as it is. A user's name goes in as `--option=NAME`.
    pub async fn run(&self, words: &[&str]) -> Result<String> {
        let _turn = self.turns.acquire().await?;
        let mut command = Command::new("virsh");
        command.args(["--quiet", "--connect", &self.uri]).args(words);
        command.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
        let deadline = if words[0] == "vol-upload" { UPLOAD_DEADLINE } else { self.timeout };
        let output = tokio::time::timeout(deadline, command.output()).await;
        let output = output.map_err(|_| anyhow!("`virsh {}` did not end within {} s", words[0], deadline.as_secs()))?;
        let output = output.context("cannot run `virsh`, libvirt's client")?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> =
            said.lines().map(|it| it.trim_start_matches("error: ")).filter(|it| !it.is_empty()).collect();
        Err(anyhow!("virsh {} on {}: {}", words[0], self.uri, lines.join(": ")))
    }

    /// For a command that reads a file, which only this user can see.
    pub async fn run_with(&self, words: &[&str], content: impl AsRef<[u8]>) -> Result<()> {
        let mut file = NamedTempFile::with_prefix("skeg-")?;
        file.write_all(content.as_ref())?;
        self.run(&[words, &[&format!("--file={}", file.path().display())]].concat()).await.map(drop)
    }

    pub async fn read<T: DeserializeOwned>(&self, words: &[&str]) -> Result<T> {
        let xml = self.run(words).await?;
        quick_xml::de::from_str(&xml).with_context(|| format!("cannot read what `virsh {}` printed", words[0]))
    }

    pub async fn on(&self, kind: Kind, verb: &str, words: &[&str]) -> Result<String> {
        self.run(&[&[format!("{}{verb}", kind.prefix).as_str()], words].concat()).await
    }

    pub async fn all(&self, kind: Kind) -> Result<Vec<String>> {
        Ok(self.on(kind, "list", &["--uuid", "--all"]).await?.split_whitespace().map(Into::into).collect())
    }

    pub async fn active(&self, kind: Kind) -> Result<Vec<String>> {
        Ok(self.on(kind, "list", &["--uuid"]).await?.split_whitespace().map(Into::into).collect())
    }

    pub async fn has(&self, kind: Kind, uuid: &str) -> Result<bool> {
        Ok(self.all(kind).await?.iter().any(|it| it == uuid))
    }

    pub async fn is_active(&self, kind: Kind, uuid: &str) -> Result<bool> {
        Ok(self.active(kind).await?.iter().any(|it| it == uuid))
    }

    /// The descriptions of these, but for any that has gone in the meantime.
    pub async fn describe<T: DeserializeOwned>(&self, kind: Kind, uuids: &[String]) -> Result<Vec<T>> {
        let one = async |uuid: &String| match self.read(&[&format!("{}dumpxml", kind.prefix), uuid]).await {
            Err(_) if !self.has(kind, uuid).await? => Ok(None),
            outcome => outcome.map(Some),
        };
        Ok(futures::future::try_join_all(uuids.iter().map(one)).await?.into_iter().flatten().collect())
    }

    /// It also starts with the host from now on.
    pub async fn start(&self, kind: Kind, uuid: &str) -> Result<()> {
        self.on(kind, "autostart", &[uuid]).await?;
        if !self.is_active(kind, uuid).await? {
            self.on(kind, "start", &[uuid]).await?;
        }
        Ok(())
    }

    /// Cuts it off, unless it has ended by itself.
    pub async fn halt(&self, kind: Kind, uuid: &str) -> Result<()> {
        match self.on(kind, "destroy", &[uuid]).await {
            Err(error) if self.is_active(kind, uuid).await? => Err(error),
            _ => Ok(()),
        }
    }

    /// Repeats all of `work`, which looks before each change, while it fails in a way that may pass.
    pub async fn patiently<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        with_backoff(self.timeout, || async { work().await.map_err(classify) }).await
    }
}

fn classify(error: Error) -> Failure {
    let said = format!("{error:#}");
    // A refused login ends in the same words as a lost connection.
    match PASSING.iter().any(|text| said.contains(text)) && !said.contains("failed to connect to the hypervisor") {
        true => Failure::passing(error),
        false => Failure::Final(error),
    }
}
