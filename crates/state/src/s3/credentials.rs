//! Choosing credentials. Left alone, the client library would fall back to a metadata address.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use object_store::{CredentialProvider, StaticCredentialProvider};
use serde::Deserialize;
use skeg_pki::Secret;
use skeg_protocol::format;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::profile::Profile;
use super::text_variable;

/// Long enough for a prompt or a hardware key.
const PROCESS_DEADLINE: Duration = Duration::from_secs(120);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_secs(60);
const NONE: &str = "no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";

pub fn add(builder: AmazonS3Builder, profile: &Profile) -> Result<AmazonS3Builder> {
    if let Some(keys) = in_variables()? {
        return Ok(builder.with_credentials(keys));
    }
    // The library reads these two itself, and prefers them to every metadata address.
    if has_web_identity() {
        return Ok(builder);
    }
    let name = &profile.name;
    if let Some(key) = indirection(profile) {
        bail!(
            "the AWS profile `{name}` has `{key}`, which skeg does not follow: use a profile with \
             `credential_process = aws configure export-credentials --profile {name}`"
        );
    }
    if let Some(keys) = in_profile(profile)? {
        return Ok(builder.with_credentials(keys));
    }
    ensure!(
        text_variable("SKEG_AWS_METADATA").as_deref() == Some("true"),
        "{NONE}, or SKEG_AWS_METADATA=true for the role of this instance or container"
    );
    Ok(builder)
}

/// For other services, and never from a metadata address. A profile that `is_chosen` wins over variables, as with
/// `aws --profile`, and its name must be plain enough for a shell.
pub fn credentials_of(profile: &Profile, is_chosen: bool) -> Result<AwsCredentialProvider> {
    if !is_chosen && let Some(keys) = in_variables()? {
        return Ok(keys);
    }
    if indirection(profile).is_some() || (!is_chosen && has_web_identity()) {
        let option = if is_chosen { format!(" --profile={}", profile.name) } else { String::new() };
        return Ok(process(format!("AWS_EC2_METADATA_DISABLED=true aws configure export-credentials{option}")));
    }
    in_profile(profile)?.context(NONE)
}

fn has_web_identity() -> bool {
    text_variable("AWS_WEB_IDENTITY_TOKEN_FILE").and(text_variable("AWS_ROLE_ARN")).is_some()
}

/// The setting by which the profile gets its keys from a service.
fn indirection(profile: &Profile) -> Option<&'static str> {
    ["role_arn", "sso_account_id", "login_session"].into_iter().find(|key| profile.get(key).is_some())
}

fn in_variables() -> Result<Option<AwsCredentialProvider>> {
    Ok(keys(|name| text_variable(&name.to_ascii_uppercase())).context("incomplete AWS variables")?.map(fixed))
}

fn in_profile(profile: &Profile) -> Result<Option<AwsCredentialProvider>> {
    let keys = keys(|name| profile.get(name)).with_context(|| format!("incomplete AWS profile `{}`", profile.name))?;
    Ok(keys.map(fixed).or_else(|| profile.get("credential_process").map(process)))
}

fn fixed(keys: AwsCredential) -> AwsCredentialProvider {
    Arc::new(StaticCredentialProvider::new(keys))
}

fn process(command: String) -> AwsCredentialProvider {
    Arc::new(Process { command: command.into(), last: Mutex::default() })
}

fn keys(get: impl Fn(&str) -> Option<String>) -> Result<Option<AwsCredential>> {
    match (get("aws_access_key_id"), get("aws_secret_access_key")) {
        (Some(key_id), Some(secret_key)) => credential(key_id, secret_key, get("aws_session_token")).map(Some),
        (None, None) => Ok(None),
        _ => bail!("an access key ID and its secret must be set together"),
    }
}

fn credential(key_id: String, secret_key: String, token: Option<String>) -> Result<AwsCredential> {
    // These two go into headers, where the library takes their form on trust.
    let printable = token.iter().chain([&key_id]).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
    ensure!(printable, "the access key ID or the session token holds a space or a control character");
    Ok(AwsCredential { key_id, secret_key, token })
}

/// A profile's `credential_process`, run again when its answer is about to expire.
#[derive(Debug)]
struct Process {
    command: Secret,
    last: Mutex<Option<(Arc<AwsCredential>, Timestamp)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<Timestamp>,
}

impl Process {
    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        if let Some((keys, expiry)) = &*last
            && expiry.duration_since(Timestamp::now()) > RENEW_BEFORE
        {
            return Ok(keys.clone());
        }
        let child =
            Command::new("sh").args(["-c", self.command.expose()]).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let output = tokio::time::timeout(PROCESS_DEADLINE, child.wait_with_output()).await??;
        ensure!(output.status.success(), "{}", output.status);
        let answer: Answer = format::parse(&output.stdout).context("unreadable output")?;
        let keys = Arc::new(credential(answer.access_key_id, answer.secret_access_key, answer.session_token)?);
        *last = Some((keys.clone(), answer.expiration.unwrap_or(Timestamp::MAX)));
        Ok(keys)
    }
}

#[async_trait]
impl CredentialProvider for Process {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.current().await.map_err(|error| object_store::Error::Generic {
            store: "S3",
            source: format!("credential_process failed: {error:#}").into(),
        })
    }
}
