//! `--release-stream`: the newest release that the operator supports.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::management::Management;
use crate::values::{items, text};

const SUPPORTED: &str = "/api/v1/configmaps?labelSelector=hypershift.openshift.io%2Fsupported-versions%3Dtrue";

pub async fn newest(management: &Management, stream: &str) -> Result<String> {
    let maps: Value = management.api.get(SUPPORTED).await?.unwrap_or_default();
    let listed = items(&maps["items"]).find_map(|map| map["data"]["supported-versions"].as_str());
    let supported: Value =
        serde_json::from_str(listed.context("the operator does not say which versions it supports")?)?;
    let arch = ["multi", "arm64", "ppc64le", "s390x"].into_iter().find(|arch| stream.ends_with(&format!("-{arch}")));
    let url =
        format!("https://{}.ocp.releases.ci.openshift.org/api/v1/releasestream/{stream}/tags", arch.unwrap_or("amd64"));
    let client = reqwest::Client::builder().timeout(Duration::from_secs(30)).build()?;
    let releases: Value = client.get(url).send().await?.error_for_status()?.json().await?;
    let minors = &supported["versions"];
    Ok(choose(&releases["tags"], minors).with_context(|| format!("it has no release of {minors}"))?.into())
}

fn choose<'a>(tags: &'a Value, minors: &Value) -> Option<&'a str> {
    let rank = |tag: &'a Value| {
        let name = text(&tag["name"]);
        let (version, suffix) = name.split_once('-').unwrap_or((name, ""));
        let numbers = version.split('.').map(|number| number.parse::<u32>().ok()).collect::<Option<Vec<_>>>()?;
        let is_supported = items(minors).any(|minor| version.starts_with(&format!("{}.", text(minor))));
        let is_usable = is_supported && !suffix.starts_with("rc") && tag["phase"] != "Rejected";
        is_usable.then_some((numbers, suffix.is_empty(), suffix, tag["pullSpec"].as_str()?))
    };
    items(tags).filter_map(rank).max().map(|(.., image)| image)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_supported_release_is_chosen_by_number_and_is_no_candidate() {
        let names = ["4.21.0", "4.20.0-rc.1", "4.19.9", "4.19.10", "4.18.30"];
        let tags = Value::from_iter(names.map(|name| json!({"name": name, "pullSpec": format!("release:{name}")})));
        assert_eq!(choose(&tags, &json!(["4.20", "4.19", "4.18"])), Some("release:4.19.10"));
        assert_eq!(choose(&tags, &json!(["4.2"])), None);
    }
}
