//! Address ranges and DNS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Network {
    /// One range, or one of each family. The first family is the cluster's primary one.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub pods: Vec<IpNet>,
    /// The same families as `pods`, in the same order.
    #[schemars(with = "Vec<String>", extend("format" = "cidr"))]
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<IpNet>,
    pub dns_domain: String,
    pub encapsulation: Encapsulation,
    /// The MTU of pods. Default: the node's link, less the tunnel's header where there is one.
    #[serde(skip_serializing_if = "is_default")]
    pub mtu: Option<u32>,
    /// What gives pods their network.
    #[serde(skip_serializing_if = "is_default")]
    pub plugin: Plugin,
    /// Whether nodes run kube-proxy. Default: `true`.
    #[serde(skip_serializing_if = "is_default")]
    pub kube_proxy: Option<bool>,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            pods: Vec::new(),
            services: Vec::new(),
            dns_domain: "cluster.local".into(),
            encapsulation: Encapsulation::Auto,
            mtu: None,
            plugin: Plugin::Builtin,
            kube_proxy: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    #[default]
    Builtin,
    Flannel,
    Calico,
    Cilium,
    External,
    None,
}

impl Plugin {
    /// Those that skeg installs as add-ons.
    pub const ADDONS: [Self; 3] = [Self::Flannel, Self::Calico, Self::Cilium];

    /// The name of its add-on.
    pub fn addon(self) -> Option<&'static str> {
        match self {
            Self::Flannel => Some("flannel"),
            Self::Calico => Some("calico"),
            Self::Cilium => Some("cilium"),
            Self::Builtin | Self::External | Self::None => None,
        }
    }
}

/// When pod traffic between nodes is wrapped in VXLAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encapsulation {
    Auto,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }
}

impl Network {
    pub fn runs_kube_proxy(&self) -> bool {
        self.kube_proxy != Some(false)
    }

    /// The cluster's address families, the primary one first.
    pub fn families(&self) -> Vec<Family> {
        let given = if self.pods.is_empty() { &self.services } else { &self.pods };
        if given.is_empty() { vec![Family::IPv4] } else { given.iter().map(|range| Family::of(range.addr())).collect() }
    }

    /// `pods`, or the defaults for the cluster's families.
    pub fn pod_ranges(&self) -> Vec<IpNet> {
        self.or_default(&self.pods, ([10, 244, 0, 0], 16), (0xfd01, 48))
    }

    /// `services`, or the defaults for the cluster's families.
    pub fn service_ranges(&self) -> Vec<IpNet> {
        self.or_default(&self.services, ([10, 96, 0, 0], 12), (0xfd02, 112))
    }

    fn or_default(&self, given: &[IpNet], v4: ([u8; 4], u8), v6: (u16, u8)) -> Vec<IpNet> {
        let default = |family| match family {
            Family::IPv4 => IpNet::new_assert(v4.0.into(), v4.1),
            Family::IPv6 => IpNet::new_assert([v6.0, 0, 0, 0, 0, 0, 0, 0].into(), v6.1),
        };
        if given.is_empty() { self.families().into_iter().map(default).collect() } else { given.to_vec() }
    }

    /// The address of the cluster's DNS Service.
    pub fn dns_address(&self) -> IpAddr {
        nth_address(self.service_ranges()[0], 10)
    }
}

/// The address that lies `offset` past the start of `range`.
pub fn nth_address(range: IpNet, offset: u128) -> IpAddr {
    match range.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits().wrapping_add(offset as u32)).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits().wrapping_add(offset)).into(),
    }
}

/// The share of `pods` that belongs to the node in `slot`, if the range is large enough.
pub fn node_pod_range(pods: IpNet, slot: u32) -> Option<IpNet> {
    let prefix = match pods {
        IpNet::V4(_) => 24,
        IpNet::V6(_) if pods.prefix_len() < 64 => 64,
        IpNet::V6(_) => 120,
    };
    let spare_bits = u8::checked_sub(prefix, pods.prefix_len())?;
    let offset = u128::from(slot) << (pods.max_prefix_len() - prefix);
    (u128::from(slot) >> spare_bits == 0).then(|| IpNet::new_assert(nth_address(pods, offset), prefix))
}
