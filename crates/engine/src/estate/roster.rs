//! Decides which machines to order, which have become nodes, and which are to be replaced.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::join_all;
use skeg_makers::Found;
use skeg_plan::{Level, Occupant, Seating, seat};
use skeg_render::Member;
use skeg_spec::{CONTROL_PLANE_POOL, Component, Host, Pool, Role, UpgradeBy};

use super::{Estate, Ordered};
use crate::machines::{Seen, Sight};
use crate::record::Record;
use crate::run::Run;
use crate::survey::{Roster, Survey, examine, free_slots, is_healthy, role_of};

/// A host name has room for three digits.
const HIGHEST_NUMBER: u32 = 999;

/// Brings the members and their orders up to date with the file and with what was found.
pub(crate) async fn enrol(
    run: &Run<'_>,
    record: &mut Record,
    sights: &BTreeMap<String, Sight>,
    roster: &mut Roster,
) -> Result<()> {
    roster.found = run.machines.provider.as_made().map(|made| made.found()).unwrap_or_default();
    let verdict = async |member: &Member| match sights.get(&member.name) {
        Some(Sight::Up(seen)) => Some(run.examine_made(record, member, seen).await),
        _ => None,
    };
    let verdicts = join_all(record.members.iter().map(verdict)).await;
    for (member, verdict) in record.members.iter_mut().zip(verdicts) {
        match verdict {
            Some(Ok(examined)) => member.addresses = examined.addresses,
            // Making it again fails with the reason, and until it passes no node is told of it.
            Some(Err(_)) if !member.has_addresses() => _ = roster.sights.insert(member.name.clone(), Sight::Absent),
            Some(Err(why)) => _ = roster.sights.insert(member.name.clone(), Sight::Unusable(format!("{why:#}"))),
            None => {}
        }
    }
    note_versions(record, sights)?;
    for name in roster.found.keys() {
        if !record.estate_mut()?.machines.contains_key(name) {
            record.admit(name.clone(), "", Ordered::new(0, String::new())?)?;
        }
    }
    roster.api_answers =
        sights.values().filter_map(Sight::observation).any(|seen| is_healthy(seen, Component::ApiServer));
    let spec = record.spec().clone();
    for pool in spec.pools() {
        rewrite_unmade(record, pool, &roster.found)?;
        let seating = record.seating(pool, roster);
        roster.staying.extend(seating.holders);
        for place in seating.vacant {
            roster.staying.insert(record.order(pool, place)?);
        }
    }
    Ok(())
}

fn note_versions(record: &mut Record, sights: &BTreeMap<String, Sight>) -> Result<()> {
    for member in record.members.clone() {
        let kubelet = || sights.get(&member.name)?.observation()?.services.get(&Component::Kubelet);
        let in_place = member.pool(record.spec()).is_some_and(|pool| pool.upgrade_by == UpgradeBy::InPlace);
        if let (Some(ordered), Some(kubelet)) = (record.estate_mut()?.machines.get_mut(&member.name), kubelet()) {
            ordered.version = ordered.version.filter(|_| !in_place).or(Some(kubelet.version));
        }
    }
    Ok(())
}

/// An order that was never filled, as for a flavor that does not exist, follows the file and keeps its name.
fn rewrite_unmade(record: &mut Record, pool: Pool, found: &BTreeMap<String, Found>) -> Result<()> {
    let is_unmade = |member: &&Member| !member.has_addresses() && !found.contains_key(&member.name);
    let unmade: Vec<_> =
        record.members.iter().filter(|member| member.pool == pool.name).filter(is_unmade).cloned().collect();
    for member in unmade {
        if let Some(old) = record.ordered(&member).filter(|old| old.design != record.design(pool, old.place)) {
            let new = Ordered::new(old.place, record.design(pool, old.place))?;
            record.estate_mut()?.machines.insert(member.name, new);
        }
    }
    Ok(())
}

impl Record {
    fn estate_mut(&mut self) -> Result<&mut Estate> {
        self.estate.as_mut().context("the cluster's record has no machines")
    }

    fn seating(&self, pool: Pool, roster: &Roster) -> Seating {
        let version = self.pool_version(pool.name).unwrap_or(self.version);
        let occupant = |member: &Member| {
            let (ordered, found) = (self.ordered(member)?, roster.found.get(&member.name));
            let redesigned = ordered.design != self.design(pool, ordered.place);
            let has_moved = |found: &Found| {
                let is_elsewhere =
                    !found.node_addresses.is_empty() && !found.node_addresses.contains(&member.address());
                // With no API, a control plane that has moved may hold all that is left of the cluster.
                is_elsewhere && (member.role == Role::Worker || roster.api_answers)
            };
            let is_behind =
                pool.upgrade_by == UpgradeBy::Replacement && ordered.version.is_some_and(|own| own != version);
            Some(Occupant {
                name: member.name.clone(),
                place: ordered.place,
                lost: if member.has_addresses() { found.is_none_or(has_moved) } else { redesigned },
                outdated: redesigned || is_behind,
            })
        };
        let members = self.members.iter().filter(|member| member.pool == pool.name);
        seat(pool.size, &members.filter_map(occupant).collect::<Vec<_>>())
    }

    /// Adds a member for a new machine, numbered after all that the pool has, and returns its name.
    fn order(&mut self, pool: Pool, place: u32) -> Result<String> {
        let taken: BTreeSet<_> = self.estate_mut()?.machines.keys().cloned().collect();
        let names: Vec<_> = (1..=HIGHEST_NUMBER).map(|number| self.local_name(pool.name, number)).collect();
        let next = names.iter().rposition(|name| taken.contains(name)).map_or(0, |last| last + 1);
        let free = names[next..].iter().chain(&names).find(|name| !taken.contains(*name));
        let name = free.with_context(|| format!("the pool `{}` has too many machines", pool.name))?;
        self.admit(name.clone(), pool.name, Ordered::new(place, self.design(pool, place))?)?;
        Ok(name.clone())
    }

    fn admit(&mut self, name: String, pool: &str, ordered: Ordered) -> Result<()> {
        let slot = free_slots(self).next().context("too many nodes")?;
        let addresses = Member::no_addresses(self.spec());
        self.estate_mut()?.machines.insert(name.clone(), ordered);
        self.members.push(Member { name, role: role_of(pool), pool: pool.into(), slot, addresses, host: None });
        Ok(())
    }
}

impl Run<'_> {
    /// The member with its addresses, or all that keeps its machine from being a node.
    pub(super) async fn examine_made(&self, record: &Record, member: &Member, seen: &Seen) -> Result<Member> {
        let found = self.machines.provider.as_made().and_then(|made| made.find(&member.name)).unwrap_or_default();
        let families = record.spec().network.families();
        let is_used = |address: &std::net::IpAddr| families.contains(&skeg_spec::Family::of(*address));
        let host = Host {
            address: found.address.unwrap_or_default(),
            name: Some(member.name.clone()),
            node_addresses: found.node_addresses.into_iter().filter(is_used).collect(),
            ..Host::default()
        };
        examine(self, record, &member.pool, &host, &record.machine(member), seen, None).await
    }
}

impl Survey {
    /// Orders successors for as many outdated machines as may go now. Returns those whose turn comes later.
    pub fn begin_replacements(&mut self, api_servers: &[Level]) -> Result<Vec<String>> {
        let record = &self.record;
        if record.estate.is_none() || record.restoring.is_some() || self.stage.control_plane.emulates.is_some() {
            return Ok(Vec::new());
        }
        // A new machine gets the version of the API servers, so they are upgraded first.
        let is_at_rest = self.view.nodes.is_some()
            && !record.roll_open
            && record.rotation.is_none()
            && api_servers.iter().all(|level| *level == Level::of(record.version));
        let (spec, mut may_begin, mut later) = (record.spec().clone(), is_at_rest, Vec::new());
        for pool in spec.pools() {
            let seating = self.record.seating(pool, &self.roster);
            let now = seating.next(if may_begin { pool.max_surge } else { 0 });
            for (place, old) in now {
                let new = self.record.order(pool, *place)?;
                self.roster.sights.insert(new.clone(), Sight::Absent);
                self.roster.staying.insert(new);
                self.roster.staying.remove(old);
            }
            later.extend(seating.due[now.len()..].iter().map(|(_, name)| name.clone()));
            may_begin &= pool.name != CONTROL_PLANE_POOL || seating.is_settled();
        }
        Ok(later)
    }
}
