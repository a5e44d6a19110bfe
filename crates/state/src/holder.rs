//! Who holds a lock.

use std::{fmt, fs};

use jiff::Timestamp;
use rustix::io::Errno;
use rustix::process::{Pid, getuid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::variable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// `user@host`.
    pub who: String,
    pub command: String,
    pub pid: u32,
    pub since: Timestamp,
    /// Where `pid` has a meaning, if the system tells.
    process_table: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("it is locked by {holder}")]
pub struct Locked {
    pub holder: Holder,
}

impl Holder {
    pub fn current(command: &str) -> Self {
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| variable(name)?.into_string().ok());
        Self {
            who: format!("{}@{}", user.unwrap_or_else(|| format!("uid-{}", getuid().as_raw())), host()),
            command: command.into(),
            pid: std::process::id(),
            since: Timestamp::now(),
            process_table: process_table(),
        }
    }

    /// True only if it ran beside this process and has ended.
    pub(crate) fn is_gone(&self) -> bool {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        self.process_table.is_some()
            && self.process_table == process_table()
            && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (`{}`, pid {}, since {:.0})", self.who, self.command, self.pid, self.since)
    }
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A host name alone will not do: machines share them, and containers have process numbers of their own.
fn process_table() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {} {}", host(), boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}
