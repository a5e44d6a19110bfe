//! What the pods of a hosted control plane, its workers and skeg agree on.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_pki::KeyPair;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsConnector, client};

/// The Secret in a pod: `COMPONENT.json` holds each [`crate::Service`].
pub const SETTINGS: &str = "/etc/skeg-hosted";
/// The entry of that Secret with the cluster's keys.
pub const KEYS: &str = "keys.json";
/// What a pod's containers share.
pub const RUNTIME: &str = "/run/skeg";
/// Where the API server asks for connections into its cluster.
pub const EGRESS_SOCKET: &str = "/run/skeg/egress.sock";
/// skeg in the pods' image.
pub const SKEG: &str = "/opt/skeg/bin/skeg";
pub const TUNNEL_PORT: u16 = 8132;
/// It is in every API server's certificate, so that no client depends on the address that it took.
pub const SERVER_NAME: &str = "kubernetes";

/// The variables that tell a pod its name, how many there are to be, which restored data to take, and which pod may join
/// etcd with an empty volume.
pub const POD_VARIABLE: &str = "SKEG_POD";
pub const REPLICAS_VARIABLE: &str = "SKEG_REPLICAS";
pub const SEED_VARIABLE: &str = "SKEG_SEED";
pub const JOIN_VARIABLE: &str = "SKEG_JOIN";
/// The time between two scheduled backups, if there are any.
pub const BACKUPS_VARIABLE: &str = "SKEG_BACKUPS_EVERY";
/// The last words of an etcd container that may not start, since a member that forgets its votes is unsafe.
pub const EMPTY_VOLUME: &str = "its volume holds no etcd data";

/// The protocols of the tunnel's port, with their versions. An agent has a certificate of the cluster's authority,
/// and answers HTTP/2 `CONNECT` requests.
pub const AGENT_PROTOCOL: &str = "skeg-tunnel/1";
/// skeg has a certificate of etcd's authority, which no tenant can have signed, and makes a node's calls.
pub const OPERATOR_PROTOCOL: &str = "skeg-node/1";

const DIAL_DEADLINE: Duration = Duration::from_secs(5);

/// Where a hosted control plane is published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub host: String,
    pub api_port: u16,
    pub tunnel_port: u16,
}

/// What a worker's agent knows of a hosted control plane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remote {
    pub endpoint: Endpoint,
    /// The `kubernetes` Service leads here, and every node has this address for its own balancer.
    pub address_for_pods: IpAddr,
}

/// The two bytes with which a replica admits a caller.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub replica: u8,
    pub replicas: u8,
}

impl Greeting {
    /// Of the pod in which this process runs.
    pub fn of_this_pod() -> Result<Self> {
        let number = |name| std::env::var(name).ok()?.rsplit('-').next()?.parse().ok();
        let numbers = number(POD_VARIABLE).zip(number(REPLICAS_VARIABLE));
        numbers.map(|(replica, replicas)| Self { replica, replicas }).context("this is no pod of a control plane")
    }
}

/// Reaches whichever replica the Service picks.
pub async fn dial(
    endpoint: &Endpoint,
    protocol: &str,
    trust: &str,
    pair: &KeyPair,
) -> Result<(client::TlsStream<TcpStream>, Greeting)> {
    let (chain, key) = identity(pair)?;
    let builder = ClientConfig::builder_with_provider(provider()?).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_root_certificates(roots(trust)?).with_client_auth_cert(chain, key)?;
    config.alpn_protocols = vec![protocol.into()];
    let greeted = async {
        let socket = TcpStream::connect((endpoint.host.as_str(), endpoint.tunnel_port)).await?;
        socket.set_nodelay(true)?;
        let mut stream = TlsConnector::from(Arc::new(config)).connect(SERVER_NAME.try_into()?, socket).await?;
        let [replica, replicas] = stream.read_u16().await.context("it does not let this caller in")?.to_be_bytes();
        anyhow::Ok((stream, Greeting { replica, replicas }))
    };
    let outcome = tokio::time::timeout(DIAL_DEADLINE, greeted).await.context("no answer").flatten();
    outcome.with_context(|| format!("cannot reach the tunnel at {} port {}", endpoint.host, endpoint.tunnel_port))
}

/// The other side of [`dial`]: only a certificate of `trust` gets through.
pub fn server_config(protocol: &str, trust: &str, pair: &KeyPair) -> Result<Arc<ServerConfig>> {
    let (chain, key) = identity(pair)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(trust)?, provider()?).build()?;
    let builder = ServerConfig::builder_with_provider(provider()?).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(config.into())
}

fn provider() -> Result<Arc<CryptoProvider>> {
    CryptoProvider::get_default().cloned().context("no cryptography is installed")
}

fn roots(trust: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(trust.as_bytes()) {
        roots.add(certificate?)?;
    }
    Ok(roots.into())
}

fn identity(pair: &KeyPair) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let certificate = CertificateDer::from_pem_slice(pair.certificate.as_bytes())?;
    Ok((vec![certificate], PrivateKeyDer::from_pem_slice(pair.key.expose().as_bytes())?))
}
