//! The maker for AWS. Starting moto takes seconds, so each test tells several stories.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::emulated::{Aws, Fault, Service, elements, text};
use super::*;
use crate::contract::closed;

fn call(site: &Site<Aws>, action: &str, parameters: &[(&str, &str)]) -> String {
    site.cloud.state().service.moto.call(action, parameters)
}

#[test]
fn it_keeps_the_contract_and_leaves_a_strangers_network_alone() {
    closed(async || {
        let site = Site::<Aws>::new();
        keeps_the_contract(&site).await;
        yields_to_a_stranger(&site).await;
        descriptions::check_aws(&site.cloud.state().exchanges);
    });
}

#[test]
fn errors_and_lost_replies_leave_no_duplicate_and_no_leak() {
    closed(async || outlasts_faults(&Site::<Aws>::new(), &[&[Fault::LoseReply, Fault::FailAfterwards]]).await);
}

#[test]
#[ignore = "takes many minutes"]
fn a_kill_at_any_call_leaves_no_duplicate_and_no_leak() {
    closed(async || {
        let sites = [(); 3].map(|()| Site::<Aws>::new());
        sites.iter().for_each(|site| site.cloud.state().service.page_size = 1000);
        outlasts_a_kill_at_every_call(&sites).await;
    });
}

/// In a VPC of the cluster's own.
async fn follows_the_file(site: &mut Site<Aws>) {
    let launched = |site: &Site<Aws>| site.cloud.state().service.launched("ours-control-plane-1");
    let made = create(&site.client(3), &json!({"diskGiB": 50, "extraDisksGiB": [10]})).await.unwrap();
    let zones = made.iter().map(|found| &found.labels["topology.kubernetes.io/zone"][12..]).collect::<String>();
    let (id, request) = launched(site);
    assert_eq!((&*zones, made[0].provider_id.clone()), ("aabc", Some(format!("aws:///eu-central-1a/{id}"))));
    let asked =
        ["ImageId", "MetadataOptions.HttpTokens", "MetadataOptions.HttpPutResponseHopLimit"].map(|it| request.get(it));
    assert_eq!(asked, ["ami-0d1", "required", "1"]);
    let volumes =
        call(site, "DescribeVolumes", &[("Filter.1.Name", "attachment.instance-id"), ("Filter.1.Value.1", &id)]);
    assert_eq!((elements(&volumes, "size"), elements(&volumes, "encrypted")), (vec!["50", "10"], vec!["true"; 2]));

    // The controller's own rules stay.
    let group = request.get("NetworkInterface.1.SecurityGroupId.1");
    call(
        site,
        "AuthorizeSecurityGroupIngress",
        &[
            ("GroupId", group),
            ("IpProtocol", "tcp"),
            ("FromPort", "30080"),
            ("ToPort", "30080"),
            ("CidrIp", "10.0.0.0/8"),
        ],
    );
    site.settings["allowFrom"] = json!(["192.0.2.0/24"]);
    let maker = open(&site.client(3)).await;
    maker.prepare().await.unwrap();
    let groups =
        call(site, "DescribeSecurityGroups", &[("Filter.1.Name", "group-name"), ("Filter.1.Value.1", "skeg-*")]);
    let rules = elements(&groups, "ipPermissions").concat();
    let mut sources = elements(&rules, "cidrIp");
    sources.sort();
    assert_eq!(sources, ["10.0.0.0/8", "192.0.2.0/24", "192.0.2.0/24"]);
    maker.await_front().await.unwrap();
    maker.withdraw(&made[0].name).await.unwrap();
    assert_eq!(site.cloud.state().service.targets(), Vec::<usize>::new());

    // An order whose instance was terminated is filled again, although its first token is spent.
    let client = site.client(3);
    for (settings, image) in [
        (json!({"arch": "arm64"}), "ami-0d3"),
        (json!({"image": "ubuntu-22.04", "spot": true}), "ami-0e1"),
        (json!({"image": "ubuntu-24.04"}), "ami-0e2"),
        (json!({"image": "fedora-44"}), "ami-0f1"),
        (json!({"image": "centos-stream-9"}), "ami-0c1"),
        (json!({"image": "almalinux-10"}), "ami-0a1"),
        (json!({"image": "rocky-9"}), "ami-0b1"),
        (json!({"image": "ami-0d2"}), "ami-0d2"),
    ] {
        site.cloud.state().service.delete_machine(&made[0].name);
        maker.make(&order(&client, 0, &settings)).await.unwrap();
        assert_eq!(launched(site).1.get("ImageId"), image);
    }
    for (settings, cause) in [
        (json!({"image": "debian-12"}), "no image `debian-12` for x86_64"),
        (json!({"image": "gentoo"}), "neither in the catalogue"),
        (json!({"type": "t4g.small", "arch": "amd64"}), "not the machine's `arch`"),
    ] {
        assert_fails(maker.make(&order(&client, 4, &settings)).await, cause);
    }
    let mut large = order(&client, 4, &json!({}));
    large.user_data = "#".repeat(16_385).into();
    assert_fails(maker.make(&large).await, "EC2 takes 16 KiB");
    delete(&client).await.unwrap();
}

#[test]
fn instances_groups_and_images_follow_the_file_also_in_the_users_subnets() {
    closed(async || {
        let mut site = Site::<Aws>::new();
        site.cloud.state().service.lag = 0;
        site.cloud.state().service.page_size = 1000;
        let vpc = text(&call(&site, "CreateVpc", &[("CidrBlock", "10.1.0.0/16")]), "vpcId").to_owned();
        let subnets = [(0, "a"), (1, "b"), (2, "b")].map(|(number, zone)| {
            let (range, zone) = (format!("10.1.{number}.0/24"), format!("{}{zone}", Aws::REGION));
            let subnet =
                call(&site, "CreateSubnet", &[("VpcId", &vpc), ("CidrBlock", &range), ("AvailabilityZone", &zone)]);
            text(&subnet, "subnetId").to_owned()
        });
        let groups = [("web", "443"), ("wide", "20000")].map(|(name, last)| {
            let group =
                call(&site, "CreateSecurityGroup", &[("VpcId", &vpc), ("GroupName", name), ("GroupDescription", name)]);
            let rule = [
                ("GroupId", text(&group, "groupId")),
                ("IpProtocol", "tcp"),
                ("FromPort", "443"),
                ("ToPort", last),
                ("CidrIp", "0.0.0.0/0"),
            ];
            call(&site, "AuthorizeSecurityGroupIngress", &rule);
            rule[0].1.to_owned()
        });
        let before = site.cloud.account();
        follows_the_file(&mut site).await;

        (site.settings["subnets"], site.settings["private"]) = (json!(subnets[..2]), true.into());
        (site.settings["securityGroups"], site.settings["tags"]) = (json!(groups), json!({"team": "a&b <c>"}));
        assert_fails(create(&site.client(0), &json!({})).await, "opens port 2379 to the world");
        site.settings["securityGroups"] = json!(groups[..1]);
        let made = create(&site.client(0), &json!({"extraNetworks": subnets[2..]})).await.unwrap();
        assert_eq!(made[0].address, Some(made[0].node_addresses[0].to_string()));
        let request = site.cloud.state().service.launched(&made[0].name).1;
        let asked = ["1.SubnetId", "2.SubnetId", "1.SecurityGroupId.2"]
            .map(|it| request.get(&format!("NetworkInterface.{it}")));
        assert_eq!(asked, [&subnets[1], &subnets[2], &groups[0]]);
        assert_eq!(text(&call(&site, "DescribeLoadBalancers", &[]), "Scheme"), "internal");
        delete(&site.client(0)).await.unwrap();
        assert_eq!(site.cloud.account(), before);
        descriptions::check_aws(&site.cloud.state().exchanges);

        takes_credentials_from_programs(&site).await;
    });
}

/// `aws` is a stand-in here, which tells how it was called.
async fn takes_credentials_from_programs(site: &Site<Aws>) {
    let list = async |profile: Option<&str>| {
        let spec = json!({"provider": {"aws": {"region": Aws::REGION, "profile": profile}}});
        skeg_makers::open(contract::client("ours", "a", spec)).await?.list().await?;
        anyhow::Ok(site.cloud.state().exchanges.last().unwrap().0.headers.clone())
    };
    assert_fails(list(None).await, "no AWS credentials");
    assert_fails(list(Some("absent")).await, "no AWS profile `absent`");
    let answer = r#"{"AccessKeyId": "KEY", "SecretAccessKey": "s", "SessionToken": "%s"}"#;
    append("bin/aws", &format!("#!/bin/sh\nIFS=,\nprintf '{answer}' \"$AWS_EC2_METADATA_DISABLED,$*\""));
    let program = std::env::home_dir().unwrap().join("bin/aws");
    std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
    for (name, setting, token) in [
        ("default", "credential_process = aws own", ",own"),
        ("sso", "sso_account_id = 1", "true,configure,export-credentials,--profile=sso"),
    ] {
        append(".aws/config", &format!("[profile {name}]\nendpoint_url = {}\n{setting}\n", site.cloud.url()));
        assert_eq!(list(Some(name)).await.unwrap()["x-amz-security-token"], token);
    }
}
