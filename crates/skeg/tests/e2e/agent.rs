//! The agent alone on real hosts, in front of stand-ins for API servers.

mod balancer;
mod lifecycle;
mod routes;
mod stand_in;
mod virtual_ip;

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use skeg_pki::{Authority, embedded_kubeconfig};
use skeg_protocol::{paths, ports, sha256};

use self::stand_in::{StandIn, issue};
use crate::lab::{Host, Lab, SKEG, eventually};

const PROGRAM: &str = "/usr/local/bin/skeg";
const KUBECONFIG: &str = "/etc/skeg/agent.conf";

/// Puts the agent on every host, configured as a dual-stack control plane, and starts `servers` stand-ins.
fn install(lab: &Lab, servers: u8) -> (Vec<Agent>, Vec<StandIn>) {
    skeg_pki::install_tls_provider();
    let authority = Authority::generate("test").unwrap();
    let servers: Vec<_> = (0..servers).map(|number| StandIn::start(&authority, number)).collect();
    let kubeconfig = embedded_kubeconfig("test", "https://127.0.0.1:6443", &authority.certificate, &issue(&authority));
    let agent = |(number, host): (usize, Host)| {
        let copy = format!("mkdir /etc/skeg; cat >{PROGRAM}; chmod +x {PROGRAM}");
        host.sh(&copy).stdin(std::fs::read(SKEG).unwrap()).ok();
        host.sh(&format!("cat >{KUBECONFIG}")).stdin(kubeconfig.to_string()).ok();
        let config = json!({
            "format": skeg_protocol::agent::FORMAT,
            "program": PROGRAM,
            "clusterId": "test",
            "node": host.name,
            "role": "control-plane",
            "addresses": [host.address, host.address6],
            "apiServers": servers.iter().map(|server| server.address).collect::<Vec<_>>(),
            "kubeconfig": KUBECONFIG,
            "network": {
                "nodeRanges": [format!("10.244.{number}.0/24"), format!("fd01:0:0:{number}::/64")],
                "clusterRanges": ["10.244.0.0/16", "fd01::/48"],
                "serviceRanges": ["10.96.0.0/12", "fd02::/112"],
                "tunnel": "none",
            },
        });
        Agent { host, config }
    };
    ((1..).zip(lab.hosts()).map(agent).collect(), servers)
}

struct Agent {
    host: Host,
    config: Value,
}

impl Agent {
    fn start(&self) {
        self.write_config();
        self.host
            .sh(&format!("rm -f {}; systemd-run --quiet --collect --unit agent skeg agent", paths::AGENT_READY))
            .ok();
        self.await_ready();
    }

    fn reload(&self) {
        self.write_config();
        self.signal("HUP");
        self.await_ready();
    }

    /// Returns once the process is gone.
    fn end(&self, signal: &str) {
        self.signal(signal);
        eventually("the agent to end", || self.host.sh("systemctl show agent").prints("LoadState=not-found"));
    }

    fn signal(&self, signal: &str) {
        self.host.sh(&format!("systemctl kill --kill-whom main --signal {signal} agent")).ok();
    }

    fn write_config(&self) {
        let script = format!("cat >/etc/skeg/draft; mv /etc/skeg/draft {}", paths::AGENT_CONFIG);
        self.host.sh(&script).stdin(self.config.to_string()).quiet().ok();
    }

    fn await_ready(&self) {
        eventually("the configuration to be in effect", || self.is_ready());
    }

    fn is_ready(&self) -> bool {
        self.host.sh(&format!("cat {}", paths::AGENT_READY)).prints(&sha256(self.config.to_string()))
    }

    fn log(&self) -> String {
        self.host.sh("journalctl --unit agent --output cat").quiet().ok()
    }

    fn await_log(&self, text: &str) {
        eventually(&format!("the agent to log `{text}`"), || self.log().contains(text));
    }

    fn has_address(&self, address: &str) -> bool {
        self.host.sh("ip -brief address").prints(&format!(" {address}/"))
    }
}

/// A connection through a balancer, on which a stand-in echoes.
struct Call {
    stream: TcpStream,
    /// The number of the stand-in.
    server: u8,
}

impl Call {
    fn open(address: &str) -> io::Result<Self> {
        let address = (address.parse::<IpAddr>().unwrap(), ports::API).into();
        let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(1))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut server = [0];
        stream.write_all(b"?")?;
        stream.read_exact(&mut server)?;
        Ok(Self { stream, server: server[0] - b'0' })
    }

    fn eventually(address: &str) -> Self {
        let mut call = None;
        eventually(&format!("an answer at {address}"), || {
            call = Self::open(address).ok();
            call.is_some()
        });
        call.unwrap()
    }

    fn echoes(&mut self) -> bool {
        let mut answer = [0; 4];
        self.stream.write_all(b"ping").and_then(|()| self.stream.read_exact(&mut answer)).is_ok() && answer == *b"ping"
    }

    /// Waits, without sending anything, for the other end to go.
    fn is_ended(&mut self) -> bool {
        matches!(self.stream.read(&mut [0]).map_err(|error| error.kind()), Ok(0) | Err(io::ErrorKind::ConnectionReset))
    }
}
