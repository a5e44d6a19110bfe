//! The few files that a node's `/etc` starts with. They are written at every boot.

use anyhow::Result;

use super::Order;
use crate::files;

/// Without it, `nft` lists `6` for `tcp`, and a restarted kube-proxy deletes its own rules.
const PROTOCOLS: &str = "\
ip 0 IP
icmp 1 ICMP
igmp 2 IGMP
tcp 6 TCP
udp 17 UDP
ipv6 41 IPv6
gre 47 GRE
esp 50 IPSEC-ESP
ah 51 IPSEC-AH
ipv6-icmp 58 IPv6-ICMP
vrrp 112 VRRP
sctp 132 SCTP
";

pub fn write(Order { site, name, addresses, .. }: &Order, os_release: &[u8]) -> Result<()> {
    let own_lines: String = addresses.iter().map(|address| format!("{} {name}\n", address.addr())).collect();
    let machine_id = skeg_protocol::sha256(format!("{} {name}", site.cluster_id));
    let contents = [
        ("hostname", format!("{name}\n")),
        ("hosts", format!("127.0.0.1 localhost\n::1 localhost\n{own_lines}")),
        ("machine-id", format!("{machine_id:.32}\n")),
        ("resolv.conf", format!("nameserver {}\n", site.edge_addresses()[0].addr())),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\n".into()),
        ("passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n".into()),
        ("group", "root:x:0:\nnogroup:x:65534:\n".into()),
        ("protocols", PROTOCOLS.into()),
        ("os-release", String::from_utf8_lossy(os_release).into()),
    ];
    for (file, content) in contents {
        let path = format!("/etc/{file}");
        if files::read(&path).ok().as_ref() != Some(&content) {
            files::write(&path, content)?;
        }
    }
    Ok(())
}
