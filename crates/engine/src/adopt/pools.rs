//! The nodes' settings, as the pools and components of a cluster file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use skeg_pki::Secret;
use skeg_protocol::adopt::MANIFESTS;
use skeg_spec::Component::{self, ApiServer, Containerd, ControllerManager, Etcd, Kubelet, Scheduler};
use skeg_spec::{CONTROL_PLANE_POOL, ExternalEtcd, Overrides, Registry, Role, Spec, WorkerPool, nth_address};

use super::Findings;
use super::agree::agree;
use super::node::Node;

/// What may be a secret, and so is kept beside the cluster file.
struct Folder<'a> {
    path: &'a Path,
    files: BTreeMap<PathBuf, Secret>,
}

impl Folder<'_> {
    fn put(&mut self, name: &str, content: impl Into<Secret>) -> PathBuf {
        let path = self.path.join(name.trim_start_matches('/'));
        self.files.insert(path.clone(), content.into());
        path
    }

    fn take_files(&mut self, scope: &str, overrides: &mut Overrides) {
        for file in &mut overrides.files {
            file.from = file.content.take().map(|content| self.put(&format!("{scope}{}", file.path), content));
        }
    }
}

/// Also gives each worker its pool. Answers the files that `spec` has come to refer to.
pub fn fill_in(
    spec: &mut Spec,
    nodes: &mut [Node],
    folder: &Path,
    findings: &mut Findings,
) -> Result<BTreeMap<PathBuf, Secret>> {
    let mut folder = Folder { path: folder, files: BTreeMap::new() };
    if nodes.iter().any(|node| node.pods.has_others) {
        findings.note(format!("the other static pods in {MANIFESTS} go on; skeg puts them on no new node"));
    } else {
        for node in &mut *nodes {
            node.kubelet.config.retain(|field, folder| field != "staticPodPath" || folder != MANIFESTS);
        }
    }
    pools(spec, nodes, &mut folder, findings)?;

    let mut agreed = |component: Component| {
        let own = nodes.iter().filter_map(|node| match component {
            Containerd => Some((&*node.member.name, &node.containerd)),
            _ => Some((&*node.member.name, node.control_plane.as_ref()?.overrides.get(&component)?)),
        });
        let mut overrides = agree(component, &own.collect::<Vec<_>>(), findings)?;
        folder.take_files("", &mut overrides);
        anyhow::Ok(overrides)
    };
    let all = &mut spec.components;
    (all.etcd, all.api_server, all.containerd) = (agreed(Etcd)?, agreed(ApiServer)?, agreed(Containerd)?);
    (all.controller_manager, all.scheduler) = (agreed(ControllerManager)?, agreed(Scheduler)?);

    let logins: BTreeMap<_, _> = nodes.iter().flat_map(|node| node.logins.clone()).collect();
    for (host, (user, password)) in logins {
        let password_file = Some(folder.put(&format!("passwords/{}", host.replace('/', "_")), password));
        spec.registries.push(Registry { host, username: Some(user), password_file, ..Registry::default() });
    }
    let external = nodes.iter().find_map(|node| node.control_plane.as_ref()?.external_etcd.clone());
    spec.control_plane.external_etcd = external.map(|(endpoints, [ca, certificate, key])| ExternalEtcd {
        endpoints,
        ca_file: folder.put("etcd/ca.crt", ca),
        cert_file: folder.put("etcd/client.crt", certificate),
        key_file: folder.put("etcd/client.key", key),
    });
    spec.control_plane.certificate_names = further_names(spec, nodes);
    Ok(folder.files)
}

/// Workers whose kubelets are alike make a pool.
fn pools(spec: &mut Spec, nodes: &mut [Node], folder: &mut Folder, findings: &mut Findings) -> Result<()> {
    let (control_planes, workers): (Vec<_>, Vec<_>) =
        nodes.iter_mut().partition(|node| node.member.role == Role::ControlPlane);
    for node in workers {
        let known = spec.workers.iter().position(|pool| pool.kubelet == node.kubelet);
        let place = known.unwrap_or(spec.workers.len());
        if known.is_none() {
            let name = if place == 0 { "general".into() } else { format!("general-{}", place + 1) };
            spec.workers.push(WorkerPool { name, kubelet: node.kubelet.clone(), ..WorkerPool::default() });
        }
        node.member.pool = spec.workers[place].name.clone();
        spec.workers[place].hosts.extend(node.member.host.clone());
    }
    let kubelets: Vec<_> = control_planes.iter().map(|node| (&*node.member.name, &node.kubelet)).collect();
    spec.control_plane.kubelet = agree(Kubelet, &kubelets, findings)?;
    spec.control_plane.hosts = control_planes.iter().filter_map(|node| node.member.host.clone()).collect();
    // skeg would give a control plane that is not schedulable both of these.
    let is_closed = control_planes.iter().all(|node| {
        let mut taints = node.object["spec"]["taints"].as_array().into_iter().flatten();
        taints.any(|taint| taint["key"] == "node-role.kubernetes.io/control-plane" && taint["effect"] == "NoSchedule")
            && node.object["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"].is_string()
    });
    spec.control_plane.schedulable = Some(!is_closed);

    let workers = spec.workers.iter_mut().map(|pool| &mut pool.kubelet);
    spec.components.kubelet = take_common(workers.chain([&mut spec.control_plane.kubelet]).collect());
    folder.take_files("", &mut spec.components.kubelet);
    folder.take_files(CONTROL_PLANE_POOL, &mut spec.control_plane.kubelet);
    spec.workers.iter_mut().for_each(|pool| folder.take_files(&pool.name, &mut pool.kubelet));
    Ok(())
}

/// Moves out what all have alike.
fn take_common(mut all: Vec<&mut Overrides>) -> Overrides {
    let mut common = all[0].clone();
    for own in &all {
        common.flags.retain(|name, value| own.flags.get(name) == Some(value));
        common.feature_gates.retain(|name, on| own.feature_gates.get(name) == Some(on));
        common.config.retain(|field, value| own.config.get(field) == Some(value));
        common.files.retain(|file| own.files.contains(file));
    }
    for own in &mut all {
        own.flags.retain(|name, _| !common.flags.contains_key(name));
        own.feature_gates.retain(|name, _| !common.feature_gates.contains_key(name));
        own.config.retain(|field, _| !common.config.contains_key(field));
        own.files.retain(|file| !common.files.contains(file));
    }
    common
}

/// The names in the API's certificates that skeg would not put there by itself.
fn further_names(spec: &Spec, nodes: &[Node]) -> Vec<String> {
    let service = format!("kubernetes.default.svc.{}", spec.network.dns_domain);
    let own = nodes.iter().filter(|node| node.member.role == Role::ControlPlane);
    let own = own.flat_map(|node| [node.member.name.clone(), node.member.address().to_string()]);
    let implied: BTreeSet<_> =
        (["kubernetes", "kubernetes.default", "kubernetes.default.svc", &service].map(String::from).into_iter())
            .chain(spec.network.service_ranges().into_iter().map(|range| nth_address(range, 1).to_string()))
            .chain(spec.control_plane.endpoint_parts().map(|(host, _)| host))
            .chain(own)
            .collect();
    let given: BTreeSet<_> =
        nodes.iter().flat_map(|node| &node.control_plane).flat_map(|it| it.names.clone()).collect();
    given.difference(&implied).cloned().collect()
}
