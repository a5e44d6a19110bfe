//! Processes that outlive skeg.
//!
//! Each does nothing until it gets its order, and gets that only once it is on record. So none can be lost,
//! wherever skeg is killed.

use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use rustix::thread::UnshareFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::Process;
use crate::{command, sys, wait};

const READY: &str = "ready";

/// A process that waits for its order. It ends by itself if this is dropped.
pub struct Waiting {
    pub process: Process,
    channel: UnixStream,
}

/// With [`UnshareFlags::NEWPID`] in `namespaces`, the process is the first of a new PID namespace.
pub fn spawn(mut command: Command, namespaces: UnshareFlags) -> Result<Waiting> {
    let (channel, theirs) = UnixStream::pair()?;
    channel.set_read_timeout(Some(wait::PATIENCE))?;
    command.env_clear().env("PATH", command::SYSTEM_PATH).current_dir("/");
    command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(Stdio::null()).stderr(OwnedFd::from(theirs));
    let child = wait::on_own_thread(move || {
        sys::unshare(namespaces)?;
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
    })?;
    let process = Process::of(child.id())?;
    reap(child);
    Ok(Waiting { process, channel })
}

pub fn reap(mut child: Child) {
    std::thread::spawn(move || child.wait());
}

impl Waiting {
    /// Returns once the process is ready, or with its error.
    pub fn order(mut self, order: &impl Serialize) -> Result<()> {
        // A process that has failed already says why below.
        _ = self.channel.write_all(&serde_json::to_vec(order)?).and_then(|()| self.channel.shutdown(Shutdown::Write));
        let mut said = String::new();
        let heard = self.channel.read_to_string(&mut said);
        match said.trim() {
            said if said.ends_with(READY) && heard.is_ok() => Ok(()),
            "" => heard.map_or_else(|_| bail!("it did not get ready in time"), |_| bail!("it was killed")),
            said => Err(anyhow!("{}", said.trim_start_matches(READY).trim().trim_start_matches("error: "))),
        }
    }
}

/// The first thing that a daemon does. It also leaves the caller's session and terminal.
pub fn read_order<T: DeserializeOwned>() -> Result<T> {
    rustix::process::setsid().context("cannot start a session")?;
    serde_json::from_reader(std::io::stdin().lock()).context("unreadable order")
}

/// Replaces the standard streams. The launcher returns once the channel that this gives back is closed.
pub fn announce_ready(input: impl AsFd, log: &File) -> Result<File> {
    let mut channel = File::from(std::io::stderr().as_fd().try_clone_to_owned()?);
    writeln!(channel, "{READY}")?;
    rustix::stdio::dup2_stdin(input)?;
    rustix::stdio::dup2_stdout(log)?;
    rustix::stdio::dup2_stderr(log)?;
    Ok(channel)
}

pub fn null() -> Result<File> {
    File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")
}
