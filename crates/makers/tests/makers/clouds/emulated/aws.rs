//! What moto lacks of AWS: client tokens, pages, listings that lag, states that pass, and refusals of things in use.

use std::collections::BTreeMap;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::moto::{Moto, elements, text};
use super::{Account, Power, Reply, Request, Service, Switch, free_host, private_address, public_address};

/// Each with its list and its items' ID.
const LISTINGS: [(&str, &str, &str); 9] = [
    ("DescribeInstances", "reservationSet", "instanceId"),
    ("DescribeVpcs", "vpcSet", "vpcId"),
    ("DescribeSubnets", "subnetSet", "subnetId"),
    ("DescribeSecurityGroups", "securityGroupInfo", "groupId"),
    ("DescribeInternetGateways", "internetGatewaySet", "internetGatewayId"),
    ("DescribeRouteTables", "routeTableSet", "routeTableId"),
    ("DescribeNetworkInterfaces", "networkInterfaceSet", "networkInterfaceId"),
    ("DescribeVolumes", "volumeSet", "volumeId"),
    ("DescribeImages", "imagesSet", "imageId"),
];

struct Instance {
    request: Request,
    reply: String,
    host: usize,
    is_on: bool,
    is_gone: bool,
    /// Until the clock has reached this, it is still on its way to its state.
    arrives: usize,
}

pub struct Aws {
    pub moto: Moto,
    pub page_size: usize,
    /// For how many calls something new is unknown, and an instance is between states.
    pub lag: usize,
    /// Until then, it is unknown however many calls there are.
    pub lags_until: Instant,
    /// Counts calls.
    clock: usize,
    /// When each new thing will be known.
    unknown: BTreeMap<String, usize>,
    instances: BTreeMap<String, Instance>,
    switch: Switch,
}

fn error(status: u16, code: &str) -> Reply {
    (
        status,
        format!(
            "<Response><Errors><Error><Code>{code}</Code><Message>&quot;emulated&quot;</Message></Error></Errors></Response>"
        ),
    )
}

fn with_text(xml: &str, name: &str, new: &str) -> String {
    xml.replace(&format!("<{name}>{}<", text(xml, name)), &format!("<{name}>{new}<"))
}

fn name_of(request: &Request) -> &str {
    request.get("TagSpecification.1.Tag.1.Value")
}

impl Aws {
    pub const REGION: &str = "eu-central-1";

    /// The ID and the launching request of the newest instance of this name.
    pub fn launched(&self, name: &str) -> (String, Request) {
        let named = self.instances.iter().filter(|(_, it)| name_of(&it.request) == name);
        named.min_by_key(|(_, it)| it.is_gone).map(|(id, it)| (id.clone(), it.request.clone())).unwrap()
    }

    fn is_unknown(&self, id: &str) -> bool {
        self.unknown.get(id).is_some_and(|known| *known > self.clock || Instant::now() < self.lags_until)
    }

    fn is_in_use(&self, request: &Request) -> bool {
        let used = |id: &str| {
            let mut there = self.instances.values().filter(|it| !it.is_gone || it.arrives > self.clock);
            there.any(|it| it.request.parameters.iter().any(|(_, value)| value == id) || it.reply.contains(id))
        };
        let group = request.get("GroupId");
        match request.get("Action") {
            "DeleteSubnet" => used(request.get("SubnetId")),
            "DetachInternetGateway" | "DeleteVpc" => used(request.get("VpcId")),
            "DeleteSecurityGroup" => {
                let all = self.moto.call("DescribeSecurityGroups", &[]);
                let refers =
                    |other: &&str| text(other, "ipPermissions").contains(group) && own_id(other, "groupId") != group;
                used(group) || elements(&all, "item").iter().any(refers)
            }
            _ => false,
        }
    }

    /// With its host's addresses, and the state that it is passing through.
    fn show(&self, item: &str) -> String {
        let Some(instance) = self.instances.get(text(item, "instanceId")) else { return item.into() };
        let item = with_text(item, "privateIpAddress", &private_address(instance.host));
        let item = with_text(&item, "ipAddress", &public_address(instance.host));
        let passing = [("running", "pending"), ("stopped", "stopping"), ("terminated", "shutting-down")];
        let passing = passing.into_iter().filter(|_| instance.arrives > self.clock);
        passing
            .fold(item, |item, (state, before)| item.replace(&format!("<name>{state}<"), &format!("<name>{before}<")))
    }

    fn page(&self, request: &Request, list: &str, id: &str) -> Reply {
        let mut whole = request.parameters.clone();
        whole.retain(|(name, _)| name != "MaxResults" && name != "NextToken");
        let (status, reply) = self.moto.post(&request.headers, &whole);
        if status != 200 {
            return (status, reply);
        }
        let mut items = elements(text(&reply, list), "item");
        items.retain(|item| own_id(item, id) > request.get("NextToken") && !self.is_unknown(own_id(item, id)));
        items.sort_by_key(|item| own_id(item, id));
        let last = (items.len() > self.page_size).then(|| own_id(items[self.page_size - 1], id));
        let next = last.map_or(String::new(), |last| format!("<nextToken>{last}</nextToken>"));
        let items: String =
            items.iter().take(self.page_size).map(|item| format!("<item>{}</item>", self.show(item))).collect();
        (200, format!("<{0}Response><{list}>{items}</{list}>{next}</{0}Response>", request.get("Action")))
    }

    fn launch(&mut self, request: &Request) -> Reply {
        let token = request.get("ClientToken");
        if let Some(first) =
            self.instances.values().find(|it| !token.is_empty() && it.request.get("ClientToken") == token)
        {
            return match first.is_gone {
                _ if first.request.parameters != request.parameters => error(400, "IdempotentParameterMismatch"),
                true => (200, first.reply.replace("<name>pending<", "<name>terminated<")),
                false => (200, first.reply.clone()),
            };
        }
        let user_data = String::from_utf8(BASE64_STANDARD.decode(request.get("UserData")).unwrap()).unwrap();
        let (status, reply) = self.moto.post(&request.headers, &request.parameters);
        if status == 200 {
            let taken = self.instances.values().filter(|it| !it.is_gone).map(|it| it.host);
            let host = free_host(!user_data.is_empty(), taken.collect());
            if !user_data.is_empty() {
                assert_ne!(
                    request.get("NetworkInterface.1.SecurityGroupId.1"),
                    "",
                    "an instance has the default group"
                );
                (self.switch)(host, Power::FirstBoot(user_data));
            }
            let (id, arrives) = (text(&reply, "instanceId"), self.clock + 2 * self.lag);
            self.unknown.insert(id.into(), self.clock + self.lag);
            let instance =
                Instance { request: request.clone(), reply: reply.clone(), host, is_on: true, is_gone: false, arrives };
            self.instances.insert(id.into(), instance);
        }
        (status, reply)
    }

    fn note_power(&mut self, action: &str, id: &str) {
        let (instance, is_on) = (self.instances.get_mut(id).unwrap(), action == "StartInstances");
        if std::mem::replace(&mut instance.is_on, is_on) != is_on {
            (self.switch)(instance.host, if is_on { Power::On } else { Power::Off });
        }
        (instance.is_gone, instance.arrives) = (action == "TerminateInstances", self.clock + self.lag);
    }
}

/// The item's own element of this name, and not one of the items inside it.
fn own_id<'a>(item: &'a str, name: &str) -> &'a str {
    let inner = elements(item, "item");
    let is_own = |id: &&str| !inner.iter().any(|inner| inner.as_bytes().as_ptr_range().contains(&id.as_ptr()));
    elements(item, name).into_iter().find(is_own).unwrap_or(text(item, name))
}

impl Service for Aws {
    const PROVIDER: &str = "aws";
    const BALANCER: &str = "localhost";

    fn new(switch: Switch) -> Self {
        let (clock, unknown, instances) = Default::default();
        Self {
            moto: Moto::start(),
            page_size: 2,
            lag: 3,
            lags_until: Instant::now(),
            clock,
            unknown,
            instances,
            switch,
        }
    }

    fn answer(&mut self, request: &Request) -> Reply {
        self.clock += 1;
        let action = request.get("Action");
        if let Some((_, list, id)) = LISTINGS.iter().find(|listing| listing.0 == action) {
            return self.page(request, list, id);
        }
        if let Some((_, id)) = request.parameters.iter().find(|(_, value)| self.is_unknown(value)) {
            let code = match (request.get("Version") == "2015-12-01", id.split('-').next().unwrap()) {
                (true, "sg") => "InvalidSecurityGroup",
                (true, "i") => "InvalidTarget",
                (true, _) => "SubnetNotFound",
                (_, "sg") => "InvalidGroup.NotFound",
                (_, "subnet") => "InvalidSubnetID.NotFound",
                (_, "igw") => "InvalidInternetGatewayID.NotFound",
                (_, "vpc") => "InvalidVpcID.NotFound",
                _ => "InvalidInstanceID.NotFound",
            };
            return error(400, code);
        }
        if self.is_in_use(request) {
            return error(400, "DependencyViolation");
        }
        if action == "RunInstances" {
            return self.launch(request);
        }
        if !request.get("IpPermissions.1.IpRanges.1.CidrIp").is_empty() {
            let ports = ["FromPort", "ToPort"].map(|end| request.get(&format!("IpPermissions.1.{end}")));
            assert!(matches!(ports, ["22", "22"] | ["6443", "6443"]), "a security group was opened: {request:?}");
        }
        let (status, reply) = self.moto.post(&request.headers, &request.parameters);
        let made = LISTINGS.iter().find(|listing| action.strip_prefix("Create") == listing.0[8..].strip_suffix('s'));
        self.unknown
            .extend(made.filter(|_| status == 200).map(|(_, _, id)| (text(&reply, id).into(), self.clock + self.lag)));
        for (_, id) in request.parameters.iter().filter(|(name, _)| status == 200 && name.starts_with("InstanceId.")) {
            self.note_power(action, id);
        }
        (status, with_text(&reply, "DNSName", Self::BALANCER))
    }

    fn throttled() -> Reply {
        error(503, "RequestLimitExceeded")
    }

    fn account(&mut self) -> Account {
        self.clock += 2 * self.lag;
        let balancing =
            [("DescribeLoadBalancers", "LoadBalancers", "member"), ("DescribeTargetGroups", "TargetGroups", "member")];
        let kinds = LISTINGS[..8].iter().map(|(action, list, _)| (*action, *list, "item")).chain(balancing);
        let read = |(action, list, item): (&str, &str, &str)| {
            let reply = self.moto.call(action, &[]);
            let mut items = elements(text(&reply, list), item);
            items.retain(|item| !item.contains("<name>terminated<"));
            items.sort();
            (action[8..].into(), items.into_iter().map(Into::into).collect())
        };
        kinds.map(read).collect()
    }

    fn running(&mut self) -> Vec<(String, usize)> {
        self.instances.values().filter(|it| it.is_on).map(|it| (name_of(&it.request).into(), it.host)).collect()
    }

    fn targets(&mut self) -> Vec<usize> {
        let groups = self.moto.call("DescribeTargetGroups", &[]);
        let health = elements(&groups, "TargetGroupArn")
            .into_iter()
            .map(|arn| self.moto.call("DescribeTargetHealth", &[("TargetGroupArn", arn)]));
        elements(&health.collect::<String>(), "Id").into_iter().map(|id| self.instances[id].host).collect()
    }

    fn delete_machine(&mut self, name: &str) {
        let (id, _) = self.launched(name);
        self.moto.call("TerminateInstances", &[("InstanceId.1", &id)]);
        self.note_power("TerminateInstances", &id);
    }

    fn add_stranger(&mut self, name: &str, cluster: Option<&str>) -> String {
        let subnets = match cluster {
            Some(cluster) => self.moto.call(
                "DescribeSubnets",
                &[("Filter.1.Name", "tag:Name"), ("Filter.1.Value.1", &format!("{cluster}-*"))],
            ),
            None => {
                let vpc = self.moto.call("CreateVpc", &[("CidrBlock", "10.0.0.0/16")]);
                self.moto.call("CreateSubnet", &[("VpcId", text(&vpc, "vpcId")), ("CidrBlock", "10.0.0.0/24")])
            }
        };
        let parameters = [
            ("Action", "RunInstances"),
            ("Version", "2016-11-15"),
            ("ImageId", "ami-0d1"),
            ("MinCount", "1"),
            ("MaxCount", "1"),
            ("NetworkInterface.1.DeviceIndex", "0"),
            ("NetworkInterface.1.DeleteOnTermination", "true"),
            ("NetworkInterface.1.SubnetId", text(&subnets, "subnetId")),
            ("TagSpecification.1.ResourceType", "instance"),
            ("TagSpecification.1.Tag.1.Key", "Name"),
            ("TagSpecification.1.Tag.1.Value", name),
        ];
        let parameters = parameters.map(|(name, value)| (name.into(), value.into())).into();
        let (status, reply) =
            self.launch(&Request { parameters, headers: super::moto::signed_for("ec2"), ..Request::default() });
        assert_eq!(status, 200, "{reply}");
        self.clock += 2 * self.lag;
        format!("instance {}", text(&reply, "instanceId"))
    }
}
