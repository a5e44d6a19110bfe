//! Whether one host can be a node, and with which name and addresses.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use skeg_protocol::Facts;
use skeg_protocol::calls::Preflight;
use skeg_providers::Machine;
use skeg_render::Member;
use skeg_spec::{Family, Host, Role};

use super::role_of;
use crate::machines::Seen;
use crate::record::Record;
use crate::refuse;
use crate::run::Run;

/// Certificates are backdated by five minutes.
pub(crate) const LARGEST_CLOCK_OFFSET: i64 = 240_000;

/// The member that a reachable host is or would be, or all that is wrong with it.
pub(crate) async fn examine(
    run: &Run<'_>,
    record: &Record,
    pool: &str,
    host: &Host,
    machine: &Machine,
    seen: &Seen,
    former: Option<&Member>,
) -> Result<Member> {
    let (facts, role) = (&seen.observation.facts, role_of(pool));
    let member =
        |name, addresses| Member { name, role, pool: pool.into(), slot: 0, addresses, host: Some(host.clone()) };
    if let Some(identity) = &seen.observation.identity {
        let (name, cluster) = (&identity.node, &identity.cluster);
        ensure!(identity.cluster_id == record.id, "it is a node of another cluster, named `{cluster}`");
        if identity.role != role || host.name.as_ref().is_some_and(|wanted| wanted != name) {
            refuse!(
                "it is the {} `{name}`; to change that, take it out of the file, apply, and add it again",
                identity.role
            );
        }
        let addresses =
            record.member(name).map_or_else(|_| addresses(record, host, facts), |known| Ok(known.addresses.clone()))?;
        if let Some(lost) =
            addresses.iter().find(|own| !facts.addresses.iter().any(|has| has.address.addr() == own.addr()))
        {
            bail!("it no longer has its node address {}", lost.addr());
        }
        return Ok(member(name.clone(), addresses));
    }

    let (mut problems, former) = (Vec::new(), former.filter(|former| former.role == role));
    // `adopt` has examined it, and what runs there is the cluster's own.
    if let Some(adopted) = former.filter(|_| record.adoption.is_some()) {
        return Ok(member(adopted.name.clone(), adopted.addresses.clone()));
    }
    let name =
        host.name.clone().or(former.map(|former| former.name.clone())).unwrap_or_else(|| facts.hostname.to_lowercase());
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    if name.len() > 63 || !name.split('.').all(is_label) || name.starts_with("localhost") {
        problems.push(format!("`{name}` cannot be a node's name; give the host a `name`"));
    }
    if record.member(&name).is_ok_and(|known| known.role != role) {
        problems.push(format!(
            "`{name}` has another role in this cluster; take it out of the file, apply, and add it again"
        ));
    }
    if seen.clock_offset.abs() > LARGEST_CLOCK_OFFSET {
        problems.push(format!(
            "its clock is {} s off this machine's; turn on time synchronization",
            seen.clock_offset.abs() / 1000
        ));
    }
    let call = Preflight {
        settings: record.host_settings(role),
        brings_nft: record.brings_nft(),
        runs_etcd: role == Role::ControlPlane && record.spec().control_plane.external_etcd.is_none(),
    };
    let found = run.machines.connect(machine).await?.call(call).await?;
    problems.extend(found.into_iter().map(|problem| format!("{}; {}", problem.what, problem.remedy)));
    let addresses = addresses(record, host, facts).map_err(|error| problems.push(format!("{error:#}")));
    match addresses {
        Ok(addresses) if problems.is_empty() => {
            check_virtual_ip(record, role, addresses[0])?;
            Ok(member(name, addresses))
        }
        _ => Err(anyhow!("{}", problems.join("\n  "))),
    }
}

fn check_virtual_ip(record: &Record, role: Role, link: IpNet) -> Result<()> {
    match record.virtual_ip() {
        Some(address) if address == link.addr() => bail!("the virtual IP {address} is its own address"),
        Some(address) if role == Role::ControlPlane && !link.contains(&address) => {
            bail!("the virtual IP {address} is not on its link, {}", link.trunc())
        }
        _ => Ok(()),
    }
}

/// For each family: the address that the file gives, else one on the link that it was reached by, else the first.
fn addresses(record: &Record, host: &Host, facts: &Facts) -> Result<Vec<IpNet>> {
    let network = &record.spec().network;
    let reached_at = host.address.parse::<IpAddr>().ok();
    let mut candidates: Vec<_> =
        facts.addresses.iter().filter(|own| Some(own.address.addr()) != record.virtual_ip()).collect();
    let link = candidates.iter().find(|own| Some(own.address.addr()) == reached_at).map(|own| &own.link);
    candidates.sort_by_key(|own| (Some(own.address.addr()) != reached_at, Some(&own.link) != link));
    let choose = |family| {
        let given = host.node_addresses.iter().find(|address| Family::of(**address) == family);
        let suits = |own: &IpNet| given.map_or(Family::of(own.addr()) == family, |given| own.addr() == *given);
        let missing = || {
            given.map_or(format!("it has no {family:?} address"), |given| {
                format!("it does not have the address {given}")
            })
        };
        let own = candidates.iter().map(|own| own.address).find(suits).with_context(missing)?;
        if let Some(range) =
            [network.pod_ranges(), network.service_ranges()].concat().iter().find(|range| range.contains(&own.addr()))
        {
            bail!("its address {} lies inside {range} ({} to {})", own.addr(), range.network(), range.broadcast());
        }
        Ok(own)
    };
    network.families().into_iter().map(choose).collect()
}
