//! Waiting, always with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// For what takes milliseconds on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Asks `done` until it says yes. `what` completes "waiting for".
pub fn until(what: &str, deadline: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !done()? {
        ensure!(started.elapsed() < deadline, "gave up after {} s waiting for {what}", deadline.as_secs());
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE));
    }
    Ok(())
}

/// Runs `work` on a thread of its own, whose namespaces end with it.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
