//! Which machines fill a pool, where machines can be made and replaced.

use std::collections::BTreeSet;

/// A machine of the pool.
#[derive(Clone, Debug)]
pub struct Occupant {
    pub name: String,
    /// From 1. A machine has the place of the one that it replaces.
    pub place: u32,
    /// It has vanished, or can never become a node.
    pub lost: bool,
    /// It is not as the file would make it now.
    pub outdated: bool,
}

/// Who holds a pool's places. Every other machine leaves.
#[derive(Debug, Default, PartialEq)]
pub struct Seating {
    pub holders: BTreeSet<String>,
    /// The places that need a new machine, whatever else goes on.
    pub vacant: Vec<u32>,
    /// The places whose holders are outdated, with their names.
    pub due: Vec<(u32, String)>,
    /// How many machines that still exist have a successor.
    overlaps: usize,
}

/// `occupants` are in the order of their making.
pub fn seat(size: u32, occupants: &[Occupant]) -> Seating {
    let mut seating = Seating::default();
    for place in 1..=size {
        let candidates = || occupants.iter().filter(|occupant| occupant.place == place && !occupant.lost);
        // If the file goes back, the machine that was on its way out stays, and its successor leaves.
        let Some(holder) = candidates().max_by_key(|occupant| !occupant.outdated) else {
            seating.vacant.push(place);
            continue;
        };
        seating.holders.insert(holder.name.clone());
        seating.overlaps += candidates().count() - 1;
        seating.due.extend(holder.outdated.then(|| (place, holder.name.clone())));
    }
    seating
}

impl Seating {
    /// The replacements that can begin with at most `surge` machines more than the pool's size.
    pub fn next(&self, surge: u32) -> &[(u32, String)] {
        &self.due[..self.due.len().min((surge as usize).saturating_sub(self.overlaps))]
    }

    pub fn is_settled(&self) -> bool {
        self.due.is_empty() && self.vacant.is_empty() && self.overlaps == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a place and a state: `o`utdated, `l`ost or `c`urrent.
    fn pool(machines: &[&str]) -> Vec<Occupant> {
        let occupant = |name: &&str| Occupant {
            name: name.to_string(),
            place: name[..1].parse().unwrap(),
            lost: name.contains('l'),
            outdated: name.contains('o'),
        };
        machines.iter().map(occupant).collect()
    }

    #[test]
    fn a_lost_machine_is_replaced_at_once_and_the_highest_places_leave() {
        let seating = seat(3, &pool(&["1c", "2l", "4c"]));
        assert_eq!((Vec::from_iter(seating.holders), seating.vacant), (vec!["1c".into()], vec![2, 3]));
    }

    #[test]
    fn no_more_machines_overlap_than_the_surge_allows() {
        let seating = seat(4, &pool(&["1o", "2o", "3o", "4o", "1c"]));
        assert!(seating.holders.contains("1c") && !seating.holders.contains("1o"));
        assert_eq!([1, 3, 9].map(|surge| seating.next(surge).len()), [0, 2, 3]);
        assert!(!seat(1, &pool(&["1o", "1c"])).is_settled() && seat(1, &pool(&["1l", "1c"])).is_settled());
    }

    #[test]
    fn going_back_keeps_the_old_machine_and_otherwise_the_newer_one_stays() {
        assert!(seat(1, &pool(&["1c", "1o"])).holders.contains("1c"));
        assert!(seat(1, &pool(&["1o", "1o2"])).holders.contains("1o2"));
    }
}
