//! Read-only mounts that stay so.
//!
//! A runtime clears the read-only flag of a `hostPath` volume unless the kernel has locked it. The kernel locks the
//! flags of mounts that are copied into another user namespace, and copies of those keep the lock.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{self, LinkNameSpaceType, ThreadNameSpaceType, UnshareFlags};
use skeg_protocol::mounts;

use super::filesystem::detached_copy;
use crate::{command, sys};

/// A detached, locked copy of each tree. Mounts must be private, and the caller the only thread.
pub fn locked_copies(sources: &[&Path]) -> Result<Vec<OwnedFd>> {
    let home = File::open("/proc/self/ns/mnt")?;
    sys::unshare(UnshareFlags::NEWNS)?;
    for source in sources {
        make_read_only(source).with_context(|| format!("cannot mount {}", source.display()))?;
    }
    enter_locked_copy().context("cannot lock the read-only mounts; that needs user namespaces")?;
    let copies = sources.iter().map(|source| detached_copy(source)).collect();
    thread::move_into_link_name_space(home.as_fd(), Some(LinkNameSpaceType::Mount))?;
    copies
}

/// It also drops any `noexec`, since programs must run even if the host's file system forbids it.
fn make_read_only(source: &Path) -> Result<()> {
    let source = source.canonicalize()?;
    mount::mount_bind_recursive(&source, &source)?;
    for below in mounts::read()?.iter().filter(|mount| mount.point.starts_with(&source)) {
        mount::mount_remount(&below.point, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(())
}

/// No process can leave a user namespace, so a child makes it, and this one only visits its mounts.
fn enter_locked_copy() -> Result<()> {
    let mut holder = Command::new(command::find("cat").context("there is no `cat`")?);
    sys::unshare_in_child(&mut holder, UnshareFlags::NEWUSER | UnshareFlags::NEWNS);
    let mut holder = holder.stdin(Stdio::piped()).spawn()?;
    let handle = pidfd_open(Pid::from_child(&holder), PidfdFlags::empty())?;
    thread::move_into_thread_name_spaces(handle.as_fd(), ThreadNameSpaceType::MOUNT)?;
    // Waiting closes its input, which ends it.
    holder.wait()?;
    Ok(())
}
