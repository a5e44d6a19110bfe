//! Where a new certificate comes from: a control plane has the authorities' keys, and a worker asks one that has.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::json;
use skeg_pki::{Authority, Profile, Secret, SigningRequest};
use skeg_protocol::agent::Config;
use skeg_protocol::certificates::{REQUEST_LABEL, REQUESTS, SIGNER};
use skeg_protocol::paths;
use skeg_spec::Role;

use super::api;
use crate::clients::Peer;
use crate::disk;

const ANSWER_DEADLINE: Duration = Duration::from_secs(30);

/// `old` is the file that the answer replaces.
pub async fn certify(profile: &Profile, key: &Secret, old: &str, config: &Config) -> Result<String> {
    if config.role == Role::Worker {
        return request(profile, key).await;
    }
    let stem = format!("{}/{}", paths::PKI, profile.issuer.stem());
    let read = |path: String| disk::read(&path)?.with_context(|| format!("{path} is missing"));
    Authority::among(&read(format!("{stem}.crt"))?, read(format!("{stem}.key"))?.into())?.recertify(profile, key, old)
}

async fn request(profile: &Profile, key: &Secret) -> Result<String> {
    let object = json!({
        "metadata": {"generateName": "skeg-", "labels": {REQUEST_LABEL: ""}},
        "spec": {
            "request": BASE64_STANDARD.encode(SigningRequest::write(profile, key)?),
            "signerName": SIGNER,
            "usages": ["digital signature", if profile.names.is_empty() { "client auth" } else { "server auth" }],
        },
    });
    let made = api::call(Peer::Agent, Method::POST, REQUESTS, Some(object)).await?.context("its name was taken")?;
    let (name, began) = (made["metadata"]["name"].as_str().unwrap_or_default(), Instant::now());
    loop {
        tokio::time::sleep(Duration::from_millis(100).max(began.elapsed() / 10)).await;
        let live = api::call(Peer::Agent, Method::GET, &format!("{REQUESTS}/{name}"), None).await?;
        let status = live.with_context(|| format!("the signing request `{name}` was deleted"))?["status"].take();
        if let Some(encoded) = status["certificate"].as_str() {
            let certificate = String::from_utf8(BASE64_STANDARD.decode(encoded)?)?;
            ensure!(skeg_pki::certifies(&certificate, key)?, "the answer to `{name}` is for another key");
            return Ok(certificate);
        }
        if let Some(denial) = status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == "Denied") {
            bail!("the signing request `{name}` was denied: {}", denial["message"].as_str().unwrap_or_default());
        }
        ensure!(began.elapsed() < ANSWER_DEADLINE, "no control plane signed `{name}` within {ANSWER_DEADLINE:?}");
    }
}
