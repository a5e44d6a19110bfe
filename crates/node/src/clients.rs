//! HTTP clients for the node's own servers, kept for as long as their certificates stay the same.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use reqwest::{Certificate, Client, Identity, redirect};
use skeg_protocol::calls::{self, Server};
use skeg_protocol::certificates::AGENT_STEM;
use skeg_protocol::{Exchange, paths, ports};
use tokio_util::io::StreamReader;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// Without TLS.
    Plain,
    /// Any server of the cluster, with no credentials.
    Anonymous,
    Api,
    /// The API, with the agent's rights.
    Agent,
    Etcd,
    /// The API of a cluster that is to be adopted.
    Kubeadm,
}

/// A trust bundle, and a certificate followed by its key.
#[derive(Default, PartialEq)]
struct Material {
    trust: String,
    identity: Option<String>,
}

impl Material {
    fn read(peer: Peer) -> Result<Self> {
        let text = |path: &str| std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"));
        let pair = |stem| anyhow::Ok(text(&format!("{stem}.crt"))? + "\n" + &text(&format!("{stem}.key"))?);
        Ok(match peer {
            Peer::Plain => Self::default(),
            Peer::Anonymous => Self { trust: text(paths::CA)?, identity: None },
            Peer::Api => Self { trust: text(paths::CA)?, identity: Some(pair(paths::ADMIN_STEM)?) },
            Peer::Agent => Self { trust: text(paths::CA)?, identity: Some(pair(AGENT_STEM)?) },
            Peer::Kubeadm => Self { trust: text(paths::CA)?, identity: Some(crate::adopt::inspect::administrator()?) },
            Peer::Etcd => Self { trust: text(paths::ETCD_CA)?, identity: Some(pair(paths::ETCD_CLIENT_STEM)?) },
        })
    }

    fn client(&self, peer: Peer) -> Result<Client> {
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(15))
            .tls_certs_only(Certificate::from_pem_bundle(self.trust.as_bytes())?);
        if let Some(identity) = &self.identity {
            builder = builder.identity(Identity::from_pem(identity.as_bytes())?);
        }
        if peer == Peer::Api {
            // Otherwise each of a burst of first requests makes a connection of its own.
            builder = builder.http2_prior_knowledge();
        }
        if peer == Peer::Etcd {
            // etcd would cut each piece of a snapshot into three frames, and write each on its own.
            builder = builder.http2_max_frame_size(1 << 20);
        }
        Ok(builder.build()?)
    }
}

pub fn client(peer: Peer) -> Result<Client> {
    static CLIENTS: Mutex<BTreeMap<Peer, (Material, Client)>> = Mutex::new(BTreeMap::new());

    let material = Material::read(peer)?;
    let mut clients = CLIENTS.lock().unwrap();
    if clients.get(&peer).is_none_or(|(known, _)| *known != material) {
        match material.client(peer) {
            Ok(client) => drop(clients.insert(peer, (material, client))),
            // Halfway through a renewal, a certificate and its key do not match.
            Err(_) if clients.contains_key(&peer) => {}
            Err(error) => return Err(error.context(format!("cannot use the certificates in {}", paths::PKI))),
        }
    }
    Ok(clients[&peer].1.clone())
}

pub async fn forward(call: calls::Http, exchange: Exchange) -> Result<u16> {
    let (peer, address) = match call.server {
        Server::Api(address) => (Peer::Api, SocketAddr::new(address, crate::hosted::api_server_port())),
        Server::Kubeadm(address) => (Peer::Kubeadm, SocketAddr::new(address, ports::API)),
        Server::Etcd => (Peer::Etcd, SocketAddr::from(([127, 0, 0, 1], ports::ETCD_CLIENT))),
    };
    ensure!(call.path.starts_with('/'), "the path {:?} does not start with a slash", call.path);
    let mut request = client(peer)?.request(call.method.parse()?, format!("https://{address}{}", call.path));
    for (name, value) in call.headers {
        request = request.header(name, value);
    }
    let response = request.body(call.body.expose().to_owned()).send().await?;
    let status = response.status().as_u16();
    exchange.stream(StreamReader::new(response.bytes_stream().map_err(io::Error::other)));
    Ok(status)
}
