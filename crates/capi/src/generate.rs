//! `generate cluster`: from a template to a cluster's objects.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_kube::{Id, Kinds};

use crate::objects::{GROUP, check_name, check_namespace, class_of, id, is, is_cluster, put_in_namespace};
use crate::repository::{self, Releases};
use crate::{
    BadInput, Config, Log, Management, Provider, ProviderType, Template, Version, bad_input, refuse, substitution,
};

/// Where a cluster's template is.
#[derive(Clone, Debug)]
pub enum TemplateSource {
    /// In a release of an infrastructure provider.
    Provider {
        /// Default: the only one that is installed. Without a version: the installed one, or else the newest.
        provider: Option<Provider>,
        /// Chooses `cluster-template-FLAVOR.yaml` over `cluster-template.yaml`.
        flavor: Option<String>,
    },
    /// In a file, at a URL, or on standard input for `-`.
    Url(String),
    /// In a ConfigMap of the management cluster.
    ConfigMap {
        /// Default: that of the kubeconfig's context.
        namespace: Option<String>,
        /// The ConfigMap's name.
        name: String,
        /// The entry that holds the template.
        key: String,
    },
}

impl Default for TemplateSource {
    fn default() -> Self {
        Self::Provider { provider: None, flavor: None }
    }
}

/// `generate cluster`. What is `None` comes from the variable that it sets.
#[derive(Clone, Debug, Default)]
pub struct GenerateCluster {
    /// `CLUSTER_NAME`.
    pub name: String,
    /// The template.
    pub source: TemplateSource,
    /// `NAMESPACE`, which every object is put in. Default: that of the kubeconfig's context, or `default`.
    pub namespace: Option<String>,
    /// `KUBERNETES_VERSION`.
    pub kubernetes_version: Option<Version>,
    /// `CONTROL_PLANE_MACHINE_COUNT`. Default: 1.
    pub control_planes: Option<u32>,
    /// `WORKER_MACHINE_COUNT`. Default: 0.
    pub workers: Option<u32>,
}

/// `generate yaml`: the template in a file, at a URL, or on standard input for `-`.
pub async fn read_template(source: &str, config: &Config, log: &Log) -> Result<Template> {
    Template::parse(&match source {
        "-" => crate::text::decode(std::io::stdin()).context("cannot read standard input").map_err(bad_input)?,
        _ => repository::read(source, config, log).await?,
    })
}

/// A template, and the release that its classes are in.
struct Found {
    template: Template,
    release: Option<(Releases, Version)>,
}

impl GenerateCluster {
    /// The cluster's objects, after those of each ClusterClass that it needs and `management` lacks.
    pub async fn run(&self, config: &Config, management: Option<&Management>, log: &Log) -> Result<Vec<Value>> {
        let config = self.settle(config, management)?;
        let found = self.find(&config, management, log).await?;
        let classes = found.classes(&config, management, log).await?;
        let lookup = |name: &str| config.variable(name);
        substitution::require(classes.iter().map(|(_, class)| class).chain([&found.template]), &lookup)?;
        let mut all = Vec::new();
        for (namespace, template) in classes.iter().chain([&(namespace(&config), found.template)]) {
            let mut objects = template.objects(&lookup)?;
            put_in_namespace(&mut objects, namespace);
            all.extend(objects);
        }
        Ok(all)
    }

    /// `--list-variables`: each with what it is if it is not set, or `None` if it is required.
    pub async fn variables(
        &self,
        config: &Config,
        management: Option<&Management>,
        log: &Log,
    ) -> Result<BTreeMap<String, Option<String>>> {
        let config = self.settle(config, management)?;
        let found = self.find(&config, management, log).await?;
        let mut variables = found.template.variables();
        for (name, default) in found.classes(&config, management, log).await?.iter().flat_map(|it| it.1.variables()) {
            let known = variables.entry(name).or_insert(default.clone());
            *known = default.and(known.take());
        }
        for name in
            ["CLUSTER_NAME", "NAMESPACE", "KUBERNETES_VERSION", "CONTROL_PLANE_MACHINE_COUNT", "WORKER_MACHINE_COUNT"]
        {
            variables.entry(name.into()).and_modify(|default| *default = config.variable(name).or(default.take()));
        }
        Ok(variables)
    }

    /// The configuration with this cluster's own variables in it.
    fn settle(&self, config: &Config, management: Option<&Management>) -> Result<Config> {
        let mut config = config.clone();
        let of_context = management.map(|management| management.api.0.default_namespace());
        let namespace = self.namespace.as_deref().or(of_context).unwrap_or("default");
        check_name(&self.name)?;
        check_namespace(namespace)?;
        config.set("CLUSTER_NAME", &self.name);
        config.set("NAMESPACE", namespace);
        self.kubernetes_version.iter().for_each(|version| config.set("KUBERNETES_VERSION", version.to_string()));
        for (name, given, least) in
            [("CONTROL_PLANE_MACHINE_COUNT", self.control_planes, 1), ("WORKER_MACHINE_COUNT", self.workers, 0)]
        {
            let count = given.or_else(|| config.variable(name).map_or(Some(least), |text| text.trim().parse().ok()));
            match count.filter(|count| *count >= least) {
                Some(count) => config.set(name, count.to_string()),
                None => refuse!("{name} must be a whole number of at least {least}"),
            }
        }
        Ok(config)
    }

    async fn find(&self, config: &Config, management: Option<&Management>, log: &Log) -> Result<Found> {
        let (template, release) = match &self.source {
            TemplateSource::Url(source) => (read_template(source, config, log).await?, None),
            TemplateSource::ConfigMap { namespace, name, key } => {
                let Some(management) = management else { refuse!("a ConfigMap needs a management cluster") };
                let map = id("v1", "ConfigMap", Some(management.namespace(namespace.as_deref())?), name);
                let found = management.find(&mut Kinds::default(), "", map.clone()).await?.unwrap_or_default();
                let absent = || BadInput(format!("there is no {map} with the key `{key}`"));
                (Template::parse(found["data"][key].as_str().ok_or_else(absent)?)?, None)
            }
            TemplateSource::Provider { provider, flavor } => {
                let provider = Self::provider(provider.as_ref(), config, management, log).await?;
                let releases = Releases::of(&provider, config, log)?;
                let version = releases.choose(provider.version.as_ref()).await?;
                let flavor = flavor.iter().filter(|it| !it.is_empty()).map(|it| format!("-{it}")).collect::<String>();
                let text = releases.file(&version, &format!("cluster-template{flavor}.yaml")).await?;
                (Template::parse(&text)?, Some((releases, version)))
            }
        };
        Ok(Found { template, release })
    }

    /// The provider and version that a [`TemplateSource::Provider`] stands for now.
    pub async fn provider(
        asked: Option<&Provider>,
        config: &Config,
        management: Option<&Management>,
        log: &Log,
    ) -> Result<Provider> {
        let mut installed = match (asked, management) {
            (Some(Provider { version: Some(_), .. }), _) | (_, None) => Vec::new(),
            (_, Some(management)) => management.providers().await?,
        };
        installed
            .retain(|it| it.kind == ProviderType::Infrastructure && asked.is_none_or(|asked| asked.name == it.name));
        match (&installed[..], asked) {
            ([only], _) => Ok(only.at(&only.version)),
            (_, Some(asked)) => {
                let version = Releases::of(asked, config, log)?.choose(asked.version.as_ref()).await?;
                Ok(Provider { version: Some(version), ..asked.clone() })
            }
            (_, None) => refuse!("name the infrastructure provider, since {} are installed", installed.len()),
        }
    }
}

fn namespace(config: &Config) -> String {
    config.variable("NAMESPACE").unwrap_or_default()
}

impl Found {
    /// The templates of the classes that must come with the cluster, each with its namespace.
    async fn classes(
        &self,
        config: &Config,
        management: Option<&Management>,
        log: &Log,
    ) -> Result<Vec<(String, Template)>> {
        let Some((releases, version)) = &self.release else { return Ok(Vec::new()) };
        // Missing variables get a stand-in, so that those of the classes can be named in the same error.
        let missing = self.template.missing(&|name| config.variable(name));
        let lookup =
            |name: &str| config.variable(name).or_else(|| missing.iter().any(|it| it == name).then(|| "0".into()));
        let mut objects = self.template.objects(&lookup).unwrap_or_default();
        put_in_namespace(&mut objects, &namespace(config));
        let ids: Vec<_> = objects.iter().map(Id::of).collect();
        let clusters = objects.iter().zip(&ids).filter(|(_, id)| is_cluster(id));
        let mut classes = Vec::new();
        for (namespace, name) in clusters.filter_map(|(cluster, _)| class_of(cluster)).collect::<BTreeSet<_>>() {
            if ids.iter().any(|id| is(id, "ClusterClass") && id.name == name)
                || is_installed(management, namespace, name, log).await
            {
                continue;
            }
            match releases.file(version, &format!("clusterclass-{name}.yaml")).await {
                Err(_) if !missing.is_empty() => {}
                text => classes.push((namespace.to_owned(), Template::parse(&text?)?)),
            }
        }
        Ok(classes)
    }
}

/// A template can be rendered with no cluster in reach; it then comes with its class.
async fn is_installed(management: Option<&Management>, namespace: &str, name: &str, log: &Log) -> bool {
    let (Some(management), mut kinds) = (management, Kinds::default()) else { return false };
    let class = id("", "ClusterClass", Some(namespace), name);
    let found = management.find(&mut kinds, GROUP, class.clone()).await;
    found
        .inspect_err(|error| log.step(format!("{class} is included, since {error:#}")))
        .is_ok_and(|found| found.is_some())
}
