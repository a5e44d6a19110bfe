//! etcd's membership, through its JSON gateway on each control plane.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::select_ok;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skeg_plan::EtcdMember;
use skeg_protocol::Connection;
use skeg_protocol::calls::{Http, Server};
use skeg_providers::Machine;
use skeg_render::{Member, peer_url};
use tokio::io::AsyncReadExt;

use crate::control_plane::ControlPlane;

const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// The gateway writes 64-bit numbers as text, and leaves out what is zero or empty.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Listed {
    #[serde(rename = "ID")]
    id: String,
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub learner: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    members: Vec<Listed>,
    leader: String,
}

impl Listed {
    pub fn id(&self) -> Result<u64> {
        self.id.parse().context("etcd gave a member no ID")
    }

    pub fn is(&self, member: &Member) -> bool {
        self.peer_urls.contains(&peer_url(member))
    }
}

/// One call to the member behind `connection`, with no deadline.
pub(crate) async fn ask<T: DeserializeOwned>(connection: &Connection, call: &str, request: Value) -> Result<T> {
    let (path, body) = (format!("/v3/{call}"), request.to_string().into());
    let http = Http { server: Server::Etcd, method: "POST".into(), path, headers: Vec::new(), body };
    let (status, mut body) = connection.download(http).await?;
    let mut text = String::new();
    body.read_to_string(&mut text).await?;
    if status != 200 {
        let message =
            serde_json::from_str::<Value>(&text).ok().and_then(|error| error["message"].as_str().map(String::from));
        bail!(message.unwrap_or(text));
    }
    Ok(serde_json::from_str(&text)?)
}

impl ControlPlane {
    pub async fn etcd<T: DeserializeOwned>(&self, node: &Machine, call: &str, request: Value) -> Result<T> {
        self.etcd_within(node, call, request, CALL_DEADLINE).await
    }

    pub async fn etcd_within<T: DeserializeOwned>(
        &self,
        node: &Machine,
        call: &str,
        request: Value,
        deadline: Duration,
    ) -> Result<T> {
        let exchange = async {
            match &self.hosted {
                Some(hosted) => ask(&hosted.pod(Some(&node.name)).await?.1, call, request).await,
                None => ask(&self.machines.connect(node).await?, call, request).await,
            }
        };
        let answer = tokio::time::timeout(deadline, exchange).await.unwrap_or_else(|_| Err(anyhow!("no answer")));
        answer.with_context(|| format!("etcd on `{}`", node.name))
    }

    /// The members, and a node that could list them. Only a voter with a quorum can.
    pub async fn etcd_members<'a>(
        &self,
        among: impl Iterator<Item = &'a Machine>,
    ) -> Result<(&'a Machine, Vec<Listed>)> {
        let list = |node| async move {
            let answer: Answer = self.etcd(node, "cluster/member/list", json!({"linearizable": true})).await?;
            anyhow::Ok((node, answer.members))
        };
        let asking: Vec<_> = among.map(|node| Box::pin(list(node))).collect();
        anyhow::ensure!(!asking.is_empty(), "no etcd member is healthy");
        Ok(select_ok(asking).await?.0)
    }

    /// etcd's own view. `healthy` names the nodes whose member has just answered a consistent read.
    pub async fn etcd_view(&self, members: &[Member], healthy: &[&str]) -> Result<Vec<EtcdMember>> {
        let (witness, listed) =
            self.etcd_members(self.nodes.iter().filter(|node| healthy.contains(&&*node.name))).await?;
        let status: Answer = self.etcd(witness, "maintenance/status", json!({})).await?;
        let view = |listed: &Listed| {
            let node = members.iter().find(|member| listed.is(member)).map(|member| member.name.clone());
            let healthy = node.as_deref().is_some_and(|node| healthy.contains(&node));
            Ok(EtcdMember {
                id: listed.id()?,
                node,
                learner: listed.learner,
                leader: listed.id == status.leader,
                healthy,
            })
        };
        listed.iter().map(view).collect()
    }

    /// The members as some node other than `subject` lists them.
    pub async fn etcd_others(&self, subject: Option<&str>) -> Result<(&Machine, Vec<Listed>)> {
        self.etcd_members(self.nodes.iter().filter(|node| Some(&*node.name) != subject)).await
    }

    pub async fn add_learner(&self, member: &Member) -> Result<()> {
        let (through, listed) = self.etcd_others(Some(&member.name)).await?;
        if !listed.iter().any(|listed| listed.is(member)) {
            let request = json!({"peerURLs": [peer_url(member)], "isLearner": true});
            self.etcd::<Value>(through, "cluster/member/add", request).await?;
        }
        Ok(())
    }

    /// etcd refuses until the learner has caught up.
    pub async fn promote(&self, member: &Member) -> Result<()> {
        let (through, listed) = self.etcd_others(Some(&member.name)).await?;
        let learner = listed.iter().find(|listed| listed.is(member)).context("it is not a member")?;
        if learner.learner {
            self.etcd::<Value>(through, "cluster/member/promote", json!({"ID": learner.id})).await?;
        }
        Ok(())
    }

    pub async fn remove_member(&self, id: u64, node: Option<&str>) -> Result<()> {
        let (through, listed) = self.etcd_others(node).await?;
        if listed.iter().any(|listed| listed.id == id.to_string()) {
            self.etcd::<Value>(through, "cluster/member/remove", json!({"ID": id.to_string()})).await?;
        }
        Ok(())
    }

    pub async fn move_leader(&self, from: &Machine, to: u64) -> Result<()> {
        self.etcd::<Value>(from, "maintenance/transfer-leadership", json!({"targetID": to.to_string()})).await.map(drop)
    }
}

impl crate::survey::Survey {
    /// The name of a node or pod whose member serves, and a connection to it.
    pub async fn any_etcd_member(&self) -> Result<(String, Connection)> {
        if let Some(hosted) = &self.hosted {
            return hosted.direct()?.await_pod(None).await;
        }
        let (node, _) = self.control_plane.etcd_others(None).await?;
        Ok((node.name.clone(), self.control_plane.machines.connect(node).await?))
    }
}
