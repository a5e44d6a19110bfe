//! What only `doctor` asks of a node.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};
use skeg_protocol::calls::{Disk, Examination};
use skeg_protocol::paths;

pub async fn examine() -> Result<Examination> {
    let disk = |path: &str| {
        let found = rustix::fs::statvfs(path).ok()?;
        let (size, free) = (found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize);
        Some(Disk {
            path: path.into(),
            id: found.f_fsid,
            size,
            free,
            inodes: found.f_files,
            free_inodes: found.f_ffree,
        })
    };
    let disks = [paths::ETCD_DATA, paths::KUBELET_DATA, paths::CONTAINERD_DATA].into_iter().filter_map(disk).collect();
    Ok(Examination { disks, routes: routes().await.context("cannot list the routes")? })
}

async fn routes() -> Result<BTreeSet<IpNet>> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let list = |family| handle.route().get(family).execute().try_collect::<Vec<_>>();
    let (v4, v6) = (RouteMessageBuilder::<Ipv4Addr>::new().build(), RouteMessageBuilder::<Ipv6Addr>::new().build());
    // A socket serves one listing at a time.
    let (v4, v6) = tokio::select! {
        both = async { anyhow::Ok((list(v4).await?, list(v6).await?)) } => both?,
        () = connection => anyhow::bail!("the netlink socket closed"),
    };
    Ok(v4.iter().chain(&v6).filter(|route| route.header.kind == RouteType::Unicast).filter_map(destination).collect())
}

fn destination(route: &RouteMessage) -> Option<IpNet> {
    let address = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(IpAddr::from(*address)),
        RouteAttribute::Destination(RouteAddress::Inet6(address)) => Some(IpAddr::from(*address)),
        _ => None,
    });
    IpNet::new(address?, route.header.destination_prefix_length).ok()
}
