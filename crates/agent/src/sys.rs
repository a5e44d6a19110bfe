//! The system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use anyhow::{Result, ensure};
use socket2::{SockAddr, SockAddrStorage};
use tokio::io::unix::AsyncFd;

/// Keeps SIGHUP and SIGTERM pending, even across exec, until [`release_signals`].
pub fn hold_signals() {
    mask_signals(libc::SIG_BLOCK);
}

pub fn release_signals() {
    mask_signals(libc::SIG_UNBLOCK);
}

/// Undoes [`hold_signals`], and the standard library's reset of SIGPIPE on the way to an exec that failed.
pub fn recover_from_exec() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    release_signals();
}

fn mask_signals(how: libc::c_int) {
    // SAFETY: the set is initialised before it is read, and outlives the calls.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGHUP);
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}

/// Takes a descriptor that came through exec.
pub fn inherit(descriptor: RawFd) -> Result<OwnedFd> {
    // SAFETY: these calls touch no memory. Whatever this process opens or has taken is marked close-on-exec,
    // so an open descriptor without the mark, beyond the standard three, has no owner.
    unsafe {
        ensure!(
            descriptor > 2 && libc::fcntl(descriptor, libc::F_GETFD) == 0,
            "{descriptor} is no inherited descriptor"
        );
        libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

/// Lets tasks wait for a descriptor.
pub fn awaitable(descriptor: OwnedFd) -> Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open and the same until the result is dropped.
    Ok(unsafe { AsyncFd::register(descriptor) }.map_err(std::io::Error::from)?)
}

/// Where a packet socket sends an Ethernet frame.
pub fn frame_destination(link: u32, ether_type: u16, mac: [u8; 6]) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is one of the system's address types, and the family and length are its own.
    unsafe {
        let address = storage.view_as::<libc::sockaddr_ll>();
        address.sll_family = libc::AF_PACKET as u16;
        address.sll_protocol = ether_type.to_be();
        address.sll_ifindex = link as i32;
        address.sll_halen = 6;
        address.sll_addr[..6].copy_from_slice(&mac);
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t)
    }
}
