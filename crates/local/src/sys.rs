//! The things that need `unsafe`.
#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::io::FdFlags;
use rustix::thread::UnshareFlags;

/// Gives the calling thread new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what other threads hold.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
        .context("cannot make namespaces; inside a container, local nodes need it to be privileged")
}

/// Has `command` start in new namespaces.
pub fn unshare_in_child(command: &mut Command, namespaces: UnshareFlags) {
    // SAFETY: the child has one thread, and makes one system call, which neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(rustix::thread::unshare_unsafe(namespaces)?)) };
}

/// Keeps the descriptors that skeg's caller left open from reaching nodes. Call it before any thread exists.
pub fn close_inherited_on_exec() -> Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let number: RawFd = entry?.file_name().to_string_lossy().parse()?;
        if number > 2 {
            // SAFETY: it was just listed as open, the listing is still open too, and no other thread can close it.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC)?;
        }
    }
    Ok(())
}
