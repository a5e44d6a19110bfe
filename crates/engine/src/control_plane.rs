//! Reaches the API and etcd through whichever control plane serves them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use skeg_kube::Api;
use skeg_protocol::Body;
use skeg_protocol::calls::{Http, Server};
use skeg_providers::Machine;

use crate::hosted::Direct;
use crate::machines::Machines;
use crate::retry;

/// Long enough for an API server to restart, and for etcd to elect a leader.
const FAILOVER: Duration = Duration::from_secs(30);

pub(crate) struct ControlPlane {
    pub machines: Arc<Machines>,
    /// Those that could be reached.
    pub nodes: Vec<Machine>,
    /// Those whose API server is ready, as far as this run knows.
    serving: Mutex<BTreeSet<String>>,
    /// The way to a hosted one, which has no nodes.
    pub hosted: Option<Direct>,
}

impl ControlPlane {
    pub fn new(
        machines: Arc<Machines>,
        nodes: Vec<Machine>,
        serving: BTreeSet<String>,
        hosted: Option<Direct>,
    ) -> Arc<Self> {
        Arc::new(Self { machines, nodes, serving: serving.into(), hosted })
    }

    pub fn set_serving(&self, node: &str, serving: bool) {
        let mut set = self.serving.lock().unwrap();
        _ = if serving { set.insert(node.into()) } else { set.remove(node) };
    }

    pub fn serving(&self) -> Vec<Machine> {
        let serving = self.serving.lock().unwrap();
        self.nodes.iter().filter(|node| serving.contains(&node.name)).cloned().collect()
    }

    pub fn serves(&self) -> bool {
        self.hosted.as_ref().map_or_else(|| !self.serving().is_empty(), |hosted| hosted.serves)
    }

    /// The API, through any ready server. Every request that skeg makes is safe to repeat.
    pub fn api(self: &Arc<Self>) -> Api {
        let this = self.clone();
        skeg_kube::relay(move |call| {
            let this = this.clone();
            async move { retry(FAILOVER, Duration::from_millis(100), || this.send_to_any(&*call)).await }
        })
    }

    /// One node's own API server.
    pub fn api_of(self: &Arc<Self>, node: Machine) -> Api {
        let this = self.clone();
        skeg_kube::relay(move |call| {
            let (this, node) = (this.clone(), node.clone());
            async move { this.send(&node, &*call).await }
        })
    }

    async fn send_to_any(&self, call: &(dyn Fn(Server) -> Http + Send + Sync)) -> Result<(u16, Body)> {
        if let Some(hosted) = &self.hosted {
            let call = call(Server::Api(std::net::Ipv4Addr::LOCALHOST.into()));
            return unless_passing_fault(call.path.clone(), hosted.send(call).await?).await;
        }
        let mut failure = anyhow!("no API server is ready");
        for node in self.serving() {
            match self.send(&node, call).await {
                Ok(response) => return Ok(response),
                Err(error) => failure = error.context(format!("the API server of `{}`", node.name)),
            }
        }
        Err(failure)
    }

    async fn send(&self, node: &Machine, call: &(dyn Fn(Server) -> Http + Send + Sync)) -> Result<(u16, Body)> {
        let call = call(Server::Api(node.addresses[0]));
        unless_passing_fault(call.path.clone(), self.machines.connect(node).await?.download(call).await?).await
    }
}

async fn unless_passing_fault(path: String, response: (u16, Body)) -> Result<(u16, Body)> {
    // An eviction's 500 is a verdict on the pod's budgets, not a passing fault.
    let is_eviction = path.contains("/eviction");
    match response {
        (status @ 500.., mut body) if !is_eviction => {
            let mut text = String::new();
            tokio::io::AsyncReadExt::read_to_string(&mut body, &mut text).await?;
            if skeg_kube::is_verdict(&text) {
                return Ok((status, Box::pin(std::io::Cursor::new(text))));
            }
            bail!("status {status}: {:.300}", text.trim())
        }
        response => Ok(response),
    }
}
