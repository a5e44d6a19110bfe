//! Letting the cluster's traffic through firewalld and ufw.
//!
//! skeg's rules live in files or marked blocks of their own, so that taking them out cannot touch the user's.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::IpNet;
use skeg_protocol::{HostSettings, ports};
use skeg_spec::Role;

use super::ledger;
use crate::disk::{self, Entry};
use crate::{blocking, command};

const NODE_PORTS: (u16, u16) = (30000, 32767);
const VRRP: u8 = 112;

const FIREWALLD_FILES: [&str; 3] =
    ["/etc/firewalld/zones/skeg.xml", "/etc/firewalld/policies/skeg-host.xml", "/etc/firewalld/policies/skeg-pods.xml"];
/// Each file of rules, and whether it is for IPv4.
const UFW_FILES: [(&str, bool); 2] = [("/etc/ufw/before.rules", true), ("/etc/ufw/before6.rules", false)];
const BLOCK_START: &str = "# skeg: start of the cluster's rules\n";
const BLOCK_END: &str = "# skeg: end of the cluster's rules\n";

/// A protocol, and the first and last port.
type Opening = (&'static str, (u16, u16));

fn openings(role: Role) -> Vec<Opening> {
    let one = |port| (port, port);
    let mut openings = vec![
        ("tcp", one(ports::KUBELET)),
        ("tcp", one(ports::KUBE_PROXY_HEALTH)),
        ("udp", one(ports::VXLAN)),
        ("tcp", NODE_PORTS),
        ("udp", NODE_PORTS),
    ];
    if role == Role::ControlPlane {
        openings.extend([("tcp", (ports::API, ports::API_SERVER)), ("tcp", (ports::ETCD_CLIENT, ports::ETCD_PEER))]);
    }
    openings
}

fn ranges(settings: &HostSettings) -> impl Iterator<Item = &IpNet> {
    settings.pods.iter().chain(&settings.services)
}

pub fn ufw_is_on() -> bool {
    disk::peek("/etc/ufw/ufw.conf").lines().any(|line| line.replace('"', "").trim() == "ENABLED=yes")
        && command::is_installed("ufw")
}

/// A firewall that is installed but off gets the rules too, for the day it is turned on.
pub async fn open(settings: &HostSettings) -> Result<()> {
    if command::is_installed("firewall-cmd") {
        let files = FIREWALLD_FILES.map(PathBuf::from);
        let entries: Vec<_> = files.clone().into_iter().zip(firewalld_documents(settings).map(Entry::public)).collect();
        blocking(move || ledger::note_folders_for(&files).and_then(|()| disk::put(&entries))).await?;
        reload_firewalld().await?;
    }
    if command::is_installed("ufw") {
        for (path, ipv4) in UFW_FILES {
            set_block(path.as_ref(), &ufw_block(settings, ipv4))?;
        }
        reload_ufw().await?;
    }
    Ok(())
}

pub async fn close() -> Result<()> {
    FIREWALLD_FILES.iter().try_for_each(disk::remove)?;
    UFW_FILES.iter().try_for_each(|(path, _)| set_block(path.as_ref(), ""))?;
    reload_firewalld().await?;
    reload_ufw().await
}

async fn reload_firewalld() -> Result<()> {
    if command::is_installed("firewall-cmd") && command::run("firewall-cmd", ["--state"]).await.is_ok() {
        command::run("firewall-cmd", ["--reload"]).await?;
    }
    Ok(())
}

async fn reload_ufw() -> Result<()> {
    if ufw_is_on() {
        command::run("ufw", ["reload"]).await?;
    }
    Ok(())
}

/// A zone that trusts the cluster's ranges, a policy for the host's ports, and one for traffic on its way to pods.
fn firewalld_documents(settings: &HostSettings) -> [String; 3] {
    let sources: String = ranges(settings).map(|range| format!("  <source address=\"{range}\"/>\n")).collect();
    let port = |(protocol, (first, last)): Opening| {
        let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
        format!("  <port port=\"{ports}\" protocol=\"{protocol}\"/>\n")
    };
    let mut allowed: String = openings(settings.role).into_iter().map(port).collect();
    if settings.role == Role::ControlPlane {
        allowed += &format!("  <protocol value=\"{VRRP}\"/>\n");
    }
    let policy = |target: &str, to: &str, rules: &str| {
        format!(
            "<policy target=\"{target}\">\n  <ingress-zone name=\"ANY\"/>\n  <egress-zone name=\"{to}\"/>\n{rules}</policy>\n"
        )
    };
    [
        format!("<zone target=\"ACCEPT\">\n{sources}</zone>\n"),
        policy("CONTINUE", "HOST", &allowed),
        policy("ACCEPT", "skeg", ""),
    ]
}

/// ufw's own commands cannot name VRRP before 0.36.2, and would merge skeg's rules with equal ones of the user's.
fn ufw_block(settings: &HostSettings, ipv4: bool) -> String {
    let port = |(protocol, (first, last)): Opening| format!("input -p {protocol} --dport {first}:{last}");
    let mut rules: Vec<_> = openings(settings.role).into_iter().map(port).collect();
    if settings.role == Role::ControlPlane {
        rules.push(format!("input -p {VRRP}"));
    }
    for range in ranges(settings).filter(|range| range.addr().is_ipv4() == ipv4) {
        rules.extend([format!("input -s {range}"), format!("forward -s {range}"), format!("forward -d {range}")]);
    }
    // A NodePort can lead on to a pod on another node's own network.
    rules.push("forward -m conntrack --ctstate DNAT".to_owned());
    let chains = if ipv4 { "ufw-before" } else { "ufw6-before" };
    let rules: String = rules.iter().map(|rule| format!("-A {chains}-{rule} -j ACCEPT\n")).collect();
    format!("{BLOCK_START}*filter\n{rules}COMMIT\n{BLOCK_END}")
}

fn set_block(path: &Path, block: &str) -> Result<()> {
    let Some(text) = disk::read(path)? else { return Ok(()) };
    let changed = with_block(&text, block);
    if changed == text {
        return Ok(());
    }
    let mode = path.metadata()?.permissions().mode() & 0o7777;
    disk::put(&[(path.canonicalize()?, Entry::File { content: changed.into(), mode })])
}

fn with_block(text: &str, block: &str) -> String {
    let parts = text.rsplit_once(BLOCK_START).and_then(|(before, rest)| Some((before, rest.split_once(BLOCK_END)?.1)));
    let (before, after) = parts.unwrap_or((text, ""));
    let separator = if before.ends_with('\n') || block.is_empty() { "" } else { "\n" };
    format!("{before}{separator}{block}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(role: Role) -> HostSettings {
        let parse = |ranges: [&str; 2]| ranges.map(|range| range.parse().unwrap()).into();
        HostSettings {
            role,
            pods: parse(["10.244.0.0/16", "fd01::/48"]),
            services: parse(["10.96.0.0/12", "fd02::/112"]),
        }
    }

    #[test]
    fn the_users_rules_outlast_changing_and_removing_skegs() {
        let opened = with_block("*filter\nCOMMIT\n", &ufw_block(&settings(Role::ControlPlane), true)) + "# mine\n";
        let changed = with_block(&opened, &ufw_block(&settings(Role::Worker), true));
        assert!(opened.contains("--dport 2379:2380") && !changed.contains("2379"));
        assert_eq!(with_block(&changed, ""), "*filter\nCOMMIT\n# mine\n");
    }

    #[test]
    fn each_of_ufws_files_gets_only_its_own_family() {
        let block = ufw_block(&settings(Role::Worker), false);
        assert!(block.contains("-A ufw6-before-forward -d fd01::/48 -j ACCEPT\n") && !block.contains("10.244"));
    }

    #[test]
    fn firewalld_opens_etcd_and_vrrp_only_on_control_planes() {
        for (role, expected) in [(Role::ControlPlane, true), (Role::Worker, false)] {
            let [_, host, _] = firewalld_documents(&settings(role));
            assert_eq!([host.contains("2379-2380"), host.contains("<protocol value=\"112\"/>")], [expected; 2]);
        }
    }

    #[test]
    fn a_block_that_lost_its_end_takes_none_of_the_users_rules_along() {
        let (start, end) = ("# skeg: start of the cluster's rules\n", "# skeg: end of the cluster's rules\n");
        assert_eq!(with_block(&format!("{start}mine\n{start}skeg's\n{end}"), ""), format!("{start}mine\n"));
    }
}
