//! Renders a cluster file's add-ons into objects. Nothing here reaches a cluster.
//!
//! [`Renderer::inputs`] puts all that the add-ons need into the cache, and lists those files and the images that
//! their objects name. With a bundle of those files as the origin nothing is downloaded, and the add-ons' own
//! manifests, folders and charts may be absent.

mod catalogue;
mod chart;
mod documents;
mod edit;
mod plugin;
mod random;
mod sources;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_artifacts::{Artifacts, CachedFile, Origin};
use skeg_spec::{Addon, Phase, Spec, Version};

pub use documents::{normalize, objects, parse, to_yaml};
pub use edit::images;
pub use random::{keep_random_values, renew_checksums};

use chart::Template;
use edit::Edits;
use sources::Sources;

#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub artifacts: &'a Artifacts,
    pub origin: &'a Origin,
    /// The cluster's name.
    pub cluster: &'a str,
    pub spec: &'a Spec,
    pub kubernetes: Version,
    /// The versions of catalogue entries that the cluster already has, by name.
    pub versions: &'a BTreeMap<String, String>,
    /// Whether to download again what no digest pins.
    pub refresh: bool,
}

/// An add-on whose sources are at hand.
pub struct Prepared {
    pub name: String,
    /// That of its catalogue entry.
    pub version: Option<String>,
    /// The one to make, and to put objects in that name none.
    pub namespace: Option<String>,
    pub phase: Phase,
    pub wait: bool,
    /// Of all that a chart is rendered from. Other add-ons have none.
    pub fingerprint: Option<String>,
    content: Content,
    edits: Edits,
    secrets: Vec<String>,
}

enum Content {
    Objects(Vec<Value>),
    Chart(Box<Template>),
}

/// All that a cluster's add-ons need.
#[derive(Debug, Default)]
pub struct Inputs {
    /// Charts, manifests and this machine's `helm` and `kustomize`, by name. Files of values are not among them.
    pub files: BTreeMap<String, CachedFile>,
    /// Those of their containers. An operator may start others.
    pub images: BTreeSet<String>,
}

impl Renderer<'_> {
    /// The add-ons in the order in which they are applied: the network plug-in, the early ones, the late ones.
    pub async fn prepare(self) -> Result<Vec<Prepared>> {
        self.prepare_from(&Sources::new(self, false)).await
    }

    pub async fn inputs(self) -> Result<Inputs> {
        let sources = Sources::new(self, true);
        let addons = self.prepare_from(&sources).await?;
        let mut objects = try_join_all(addons.iter().map(Prepared::render)).await?.concat();
        let images = objects.iter_mut().flat_map(edit::images).map(|image| image.clone()).collect();
        Ok(Inputs { files: sources.into_files(), images })
    }

    async fn prepare_from(self, sources: &Sources<'_>) -> Result<Vec<Prepared>> {
        let plugin = self.spec.network.plugin.addon();
        let (listed, others): (Vec<_>, Vec<_>) =
            self.spec.addons.iter().partition(|addon| Some(&*addon.name) == plugin);
        let plugin = plugin.map(|name| {
            let unlisted = Addon { name: name.into(), ..Addon::default() };
            Addon { phase: Some(Phase::Early), ..listed.first().copied().cloned().unwrap_or(unlisted) }
        });
        let mut addons = try_join_all(plugin.iter().chain(others).map(|addon| async move {
            self.prepare_one(addon, sources).await.with_context(|| format!("add-on `{}`", addon.name))
        }))
        .await?;
        addons.sort_by_key(|addon| addon.phase);
        Ok(addons)
    }

    /// What the catalogue's entries may know of the cluster.
    fn facts(self) -> Value {
        let provider = &self.spec.provider;
        let hetzner = provider.hetzner.as_ref().map(|hetzner| {
            json!({"network": hetzner.network.as_deref().unwrap_or(self.cluster), "location": hetzner.locations()[0]})
        });
        json!({
            "oidc": self.spec.security.oidc,
            "provider": {"hetzner": hetzner, "aws": provider.aws},
            "minorTag": format!("v{}", Version { patch: 0, ..self.kubernetes }),
        })
    }

    async fn prepare_one(self, addon: &Addon, sources: &Sources<'_>) -> Result<Prepared> {
        let version = addon.version.as_ref().or(self.versions.get(&addon.name)).map(String::as_str);
        let entry = if addon.has_source() { Default::default() } else { catalogue::entry(&addon.name, version)? };
        let source = if addon.has_source() { addon } else { &entry.addon };
        let namespace = addon.namespace.clone().or(entry.addon.namespace.clone());

        let mut given = values::Given::read(addon)?;
        let mut brought = json!({"values": entry.addon.values, "objects": entry.objects});
        let mut facts = self.facts();
        facts["values"] = given.over(json!({}))?;
        catalogue::fill(&mut brought, &facts)?;
        let edits = Edits {
            added: serde_json::from_value(brought["objects"].take())?,
            network: Some(self.spec.network.clone()).filter(|network| network.plugin.addon() == Some(&addon.name)),
            patches: [&entry.addon.patches[..], &addon.patches].concat(),
            images: [entry.addon.images.clone(), addon.images.clone()],
            repository: self.origin.registries.repository.clone(),
            bundled: self.origin.bundle.iter().flat_map(|bundle| bundle.contents.image_names()).cloned().collect(),
        };
        let (content, fingerprint) = match &source.chart {
            None => (Content::Objects(sources.objects(source).await?), None),
            Some(chart) => {
                let mut defaults = brought["values"].take();
                if edits.network.is_some() {
                    values::overlay(&mut defaults, plugin::values(self.spec));
                }
                let (helm, (path, digest)) = tokio::try_join!(sources.helm(), sources.chart(source, chart))?;
                let (release, namespace) = (&addon.name, namespace.as_deref().unwrap_or("default"));
                let template =
                    Template::new(helm, path, release, namespace, self.kubernetes, chart, given.over(defaults)?);
                let fingerprint = skeg_protocol::sha256(serde_json::to_vec(&(digest, &template, &edits))?);
                (Content::Chart(template.into()), Some(fingerprint))
            }
        };
        Ok(Prepared {
            name: addon.name.clone(),
            version: entry.addon.version,
            namespace,
            phase: addon.phase.or(entry.addon.phase).unwrap_or(Phase::Late),
            wait: addon.wait.unwrap_or(true),
            fingerprint,
            content,
            edits,
            secrets: given.take_secrets(),
        })
    }
}

impl Prepared {
    /// A chart may give other values at each call.
    pub async fn render(&self) -> Result<Vec<Value>> {
        let rendering = async {
            self.edits.apply(match &self.content {
                Content::Objects(objects) => objects.clone(),
                Content::Chart(template) => template.render().await?,
            })
        };
        rendering.await.map_err(|error| self.blame(error))
    }

    /// Names the add-on in an error, and takes its secret values out of it.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow::anyhow!("add-on `{}`: {}", self.name, self.redact(format!("{error:#}")))
    }

    pub fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "<secret>"))
    }
}
