//! Stands in for an API server, so that a test decides when it is ready and which nodes it lists.
//!
//! A connection that does not open with TLS is told the server's number, and is then echoed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use skeg_pki::{Authority, Issuer, KeyPair, Profile, Usage};

const WORKSTATION: &str = "10.77.0.1";
const TLS_HANDSHAKE: u8 = 22;

pub fn issue(authority: &Authority) -> KeyPair {
    let profile = Profile {
        issuer: Issuer::Cluster,
        common_name: "test".into(),
        group: None,
        names: vec![WORKSTATION.into(), "127.0.0.1".into()],
        usage: Usage::Peer,
        lifetime: Duration::from_secs(86_400),
    };
    authority.issue(&profile).unwrap()
}

#[derive(Clone)]
pub struct StandIn {
    pub address: SocketAddr,
    number: u8,
    tls: Arc<ServerConfig>,
    state: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    unready: bool,
    nodes: Vec<Value>,
    version: u64,
}

impl StandIn {
    pub fn start(authority: &Authority, number: u8) -> Self {
        let pair = issue(authority);
        let chain = vec![CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(pair.key.expose().as_bytes()).unwrap();
        let builder = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let tls = Arc::new(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let listener = TcpListener::bind((WORKSTATION, 7000 + u16::from(number))).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), number, tls, state: Arc::default() };
        let shared = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = shared.clone();
                thread::spawn(move || server.serve(stream));
            }
        });
        server
    }

    pub fn set_ready(&self, ready: bool) {
        self.state.0.lock().unwrap().unready = !ready;
    }

    pub fn set_nodes(&self, nodes: &[Value]) {
        let mut state = self.state.0.lock().unwrap();
        (state.nodes, state.version) = (nodes.into(), state.version + 1);
        self.state.1.notify_all();
    }

    /// Gives its packets a verdict of nftables: `drop`, `reject with tcp reset` or `accept`.
    pub fn filter(&self, verdict: &str) {
        let (table, port) = (format!("ip server{}", self.number), self.address.port());
        let chain = format!("chain input {{ type filter hook input priority 0; tcp dport {port} {verdict}; }}");
        let script = format!("add table {table}\ndelete table {table}\ntable {table} {{ {chain}; }}\n");
        crate::lab::Command::new("nft").words("-f -").stdin(script).ok();
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        stream.peek(&mut first)?;
        if first != [TLS_HANDSHAKE] {
            stream.read_exact(&mut first)?;
            stream.write_all(&[b'0' + self.number])?;
            return io::copy(&mut &stream, &mut &stream).map(drop);
        }
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(self.tls.clone()).unwrap(), stream));
        loop {
            let head: Vec<_> =
                (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
            let (status, body) = self.answer(target);
            let response = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.get_mut().write_all(response.as_bytes())?;
        }
    }

    fn answer(&self, target: &str) -> (u16, String) {
        let state = self.state.0.lock().unwrap();
        if target == "/readyz" {
            return (if state.unready { 500 } else { 200 }, String::new());
        }
        if let Some((_, watched)) = target.split_once("&resourceVersion=") {
            // A watch expires at the first change, which makes its client list again.
            drop(self.state.1.wait_while(state, |state| state.version.to_string() == watched));
            return (200, json!({"type": "ERROR", "object": {"code": 410}}).to_string());
        }
        let items = if target.starts_with("/api/v1/nodes?") { &state.nodes[..] } else { &[] };
        (200, json!({"metadata": {"resourceVersion": state.version.to_string()}, "items": items}).to_string())
    }
}
