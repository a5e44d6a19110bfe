//! Files and flags for a complete cluster on each platform.

use std::path::Path;

use serde_json::{Value, json};

const UUID: &str = "0a1b2c3d-0000-4000-8000-00000000000f";
pub const COMMON: &str = "--pull-secret pull.json --release-image registry.test/release:4.20.1 --node-pool-replicas 2";
pub const PULL_SECRET: &str = r#"{"auths":{"registry.test":{"auth":"bWFya2Vy"}}}"#;

/// A name, and the platform with most of its flags.
pub const CLUSTERS: [(&str, &str); 8] = [
    (
        "plain",
        "none --external-api-server-address 192.0.2.7 --base-domain corp.test --base-domain-prefix none --fips \
         --annotations a=b=c --labels tier=1 --pods-labels on=true,n=010 --node-selector role=cp --auto-repair=false \
         --toleration key=cp,operator=exists,effect=noExecute,tolerationSeconds=30 --network-type Other \
         --disable-multi-network --allocate-node-cidrs --cluster-cidr 10.8.0.0/14 --cluster-cidr fd08::/48 \
         --machine-cidr 192.0.2.0/24 --ssh-key id.pub --additional-trust-bundle ca.pem --image-content-sources mirrors.yaml \
         --feature-set TechPreviewNoUpgrade --olm-catalog-placement Guest --olm-disable-default-sources \
         --disable-cluster-capabilities Ingress,Console --enable-cluster-capabilities baremetal --etcd-storage-size 20Gi \
         --node-drain-timeout 90s --node-upgrade-type replace --pausedUntil 2031-05-06T07:08:09Z",
    ),
    (
        "metal",
        "agent --agent-namespace racks --agentLabelSelector size=large,!gpu --api-server-address api.corp.test \
         --default-dual --arch arm64 --pausedUntil true --ovn-kubernetes-mtu 1300 --kas-dns-name kube.corp.test",
    ),
    (
        "virtual",
        "kubevirt --cores 6 --memory 10Gi --qos-class Guaranteed --network-multiqueue Disable --containerdisk disk.test/os:1 \
         --root-volume-cache-strategy PVC --root-volume-volume-mode Block --host-device-name vendor.test/gpu \
         --host-device-name vendor.test/nic,count:2 --attach-default-network=false --additional-network name:net/blue \
         --infra-kubeconfig-file infra.conf --infra-namespace machines --infra-storage-class-mapping fast/ssd,group=a \
         --infra-volumesnapshot-class-mapping snap/shot,group=a",
    ),
    (
        "amazon",
        "aws --infra-json aws-infra.json --iam-json aws-iam.json --region eu-west-1 --arch arm64 --auto-node \
         --external-dns-domain cp.test --endpoint-access PublicAndPrivate --additional-tags team=db,cost=7 \
         --root-volume-type io2 --root-volume-iops 4000 --sa-token-issuer-private-key-path signer.pem",
    ),
    (
        "workload",
        "azure --infra-json azure-workload.yaml --azure-creds azure-creds.json --availability-zones 2,3 \
         --external-dns-domain cp.test --oauth-publishing-strategy LoadBalancer --image-generation Gen1 \
         --encryption-key-id https://safe.vault.azure.net/keys/etcd/v7 --oidc-issuer-url https://issuer.test \
         --sa-token-issuer-private-key-path signer.pem --endpoint-access PublicAndPrivate --encryption-at-host Disabled",
    ),
    (
        "managed",
        "azure --infra-json azure-managed.json --azure-creds azure-creds.json --arch arm64 --root-disk-size 64 \
         --diagnostics-storage-account-type UserManaged --diagnostics-storage-account-uri https://logs.blob.core.windows.net",
    ),
    ("power", "powervs --infra-json powervs.json --resource-group prod --proc-type capped --processors 2 --memory 64"),
    ("balanced", "none --expose-through-load-balancer"),
];

pub fn write(folder: &Path) {
    let secret = |name: &str| {
        let metadata = json!({"name": format!("power-{name}"), "namespace": "clusters", "creationTimestamp": null});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"ibmcloud_api_key": "marker"}})
    };
    let powervs = json!({
        "id": "power-1", "accountID": "account", "baseDomain": "ibm.test", "cisCrn": "crn:v1:dns", "cisDomainID": "domain",
        "cloudInstanceID": "workspace", "dhcpSubnet": "lan", "dhcpSubnetID": "lan-1", "vpcName": "edge", "vpcSubnetName": "dmz",
        "secrets": {
            "KubeCloudControllerManager": secret("cloud"), "NodePoolManagement": secret("pools"),
            "IngressOperator": secret("ingress"), "StorageOperator": secret("storage"), "ImageRegistryOperator": secret("images"),
        },
    });
    let credentials = json!({"subscriptionId": UUID, "tenantId": UUID, "clientId": UUID, "clientSecret": "marker"});
    let ((aws_infra, aws_iam), (workload, managed)) = (aws(), azure());
    for (name, content) in [
        ("pull.json", PULL_SECRET.into()),
        ("id.pub", "ssh-ed25519 AAAA ops\n".into()),
        ("ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n".into()),
        ("signer.pem", "-----BEGIN PRIVATE KEY-----\nmarker\n-----END PRIVATE KEY-----\n".into()),
        ("mirrors.yaml", "- source: registry.test/release\n  mirrors: [mirror.test/release]\n".into()),
        ("infra.conf", "kind: Config\n".into()),
        ("aws-infra.json", aws_infra.to_string()),
        ("aws-iam.json", aws_iam.to_string()),
        ("azure-creds.json", credentials.to_string()),
        ("azure-workload.yaml", serde_saphyr::to_string(&workload).unwrap()),
        ("azure-managed.json", managed.to_string()),
        ("powervs.json", powervs.to_string()),
    ] {
        std::fs::write(folder.join(name), content).unwrap();
    }
}

fn each(names: &str, value: impl Fn(&str) -> Value) -> Value {
    names.split(' ').map(|name| (name, value(name))).collect()
}

fn aws() -> (Value, Value) {
    let role = |name: &str| json!(format!("arn:aws:iam::123456789012:role/{name}"));
    let zones =
        ["a", "b"].map(|zone| json!({"name": format!("eu-west-1{zone}"), "subnetID": format!("subnet-0{zone}")}));
    let infra = json!({
        "region": "eu-west-1", "infraID": "amazon-1", "Name": "amazon", "vpcID": "vpc-01", "machineCIDR": "10.0.0.0/16",
        "zones": zones, "baseDomain": "aws.test", "publicZoneID": "Z1", "privateZoneID": "Z2", "localZoneID": "Z3",
        "proxyAddr": "http://10.0.0.9:3128", "secureProxyAddr": "https://10.0.0.9:3129", "proxyCA": "authority\n",
        "proxyPrivateSSHKey": "bWFya2Vy", "publicOnly": true,
    });
    let roles = "controlPlaneOperatorARN imageRegistryARN ingressARN kubeCloudControllerARN networkARN \
        nodePoolManagementARN storageARN";
    let iam = json!({
        "infraID": "amazon-1", "profileName": "worker", "issuerURL": "https://issuer.test/amazon-1", "roles": each(roles, role),
        "karpenterRoleARN": role("karpenter"), "sharedIngressRoleARN": role("dns"), "sharedControlPlaneRoleARN": role("vpc"),
    });
    (infra, iam)
}

fn azure() -> (Value, Value) {
    let network = format!("/subscriptions/{UUID}/resourceGroups/net/providers/Microsoft.Network");
    let mut workload = json!({
        "infraID": "azure-1", "baseDomain": "azure.test", "region": "westeurope", "resourceGroupName": "prod",
        "vnetID": format!("{network}/virtualNetworks/lan"), "subnetID": format!("{network}/virtualNetworks/lan/subnets/nodes"),
        "securityGroupID": format!("{network}/networkSecurityGroups/nodes"),
    });
    let mut managed = workload.clone();
    let owners = "cloudProvider controlPlaneOperator disk file imageRegistry ingress network nodePoolManagement";
    workload["workloadIdentities"] = each(owners, |_| json!({"clientID": UUID}));
    workload["kmsClientID"] = json!(UUID);
    workload["natSubnetID"] = json!(format!("{network}/virtualNetworks/lan/subnets/nat"));
    let mut control_plane = each(owners, |owner| json!({"credentialsSecretName": owner}));
    control_plane["managedIdentitiesKeyVault"] = json!({"name": "safe", "tenantID": UUID});
    managed["controlPlaneMIs"] = json!({"controlPlane": control_plane});
    managed["dataPlaneIdentities"] = each("diskMSIClientID fileMSIClientID imageRegistryMSIClientID", |_| json!(UUID));
    managed["infraID"] = json!("azure-2");
    (workload, managed)
}
