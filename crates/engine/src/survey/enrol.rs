//! Decides which node each machine is.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use skeg_providers::Machine;
use skeg_render::Member;
use skeg_spec::{CONTROL_PLANE_POOL, Host, Role};

use super::examine;
use crate::machines::{Sight, key};
use crate::record::Record;
use crate::run::Run;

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
        note_api_names(record);
    } else if record.estate.is_some() {
        crate::estate::enrol(run, record, sights, &mut roster).await?;
    } else {
        enrol_hosts(run, record, sights, &mut roster).await?;
        note_api_names(record);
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
    Ok(roster)
}

/// Not for virtual machines: they come and go behind one address, and each new name would restart every API server.
fn note_api_names(record: &mut Record) {
    let names = record.control_planes().flat_map(|member| {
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
