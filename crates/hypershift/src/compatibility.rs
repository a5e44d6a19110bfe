//! Whether a cluster suits its management cluster: the operator's build, and the nodes' processors.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use skeg_artifacts::Reference;

use crate::flags::{ARCHITECTURES, Flags};
use crate::management::{Management, decoded, name_of};
use crate::render::{Objects, PULL_SECRET};
use crate::values::text;
use crate::{User, bad_input};

/// The commit of HyperShift whose command this one follows.
const REVISION: &str = "3ee9615567acffaf3e3ee25c2ca2942d650565cf";
const ADVERTISEMENT: &str = "/api/v1/namespaces/hypershift/configmaps/supported-versions";
const REGISTRY_DEADLINE: Duration = Duration::from_secs(20);

/// `--version-check`
pub async fn check_operator(management: &Management) -> Result<()> {
    let map: Value =
        management.api.get(ADVERTISEMENT).await.context("cannot read the operator's version")?.unwrap_or_default();
    let operator = map["data"]["server-version"].as_str();
    let operator =
        operator.context("the operator gives no version in the ConfigMap `hypershift/supported-versions`")?;
    ensure!(
        operator == REVISION,
        "version mismatch: skeg follows HyperShift {REVISION}, and the operator is {operator}"
    );
    Ok(())
}

/// A release for one architecture runs the control plane and the nodes, so both must have it.
pub async fn check_architecture(
    management: &Management,
    flags: &Flags,
    objects: &Objects,
    user: &dyn User,
) -> Result<()> {
    let version: Value = management.api.get("/version").await?.unwrap_or_default();
    let (_, theirs) =
        text(&version["platform"]).split_once('/').context("the management cluster names no architecture")?;
    let (ours, image) = (flags.arch.to_lowercase(), &flags.release_image);
    if ours == theirs || (image.is_empty() && flags.release_stream.contains("multi")) {
        return Ok(());
    }
    if !image.is_empty() {
        let name = format!("{}-{PULL_SECRET}", flags.name);
        let secret = objects.supporting.iter().find(|object| name_of(object) == name);
        let logins = secret.and_then(|secret| serde_json::from_str(&decoded(secret, ".dockerconfigjson")?).ok());
        match is_for_several(image, &logins.unwrap_or_default()).await {
            Ok(false) => {}
            Ok(true) => return Ok(()),
            // The management cluster may reach a registry that this machine does not.
            Err(error) => {
                user.tell(&format!("not comparing --arch with the release, whose manifest cannot be read: {error:#}"));
                return Ok(());
            }
        }
    }
    Err(bad_input(format!(
        "--arch is {ours}, but the management cluster is {theirs}; that needs a release image or stream for several architectures"
    )))
}

async fn is_for_several(image: &str, pull_secret: &Value) -> Result<bool> {
    let reference: Reference = image.parse()?;
    let asking = reference.listed_architectures(login(pull_secret, &reference.to_string()));
    let listed = tokio::time::timeout(REGISTRY_DEADLINE, asking).await.context("no answer")??;
    Ok(ARCHITECTURES.iter().filter(|known| listed.iter().any(|arch| arch == *known)).count() > 1)
}

/// The user and password of the entry that names the most of `image`.
fn login(pull_secret: &Value, image: &str) -> Option<(String, String)> {
    let length = |place: &str| {
        let place = place.trim_start_matches("https://").trim_end_matches("/v1/").trim_end_matches('/');
        let place = if place == "index.docker.io" { "docker.io" } else { place };
        // After a bare host, a colon would begin another registry's port.
        let ends: &[char] = if place.contains('/') { &['/', ':', '@'] } else { &['/'] };
        image.strip_prefix(place)?.starts_with(ends).then_some(place.len())
    };
    let entries = pull_secret["auths"].as_object()?.iter().filter_map(|(place, entry)| Some((length(place)?, entry)));
    let (_, entry) = entries.max_by_key(|(length, _)| *length)?;
    let joined = BASE64_STANDARD
        .decode(text(&entry["auth"]))
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .unwrap_or_default();
    let (user, password) = joined.split_once(':').or(entry["username"].as_str().zip(entry["password"].as_str()))?;
    Some((user.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_the_place_that_it_is_for() {
        let secret = json!({"auths": {
            "r.test": {"auth": BASE64_STANDARD.encode("host:a:b")},
            "https://r.test/team": {"username": "team", "password": "c"},
        }});
        let found = |image| login(&secret, image).map(|(user, password)| format!("{user} {password}"));
        assert_eq!(found("r.test/teams/release:1").unwrap(), "host a:b");
        assert_eq!(found("r.test/team/release:1").unwrap(), "team c");
        assert_eq!([found("r.test:5000/release:1"), found("r.test.example/release:1")], [None, None]);
    }
}
