//! The kernel settings that a node needs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use skeg_protocol::HostSettings;

use super::facts;
use crate::disk;

const IPV6_LINKS: &str = "net/ipv6/conf";
/// The kubelet and kube-proxy change these themselves.
const SET_BY_KUBERNETES: [&str; 9] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
    "net/netfilter/nf_conntrack_max",
    "net/netfilter/nf_conntrack_tcp_timeout_established",
    "net/netfilter/nf_conntrack_tcp_timeout_close_wait",
];

pub struct Setting {
    /// Its path under `/proc/sys`.
    key: String,
    /// A higher value is left as it is.
    least: u64,
    /// Whether the node is broken without it.
    required: bool,
}

fn read(key: &str) -> String {
    disk::peek(format!("/proc/sys/{key}"))
}

fn write(key: &str, value: &str) -> Result<()> {
    std::fs::write(format!("/proc/sys/{key}"), value).with_context(|| format!("cannot set /proc/sys/{key} to {value}"))
}

impl Setting {
    fn new(key: &str, least: u64, required: bool) -> Self {
        Self { key: key.to_owned(), least, required }
    }

    fn current(&self) -> u64 {
        read(&self.key).parse().unwrap_or(0)
    }

    fn holds(&self) -> bool {
        self.current() >= self.least
    }
}

fn forwarding(settings: &HostSettings) -> impl Iterator<Item = Setting> {
    let key = |ipv4| if ipv4 { "net/ipv4/ip_forward" } else { "net/ipv6/conf/all/forwarding" };
    settings.pods.iter().map(move |range| Setting::new(key(range.addr().is_ipv4()), 1, true))
}

pub fn forwards(settings: &HostSettings) -> bool {
    forwarding(settings).all(|setting| setting.holds())
}

/// In the order in which they must be set.
pub fn wanted(settings: &HostSettings) -> Vec<Setting> {
    let mut wanted = Vec::new();
    if settings.pods.iter().any(|range| range.addr().is_ipv6()) {
        // Forwarding drops the routes that routers advertised, unless a link is told to go on listening.
        // New links are not, or a pod could pose as a router.
        for link in disk::names(format!("/proc/sys/{IPV6_LINKS}")) {
            let [accepts, forwards] =
                ["accept_ra", "forwarding"].map(|name| read(&format!("{IPV6_LINKS}/{link}/{name}")));
            let listens = accepts == "2" || (accepts == "1" && forwards == "0");
            if listens && !["all", "default", "lo"].contains(&link.as_str()) && !link.starts_with("veth") {
                wanted.push(Setting::new(&format!("{IPV6_LINKS}/{link}/accept_ra"), 2, false));
            }
        }
    }
    wanted.extend(forwarding(settings));
    if !facts::shares_kernel() {
        wanted.push(Setting::new("fs/inotify/max_user_instances", 8192, false));
        wanted.push(Setting::new("fs/inotify/max_user_watches", 524_288, false));
    }
    wanted
}

/// The present values of everything that running a node changes.
pub fn present_values(wanted: &[Setting]) -> BTreeMap<String, String> {
    let by_kubernetes = SET_BY_KUBERNETES.into_iter().filter(|_| !facts::shares_kernel());
    let keys = wanted.iter().map(|setting| setting.key.as_str()).chain(by_kubernetes);
    keys.map(|key| (key.to_owned(), read(key))).filter(|(_, value)| !value.is_empty()).collect()
}

pub fn apply(wanted: &[Setting]) -> Result<()> {
    for setting in wanted.iter().filter(|setting| !setting.holds()) {
        let written = write(&setting.key, &setting.least.to_string());
        if setting.required {
            written?;
        }
    }
    Ok(())
}

/// The text of a file in `sysctl.d`. Slashes keep the dots in links' names apart; a dash excuses a failure.
pub fn persistent(wanted: &[Setting]) -> String {
    let line = |setting: &Setting| {
        let excuse = if setting.required { "" } else { "-" };
        format!("{excuse}{} = {}\n", setting.key, setting.least.max(setting.current()))
    };
    wanted.iter().map(line).collect()
}

/// Forwarding goes first, so that advertised routes last throughout. A link may have gone since.
pub fn restore(former: &BTreeMap<String, String>) -> Result<()> {
    let (forwarding, rest): (Vec<_>, Vec<_>) = former.iter().partition(|(key, _)| key.contains("forward"));
    for (key, value) in forwarding.into_iter().chain(rest) {
        let now = read(key);
        if !now.is_empty() && now != *value {
            write(key, value)?;
        }
    }
    Ok(())
}
