//! The network load balancer in front of the control planes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_protocol::ports;
use skeg_spec::Role;

use super::api::balancing;
use super::network::Network;
use super::xml::Xml;
use super::{Aws, ROLE_TAG};
use crate::cloud::unless;
use crate::retry::until;
use crate::{Front, OWNER_LABEL};

/// Setting one up takes AWS some minutes, and registering a target as long again.
const PROVISIONING: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Part {
    pub noun: &'static str,
    describe: &'static str,
    list: &'static str,
    arn: &'static str,
    delete: &'static str,
}

pub const BALANCER: Part = Part {
    noun: "load balancer",
    describe: "DescribeLoadBalancers",
    list: "LoadBalancers",
    arn: "LoadBalancerArn",
    delete: "DeleteLoadBalancer",
};
pub const TARGETS: Part = Part {
    noun: "target group",
    describe: "DescribeTargetGroups",
    list: "TargetGroups",
    arn: "TargetGroupArn",
    delete: "DeleteTargetGroup",
};

impl Aws {
    /// These listings cannot be filtered by tag, so it is found by name, and then its tag is checked.
    pub(super) async fn part(&self, part: Part) -> Result<Option<Xml>> {
        let find = async {
            let named = balancing(part.describe).with("Names.member.1", self.unique_name());
            let Some(found) = self.api.all(named, part.list).await?.pop() else { return Ok(None) };
            let tags =
                self.api.send(balancing("DescribeTags").with("ResourceArns.member.1", found.text(part.arn))).await?;
            let is_proof = |tag: &Xml| tag.text("Key") == OWNER_LABEL && tag.text("Value") == self.client.id;
            Ok(tags.items("TagDescriptions/member/Tags").iter().any(is_proof).then_some(found))
        };
        Ok(unless(&["NotFound"], find.await)?.flatten())
    }

    pub(super) async fn remove_part(&self, part: Part) -> Result<()> {
        let gone = || async {
            let Some(found) = self.part(part).await? else { return Ok(Some(())) };
            let delete = balancing(part.delete).with(part.arn, found.text(part.arn)).despite("ResourceInUse");
            unless(&["NotFound"], self.api.send(delete).await).map(|_| None)
        };
        until(&format!("the {} to go", part.noun), self.client.timeout, gone).await
    }

    /// Also returns the target group. A second call that makes either with the same settings returns the first.
    pub(super) async fn balancer(&self, network: &Network, group: &str) -> Result<(Front, String)> {
        let (name, tags) = (self.unique_name(), self.tags(&self.unique_name()));
        let one_a_zone: BTreeMap<_, _> =
            network.subnets.iter().rev().map(|it| (it.text("availabilityZone"), it.text("subnetId"))).collect();
        let balancer = balancing("CreateLoadBalancer")
            .with("Type", "network")
            .with("Scheme", if self.settings.private { "internal" } else { "internet-facing" })
            .list("Subnets.member.#", one_a_zone.values())
            .with("SecurityGroups.member.1", group)
            .despite("SubnetNotFound")
            .despite("InvalidSecurityGroup");
        // It may not know yet that the new VPC has a gateway.
        let balancer = if network.gateway.is_some() { balancer.despite("InvalidSubnet") } else { balancer };
        let targets = balancing("CreateTargetGroup")
            .with("Protocol", "TCP")
            .with("Port", ports::API)
            .with("VpcId", &network.vpc)
            .with("TargetType", "instance")
            .with("HealthCheckIntervalSeconds", 10)
            .with("HealthCheckTimeoutSeconds", 5)
            .with("HealthyThresholdCount", 2)
            .with("UnhealthyThresholdCount", 2);
        let [balancer, targets] = [balancer, targets].map(|call| call.with("Name", &name).tags("Tags.member", &tags));
        let (balancer, targets) = tokio::try_join!(
            self.api.ensure(|| self.part(BALANCER), balancer, "LoadBalancers/member"),
            self.api.ensure(|| self.part(TARGETS), targets, "TargetGroups/member"),
        )?;
        let (arn, targets, host) = (balancer.text(BALANCER.arn), targets.text(TARGETS.arn), balancer.text("DNSName"));
        ensure!(!host.is_empty(), "the load balancer {name} has no address");
        // A target group that had to be made again is empty.
        let instances = self.instances().await?;
        let is_serving = |it: &&Xml| {
            it.tag(ROLE_TAG) == Role::ControlPlane.to_string() && it.text("instanceState/name") == "running"
        };
        let serving: Vec<_> = instances.iter().filter(is_serving).map(|it| it.text("instanceId").to_owned()).collect();
        tokio::try_join!(self.listen(arn, targets), self.register(targets, &serving))?;
        Ok((Front { endpoint: Some((host.to_lowercase(), ports::API)), virtual_ip: None }, targets.into()))
    }

    async fn listen(&self, balancer: &str, targets: &str) -> Result<()> {
        let on_balancer = |action| balancing(action).with(BALANCER.arn, balancer).despite("NotFound");
        let listeners = self.api.all(on_balancer("DescribeListeners"), "Listeners").await?;
        if listeners.iter().any(|listener| listener.text("Port").parse() == Ok(ports::API)) {
            return Ok(());
        }
        // Otherwise the address in a zone with no control plane leads nowhere.
        let across_zones = on_balancer("ModifyLoadBalancerAttributes")
            .with("Attributes.member.1.Key", "load_balancing.cross_zone.enabled")
            .with("Attributes.member.1.Value", true);
        self.api.send(across_zones).await?;
        let listener = on_balancer("CreateListener")
            .with("Protocol", "TCP")
            .with("Port", ports::API)
            .with("DefaultActions.member.1.Type", "forward")
            .with("DefaultActions.member.1.TargetGroupArn", targets)
            .tags("Tags.member", &self.tags(&self.unique_name()));
        unless(&["DuplicateListener"], self.api.send(listener).await).map(drop)
    }

    pub(super) async fn register(&self, targets: &str, instances: &[String]) -> Result<()> {
        if !instances.is_empty() {
            let call = balancing("RegisterTargets").with(TARGETS.arn, targets).list("Targets.member.#.Id", instances);
            self.api.send(call.despite("InvalidTarget").despite("NotFound")).await?;
        }
        Ok(())
    }

    pub(super) async fn deregister(&self, instances: &[String]) -> Result<()> {
        if let Some(targets) = self.part(TARGETS).await?.filter(|_| !instances.is_empty()) {
            let call = balancing("DeregisterTargets").with(TARGETS.arn, targets.text(TARGETS.arn));
            unless(&["InvalidTarget"], self.api.send(call.list("Targets.member.#.Id", instances)).await)?;
        }
        Ok(())
    }

    /// Waits until it finds a target healthy besides the instances `except`, if it has such targets.
    pub(super) async fn await_target(&self, except: &[String]) -> Result<()> {
        let Some(targets) = self.part(TARGETS).await? else { return Ok(()) };
        let is_served = || async {
            let health = balancing("DescribeTargetHealth").with(TARGETS.arn, targets.text(TARGETS.arn));
            let (balancer, health) = tokio::try_join!(self.part(BALANCER), self.api.send(health))?;
            let state = balancer.as_ref().map_or("failed", |balancer| balancer.text("State/Code"));
            ensure!(state != "failed", "AWS could not set up the load balancer {}", self.unique_name());
            let is_other = |target: &&Xml| !except.iter().any(|id| id == target.text("Target/Id"));
            let others = health.items("TargetHealthDescriptions").iter().filter(is_other);
            let states: Vec<_> =
                others.map(|it| it.text("TargetHealth/State")).filter(|it| *it != "draining").collect();
            Ok((state != "provisioning" && (states.is_empty() || states.contains(&"healthy"))).then_some(()))
        };
        until("the load balancer to find a healthy control plane", self.client.timeout.max(PROVISIONING), is_served)
            .await
    }
}
