//! The bytes of VRRP version 3 adverts, gratuitous ARP and unsolicited neighbour advertisements.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

pub const VRRP: u8 = 112;
const ICMPV6: u8 = 58;
const VERSION_AND_TYPE: u8 = 0x31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Advert {
    pub priority: u8,
    /// When to expect the next one.
    pub interval: Duration,
}

/// What tells one cluster's adverts from another's.
#[derive(Clone, Copy)]
pub struct Router {
    pub id: u8,
    pub address: IpAddr,
}

impl Router {
    pub fn encode(self, advert: Advert, source: IpAddr, destination: IpAddr) -> Vec<u8> {
        let [high, low] = ((advert.interval.as_millis() / 10) as u16).to_be_bytes();
        let mut packet = vec![VERSION_AND_TYPE, self.id, advert.priority, 1, high, low, 0, 0];
        packet.extend(octets(self.address));
        let sum = match (source, destination) {
            (IpAddr::V6(source), IpAddr::V6(destination)) => checksum_v6(source, destination, VRRP, &packet),
            _ => checksum(&packet),
        };
        packet[6..8].copy_from_slice(&sum);
        packet
    }

    /// The advert, if it is intact and about this router.
    pub fn decode(self, packet: &[u8], source: IpAddr, destination: IpAddr) -> Option<Advert> {
        let &[_, _, priority, _, high, low] = packet.first_chunk()?;
        let centiseconds = u16::from_be_bytes([high & 0x0f, low]);
        let advert = Advert { priority, interval: Duration::from_millis(10) * centiseconds.into() };
        (centiseconds > 0 && self.encode(advert, source, destination) == packet).then_some(advert)
    }
}

/// An Ethernet frame, less the header that the kernel adds.
pub struct Frame {
    pub ether_type: u16,
    pub destination: [u8; 6],
    pub payload: Vec<u8>,
}

/// Tells the whole link that `address` is at `mac`.
pub fn announcement(address: IpAddr, mac: [u8; 6]) -> Frame {
    match address {
        IpAddr::V4(address) => {
            const ETHERNET_IPV4_REQUEST: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 1];
            let payload = [&ETHERNET_IPV4_REQUEST[..], &mac, &address.octets(), &[0; 6], &address.octets()].concat();
            Frame { ether_type: 0x0806, destination: [0xff; 6], payload }
        }
        IpAddr::V6(address) => {
            const ADVERTISEMENT_WITH_OVERRIDE: [u8; 8] = [136, 0, 0, 0, 0x20, 0, 0, 0];
            const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
            let all_nodes = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
            let mut message = [&ADVERTISEMENT_WITH_OVERRIDE[..], &address.octets(), &TARGET_MAC_OPTION, &mac].concat();
            let sum = checksum_v6(address, all_nodes, ICMPV6, &message);
            message[2..4].copy_from_slice(&sum);
            let header = [0x60, 0, 0, 0, 0, message.len() as u8, ICMPV6, u8::MAX];
            let payload = [&header[..], &address.octets(), &all_nodes.octets(), &message].concat();
            Frame { ether_type: 0x86dd, destination: [0x33, 0x33, 0, 0, 0, 1], payload }
        }
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn checksum_v6(source: Ipv6Addr, destination: Ipv6Addr, protocol: u8, message: &[u8]) -> [u8; 2] {
    let length = (message.len() as u32).to_be_bytes();
    checksum(&[&source.octets()[..], &destination.octets(), &length, &[0, 0, 0, protocol], message].concat())
}

/// The Internet checksum of an even number of bytes.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum = bytes.as_chunks().0.iter().fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    });
    (!sum).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_advert_of_the_same_router_is_read() {
        let (source, destination) = ([10, 0, 0, 1].into(), [10, 0, 0, 2].into());
        let router = Router { id: 7, address: [10, 0, 0, 100].into() };
        let advert = Advert { priority: 250, interval: Duration::from_millis(200) };
        let packet = router.encode(advert, source, destination);
        assert_eq!(packet, [0x31, 7, 250, 1, 0, 20, 0xca, 0x7e, 10, 0, 0, 100]);
        assert_eq!(router.decode(&packet, source, destination), Some(advert));

        assert_eq!(Router { id: 8, ..router }.decode(&packet, source, destination), None);
        assert_eq!(Router { address: source, ..router }.decode(&packet, source, destination), None);
        for index in 0..packet.len() {
            let mut damaged = packet.clone();
            damaged[index] ^= 0x10;
            assert_eq!(router.decode(&damaged, source, destination), None);
            assert_eq!(router.decode(&packet[..index], source, destination), None);
        }
    }
}
