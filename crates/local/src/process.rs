//! A process that is known again later, even after its number has gone to another.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};

use crate::{files, wait};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    /// In clock ticks since the boot.
    started: u64,
    boot: String,
}

impl Process {
    pub fn of(pid: u32) -> Result<Self> {
        let status = files::read(format!("/proc/{pid}/stat"))?;
        // The name before it may hold blanks and brackets.
        let started = status.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(19)?.parse().ok());
        let boot = files::read("/proc/sys/kernel/random/boot_id")?.trim().into();
        Ok(Self { pid, started: started.with_context(|| format!("process {pid} has no start time"))?, boot })
    }

    /// One of its entries under `/proc`.
    pub fn path(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.pid).into()
    }

    /// A process gives up its root folder early in its death, which for a node's init can be long.
    pub fn is_running(&self) -> bool {
        self.path("root").read_link().is_ok() && self.is_same()
    }

    /// Whether it handles or blocks the signal. Until a namespace's init does, the kernel drops the signal.
    pub fn expects(&self, signal: Signal) -> bool {
        let status = files::read(self.path("status")).unwrap_or_default();
        let masks = status.lines().filter_map(|line| line.strip_prefix("SigCgt:").or(line.strip_prefix("SigBlk:")));
        masks.flat_map(|mask| u64::from_str_radix(mask.trim(), 16)).any(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    }

    fn is_same(&self) -> bool {
        Self::of(self.pid).is_ok_and(|now| now == *self)
    }

    /// A descriptor for this very process, unless it is gone.
    pub fn open(&self) -> Result<Option<OwnedFd>> {
        let pid = Pid::from_raw(self.pid.try_into()?).context("a record names process 0")?;
        match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
            Ok(descriptor) => Ok(self.is_same().then_some(descriptor)),
            Err(_) if !self.is_same() => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot open process {}", self.pid)),
        }
    }

    /// Says whether the process has ended within `deadline` of the signal.
    pub fn signal_and_wait(&self, signal: Signal, deadline: Duration) -> Result<bool> {
        let Some(descriptor) = self.open()? else { return Ok(true) };
        match rustix::process::pidfd_send_signal(&descriptor, signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot signal process {}", self.pid)),
        }
        let deadline = Timespec::try_from(deadline)?;
        let ended = || rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&deadline));
        Ok(rustix::io::retry_on_intr(ended)? > 0)
    }

    pub fn kill(&self) -> Result<()> {
        let ended = self.signal_and_wait(Signal::KILL, wait::PATIENCE)?;
        ensure!(ended, "process {} is still there {} s after it was killed", self.pid, wait::PATIENCE.as_secs());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_the_same_number_but_another_start_is_spared() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let process = Process::of(child.id()).unwrap();
        let earlier = Process { started: process.started - 1, ..process.clone() };
        let before_reboot = Process { boot: "another".into(), ..process.clone() };
        for stale in [earlier, before_reboot] {
            assert!(!stale.is_running());
            stale.kill().unwrap();
        }
        assert!(process.is_running());
        process.kill().unwrap();
        assert!(!process.is_running(), "a zombie does not run");
        child.wait().unwrap();
    }
}
