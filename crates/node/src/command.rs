//! Running other programs.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use skeg_protocol::calls;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;

use crate::layout::SEARCH_PATH;

/// How long a system tool gets.
const PATIENCE: Duration = Duration::from_secs(150);
/// Of a hook's output, only the end is kept.
const LONGEST_HOOK_OUTPUT: usize = 1 << 20;
const LONGEST_TOOL_OUTPUT: usize = 64 << 20;
pub const LINES_IN_ERRORS: usize = 20;

/// A program found on the services' search path, with nothing of the login's environment and no access to the
/// protocol's streams.
pub fn new(program: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("PATH", SEARCH_PATH).env("HOME", "/root").current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    command
}

pub fn is_installed(program: &str) -> bool {
    SEARCH_PATH.split(':').any(|folder| Path::new(folder).join(program).exists())
}

/// Runs a system tool and answers its output.
pub async fn run(program: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
    finish(new(program, arguments), PATIENCE).await
}

/// Runs a system tool that reads `input`.
pub async fn feed(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    let mut file = std::fs::File::from(rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    let mut command = new(program, arguments);
    command.stdin(file);
    finish(command, PATIENCE).await
}

pub async fn finish(command: Command, deadline: Duration) -> Result<String> {
    capture(command, deadline, LONGEST_TOOL_OUTPUT).await
}

pub async fn run_call(call: calls::Run) -> Result<String> {
    let (program, arguments) = call.command.split_first().context("the command is empty")?;
    let mut command = new(program, arguments);
    command.envs(call.env);
    capture(command, call.deadline, LONGEST_HOOK_OUTPUT).await
}

/// Kills a command with its children, unless it has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// Answers the last `longest` bytes of standard output and error together.
async fn capture(mut command: Command, deadline: Duration, longest: usize) -> Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let (reader, writer) = std::io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    drop(command);
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut output = Vec::new();
    let collect = async {
        while reader.read_buf(&mut output).await.is_ok_and(|count| count > 0) {
            if output.len() > 2 * longest {
                output.drain(..output.len() - longest);
            }
        }
        std::future::pending().await
    };
    // A daemon that the command leaves behind may hold the pipe open, so its end is not waited for.
    let ended =
        tokio::select! { ended = tokio::time::timeout(deadline, child.wait()) => ended, never = collect => never };
    let unread = std::fs::File::from(reader.into_nonblocking_fd()?);
    _ = std::io::copy(&mut std::io::Read::take(unread, longest as u64), &mut output);
    let output = String::from_utf8_lossy(&output[output.len().saturating_sub(longest)..]).into_owned();
    let Ok(status) = ended else { bail!("{program} did not end within {deadline:?}{}", quote_end(&output)) };
    group.0 = None;
    let status = status?;
    ensure!(status.success(), "{program} failed ({status}){}", quote_end(&output));
    Ok(output)
}

/// The last lines of some output, set out to end an error.
pub fn quote_end(output: &str) -> String {
    let lines: Vec<_> = output.trim_end().lines().collect();
    lines[lines.len().saturating_sub(LINES_IN_ERRORS)..].iter().map(|line| format!("\n  {line:.600}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, seconds: u64) -> Result<String> {
        let command = ["sh", "-c", script, "sh", "$(echo) ; *"].map(String::from).into();
        let env = [("GREETING".into(), "a b".into())].into();
        run_call(calls::Run { command, env, deadline: Duration::from_secs(seconds) }).await
    }

    #[tokio::test]
    async fn arguments_and_variables_arrive_as_text() {
        assert_eq!(shell(r#"echo "$1"; echo "$GREETING" >&2"#, 60).await.unwrap(), "$(echo) ; *\na b\n");
    }

    #[tokio::test]
    async fn a_failure_ends_with_the_last_lines() {
        let error = shell("seq 100; exit 3", 60).await.unwrap_err().to_string();
        assert!(error.starts_with("sh failed (exit status: 3)\n  81\n") && error.ends_with("\n  100"), "{error}");
    }

    #[tokio::test]
    async fn only_the_end_of_long_output_is_kept() {
        let output = shell("head -c 9000000 /dev/zero; echo end", 60).await.unwrap();
        assert!(output.len() == LONGEST_HOOK_OUTPUT && output.ends_with("end\n"));
    }

    #[tokio::test]
    async fn a_command_past_its_deadline_fails() {
        assert_eq!(shell("sleep 60", 0).await.unwrap_err().to_string(), "sh did not end within 0ns");
    }
}
