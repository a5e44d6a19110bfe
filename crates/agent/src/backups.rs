//! Keeps asking for a backup. A process of its own sees whether one is due, so that none can delay the balancer.

use std::process::Stdio;
use std::time::Duration;

use skeg_protocol::agent::Config;
use skeg_spec::Span;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::task::Task;

const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const DEADLINE: Duration = Duration::from_secs(3600);

pub fn start(config: &Config) -> Task {
    start_with(&config.program, config.backups_every)
}

pub fn start_with(program: &str, every: Option<Span>) -> Task {
    let mut command = Command::new(program);
    // A bucket's credentials may be in root's `~/.aws`.
    command.args(["node", "back-up"]).env("HOME", "/root").stdin(Stdio::null()).kill_on_drop(true);
    Task::spawn(async move {
        let Some(every) = every else { return };
        loop {
            sleep(LONGEST_PAUSE.min(every.0 / 10)).await;
            match timeout(DEADLINE, command.status()).await {
                // It logs its own failures.
                Ok(Ok(_)) => {}
                Ok(Err(error)) => eprintln!("cannot start a backup: {error}"),
                Err(_) => eprintln!("a backup did not end within {DEADLINE:?}"),
            }
        }
    })
}
