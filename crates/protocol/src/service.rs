//! A component as a node runs it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use skeg_pki::{Profile, Secret};
use skeg_spec::{Component, Version};

/// The version of what skeg stores on a node.
pub const NODE_FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub component: Component,
    pub version: Version,
    /// The Kubernetes minor that it emulates during a trial.
    pub emulates: Option<u32>,
    /// The executable's absolute path, then its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// By absolute path. Several services may list one file.
    pub files: BTreeMap<String, File>,
    /// Symbolic links, and their targets.
    pub links: BTreeMap<String, String>,
    /// By stem: `STEM.crt` and `STEM.key`. Renewal changes their content, so only the profiles are here.
    pub certificates: BTreeMap<String, Profile>,
    /// What should answer before it starts, since a failed first try backs off for seconds.
    pub needs: Vec<Probe>,
    pub health: Probe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub content: Secret,
    pub mode: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Probe {
    Tcp(SocketAddr),
    UnixSocket(String),
    /// Answers 200. HTTPS is verified against the cluster's CA, and no proxy is used.
    Http(String),
    /// Answers at all, ready or not.
    AnyHttp(String),
    FileHolds {
        path: String,
        text: String,
    },
}

impl Service {
    /// Changes exactly when the service must be installed again.
    pub fn fingerprint(&self) -> String {
        crate::sha256(serde_json::to_vec(self).expect("a service has only text keys"))
    }
}

/// What a node keeps of a service. It is written before the service is touched.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub format: u32,
    pub service: Service,
    /// As the caller computed it, so that it outlasts changes to [`Service`].
    pub fingerprint: String,
    /// Whether it has been seen healthy in this form.
    pub settled: bool,
}
