//! The file that tells the container runtime how to give a pod its interface.

use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::json;
use skeg_protocol::paths;

use crate::task::{absent_is_fine, write_file};

pub const FILE: &str = "10-skeg.conflist";
const NETWORK: &str = "skeg";
/// Under `/run`, so that the addresses of pods that died with the host are free again.
const LEASES: &str = "/run/skeg/pod-addresses";
const DETECTION: &str = "/proc/sys/net/ipv6/conf/default/accept_dad";
/// The host's own value of [`DETECTION`]. A reboot forgets both.
const FORMER_DETECTION: &str = "/run/skeg/accept_dad";

fn path() -> String {
    format!("{}/{FILE}", paths::CNI_CONFIG)
}

/// Since the boot.
pub fn has_had_pods() -> bool {
    fs::exists(LEASES).unwrap_or(true)
}

/// The ID of the sandbox that `host-local` has given this address to.
pub fn leaseholder(address: IpAddr) -> Option<String> {
    fs::read_to_string(format!("{LEASES}/{NETWORK}/{address}")).ok()?.lines().next().map(String::from)
}

pub async fn write(node_ranges: &[IpNet], mtu: u32) -> Result<()> {
    let default_route = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let ipam = json!({
        "type": "host-local",
        "dataDir": LEASES,
        "ranges": node_ranges.iter().map(|range| json!([{"subnet": range}])).collect::<Vec<_>>(),
        "routes": node_ranges.iter().map(default_route).collect::<Vec<_>>(),
    });
    let mut plugins = Vec::new();
    if node_ranges.iter().any(|range| range.addr().is_ipv6()) {
        // Detecting duplicate addresses costs each pod up to two seconds, on a link that has only two ends.
        // `tuning` refuses to be the first of a chain.
        plugins.push(json!({"type": "loopback"}));
        plugins.push(json!({"type": "tuning", "sysctl": {"net.ipv6.conf.default.accept_dad": "0"}}));
        spare_new_links_detection().await?;
    }
    plugins.extend([
        json!({"type": "ptp", "mtu": mtu, "ipam": ipam}),
        // Versions that know only iptables ignore `backend`.
        json!({"type": "portmap", "backend": "nftables", "capabilities": {"portMappings": true}}),
    ]);
    write_file(path(), format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": NETWORK, "plugins": plugins}))).await
}

/// Covers the host's end of each pod's link. Links that exist already keep their setting.
async fn spare_new_links_detection() -> Result<()> {
    let former =
        fs::read_to_string(DETECTION).with_context(|| format!("cannot read {DETECTION}: is IPv6 disabled?"))?;
    if former.trim() == "0" {
        return Ok(());
    }
    write_file(FORMER_DETECTION.into(), former).await?;
    fs::write(DETECTION, "0").with_context(|| format!("cannot write {DETECTION}"))
}

pub fn remove() -> Result<()> {
    if let Ok(former) = fs::read(FORMER_DETECTION) {
        fs::write(DETECTION, former).with_context(|| format!("cannot restore {DETECTION}"))?;
    }
    absent_is_fine(FORMER_DETECTION, fs::remove_file)?;
    absent_is_fine(&path(), fs::remove_file)?;
    absent_is_fine(LEASES, fs::remove_dir_all)
}
