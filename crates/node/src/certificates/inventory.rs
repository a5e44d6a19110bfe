//! The certificates in the node's files and on its ports, and the tokens of its pods.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Result, ensure};
use futures::future::join_all;
use skeg_pki::{Certificate, PodToken, certificates_in};
use skeg_protocol::certificates::Held;
use skeg_protocol::{Service, paths, ports};

use super::{installed, read};
use crate::{blocking, disk, record};

/// Far more than any token.
const LARGEST_TOKEN: u64 = 64 << 10;

pub async fn list() -> Result<Vec<Held>> {
    let services = installed()?;
    let leaves = services.iter().flat_map(|service| {
        service.certificates.iter().map(async move |(stem, profile)| Held {
            path: format!("{stem}.crt"),
            issuer: Some(profile.issuer),
            certificate: read(stem),
            served: served(service, stem).await.map(|served| served.map_err(|error| format!("{error:#}"))),
        })
    });
    let mut held = join_all(leaves).await;
    for path in services.iter().flat_map(|service| service.files.keys()).collect::<BTreeSet<_>>() {
        let found = certificates_in(&disk::peek(path)).into_iter();
        held.extend(found.map(|found| Held {
            path: path.clone(),
            issuer: None,
            certificate: Some(found),
            served: None,
        }));
    }
    Ok(held)
}

/// Fails if a server that answers presents another certificate than its file holds.
pub async fn check_served(renewed: impl Iterator<Item = (&Service, &str)>) -> Result<()> {
    for (service, stem) in renewed {
        let served = served(service, stem).await.and_then(Result::ok);
        ensure!(served.is_none() || served == read(stem), "{} does not serve the new {stem}.crt", service.component);
    }
    Ok(())
}

async fn served(service: &Service, stem: &str) -> Option<Result<Certificate>> {
    // The user's flags may have given the server a certificate of their own.
    let mut settings =
        service.command.iter().map(String::as_str).chain(service.files.values().map(|it| it.content.expose()));
    settings.find(|text| text.contains(&format!("{stem}.crt")))?;
    let own = *record::agent_config().ok()??.addresses.first()?;
    let loopback = Ipv4Addr::LOCALHOST.into();
    let servers = BTreeMap::from([
        ("apiserver", (own, ports::API_SERVER)),
        ("etcd/server", (own, ports::ETCD_CLIENT)),
        ("etcd/peer", (own, ports::ETCD_PEER)),
        ("controller-manager", (loopback, ports::CONTROLLER_MANAGER)),
        ("scheduler", (loopback, ports::SCHEDULER)),
        ("kubelet", (own, ports::KUBELET)),
    ]);
    let address = SocketAddr::from(*servers.get(stem.rsplit_once("/pki/")?.1)?);
    Some(blocking(move || skeg_pki::served(address)).await)
}

pub fn token_holders(key_ids: &[String]) -> Vec<String> {
    let pods = Path::new(paths::KUBELET_DATA).join("pods");
    let volumes = disk::names(&pods).into_iter().flat_map(|pod| {
        let projected = pods.join(pod).join("volumes/kubernetes.io~projected");
        disk::names(&projected).into_iter().map(move |volume| projected.join(volume).join("..data"))
    });
    let (mut unvisited, mut holders): (Vec<_>, _) = (volumes.collect(), BTreeSet::new());
    while let Some(folder) = unvisited.pop() {
        for path in disk::names(&folder).into_iter().map(|name| folder.join(name)) {
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => unvisited.push(path),
                Ok(found) if found.is_file() && found.len() <= LARGEST_TOKEN => {
                    let token = PodToken::read(&disk::peek(path)).filter(|token| key_ids.contains(&token.key_id));
                    holders.extend(token.map(|token| token.pod));
                }
                _ => {}
            }
        }
    }
    holders.into_iter().collect()
}
