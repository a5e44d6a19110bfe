//! One end of a move: this machine's state, or a namespace of a management cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use skeg_engine::{Engine, Place};
use skeg_kube::Api;
use skeg_spec::{Cluster, bad_input};
use skeg_state::{Holder, Lock, Store};

use super::declare::{Declaration, MADE_BY_MOVE, declare_moved, secret_name};
use super::judge;
use crate::admission::last_applied;
use crate::files::{self, Files, copy_path};
use crate::refuse;
use crate::resource::{Key, PREFIX, Reason, Resource, TRIAL};

pub struct Management {
    pub kubeconfig: PathBuf,
    pub context: Option<String>,
    pub namespace: String,
}

struct Remote {
    api: Api,
    key: Key,
    /// The UID of its `kube-system`.
    identity: String,
    management: Management,
}

pub struct Side<'a> {
    engine: &'a Engine,
    name: &'a str,
    remote: Option<Remote>,
    pub store: Store,
    pub place: Place,
}

/// A cluster's file, with paths on this machine. Files that came out of Secrets last as long as it does.
pub struct Cargo {
    cluster: Cluster,
    scratch: Option<PathBuf>,
}

impl Drop for Cargo {
    fn drop(&mut self) {
        self.scratch.iter().for_each(|folder| _ = std::fs::remove_dir_all(folder));
    }
}

async fn connect(kubeconfig: &std::path::Path, context: Option<&str>) -> Result<(Api, String)> {
    let api = Api::connect(Some(kubeconfig), context).await.map_err(bad_input)?;
    let system = api.get::<Value>("/api/v1/namespaces/kube-system").await;
    let system = system.with_context(|| format!("cannot reach the cluster of {}", kubeconfig.display()))?;
    let identity = system.unwrap_or_default()["metadata"]["uid"].as_str().context("it has no `kube-system`")?.into();
    Ok((api, identity))
}

impl<'a> Side<'a> {
    pub async fn open(engine: &'a Engine, management: Option<Management>, name: &'a str) -> Result<Self> {
        let Some(management) = management else {
            let store = engine.store().clone();
            let id = store.location().to_string();
            let place = Place { name: format!("the state in {id}"), id };
            return Ok(Self { engine, name, remote: None, store, place });
        };
        let (api, identity) = connect(&management.kubeconfig, management.context.as_deref()).await?;
        let key = management.key(name);
        let name_for_people =
            format!("namespace `{}` of the cluster of {}", key.namespace, management.kubeconfig.display());
        let place = Place { id: format!("{identity}/{}", key.namespace), name: name_for_people };
        let store = Store::open(&key.location(&api)).await?;
        Ok(Self { engine, name, remote: Some(Remote { api, key, identity, management }), store, place })
    }

    pub async fn locked<T>(&self, work: impl AsyncFnOnce(&Lock) -> Result<T>) -> Result<T> {
        let lock = self.store.lock(self.name, Holder::current("skeg move")).await?;
        let outcome = work(&lock).await;
        let released = lock.release().await;
        outcome.and_then(|value| released.map(|()| value))
    }

    pub async fn require_controller(&self) -> Result<()> {
        let Some(Remote { api, key, .. }) = &self.remote else { return Ok(()) };
        if !skeg_state::has_leader(api).await? {
            refuse!("no controller serves {}; see `skeg fleet init`", self.place.name);
        }
        if api.get::<Value>(&format!("/api/v1/namespaces/{}", key.namespace)).await?.is_none() {
            refuse!("there is no {}", self.place.name);
        }
        Ok(())
    }

    pub async fn require_free_name(&self) -> Result<()> {
        let Some(Remote { api, key, .. }) = &self.remote else { return Ok(()) };
        if key.get(api).await?.is_some() {
            refuse!("{} has a Cluster `{}` already", self.place.name, key.name);
        }
        Ok(())
    }

    /// All that the target needs besides the document.
    pub async fn cargo(&self, document: &Value) -> Result<Cargo> {
        let Some(before) = last_applied(document).filter(|_| document["delegated"]["inGit"] != true) else {
            refuse!("skeg only follows `{}`, so there is nothing to move", self.name);
        };
        let Some(Remote { api, key, management, .. }) = &self.remote else {
            return Ok(Cargo { cluster: before, scratch: None });
        };
        let Some(resource) = key.get(api).await?.filter(|it| it.is_applied() && !it.is_deleted()) else {
            refuse!("the Cluster `{key}` is gone, or has an edit that is not applied yet");
        };
        let scratch = self.engine.folder_of(self.name).join("moving");
        let mut cargo = Cargo { cluster: before, scratch: Some(scratch.clone()) };
        cargo.cluster = Files::resolve(api, &resource, Some(&cargo.cluster), scratch).await?.1;
        if let Some(hosted) = cargo.cluster.spec.control_plane.hosted.as_mut().filter(|it| it.kubeconfig.is_none()) {
            hosted.kubeconfig = Some(std::path::absolute(&management.kubeconfig)?);
            hosted.context.clone_from(&management.context);
        }
        // Other annotations, and Flux's labels, tell of who applied it at the source.
        let metadata = &mut cargo.cluster.metadata;
        (metadata.labels, metadata.annotations) = (resource.metadata.labels, resource.metadata.annotations);
        metadata.labels.retain(|name, _| !name.contains("fluxcd.io/"));
        metadata.annotations.retain(|name, _| name.starts_with(PREFIX) && name != TRIAL);
        Ok(cargo)
    }

    /// Refuses a cluster that cannot be declared here. It writes nothing.
    pub async fn prepare(&self, cargo: &Cargo) -> Result<Option<Declaration>> {
        let Some(Remote { api, key, identity, .. }) = &self.remote else { return Ok(None) };
        let (mut cluster, namespace) = (cargo.cluster.clone(), cargo.cluster.hosted_namespace());
        if let Some(hosted) = &mut cluster.spec.control_plane.hosted {
            hosted.namespace = Some(namespace);
            if let Some(kubeconfig) = &hosted.kubeconfig
                && connect(kubeconfig, hosted.context.as_deref()).await?.1 == *identity
            {
                (hosted.kubeconfig, hosted.context) = (None, None);
            }
        }
        let declaration = declare_moved(key, &cluster)?;
        if api.get::<Value>(&secret_path(key)).await?.is_some_and(|secret| !is_made_by_move(&secret)) {
            refuse!("{} has a Secret `{}` already", self.place.name, secret_name(key));
        }
        Ok(Some(declaration))
    }

    fn cluster_file(&self) -> PathBuf {
        self.engine.folder_of(self.name).join("cluster.yaml")
    }

    /// Declares the cluster here, and has this side plan it from the document.
    pub async fn try_out(
        &self,
        document: &Value,
        cargo: &Cargo,
        declaration: Option<Declaration>,
        timeout: Duration,
    ) -> Result<()> {
        let Some((Remote { api, key, .. }, Declaration { secret, mut resource, .. })) =
            self.remote.as_ref().zip(declaration)
        else {
            return judge(&self.engine.plan_with(document, &self.settle_files(cargo)?).await?);
        };
        let ticket = skeg_pki::random_hex::<8>()?;
        resource["metadata"]["annotations"][TRIAL] = json!(ticket);
        api.apply(&secret).await?;
        api.apply(&resource).await?;
        let is_judged = |it: &Resource| it.status.trial.as_ref() == Some(&ticket);
        let judged = await_resource(api, key, timeout, is_judged).await?;
        ensure!(judged.is(Reason::Moving), "{}", message(&judged));
        Ok(())
    }

    /// Gives the cargo's files a lasting place, beside a cluster file that names them.
    fn settle_files(&self, cargo: &Cargo) -> Result<Cluster> {
        let (folder, mut text) = (self.engine.folder_of(self.name).join("files"), json!(cargo.cluster).to_string());
        if let Some(scratch) = cargo.scratch.as_ref().filter(|scratch| scratch.exists()) {
            for file in std::fs::read_dir(scratch)? {
                let file = file?;
                let lasting = folder.join(file.file_name());
                files::write(&lasting, &std::fs::read(file.path())?)?;
                text = text.replace(&json!(file.path()).to_string(), &json!(lasting).to_string());
            }
        }
        let cluster: Cluster = serde_json::from_str(&text)?;
        files::write(&self.cluster_file(), serde_saphyr::to_string(&cluster)?.as_bytes()).map(|()| cluster)
    }

    /// Has this side, which owns the cluster now, apply it once.
    pub async fn take_on(&self, timeout: Duration) -> Result<()> {
        let Some(Remote { api, key, .. }) = &self.remote else {
            return self.engine.apply(&skeg_spec::load(&self.cluster_file())?[0]).await.map(drop);
        };
        api.merge(&key.path(), &json!({"metadata": {"annotations": {TRIAL: null}}})).await?;
        await_resource(api, key, timeout, |it| it.is(Reason::Ready) || it.is(Reason::Paused)).await.map(drop)
    }

    /// Removes what declares the cluster here. The state does not own it, so nothing is destroyed.
    pub async fn withdraw(&self) -> Result<()> {
        let Some(Remote { api, key, .. }) = &self.remote else { return Ok(()) };
        api.delete(&key.path()).await?;
        key.set_finalizer(api, false).await?;
        if key.get(api).await?.is_some() {
            bail!("a finalizer that is not skeg's holds the Cluster `{key}`; run this again once it is gone");
        }
        if api.get::<Value>(&secret_path(key)).await?.is_some_and(|secret| is_made_by_move(&secret)) {
            api.delete(&secret_path(key)).await?;
        }
        api.delete(&copy_path(key)).await
    }
}

fn secret_path(key: &Key) -> String {
    format!("/api/v1/namespaces/{}/secrets/{}", key.namespace, secret_name(key))
}

fn is_made_by_move(secret: &Value) -> bool {
    secret["metadata"]["annotations"][MADE_BY_MOVE].is_string()
}

fn message(resource: &Resource) -> &str {
    resource.condition().map_or("the controller has not looked at it", |condition| &condition.message)
}

async fn await_resource(
    api: &Api,
    key: &Key,
    timeout: Duration,
    holds: impl Fn(&Resource) -> bool,
) -> Result<Resource> {
    let check = |resource: &Resource| holds(resource).then_some(()).ok_or_else(|| message(resource).to_owned());
    api.wait(&key.collection(), &key.name, timeout, check).await?;
    key.get(api).await?.with_context(|| format!("the Cluster `{key}` has vanished"))
}
