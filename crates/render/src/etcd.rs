//! etcd. Its flags name no other member, so membership changes restart nothing.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::Result;
use skeg_pki::{Issuer, Usage};
use skeg_protocol::{Probe, Service, paths, ports};

use crate::Member;
use crate::builder::{Builder, Subject, joined, pki};

const STATE: &str = "ETCD_INITIAL_CLUSTER_STATE";

pub fn peer_url(member: &Member) -> String {
    format!("https://{}", SocketAddr::new(member.address(), ports::ETCD_PEER))
}

/// What a founder is told at its first start, and never again.
pub fn founding_environment<'a>(
    cluster_id: &str,
    founders: impl Iterator<Item = &'a Member>,
) -> BTreeMap<String, String> {
    let mut environment = joining_environment(founders.map(|member| (member.name.clone(), peer_url(member))));
    environment.extend([(STATE.into(), "new".into()), ("ETCD_INITIAL_CLUSTER_TOKEN".into(), cluster_id.into())]);
    environment
}

/// What a later member is told at its first start: every member's name and peer URL.
pub fn joining_environment(members: impl Iterator<Item = (String, String)>) -> BTreeMap<String, String> {
    BTreeMap::from([("ETCD_INITIAL_CLUSTER".into(), joined(members.map(|(name, url)| format!("{name}={url}"))))])
}

/// A lone member waits out an election timeout before it elects itself. On one machine a short one is safe.
pub fn quick_election(flags: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    // etcd refuses a setting that is given both ways.
    let is_tuned = flags.contains_key("heartbeat-interval") || flags.contains_key("election-timeout");
    let settings = [("ETCD_HEARTBEAT_INTERVAL", "60"), ("ETCD_ELECTION_TIMEOUT", "300")];
    settings.into_iter().filter(|_| !is_tuned).map(|(name, value)| (name.into(), value.into())).collect()
}

pub(crate) fn etcd(mut service: Builder) -> Result<Service> {
    let member = service.target.member;
    let client_url = format!("https://{}", SocketAddr::new(member.address(), ports::ETCD_CLIENT));
    let metrics_url = format!("http://127.0.0.1:{}", ports::ETCD_METRICS);
    // A member that has lost its data must fail rather than found an empty cluster.
    service.env.insert(STATE.into(), "existing".into());
    service.flag("name", &member.name);
    service.flag("data-dir", paths::ETCD_DATA);
    service.flag("listen-client-urls", format!("https://127.0.0.1:{},{client_url}", ports::ETCD_CLIENT));
    service.flag("advertise-client-urls", client_url);
    service.flag("listen-peer-urls", peer_url(member));
    service.flag("initial-advertise-peer-urls", peer_url(member));
    service.flag("listen-metrics-urls", &metrics_url);
    service.flag("snapshot-count", 10_000);
    let version = service.programs.first().map(|program| program.version.minor);
    let prefix = if version == Some(5) { "experimental-" } else { "" };
    // Lets API servers answer consistent lists from their caches.
    service.flag(&format!("{prefix}watch-progress-notify-interval"), "5s");

    let subject = |name| Subject { issuer: Issuer::Etcd, name, group: None };
    let names = [service.own_names(), ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec()].concat();
    let trust = service.trust(Issuer::Etcd);
    for (prefix, stem) in [("", "etcd/server"), ("peer-", "etcd/peer")] {
        let flags = [&*format!("{prefix}cert-file"), &*format!("{prefix}key-file")];
        service.certificate_flags(flags, &pki(stem), subject(&member.name), Usage::Peer, names.clone());
        service.flag(&format!("{prefix}trusted-ca-file"), &trust);
        service.flag(&format!("{prefix}client-cert-auth"), true);
    }
    service.certificate(paths::ETCD_CLIENT_STEM, subject("kube-etcd-healthcheck-client"), Usage::Client, Vec::new());
    service.authority_key(Issuer::Etcd);
    if let Some(&program) = service.programs.first() {
        ["etcdctl", "etcdutl"].into_iter().for_each(|tool| service.link(paths::BIN, program, tool));
    }
    // etcd refuses to start with a setting that is given both ways.
    let variables = &service.cluster.spec.components.etcd.env;
    service.flags.retain(|flag, _| !variables.contains_key(&format!("ETCD_{}", flag.to_uppercase().replace('-', "_"))));
    service.apply_flag_overrides();
    // A full database is for the operator to mend; restarting its member would not.
    service.finish(&["etcd"], Probe::Http(format!("{metrics_url}/health?exclude=NOSPACE")))
}
