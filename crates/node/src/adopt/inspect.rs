//! Reading a node of kubeadm's, without changing it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use skeg_pki::{Authority, Issuer, Profile, Secret, Usage};
use skeg_protocol::adopt::{InspectKubeadm, Installation, MANIFESTS, ReadFiles};
use skeg_protocol::calls::Problem;
use skeg_protocol::{paths, ports};
use skeg_spec::{Component, Role};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::clients::{Peer, client};
use crate::manager::Manager;
use crate::{command, disk, preflight, probe};

/// As much as a cluster file may refer to.
const LARGEST_FILE: u64 = 1 << 20;
/// A registry's files are two folders down.
const DEEPEST: u32 = 2;

pub async fn inspect(call: InspectKubeadm, manager: Manager) -> Result<Installation> {
    let running = async |component| {
        let process = manager.process(component).await?;
        process.with_context(|| format!("no systemd unit named {component} is running"))
    };
    let (kubelet, containerd) = (running(Component::Kubelet).await?, running(Component::Containerd).await?);
    let [kubelet_arguments, containerd_arguments] = [kubelet, containerd]
        .map(|process| process.read("cmdline").split_terminator('\0').skip(1).map(String::from).collect());
    let role = call.preflight.settings.role;
    let mut problems = preflight::of_running_node(call.preflight, manager).await?;
    let port = if role == Role::ControlPlane { ports::API_SERVER } else { ports::API };
    if TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_err() {
        let remedy = format!("skeg needs it; move what `ss -lnp --tcp sport {port}` shows to another port");
        problems.push(Problem { what: format!("tcp port {port} is in use"), remedy });
    }
    for tool in call.tools.iter().filter(|tool| !command::is_installed(tool)) {
        let remedy = "install it: kube-proxy will run on the host, and needs it in this mode".into();
        problems.push(Problem { what: format!("{tool} is not installed"), remedy });
    }
    // The program on disk may be newer than the one that runs.
    let program = format!("/proc/{}/exe", containerd.id);
    let containerd_defaults = command::run(&program, ["--log-level=fatal", "config", "default"]).await?;
    Ok(Installation { kubelet: kubelet_arguments, containerd: containerd_arguments, containerd_defaults, problems })
}

pub fn read_files(ReadFiles { files, folders }: ReadFiles) -> BTreeMap<String, Secret> {
    let mut found = BTreeMap::new();
    let files = files.into_iter().map(|file| (file, 0));
    let mut unvisited: Vec<_> = files.chain(folders.into_iter().map(|folder| (folder, DEEPEST))).collect();
    while let Some((path, depth)) = unvisited.pop() {
        match std::fs::metadata(&path) {
            Ok(entry) if entry.is_dir() && depth > 0 => {
                unvisited.extend(disk::names(&path).iter().map(|name| (format!("{path}/{name}"), depth - 1)));
            }
            Ok(entry) if entry.is_file() && entry.len() <= LARGEST_FILE => {
                found.extend(std::fs::read_to_string(&path).ok().map(|text| (path, text.into())));
            }
            _ => {}
        }
    }
    found
}

/// A refusal comes from the host itself, so it shows that the way is open.
pub async fn check_ports(addresses: Vec<SocketAddr>) -> Result<()> {
    let check = async |address| match timeout(probe::PATIENT, TcpStream::connect(address)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Ok(()),
        _ => bail!("{address} cannot be reached from here; open that port between the nodes"),
    };
    try_join_all(addresses.into_iter().map(check)).await.map(drop)
}

/// Whether etcd runs here as kubeadm's static pod, and has a quorum.
pub async fn has_healthy_etcd_pod() -> bool {
    let ask = async {
        let url = format!("https://127.0.0.1:{}/health?exclude=NOSPACE", ports::ETCD_CLIENT);
        anyhow::Ok(client(Peer::Etcd)?.get(url).timeout(probe::PATIENT).send().await?.error_for_status()?)
    };
    disk::exists(Path::new(MANIFESTS).join("etcd.yaml")) && ask.await.is_ok()
}

/// A certificate and its key for kubeadm's API server. They are never written down, and `admin.conf` may have expired.
pub fn administrator() -> Result<String> {
    static ISSUED: OnceLock<String> = OnceLock::new();

    if let Some(issued) = ISSUED.get() {
        return Ok(issued.clone());
    }
    let key = disk::read(format!("{}/ca.key", paths::PKI))?.context("this control plane has no key of the CA")?;
    let (common_name, group, lifetime) = ("skeg".into(), Some("system:masters".into()), Duration::from_secs(24 * 3600));
    let profile =
        Profile { issuer: Issuer::Cluster, common_name, group, names: Vec::new(), usage: Usage::Client, lifetime };
    let pair = Authority::among(&disk::peek(paths::CA), key.into())?.issue(&profile)?;
    Ok(ISSUED.get_or_init(|| format!("{}\n{}", pair.certificate, pair.key.expose())).clone())
}
