//! Commands that skeg runs on nodes and as root. Some must start before any thread exists.

use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use skeg_protocol::Connection;
use tokio::io::BufReader;

/// Runs an internal command, if `arguments` name one.
pub fn dispatch(arguments: &[&str]) -> Option<ExitCode> {
    let outcome: Result<()> = match arguments {
        ["node", "protocol"] => {
            println!("{}", skeg_protocol::GREETING);
            Ok(())
        }
        #[cfg(target_os = "linux")]
        ["machines", rest @ ..] => skeg_local::run(rest),
        #[cfg(target_os = "linux")]
        ["agent"] => skeg_agent::run(),
        #[cfg(target_os = "linux")]
        ["agent", "clean-up"] => skeg_agent::clean_up(),
        #[cfg(target_os = "linux")]
        ["node", "serve"] => skeg_node::serve(),
        #[cfg(target_os = "linux")]
        ["node", "supervise"] => skeg_node::supervise(),
        #[cfg(target_os = "linux")]
        ["node", "await", component] => skeg_node::await_needs(component),
        #[cfg(target_os = "linux")]
        ["node", "renew"] => skeg_node::renew_certificates(),
        #[cfg(target_os = "linux")]
        ["hosted", "run", component, command @ ..] => skeg_node::hosted::run(component, command),
        #[cfg(target_os = "linux")]
        ["hosted", "check", seconds] => skeg_node::hosted::check(seconds),
        #[cfg(target_os = "linux")]
        ["hosted", "linger"] => skeg_node::hosted::linger(),
        #[cfg(target_os = "linux")]
        ["hosted", "retire"] => skeg_node::hosted::retire(),
        #[cfg(target_os = "linux")]
        ["hosted", "pause"] => skeg_node::hosted::pause(),
        #[cfg(target_os = "linux")]
        ["hosted", "resume", seconds] => skeg_node::hosted::resume(seconds),
        #[cfg(target_os = "linux")]
        ["hosted", "serve"] => skeg_agent::serve_hosted(),
        #[cfg(target_os = "linux")]
        ["node", "renew-pod"] => skeg_node::hosted::renewal::renew(),
        ["node", "sign"] => crate::certificates::sign_requests(),
        ["node", "back-up"] => crate::backups::on_schedule(),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

/// Runs a job of the agent's, which reaches its own node as the engine reaches any other.
pub fn on_own_node<T>(job: impl AsyncFnOnce(Connection) -> Result<T>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut serve = tokio::process::Command::new(std::env::current_exe()?);
        let mut node = serve.args(["node", "serve"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (answers, calls) = node.stdout.take().zip(node.stdin.take()).context("the node has no pipes")?;
        let outcome = job(Connection::open(BufReader::new(answers), calls, ()).await?).await;
        node.kill().await?;
        outcome
    })
}
