//! Clusters that somebody else made and runs. skeg keeps a kubeconfig, and only ever reads from them.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_kube::{Api, conditions};
use skeg_spec::{CONTROL_PLANE_POOL, Cluster, Role, Version, bad_input};

use crate::commands::context_name;
use crate::node_object::{NODES, upstream_version};
use crate::{BadInput, Engine, Listing, NodeStatus, Status, refuse};

const FORMAT: u32 = 1;
/// The one key of the stored document.
const KEY: &str = "registered";

/// What was seen when the cluster was registered.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Registration {
    format: u32,
    name: String,
    /// It has one context, and names no file of certificates.
    pub kubeconfig: Value,
    version: Version,
    control_planes: usize,
    workers: usize,
}

/// For every command but those that only look.
pub(crate) fn refuse_registered(document: &Value) -> Result<()> {
    if let Some(name) = document[KEY]["name"].as_str() {
        refuse!("`{name}` is only registered, and takes only status, kubeconfig and `skeg fleet unregister`");
    }
    Ok(())
}

/// One context of a file, with the files that it names inside.
fn extract(name: &str, file: &Path, context: Option<&str>) -> Result<Value> {
    let whole = json!(Kubeconfig::read_from(file).map_err(|_| anyhow!("cannot read {}", file.display()))?);
    let entry = |kind: &str, name: &Value| {
        let mut entries = whole[format!("{kind}s")].as_array().into_iter().flatten();
        entries.find(|entry| entry["name"] == *name).map_or(json!({}), |entry| entry[kind].clone())
    };
    let context = entry("context", &context.map_or_else(|| whole["current-context"].clone(), Into::into));
    let [mut cluster, mut user] = ["cluster", "user"].map(|kind| entry(kind, &context[kind]));
    for fields in [&mut cluster, &mut user].into_iter().filter_map(Value::as_object_mut) {
        for field in ["certificate-authority", "client-certificate", "client-key"] {
            if let Some(Value::String(path)) = fields.remove(field) {
                let content = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
                fields.entry(format!("{field}-data")).or_insert(BASE64_STANDARD.encode(content).into());
            }
        }
    }
    Ok(skeg_pki::kubeconfig(&context_name(name), cluster, user))
}

fn node_status(node: &Value) -> NodeStatus {
    let roles = ["control-plane", "master"].map(|role| format!("node-role.kubernetes.io/{role}"));
    let leads = roles.iter().any(|role| node["metadata"]["labels"][role].is_string());
    let addresses = node["status"]["addresses"].as_array().into_iter().flatten();
    let ready = conditions(node).find(|condition| condition.kind == "Ready");
    let is_ready = ready.is_some_and(|ready| ready.is("True"));
    NodeStatus {
        name: node["metadata"]["name"].as_str().unwrap_or_default().into(),
        role: if leads { Role::ControlPlane } else { Role::Worker },
        pool: if leads { CONTROL_PLANE_POOL } else { "worker" }.into(),
        addresses: addresses.filter_map(|address| address["address"].as_str()?.parse().ok()).collect(),
        state: if is_ready { "ready" } else { "not ready" },
        cordoned: node["spec"]["unschedulable"] == true,
        reboot_wanted: false,
        components: Vec::new(),
        problem: ready.filter(|_| !is_ready).map(|ready| ready.to_string()),
    }
}

impl Registration {
    fn of(document: &Value) -> Result<Option<Self>> {
        document.get(KEY).map(|stored| crate::stored::open("the cluster's record", stored, FORMAT)).transpose()
    }

    pub fn listing(&self) -> Listing {
        Listing {
            name: self.name.clone(),
            provider: KEY,
            version: self.version.into(),
            control_planes: self.control_planes,
            workers: self.workers,
            endpoint: self.kubeconfig["clusters"][0]["cluster"]["server"].as_str().map(Into::into),
        }
    }

    /// Asks the cluster, and takes its version and size from the answer.
    async fn look(&mut self, engine: &Engine) -> Result<Vec<NodeStatus>> {
        let asking = async {
            let kubeconfig =
                serde_json::from_value(self.kubeconfig.clone()).map_err(|_| anyhow!("its kubeconfig is damaged"))?;
            let api =
                Api(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?.try_into()?);
            tokio::try_join!(api.get::<Value>("/version"), api.list::<Value>(NODES, None))
        };
        let answer = tokio::time::timeout(engine.options.timeout.min(std::time::Duration::from_secs(20)), asking).await;
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        let (about, nodes) =
            answer.map_err(|error| anyhow!("cannot ask `{}`: {}", self.name, skeg_kube::reason(&error)))?;
        let version = about.and_then(|about| upstream_version(about["gitVersion"].as_str()?));
        self.version = version.context("the server tells no version")?;
        let nodes: Vec<_> = nodes.iter().map(node_status).collect();
        self.control_planes = nodes.iter().filter(|node| node.pool == CONTROL_PLANE_POOL).count();
        self.workers = nodes.len() - self.control_planes;
        Ok(nodes)
    }

    pub async fn status(mut self, engine: &Engine) -> Status {
        let nodes = self.look(engine).await.map_err(|error| engine.notice(format!("{error:#}"))).ok();
        let state = match &nodes {
            None => "down",
            Some(nodes) if nodes.iter().all(|node| node.state == "ready") => "healthy",
            Some(_) => "degraded",
        };
        let (cluster, nodes) = (self.listing(), nodes.unwrap_or_default());
        Status { cluster, state, nodes, etcd: Vec::new(), objects: None, subnets: None }
    }
}

impl Engine {
    pub(crate) async fn registration(&self, name: &str) -> Result<Option<Registration>> {
        let document = if skeg_state::is_name(name) { self.store.read::<Value>(name).await? } else { None };
        document.as_ref().map_or(Ok(None), Registration::of)
    }

    /// Doing it again takes new credentials.
    pub async fn register(&self, name: &str, file: &Path, context: Option<&str>) -> Result<Listing> {
        Cluster::named(name).check()?;
        let kubeconfig = Api::connect(Some(file), context).await.and_then(|_| extract(name, file, context));
        let kubeconfig = kubeconfig.map_err(bad_input)?;
        let (name, version) = (name.to_owned(), Version::default());
        let mut new = Registration { format: FORMAT, name, kubeconfig, version, control_planes: 0, workers: 0 };
        new.look(self).await?;
        self.locked(&new.name, async |lock| {
            if self.store.read::<Value>(&new.name).await?.is_some_and(|document| document.get(KEY).is_none()) {
                refuse!("there is a cluster named `{}` already", new.name);
            }
            lock.write(&json!({KEY: new})).await?;
            lock.log(&self.entry("register".into(), skeg_state::Outcome::Done)).await
        })
        .await?;
        Ok(new.listing())
    }

    /// The cluster itself is not touched.
    pub async fn unregister(&self, name: &str) -> Result<()> {
        let check = async || match self.registration(name).await? {
            Some(_) => Ok(()),
            None => Err(anyhow!(BadInput(format!("there is no registered cluster named `{name}`; see `skeg list`")))),
        };
        check().await?;
        self.locked(name, async |lock| {
            check().await?;
            lock.remove().await
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_registration_opens_whole_and_a_newer_one_is_refused() {
        crate::stored::assert_is_versioned("registered-1", "/registered", |it| {
            Ok(json!({KEY: Registration::of(&it)?}))
        });
    }
}
