//! Security groups: one for the nodes, and one for the API's load balancer.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use skeg_protocol::ports;

use super::api::{Call, ec2};
use super::xml::Xml;
use super::{Aws, GROUP};
use crate::cloud::unless;

/// The description of skeg's rules. The cloud's controller adds rules of its own, and those stay.
const OURS: &str = "skeg";
const SSH: u16 = 22;
const GUARDED: [u16; 4] = [ports::ETCD_CLIENT, ports::ETCD_PEER, ports::ETCD_METRICS, ports::KUBELET];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    /// For TCP. With none, all traffic passes.
    port: Option<u16>,
    /// A range or a group.
    source: String,
}

impl Rule {
    fn call(&self, action: &'static str, group: &str) -> Call {
        let source = if self.source.contains('/') { ["IpRanges", "CidrIp"] } else { ["Groups", "GroupId"] };
        ec2(action)
            .with("GroupId", group)
            .with("IpPermissions.1.IpProtocol", if self.port.is_some() { "tcp" } else { "-1" })
            .maybe("IpPermissions.1.FromPort", self.port)
            .maybe("IpPermissions.1.ToPort", self.port)
            .with(format!("IpPermissions.1.{}.1.{}", source[0], source[1]), &self.source)
            .with(format!("IpPermissions.1.{}.1.Description", source[0]), OURS)
    }
}

fn our_rules(group: &Xml) -> BTreeSet<Rule> {
    let mut rules = BTreeSet::new();
    for permission in group.items("ipPermissions") {
        let port = permission.text("fromPort").parse().ok().filter(|_| permission.text("ipProtocol") == "tcp");
        for (list, key) in [("ipRanges", "cidrIp"), ("groups", "groupId")] {
            let ours = permission.items(list).iter().filter(|source| source.text("description") == OURS);
            rules.extend(ours.map(|source| Rule { port, source: source.text(key).into() }));
        }
    }
    rules
}

fn exposed_port(permission: &Xml) -> Option<u16> {
    let mut sources = permission.items("ipRanges").iter().chain(permission.items("ipv6Ranges"));
    let is_open =
        sources.any(|source| source.text("cidrIp").ends_with("/0") || source.text("cidrIpv6").ends_with("/0"));
    let [from, to] = ["fromPort", "toPort"].map(|end| permission.text(end).parse().unwrap_or(0));
    let protocol = permission.text("ipProtocol");
    GUARDED.into_iter().find(|port| is_open && (protocol == "-1" || (protocol == "tcp" && (from..=to).contains(port))))
}

impl Aws {
    pub(super) async fn check_given_groups(&self) -> Result<()> {
        let known = self.matching(GROUP, "group-id", &self.settings.security_groups).await?;
        for id in &self.settings.security_groups {
            let group = known.iter().find(|group| group.text(GROUP.id) == id);
            let group = group.with_context(|| format!("there is no security group {id} in {}", self.api.region))?;
            if let Some(port) = group.items("ipPermissions").iter().find_map(exposed_port) {
                bail!("the security group {id} opens port {port} to the world, where etcd or the kubelet listens");
            }
        }
        Ok(())
    }

    /// Returns the IDs of the nodes' group and of the load balancer's.
    pub(super) async fn groups(&self, vpc: &str) -> Result<(String, Option<String>)> {
        let [nodes, api] = ["nodes", "api"].map(|part| format!("{}-{part}", self.unique_name()));
        let of_balancer = async {
            if self.client.spec.is_hosted() { Ok(None) } else { self.group(vpc, &api, self.tags(&api)).await.map(Some) }
        };
        let (nodes, api) = tokio::try_join!(self.group(vpc, &nodes, self.tags_for_controller(&nodes)), of_balancer)?;
        let id = |group: &Xml| group.text(GROUP.id).to_owned();
        let from_outside = |port| -> BTreeSet<_> {
            self.settings
                .allow_from()
                .iter()
                .map(|range| Rule { port: Some(port), source: range.to_string() })
                .collect()
        };
        let mut rules = from_outside(SSH);
        rules.insert(Rule { port: None, source: id(&nodes) });
        rules.extend(api.iter().map(|api| Rule { port: Some(ports::API), source: id(api) }));
        let of_balancer = try_join_all(api.iter().map(|api| self.set_rules(api, from_outside(ports::API))));
        tokio::try_join!(self.set_rules(&nodes, rules), of_balancer)?;
        Ok((id(&nodes), api.as_ref().map(id)))
    }

    async fn group(&self, vpc: &str, name: &str, tags: Vec<(String, String)>) -> Result<Xml> {
        let is_it = |group: &Xml| group.text("vpcId") == vpc && group.text("groupName") == name;
        let find = || async { Ok(self.owned(GROUP).await?.into_iter().find(is_it)) };
        let create = ec2("CreateSecurityGroup")
            .with("VpcId", vpc)
            .with("GroupName", name)
            .with("GroupDescription", format!("Kubernetes cluster {}", self.client.name))
            .tagged("security-group", &tags);
        self.api.ensure(find, create.despite("NotFound").despite("Duplicate"), "").await
    }

    /// New rules come before old ones go, so that nobody who stays allowed is locked out.
    async fn set_rules(&self, group: &Xml, wanted: BTreeSet<Rule>) -> Result<()> {
        let (id, present) = (group.text(GROUP.id), our_rules(group));
        let change =
            |call: Call, done| async move { unless(&[done], self.api.send(call.despite("Group.NotFound")).await) };
        let new: Vec<_> =
            wanted.difference(&present).map(|rule| rule.call("AuthorizeSecurityGroupIngress", id)).collect();
        try_join_all(new.into_iter().map(|call| change(call, "Permission.Duplicate"))).await?;
        let old: Vec<_> = present.difference(&wanted).map(|rule| rule.call("RevokeSecurityGroupIngress", id)).collect();
        try_join_all(old.into_iter().map(|call| change(call, "Permission.NotFound"))).await.map(drop)
    }
}
