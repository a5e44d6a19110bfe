//! Processes, as `/proc` shows them.

use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use crate::disk;

/// The unit of times in `/proc`, the same on every supported architecture.
const MILLISECONDS_PER_TICK: i64 = 10;

/// One process. Its start tells it from a later one with the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub id: u32,
    start_ticks: i64,
}

impl Process {
    /// The process with this number, unless it has ended.
    pub fn find(id: u32) -> Option<Self> {
        let stat = disk::peek(format!("/proc/{id}/stat"));
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let (state, threads, start_ticks) = (*fields.first()?, *fields.get(17)?, fields.get(19)?.parse().ok()?);
        // The first thread shows as a zombie while the others still hold the files and sockets.
        (state != "Z" || threads != "1").then_some(Self { id, start_ticks })
    }

    pub fn all() -> Vec<Self> {
        disk::names("/proc").iter().filter_map(|name| Self::find(name.parse().ok()?)).collect()
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.id) == Some(self)
    }

    /// In milliseconds since the epoch.
    pub fn started(self) -> i64 {
        // Worked out once, so that one connection always gets the same answer.
        static BOOTED: LazyLock<i64> = LazyLock::new(|| {
            let uptime = disk::peek("/proc/uptime").split(' ').next().and_then(|seconds| seconds.parse::<f64>().ok());
            jiff::Timestamp::now().as_millisecond() - (uptime.unwrap_or_default() * 1000.0) as i64
        });
        *BOOTED + self.start_ticks * MILLISECONDS_PER_TICK
    }

    /// A process that has ended needs no signal.
    pub fn signal(self, signal: Signal) {
        if let Some(id) = Pid::from_raw(self.id as i32).filter(|_| self.is_alive()) {
            _ = kill_process(id, signal);
        }
    }

    pub fn read(self, file: &str) -> String {
        disk::peek(format!("/proc/{}/{file}", self.id))
    }

    pub fn link(self, name: &str) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/{name}", self.id)).ok()
    }

    /// One line of its `status` file.
    pub fn status(self, field: &str) -> Option<String> {
        self.read("status").lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
    }

    /// Whether it catches a signal, or holds it back for later.
    pub fn handles(self, signal: Signal) -> bool {
        ["SigCgt", "SigBlk"].iter().any(|mask| self.has_bit(mask, signal.as_raw() as u32 - 1))
    }

    /// Whether bit `number` is set in a mask of its `status` file.
    pub fn has_bit(self, field: &str, number: u32) -> bool {
        self.status(field)
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
            .is_some_and(|mask| mask >> number & 1 == 1)
    }
}
