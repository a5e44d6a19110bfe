//! Sets of ports and of addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// Inclusive ranges in rising order that do not touch, so equal sets look the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranges(Vec<(u128, u128)>);

impl FromIterator<(u128, u128)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (u128, u128)>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|(first, last)| first <= last).collect();
        ranges.sort();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }
}

impl Ranges {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u128, u128)> {
        self.0.iter().copied()
    }

    fn without(self, (from, to): (u128, u128)) -> Self {
        let remains = |(first, last): (u128, u128)| {
            let below = from.checked_sub(1).map(|end| (first, last.min(end)));
            below.into_iter().chain(to.checked_add(1).map(|start| (first.max(start), last)))
        };
        self.iter().flat_map(remains).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn address(self, number: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from(number as u32).into(),
            Self::V6 => Ipv6Addr::from(number).into(),
        }
    }

    /// The first and last address, if `net` is of this family.
    fn bounds(self, net: &IpNet) -> Option<(u128, u128)> {
        match (self, net) {
            (Self::V4, IpNet::V4(net)) => Some((net.network().to_bits().into(), net.broadcast().to_bits().into())),
            (Self::V6, IpNet::V6(net)) => Some((net.network().to_bits(), net.broadcast().to_bits())),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Addresses([Ranges; 2]);

impl Addresses {
    pub fn all() -> Self {
        Self([Ranges(vec![(0, u32::MAX.into())]), Ranges(vec![(0, u128::MAX)])])
    }

    pub fn within(nets: &[IpNet]) -> Self {
        Self(Family::BOTH.map(|family| nets.iter().filter_map(|net| family.bounds(net)).collect()))
    }

    pub fn union(parts: &[impl AsRef<Self>]) -> Self {
        Self(Family::BOTH.map(|family| parts.iter().flat_map(|part| part.as_ref().of(family).iter()).collect()))
    }

    pub fn without(self, holes: &[IpNet]) -> Self {
        Self(Family::BOTH.map(|family| {
            holes.iter().filter_map(|hole| family.bounds(hole)).fold(self.of(family).clone(), Ranges::without)
        }))
    }

    pub fn of(&self, family: Family) -> &Ranges {
        &self.0[family as usize]
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let (Ranges(ranges), number) = match address {
            IpAddr::V4(address) => (self.of(Family::V4), address.to_bits().into()),
            IpAddr::V6(address) => (self.of(Family::V6), address.to_bits()),
        };
        ranges.get(ranges.partition_point(|(_, last)| *last < number)).is_some_and(|(first, _)| *first <= number)
    }
}

impl FromIterator<IpAddr> for Addresses {
    fn from_iter<I: IntoIterator<Item = IpAddr>>(addresses: I) -> Self {
        Self::within(&addresses.into_iter().map(IpNet::from).collect::<Vec<_>>())
    }
}
