//! Becoming another program without closing a socket.
//!
//! The sockets stay open across exec. A note in a memory file says what each one is.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::sys;

const NOTE_VARIABLE: &str = "SKEG_AGENT_HANDOVER";
const PROGRAM_VARIABLE: &str = "SKEG_PROGRAM";
const FORMAT: u32 = 1;

/// These fields never change, so that any version can at least close what it was given.
#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    program: String,
    descriptors: Vec<RawFd>,
    state: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub listeners: Vec<RawFd>,
    /// The client's socket, and the server's once there is one.
    pub connections: Vec<(RawFd, Option<RawFd>)>,
    pub ready_servers: Vec<SocketAddr>,
    pub held_address: Option<IpAddr>,
}

pub struct Inherited {
    /// What this process is.
    pub program: String,
    pub state: State,
    pub descriptors: BTreeMap<RawFd, OwnedFd>,
}

/// What the previous program left. At a fresh start the state is empty.
pub fn receive() -> Result<Inherited> {
    let Ok(number) = std::env::var(NOTE_VARIABLE) else {
        let program = match std::env::var(PROGRAM_VARIABLE) {
            Ok(program) => program,
            Err(_) => std::env::current_exe()?.to_string_lossy().into_owned(),
        };
        return Ok(Inherited { program, state: State::default(), descriptors: BTreeMap::new() });
    };
    read_note(&number).context("cannot take over from the previous agent")
}

fn read_note(number: &str) -> Result<Inherited> {
    let note: Note = serde_json::from_reader(BufReader::new(File::from(sys::inherit(number.parse()?)?)))?;
    let descriptors = note.descriptors.iter().map(|&raw| Ok((raw, sys::inherit(raw)?))).collect::<Result<_>>()?;
    let state = if note.format == FORMAT {
        serde_json::from_value(note.state)?
    } else {
        eprintln!("the previous agent's hand-over has format {}: starting afresh", note.format);
        State::default()
    };
    Ok(Inherited { program: note.program, state, descriptors })
}

/// Returns only if `program` cannot be run, and then all is as before.
pub fn exec(program: &str, state: &State, sockets: &[BorrowedFd]) -> Result<Infallible> {
    let descriptors = sockets.iter().map(AsRawFd::as_raw_fd).collect();
    let note = Note { format: FORMAT, program: program.into(), descriptors, state: serde_json::to_value(state)? };
    let mut file = File::from(memfd_create("handover", MemfdFlags::CLOEXEC)?);
    file.write_all(&serde_json::to_vec(&note)?)?;
    file.rewind()?;

    let mark = |flags| sockets.iter().chain([&file.as_fd()]).try_for_each(|socket| fcntl_setfd(socket, flags));
    mark(FdFlags::empty())?;
    sys::hold_signals();
    let mut command = Command::new(program);
    command.arg("agent").env(PROGRAM_VARIABLE, program).env(NOTE_VARIABLE, file.as_raw_fd().to_string());
    let error = command.exec();
    sys::recover_from_exec();
    mark(FdFlags::CLOEXEC)?;
    Err(error).with_context(|| format!("cannot run {program}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The agent of any earlier release may be the one that hands over.
    #[test]
    fn a_note_of_format_1_is_read_in_full() {
        let note = r#"{"format": 1, "program": "/skeg", "descriptors": [3, 4, 5], "state": {"listeners": [3],
            "connections": [[4, 5]], "readyServers": ["10.0.0.1:6444"], "heldAddress": "10.0.0.100"}}"#;
        let Note { format, state, .. } = serde_json::from_str(note).unwrap();
        assert_eq!((format, serde_json::to_value(State::deserialize(&state).unwrap()).unwrap()), (FORMAT, state));
    }
}
