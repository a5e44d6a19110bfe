//! Where on this machine a cluster lives: its folder and its addresses.

use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use skeg_spec::{Family, Spec, nth_address};

use super::routes::{self, overlap};

/// Where the nodes of users other than root are kept, since their files belong to root.
const SHARED_HOME: &str = "/var/lib/skeg";
/// In order of preference. The first is clear of what Docker, home routers and most clouds take by default.
const IPV4_POOLS: [&str; 4] = ["10.160.0.0/11", "172.16.0.0/12", "192.168.0.0/16", "10.0.0.0/8"];
const IPV4_PREFIX: u8 = 22;

const HOST: u128 = 1;
const EDGE: u128 = 2;
const VIRTUAL_IP: u128 = 3;
const FIRST_NODE: u128 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub cluster_id: String,
    /// Holds the machines. It ends in the cluster's ID.
    pub folder: PathBuf,
    /// In the order of the cluster's families.
    pub subnets: Vec<IpNet>,
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
}

impl Site {
    /// Needs no root and changes nothing. `taken` holds the subnets of other clusters.
    pub fn choose(cluster_id: &str, home: &Path, spec: &Spec, taken: &[IpNet]) -> Result<Self> {
        let home = if super::helper::is_root() { std::path::absolute(home)? } else { SHARED_HOME.into() };
        let routes = routes::read()?;
        let routed = routes.iter().filter(|route| !route.is_catch_all()).map(|route| route.destination);
        Self::among(cluster_id, &home, spec, taken, &routed.collect::<Vec<_>>())
    }

    fn among(cluster_id: &str, home: &Path, spec: &Spec, taken: &[IpNet], routed: &[IpNet]) -> Result<Self> {
        let (pods, services) = (spec.network.pod_ranges(), spec.network.service_ranges());
        let asked = spec.provider.local.as_ref().map_or(&[][..], |local| &local.subnets);
        let seed = u64::from_str_radix(&skeg_protocol::sha256(cluster_id)[..16], 16)?;
        let owners = [("another cluster's subnet", taken), ("the pod range", &pods), ("the service range", &services)];
        let subnet = |family| match asked.iter().find(|subnet| Family::of(subnet.addr()) == family) {
            Some(subnet) => {
                for (owner, ranges) in owners {
                    if let Some(range) = ranges.iter().find(|range| overlap(range, subnet)) {
                        bail!("the subnet {subnet} in `provider.local.subnets` overlaps {owner} {range}");
                    }
                }
                Ok(subnet.trunc())
            }
            None => {
                let used = [taken, &pods, &services, routed].concat();
                let free = candidates(family, seed).find(|subnet| !used.iter().any(|range| overlap(range, subnet)));
                free.with_context(|| format!("no private {family:?} range is free; set `provider.local.subnets`"))
            }
        };
        let subnets = spec.network.families().into_iter().map(subnet).collect::<Result<_>>()?;
        let folder = home.join("machines").join(cluster_id);
        let site = Self { cluster_id: cluster_id.into(), folder, subnets, pods, services };
        site.addresses(spec.pools().map(|pool| pool.size).fold(0, u32::saturating_add).saturating_sub(1))?;
        Ok(site)
    }

    /// The addresses of the node in `slot`, each with its subnet's prefix.
    pub fn addresses(&self, slot: u32) -> Result<Vec<IpNet>> {
        let offset = FIRST_NODE + u128::from(slot);
        for subnet in &self.subnets {
            // The last address is IPv4's broadcast.
            let spare_bits = u32::from(subnet.max_prefix_len() - subnet.prefix_len());
            let fits = (offset + 1).checked_shr(spare_bits).unwrap_or(0) == 0;
            ensure!(fits, "the subnet {subnet} has no room for {} nodes", u64::from(slot) + 1);
        }
        Ok(self.nth(offset))
    }

    /// Where the API is reached from this machine. One of the control planes holds it.
    pub fn virtual_ip(&self) -> IpAddr {
        nth_address(self.subnets[0], VIRTUAL_IP)
    }

    /// This machine's own addresses on the cluster's network.
    pub fn host_addresses(&self) -> Vec<IpNet> {
        self.nth(HOST)
    }

    /// The addresses that relay DNS and refuse unknown Services.
    pub fn edge_addresses(&self) -> Vec<IpNet> {
        self.nth(EDGE)
    }

    /// The name of the cluster's link, firewall table and cgroup. It fits a link's 15 characters.
    pub fn label(&self) -> String {
        format!("skeg{:.10}", skeg_protocol::sha256(&self.cluster_id))
    }

    fn nth(&self, offset: u128) -> Vec<IpNet> {
        self.subnets.iter().map(|subnet| IpNet::new_assert(nth_address(*subnet, offset), subnet.prefix_len())).collect()
    }
}

/// Starts at a place that depends on `seed`, so that clusters made at the same moment rarely choose alike.
fn candidates(family: Family, seed: u64) -> Box<dyn Iterator<Item = IpNet>> {
    match family {
        Family::IPv4 => Box::new(IPV4_POOLS.into_iter().flat_map(move |pool| {
            let subnets = pool.parse::<IpNet>().expect("a valid range").subnets(IPV4_PREFIX).expect("a longer prefix");
            let mut subnets: Vec<_> = subnets.collect();
            let start = seed as usize % subnets.len();
            subnets.rotate_left(start);
            subnets
        })),
        // Unique local addresses: `fd`, then 40 random bits.
        Family::IPv6 => Box::new((0..256).map(move |step: u64| {
            let random = u128::from(seed.wrapping_add(step << 56) >> 24);
            IpNet::new_assert(Ipv6Addr::from_bits(0xfd << 120 | random << 80).into(), 64)
        })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(texts: &[&str]) -> Vec<IpNet> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn site(id: &str, spec: &Spec, taken: &[IpNet], routed: &[&str]) -> Result<Site> {
        Site::among(id, Path::new("/home"), spec, taken, &ranges(routed))
    }

    fn asking_for(subnets: &[&str]) -> Spec {
        let mut spec = Spec::default();
        spec.provider.local = Some(skeg_spec::Local { subnets: ranges(subnets) });
        spec
    }

    #[test]
    fn a_default_subnet_depends_on_the_id_and_holds_a_thousand_nodes() {
        let [one, again, other] = ["a", "a", "b"].map(|id| site(id, &Spec::default(), &[], &[]).unwrap());
        assert_eq!(one, again);
        assert_ne!(one.subnets, other.subnets);
        assert!(one.subnets[0].contains(&one.addresses(1012).unwrap()[0].addr()));
        assert!(one.addresses(1013).unwrap_err().to_string().contains("no room for 1014 nodes"));
    }

    #[test]
    fn a_default_subnet_avoids_other_clusters_and_routes() {
        let first = site("a", &Spec::default(), &[], &[]).unwrap().subnets;
        assert_ne!(site("a", &Spec::default(), &first, &[]).unwrap().subnets, first);
        let beside_vpn = site("a", &Spec::default(), &[], &["10.0.0.0/8", "172.16.0.0/12"]).unwrap();
        assert!(beside_vpn.subnets[0].to_string().starts_with("192.168."));
        let error = site("a", &Spec::default(), &[], &["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]).unwrap_err();
        assert!(error.to_string().contains("provider.local.subnets"));
    }

    #[test]
    fn subnets_follow_the_order_of_the_clusters_families() {
        let mut spec = asking_for(&["192.168.7.0/24"]);
        spec.network.pods = ranges(&["fd01::/48", "10.244.0.0/16"]);
        let site = site("a", &spec, &[], &[]).unwrap();
        assert!(site.virtual_ip().is_ipv6());
        assert_eq!(site.addresses(2).unwrap()[1].to_string(), "192.168.7.12/24");
    }

    #[test]
    fn a_subnet_that_overlaps_or_is_too_small_is_refused() {
        let refusal = |subnet, taken| site("a", &asking_for(&[subnet]), &ranges(taken), &[]).unwrap_err().to_string();
        assert!(refusal("10.100.0.0/24", &[]).contains("the service range 10.96.0.0/12"));
        assert!(refusal("10.1.0.0/24", &["10.1.0.0/22"]).contains("another cluster's subnet"));
        assert!(refusal("10.1.0.0/29", &[]).contains("no room"));
    }
}
