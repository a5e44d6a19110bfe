//! The raw sockets that carry adverts and announcements.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use socket2::{Domain, SockFilter, Socket, Type};
use tokio::io::Interest;

use super::packet::{self, Advert, Router, VRRP};
use crate::netlink::Link;
use crate::sys;

pub struct Wire {
    own: IpAddr,
    router: Router,
    /// A raw socket, which is read and written as a datagram socket is.
    adverts: UdpSocket,
    /// The same socket, for waiting.
    watched: tokio::net::UdpSocket,
    frames: Socket,
}

impl Wire {
    pub fn open(own: IpAddr, router: Router) -> io::Result<Self> {
        let local = SocketAddr::new(own, 0);
        let socket = Socket::new(Domain::for_address(local), Type::RAW.nonblocking(), Some(i32::from(VRRP).into()))?;
        if own.is_ipv4() { socket.set_ttl_v4(255) } else { socket.set_unicast_hops_v6(255) }?;
        socket.attach_filter(&never_forwarded(own))?;
        socket.bind(&local.into())?;
        let frames = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None)?;
        let watched = tokio::net::UdpSocket::from_std(socket.try_clone()?.into())?;
        Ok(Self { own, router, adverts: socket.into(), watched, frames })
    }

    /// Peers that are down and links that are cut are what the election is for, so failure is no error.
    pub fn send(&self, advert: Advert, peers: &[IpAddr]) {
        for &peer in peers {
            _ = self.adverts.send_to(&self.router.encode(advert, self.own, peer), (peer, 0));
        }
    }

    pub fn announce(&self, link: &Link) {
        if let Some(mac) = link.mac {
            let frame = packet::announcement(self.router.address, mac);
            let destination = sys::frame_destination(link.index, frame.ether_type, frame.destination);
            _ = self.frames.send_to(&frame.payload, &destination);
        }
    }

    /// Returns when [`Self::receive`] may have something new.
    pub async fn arrival(&self) {
        _ = self.watched.readable().await;
        // Clears the readiness.
        _ = self.watched.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }

    /// The adverts that wait, with their senders. It asks the kernel, since after a stall timers fire first.
    pub fn receive(&self) -> Vec<(IpAddr, Advert)> {
        let mut buffer = [0; 128];
        let packets = std::iter::from_fn(|| {
            let (length, sender) = self.adverts.recv_from(&mut buffer).ok()?;
            // Only IPv4 delivers its header.
            let header = if self.own.is_ipv4() { usize::from(buffer[0] & 0x0f) * 4 } else { 0 };
            let advert = buffer.get(header..length).and_then(|bytes| self.router.decode(bytes, sender.ip(), self.own));
            Some(advert.map(|advert| (sender.ip(), advert)))
        });
        packets.take(1024).flatten().collect()
    }
}

/// Passes only packets with a hop limit of 255. That rules out other networks, and pods behind a peer's address.
fn never_forwarded(own: IpAddr) -> [SockFilter; 4] {
    use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SKF_NET_OFF};
    let hop_limit = SKF_NET_OFF + if own.is_ipv4() { 8 } else { 7 };
    [
        SockFilter::new((BPF_LD | BPF_B | BPF_ABS) as u16, 0, 0, hop_limit as u32),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, 255),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
    ]
}
