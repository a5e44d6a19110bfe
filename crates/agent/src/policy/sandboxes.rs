//! Which pod is behind which link of this node. The runtime records it before the pod's containers start.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result};
use ipnet::IpNet;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::Deserialize;
use tokio::io::unix::AsyncFd;

use super::pods::PodId;
use crate::network::leaseholder;
use crate::sys;

/// Where the CNI library keeps the outcome of each call.
const RESULTS: &str = "/var/lib/cni/results";
/// How `ptp` begins the name of a link's end on the host.
pub const LINK_PREFIX: &str = "veth";

#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub pod: PodId,
    /// Letters and digits only.
    pub link: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    container_id: String,
    cni_args: Vec<(String, String)>,
    result: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    interfaces: Vec<Interface>,
    ips: Vec<Assignment>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
    sandbox: Option<String>,
}

#[derive(Deserialize)]
struct Assignment {
    address: IpNet,
}

impl Sandbox {
    /// Records outlive a reboot and leases do not, so a sandbox exists only while it holds its addresses.
    pub fn parse(record: &[u8], leaseholder: impl Fn(IpAddr) -> Option<String>) -> Option<Self> {
        let Record { container_id, cni_args, result } = serde_json::from_slice(record).ok()?;
        let argument = |name| cni_args.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
        let link = result.interfaces.into_iter().find(|interface| interface.sandbox.is_none())?.name;
        let plain = link.starts_with(LINK_PREFIX)
            && link.len() < libc::IFNAMSIZ
            && link.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let addresses: Vec<_> = result.ips.iter().map(|assignment| assignment.address.addr()).collect();
        let alive = addresses.iter().any(|address| leaseholder(*address).as_ref() == Some(&container_id));
        let pod = PodId {
            namespace: argument("K8S_POD_NAMESPACE")?,
            name: argument("K8S_POD_NAME")?,
            uid: argument("K8S_POD_UID")?,
        };
        (plain && alive).then_some(Self { pod, link, addresses })
    }
}

pub fn ever_existed() -> bool {
    fs::exists(RESULTS).unwrap_or(true)
}

/// Passes over a record that is half written or half removed: [`Changes`] tells when that is done.
pub fn read() -> Result<Vec<Sandbox>> {
    let entries = match fs::read_dir(RESULTS) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {RESULTS}"))?,
    };
    let mut sandboxes = Vec::new();
    for entry in entries {
        let path = entry.with_context(|| format!("cannot list {RESULTS}"))?.path();
        match fs::read(&path) {
            Ok(record) => sandboxes.extend(Sandbox::parse(&record, leaseholder)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }
    Ok(sandboxes)
}

#[derive(Default)]
pub struct Changes(Option<AsyncFd<OwnedFd>>);

impl Changes {
    /// Call it before each [`read`], in case the folder was replaced.
    pub fn watch(&mut self) -> Result<()> {
        let mut attempt = || {
            let events = match &mut self.0 {
                Some(events) => events,
                none => none.insert(sys::awaitable(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)?),
            };
            DirBuilder::new().recursive(true).mode(0o700).create(RESULTS)?;
            let flags = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
            anyhow::Ok(inotify::add_watch(events, RESULTS, flags)?)
        };
        attempt().map(drop).with_context(|| format!("cannot watch {RESULTS}"))
    }

    pub async fn next(&self) {
        if let Some(events) = &self.0
            && let Ok(mut ready) = events.readable().await
        {
            while rustix::io::read(events, &mut [0; 4096]).is_ok() {}
            return ready.clear_ready();
        }
        std::future::pending().await
    }
}
