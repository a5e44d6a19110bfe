//! The Inventory of KubeKey 4.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{NO_REGISTRY, leave_etcd_group, sort_hosts};
use crate::draft::{Out, map};
use crate::settings::hosts::{Nodes, leave_password, remark_localhost, ssh_port};
use crate::settings::{self, HOST_SETUP};
use crate::source::Node;

pub fn convert(spec: &mut Out, document: &Node) -> Nodes {
    document.get("metadata.name").leave_unless(&["default"], "the Config names the cluster");
    let source = document.get("spec");
    let (groups, declared, shared) = (source.get("groups"), source.get("hosts"), source.get("vars.connector"));
    let by_name: HashMap<_, _> = groups.entries().iter().map(|(name, group)| (&**name, group)).collect();
    let [control_planes, workers, etcd] =
        ["kube_control_plane", "kube_worker", "etcd"].map(|name| members(name, &by_name));
    leave_etcd_group(&groups.key("etcd"), etcd == control_planes);
    groups.key("k8s_cluster").get("groups").take();
    groups.key("image_registry").leave(NO_REGISTRY);
    groups.otherwise("skeg takes only the hosts of the control plane's and the workers' groups");

    // A host that only a group names is reached by that name.
    let declared_names: HashSet<_> = declared.entries().iter().map(|(name, _)| &**name).collect();
    let undeclared: BTreeMap<_, _> =
        (control_planes.union(&workers).filter(|name| !declared_names.contains(name.as_str())))
            .map(|name| (name.as_str(), groups.map_of(Vec::new())))
            .collect();
    let all = declared
        .entries()
        .iter()
        .map(|(name, host)| (&**name, host))
        .chain(undeclared.iter().map(|(name, host)| (*name, host)));
    let sorted = |(name, source): (&str, &Node)| {
        (source.clone(), host(name, source, &shared), [control_planes.contains(name), workers.contains(name)])
    };
    sort_hosts(spec, all.take_while(|_| shared.may_repeat()).map(sorted).collect(), &groups)
}

/// With those of the groups within it.
fn members(name: &str, groups: &HashMap<&str, &Node>) -> BTreeSet<String> {
    let (mut found, mut seen, mut pending) = (BTreeSet::new(), HashSet::new(), vec![name.to_owned()]);
    while let Some(name) = pending.pop() {
        if let Some(group) = groups.get(&*name).filter(|_| seen.insert(name)) {
            let names = |key| {
                group.get(key).items().iter().filter_map(|item| item.text().map(String::from)).collect::<Vec<_>>()
            };
            found.extend(names("hosts"));
            pending.extend(names("groups"));
        }
    }
    found
}

fn host(name: &str, source: &Node, shared: &Node) -> Out {
    let own = source.get("connector");
    let setting = |key| own.get(key).or(shared.get(key));
    let is_local = setting("type").text() == Some("local") || (name == "localhost" && setting("host").is_empty());
    if is_local {
        remark_localhost(source);
    }
    let address = Out::from(setting("host")).or(Out::of(source, if is_local { "localhost" } else { name }));
    let is_named = name != "localhost" && name.parse::<std::net::IpAddr>().is_err();
    let mut node = map! {
        "address": address,
        "name": is_named.then(|| Out::of(source, name.to_lowercase())),
        "user": Out::from(setting("user")).or((!is_local).then_some("root")),
        "port": ssh_port(&setting("port")),
        "identityFile": setting("private_key"),
        "nodeAddresses": ["internal_ipv4", "internal_ipv6"].map(|key| source.get(key)).into_iter().collect::<Out>(),
    };
    settings::labels(&mut node, &source.get("kubernetes.custom_labels"));
    leave_password(&setting("password"));
    source.leave_all("storage kubernetes.storage_disks kubernetes.multipath", HOST_SETUP);
    node
}
