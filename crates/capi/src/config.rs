//! clusterctl's configuration file, and the variables of templates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use skeg_spec::Span;

use crate::{Log, Provider, ProviderType, Template, bad_input, read_text, refuse, repository};

/// Where providers come from, and the values of variables. The default has the built-in providers and no variable.
#[derive(Clone, Default)]
pub struct Config {
    /// By name in upper case.
    variables: BTreeMap<String, String>,
    providers: Vec<Repository>,
    images: BTreeMap<String, ImageOverride>,
    pub(crate) cert_manager: CertManager,
    pub(crate) overrides: Option<PathBuf>,
}

/// Where a provider's releases are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    /// Such as `aws`.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: ProviderType,
    /// That of the components file of a release, or of the release `latest`.
    pub url: String,
}

#[derive(Clone, Default, Deserialize)]
struct ImageOverride {
    repository: Option<String>,
    name: Option<String>,
    tag: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CertManager {
    pub url: Option<String>,
    pub version: Option<crate::Version>,
    pub timeout: Option<Span>,
    /// Written with or without quotes.
    externally_provisioned: Option<String>,
}

impl CertManager {
    pub fn is_external(&self) -> bool {
        self.externally_provisioned.as_ref().is_some_and(|word| word.eq_ignore_ascii_case("true") || word == "1")
    }
}

impl Config {
    /// Reads a file or URL, or else `clusterctl.yaml` where clusterctl looks for it. The environment wins over it.
    pub async fn load(source: Option<&str>) -> Result<Self> {
        let home = env::home_dir().unwrap_or_default();
        let base = env::var_os("XDG_CONFIG_HOME").filter(|base| !base.is_empty());
        let folders = [base.map_or(home.join(".config"), Into::into).join("cluster-api"), home.join(".cluster-api")];
        let first = |names: &[&str]| {
            let mut paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
            paths.find(|path| path.exists())
        };
        let text = match (source, first(&["clusterctl.json", "clusterctl.yaml", "clusterctl.yml"])) {
            (Some(source), _) => repository::read(source, &Self::default(), &Log::default()).await?,
            (None, Some(file)) => read_text(&file)?,
            (None, None) => String::new(),
        };
        let mut config = Self::parse(&text)?;
        let texts =
            env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        config.variables.extend(texts.filter(|(name, _)| *name == name.to_uppercase()));
        let named = config.variable("overridesFolder").filter(|folder| !folder.trim().is_empty());
        config.overrides = named.map(|folder| with_environment(&folder)).transpose()?.map(Into::into);
        config.overrides = config.overrides.or_else(|| first(&["overrides"]));
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self> {
        let reading = || {
            let Some(document) = skeg_addons::parse(text)?.into_iter().next() else { return Ok(Self::default()) };
            let entries = document.as_object().context("it is not a mapping")?;
            let nested = entries.iter().filter(|(_, value)| value.is_array() || value.is_object());
            let file = File { nested: nested.map(|(key, _)| key.clone()).collect() };
            let options = serde_saphyr::options! {
                duplicate_keys: serde_saphyr::options::DuplicateKeyPolicy::LastWins,
                // The lines around a mistake may hold a password.
                with_snippet: false,
            };
            let config =
                serde_saphyr::with_deserializer_from_str_with_options(text, options, |it| it.deserialize_map(file));
            let mut config = config.map_err(|error| anyhow!("{error}"))?;
            for Repository { name, kind, url } in &mut config.providers {
                ensure!(skeg_spec::is_dns_label(name), "`{name}` is not a provider's name");
                let is_core = *kind == ProviderType::Core;
                ensure!(is_core == (name == "cluster-api"), "the CoreProvider, and no other, is named `cluster-api`");
                *url = with_environment(url)?;
            }
            config.cert_manager.url = config.cert_manager.url.as_deref().map(with_environment).transpose()?;
            Ok(config)
        };
        reading().context("the configuration file is faulty").map_err(bad_input)
    }

    /// The value of a variable. Its name can be written in either case, and with `-` for `_`.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(&variable_key(name)).cloned()
    }

    /// Gives a variable a value that wins over the environment and the file.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.insert(variable_key(name), value.into());
    }

    /// Adds a provider, or replaces the one of that name and type.
    pub fn add(&mut self, repository: Repository) {
        self.providers.push(repository);
    }

    /// The built-in providers and the configured ones, by type and name.
    pub fn repositories(&self) -> Vec<Repository> {
        let built_in = include_str!("providers.txt").lines().filter_map(|line| {
            let [kind, name, project, file] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let url = format!("https://github.com/{project}/releases/latest/{file}");
            Some(Repository { name: name.into(), kind: serde_json::from_value(kind.into()).ok()?, url })
        });
        let keyed = built_in.chain(self.providers.iter().cloned()).map(|it| ((it.kind, it.name.clone()), it));
        keyed.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub(crate) fn url_of(&self, Provider { kind, name, .. }: &Provider) -> Result<String> {
        match self.repositories().into_iter().find(|known| known.kind == *kind && known.name == *name) {
            Some(repository) => Ok(repository.url),
            None => refuse!("there is no {kind} named `{name}`; add it to `providers` in the configuration file"),
        }
    }

    /// Whether a provider or cert-manager comes from the site of `url`, or `GH_HOST` names it.
    pub(crate) fn names_site(&self, url: &reqwest::Url) -> bool {
        let mut known = self.providers.iter().map(|provider| &provider.url).chain(&self.cert_manager.url);
        known.any(|known| known.parse().is_ok_and(|known: reqwest::Url| known.origin() == url.origin()))
            || self.variable("GH_HOST").is_some_and(|host| host == url.authority())
    }

    /// The image that a provider, or cert-manager, runs in place of `image`.
    pub(crate) fn image(&self, component: &str, image: &str) -> String {
        let (image, digest) = image.split_at(image.find('@').unwrap_or(image.len()));
        let (repository, last) = image.rsplit_once('/').unwrap_or(("", image));
        let (name, tag) = last.split_once(':').unwrap_or((last, ""));
        let overrides = [&format!("{component}/{name}"), component, "all"].map(|key| self.images.get(key));
        let chosen = |field: fn(&ImageOverride) -> &Option<String>, own: &str| {
            let mut values = overrides.iter().flatten().filter_map(|it| field(it).as_deref());
            values.find(|value| !value.is_empty()).unwrap_or(own).trim_end_matches('/').to_owned()
        };
        let (repository, tag) = (chosen(|it| &it.repository, repository), chosen(|it| &it.tag, tag));
        let [slash, colon] =
            [(&repository, "/"), (&tag, ":")].map(|(part, mark)| if part.is_empty() { "" } else { mark });
        format!("{repository}{slash}{}{colon}{tag}{digest}", chosen(|it| &it.name, name))
    }
}

fn variable_key(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

fn with_environment(text: &str) -> Result<String> {
    Ok(Template::parse(text)?.expand(&|name| env::var(name).ok()))
}

/// Reads each variable as it is written, so that `1.30` and `0123` keep their digits.
struct File {
    /// The keys whose values are no scalars.
    nested: BTreeSet<String>,
}

impl<'de> Visitor<'de> for File {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Config, A::Error> {
        let mut config = Config::default();
        while let Some(key) = entries.next_key::<String>()? {
            match key.as_str() {
                "providers" => config.providers = entries.next_value::<Option<_>>()?.unwrap_or_default(),
                "images" => config.images = entries.next_value::<Option<_>>()?.unwrap_or_default(),
                "cert-manager" => config.cert_manager = entries.next_value::<Option<_>>()?.unwrap_or_default(),
                _ if self.nested.contains(&key) => _ = entries.next_value::<IgnoredAny>()?,
                _ => entries.next_value::<Option<String>>()?.into_iter().for_each(|value| config.set(&key, value)),
            }
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_keep_their_spelling_and_providers_replace_built_in_ones() {
        let text = "A: 1.30\nB: 0123\nC: true\ngithub-token: t\nD: [1]\nE: ''\nF:\ncert-manager: {externallyProvisioned: true}\n\
                    providers: [{name: aws, type: InfrastructureProvider, url: /mine}]";
        let config = Config::parse(text).unwrap();
        let values =
            ["A", "B", "c", "GITHUB_TOKEN", "D", "E", "F"].map(|name| config.variable(name).unwrap_or("-".into()));
        assert_eq!(values, ["1.30", "0123", "true", "t", "-", "", "-"]);
        assert!(config.cert_manager.is_external());
        assert_eq!(config.repositories().len(), include_str!("providers.txt").lines().count() - 1);
        assert_eq!(config.url_of(&ProviderType::Infrastructure.named("aws").unwrap()).unwrap(), "/mine");
    }

    #[test]
    fn a_faulty_file_is_bad_input_and_is_not_quoted() {
        for text in ["- a", "A: 'hunter2", "A: hunter2\nproviders: [{name: a, type: Other, url: b}]"] {
            let error = Config::parse(text).err().unwrap();
            assert!(error.is::<crate::BadInput>() && !error.to_string().contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_narrowest_image_override_wins_field_by_field() {
        let text = "images: {all: {repository: my.io:5000/x/}, core: {tag: 1.30}, core/proxy: {name: p, tag: v2}}";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.image("other", "a.io/b/manager:v1@sha256:0"), "my.io:5000/x/manager:v1@sha256:0");
        assert_eq!(config.image("core", "manager"), "my.io:5000/x/manager:1.30");
        assert_eq!(config.image("core", "a.io:1/proxy:v1"), "my.io:5000/x/p:v2");
        assert_eq!(Config::default().image("core", "busybox"), "busybox");
    }
}
