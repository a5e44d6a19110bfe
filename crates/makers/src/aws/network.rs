//! The user's subnets, or a VPC of the cluster's own with a public subnet in each zone.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use skeg_spec::MOST_AWS_ZONES;

use super::api::ec2;
use super::xml::Xml;
use super::{Aws, GATEWAY, ROUTE_TABLE, SUBNET, VPC};
use crate::cloud::unless;
use crate::retry::until;

const DEFAULT_ZONES: usize = 3;
/// It has none of today's instance types.
const LEGACY_ZONE: &str = "use1-az3";
const EVERYWHERE: &str = "0.0.0.0/0";

pub struct Network {
    pub vpc: String,
    /// A pool's machines take them in turn.
    pub subnets: Vec<Xml>,
    /// Of a VPC of the cluster's own.
    pub gateway: Option<String>,
}

impl Aws {
    pub(super) async fn network(&self) -> Result<Network> {
        if !self.settings.subnets.is_empty() {
            let subnets = self.given_subnets(&self.settings.subnets).await?;
            let vpc = subnets[0].text("vpcId").to_owned();
            ensure!(subnets.iter().all(|subnet| subnet.text("vpcId") == vpc), "the `subnets` are of several VPCs");
            return Ok(Network { vpc, subnets, gateway: None });
        }
        let (existing, offered) = tokio::try_join!(self.owned(SUBNET), self.zones())?;
        let find = || async {
            let has_subnets = |vpc: &Xml| existing.iter().any(|subnet| subnet.text("vpcId") == vpc.text("vpcId"));
            Ok(self.owned(VPC).await?.into_iter().max_by_key(has_subnets))
        };
        let create = ec2("CreateVpc").with("CidrBlock", self.settings.range());
        let vpc = self.api.ensure(find, create.tagged("vpc", &self.tags(&self.client.name)), "vpc").await?;
        let vpc = vpc.text("vpcId");
        let ranges = self.settings.range();
        let ranges = ranges.subnets(ranges.prefix_len() + MOST_AWS_ZONES.ilog2() as u8)?;
        let subnets =
            try_join_all(offered.iter().zip(ranges).map(|(zone, range)| self.subnet(vpc, zone, range.to_string())));
        let (subnets, gateway) = tokio::try_join!(subnets, self.way_out(vpc))?;
        Ok(Network { vpc: vpc.into(), subnets, gateway: Some(gateway) })
    }

    /// In the order of `ids`.
    pub(super) async fn given_subnets(&self, ids: &[String]) -> Result<Vec<Xml>> {
        let known = self.matching(SUBNET, "subnet-id", ids).await?;
        let find = |id: &String| {
            let subnet = known.iter().find(|subnet| subnet.text("subnetId") == id).cloned();
            subnet.with_context(|| format!("there is no subnet {id} in {}", self.api.region))
        };
        ids.iter().map(find).collect()
    }

    async fn zones(&self) -> Result<Vec<String>> {
        let reply = self.api.send(ec2("DescribeAvailabilityZones")).await?;
        let is_ordinary =
            |zone: &&Xml| zone.text("zoneType") == "availability-zone" && zone.text("zoneId") != LEGACY_ZONE;
        let zones = reply.items("availabilityZoneInfo").iter().filter(is_ordinary);
        let mut offered: Vec<String> = zones.map(|zone| zone.text("zoneName").into()).collect();
        offered.sort();
        for zone in &self.settings.zones {
            ensure!(offered.contains(zone), "there is no zone `{zone}`, only {}", offered.join(", "));
        }
        ensure!(!offered.is_empty(), "the region {} has no zones", self.api.region);
        offered.truncate(DEFAULT_ZONES);
        Ok(if self.settings.zones.is_empty() { offered } else { self.settings.zones.clone() })
    }

    async fn subnet(&self, vpc: &str, zone: &str, range: String) -> Result<Xml> {
        let is_it = |subnet: &Xml| subnet.text("vpcId") == vpc && subnet.text("cidrBlock") == range;
        let find = || async { Ok(self.owned(SUBNET).await?.into_iter().find(is_it)) };
        let mut tags = self.tags_for_controller(&format!("{}-{zone}", self.client.name));
        tags.push(("kubernetes.io/role/elb".into(), "1".into()));
        let create = ec2("CreateSubnet").with("VpcId", vpc).with("CidrBlock", &range).with("AvailabilityZone", zone);
        self.api.ensure(find, create.tagged("subnet", &tags).despite("NotFound").despite("Conflict"), "subnet").await
    }

    /// Returns the gateway.
    async fn way_out(&self, vpc: &str) -> Result<String> {
        let is_attached = |gateway: &Xml| gateway.text("attachmentSet/item/vpcId") == vpc;
        let find = || async {
            let mut usable = self.owned(GATEWAY).await?;
            usable.retain(|gateway| is_attached(gateway) || gateway.items("attachmentSet").is_empty());
            Ok(usable.into_iter().max_by_key(is_attached))
        };
        let create = ec2("CreateInternetGateway").tagged("internet-gateway", &self.tags(&self.client.name));
        let mut gateway = self.api.ensure(find, create, "internetGateway").await?;
        if !is_attached(&gateway) {
            let attach = ec2("AttachInternetGateway").with("InternetGatewayId", gateway.text(GATEWAY.id));
            unless(&["AlreadyAssociated"], self.api.send(attach.with("VpcId", vpc).despite("NotFound")).await)?;
            let attached = || async { Ok(find().await?.filter(is_attached)) };
            gateway = until("the internet gateway to be attached", self.client.timeout, attached).await?;
        }
        let main =
            || async { Ok(self.matching(ROUTE_TABLE, "vpc-id", &[vpc.into()]).await?.into_iter().find(is_main)) };
        let table = until("the VPC's route table", self.client.timeout, main).await?;
        let route = table.items("routeSet").iter().find(|route| route.text("destinationCidrBlock") == EVERYWHERE);
        if route.is_none_or(|route| route.text("state") == "blackhole") {
            let call = ec2(if route.is_some() { "ReplaceRoute" } else { "CreateRoute" })
                .with("RouteTableId", table.text(ROUTE_TABLE.id))
                .with("DestinationCidrBlock", EVERYWHERE)
                .with("GatewayId", gateway.text(GATEWAY.id));
            unless(&["RouteAlreadyExists"], self.api.send(call.despite("NotFound")).await)?;
        }
        Ok(gateway.text(GATEWAY.id).into())
    }
}

/// Whether the route table came with its VPC, and goes with it.
pub fn is_main(table: &Xml) -> bool {
    table.items("associationSet").iter().any(|association| association.text("main") == "true")
}
