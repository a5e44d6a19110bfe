//! The flags that `create cluster` has on every platform.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use ipnet::IpNet;
use serde_json::Value;
use skeg_spec::Span;

use crate::management::Access;
use crate::values::{self, Pair};

pub const ARCHITECTURES: [&str; 4] = ["amd64", "arm64", "ppc64le", "s390x"];
const AVAILABILITY: [&str; 2] = ["SingleReplica", "HighlyAvailable"];
const CAPABILITIES: [&str; 7] =
    ["ImageRegistry", "openshift-samples", "Insights", "baremetal", "Console", "NodeTuning", "Ingress"];
const NETWORK_TYPES: [&str; 4] = ["OVNKubernetes", "OpenShiftSDN", "Calico", "Other"];

#[derive(Args)]
#[command(next_help_heading = "Options of every platform")]
pub struct Flags {
    /// The name of the cluster
    #[arg(long, value_parser = values::dns_label)]
    pub name: String,
    #[command(flatten)]
    pub access: Access,
    /// The registry credentials with which the release is pulled; required
    #[arg(long, default_value_t, value_name = "FILE")]
    pub pull_secret: String,
    /// The OpenShift release
    #[arg(long, default_value_t, value_name = "IMAGE")]
    pub release_image: String,
    /// Without an image, take the newest release of this stream that the operator supports
    #[arg(long, default_value_t, value_parser = values::dns_name, value_name = "STREAM")]
    pub release_stream: String,
    /// Print the objects instead of applying them
    #[arg(long)]
    render: bool,
    /// Write the objects to a file instead of applying them
    #[arg(long, value_name = "FILE")]
    pub render_into: Option<PathBuf>,
    /// Render the Secrets too
    #[arg(long)]
    pub render_sensitive: bool,
    /// Wait until the release has rolled out
    #[arg(long)]
    pub wait: bool,
    /// Fail unless the operator is built from the commit of HyperShift that this command follows
    #[arg(long)]
    pub version_check: bool,
    /// [default: the name with a random ending]
    #[arg(long, default_value_t, value_name = "ID")]
    pub infra_id: String,
    /// The domain below which the cluster's own lies
    #[arg(long, default_value_t, value_name = "DOMAIN")]
    pub base_domain: String,
    /// What comes before the base domain, or `none` [default: the name]
    #[arg(long, default_value_t, value_name = "PREFIX")]
    pub base_domain_prefix: String,
    /// Publish the control plane through routes in this domain
    #[arg(long, default_value_t, value_name = "DOMAIN")]
    pub external_dns_domain: String,
    /// A further name of the API server
    #[arg(long, default_value_t, value_parser = values::dns_name, value_name = "NAME")]
    pub kas_dns_name: String,
    /// An annotation of the HostedCluster; repeatable
    #[arg(long, value_parser = values::pair, value_name = "KEY=VALUE")]
    pub annotations: Vec<Pair>,
    /// A label of the HostedCluster; repeatable
    #[arg(long, value_parser = values::pair, value_name = "KEY=VALUE")]
    pub labels: Vec<Pair>,
    /// Labels of the control plane's pods
    #[arg(long, value_parser = values::pair, value_delimiter = ',', value_name = "KEY=VALUE,...")]
    pub pods_labels: Vec<Pair>,
    /// The nodes on which the control plane may run
    #[arg(long, value_parser = values::pair, value_delimiter = ',', value_name = "KEY=VALUE,...")]
    pub node_selector: Vec<Pair>,
    /// Of the control plane's pods, such as key=infra,operator=Exists,effect=NoSchedule; repeatable
    #[arg(long, value_parser = values::toleration)]
    pub toleration: Vec<Value>,
    /// Of the control plane
    #[arg(long, default_value = "SingleReplica", value_parser = AVAILABILITY, value_name = "POLICY")]
    pub control_plane_availability_policy: String,
    /// Of the services that run on workers
    #[arg(long, value_parser = AVAILABILITY, value_name = "POLICY")]
    pub infra_availability_policy: Option<String>,
    /// Run this control plane operator instead of the release's
    #[arg(long, default_value_t, value_name = "IMAGE")]
    pub control_plane_operator_image: String,
    /// The storage class of etcd's volumes
    #[arg(long, default_value_t, value_name = "CLASS")]
    pub etcd_storage_class: String,
    /// The size of etcd's volumes
    #[arg(long, default_value = "8Gi", value_parser = values::quantity, value_name = "SIZE")]
    pub etcd_storage_size: String,
    /// The public key that may log in to nodes
    #[arg(long, default_value_t, value_name = "FILE")]
    pub ssh_key: String,
    /// Make a key pair for nodes, and keep it in a Secret
    #[arg(long)]
    pub generate_ssh: bool,
    /// Further authorities that the cluster trusts
    #[arg(long, default_value_t, value_name = "FILE")]
    pub additional_trust_bundle: String,
    /// A YAML list of {source, mirrors}
    #[arg(long, default_value_t, value_name = "FILE")]
    pub image_content_sources: String,
    /// Run nodes in FIPS mode
    #[arg(long)]
    pub fips: bool,
    /// Turn on features that forbid upgrades
    #[arg(long, value_parser = ["TechPreviewNoUpgrade", "DevPreviewNoUpgrade"], value_name = "SET")]
    pub feature_set: Option<String>,
    /// Optional parts of OpenShift to add
    #[arg(long, value_parser = CAPABILITIES, value_delimiter = ',', value_name = "NAME,...")]
    pub enable_cluster_capabilities: Vec<String>,
    /// Optional parts of OpenShift to leave out
    #[arg(long, value_parser = CAPABILITIES, value_delimiter = ',', value_name = "NAME,...")]
    pub disable_cluster_capabilities: Vec<String>,
    /// Where operator catalogues run
    #[arg(long, default_value = "management", value_parser = ["management", "guest"], ignore_case = true)]
    pub olm_catalog_placement: String,
    /// Leave out the default operator catalogues
    #[arg(long)]
    pub olm_disable_default_sources: bool,
    /// Keep the operator from acting: `true`, or until an RFC 3339 time
    #[arg(long = "pausedUntil", default_value_t, value_parser = values::pause, value_name = "WHEN")]
    pub paused_until: String,
    /// The network plug-in
    #[arg(long, default_value = "OVNKubernetes", value_parser = NETWORK_TYPES, value_name = "TYPE")]
    pub network_type: String,
    /// A range of pod addresses; repeatable
    #[arg(long, default_value = "10.132.0.0/14", value_name = "CIDR")]
    pub cluster_cidr: Vec<IpNet>,
    /// A range of Service addresses; repeatable
    #[arg(long, default_value = "172.31.0.0/16", value_name = "CIDR")]
    pub service_cidr: Vec<IpNet>,
    /// A range of node addresses; repeatable
    #[arg(long, value_name = "CIDR")]
    pub machine_cidr: Vec<IpNet>,
    /// Leave out Multus; needs --network-type Other
    #[arg(long)]
    pub disable_multi_network: bool,
    /// Give each Node a pod range; needs --network-type Other
    #[arg(long)]
    pub allocate_node_cidrs: bool,
    /// The MTU of OVN's tunnels, from 576 to 9216; 0 lets it find out
    #[arg(long, default_value_t, value_name = "BYTES")]
    pub ovn_kubernetes_mtu: u32,
    /// Nodes in each NodePool; a negative number makes no NodePool
    #[arg(long, default_value_t, allow_negative_numbers = true, value_name = "N")]
    pub node_pool_replicas: i32,
    /// The processors of nodes
    #[arg(long, default_value = "amd64", value_parser = ARCHITECTURES, ignore_case = true)]
    pub arch: String,
    /// [default: InPlace on none and agent, else Replace]
    #[arg(long, value_parser = ["Replace", "InPlace"], ignore_case = true, value_name = "TYPE")]
    pub node_upgrade_type: Option<String>,
    /// How long a node may take to drain; 0 for no limit
    #[arg(long, default_value = "0", value_parser = values::duration, value_name = "TIME")]
    pub node_drain_timeout: Span,
    /// How long a node's volumes may take to detach; 0 for no limit
    #[arg(long, default_value = "0", value_parser = values::duration, value_name = "TIME")]
    pub node_volume_detach_timeout: Span,
    /// Replace unhealthy nodes
    #[arg(long)]
    pub auto_repair: bool,
}

impl Flags {
    pub fn renders(&self) -> bool {
        self.render || self.render_into.is_some()
    }

    pub fn is_arm(&self) -> bool {
        self.arch.eq_ignore_ascii_case("arm64")
    }

    /// The rules that span several flags.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.wait || self.node_pool_replicas > 0, "--wait needs --node-pool-replicas of 1 or more");
        ensure!(!self.generate_ssh || self.ssh_key.is_empty(), "--ssh-key and --generate-ssh exclude each other");
        let mtu = self.ovn_kubernetes_mtu;
        ensure!(mtu == 0 || (576..=9216).contains(&mtu), "--ovn-kubernetes-mtu must be from 576 to 9216, not {mtu}");
        for (flag, is_given, needed) in [
            ("--disable-multi-network", self.disable_multi_network, "Other"),
            ("--allocate-node-cidrs", self.allocate_node_cidrs, "Other"),
            ("--ovn-kubernetes-mtu", mtu != 0, "OVNKubernetes"),
        ] {
            ensure!(!is_given || self.network_type == needed, "{flag} needs --network-type {needed}");
        }
        let is_off = |name: &str| self.disable_cluster_capabilities.iter().any(|other| other == name);
        ensure!(!is_off("Ingress") || is_off("Console"), "the Ingress capability can be disabled only with Console");
        let both = self.enable_cluster_capabilities.iter().find(|name| is_off(name));
        both.map_or(Ok(()), |name| anyhow::bail!("the capability {name} is both enabled and disabled"))
    }
}
