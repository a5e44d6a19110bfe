//! Running a command inside a node.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::ThreadNameSpaceType as Namespace;
use tokio::signal::unix::{SignalKind, signal};

use crate::machine::Machine;
use crate::{init, sys};

/// Runs `skeg node serve` from this very executable, which the node need not have.
pub fn serve_node(machine: &Machine) -> Result<()> {
    let skeg = File::open("/proc/self/exe")?;
    enter(machine)?;
    let mut command = Command::new(format!("/proc/self/fd/{}", skeg.as_raw_fd()));
    run_to_end(init::set_environment(&mut command).arg0("skeg").args(["node", "serve"]))
}

/// Runs `words`, or a shell if there are none.
pub fn shell(machine: &Machine, words: &[&str]) -> Result<()> {
    sys::close_inherited_on_exec()?;
    enter(machine)?;
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let (program, arguments) = words.split_first().unwrap_or((&shell, &[]));
    let terminal = std::env::var_os("TERM").map(|terminal| ("TERM", terminal));
    run_to_end(init::set_environment(&mut Command::new(program)).args(arguments).envs(terminal))
}

fn enter(machine: &Machine) -> Result<()> {
    let (init, cgroup) = machine.way_in()?;
    let enter = || -> Result<()> {
        let init = init.open()?.context("it has just stopped")?;
        cgroup.join()?;
        let namespaces = Namespace::MOUNT
            | Namespace::PROCESS_ID
            | Namespace::NETWORK
            | Namespace::HOST_NAME_AND_NIS_DOMAIN_NAME
            | Namespace::INTER_PROCESS_COMMUNICATION
            | Namespace::CONTROL_GROUP;
        Ok(rustix::thread::move_into_thread_name_spaces(init.as_fd(), namespaces)?)
    };
    rustix::process::umask(0o022.into());
    enter().with_context(|| format!("cannot enter node `{}`", machine.name))
}

/// Only children land in the node's PID namespace, so this process stays to pass on the exit status.
fn run_to_end(command: &mut Command) -> Result<()> {
    let runtime = crate::runtime()?;
    let _in_runtime = runtime.enter();
    // The terminal's signals are for the command.
    let _caught = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
