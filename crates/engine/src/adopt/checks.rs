//! What must hold across the nodes.

use std::collections::BTreeSet;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::{Value, json};
use skeg_kube::{Api, items};
use skeg_protocol::ports;
use skeg_spec::Component::{ApiServer, Etcd};
use skeg_spec::{Network, Version, node_pod_range};

use super::Findings;
use super::node::Node;
use crate::etcd::{Listed, ask};
use crate::node_object::upstream_version;

/// Pods reach the API at its servers' own port, and a policy names that rather than the Service's.
pub async fn network_policies(api: &Api, findings: &mut Findings) -> Result<()> {
    for policy in api.list::<Value>("/apis/networking.k8s.io/v1/networkpolicies", None).await? {
        let allows = |port: u16| {
            let mut given = items(&policy["spec"]["egress"]).flat_map(|rule| items(&rule["ports"]));
            given.any(|it| {
                it["port"]
                    .as_u64()
                    .is_some_and(|first| (first..=it["endPort"].as_u64().unwrap_or(first)).contains(&port.into()))
            })
        };
        if allows(ports::API) && !allows(ports::API_SERVER) {
            let [namespace, name] =
                ["namespace", "name"].map(|field| policy["metadata"][field].as_str().unwrap_or_default());
            findings.problem(format!(
                "the NetworkPolicy `{namespace}/{name}` lets pods out to port 6443; add 6444, where skeg's API servers listen"
            ));
        }
    }
    Ok(())
}

pub fn control_planes_agree(nodes: &[Node], findings: &mut Findings) {
    let all: Vec<_> = nodes.iter().filter_map(|node| Some((node, node.control_plane.as_ref()?))).collect();
    for ((one, ours), (other, theirs)) in all.iter().zip(all.iter().skip(1)) {
        let names = format!("`{}` and `{}`", one.member.name, other.member.name);
        if ours.identity() != theirs.identity() {
            findings.problem(format!("{names} differ in their CAs, service-account keys, encryption or etcd"));
        }
        if one.pods.own[&ApiServer].image != other.pods.own[&ApiServer].image {
            findings.problem(format!("{names} run different API servers; finish that upgrade first"));
        }
    }
}

/// The newest member's version, if etcd is the control planes' own. skeg would remove a member that is on no node.
pub async fn etcd(nodes: &[Node], findings: &mut Findings) -> Result<Option<Version>> {
    let holders: Vec<_> = nodes.iter().filter(|node| node.pods.own.contains_key(&Etcd)).collect();
    let Some(first) = holders.first() else { return Ok(None) };
    let mut answer: Value = ask(&first.connection, "cluster/member/list", json!({"linearizable": true})).await?;
    for listed in serde_json::from_value::<Vec<Listed>>(answer["members"].take())? {
        if listed.learner || !holders.iter().any(|node| listed.is(&node.member)) {
            let peers = listed.peer_urls.join(", ");
            findings.problem(format!("the etcd member at {peers} is not a voter on one of the control planes"));
        }
    }
    let mut newest = None;
    for node in holders {
        let status: Value = ask(&node.connection, "maintenance/status", json!({})).await?;
        newest = newest.max(status["version"].as_str().and_then(upstream_version));
    }
    Ok(newest)
}

/// The one share of `pods` that holds all of `own`.
fn slot_of(own: IpNet, pods: IpNet) -> Option<u32> {
    let number = |range: IpNet| match range {
        IpNet::V4(range) => range.network().to_bits().into(),
        IpNet::V6(range) => range.network().to_bits(),
    };
    let bits = pods.max_prefix_len() - node_pod_range(pods, 0)?.prefix_len();
    let slot = u32::try_from(number(own).checked_sub(number(pods))? >> bits).ok()?;
    node_pod_range(pods, slot)?.contains(&own).then_some(slot)
}

/// A Node's ranges never change, so each gets the slot that holds them, and no later node is given the same.
pub fn assign_slots(nodes: &mut [Node], network: &Network, findings: &mut Findings) {
    let (mut taken, mut unplaced) = (BTreeSet::new(), Vec::new());
    for node in nodes {
        let ranges = items(&node.object["spec"]["podCIDRs"]).filter_map(|range| range.as_str()?.parse().ok());
        let slots: BTreeSet<_> = ranges.zip(network.pod_ranges()).map(|(own, pods)| slot_of(own, pods)).collect();
        match Vec::from_iter(slots)[..] {
            [] => unplaced.push(node),
            [Some(slot)] => {
                node.member.slot = slot;
                taken.insert(slot);
            }
            _ => findings.problem(format!(
                "{}: its pod ranges, {}, do not lie in one of the shares that skeg gives out, such as a /24",
                node.member.name, node.object["spec"]["podCIDRs"]
            )),
        }
    }
    let free = (0..).filter(|slot| !taken.contains(slot));
    unplaced.into_iter().zip(free).for_each(|(node, slot)| node.member.slot = slot);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_a_slot_only_if_it_fits_in_one() {
        let slot = |own: &str, pods: &str| slot_of(own.parse().unwrap(), pods.parse().unwrap());
        assert_eq!(slot("10.244.7.0/24", "10.244.0.0/16"), Some(7));
        assert_eq!(slot("10.244.7.64/26", "10.244.0.0/16"), Some(7));
        assert_eq!(slot("fd01:0:0:12::/64", "fd01::/56"), Some(18));
        for outside in ["10.244.6.0/23", "10.245.0.0/24", "10.1.0.0/24", "fd01::/64"] {
            assert_eq!(slot(outside, "10.244.0.0/16"), None, "{outside}");
        }
    }
}
