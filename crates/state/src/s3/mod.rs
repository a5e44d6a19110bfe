//! An S3 client, set up from the usual AWS variables and files.

mod credentials;
mod profile;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, RetryConfig};

pub use crate::bucket::explain;
pub use credentials::credentials_of;
pub use profile::Profile;

/// A bucket, and a place in it.
#[derive(Clone)]
pub struct Bucket {
    pub client: AmazonS3,
    pub prefix: Path,
}

impl Bucket {
    /// Takes `s3://bucket/prefix`, and makes no request.
    pub fn open(url: &str) -> Result<Self> {
        let open = || -> Result<Self> {
            let rest = url.strip_prefix("s3://").context("expected s3://BUCKET/PREFIX")?;
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            let valid = bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) && bucket.chars().all(plain);
            ensure!(valid, "{bucket:?} is not a bucket's name");
            Ok(Self { prefix: Path::parse(prefix)?, client: builder()?.with_bucket_name(bucket).build()? })
        };
        open().with_context(|| format!("cannot use {url}"))
    }
}

fn builder() -> Result<AmazonS3Builder> {
    let profile = Profile::named(None)?;
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(30), ..Default::default() };
    let (mut builder, mut options) = (AmazonS3Builder::from_env().with_retry(retry), ClientOptions::new());
    if let Some(region) = profile.setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region") {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = profile.setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url") {
        let is_url = endpoint.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        ensure!(is_url, "the endpoint {endpoint:?} is not an http:// or https:// address");
        options = options.with_allow_http(endpoint.starts_with("http://"));
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some(pem) = profile.ca_bundle()? {
        options = Certificate::from_pem_bundle(&pem)?.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    credentials::add(builder.with_client_options(options), &profile)
}

fn text_variable(name: &str) -> Option<String> {
    crate::variable(name)?.into_string().ok()
}
