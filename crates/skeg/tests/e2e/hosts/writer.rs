//! A client that keeps writing through the virtual IP, and remembers what was acknowledged.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::lab::{Cluster, Lab, VIRTUAL_IP, eventually};

/// Each write has a connection and a thread of its own, so one that hangs delays no other.
const PERIOD: Duration = Duration::from_millis(100);
/// Keeps a slow machine from being buried in requests.
const MOST_IN_FLIGHT: usize = 30;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Writer {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

struct Shared {
    tls: Arc<ClientConfig>,
    stop: AtomicBool,
    /// When an API server completed a handshake.
    answers: Mutex<Vec<Instant>>,
    acknowledged: Mutex<Vec<Acknowledged>>,
}

struct Acknowledged {
    name: String,
    sent: Instant,
    at: Instant,
}

impl Writer {
    pub fn start(lab: &Lab, cluster: &Cluster) -> Self {
        let tls = Arc::new(admin_tls(lab, cluster));
        let shared =
            Arc::new(Shared { tls, stop: false.into(), answers: [].to_vec().into(), acknowledged: Vec::new().into() });
        let writing = shared.clone();
        let thread = thread::spawn(move || {
            let mut in_flight = Vec::new();
            for number in (0..).take_while(|_| !writing.stop.load(Ordering::Relaxed)) {
                in_flight.retain(|write: &JoinHandle<_>| !write.is_finished());
                if in_flight.len() < MOST_IN_FLIGHT {
                    let shared = writing.clone();
                    in_flight.push(thread::spawn(move || shared.write(format!("write-{number}"))));
                }
                thread::sleep(PERIOD);
            }
        });
        let writer = Self { shared, thread };
        writer.await_write();
        writer
    }

    /// Waits until a write that is sent from now on has been acknowledged.
    pub fn await_write(&self) {
        let now = Instant::now();
        eventually("a write", || self.shared.acknowledged.lock().unwrap().iter().any(|write| write.sent > now));
    }

    /// Prints the longest silences from just before `event` until writes succeed again.
    pub fn measure(&self, what: &str, event: impl FnOnce()) {
        self.await_write();
        let began = Instant::now();
        event();
        self.await_write();
        let longest_gap = |times: &[Instant]| {
            let gaps = times.windows(2).filter(|pair| pair[1] > began).map(|pair| pair[1] - pair[0]);
            gaps.max().unwrap_or_default()
        };
        let answers = longest_gap(&self.shared.answers.lock().unwrap());
        let writes: Vec<_> = self.shared.acknowledged.lock().unwrap().iter().map(|write| write.at).collect();
        println!("figure: {what}: no answer for {answers:.2?}, no write for {:.2?}", longest_gap(&writes));
    }

    pub fn assert_nothing_lost(self, cluster: &Cluster) {
        self.await_write();
        self.shared.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        println!("figure: all {} acknowledged writes are there", self.shared.assert_all_there(cluster));
    }

    pub fn assert_all_there(&self, cluster: &Cluster) {
        self.await_write();
        self.shared.assert_all_there(cluster);
    }
}

impl Shared {
    /// Returns how many there are.
    fn assert_all_there(&self, cluster: &Cluster) -> usize {
        let acknowledged: Vec<_> = self.acknowledged.lock().unwrap().iter().map(|write| write.name.clone()).collect();
        let stored = cluster.kubectl("get --raw /api/v1/namespaces/default/configmaps").quiet().ok();
        // Each name stands between quotes, and parsing them all would take the processor from the cluster.
        let stored: BTreeSet<_> = stored.split('"').filter(|text| text.starts_with("write-")).collect();
        let lost: Vec<_> = acknowledged.iter().filter(|name| !stored.contains(name.as_str())).collect();
        assert!(lost.is_empty(), "acknowledged, but lost: {lost:?}");
        acknowledged.len()
    }

    fn write(&self, name: String) -> Result<()> {
        let (sent, address) = (Instant::now(), SocketAddr::new(VIRTUAL_IP.parse()?, 6443));
        let mut socket = TcpStream::connect_timeout(&address, Duration::from_millis(500))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut connection = ClientConnection::new(self.tls.clone(), address.ip().into())?;
        connection.complete_io(&mut socket)?;
        self.answers.lock().unwrap().push(Instant::now());

        let body = json!({"metadata": {"name": name}}).to_string();
        let headers = format!("Host: api\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        let request = format!("POST /api/v1/namespaces/default/configmaps HTTP/1.1\r\n{headers}\r\n\r\n{body}");
        let (mut stream, mut status) = (StreamOwned::new(connection, socket), [0; 12]);
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut status)?;
        ensure!(&status == b"HTTP/1.1 201");
        self.acknowledged.lock().unwrap().push(Acknowledged { name, sent, at: Instant::now() });
        Ok(())
    }
}

fn admin_tls(lab: &Lab, cluster: &Cluster) -> ClientConfig {
    skeg_pki::install_tls_provider();
    let config = lab.skeg("kubeconfig --output json").arg(&cluster.name).quiet().ok();
    let config: Value = serde_json::from_str(&config).unwrap();
    let pem = |pointer| lab.sh("base64 -d").stdin(config.pointer(pointer).unwrap().as_str().unwrap()).quiet().ok();
    let certificate = |pointer| CertificateDer::from_pem_slice(pem(pointer).as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(pem("/users/0/user/client-key-data").as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("/clusters/0/cluster/certificate-authority-data")).unwrap();
    ClientConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate("/users/0/user/client-certificate-data")], key)
        .unwrap()
}
