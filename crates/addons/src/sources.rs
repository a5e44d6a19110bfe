//! Finds an add-on's manifests and charts: on this machine, in the cache, or at their source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_artifacts::{CachedFile, Tool};
use skeg_protocol::sha256;
use skeg_spec::{Addon, Chart, split_pin};
use tokio::process::Command;

use crate::{Renderer, chart, documents};

pub(crate) struct Sources<'a> {
    renderer: Renderer<'a>,
    /// Whether to put local sources into the cache as well.
    packing: bool,
    used: Mutex<BTreeMap<String, CachedFile>>,
}

impl<'a> Sources<'a> {
    pub fn new(renderer: Renderer<'a>, packing: bool) -> Self {
        Self { renderer, packing, used: Mutex::default() }
    }

    pub fn into_files(self) -> BTreeMap<String, CachedFile> {
        self.used.into_inner().expect("no holder panics")
    }

    fn note(&self, name: String, file: CachedFile) -> CachedFile {
        self.used.lock().expect("no holder panics").insert(name, file.clone());
        file
    }

    /// The bundle's file of that name. Where there is a bundle, it must have one.
    async fn carried(&self, name: &str) -> Result<Option<CachedFile>> {
        let Some(bundle) = &self.renderer.origin.bundle else { return Ok(None) };
        Ok(Some(self.note(name.into(), self.renderer.artifacts.bundled(bundle, bundle.file(name)?).await?)))
    }

    /// What `get` gives, unless there is a bundle.
    async fn remote(&self, name: String, get: impl Future<Output = Result<CachedFile>>) -> Result<CachedFile> {
        match self.carried(&name).await? {
            Some(file) => Ok(file),
            None => get.await.map(|file| self.note(name, file)),
        }
    }

    async fn tool(&self, tool: Tool) -> Result<PathBuf> {
        let Renderer { artifacts, origin, .. } = self.renderer;
        Ok(self.remote(tool.to_string(), artifacts.tool(origin, tool)).await?.path)
    }

    pub async fn helm(&self) -> Result<PathBuf> {
        self.tool(Tool::Helm).await
    }

    /// The mirror stands in for the sites of the catalogue, whose entries alone have a version and a source.
    async fn download(&self, addon: &Addon, url: &str) -> Result<CachedFile> {
        let (Renderer { artifacts, origin, refresh, .. }, (address, pin)) = (self.renderer, split_pin(url));
        let mirror = origin.mirror.as_deref().filter(|_| addon.version.is_some());
        self.remote(url.into(), artifacts.download(address, pin, mirror, refresh)).await
    }

    pub async fn objects(&self, addon: &Addon) -> Result<Vec<Value>> {
        let download = async |url: &String| {
            let text = documents::read(&self.download(addon, url).await?.path)?;
            documents::objects(&text).with_context(|| split_pin(url).0.to_owned())
        };
        let (downloaded, local) = tokio::try_join!(try_join_all(addon.urls.iter().map(download)), self.local(addon))?;
        Ok(downloaded.into_iter().flatten().chain(local).collect())
    }

    /// A kustomization may refer to anything, so it is its result that is carried.
    async fn local(&self, addon: &Addon) -> Result<Vec<Value>> {
        let (artifacts, name) = (self.renderer.artifacts, format!("the objects of {}", addon.name));
        let paths = || addon.manifests.iter().chain(&addon.kustomize);
        if paths().any(|path| !path.exists())
            && let Some(file) = self.carried(&name).await?
        {
            return documents::objects_at(&file.path);
        }
        let mut objects = Vec::new();
        for path in &addon.manifests {
            let found = documents::objects_at(path)?;
            // Taken at its word, a folder that was not checked out would have everything pruned.
            ensure!(!found.is_empty(), "{} holds no object", path.display());
            objects.extend(found);
        }
        if let Some(folder) = &addon.kustomize {
            let mut command = Command::new(self.tool(Tool::Kustomize).await?);
            let built = chart::run("kustomize build", command.arg("build").arg(folder), String::new()).await?;
            objects = documents::objects(&built).context("what kustomize builds")?;
        }
        if self.packing && paths().next().is_some() {
            let draft = artifacts.draft()?;
            let file = draft.path().join("objects");
            std::fs::write(&file, json!({"kind": "List", "items": objects}).to_string())?;
            self.note(name, artifacts.keep_file(&file).await?);
        }
        Ok(objects)
    }

    /// Where the chart is, and a digest of its content.
    pub async fn chart(&self, addon: &Addon, chart: &Chart) -> Result<(PathBuf, String)> {
        let file = match chart {
            Chart { path: Some(path), .. } => return self.local_chart(&addon.name, path).await,
            Chart { url: Some(url), .. } => self.download(addon, url).await?,
            Chart { repository: Some(repository), name: Some(name), version: Some(version), .. } => {
                let address = format!("{}/{name}", repository.trim_end_matches('/'));
                let arguments = match repository.starts_with("oci:") {
                    true => vec![address.clone(), format!("--version={version}")],
                    false => vec![name.clone(), format!("--repo={repository}"), format!("--version={version}")],
                };
                let name = format!("{address}:{version}");
                self.remote(name.clone(), self.pull(&name, arguments)).await?
            }
            _ => bail!("its `chart` names no chart"),
        };
        Ok((file.path, file.digest))
    }

    async fn pull(&self, name: &str, arguments: Vec<String>) -> Result<CachedFile> {
        let Renderer { artifacts, refresh, .. } = self.renderer;
        if let Some(file) = artifacts.named_file(name).await.filter(|_| !refresh) {
            return Ok(file);
        }
        let (mut command, draft) = (Command::new(self.helm().await?), artifacts.draft()?);
        let archive = chart::archive("helm pull", command.arg("pull").args(arguments), draft.path()).await?;
        artifacts.keep_named_file(name, &archive).await
    }

    async fn local_chart(&self, addon: &str, path: &Path) -> Result<(PathBuf, String)> {
        let (artifacts, name) = (self.renderer.artifacts, format!("the chart of {addon}"));
        if !path.exists() {
            let file =
                self.carried(&name).await?.with_context(|| format!("there is no chart at {}", path.display()))?;
            return Ok((file.path, file.digest));
        }
        if self.packing {
            let (mut command, draft) = (Command::new(self.helm().await?), artifacts.draft()?);
            let archive = match path.is_dir() {
                true => chart::archive("helm package", command.arg("package").arg(path), draft.path()).await?,
                false => path.to_owned(),
            };
            self.note(name, artifacts.keep_file(&archive).await?);
        }
        let line = |file: PathBuf| {
            let content = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            Ok(format!("{} {}\n", sha256(content), file.strip_prefix(path)?.display()))
        };
        let lines = documents::files(path, |name| name != ".git")?.into_iter().map(line).collect::<Result<String>>()?;
        Ok((path.to_owned(), sha256(lines)))
    }
}
