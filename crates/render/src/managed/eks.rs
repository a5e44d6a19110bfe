//! EKS, with the network and the roles that the file does not bring.

use serde_json::{Value, json};
use skeg_spec::{Eks, Subnets};

use super::{Managed, taints};

const EC2: &str = "ec2.aws/v1beta1";
const EKS: &str = "eks.aws/v1beta2";
const IAM: &str = "iam.aws/v1beta1";
/// On each subnet: `private` or `public`.
const ACCESS: &str = "skeg.dev/access";

pub fn objects(managed: &Managed, eks: &Eks) -> Vec<Value> {
    let (name, region) = (managed.name(), &eks.region);
    let mut objects = if eks.has_own_network() { network(managed, eks) } else { Vec::new() };
    let own_subnets = |accesses: &[&str]| -> Vec<Value> {
        let zones = if eks.has_own_network() { eks.zones() } else { Vec::new() };
        let parts = accesses.iter().flat_map(|access| zones.iter().map(move |zone| format!("{access}-{zone}")));
        parts.map(|part| json!({"name": managed.part(&part)})).collect()
    };
    let mut own_role = |given: &Option<String>, part: &str, service: &str, policies: &[&str]| {
        given.is_none().then(|| {
            objects.extend(role(managed, eks, part, service, policies));
            json!({"name": managed.part(part)})
        })
    };
    let cluster_role = own_role(&eks.role_arn, "control-plane", "eks", &["AmazonEKSClusterPolicy"]);
    let policies = ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryReadOnly"];
    let node_role = own_role(&eks.node_role_arn, "nodes", "ec2", &policies);

    let Subnets { private, public } = &eks.subnets;
    let cluster = json!({
        "region": region,
        "version": managed.version(),
        "roleArn": eks.role_arn,
        "roleArnRef": cluster_role,
        // The kubeconfig's token is that of the account which made the cluster.
        "accessConfig": {"authenticationMode": "API_AND_CONFIG_MAP", "bootstrapClusterCreatorAdminPermissions": true},
        "vpcConfig": {
            "endpointPrivateAccess": true,
            "endpointPublicAccess": true,
            "subnetIds": private.iter().chain(public).collect::<Vec<_>>(),
            "subnetIdRefs": own_subnets(&["private", "public"]),
        },
    });
    objects.push(managed.object(EKS, "Cluster", name, cluster));
    let access = json!({"region": region, "clusterNameRef": {"name": name}});
    objects.push(managed.with_kubeconfig(managed.object("eks.aws/v1beta1", "ClusterAuth", name, access)));
    objects.extend(managed.cluster.spec.workers.iter().map(|pool| {
        let (size, machine) = (pool.replicas.unwrap_or(1), &pool.machine);
        let settings = json!({
            "region": region,
            "version": managed.version(),
            "clusterNameRef": {"name": name},
            "nodeRoleArn": eks.node_role_arn,
            "nodeRoleArnRef": node_role,
            "subnetIds": if private.is_empty() { public } else { private },
            "subnetIdRefs": own_subnets(&["private"]),
            "instanceTypes": [machine.kind.as_deref().unwrap_or("m5.large")],
            "capacityType": if machine.spot { "SPOT" } else { "ON_DEMAND" },
            "diskSize": machine.disk_gib,
            "scalingConfig": {"minSize": size, "desiredSize": size, "maxSize": size.max(1)},
            "labels": pool.labels,
            "taint": taints(pool),
        });
        managed.pool(EKS, "NodeGroup", pool, settings)
    }));
    objects
}

fn role(managed: &Managed, eks: &Eks, part: &str, service: &str, policies: &[&str]) -> Vec<Value> {
    let partitions = [("cn-", "aws-cn"), ("us-gov-", "aws-us-gov")];
    let partition = partitions.iter().find(|(prefix, _)| eks.region.starts_with(prefix)).map_or("aws", |(_, it)| it);
    let (name, principal) = (managed.part(part), json!({"Service": format!("{service}.amazonaws.com")}));
    let statement = json!({"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"});
    let trust = json!({"Version": "2012-10-17", "Statement": [statement]});
    let attachments = policies.iter().map(|policy| {
        let arn = format!("arn:{partition}:iam::aws:policy/{policy}");
        let attachment = format!("{name}.{}", policy.to_lowercase().replace('_', "-"));
        managed.object(IAM, "RolePolicyAttachment", &attachment, json!({"policyArn": arn, "roleRef": {"name": name}}))
    });
    let role = managed.object(IAM, "Role", &name, json!({"assumeRolePolicy": trust.to_string()}));
    std::iter::once(role).chain(attachments).collect()
}

/// A private and a public subnet in each zone, each an eighth of the range, and one NAT gateway.
fn network(managed: &Managed, eks: &Eks) -> Vec<Value> {
    let (zones, range, mut objects) = (eks.zones(), eks.range(), Vec::new());
    let to = |part: &str| json!({"name": managed.part(part)});
    let make = |kind: &str, part: &str, mut settings: Value| {
        settings["region"] = json!(eks.region);
        if !["Route", "RouteTableAssociation"].contains(&kind) {
            settings["tags"]["Name"] = json!(managed.part(part));
        }
        managed.object(if kind == "Route" { "ec2.aws/v1beta2" } else { EC2 }, kind, &managed.part(part), settings)
    };
    let vpc = json!({"cidrBlock": range.to_string(), "enableDnsSupport": true, "enableDnsHostnames": true});
    objects.push(make("VPC", "network", vpc));
    objects.push(make("InternetGateway", "internet", json!({"vpcIdRef": to("network")})));
    let eighths: Vec<_> = range.subnets(range.prefix_len() + 3).into_iter().flatten().collect();
    for (access, balancers, ranges) in [("private", "internal-elb", &eighths[..4]), ("public", "elb", &eighths[4..])] {
        objects.push(make("RouteTable", access, json!({"vpcIdRef": to("network")})));
        for (zone, range) in zones.iter().zip(ranges) {
            let part = format!("{access}-{zone}");
            let settings = json!({
                "vpcIdRef": to("network"),
                "availabilityZone": zone,
                "cidrBlock": range.to_string(),
                "tags": {format!("kubernetes.io/role/{balancers}"): "1"},
            });
            let mut subnet = make("Subnet", &part, settings);
            subnet["metadata"]["labels"][ACCESS] = json!(access);
            let association = json!({"subnetIdRef": to(&part), "routeTableIdRef": to(access)});
            objects.extend([subnet, make("RouteTableAssociation", &part, association)]);
        }
    }
    objects.push(make("EIP", "nat", json!({"domain": "vpc"})));
    let gateway = json!({"allocationIdRef": to("nat"), "subnetIdRef": to(&format!("public-{}", zones[0]))});
    objects.push(make("NATGateway", "nat", gateway));
    for (access, field, gateway) in [("public", "gatewayIdRef", "internet"), ("private", "natGatewayIdRef", "nat")] {
        let route = json!({"routeTableIdRef": to(access), "destinationCidrBlock": "0.0.0.0/0", field: to(gateway)});
        objects.push(make("Route", access, route));
    }
    objects
}

/// The file's subnets, or else the IDs that the cloud has given those among the `live` objects so far.
pub fn subnets<'a>(eks: &Eks, live: impl IntoIterator<Item = &'a Value>) -> Subnets {
    let mut subnets = eks.subnets.clone();
    let mut live: Vec<_> = live.into_iter().filter(|object| object["kind"] == "Subnet").collect();
    live.sort_by_key(|subnet| subnet["metadata"]["name"].as_str());
    for subnet in live {
        let is_public = subnet["metadata"]["labels"][ACCESS] == "public";
        let ids = if is_public { &mut subnets.public } else { &mut subnets.private };
        ids.extend(subnet["status"]["atProvider"]["id"].as_str().map(String::from));
    }
    subnets
}
