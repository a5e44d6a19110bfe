//! The token and the endpoint, from where `hcloud` takes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use serde::Deserialize;
use skeg_pki::Secret;
use skeg_spec::BadInput;

const ENDPOINT: &str = "https://api.hetzner.cloud/v1";

pub struct Account {
    pub token: Secret,
    pub endpoint: Url,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    active_context: Option<String>,
    preferences: Preferences,
    contexts: Vec<Project>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    name: String,
    token: Option<String>,
    preferences: Preferences,
}

#[derive(Default, Deserialize)]
struct Preferences {
    endpoint: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_file() -> Result<File> {
    let path = variable("HCLOUD_CONFIG").map(PathBuf::from);
    let path = path.or_else(|| Some(std::env::home_dir()?.join(".config/hcloud/cli.toml")));
    let Some(path) = path.filter(|path| path.exists()) else { return Ok(File::default()) };
    let read = || {
        let text = skeg_spec::read_text(std::fs::File::open(&path)?)?;
        // The parser's own message quotes the line, which may hold a token.
        toml::from_str(&text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            anyhow!("line {} is not valid", before.split(|byte| *byte == b'\n').count())
        })
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn read_token(path: &Path) -> Result<String> {
    let unusable = || BadInput(format!("`tokenFile`: cannot read a token from {}", path.display()));
    let text = std::fs::File::open(path).and_then(skeg_spec::read_text).with_context(unusable)?;
    Some(text).filter(|text| !text.trim().is_empty()).with_context(unusable)
}

impl Account {
    /// A context or token that the cluster's file names wins over `HCLOUD_TOKEN`, which may be for any project.
    pub fn find(settings: &skeg_spec::Hetzner) -> Result<Self> {
        let named = settings.context.as_deref();
        let (file, own_token) = match &settings.token_file {
            Some(path) => (File::default(), Some(read_token(path)?)),
            None => (read_file()?, variable("HCLOUD_TOKEN").filter(|_| named.is_none())),
        };
        let name = named.map(String::from).or(variable("HCLOUD_CONTEXT")).or(file.active_context);
        let project = file.contexts.into_iter().find(|project| Some(&project.name) == name.as_ref());
        if let Some(name) = name.filter(|_| own_token.is_none()) {
            ensure!(project.is_some(), "hcloud's configuration has no context `{name}`");
        }
        let project = project.unwrap_or_default();
        let token = own_token.or(project.token);
        let token = token.context("no Hetzner Cloud token: set HCLOUD_TOKEN, or run `hcloud context create`")?;
        let token = token.trim();
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the Hetzner Cloud token has other characters in it"
        );
        let endpoint = variable("HCLOUD_ENDPOINT").or(project.preferences.endpoint).or(file.preferences.endpoint);
        Ok(Self { token: token.into(), endpoint: crate::cloud::endpoint(endpoint.as_deref().unwrap_or(ENDPOINT))? })
    }
}
