//! The content of the nftables table, and the transaction that puts it in place.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use skeg_protocol::sha256;

use super::access::{Access, Grant};
use super::ranges::{Addresses, Family, Ranges};
use super::sandboxes::LINK_PREFIX;
use super::spec::Direction;

pub const TABLE: &str = "inet skeg-policy";

/// These are emptied but never deleted: a packet could slip between an old hook and its replacement.
/// Filtering comes after DNAT, so a Service's traffic is judged by the pod that it goes to.
const HOOKS: [(&str, &str); 4] = [
    ("sources", "prerouting priority -300"),
    ("to-node", "input priority 0"),
    ("from-pods", "forward priority 0"),
    ("to-pods", "forward priority 1"),
];

/// The sets and chains of the table, without the hooks.
#[derive(Default)]
pub struct Inventory {
    pub sets: BTreeSet<String>,
    pub chains: BTreeSet<String>,
}

impl Inventory {
    /// From the output of `nft list table`.
    pub fn parse(listing: &str) -> Self {
        let names = |kind| {
            let names = listing.lines().filter_map(move |line| line.trim().strip_prefix(kind)?.strip_suffix(" {"));
            names.filter(|name| HOOKS.iter().all(|(hook, _)| hook != name)).map(String::from).collect()
        };
        Self { sets: names("set "), chains: names("chain ") }
    }
}

/// Sets and pods' chains are named after their content, so a set that exists never needs a change.
#[derive(Default, PartialEq)]
pub struct Ruleset {
    sets: BTreeMap<String, String>,
    chains: BTreeMap<String, String>,
    hooks: [String; 4],
}

impl Ruleset {
    pub fn new(access: &Access, node_ranges: &[IpNet]) -> Self {
        let mut ruleset = Self::default();
        let chains: Vec<_> = access.lists.iter().map(|(direction, list)| ruleset.chain(*direction, list)).collect();
        let dispatch = |key: &str, direction: Direction| {
            let entries = access.links.iter().map(|(link, isolation)| match isolation[direction as usize] {
                Some(list) => format!("\"{link}\" : jump {}", chains[list]),
                None => format!("\"{link}\" : accept"),
            });
            braces(entries).map(|map| format!("{key} vmap {map}\n")).unwrap_or_default()
        };
        let from_a_pod = format!("iifname \"{LINK_PREFIX}*\"");
        let replies = "ct direction reply accept\nct state related accept\n";
        let to_itself = braces(access.links.keys().map(|link| format!("\"{link}\" . \"{link}\"")));
        let to_itself = to_itself.map(|pairs| format!("iifname . oifname {pairs} accept\n")).unwrap_or_default();

        // Whatever a link's entry has not decided belongs to a pod that is not known yet.
        let (mut egress, mut ingress) =
            (dispatch("iifname", Direction::Egress), dispatch("oifname", Direction::Ingress));
        let local = Addresses::within(node_ranges);
        for family in Family::BOTH {
            if let Some(range) = ruleset.addresses(family, &local) {
                egress += &format!("{from_a_pod} {} saddr {range} drop\n", keyword(family));
                ingress += &format!("{} daddr {range} drop\n", keyword(family));
            }
        }
        let discovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept\n";
        ruleset.hooks = [
            format!("{from_a_pod} fib saddr . iif oif missing drop\n"),
            format!("{replies}{discovery}{egress}{from_a_pod} ip6 saddr fe80::/10 drop\n"),
            format!("{replies}{to_itself}{egress}"),
            format!("{replies}{to_itself}{ingress}"),
        ];
        ruleset
    }

    fn chain(&mut self, direction: Direction, grants: &[Grant]) -> String {
        let end = if direction == Direction::Ingress { "saddr" } else { "daddr" };
        let mut rules = String::new();
        for Grant { peers, ports } in grants {
            // Protocols go by number, since their names need /etc/protocols.
            let service = ports.as_ref().map_or(Some(String::new()), |(protocol, ports)| {
                let ports = self.operand("inet_service", ports, |port| port.to_string())?;
                Some(format!("meta l4proto {} th dport {ports} ", *protocol as u8))
            });
            for family in Family::BOTH {
                if let Some((service, peers)) = service.as_ref().zip(self.addresses(family, peers)) {
                    rules += &format!("{service}{} {end} {peers} accept\n", keyword(family));
                }
            }
        }
        enter(&mut self.chains, "pods", rules + "drop\n")
    }

    fn addresses(&mut self, family: Family, addresses: &Addresses) -> Option<String> {
        let kind = if family == Family::V4 { "ipv4_addr" } else { "ipv6_addr" };
        self.operand(kind, addresses.of(family), |number| family.address(number).to_string())
    }

    /// A value, a range or a set. `None` if nothing would match.
    fn operand(&mut self, kind: &str, ranges: &Ranges, show: impl Fn(u128) -> String) -> Option<String> {
        let mut elements = ranges
            .iter()
            .map(|(first, last)| if first == last { show(first) } else { show(first) + "-" + &show(last) });
        if elements.len() == 1 {
            return elements.next();
        }
        let set = format!("type {kind}; flags interval; elements = {};", braces(elements)?);
        Some(format!("@{}", enter(&mut self.sets, "set", set)))
    }

    pub fn inventory(&self) -> Inventory {
        Inventory { sets: self.sets.keys().cloned().collect(), chains: self.chains.keys().cloned().collect() }
    }

    /// One transaction, from a table with these sets and chains to this one.
    pub fn script(&self, present: &Inventory) -> String {
        let mut script = format!("add table {TABLE}\nflush table {TABLE}\n");
        // Inside the table's block, a set crashes old versions of nft.
        for (name, set) in self.sets.iter().filter(|(name, _)| !present.sets.contains(*name)) {
            script += &format!("add set {TABLE} {name} {{ {set} }}\n");
        }
        script += &format!("table {TABLE} {{\n");
        for (name, rules) in &self.chains {
            script += &format!("chain {name} {{\n{rules}}}\n");
        }
        for ((name, hook), rules) in HOOKS.iter().zip(&self.hooks) {
            script += &format!("chain {name} {{\ntype filter hook {hook};\n{rules}}}\n");
        }
        script += "}\n";
        for (kind, present, wanted) in [("chain", &present.chains, &self.chains), ("set", &present.sets, &self.sets)] {
            for name in present.iter().filter(|name| !wanted.contains_key(*name)) {
                script += &format!("delete {kind} {TABLE} {name}\n");
            }
        }
        script
    }
}

fn enter(objects: &mut BTreeMap<String, String>, prefix: &str, content: String) -> String {
    let name = format!("{prefix}-{}", &sha256(&content)[..32]);
    objects.insert(name.clone(), content);
    name
}

/// nft has no way to write an empty set.
fn braces(elements: impl Iterator<Item = String>) -> Option<String> {
    let elements: Vec<_> = elements.collect();
    (!elements.is_empty()).then(|| format!("{{ {} }}", elements.join(", ")))
}

fn keyword(family: Family) -> &'static str {
    if family == Family::V4 { "ip" } else { "ip6" }
}
