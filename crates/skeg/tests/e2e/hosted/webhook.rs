//! An admission webhook that refuses everything, and an aggregated API with no resources. A pod relays to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use skeg_pki::{Authority, Issuer, Profile, Usage};

pub const VERDICT: &str = "the lab's webhook says no";

pub struct Server {
    /// The host and the port, as `nc` takes them.
    pub address: String,
    authority: String,
}

impl Server {
    /// Listens on this machine's address on the link of `node`.
    pub fn start(node: &str) -> Self {
        skeg_pki::install_tls_provider();
        let (authority, lifetime) = (Authority::generate("hook").unwrap(), Duration::from_secs(3600));
        let (common_name, names, usage) = ("hook".into(), vec!["hook.default.svc".into()], Usage::Server);
        let profile = Profile { issuer: Issuer::Cluster, common_name, group: None, names, usage, lifetime };
        let pair = authority.issue(&profile).unwrap();
        let chain = vec![CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(pair.key.expose().as_bytes()).unwrap();
        let builder = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(builder.with_single_cert(chain, key).unwrap());

        let towards = UdpSocket::bind("0.0.0.0:0").unwrap();
        towards.connect((node, 1)).unwrap();
        let listener = TcpListener::bind((towards.local_addr().unwrap().ip(), 0)).unwrap();
        let own = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let config = config.clone();
                std::thread::spawn(move || answer(client, config));
            }
        });
        Self { address: format!("{} {}", own.ip(), own.port()), authority: authority.certificate }
    }

    /// Both lead to the Service `hook`.
    pub fn registrations(&self) -> Value {
        let (service, trust) =
            (json!({"namespace": "default", "name": "hook"}), BASE64_STANDARD.encode(&self.authority));
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["serviceaccounts"]});
        let webhook = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "hook"},
            "webhooks": [{
                "name": "hook.lab.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
                "clientConfig": {"service": service, "caBundle": trust},
            }],
        });
        let api = json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.lab.test"},
            "spec": {
                "group": "lab.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": service, "caBundle": trust,
            },
        });
        json!({"apiVersion": "v1", "kind": "List", "items": [webhook, api]})
    }
}

fn answer(client: TcpStream, config: Arc<ServerConfig>) -> anyhow::Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, client));
    let head: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).unwrap_or(0);
    let body = match serde_json::from_reader::<_, Value>((&mut stream).take(length)) {
        Ok(review) => json!({
            "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
            "response": {"uid": review["request"]["uid"], "allowed": false, "status": {"message": VERDICT}},
        }),
        Err(_) => {
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "lab.test/v1", "resources": []})
        }
    };
    let (body, stream) = (body.to_string(), stream.get_mut());
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}")?;
    Ok(stream.flush()?)
}
