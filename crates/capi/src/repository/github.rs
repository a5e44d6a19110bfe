//! The releases of a project on GitHub, or on a GitHub Enterprise server.

use anyhow::{Context, Result, bail};
use reqwest::Url;
use serde::Deserialize;

use super::below;
use super::http::{Http, shown};
use crate::{Config, Log};

const JSON: &str = "application/vnd.github+json";
const MOST_PAGES: u32 = 100;

pub(super) struct GitHub {
    http: Http,
    site: Url,
    api: Url,
}

#[derive(Deserialize)]
struct Release {
    tag_name: String,
    #[serde(default)]
    draft: bool,
    #[serde(default)]
    assets: Vec<Asset>,
}

#[derive(Deserialize)]
struct Asset {
    id: u64,
    name: String,
}

impl GitHub {
    pub fn new(url: &Url, owner: &str, project: &str, config: &Config, log: &Log) -> Result<Self> {
        // Each token is for its own site only, and any site can have addresses that look like GitHub's.
        let (variable, api) = match url.host_str() {
            Some("github.com") => (Some("GITHUB_TOKEN"), "https://api.github.com".parse()?),
            _ => (config.names_site(url).then_some("GH_ENTERPRISE_TOKEN"), url.join("/api/v3")?),
        };
        Ok(Self {
            http: Http::new(variable.map(|variable| (variable, config.variable(variable))), log)?,
            site: below(&url.join("/")?, &[owner, project]),
            api: below(&api, &["repos", owner, project]),
        })
    }

    pub async fn tags(&self) -> Result<Vec<String>> {
        let mut tags = Vec::new();
        for number in 1..=MOST_PAGES {
            let mut url = below(&self.api, &["releases"]);
            url.set_query(Some(&format!("per_page=100&page={number}")));
            let page = self.http.get(&url, JSON).await?;
            let page = page.with_context(|| format!("there is no project {}", shown(&self.site)))?;
            let releases: Vec<Release> =
                serde_json::from_str(&page.text).with_context(|| format!("{} is no list of releases", shown(&url)))?;
            tags.extend(releases.into_iter().filter(|release| !release.draft).map(|release| release.tag_name));
            if !page.has_next {
                return Ok(tags);
            }
        }
        bail!("{} has more than {MOST_PAGES} pages of releases", shown(&self.site))
    }

    /// A download counts against no rate limit, but only the API serves a private project.
    pub async fn asset(&self, tag: &str, name: &str) -> Result<Option<String>> {
        let public = self.http.get(&below(&self.site, &["releases", "download", tag, name]), "*/*").await?;
        if public.is_some() || self.http.token().is_none() {
            return Ok(public.map(|page| page.text));
        }
        let Some(page) = self.http.get(&below(&self.api, &["releases", "tags", tag]), JSON).await? else {
            return Ok(None);
        };
        let release: Release =
            serde_json::from_str(&page.text).with_context(|| format!("cannot read release {tag}"))?;
        let Some(asset) = release.assets.iter().find(|asset| asset.name == name) else { return Ok(None) };
        let url = below(&self.api, &["releases", "assets", &asset.id.to_string()]);
        Ok(self.http.get(&url, "application/octet-stream").await?.map(|page| page.text))
    }

    /// A file of the source tree.
    pub async fn blob(&self, branch: &str, path: &[&str]) -> Result<Option<String>> {
        let mut url = below(&below(&self.api, &["contents"]), path);
        url.set_query(Some(&format!("ref={branch}")));
        Ok(self.http.get(&url, "application/vnd.github.raw").await?.map(|page| page.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ProviderType, Repository};

    #[test]
    fn the_enterprise_token_goes_only_to_a_site_that_the_configuration_names() {
        let (mut config, url) = (Config::default(), "https://hub.test/o/p/releases/latest/c.yaml".into());
        config.add(Repository { name: "own".into(), kind: ProviderType::Addon, url });
        config.set("GH_ENTERPRISE_TOKEN", "word");
        config.set("GH_HOST", "docs.test");
        let gets_it = |host| {
            let url = format!("https://{host}/o/p/blob/main/t.yaml").parse().unwrap();
            GitHub::new(&url, "o", "p", &config, &Log::default()).unwrap().http.token().is_some()
        };
        assert_eq!(["hub.test", "docs.test", "other.test", "github.com"].map(gets_it), [true, true, false, false]);
    }
}
