//! Crossplane as a delegate: EKS, AKS and GKE.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use skeg_capi::{Part, State};
use skeg_kube::{Api, Id, Kinds, conditions, poll, unmet};
use skeg_render::managed::{self, KUBECONFIG_KEY, Managed};
use skeg_spec::{Cloud, Cluster, Subnets, bad_input};

use super::changes::Changes;
use super::record::is_in_git;
use super::{Delegate, Delegated, Delegation, Rendered, Rendering, delegate};
use crate::{Engine, Outcome, Subject, refuse};

/// A cloud takes a quarter of an hour over a control plane.
const STAGE: Duration = Duration::from_secs(30 * 60);

pub(super) struct Crossplane {
    api: Api,
    cluster: Cluster,
    /// For what takes no work of the cloud's.
    timeout: Duration,
}

impl Crossplane {
    pub async fn connect(engine: &Engine, cluster: &Cluster, cloud: Cloud<'_>) -> Result<Self> {
        let skeg_spec::Crossplane { kubeconfig, context, .. } = cloud.crossplane();
        // The current context is another one tomorrow.
        if kubeconfig.is_none() && context.is_none() {
            refuse!(
                "no management cluster is named; add `kubeconfig` or `context` to `provider.{}.crossplane`",
                cloud.name()
            );
        }
        let api = Api::connect(kubeconfig.as_deref(), context.as_deref()).await;
        let api = api.map_err(bad_input)?;
        Ok(Self { api, cluster: cluster.clone(), timeout: engine.options.timeout })
    }

    fn managed(&self) -> Managed<'_> {
        Managed::of(&self.cluster).expect("it was connected with its cloud")
    }

    fn part(&self, id: &Id, live: Option<&Value>) -> Part {
        let obstacles = live.map_or_else(|| vec!["it does not exist".into()], |live| self.obstacles(live));
        let status = if obstacles.is_empty() { "True" } else { "False" }.into();
        let state = State { kind: "Ready".into(), status, message: obstacles.join("; "), ..State::default() };
        Part { name: format!("{}/{}", id.kind, id.name), state: Some(state), ..Part::default() }
    }
}

#[async_trait]
impl Delegate for Crossplane {
    fn api(&self) -> &Api {
        &self.api
    }

    async fn render(&self, _: &mut Delegation) -> Result<Rendering> {
        let (managed, objects) = (self.managed(), self.managed().objects());
        let root = objects.iter().map(Id::of).find(|id| managed::is_root(&id.kind)).context("there is no cluster")?;
        let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": managed.secret().0}});
        // Objects are awaited from the last to the first. Crossplane takes them in any order.
        let own = objects.into_iter().rev().map(|object| Rendered { object, is_shared: false });
        let objects = [Rendered { object: home, is_shared: true }].into_iter().chain(own).collect();
        Ok(Rendering { root, objects, secrets: Vec::new() })
    }

    fn objection(&self, root: &Value) -> Option<&'static str> {
        let metadata = &root["metadata"];
        if metadata["labels"]["kustomize.toolkit.fluxcd.io/name"].is_string() {
            return Some("is Flux's; change it with `skeg fleet update`");
        }
        (metadata["annotations"]["crossplane.io/paused"] == "true").then_some("is paused")
    }

    /// The first stage that is not reached: Synced, Ready, and the cloud's own account of version and size.
    fn obstacles(&self, object: &Value) -> Vec<String> {
        let failed = conditions(object).filter(|it| it.kind == "LastAsyncOperation" && it.status == "False");
        let synced = unmet(object, &["Synced"]).into_iter().chain(failed.map(|it| it.to_string())).collect();
        let stages = [synced, unmet(object, &["Ready"]), managed::obstacles(object)];
        stages.into_iter().find(|stage: &Vec<String>| !stage.is_empty()).unwrap_or_default()
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.managed().cloud.crossplane().timeout.map_or(STAGE, |timeout| timeout.0))
    }

    fn is_pool(&self, id: &Id) -> bool {
        managed::is_pool(&id.kind)
    }

    /// GKE's kubeconfig has no user, since Google's own program signs people in.
    fn user(&self) -> Option<Value> {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "gke-gcloud-auth-plugin",
            "provideClusterInfo": true,
        });
        matches!(self.managed().cloud, Cloud::Gke(_)).then(|| json!({"exec": exec}))
    }

    fn subnets(&self, live: &[(Id, Value)]) -> Option<Subnets> {
        Some(managed::subnets(self.cluster.spec.provider.eks.as_ref()?, live.iter().map(|(_, object)| object)))
    }

    async fn credentials(&self) -> Result<String> {
        let (namespace, name) = self.managed().secret();
        let secret: Option<Value> = self.api.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await?;
        let data = secret.as_ref().and_then(|secret| secret["data"][KUBECONFIG_KEY].as_str());
        let data =
            data.with_context(|| format!("Crossplane has put no kubeconfig into Secret `{namespace}/{name}` yet"))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(data)?)?)
    }

    async fn await_credentials(&self) -> Result<()> {
        poll(self.timeout, || async { Ok(self.credentials().await.err().map(|error| format!("{error:#}"))) }).await
    }

    async fn tree(&self) -> Result<Part> {
        let (ids, mut kinds): (Vec<_>, _) = (self.managed().objects().iter().map(Id::of).collect(), Kinds::default());
        self.api.discover(&mut kinds, &ids).await?;
        let live = self.api.read(&kinds, &ids).await?;
        let (roots, rest): (Vec<_>, Vec<_>) = ids.iter().partition(|id| managed::is_root(&id.kind));
        let children = rest.into_iter().map(|id| self.part(id, live.get(id))).collect();
        Ok(Part { children, ..self.part(roots[0], live.get(roots[0])) })
    }
}

impl Engine {
    /// Waits for a managed cluster whose objects Flux applies, and enters it in the state.
    pub async fn follow(&self, cluster: &Cluster) -> Result<Outcome> {
        let subject = Subject::File(cluster);
        self.locked(subject.name(), async |lock| {
            self.refuse_second_owner(subject.name()).await?;
            let (delegate, mut record) = (delegate(self, cluster).await?, Delegation::intend(None, cluster)?);
            let (rendering, mut kinds) = (delegate.render(&mut record).await?, Kinds::default());
            let own: Vec<_> =
                rendering.objects.iter().filter(|it| !it.is_shared).map(|it| Id::of(&it.object)).collect();
            delegate.api().discover(&mut kinds, &own).await?;
            (record.root, record.in_git) = (Some(rendering.root), true);
            Delegated { engine: self, subject }.settle(&*delegate, record, &Changes::none(kinds, own), lock).await
        })
        .await
    }

    /// Fails if the state's cluster of this name is anything but one that a repository declares.
    pub async fn refuse_second_owner(&self, name: &str) -> Result<()> {
        if let Some(document) = self.store.read(name).await?.filter(|document| !is_in_git(document)) {
            crate::fleet::refuse_moving(&document)?;
            refuse!("`{name}` is in skeg's own state, and through Git it would get a second owner");
        }
        Ok(())
    }

    /// Drops a cluster that a repository declared from the state, and from the user's kubeconfig.
    pub async fn unfollow(&self, name: &str) -> Result<()> {
        if !self.store.read(name).await?.is_some_and(|document| is_in_git(&document)) {
            return Ok(());
        }
        self.locked(name, async |lock| match Delegation::read(self, name).await? {
            Some(record) if record.in_git => super::commands::forget(&record, lock).await,
            _ => Ok(()),
        })
        .await
    }
}
