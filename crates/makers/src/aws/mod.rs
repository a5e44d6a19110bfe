//! Instances in Amazon's EC2.

mod api;
mod balancer;
mod groups;
mod images;
mod instances;
mod network;
mod removal;
mod xml;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use skeg_spec::Role;

use crate::cloud::{MACHINE_LABEL, Memo, Poll};
use crate::{Client, Found, Front, Holding, Maker, OWNER_LABEL, Order};
use api::{Api, Call, ec2};
use instances::is_alive;
use network::Network;
use xml::Xml;

const ROLE_TAG: &str = "skeg.dev/role";

/// Something of EC2 that machines share.
#[derive(Clone, Copy)]
struct Kind {
    noun: &'static str,
    describe: &'static str,
    list: &'static str,
    id: &'static str,
}

const VPC: Kind = Kind { noun: "VPC", describe: "DescribeVpcs", list: "vpcSet", id: "vpcId" };
const SUBNET: Kind = Kind { noun: "subnet", describe: "DescribeSubnets", list: "subnetSet", id: "subnetId" };
const GROUP: Kind =
    Kind { noun: "security group", describe: "DescribeSecurityGroups", list: "securityGroupInfo", id: "groupId" };
const GATEWAY: Kind = Kind {
    noun: "internet gateway",
    describe: "DescribeInternetGateways",
    list: "internetGatewaySet",
    id: "internetGatewayId",
};
const ROUTE_TABLE: Kind =
    Kind { noun: "route table", describe: "DescribeRouteTables", list: "routeTableSet", id: "routeTableId" };
const INTERFACE: Kind = Kind {
    noun: "network interface",
    describe: "DescribeNetworkInterfaces",
    list: "networkInterfaceSet",
    id: "networkInterfaceId",
};

struct Shared {
    network: Network,
    /// The security group of all nodes.
    group: String,
    targets: Option<String>,
}

pub struct Aws {
    client: Client,
    settings: skeg_spec::Aws,
    api: Api,
    instances: Poll<Vec<Xml>>,
    lookups: Memo<Xml>,
    shared: Mutex<Option<Arc<Shared>>>,
}

impl Aws {
    pub fn open(client: Client, settings: skeg_spec::Aws) -> Result<Self> {
        let (api, (instances, lookups, shared)) = (Api::new(&settings, client.timeout)?, Default::default());
        Ok(Self { client, settings, api, instances, lookups, shared })
    }

    /// The cluster's name, told apart from its namesakes, and short enough for a load balancer.
    fn unique_name(&self) -> String {
        format!("skeg-{:.18}-{:.8}", self.client.name, self.client.id)
    }

    fn tags(&self, name: &str) -> Vec<(String, String)> {
        let own = [("Name".into(), name.into()), (OWNER_LABEL.into(), self.client.id.clone())];
        own.into_iter().chain(self.settings.tags.clone()).collect()
    }

    /// With the tag by which AWS's controller manager knows the cluster's instances, subnets and one security group.
    fn tags_for_controller(&self, name: &str) -> Vec<(String, String)> {
        let mut tags = self.tags(name);
        tags.push((format!("kubernetes.io/cluster/{}", self.unique_name()), "owned".into()));
        tags
    }

    fn only_ours(&self, call: Call) -> Call {
        call.filter(&format!("tag:{OWNER_LABEL}"), [&self.client.id])
    }

    async fn owned(&self, kind: Kind) -> Result<Vec<Xml>> {
        let mut all = self.api.all(self.only_ours(ec2(kind.describe)), kind.list).await?;
        all.sort_by(|one, other| one.text(kind.id).cmp(other.text(kind.id)));
        Ok(all)
    }

    /// Whoever owns them.
    async fn matching(&self, kind: Kind, filter: &str, values: &[String]) -> Result<Vec<Xml>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        self.api.all(ec2(kind.describe).filter(filter, values), kind.list).await
    }
}

#[async_trait]
impl Maker for Aws {
    async fn prepare(&self) -> Result<Front> {
        self.check_given_groups().await?;
        let network = self.network().await?;
        let (group, balancers_group) = self.groups(&network.vpc).await?;
        let (front, targets) = match balancers_group {
            Some(group) => self.balancer(&network, &group).await.map(|(front, targets)| (front, Some(targets)))?,
            None => Default::default(),
        };
        self.remove_twins(&network).await?;
        *self.shared.lock().unwrap() = Some(Shared { network, group, targets }.into());
        Ok(front)
    }

    async fn await_front(&self) -> Result<()> {
        self.await_target(&[]).await
    }

    async fn list(&self) -> Result<Vec<Found>> {
        Ok(self.instances().await?.iter().filter(|it| is_alive(it)).map(|instance| self.found(instance)).collect())
    }

    async fn make(&self, order: &Order) -> Result<Found> {
        let shared = self.shared.lock().unwrap().clone().context("the cluster's network is not set up")?;
        let id = self.launch(order, &shared).await?;
        let found = self.start(&id).await?;
        if let Some(targets) = shared.targets.as_ref().filter(|_| order.role == Role::ControlPlane) {
            self.register(targets, &[id]).await?;
        }
        Ok(found)
    }

    async fn power_on(&self, name: &str) -> Result<Found> {
        self.start(&self.ids(name).await?.pop().with_context(|| format!("the instance {name} is gone"))?).await
    }

    async fn power_off(&self, name: &str) -> Result<()> {
        self.stop(&self.ids(name).await?.pop().with_context(|| format!("the instance {name} is gone"))?).await
    }

    fn objection_to_stopping(&self) -> Option<String> {
        let mut pools = self.client.spec.pools();
        let spot = pools.find(|pool| (1..=pool.size).any(|place| pool.machine_at(place).spot))?;
        Some(format!("the pool `{}` has spot instances, which cannot be stopped", spot.name))
    }

    async fn withdraw(&self, name: &str) -> Result<()> {
        let ids = self.ids(name).await?;
        self.await_target(&ids).await?;
        self.deregister(&ids).await
    }

    async fn destroy(&self, name: &str) -> Result<()> {
        self.terminate(|instance| instance.tag(MACHINE_LABEL) == name).await
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        self.inventory().await
    }

    fn listing_delay(&self) -> std::time::Duration {
        std::time::Duration::from_secs(30)
    }

    async fn release(&self) -> Result<()> {
        self.remove_everything().await
    }
}
