//! The agent's own nftables table.

use ipnet::IpNet;
use skeg_protocol::agent::{PodNetwork, Tunnel};
use skeg_protocol::ports;

use super::peers::Peer;
use super::tunnel::{NAME, NETWORK_ID};

pub const TABLE: &str = "inet skeg";

/// Flushing a table empties its chains but not its sets, which so outlast a start with no API.
const SKELETON: &str = "table inet skeg {
  set nodes-ip { type ipv4_addr; }
  set nodes-ip6 { type ipv6_addr; }
  chain input { type filter hook input priority 0; }
  chain forward { type filter hook forward priority 0; }
  chain output { type filter hook output priority 0; }
  chain postrouting { type nat hook postrouting priority 110; }
  chain refuse { }
}
flush table inet skeg
add rule inet skeg refuse meta l4proto 6 reject with tcp reset
add rule inet skeg refuse reject
";

/// One transaction that leaves the table as it should be, whatever it was.
pub fn script(pods: &PodNetwork, peers: Option<&[&Peer]>) -> String {
    let mut rules = Vec::new();
    for range in pods.cluster_ranges.iter().map(IpNet::trunc) {
        let ip = keyword(&range);
        let multicast = if range.addr().is_ipv4() { "224.0.0.0/4" } else { "ff00::/8" };
        rules.push(format!(
            "postrouting {ip} saddr {range} {ip} daddr != {range} {ip} daddr != {multicast} masquerade fully-random"
        ));
        for end in ["saddr", "daddr"] {
            rules.push(format!(
                "forward {ip} {end} {range} tcp flags & (syn | rst) == syn tcp option maxseg size set rt mtu"
            ));
        }
        if pods.tunnel != Tunnel::None {
            // The answer to any other source would miss the tunnel, and a router would drop it.
            rules.push(format!(
                "postrouting oifname \"{NAME}\" {ip} daddr {range} {ip} saddr != {range} masquerade fully-random"
            ));
        }
    }
    // These hooks come after kube-proxy's, so an address that is still a Service's belongs to none.
    for range in pods.service_ranges.iter().map(IpNet::trunc) {
        rules.extend(
            ["forward", "output"].map(|chain| format!("{chain} {} daddr {range} goto refuse", keyword(&range))),
        );
    }
    let mut sets = String::new();
    if pods.tunnel != Tunnel::None {
        let tunnelled = format!("udp dport {} @th,96,24 {NETWORK_ID}", ports::VXLAN);
        for ip in ["ip", "ip6"] {
            rules.push(format!("input {tunnelled} {ip} saddr != @nodes-{ip} drop"));
            // Masquerading would make a pod's packet pass for its node's.
            rules.push(format!("forward {tunnelled} {ip} daddr @nodes-{ip} drop"));
            sets.extend(peers.map(|peers| fill_set(ip, peers)));
        }
    }
    let rules: String = rules.iter().map(|rule| format!("add rule inet skeg {rule}\n")).collect();
    format!("{SKELETON}{rules}{sets}")
}

fn fill_set(ip: &str, peers: &[&Peer]) -> String {
    let addresses = peers.iter().flat_map(|peer| &peer.addresses).filter(|address| keyword(&(**address).into()) == ip);
    let elements = addresses.map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let flush = format!("flush set inet skeg nodes-{ip}\n");
    if elements.is_empty() { flush } else { format!("{flush}add element inet skeg nodes-{ip} {{ {elements} }}\n") }
}

fn keyword(range: &IpNet) -> &'static str {
    if range.addr().is_ipv4() { "ip" } else { "ip6" }
}
