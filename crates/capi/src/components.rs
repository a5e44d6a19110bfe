//! A provider's components, made ready for one management cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};
use skeg_kube::Id;

use crate::objects::{INSTALLED, PROVIDER, check_namespace, put_in_namespace, text};
use crate::repository::Releases;
use crate::{Config, Installed, Log, Provider, Template, Version, bad_input, install, refuse, substitution};

/// `generate provider`: a provider's components as `init` would install them.
#[derive(Clone, Debug)]
pub struct GenerateProvider {
    /// Without a version, that of its URL or else the newest.
    pub provider: Provider,
    /// Default: the one in its components.
    pub target_namespace: Option<String>,
    /// Leaves the variables as they are.
    pub raw: bool,
}

/// All that one release of a provider installs.
#[derive(Clone, Serialize)]
pub struct Components {
    /// What the inventory will say.
    #[serde(flatten)]
    pub provider: Installed,
    /// The name of the file that they are from.
    pub file: String,
    /// The names of all its variables.
    pub variables: Vec<String>,
    /// The images of all its containers, overrides included.
    pub images: BTreeSet<String>,
    /// In the order in which they are installed.
    #[serde(skip)]
    pub objects: Vec<Value>,
}

impl GenerateProvider {
    /// Reaches no cluster.
    pub async fn run(&self, config: &Config, log: &Log) -> Result<Components> {
        Release::fetch(&self.provider, config, log).await?.prepare(config, self.target_namespace.as_deref(), self.raw)
    }
}

/// A release whose components have been downloaded.
pub(crate) struct Release {
    pub provider: Provider,
    pub version: Version,
    pub releases: Releases,
    text: String,
    template: Template,
}

impl Release {
    async fn fetch(provider: &Provider, config: &Config, log: &Log) -> Result<Self> {
        let releases = Releases::of(provider, config, log)?;
        let version = releases.choose(provider.version.as_ref()).await?;
        log.detail(format!("fetch {} {version}", releases.label));
        let text = releases.file(&version, &releases.components_file).await?;
        let template = Template::parse(&text).with_context(|| format!("`{}` {version}", releases.label))?;
        Ok(Self { provider: provider.clone(), version, releases, text, template })
    }

    /// All at once, in the order of `providers`.
    pub async fn fetch_all(providers: &[Provider], config: &Config, log: &Log) -> Result<Vec<Self>> {
        try_join_all(providers.iter().map(|provider| Self::fetch(provider, config, log))).await
    }

    pub fn require_variables(releases: &[Self], config: &Config) -> Result<()> {
        substitution::require(releases.iter().map(|release| &release.template), &|name| config.variable(name))
    }

    pub fn prepare(&self, config: &Config, namespace: Option<&str>, raw: bool) -> Result<Components> {
        let label = self.provider.label();
        let objects = match raw {
            true => skeg_addons::objects(&self.text).map_err(bad_input),
            false => self.template.objects(&|name| config.variable(name)),
        };
        let mut objects = objects.with_context(|| format!("`{label}` {}", self.version))?;
        let own: Vec<_> = objects.iter().filter(|object| object["kind"] == "Namespace").collect();
        let namespace = match (&own[..], namespace) {
            ([] | [_], Some(asked)) => check_namespace(asked).map(|()| asked)?,
            ([own], None) => text(&own["metadata"]["name"]),
            ([], None) => refuse!("the components of `{label}` have no Namespace; name one with --target-namespace"),
            _ => refuse!("the components of `{label}` have more than one Namespace"),
        };
        let namespace = namespace.to_owned();
        if own.is_empty() {
            objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        }
        put_in_namespace(&mut objects, &namespace);
        let images = brand(&mut objects, config, &label, (PROVIDER, &label));
        objects.sort_by_cached_key(|object| install::stage(&Id::of(object)));
        let Provider { kind, name, .. } = self.provider.clone();
        Ok(Components {
            provider: Installed { name, kind, version: self.version.clone(), namespace },
            file: self.releases.components_file.clone(),
            variables: self.template.variables().into_keys().collect(),
            images,
            objects,
        })
    }
}

/// Gives objects clusterctl's label and one more, and the images configured for `component`, which it returns.
pub(crate) fn brand(objects: &mut [Value], config: &Config, component: &str, label: (&str, &str)) -> BTreeSet<String> {
    let mut images = BTreeSet::new();
    for object in objects {
        let labels = &mut object["metadata"]["labels"];
        (labels[INSTALLED], labels[label.0]) = ("".into(), label.1.into());
        if object["kind"] == "CustomResourceDefinition" {
            continue;
        }
        for image in skeg_addons::images(object) {
            *image = config.image(component, image);
            images.insert(image.clone());
        }
    }
    images
}
