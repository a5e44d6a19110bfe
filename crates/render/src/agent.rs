//! skeg's own service.

use std::net::SocketAddr;

use anyhow::Result;
use skeg_protocol::agent::{Config, FORMAT, PodNetwork, Tunnel, VirtualIp};
use skeg_protocol::certificates::{AGENT_STEM, AGENT_USER};
use skeg_protocol::{Probe, Service, paths, ports, sha256};
use skeg_spec::{Encapsulation, Role};

use crate::builder::{Builder, Subject};
use crate::{Cluster, Member};

pub(crate) fn agent(mut service: Builder) -> Result<Service> {
    let (cluster, member) = (service.cluster, service.target.member);
    let group = if member.role == Role::ControlPlane { "skeg:control-plane-agents" } else { "skeg:agents" };
    let user = format!("{AGENT_USER}{}", member.name);
    let peers = cluster.control_planes().filter(|other| other.name != member.name).map(Member::address);
    let virtual_ip = cluster.virtual_ip.filter(|_| member.role == Role::ControlPlane);
    let config = Config {
        format: FORMAT,
        program: service.target.skeg.path("skeg"),
        cluster_id: cluster.id.into(),
        node: member.name.clone(),
        role: member.role,
        addresses: member.bare_addresses(),
        api_servers: cluster
            .control_planes()
            .map(|other| SocketAddr::new(other.address(), ports::API_SERVER))
            .collect(),
        kubeconfig: service.kubeconfig("skeg-agent", AGENT_STEM, Subject::user(&user, Some(group))),
        virtual_ip: virtual_ip.map(|address| VirtualIp { address, peers: peers.collect() }),
        network: PodNetwork {
            plugin: cluster.spec.network.plugin,
            node_ranges: member.pod_ranges(cluster.spec)?,
            cluster_ranges: cluster.spec.network.pod_ranges(),
            service_ranges: cluster.spec.network.service_ranges(),
            tunnel: tunnel(cluster, member),
            mtu: cluster.spec.network.mtu,
        },
        backups_every: cluster.spec.backups.as_ref().filter(|_| member.role == Role::ControlPlane).map(|it| it.every),
        hosted: crate::hosted::remote(cluster),
    };
    let config = serde_json::to_string_pretty(&config)?;
    let health = Probe::FileHolds { path: paths::AGENT_READY.into(), text: sha256(&config) };
    service.public_file(paths::AGENT_CONFIG, config);
    for program in service.programs.clone() {
        service.link(paths::BIN, program, &program.name.to_string());
    }
    service.finish(&["skeg", "agent"], health)
}

fn tunnel(cluster: &Cluster, member: &Member) -> Tunnel {
    let shares_link = |other: &Member| {
        member.addresses.iter().zip(&other.addresses).all(|(own, theirs)| own.contains(&theirs.addr()))
    };
    match cluster.spec.network.encapsulation {
        Encapsulation::Always => Tunnel::Always,
        Encapsulation::Auto if cluster.spec.provider.maker().is_some_and(|it| !it.traits().is_switched) => {
            Tunnel::Always
        }
        Encapsulation::Auto if cluster.members.iter().filter(|it| it.has_addresses()).all(shares_link) => Tunnel::None,
        Encapsulation::Auto => Tunnel::AcrossRouters,
    }
}
