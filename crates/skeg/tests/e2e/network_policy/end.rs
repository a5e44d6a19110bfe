//! The ends of probes. The test serves and connects from inside each pod's network namespace.

use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Pid;
use serde_json::Value;
use socket2::{Domain, Protocol, Socket, Type};

use crate::lab::{Command, eventually};

/// After this, silence counts as a denial.
pub const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Tcp(u16),
    Udp(u16),
    Sctp(u16),
}

pub const PORTS: [Port; 4] = [Port::Tcp(80), Port::Tcp(81), Port::Udp(80), Port::Sctp(80)];

/// A pod. One on the host's network stands for its node.
pub struct End {
    pub name: String,
    pub node: String,
    pub is_node: bool,
    /// IPv4, then IPv6.
    pub addresses: [IpAddr; 2],
    pub sandbox: Pid,
    network: File,
}

/// The processes of the lab for which `holds` is true of their folder in /proc.
fn processes(holds: impl Fn(&str) -> bool) -> impl Iterator<Item = Pid> {
    let ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(move |id| holds(&format!("/proc/{id}"))).filter_map(Pid::from_raw)
}

fn text(folder: &str, file: &str) -> String {
    fs::read_to_string(format!("{folder}/{file}")).unwrap_or_default()
}

impl End {
    /// Waits for a sandbox of the pod that is not `former`, and serves [`PORTS`] in it.
    pub fn of(pod: &Value, former: Option<Pid>) -> Self {
        let field = |path| pod.pointer(path).and_then(Value::as_str).unwrap().to_owned();
        let (name, uid) = (field("/metadata/name"), field("/metadata/uid"));
        let is_sandbox = |folder: &str| text(folder, "cgroup").contains(&uid) && text(folder, "comm") == "catatonit\n";
        let find = || processes(is_sandbox).find(|id| Some(*id) != former);
        eventually(&format!("a sandbox of {name}"), || find().is_some());
        let sandbox = find().unwrap();
        let mut end = Self {
            name,
            node: field("/spec/nodeName"),
            is_node: pod["spec"]["hostNetwork"] == true,
            addresses: ["/status/hostIPs/0/ip", "/status/hostIPs/1/ip"].map(|path| field(path).parse().unwrap()),
            sandbox,
            network: File::open(format!("/proc/{sandbox}/ns/net")).unwrap(),
        };
        // The source address towards its node is its own, whether or not the API knows it.
        end.addresses =
            end.addresses.map(|node| end.inside(|| udp_socket((node, 80).into()).local_addr().unwrap().ip()));
        end.inside(|| end.addresses.into_iter().for_each(serve));
        end
    }

    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let entered = || {
            rustix::thread::move_into_link_name_space(self.network.as_fd(), None).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(entered).join().unwrap())
    }

    pub fn sh(&self, script: &str) -> String {
        self.inside(|| Command::new("sh").arg("-ec").arg(script).quiet().ok())
    }

    /// The process on this node whose command line holds `words`.
    pub fn process(&self, words: &str) -> Option<Pid> {
        let network = self.network.metadata().unwrap().ino();
        let here = |folder: &str| fs::metadata(format!("{folder}/ns/net")).is_ok_and(|it| it.ino() == network);
        processes(|folder| here(folder) && text(folder, "cmdline").replace('\0', " ").contains(words)).next()
    }

    pub fn reaches(&self, to: &End, family: usize, port: Port) -> bool {
        let address = to.addresses[family];
        match port {
            Port::Tcp(port) => self.connects((address, port).into(), PATIENCE),
            Port::Udp(port) => self.is_answered((address, port).into(), 1),
            Port::Sctp(port) => self.delivers_sctp(self.addresses[family], to, (address, port).into()),
        }
    }

    pub fn connects(&self, to: SocketAddr, patience: Duration) -> bool {
        self.inside(|| TcpStream::connect_timeout(&to, patience).is_ok())
    }

    pub fn is_answered(&self, to: SocketAddr, size: usize) -> bool {
        let socket = self.inside(|| udp_socket(to));
        socket.send(&vec![0; size]).and_then(|_| socket.recv(&mut [0])).is_ok()
    }

    /// One way only, through raw sockets, since many kernels have no SCTP of their own.
    pub fn delivers_sctp(&self, source: IpAddr, to: &End, destination: SocketAddr) -> bool {
        static TAGS: AtomicU32 = AtomicU32::new(10_000);
        let raw = |address: IpAddr| {
            let address = SocketAddr::new(address, 0);
            let socket = Socket::new(Domain::for_address(address), Type::RAW, Some(Protocol::from(132))).unwrap();
            socket.bind(&address.into()).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket
        };
        let mut receiver = to.inside(|| raw(destination.ip()));
        let packet = sctp_init(TAGS.fetch_add(1, Ordering::Relaxed), destination.port());
        self.inside(|| raw(source).send_to(&packet, &SocketAddr::new(destination.ip(), 0).into()).unwrap());
        let mut received = [0; 128];
        while let Ok(length) = receiver.read(&mut received) {
            if received[..length].ends_with(&packet[12..]) {
                return true;
            }
        }
        false
    }
}

fn udp_socket(to: SocketAddr) -> UdpSocket {
    let socket = Socket::new(Domain::for_address(to), Type::DGRAM, None).unwrap();
    socket.connect(&to.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.into()
}

fn serve(address: IpAddr) {
    for port in [80, 81] {
        let listener = TcpListener::bind((address, port)).unwrap();
        thread::spawn(move || listener.incoming().for_each(drop));
    }
    let socket = UdpSocket::bind((address, 80)).unwrap();
    thread::spawn(move || {
        while let Ok((_, client)) = socket.recv_from(&mut [0]) {
            _ = socket.send_to(b"!", client);
        }
    });
}

/// The first packet of an association, as RFC 9260 lays it out.
fn sctp_init(tag: u32, port: u16) -> Vec<u8> {
    let words = [tag << 16 | u32::from(port), 0, 0, 1 << 24 | 20, tag, 1500, 1 << 16 | 1, tag];
    let mut packet = words.map(u32::to_be_bytes).concat();
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc32c = !packet.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift));
    packet[8..12].copy_from_slice(&crc32c.to_le_bytes());
    packet
}
