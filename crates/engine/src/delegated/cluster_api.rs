//! Cluster API as a delegate: a provider's template, filled from the cluster file.

use std::collections::HashSet;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use skeg_capi::{
    Config, Describe, GenerateCluster, Log, Management, Part, ProviderType, Replicas, TemplateSource, is_cluster,
};
use skeg_kube::{Api, Id, conditions, is_stale, unmet};
use skeg_spec::{Cluster, WaitFor};

use super::{Delegate, Delegation, Rendered, Rendering};
use crate::{Engine, refuse};

/// The pin that holds the provider of the template, as `NAME:VERSION`.
const PIN: &str = "infrastructure";

pub(super) struct ClusterApi {
    management: Management,
    name: String,
    settings: skeg_spec::ClusterApi,
}

impl ClusterApi {
    pub async fn connect(engine: &Engine, cluster: &Cluster, settings: &skeg_spec::ClusterApi) -> Result<Self> {
        let management = Management::connect(settings.kubeconfig.as_deref(), settings.context.as_deref()).await?;
        let management = Management { timeout: engine.options.timeout, ..management };
        Ok(Self { management, name: cluster.metadata.name.clone(), settings: settings.clone() })
    }

    /// An upgrade of the provider must not bring another template, and with it new machines.
    async fn source(&self, config: &Config, record: &mut Delegation) -> Result<TemplateSource> {
        if let Some(file) = &self.settings.template {
            return Ok(TemplateSource::Url(file.display().to_string()));
        }
        let named = |text: Option<&String>| text.map(|text| ProviderType::Infrastructure.named(text)).transpose();
        let asked = named(self.settings.infrastructure.as_ref())?;
        let pinned = named(record.pins.get(PIN))?;
        let pinned =
            pinned.filter(|pinned| asked.iter().all(|asked| asked.version.is_none() && asked.name == pinned.name));
        let (asked, log) = (pinned.or(asked), Log::default());
        let provider = GenerateCluster::provider(asked.as_ref(), config, Some(&self.management), &log).await?;
        record
            .pins
            .extend(provider.version.as_ref().map(|version| (PIN.into(), format!("{}:{version}", provider.name))));
        Ok(TemplateSource::Provider { provider: Some(provider), flavor: self.settings.flavor.clone() })
    }
}

#[async_trait]
impl Delegate for ClusterApi {
    fn api(&self) -> &Api {
        &self.management.api
    }

    async fn render(&self, record: &mut Delegation) -> Result<Rendering> {
        let (file, mut secrets) =
            (self.settings.config_file.as_ref().map(|file| file.display().to_string()), Vec::new());
        let mut config = Config::load(file.as_deref()).await?;
        self.settings.variables.iter().for_each(|(name, value)| config.set(name, value));
        for (name, file) in &self.settings.secret_variables {
            let value = skeg_capi::read_text(file)?.trim_end().to_owned();
            config.set(name, &value);
            secrets.push(value);
        }
        let (listing, namespace) = (record.listing(), self.settings.namespace());
        let generate = GenerateCluster {
            name: self.name.clone(),
            source: self.source(&config, record).await?,
            namespace: Some(namespace.into()),
            kubernetes_version: Some(format!("v{}", record.version).parse()?),
            control_planes: Some(listing.control_planes.try_into()?),
            workers: Some(listing.workers.try_into()?),
        };
        // What a cluster of another name would get too is not this one's own.
        let other = GenerateCluster { name: format!("{}-other", self.name), ..generate.clone() };
        let (management, log) = (Some(&self.management), Log::default());
        let (mut objects, others) =
            tokio::try_join!(generate.run(&config, management, &log), other.run(&config, management, &log))?;
        let shared: HashSet<_> = others.iter().map(Id::of).collect();
        let clusters: Vec<_> = objects.iter().map(Id::of).filter(is_cluster).collect();
        let root = match &clusters[..] {
            [root] if root.name == self.name && !shared.contains(root) => root.clone(),
            _ => refuse!("the template must have exactly one Cluster, named ${{CLUSTER_NAME}}"),
        };
        objects.retain(|object| object["kind"] != "Namespace");
        // A class that exists is taken to have its templates, and a Cluster to have everything.
        objects.sort_by_key(|object| (is_cluster(&Id::of(object)), object["kind"] == "ClusterClass"));
        let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        let rendered =
            objects.into_iter().map(|object| Rendered { is_shared: shared.contains(&Id::of(&object)), object });
        let objects = [Rendered { object: home, is_shared: true }].into_iter().chain(rendered).collect();
        Ok(Rendering { root, objects, secrets })
    }

    fn objection(&self, root: &Value) -> Option<&'static str> {
        skeg_capi::is_paused(root).then_some("is paused, as during a move")
    }

    fn obstacles(&self, object: &Value) -> Vec<String> {
        let id = Id::of(object);
        match (is_cluster(&id), self.settings.wait_for) {
            (true, WaitFor::ControlPlane) => unmet(object, &["ControlPlaneInitialized"]),
            (false, WaitFor::ControlPlane) => Vec::new(),
            (true, WaitFor::Machines) => {
                // The machines of a class are known only through these.
                let busy = conditions(object).filter(|condition| match condition.kind {
                    "RollingOut" | "ScalingUp" | "ScalingDown" => condition.status == "True",
                    "TopologyReconciled" => !condition.is("True"),
                    _ => false,
                });
                let main = if id.api_version.ends_with("/v1beta1") { "Ready" } else { "Available" };
                unmet(object, &[main]).into_iter().chain(busy.map(|condition| condition.to_string())).collect()
            }
            (false, WaitFor::Machines) => Vec::from_iter(Replicas::of(object).and_then(|replicas| {
                let Replicas { desired, current, ready, up_to_date, .. } = replicas;
                match is_stale(object, &object["status"]["observedGeneration"]) {
                    true => Some("its controller has not seen the latest change yet".into()),
                    false => ([current, ready, up_to_date] != [desired; 3]).then(|| {
                        format!("it has {current} of {desired} machines, {ready} ready and {up_to_date} up to date")
                    }),
                }
            })),
        }
    }

    async fn credentials(&self) -> Result<String> {
        self.management.kubeconfig(Some(self.settings.namespace()), &self.name).await
    }

    async fn tree(&self) -> Result<Part> {
        let namespace = Some(self.settings.namespace().into());
        Describe { name: self.name.clone(), namespace, ..Describe::default() }.run(&self.management).await
    }
}
