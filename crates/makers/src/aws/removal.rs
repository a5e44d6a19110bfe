//! Listing and removing what is the cluster's, and nothing that another's things rely on.

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use super::api::{Call, ec2};
use super::balancer::{BALANCER, TARGETS};
use super::instances::is_alive;
use super::network::{Network, is_main};
use super::xml::Xml;
use super::{Aws, GATEWAY, GROUP, INTERFACE, Kind, ROUTE_TABLE, SUBNET, VPC};
use crate::cloud::{MACHINE_LABEL, all_of, unless};
use crate::retry::until;
use crate::{Holding, OWNER_LABEL};

/// The cluster's parts of a network.
struct Parts {
    vpcs: Vec<Xml>,
    subnets: Vec<Xml>,
    groups: Vec<Xml>,
    gateways: Vec<Xml>,
}

impl Parts {
    fn holdings(&self) -> Vec<Holding> {
        let kinds = [(VPC, &self.vpcs), (SUBNET, &self.subnets), (GROUP, &self.groups), (GATEWAY, &self.gateways)];
        let names = kinds.into_iter().flat_map(|(kind, all)| ids(kind, all).into_iter().map(move |id| (kind.noun, id)));
        names.map(|(kind, name)| Holding { kind: kind.into(), name, shared: true }).collect()
    }
}

fn ids(kind: Kind, all: &[Xml]) -> Vec<String> {
    all.iter().map(|thing| thing.text(kind.id).into()).collect()
}

impl Aws {
    async fn parts(&self) -> Result<Parts> {
        let (vpcs, subnets, groups, gateways) =
            tokio::try_join!(self.owned(VPC), self.owned(SUBNET), self.owned(GROUP), self.owned(GATEWAY))?;
        Ok(Parts { vpcs, subnets, groups, gateways })
    }

    pub(super) async fn inventory(&self) -> Result<Vec<Holding>> {
        let (parts, instances, balancer, targets) =
            tokio::try_join!(self.parts(), self.instances(), self.part(BALANCER), self.part(TARGETS))?;
        let mut holdings = parts.holdings();
        for (part, _) in [(BALANCER, balancer), (TARGETS, targets)].into_iter().filter(|(_, found)| found.is_some()) {
            holdings.push(Holding { kind: part.noun.into(), name: self.unique_name(), shared: true });
        }
        let names = instances.iter().filter(|it| is_alive(it)).map(|instance| instance.tag(MACHINE_LABEL).into());
        holdings.extend(names.map(|name| Holding { kind: "instance".into(), name, shared: false }));
        Ok(holdings)
    }

    /// Each round looks at everything anew, since a listing may lag behind a run that was cut off.
    pub(super) async fn remove_everything(&self) -> Result<()> {
        let left = std::sync::Mutex::new(Vec::new());
        let round = || async {
            let balancer = async {
                self.remove_part(BALANCER).await?;
                self.remove_part(TARGETS).await
            };
            let (instances, balancer) = tokio::join!(self.terminate(|_| true), balancer);
            all_of([instances, balancer])?;
            let parts = self.parts().await?;
            *left.lock().unwrap() = parts.holdings().iter().map(ToString::to_string).collect();
            self.dismantle(parts).await
        };
        let outcome = until("the cluster's network to be out of use", self.client.timeout, round).await;
        outcome.map_err(|error| match left.lock().unwrap().join(", ") {
            left if left.is_empty() => error,
            left => error.context(format!("cannot delete {left}")),
        })
    }

    /// A VPC and a gateway have neither a unique name nor a token, so a lost reply can leave a second one.
    pub(super) async fn remove_twins(&self, network: &Network) -> Result<()> {
        let Some(gateway) = &network.gateway else { return Ok(()) };
        let round = || async {
            let mut parts = self.parts().await?;
            for things in [&mut parts.vpcs, &mut parts.subnets, &mut parts.groups] {
                things.retain(|thing| thing.text("vpcId") != network.vpc);
            }
            parts.gateways.retain(|other| other.text(GATEWAY.id) != gateway);
            self.dismantle(parts).await
        };
        until("a second VPC or gateway to go", self.client.timeout, round).await
    }

    /// Deletes what is out of use by now. `None` unless there was nothing.
    async fn dismantle(&self, parts: Parts) -> Result<Option<()>> {
        if parts.holdings().is_empty() {
            return Ok(Some(()));
        }
        let strangers = self.strangers(&parts).await?;
        ensure!(strangers.is_empty(), "skeg did not make these, and they stand in the way: {}", strangers.join(", "));
        let each = |action, name: &str, kind: Kind, things: &[Xml]| -> Vec<Call> {
            ids(kind, things).into_iter().map(|id| ec2(action).with(name, id)).collect()
        };
        let mut detaching = Vec::new();
        for gateway in &parts.gateways {
            let detach = ec2("DetachInternetGateway").with("InternetGatewayId", gateway.text(GATEWAY.id));
            detaching
                .extend(gateway.items("attachmentSet").iter().map(|to| detach.clone().with("VpcId", to.text("vpcId"))));
        }
        // A rule of the nodes' group names the load balancer's.
        let (of_nodes, others): (Vec<_>, Vec<_>) =
            parts.groups.iter().cloned().partition(|group| group.text("groupName").ends_with("-nodes"));
        let waves = [
            [
                each("DeleteSecurityGroup", "GroupId", GROUP, &of_nodes),
                each("DeleteSubnet", "SubnetId", SUBNET, &parts.subnets),
                detaching,
            ]
            .concat(),
            [
                each("DeleteSecurityGroup", "GroupId", GROUP, &others),
                each("DeleteInternetGateway", "InternetGatewayId", GATEWAY, &parts.gateways),
            ]
            .concat(),
            each("DeleteVpc", "VpcId", VPC, &parts.vpcs),
        ];
        let delete =
            |call| async { unless(&["NotFound", "NotAttached", "DependencyViolation"], self.api.send(call).await) };
        for wave in waves {
            try_join_all(wave.into_iter().map(delete)).await?;
        }
        Ok(None)
    }

    /// What others have put into the cluster's VPC, or have tied to its security groups.
    async fn strangers(&self, parts: &Parts) -> Result<Vec<String>> {
        let (vpcs, groups) = (ids(VPC, &parts.vpcs), ids(GROUP, &parts.groups));
        let (instances, inside, members, subnets, neighbours, referring, tables) = tokio::try_join!(
            self.instances(),
            self.matching(INTERFACE, "vpc-id", &vpcs),
            self.matching(INTERFACE, "group-id", &groups),
            self.matching(SUBNET, "vpc-id", &vpcs),
            self.matching(GROUP, "vpc-id", &vpcs),
            self.matching(GROUP, "ip-permission.group-id", &groups),
            self.matching(ROUTE_TABLE, "vpc-id", &vpcs),
        )?;
        let is_foreign = |thing: &&Xml| thing.tag(OWNER_LABEL) != self.client.id;
        let mut strangers = Vec::new();
        for interface in inside.iter().chain(&members) {
            let (instance, purpose) = (interface.text("attachment/instanceId"), interface.text("description"));
            if instance.is_empty() {
                let is_of_balancer = purpose.starts_with(&format!("ELB net/{}/", self.unique_name()));
                let name = format!("{} {} ({purpose})", INTERFACE.noun, interface.text(INTERFACE.id));
                strangers.extend((is_foreign(&interface) && !is_of_balancer).then_some(name));
            } else if is_foreign(&interface) && !instances.iter().any(|ours| ours.text("instanceId") == instance) {
                strangers.push(format!("instance {instance}"));
            }
        }
        let groups = neighbours.iter().filter(|group| group.text("groupName") != "default").chain(&referring);
        let tables = tables.iter().filter(|table| !is_main(table));
        let others = subnets.iter().map(|it| (SUBNET, it)).chain(groups.map(|it| (GROUP, it)));
        for (kind, thing) in others.chain(tables.map(|it| (ROUTE_TABLE, it))).filter(|(_, thing)| is_foreign(thing)) {
            strangers.push(format!("{} {}", kind.noun, thing.text(kind.id)));
        }
        strangers.sort();
        strangers.dedup();
        Ok(strangers)
    }
}
