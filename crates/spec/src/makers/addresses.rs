//! Addresses that skeg gives out on a network that is not its own.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// Addresses of one family that nothing else uses or gives out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AddressRange {
    /// The range of the whole network.
    #[schemars(with = "String", extend("format" = "cidr"))]
    pub subnet: IpNet,
    pub first: IpAddr,
    pub last: IpAddr,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gateway: Option<IpAddr>,
}

impl AddressRange {
    /// All of a subnet, whose lowest address is its gateway's. It is `None` if that leaves nothing.
    pub fn behind_gateway(subnet: IpNet) -> Option<Self> {
        let mut hosts = subnet.hosts().filter(|address| *address != subnet.network());
        let (gateway, first, last) = (hosts.next()?, hosts.next()?, hosts.next_back()?);
        Some(Self { subnet: subnet.trunc(), first, last, gateway: Some(gateway) })
    }

    /// In rising order.
    pub fn all(&self) -> ipnet::IpAddrRange {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => ipnet::Ipv4AddrRange::new(first, last).into(),
            (IpAddr::V6(first), IpAddr::V6(last)) => ipnet::Ipv6AddrRange::new(first, last).into(),
            _ => ipnet::Ipv4AddrRange::new(1.into(), 0.into()).into(),
        }
    }
}
