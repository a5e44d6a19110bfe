//! Reads the API and every node, and makes one cluster of them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use ipnet::IpNet;
use serde_json::{Value, json};
use skeg_kube::Api;
use skeg_pki::{Keys, Secret};
use skeg_protocol::ProgramName;
use skeg_protocol::calls::Server;
use skeg_providers::Machine;
use skeg_render::Member;
use skeg_spec::Component::{ApiServer, ControllerManager};
use skeg_spec::{Arch, Host, OLDEST_MINOR, Plugin, Spec, Version};

use super::control_plane::{StaticPods, yaml};
use super::node::{Node, internal_addresses};
use super::{Adoption, Findings, KUBE_PROXY, Predecessors, checks, dns, kubelet, pools};
use crate::machines::{Machines, observe};
use crate::node_object::{NODES, upstream_version};

const SETTINGS: &str = "/api/v1/namespaces/kube-system/configmaps";

pub struct Reader<'a> {
    pub machines: &'a Machines,
    /// A control plane.
    pub first: &'a Host,
    /// How to reach the node with this name and address.
    pub reach: &'a (dyn Fn(&str, IpAddr) -> Host + Sync),
    /// For a cluster that has none.
    pub pods: Vec<IpNet>,
    /// Where the files that the spec refers to are to be.
    pub folder: PathBuf,
    pub brings_nft: bool,
}

pub struct Found {
    pub name: String,
    pub version: Version,
    /// With no provider.
    pub spec: Spec,
    pub keys: Keys,
    pub members: Vec<Member>,
    pub arches: BTreeSet<Arch>,
    pub files: BTreeMap<PathBuf, Secret>,
    pub adoption: Adoption,
    pub predecessors: Predecessors,
    pub notes: BTreeSet<String>,
}

impl Findings {
    fn verdict(&self) -> Result<()> {
        ensure!(self.problems.is_empty(), "it cannot be adopted as it is\n  {}", self.problems.join("\n  "));
        Ok(())
    }
}

async fn document(api: &Api, name: &str, key: &str) -> Result<Value> {
    let settings = api.get::<Value>(&format!("{SETTINGS}/{name}")).await?.unwrap_or_default();
    let text = settings["data"][key].as_str().with_context(|| format!("the ConfigMap `{name}` has no `{key}`"))?;
    yaml(text, &format!("`{key}` in the ConfigMap `{name}`"))
}

impl Reader<'_> {
    pub async fn read(&self) -> Result<Found> {
        let connection = self.machines.connect(&Machine::for_host(self.first)).await?;
        let first = observe(&connection).await?;
        if let Some(identity) = &first.identity {
            bail!("{} is a node of skeg's cluster `{}` already", self.first.address, identity.cluster);
        }
        // Its problems are found again with those of the other nodes.
        let pods = StaticPods::read(&connection, &mut Findings::default()).await?;
        let api_server = pods.own.get(&ApiServer);
        let address =
            api_server.with_context(|| format!("{} is not a control plane of kubeadm's", self.first.address))?;
        let address = address.advertised()?;
        let api = skeg_kube::relay(move |call| {
            let connection = connection.clone();
            async move { connection.download(call(Server::Kubeadm(address))).await }
        });
        let asked = tokio::try_join!(api.get::<Value>("/version"), api.list::<Value>(NODES, None));
        let (version, objects) =
            asked.with_context(|| format!("cannot ask the API server at port 6443 of {address}"))?;
        let version =
            version.and_then(|it| upstream_version(it["gitVersion"].as_str()?)).context("the API has no version")?;
        ensure!(
            version.minor >= OLDEST_MINOR,
            "it runs Kubernetes {version}; upgrade it to 1.{OLDEST_MINOR} with kubeadm first"
        );

        let mut findings = Findings::default();
        let (name, mut spec) = self.cluster_wide(&api, &pods, &mut findings).await?;
        spec.version = Some(version.into());
        spec.components.coredns = dns::read(&api, &spec.network, objects.len(), &mut findings).await?;
        checks::network_policies(&api, &mut findings).await?;

        let is_first = |own: &IpAddr| first.facts.addresses.iter().any(|has| has.address.addr() == *own);
        let read = async |object: &Value| {
            let (name, mut own) = (object["metadata"]["name"].as_str().unwrap_or_default(), Findings::default());
            let node = async {
                let address = *internal_addresses(object).first().context("its Node has no internal address")?;
                let host = if is_first(&address) { self.first.clone() } else { (self.reach)(name, address) };
                self.node(object, host, &spec, version, &mut own).await
            };
            let node = node.await.map_err(|error| own.problem(format!("{error:#}"))).ok();
            own.problems.iter_mut().for_each(|problem| *problem = format!("{name}: {problem}"));
            (node, own)
        };
        let mut nodes = Vec::new();
        for (node, own) in join_all(objects.iter().map(read)).await {
            nodes.extend(node);
            findings.problems.extend(own.problems);
            findings.notes.extend(own.notes);
        }
        findings.verdict()?;
        self.assemble(name, version, spec, nodes, findings).await
    }

    /// The cluster's name, and what does not depend on a node. The flags of running pods count for more than kubeadm's record.
    async fn cluster_wide(&self, api: &Api, pods: &StaticPods, findings: &mut Findings) -> Result<(String, Spec)> {
        let recorded = document(api, "kubeadm-config", "ClusterConfiguration").await?;
        let fields = ["apiVersion", "kind", "controlPlaneEndpoint", "networking", "certificateValidityPeriod"];
        let mut configuration: Value = fields.into_iter().map(|field| (field, recorded[field].clone())).collect();
        let live = [
            (ApiServer, "service-cluster-ip-range", "serviceSubnet"),
            (ControllerManager, "cluster-cidr", "podSubnet"),
        ];
        for (component, flag, field) in live {
            if let Some(ranges) = pods.own.get(&component).and_then(|pod| pod.flags.get(flag)) {
                configuration["networking"][field] = ranges.as_str().into();
            }
        }
        let ranges = &mut configuration["networking"]["podSubnet"];
        if ranges.as_str().is_none_or(str::is_empty) {
            ensure!(!self.pods.is_empty(), "kubeadm was given no pod range; pass the network plug-in's with --pods");
            *ranges = self.pods.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").into();
        }
        let mut spec = kubelet::import("kubeadm's ClusterConfiguration", &configuration, findings)?;
        // They are written out, since they may never follow a default.
        (spec.network.pods, spec.network.services) = (spec.network.pod_ranges(), spec.network.service_ranges());
        spec.network.plugin = Plugin::External;
        if api.get::<Value>(KUBE_PROXY).await?.is_some() {
            let config = document(api, "kube-proxy", "config.conf").await?;
            spec.components.kube_proxy = kubelet::kube_proxy(config, &spec.network, findings)?;
        } else {
            spec.network.kube_proxy = Some(false);
        }
        Ok((recorded["clusterName"].as_str().unwrap_or("kubernetes").into(), spec))
    }

    async fn assemble(
        &self,
        name: String,
        version: Version,
        mut spec: Spec,
        mut nodes: Vec<Node>,
        mut findings: Findings,
    ) -> Result<Found> {
        let first = nodes.iter().find_map(|node| node.control_plane.as_ref()).context("no Node is a control plane")?;
        let (keys, identity) = (first.keys.clone(), first.identity());
        checks::control_planes_agree(&nodes, &mut findings);
        let etcd = checks::etcd(&nodes, &mut findings).await?;
        checks::assign_slots(&mut nodes, &spec.network, &mut findings);
        let files = pools::fill_in(&mut spec, &mut nodes, &self.folder, &mut findings)?;
        findings.verdict()?;

        let members: Vec<_> = nodes.iter().map(|node| node.member.clone()).collect();
        // How hosts are reached is the user's to change.
        let mut settings = spec.clone();
        settings.control_plane.hosts.clear();
        settings.workers.iter_mut().for_each(|pool| pool.hosts.clear());
        let places: Vec<_> = members.iter().map(|member| Member { host: None, ..member.clone() }).collect();
        let containerd = nodes.iter().map(|node| node.containerd_version).max();
        let predecessors = [(ProgramName::Etcd, etcd), (ProgramName::Containerd, containerd)];
        let predecessors: Predecessors = predecessors.into_iter().filter_map(|(name, it)| Some((name, it?))).collect();
        let adoption = Adoption {
            nodes: members.iter().map(|member| member.name.clone()).collect(),
            digest: skeg_protocol::sha256(json!([settings, places, files, identity, predecessors]).to_string()),
            folder: self.folder.clone(),
        };
        let arches = nodes.iter().filter_map(|node| node.arch).collect();
        Ok(Found { name, version, spec, keys, members, arches, files, adoption, predecessors, notes: findings.notes })
    }
}
