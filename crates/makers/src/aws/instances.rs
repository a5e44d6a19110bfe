//! Launching, powering and terminating instances.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_spec::Role;

use super::api::{Call, ec2};
use super::images::instance_type;
use super::xml::Xml;
use super::{Aws, ROLE_TAG, Shared};
use crate::cloud::{self, MACHINE_LABEL, ORDER_LABEL, code, unless};
use crate::retry::until;
use crate::{Found, Order};

const LARGEST_USER_DATA: usize = 16 << 10;
/// How often one order may be launched, if its instances keep being terminated before they are nodes.
const MOST_LAUNCHES: u32 = 20;

fn state(instance: &Xml) -> &str {
    instance.text("instanceState/name")
}

fn id_of(instance: &Xml) -> String {
    instance.text("instanceId").into()
}

pub fn is_alive(instance: &Xml) -> bool {
    !matches!(state(instance), "shutting-down" | "terminated")
}

impl Aws {
    /// The cluster's, with those that were terminated in the last hour or so.
    pub(super) async fn instances(&self) -> Result<Arc<Vec<Xml>>> {
        let read = async {
            let reservations = self.api.all(self.only_ours(ec2("DescribeInstances")), "reservationSet").await?;
            // The console's "launch more like this" copies an instance's tags, but not its token.
            let is_original = |it: &&Xml| it.text("clientToken").split('-').next() == Some(it.tag(ORDER_LABEL));
            let all = reservations.iter().flat_map(|reservation| reservation.items("instancesSet"));
            Ok(all.filter(|it| !it.tag(ORDER_LABEL).is_empty()).filter(is_original).cloned().collect())
        };
        self.instances.fresh(read).await
    }

    pub(super) async fn ids(&self, name: &str) -> Result<Vec<String>> {
        Ok(self
            .instances()
            .await?
            .iter()
            .filter(|it| is_alive(it) && it.tag(MACHINE_LABEL) == name)
            .map(id_of)
            .collect())
    }

    pub(super) fn found(&self, instance: &Xml) -> Found {
        let (zone, private) = (instance.text("placement/availabilityZone"), instance.text("privateIpAddress"));
        let address = if self.settings.private { private } else { instance.text("ipAddress") };
        let labels = [
            (cloud::REGION_LABEL, self.api.region.as_str()),
            (cloud::ZONE_LABEL, zone),
            (cloud::TYPE_LABEL, instance.text("instanceType")),
        ];
        Found {
            name: instance.tag(MACHINE_LABEL).into(),
            running: matches!(state(instance), "pending" | "running"),
            address: Some(address.to_owned()).filter(|address| !address.is_empty()),
            node_addresses: Vec::from_iter(private.parse().ok()),
            provider_id: Some(format!("aws:///{zone}/{}", id_of(instance))),
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        }
    }

    /// Returns the instance's ID. A listing may lag, so only the client token keeps a second one from being made.
    pub(super) async fn launch(&self, order: &Order, shared: &Shared) -> Result<String> {
        let (known, call) = tokio::try_join!(self.instances(), self.request(order, shared))?;
        match known.iter().find(|instance| is_alive(instance) && instance.tag(MACHINE_LABEL) == order.name) {
            Some(instance) if instance.tag(ORDER_LABEL) == order.token => return Ok(id_of(instance)),
            Some(_) => return Err(cloud::of_another_order(&order.name)),
            None => {}
        }
        // A token stands for its instance even after that has ended.
        for launch in 1..=MOST_LAUNCHES {
            let token = format!("{}-{launch}", order.token);
            if known.iter().any(|instance| instance.text("clientToken") == token) {
                continue;
            }
            let instance = match self.api.send(call.clone().with("ClientToken", &token)).await {
                Ok(reply) => reply.at("instancesSet/item").clone(),
                Err(error) if code(&error) == "IdempotentInstanceTerminated" => continue,
                // An earlier run launched it, from what was then the newest image.
                Err(error) if code(&error) == "IdempotentParameterMismatch" => {
                    let listed = || async {
                        Ok(self.instances().await?.iter().find(|it| it.text("clientToken") == token).cloned())
                    };
                    until("an earlier run's instance to be listed", self.client.timeout, listed).await?
                }
                Err(error) => return Err(error),
            };
            if is_alive(&instance) {
                return Ok(id_of(&instance));
            }
        }
        bail!("it was launched {MOST_LAUNCHES} times, and terminated each time")
    }

    async fn request(&self, order: &Order, shared: &Shared) -> Result<Call> {
        let (settings, user_data) = (&order.settings, order.user_data.expose());
        let size = user_data.len();
        ensure!(size <= LARGEST_USER_DATA, "the user data has {size} bytes with skeg's own, and EC2 takes 16 KiB");
        let (image, extra) = tokio::try_join!(self.image(settings), self.given_subnets(&settings.extra_networks))?;
        let is_in_zone =
            |subnet: &&Xml| extra.iter().all(|it| it.text("availabilityZone") == subnet.text("availabilityZone"));
        let subnets: Vec<_> = shared.network.subnets.iter().filter(is_in_zone).collect();
        let subnet = subnets.iter().cycle().nth(order.place as usize - 1);
        let subnet = subnet.context("its `extraNetworks` must all lie in the zone of one of the `subnets`")?;

        let mut tags = self.tags_for_controller(&order.name);
        let own = [(MACHINE_LABEL, &order.name), (ORDER_LABEL, &order.token), (ROLE_TAG, &order.role.to_string())];
        tags.extend(own.map(|(key, value)| (key.to_owned(), value.clone())));
        let own_profile =
            self.settings.control_plane_instance_profile.as_ref().filter(|_| order.role == Role::ControlPlane);
        let mut call = ec2("RunInstances")
            .with("ImageId", image.text("imageId"))
            .with("InstanceType", instance_type(settings))
            .with("MinCount", 1)
            .with("MaxCount", 1)
            .with("UserData", BASE64_STANDARD.encode(user_data))
            // With one hop, only the host's own network reaches the user data and the role's credentials.
            .with("MetadataOptions.HttpEndpoint", "enabled")
            .with("MetadataOptions.HttpTokens", "required")
            .with("MetadataOptions.HttpPutResponseHopLimit", 1)
            .maybe("IamInstanceProfile.Name", own_profile.or(self.settings.instance_profile.as_ref()))
            .maybe("InstanceMarketOptions.MarketType", settings.spot.then_some("spot"))
            .maybe("NetworkInterface.1.AssociatePublicIpAddress", extra.is_empty().then_some(!self.settings.private))
            .tagged("instance", &tags)
            .tagged("volume", &self.tags(&order.name))
            .tagged("network-interface", &self.tags(&order.name))
            .despite("InvalidGroup.NotFound")
            .despite("InvalidSecurityGroupID.NotFound")
            .despite("InvalidSubnetID.NotFound");
        for (index, subnet) in [*subnet].into_iter().chain(&extra).enumerate() {
            let field = |name: &str| format!("NetworkInterface.{}.{name}", index + 1);
            call = call
                .with(field("DeviceIndex"), index)
                .with(field("SubnetId"), subnet.text("subnetId"))
                .with(field("DeleteOnTermination"), true)
                .list(&field("SecurityGroupId.#"), [&shared.group].into_iter().chain(&self.settings.security_groups));
        }
        let extra_disks = ('f'..).map(|letter| format!("/dev/sd{letter}")).zip(settings.extra_disks_gib.clone());
        let root = (image.text("rootDeviceName").to_owned(), settings.disk_gib());
        for (number, (device, size)) in (1..).zip([root].into_iter().chain(extra_disks)) {
            let field = |name: &str| format!("BlockDeviceMapping.{number}.{name}");
            call = call
                .with(field("DeviceName"), device)
                .with(field("Ebs.VolumeSize"), size)
                .with(field("Ebs.VolumeType"), "gp3")
                .with(field("Ebs.DeleteOnTermination"), true)
                .with(field("Ebs.Encrypted"), true)
                .maybe(field("Ebs.KmsKeyId"), self.settings.kms_key.as_ref());
        }
        Ok(call)
    }

    /// Takes `action` whenever the instance is listed in the state `from`, until it is in the state `to`.
    async fn drive(&self, id: &str, from: &str, action: &'static str, to: &str) -> Result<Found> {
        let look = || async {
            let all = self.instances().await?;
            let Some(instance) = all.iter().find(|instance| id_of(instance) == id) else { return Ok(None) };
            ensure!(is_alive(instance), "the instance {id} was terminated: {}", instance.text("stateReason/message"));
            if state(instance) == from {
                unless(&["IncorrectInstanceState"], self.api.send(ec2(action).with("InstanceId.1", id)).await)?;
            }
            let found = self.found(instance);
            Ok((state(instance) == to && (found.address.is_some() || !found.running)).then_some(found))
        };
        until(&format!("the instance {id} to be {to}"), self.client.timeout, look).await
    }

    pub(super) async fn start(&self, id: &str) -> Result<Found> {
        self.drive(id, "stopped", "StartInstances", "running").await
    }

    pub(super) async fn stop(&self, id: &str) -> Result<()> {
        self.drive(id, "running", "StopInstances", "stopped").await.map(drop)
    }

    pub(super) async fn terminate(&self, is_meant: impl Fn(&Xml) -> bool) -> Result<()> {
        let gone = || async {
            let all = self.instances().await?;
            let left: Vec<_> = all.iter().filter(|it| is_meant(it) && state(it) != "terminated").collect();
            let alive: Vec<_> = left.iter().filter(|instance| is_alive(instance)).map(|it| id_of(it)).collect();
            if !alive.is_empty() {
                unless(&["NotFound"], self.api.send(ec2("TerminateInstances").list("InstanceId.#", alive)).await)?;
            }
            Ok(left.is_empty().then_some(()))
        };
        until("instances to be terminated", self.client.timeout, gone).await
    }
}
