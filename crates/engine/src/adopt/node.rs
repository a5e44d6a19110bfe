//! All that one host has to say.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde_json::Value;
use skeg_protocol::adopt::{InspectKubeadm, Installation, MANIFESTS};
use skeg_protocol::calls::Preflight;
use skeg_protocol::{Connection, Facts, HostSettings};
use skeg_providers::{Machine, Power};
use skeg_render::Member;
use skeg_spec::Component::{ApiServer, Containerd, Etcd, Kubelet};
use skeg_spec::{Arch, CONTROL_PLANE_POOL, Family, Host, Overrides, Role, Spec, Version};

use super::cluster::Reader;
use super::containerd::{self, Logins};
use super::control_plane::{ControlPlane, StaticPods, yaml};
use super::files::{self, Mounts};
use super::{Findings, flags, kubelet};
use crate::node_object::upstream_version;
use crate::survey::LARGEST_CLOCK_OFFSET;

pub struct Node {
    /// Its slot, and a worker's pool, are still to be chosen.
    pub member: Member,
    pub object: Value,
    pub arch: Option<Arch>,
    pub connection: Connection,
    pub pods: StaticPods,
    pub control_plane: Option<ControlPlane>,
    pub kubelet: Overrides,
    pub containerd: Overrides,
    pub containerd_version: Version,
    pub logins: Logins,
}

pub fn internal_addresses(node: &Value) -> Vec<IpAddr> {
    let all = node["status"]["addresses"].as_array().into_iter().flatten();
    all.filter(|it| it["type"] == "InternalIP").filter_map(|it| it["address"].as_str()?.parse().ok()).collect()
}

/// What the API alone can tell. Answers containerd's version.
fn check_object(object: &Value, cluster: Version) -> Result<Version> {
    let (info, node) =
        (&object["status"]["nodeInfo"], serde_json::from_value::<crate::node_object::Node>(object.clone())?);
    node.readiness().map_err(anyhow::Error::msg)?;
    ensure!(!node.metadata.annotations.contains_key("cluster.x-k8s.io/machine"), "Cluster API manages it");
    let kubelet = node.kubelet_version().context("its kubelet has no version")?;
    ensure!(
        kubelet.minor == cluster.minor,
        "its kubelet is at {kubelet} and the API at {cluster}; finish that upgrade first"
    );
    let runtime = info["containerRuntimeVersion"].as_str().unwrap_or_default();
    match runtime.strip_prefix("containerd://").and_then(upstream_version) {
        Some(version) => Ok(version),
        None => bail!("its containers run in {runtime}, and skeg can take over only containerd's"),
    }
}

/// For each family, the address that its Node has, or else the host's first.
fn node_addresses(object: &Value, facts: &Facts, spec: &Spec) -> Result<Vec<IpNet>> {
    let choose = |family| {
        let given = internal_addresses(object).into_iter().find(|address| Family::of(*address) == family);
        let suits = |own: &IpNet| given.map_or(Family::of(own.addr()) == family, |given| own.addr() == given);
        let found = facts.addresses.iter().map(|own| own.address).find(suits);
        found.with_context(|| format!("the host that answers does not have the Node's {family:?} address"))
    };
    spec.network.families().into_iter().map(choose).collect()
}

impl Reader<'_> {
    /// `spec` has the cluster's network and kube-proxy.
    pub(super) async fn node(
        &self,
        object: &Value,
        mut host: Host,
        spec: &Spec,
        cluster: Version,
        findings: &mut Findings,
    ) -> Result<Node> {
        let containerd_version = check_object(object, cluster)?;
        let machine = Machine::for_host(&host);
        let link = self.machines.link(&machine).await?;
        let (connection, seen) = (link.connection.clone(), self.machines.see(&machine, link, Power::On).await?);
        let facts = &seen.observation.facts;
        if let Some(identity) = &seen.observation.identity {
            bail!("it is a node of skeg's cluster `{}` already", identity.cluster);
        }
        ensure!(
            seen.clock_offset.abs() <= LARGEST_CLOCK_OFFSET,
            "its clock is {} s off this machine's",
            seen.clock_offset.abs() / 1000
        );
        let (addresses, pods) = (node_addresses(object, facts, spec)?, StaticPods::read(&connection, findings).await?);
        let (address, domain) = (addresses[0].addr(), &spec.network.dns_domain);
        let role = if pods.own.contains_key(&ApiServer) { Role::ControlPlane } else { Role::Worker };
        let installation = self.inspect(&connection, spec, role, findings).await?;

        let mut control_plane = None;
        if role == Role::ControlPlane {
            let advertised = pods.own[&ApiServer].advertised()?;
            ensure!(
                advertised == address,
                "its API server is at {advertised} and its Node at {address}; set the kubelet's `--node-ip`"
            );
            ensure!(
                !pods.own.contains_key(&Etcd) || seen.observation.etcd_pod_healthy,
                "its etcd member is not healthy"
            );
            control_plane = Some(ControlPlane::read(&connection, &pods, domain, findings).await?);
        } else {
            ensure!(pods.own.is_empty(), "it has a part of the control plane, and no API server");
        }

        let kubelet_flags = flags::parse(Kubelet, &installation.kubelet, findings);
        let containerd_flags = flags::parse(Containerd, &installation.containerd, findings);
        let kubelet_file = kubelet_flags.get("config").context("its kubelet has no `--config`")?;
        let containerd_file = containerd_flags.get("config").or(containerd_flags.get("c"));
        let containerd_file = containerd_file.map_or("/etc/containerd/config.toml", String::as_str);
        let found = files::read(&connection, [kubelet_file, containerd_file]).await?;
        let text = |path: &str| found.get(path).map_or("", |text| text.expose());

        let config = yaml(text(kubelet_file), kubelet_file)?;
        let (driver, of_file) = kubelet::kubelet(config, &kubelet_flags, facts, &spec.network, findings)?;
        let mut kubelet = flags::edits(Kubelet, &kubelet_flags, address, domain, findings);
        // A kubelet lets the gates of its flag win over those of its file.
        kubelet.feature_gates = of_file.feature_gates.into_iter().chain(kubelet.feature_gates).collect();
        kubelet.config = of_file.config;
        let elsewhere = kubelet.config.get("staticPodPath").is_none_or(|folder| folder != MANIFESTS);
        ensure!(role == Role::Worker || !elsewhere, "its kubelet's `staticPodPath` is not {MANIFESTS}");
        Mounts::of_host().carry(&connection, &mut kubelet, findings).await?;
        if let Some(folder) = kubelet.flags.get("config-dir") {
            kubelet.files.extend(files::read_folder(&connection, folder).await?.into_iter().map(files::extra_file));
        }

        let settings = containerd::read(text(containerd_file), &installation.containerd_defaults, facts, findings)?;
        let agrees = settings.has_systemd_cgroups.is_none_or(|systemd| systemd == (driver == "systemd"));
        ensure!(agrees, "its kubelet's cgroup driver is {driver}, and containerd's is not");
        let registries = files::read_folder(&connection, containerd::REGISTRIES).await?;
        let containerd = Overrides {
            config: settings.config,
            files: registries.into_iter().map(files::extra_file).collect(),
            ..flags::edits(Containerd, &containerd_flags, address, domain, findings)
        };

        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        host.name = Some(name.clone());
        if addresses.len() > 1 || host.address != address.to_string() {
            host.node_addresses = addresses.iter().map(IpNet::addr).collect();
        }
        Ok(Node {
            member: Member { name, role, pool: CONTROL_PLANE_POOL.into(), slot: 0, addresses, host: Some(host) },
            object: object.clone(),
            arch: facts.arch,
            connection,
            pods,
            control_plane,
            kubelet,
            containerd,
            containerd_version,
            logins: settings.logins,
        })
    }

    async fn inspect(
        &self,
        connection: &Connection,
        spec: &Spec,
        role: Role,
        findings: &mut Findings,
    ) -> Result<Installation> {
        let (pods, services) = (spec.network.pod_ranges(), spec.network.service_ranges());
        let preflight = Preflight {
            settings: HostSettings { role, pods, services },
            brings_nft: self.brings_nft,
            runs_etcd: false,
        };
        let tools = match spec.components.kube_proxy.config.get("mode").and_then(Value::as_str) {
            Some("ipvs") => vec!["iptables".into(), "ipset".into()],
            Some(_) => vec!["iptables".into()],
            None => Vec::new(),
        };
        let installation = connection.call(InspectKubeadm { preflight, tools }).await?;
        findings.problems.extend(installation.problems.iter().map(|it| format!("{}; {}", it.what, it.remedy)));
        Ok(installation)
    }
}
