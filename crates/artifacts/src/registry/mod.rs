//! Image registries, reached as the cluster file says.

mod login;
mod manifest;
mod platforms;
mod pull;
mod push;
mod reference;
mod saved;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Url};
use skeg_pki::Secret;
use skeg_spec::{Endpoint, Registry, Spec};

pub(crate) use login::Login;
pub(crate) use push::Upload;
pub use reference::Reference;
pub(crate) use saved::Saved;
pub use saved::decompressed;

use crate::Reporter;
use crate::http::Client;

/// A cluster's registries, with what their files hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registries {
    list: Vec<Registry>,
    files: BTreeMap<PathBuf, Secret>,
    /// Stands in for the registry in every image's name.
    pub repository: Option<String>,
}

/// One repository, at one endpoint.
struct Repository {
    client: Client,
    url: String,
}

impl Registries {
    /// `inputs` has what [`Self::read_files`] gave.
    pub fn new(spec: &Spec, inputs: &BTreeMap<PathBuf, Secret>) -> Self {
        let paths = spec.registries.iter().flat_map(|registry| registry.ca_file.iter().chain(&registry.password_file));
        let files = paths.filter_map(|path| Some((path.clone(), inputs.get(path)?.clone()))).collect();
        Self { list: spec.registries.clone(), files, repository: spec.artifacts.image_repository.clone() }
    }

    /// The authorities and passwords, without whatever an editor added.
    pub fn read_files(spec: &Spec) -> Result<BTreeMap<PathBuf, Secret>> {
        let mut files = BTreeMap::new();
        for registry in &spec.registries {
            let mut read = |path: &Option<PathBuf>, clean: fn(&str) -> Result<String>| {
                let Some(path) = path else { return Ok(()) };
                let text = File::open(path).and_then(skeg_spec::read_text).map_err(Into::into);
                let text = text.and_then(|text| clean(&text));
                let text = text.with_context(|| format!("registry `{}`: cannot use {}", registry.host, path.display()));
                text.map(|text| _ = files.insert(path.clone(), text.into()))
            };
            read(&registry.ca_file, authorities)?;
            read(&registry.password_file, password)?;
        }
        Ok(files)
    }

    fn file(&self, path: &Path) -> Result<&Secret> {
        self.files.get(path).with_context(|| format!("{} has not been read", path.display()))
    }

    fn open(&self, endpoint: &Endpoint, name: &str, http: reqwest::ClientBuilder, to: Reporter) -> Result<Repository> {
        let Registry { ca_file, username, password_file, .. } = endpoint.settings.cloned().unwrap_or_default();
        let trusted = ca_file.map(|file| self.file(&file)).transpose()?.map_or("", Secret::expose);
        let http = http.tls_certs_merge(Certificate::from_pem_bundle(trusted.as_bytes())?);
        let password = password_file.map(|file| self.file(&file).cloned()).transpose()?;
        let api: Url = endpoint.api.parse().context("the registry's address is not a URL")?;
        let client = Client::logging_in(http, Login::new(api, username.zip(password)), to)?;
        Ok(Repository { client, url: format!("{}/{name}", endpoint.api) })
    }
}

impl Repository {
    fn url(&self, path: &str) -> Result<Url> {
        Ok(format!("{}/{path}", self.url).parse()?)
    }
}

fn authorities(text: &str) -> Result<String> {
    let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    // Nodes keep this file where anyone can read it.
    ensure!(!text.contains("PRIVATE KEY"), "it holds a private key; give the certificates alone");
    skeg_pki::inspect(&text).map(|_| text)
}

fn password(text: &str) -> Result<String> {
    let line = text.trim_end();
    ensure!(!line.is_empty(), "it is empty");
    Ok(line.into())
}
