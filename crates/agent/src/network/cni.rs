//! The file that tells the container runtime how to give a pod its interface.

use ipnet::IpNet;
use serde_json::json;
use skeg_protocol::paths;

use crate::task::{absent_is_fine, write_file};

/// Under `/run`, so that the addresses of pods that died with the host are free again.
const LEASES: &str = "/run/skeg/pod-addresses";

fn path() -> String {
    format!("{}/10-skeg.conflist", paths::CNI_CONFIG)
}

pub async fn write(node_ranges: &[IpNet], mtu: u32) -> anyhow::Result<()> {
    let default_route = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let ipam = json!({
        "type": "host-local",
        "dataDir": LEASES,
        "ranges": node_ranges.iter().map(|range| json!([{"subnet": range}])).collect::<Vec<_>>(),
        "routes": node_ranges.iter().map(default_route).collect::<Vec<_>>(),
    });
    let plugins = [
        json!({"type": "ptp", "mtu": mtu, "ipam": ipam}),
        // Versions that know only iptables ignore `backend`.
        json!({"type": "portmap", "backend": "nftables", "capabilities": {"portMappings": true}}),
    ];
    write_file(path(), format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "skeg", "plugins": plugins}))).await
}

pub fn remove() -> anyhow::Result<()> {
    absent_is_fine(&path(), std::fs::remove_file)?;
    absent_is_fine(LEASES, std::fs::remove_dir_all)
}
