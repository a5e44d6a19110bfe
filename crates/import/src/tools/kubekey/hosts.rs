//! The hosts and role groups of a Cluster.

use std::collections::{BTreeSet, HashMap};

use skeg_spec::foreign::quoted;

use super::{NO_REGISTRY, leave_etcd_group, sort_hosts};
use crate::draft::{Out, map};
use crate::settings;
use crate::settings::hosts::{Nodes, leave_password, node_name, ssh_port};
use crate::source::Node;

pub fn convert(spec: &mut Out, source: &Node) -> Nodes {
    let (hosts, groups) = (source.get("hosts"), source.get("roleGroups"));
    let mut places = HashMap::new();
    for (index, host) in hosts.items().iter().enumerate() {
        if host.get("name").read().and_then(|name| places.insert(name.to_owned(), index)).is_some() {
            host.get("name").refuse("two hosts have this name", "rename or remove one");
        }
    }
    let members = |group: &str| members(&groups.key(group), &places);
    let control_planes: BTreeSet<_> = members("control-plane").union(&members("master")).copied().collect();
    let workers = members("worker");
    leave_etcd_group(&groups.key("etcd"), members("etcd") == control_planes);
    groups.key("registry").leave(NO_REGISTRY);
    let sorted = |(index, source): (usize, &Node)| {
        let roles = [control_planes.contains(&index), workers.contains(&index)];
        (source.clone(), host(source), roles)
    };
    sort_hosts(spec, hosts.items().iter().enumerate().map(sorted).collect(), &groups)
}

/// The places among the hosts of those that `group` names.
fn members(group: &Node, places: &HashMap<String, usize>) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    for entry in group.items() {
        for name in entry.text().into_iter().flat_map(expand).take_while(|_| entry.may_repeat()) {
            let Some(place) = places.get(&name) else {
                entry.refuse(
                    format!("the host {} is not declared", quoted(&name)),
                    "add it to `spec.hosts`, or take it out of the group",
                );
                break;
            };
            found.insert(*place);
        }
    }
    found
}

/// `node[2:4]` stands for `node2`, `node3` and `node4`.
fn expand(text: &str) -> Box<dyn Iterator<Item = String> + '_> {
    let range = || {
        let (prefix, range) = text.strip_suffix(']')?.split_once('[')?;
        let (first, last) = range.split_once(':')?;
        Some((prefix, first.parse::<u64>().ok()?..=last.parse().ok()?)).filter(|(_, range)| !range.is_empty())
    };
    match range() {
        Some((prefix, range)) => Box::new(range.map(move |number| format!("{prefix}{number}"))),
        None => Box::new(std::iter::once(text.to_owned())),
    }
}

fn host(source: &Node) -> Out {
    let internal = source.get("internalAddress");
    let addresses =
        internal.read().into_iter().flat_map(|text| text.split(',')).map(|it| Out::of(&internal, it.trim()));
    let addresses: Out = addresses.collect();
    let mut node = map! {
        "address": Out::from(source.get("address")).or(addresses.items().first().cloned()),
        "name": node_name(&source.get("name")),
        "nodeAddresses": addresses,
        "user": Out::from(source.get("user")).or("root"),
        "port": ssh_port(&source.get("port")),
        "identityFile": source.get("privateKeyPath"),
    };
    if node.get("address").is_none() {
        source.refuse("the host has no address", "give it `address` or `internalAddress`");
    }
    settings::labels(&mut node, &source.get("labels"));
    leave_password(&source.get("password"));
    source.get("privateKey").leave("no key is copied; put it in a file, and name that as the host's `identityFile`");
    source
        .get("arch")
        .leave_unless(&["amd64"], "skeg finds that out; `artifacts.nodeBinaries` names its binary for such hosts");
    source.get("timeout").leave("`--timeout` bounds each of skeg's waits");
    node
}
