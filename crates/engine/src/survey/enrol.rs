//! Decides which node each machine is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use ipnet::IpNet;
use skeg_protocol::Facts;
use skeg_protocol::calls::Preflight;
use skeg_providers::Machine;
use skeg_render::Member;
use skeg_spec::{CONTROL_PLANE_POOL, Family, Host, Role};

use crate::machines::{Seen, Sight, key};
use crate::record::Record;
use crate::refuse;
use crate::run::Run;

/// Certificates are backdated by five minutes.
pub(crate) const LARGEST_CLOCK_OFFSET: i64 = 240_000;

#[derive(Default)]
pub(crate) struct Roster {
    /// By node name.
    pub sights: BTreeMap<String, Sight>,
    /// The members that are still in the file.
    pub staying: BTreeSet<String>,
    /// Hosts in the file that cannot become members yet, by address.
    pub outsiders: Vec<(String, Role, String)>,
    /// What the provider says of the virtual machines, by name.
    pub found: BTreeMap<String, skeg_makers::Found>,
    pub api_answers: bool,
}

pub(crate) fn role_of(pool: &str) -> Role {
    if pool == CONTROL_PLANE_POOL { Role::ControlPlane } else { Role::Worker }
}

/// Brings `record.members` up to date with the file. `sights` are by [`key`].
pub(super) async fn enrol(run: &Run<'_>, record: &mut Record, sights: &BTreeMap<String, Sight>) -> Result<Roster> {
    let mut roster = Roster::default();
    if record.site.is_some() {
        enrol_local(record, &mut roster)?;
    } else if record.estate.is_some() {
        crate::estate::enrol(run, record, sights, &mut roster).await?;
    } else {
        enrol_hosts(run, record, sights, &mut roster).await?;
    }
    for member in &record.members {
        let sight = || sights.get(&key(&record.machine(member))).cloned().unwrap_or(Sight::Absent);
        let sight = roster.sights.entry(member.name.clone()).or_insert_with(sight);
        // What now answers at a departed member's address may be somebody else's, and is not ours to clean.
        let identity = sight.observation().and_then(|observation| observation.identity.as_ref());
        if identity.is_some_and(|identity| identity.cluster_id != record.id || identity.node != member.name) {
            *sight = Sight::Unusable("another node has its address now".into());
        }
    }
    // Virtual machines come and go behind one address, and each new name would restart every API server.
    let names = record.control_planes().filter(|_| record.estate.is_none()).flat_map(|member| {
        let is_plain =
            |name: &String| name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-:".contains(letter));
        let as_reached = member.host.as_ref().map(|host| host.address.clone()).filter(is_plain);
        member
            .bare_addresses()
            .into_iter()
            .map(|address| address.to_string())
            .chain([member.name.clone()])
            .chain(as_reached)
    });
    record.api_names.extend(names.collect::<Vec<_>>());
    Ok(roster)
}

pub(crate) fn free_slots(record: &Record) -> impl Iterator<Item = u32> + use<> {
    let taken: BTreeSet<_> = record.members.iter().map(|member| member.slot).collect();
    (0..).filter(move |slot| !taken.contains(slot))
}

fn enrol_local(record: &mut Record, roster: &mut Roster) -> Result<()> {
    let site = record.site.clone().context("the cluster has no site")?;
    let known: BTreeSet<_> = record.members.iter().map(|member| member.name.clone()).collect();
    let wanted = record.spec().pools().flat_map(|pool| (1..=pool.size).map(move |number| (pool.name, number)));
    let wanted: Vec<_> = wanted.map(|(pool, number)| (record.local_name(pool, number), pool.to_owned())).collect();
    roster.staying.extend(wanted.iter().map(|(name, _)| name.clone()));
    for ((name, pool), slot) in wanted.into_iter().filter(|(name, _)| !known.contains(name)).zip(free_slots(record)) {
        record.members.push(Member {
            name,
            role: role_of(&pool),
            pool,
            slot,
            addresses: site.addresses(slot)?,
            host: None,
        });
    }
    Ok(())
}

async fn enrol_hosts(
    run: &Run<'_>,
    record: &mut Record,
    sights: &BTreeMap<String, Sight>,
    roster: &mut Roster,
) -> Result<()> {
    let listed =
        record.spec().pools().flat_map(|pool| pool.hosts.iter().map(move |host| (pool.name.to_owned(), host.clone())));
    let listed: Vec<_> = listed.collect();
    let by_key: HashMap<_, _> =
        record.members.iter().map(|member| (key(&record.machine(member)), member.clone())).collect();
    let examine = async |(pool, host): &(String, Host)| {
        let address = key(&Machine::for_host(host));
        let Some(Sight::Up(seen)) = sights.get(&address) else { return None };
        Some(examine(run, record, pool, host, &Machine::for_host(host), seen, by_key.get(&address)).await)
    };
    let verdicts = join_all(listed.iter().map(examine)).await;
    let mut problems = twins(record, &listed, &verdicts, sights);
    let (mut unfit, mut slots) = (!problems.is_empty(), free_slots(record));
    for ((pool, host), verdict) in listed.into_iter().zip(verdicts) {
        let address = key(&Machine::for_host(&host));
        let why = match (verdict, &sights[&address]) {
            (Some(Ok(member)), _) => {
                roster.staying.insert(member.name.clone());
                match record.members.iter_mut().find(|known| known.name == member.name) {
                    Some(known) => *known = Member { slot: known.slot, ..member },
                    None => record.members.push(Member { slot: slots.next().context("too many nodes")?, ..member }),
                }
                continue;
            }
            (Some(Err(error)), _) => {
                // A new cluster is not begun on hosts that are known to be unfit.
                unfit |= record.serial == 0;
                format!("{error:#}")
            }
            (None, Sight::Unusable(why)) => why.clone(),
            (None, _) => "it is off".into(),
        };
        problems.push(format!("{address}: {why}"));
        match by_key.get(&address) {
            Some(member) => {
                roster.staying.insert(member.name.clone());
                roster.sights.insert(member.name.clone(), Sight::Unusable(why));
            }
            None => roster.outsiders.push((address, role_of(&pool), why)),
        }
    }
    ensure!(!unfit, "these hosts cannot be used; nothing was changed\n{}", problems.join("\n"));
    Ok(())
}

/// Two entries for one machine, or two machines with one name.
fn twins(
    record: &Record,
    listed: &[(String, Host)],
    verdicts: &[Option<Result<Member>>],
    sights: &BTreeMap<String, Sight>,
) -> Vec<String> {
    let mut problems = Vec::new();
    let mut owners = HashMap::new();
    let mut note = |what: &'static str, value: &str, address: &str| {
        if let Some(first) = owners.insert((what, value.to_owned()), address.to_owned()) {
            problems.push(format!("{first} and {address} have the same {what}, `{value}`"));
        }
    };
    let mut machine_ids = BTreeSet::new();
    for ((_, host), verdict) in listed.iter().zip(verdicts) {
        let address = key(&Machine::for_host(host));
        if let Some(observation) = sights[&address].observation().filter(|seen| !seen.facts.machine_id.is_empty()) {
            note("machine ID", &observation.facts.machine_id, &address);
            machine_ids.insert(&observation.facts.machine_id);
        }
        match verdict {
            Some(Ok(member)) => note("node name", &member.name, &address),
            _ => record
                .members
                .iter()
                .filter(|member| key(&record.machine(member)) == address)
                .for_each(|member| note("node name", &member.name, &address)),
        }
    }
    // A member that has left the file keeps its name for as long as it lives, unless it is only listed another way.
    for member in &record.members {
        let address = key(&record.machine(member));
        let alive = sights.get(&address).and_then(Sight::observation).filter(|seen| seen.identity.is_some());
        if alive.is_some_and(|seen| !seen.facts.machine_id.is_empty() && !machine_ids.contains(&seen.facts.machine_id))
        {
            note("node name", &member.name, &address);
        }
    }
    problems
}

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
