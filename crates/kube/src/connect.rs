//! A client for a cluster that skeg did not make, found as kubectl finds it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::Api;

impl Api {
    /// Without a path it reads the files of `KUBECONFIG`, else `~/.kube/config`, else a pod's own account.
    ///
    /// Nothing is sent yet, so any error is the input's. The context's namespace is `api.0.default_namespace()`.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let files = kubeconfig.map_or_else(usual_files, |path| vec![path.into()]);
        let config = if files.is_empty() && context.is_none() {
            Config::incluster().map_err(|_| anyhow!(NO_FILE))?
        } else {
            from_files(&files, context).await?
        };
        Ok(Self(config.try_into().context("cannot use the credentials of the kubeconfig")?))
    }
}

const NO_FILE: &str = "there is no kubeconfig; name one with --kubeconfig or KUBECONFIG";

fn usual_files() -> Vec<PathBuf> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let at_home = || Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config")));
    let files = listed.map_or_else(at_home, |list| env::split_paths(&list).collect());
    files.into_iter().filter(|file| file.exists()).collect()
}

async fn from_files(files: &[PathBuf], context: Option<&str>) -> Result<Config> {
    ensure!(!files.is_empty(), NO_FILE);
    let mut merged = Kubeconfig::default();
    for file in files {
        merged = Kubeconfig::read_from(file).and_then(|next| merged.merge(next)).map_err(|error| {
            let why = match error {
                // The parser's own message quotes the lines around the mistake, which may hold a key.
                KubeconfigError::Parse(error) => match error.location() {
                    Some(place) => format!("it is malformed at line {}", place.line()),
                    None => "it is malformed".into(),
                },
                KubeconfigError::ReadConfig(error, _) => error.to_string(),
                error => error.to_string(),
            };
            anyhow!("cannot read the kubeconfig {}: {why}", file.display())
        })?;
    }
    let names = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ");
    let chosen = context.or(merged.current_context.as_deref()).filter(|name| !name.is_empty()).map(String::from);
    let chosen = chosen.with_context(|| format!("the kubeconfig {names} has no current context"))?;
    let is_known = merged.contexts.iter().any(|context| context.name == chosen);
    ensure!(is_known, "the kubeconfig {names} has no context `{chosen}`");
    let options = KubeConfigOptions { context: Some(chosen), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    config.map_err(|error| anyhow!("cannot use the kubeconfig {names}: {error}"))
}
