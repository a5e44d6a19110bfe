//! The ways to a hosted control plane: its API, and each pod's own calls. Both go to the published address.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{AsyncReadExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use skeg_kube::Api;
use skeg_pki::{Issuer, KeyPair, Profile, Usage};
use skeg_protocol::calls::{Http, Run, Server};
use skeg_protocol::hosted::{Endpoint, OPERATOR_PROTOCOL, SERVER_NAME, SKEG, dial};
use skeg_protocol::{Body, Connection};
use skeg_render::hosted::pod_name;
use tokio::io::BufReader;
use tokio_util::io::StreamReader;

use crate::node_object::NODES;
use crate::record::Record;
use crate::retry;

const CREDENTIAL_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const COMMAND_DEADLINE: Duration = Duration::from_secs(40);
/// So many calls all miss one of five replicas about once in five million times.
const MOST_CALLS: usize = 70;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Direct {
    /// It repeats no request.
    pub api: Api,
    /// Whether it was ready when the cluster was looked at.
    pub serves: bool,
    endpoint: Endpoint,
    trust: String,
    /// For the pods' own calls.
    operator: KeyPair,
}

fn credentials(record: &Record, issuer: Issuer, group: Option<&str>) -> Result<KeyPair> {
    let (common_name, group) = ("skeg".into(), group.map(Into::into));
    let (names, usage, lifetime) = (Vec::new(), Usage::Client, CREDENTIAL_LIFETIME);
    record.keys.issue(&Profile { issuer, common_name, group, names, usage, lifetime })
}

impl Direct {
    /// `is_running` spares the question where there is no pod to answer it.
    pub async fn open(record: &Record, url: &str, is_running: bool) -> Result<Self> {
        let endpoint = record.published_at().context("the control plane is not published")?.clone();
        let (trust, operator) = (record.keys.trust(Issuer::Cluster), credentials(record, Issuer::Etcd, None)?);
        let pair = credentials(record, Issuer::Cluster, Some("system:masters"))?;
        let file = skeg_pki::embedded_kubeconfig("skeg", url, &trust, &pair);
        let file: Kubeconfig = serde_json::from_value(file)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        (config.tls_server_name, config.connect_timeout) = (Some(SERVER_NAME.into()), Some(CONNECT_DEADLINE));
        (config.proxy_url, config.default_retry) = (None, false);
        let api = Api(config.try_into()?);
        let serves =
            is_running && matches!(tokio::time::timeout(CONNECT_DEADLINE, api.text("/readyz")).await, Ok(Ok(_)));
        Ok(Self { api, serves, endpoint, trust, operator })
    }

    pub async fn send(&self, call: Http) -> Result<(u16, Body)> {
        let request = http::Request::builder().method(&*call.method).uri(call.path);
        let request = call.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = self.api.0.send(request.body(call.body.expose().as_bytes().to_vec().into())?).await?;
        let status = response.status().as_u16();
        Ok((
            status,
            Box::pin(StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other))),
        ))
    }

    /// Of the namespaces that an API server makes for itself, kubelets need this one.
    pub async fn await_answer(&self, timeout: Duration) -> Result<()> {
        let path = "/api/v1/namespaces/kube-node-lease";
        let ask = || async { self.api.get::<Value>(path).await?.context("it has no namespaces") };
        retry(timeout, PAUSE, ask).await.map(drop).context("no API server answers at the published address")
    }

    /// One pod, or any: its name, and a connection to it.
    pub async fn pod(&self, wanted: Option<&str>) -> Result<(String, Connection)> {
        for _ in 0..MOST_CALLS {
            let (stream, greeting) = dial(&self.endpoint, OPERATOR_PROTOCOL, &self.trust, &self.operator).await?;
            let name = pod_name(greeting.replica.into());
            if wanted.is_none_or(|wanted| wanted == name) {
                let (answers, calls) = tokio::io::split(stream);
                let greeted =
                    tokio::time::timeout(4 * CONNECT_DEADLINE, Connection::open(BufReader::new(answers), calls, ()));
                return Ok((name, greeted.await.context("the pod sent no greeting in time")??));
            }
        }
        anyhow::bail!("the published address does not lead to this pod")
    }

    /// The same, outlasting a moment in which the pod is not Ready.
    pub async fn await_pod(&self, wanted: Option<&str>) -> Result<(String, Connection)> {
        retry(4 * CONNECT_DEADLINE, PAUSE, || self.pod(wanted)).await
    }

    /// Each pod's own API server.
    pub async fn api_servers(&self, record: &Record) -> Result<Vec<Api>> {
        let reach = async |name: String| {
            let (_, pod) = self.await_pod(Some(&name)).await.with_context(|| format!("cannot reach `{name}`"))?;
            Ok(skeg_kube::relay(move |call| {
                let pod = pod.clone();
                async move { pod.download(call(Server::Api(Ipv4Addr::LOCALHOST.into()))).await }
            }))
        };
        try_join_all(record.pod_names().map(reach)).await
    }

    /// Succeeds as soon as every component of the pod passes its probe.
    pub(super) async fn check(&self, pod: &str, patience: Duration) -> Result<()> {
        run(&self.pod(Some(pod)).await?.1, &["check", &patience.as_secs().to_string()]).await
    }
}

/// Runs one of skeg's own commands in a pod.
pub(super) async fn run(pod: &Connection, words: &[&str]) -> Result<()> {
    let command = [SKEG, "hosted"].iter().chain(words).map(ToString::to_string).collect();
    pod.call(Run { command, env: Default::default(), deadline: COMMAND_DEADLINE }).await.map(drop)
}

/// The API server reaches the node's kubelet, as `kubectl logs` needs.
pub(crate) async fn check_tunnel(api: &Api, node: &str, timeout: Duration) -> Result<()> {
    let ask = || async {
        ensure!(api.text(&format!("{NODES}/{node}/proxy/healthz")).await? == "ok", "its kubelet is not healthy");
        Ok(())
    };
    retry(timeout, PAUSE, ask).await.with_context(|| format!("{node}: the control plane cannot reach it by its tunnel"))
}

/// The end of a container's log.
pub(super) async fn log(api: &Api, pod: &str, container: &str, lines: u32, follow: bool) -> Result<Body> {
    let path = format!("{pod}/log?container={container}&tailLines={lines}&follow={follow}");
    let log = Box::pin(api.0.request_stream(http::Request::get(path).body(Vec::new())?).await?);
    let pieces = futures::stream::try_unfold(log, async |mut log| {
        let mut piece = vec![0; 16 << 10];
        let length = log.read(&mut piece).await?;
        piece.truncate(length);
        std::io::Result::Ok((length > 0).then(|| (std::io::Cursor::new(piece), log)))
    });
    Ok(Box::pin(StreamReader::new(pieces)))
}
