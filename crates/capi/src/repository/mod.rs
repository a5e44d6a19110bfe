//! A provider's releases: in a folder, on GitHub or on GitLab.

mod github;
mod http;
mod metadata;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reqwest::Url;

use crate::{BadInput, Config, Log, Provider, Version, bad_input, read_text, refuse};
use github::GitHub;
use http::Http;
pub(crate) use metadata::Metadata;

const METADATA: &str = "metadata.yaml";
/// A release is published before its files are uploaded, so the newest few may have none.
const NEWEST: usize = 5;

pub(crate) struct Releases {
    pub label: String,
    pub components_file: String,
    /// The one in the URL, unless that says `latest`.
    pub named_version: Option<Version>,
    site: Site,
    overrides: Option<PathBuf>,
    log: Log,
}

enum Site {
    Folder(PathBuf),
    GitHub(GitHub),
    GitLab(Http, Url),
}

/// `parts` are escaped already.
fn below(url: &Url, parts: &[&str]) -> Url {
    let mut below = url.clone();
    below.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), parts.join("/")));
    below
}

/// The file that `source` names, if it is no address on the web.
fn local(source: &str) -> Option<PathBuf> {
    match source.strip_prefix("file://") {
        Some(path) => Some(Url::parse(source).ok().and_then(|url| url.to_file_path().ok()).unwrap_or(path.into())),
        None => (!source.contains("://")).then(|| source.into()),
    }
}

/// Reads one file: a path, a page or release file on GitHub, or any other URL.
pub(crate) async fn read(source: &str, config: &Config, log: &Log) -> Result<String> {
    if let Some(path) = local(source) {
        return read_text(&path);
    }
    let url = http::url(source)?;
    let github = |owner, project| GitHub::new(&url, owner, project, config, log);
    let text = match url.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        [owner, project, "blob", branch, ref path @ ..] => github(owner, project)?.blob(branch, path).await?,
        [owner, project, "releases", "download", tag, name] => github(owner, project)?.asset(tag, name).await?,
        _ => Http::new(None, log)?.get(&url, "*/*").await?.map(|page| page.text),
    };
    Ok(text.ok_or_else(|| BadInput(format!("there is no file at {}", http::shown(&url))))?)
}

impl Releases {
    pub fn of(provider: &Provider, config: &Config, log: &Log) -> Result<Self> {
        Self::at(&config.url_of(provider)?, &provider.label(), config, log)
    }

    pub fn at(url: &str, label: &str, config: &Config, log: &Log) -> Result<Self> {
        let (site, version, components_file) = match local(url) {
            Some(path) => in_folder(&path, label)?,
            None => on_the_web(&http::url(url)?, label, config, log)?,
        };
        let named_version = (version != "latest").then(|| version.parse()).transpose();
        Ok(Self {
            label: label.into(),
            components_file,
            named_version: named_version.with_context(|| format!("the URL of `{label}` is faulty"))?,
            site,
            overrides: config.overrides.as_ref().map(|folder| folder.join(label)),
            log: log.clone(),
        })
    }

    /// The best first: any final release outranks any pre-release.
    pub async fn versions(&self) -> Result<Vec<Version>> {
        let tags = match &self.site {
            Site::GitHub(github) => github.tags().await?,
            Site::GitLab(..) => self.named_version.iter().map(Version::to_string).collect(),
            Site::Folder(folder) => {
                let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()));
                let folders = entries.map_err(bad_input)?.flatten().filter(|entry| entry.path().is_dir());
                folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
            }
        };
        let mut versions: Vec<Version> = tags.iter().filter_map(|tag| tag.parse().ok()).collect();
        versions.sort_by(|one, other| (other.is_final(), other).cmp(&(one.is_final(), one)));
        Ok(versions)
    }

    /// The first of `versions` that has its files, with its metadata.
    pub async fn newest(&self, versions: &[Version]) -> Result<(Version, Metadata)> {
        for version in versions.iter().take(NEWEST) {
            if let Some(text) = self.find(version, METADATA).await? {
                return Ok((version.clone(), Metadata::parse(&text, &self.label)?));
            }
        }
        refuse!("`{}` has no release with a semantic version and a {METADATA}", self.label)
    }

    /// The version that is asked for, or else that of the URL, or else the newest.
    pub async fn choose(&self, asked: Option<&Version>) -> Result<Version> {
        match asked.or(self.named_version.as_ref()) {
            Some(version) => Ok(version.clone()),
            None => Ok(self.newest(&self.versions().await?).await?.0),
        }
    }

    /// The contract that a release says it follows.
    pub async fn contract(&self, version: &Version) -> Result<String> {
        Ok(Metadata::parse(&self.file(version, METADATA).await?, &self.label)?.contract(version)?.into())
    }

    pub async fn file(&self, version: &Version, name: &str) -> Result<String> {
        let text = self.find(version, name).await?;
        Ok(text.ok_or_else(|| BadInput(format!("`{}` has no release {version} with a file {name}", self.label)))?)
    }

    async fn find(&self, version: &Version, name: &str) -> Result<Option<String>> {
        if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.+".contains(letter)) {
            refuse!("`{name}` cannot be a file of a release");
        }
        let tag = version.to_string();
        let within = |folder: &PathBuf| Some(folder.join(&tag).join(name)).filter(|path| path.exists());
        if let Some(path) = self.overrides.as_ref().and_then(within) {
            self.log.step(format!("use the override {}", path.display()));
            return read_text(&path).map(Some);
        }
        match &self.site {
            Site::Folder(folder) => within(folder).map(|path| read_text(&path)).transpose(),
            Site::GitHub(github) => github.asset(&tag, name).await,
            Site::GitLab(http, package) => Ok(http.get(&below(package, &[&tag, name]), "*/*").await?.map(|it| it.text)),
        }
    }
}

/// The site, version and components file.
type Parts = (Site, String, String);

fn in_folder(path: &Path, label: &str) -> Result<Parts> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    match path.ancestors().collect::<Vec<_>>()[..] {
        [file, version, folder, ..] if path.is_absolute() && name(folder) == label => {
            Ok((Site::Folder(folder.into()), name(version), name(file)))
        }
        _ => refuse!("the URL of `{label}` must have the form /FOLDER/{label}/VERSION/FILE, and is {}", path.display()),
    }
}

fn on_the_web(url: &Url, label: &str, config: &Config, log: &Log) -> Result<Parts> {
    match url.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        [owner, project, "releases", version, file]
        | [owner, project, "releases", "download", version, file]
        | [owner, project, "releases", version @ "latest", "download", file] => {
            Ok((Site::GitHub(GitHub::new(url, owner, project, config, log)?), version.into(), file.into()))
        }
        [.., "api", "v4", "projects", _, "packages", "generic", _, version, file] => {
            if version == "latest" {
                refuse!("GitLab lists no versions, so the URL of `{label}` must name one");
            }
            let http = Http::new(Some(("GITLAB_ACCESS_TOKEN", config.variable("GITLAB_ACCESS_TOKEN"))), log)?;
            Ok((Site::GitLab(http, url.join("..")?), version.into(), file.into()))
        }
        _ => refuse!("the URL of `{label}` is no GitHub release and no GitLab package: {}", http::shown(url)),
    }
}
