//! The network links of a machine whose addresses skeg chooses.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::{Value, json};
use skeg_protocol::sha256;
use skeg_spec::{AddressRange, Family, Spec};

#[derive(Clone, Copy)]
pub struct Fixed {
    pub address: IpNet,
    pub gateway: Option<IpAddr>,
}

impl Fixed {
    pub fn new(address: IpAddr, subnet: IpNet, gateway: Option<IpAddr>) -> Self {
        Self { address: IpNet::new_assert(address, subnet.prefix_len()), gateway }
    }
}

/// Puts the cluster's primary family first.
pub fn rank(spec: &Spec, address: IpAddr) -> bool {
    Family::of(address) != spec.network.families()[0]
}

/// A range's first address is for the virtual IP. If the file takes another of them for that, the two change places.
pub fn for_slot(spec: &Spec, ranges: &[AddressRange], slot: u32) -> Result<Vec<Fixed>> {
    let take = |range: &AddressRange| {
        let own = range.all().nth(slot as usize + 1);
        let own = own.with_context(|| format!("the addresses from {} to {} are all taken", range.first, range.last))?;
        let own = if Some(own) == spec.control_plane.virtual_ip { range.first } else { own };
        Ok(Fixed::new(own, range.subnet, range.gateway))
    };
    let mut addresses = ranges.iter().map(take).collect::<Result<Vec<_>>>()?;
    addresses.sort_by_key(|fixed| rank(spec, fixed.address.addr()));
    Ok(addresses)
}

/// The same whenever a machine is ordered again, and of the kind that no vendor gives out.
pub fn mac(token: &str, link: usize) -> String {
    let digits = sha256(format!("{token} {link}"));
    (0..5).fold("52".into(), |mac, pair| format!("{mac}:{}", &digits[2 * pair..2 * pair + 2]))
}

pub enum Addressing<'a> {
    Fixed {
        addresses: &'a [Fixed],
        nameservers: &'a [IpAddr],
    },
    /// With the metric of the routes that it brings.
    Dhcp(u32),
    None,
}

/// For cloud-init, in its first format, which it can turn into every distribution's own.
pub fn network_config<'a>(token: &str, links: impl IntoIterator<Item = Addressing<'a>>) -> String {
    let link = |(index, addressing)| {
        let mut link = json!({"type": "physical", "name": format!("eth{index}"), "mac_address": mac(token, index)});
        link["subnets"] = match addressing {
            Addressing::Fixed { addresses, nameservers } => {
                link["accept-ra"] = false.into();
                addresses.iter().map(|fixed| subnet(fixed, nameservers)).collect()
            }
            Addressing::Dhcp(metric) => json!([{"type": "dhcp4", "metric": metric}]),
            Addressing::None => json!([{"type": "manual"}]),
        };
        link
    };
    json!({"version": 1, "config": links.into_iter().enumerate().map(link).collect::<Vec<_>>()}).to_string()
}

fn subnet(fixed: &Fixed, nameservers: &[IpAddr]) -> Value {
    let kind = if fixed.address.addr().is_ipv4() { "static" } else { "static6" };
    let mut subnet = json!({"type": kind, "address": fixed.address});
    if let Some(gateway) = fixed.gateway {
        subnet["gateway"] = json!(gateway);
        subnet["dns_nameservers"] = if nameservers.is_empty() { json!([gateway]) } else { json!(nameservers) };
    }
    subnet
}

/// For a label or an attribute, from which [`parse`] reads them.
pub fn to_text(addresses: &[Fixed]) -> String {
    addresses.iter().map(|fixed| fixed.address.to_string()).collect::<Vec<_>>().join(" ")
}

pub fn parse(text: &str) -> Vec<IpNet> {
    text.split(' ').filter_map(|word| word.parse().ok()).collect()
}
