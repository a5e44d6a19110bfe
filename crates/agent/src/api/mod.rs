//! The Kubernetes API, with the agent's own small types.

mod mirror;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::mirror::{Mirror, Mirrored};
use crate::balancer::Servers;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// A client for the kubeconfig's server, or for `server` with the same credentials.
pub async fn connect(kubeconfig: &str, server: Option<SocketAddr>, name: Option<&str>) -> Result<kube::Client> {
    let build = async {
        let file = Kubeconfig::read_from(kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        if let Some(server) = server {
            config.cluster_url = format!("https://{server}").parse()?;
        }
        config.tls_server_name = name.map(Into::into);
        config.proxy_url = None;
        config.default_retry = false;
        anyhow::Ok(kube::Client::try_from(config)?)
    };
    build.await.with_context(|| format!("cannot use {kubeconfig}"))
}

#[derive(Clone)]
pub struct Api {
    kubeconfig: String,
    servers: watch::Receiver<Servers>,
    /// Dropped when it fails, so that renewed certificates are read.
    client: Rc<RefCell<Option<kube::Client>>>,
}

impl Api {
    pub fn new(kubeconfig: &str, servers: watch::Receiver<Servers>) -> Self {
        Self { kubeconfig: kubeconfig.into(), servers, client: Rc::default() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let body = self.call(Method::GET, path, Vec::new()).await?;
        body.map(|body| serde_json::from_slice(&body)).transpose().with_context(|| format!("cannot read {path}"))
    }

    /// Creates, patches or deletes. Losing a race is no error, since the winner's change arrives by watch.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        self.call(method, path, body.to_string().into()).await.map(drop)
    }

    /// The answer's body, unless the object is absent or in conflict.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Option<impl std::ops::Deref<Target = [u8]>>> {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, media).body(body.into())?;
        let exchange = async {
            let client = self.client().await?;
            let response = client.send(request).await.inspect_err(|_| self.forget_client())?;
            let status = response.status();
            let body = response.into_body().collect_bytes().await?;
            match status {
                StatusCode::NOT_FOUND | StatusCode::CONFLICT => return Ok(None),
                StatusCode::UNAUTHORIZED => self.forget_client(),
                _ if status.is_success() => return Ok(Some(body)),
                _ => {}
            }
            let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
            bail!("{status}: {}", refusal["message"].as_str().unwrap_or("no reason given"))
        };
        let outcome = timeout(REQUEST_DEADLINE, exchange).await.context("no answer").flatten();
        outcome.with_context(|| format!("cannot {method} {path}"))
    }

    async fn client(&self) -> Result<kube::Client> {
        // Spares a starting server, yet still tries one that serves while some check of its readiness fails.
        _ = timeout(Duration::from_secs(3), self.servers.clone().wait_for(Servers::any_ready)).await;
        if let Some(client) = self.client.borrow().clone() {
            return Ok(client);
        }
        let client = connect(&self.kubeconfig, None, None).await?;
        self.client.replace(Some(client.clone()));
        Ok(client)
    }

    fn forget_client(&self) {
        self.client.take();
    }
}
