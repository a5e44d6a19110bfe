//! Requests to release sites, with their rate limits.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{ACCEPT, HeaderMap};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Response, StatusCode, Url};

use crate::text::{MOST_BYTES, decode};
use crate::{Log, refuse};

const TRIES: u32 = 5;
/// A limit that ends later than this is reported, not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Http {
    client: reqwest::Client,
    /// The variable that holds this site's token, and its value.
    token: Option<(&'static str, Option<String>)>,
    log: Log,
}

pub(super) struct Page {
    pub text: String,
    pub has_next: bool,
}

/// What comes from these addresses is run with full rights in a cluster, so only this machine may serve it unencrypted.
fn is_safe(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
    url.scheme() == "https" || (url.scheme() == "http" && is_local)
}

fn follow_if_safe(attempt: Attempt) -> Action {
    if is_safe(attempt.url()) { Policy::default().redirect(attempt) } else { attempt.error("it leads to plain http") }
}

pub(super) fn url(text: &str) -> Result<Url> {
    let Ok(url) = Url::parse(text) else { refuse!("a repository's address is not a URL") };
    if !is_safe(&url) {
        refuse!("{} must use https", shown(&url));
    }
    Ok(url)
}

/// Without a password or a signature.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl Http {
    pub fn new(token: Option<(&'static str, Option<String>)>, log: &Log) -> Result<Self> {
        skeg_pki::install_tls_provider();
        let client = reqwest::Client::builder()
            .user_agent(concat!("skeg/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::custom(follow_if_safe))
            .connect_timeout(Duration::from_secs(8))
            .read_timeout(Duration::from_secs(30))
            .timeout(Duration::from_secs(600));
        Ok(Self { client: client.build().context("cannot set up downloads")?, token, log: log.clone() })
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_ref()?.1.as_deref().map(str::trim).filter(|token| !token.is_empty())
    }

    /// `None` if there is no such file.
    pub async fn get(&self, url: &Url, accept: &str) -> Result<Option<Page>> {
        self.log.detail(format!("get {}", shown(url)));
        self.try_often(url, accept).await.with_context(|| format!("cannot get {}", shown(url)))
    }

    async fn try_often(&self, url: &Url, accept: &str) -> Result<Option<Page>> {
        let advice = self.token.as_ref().map_or_else(String::new, |(variable, _)| match self.token() {
            Some(_) => format!("; check {variable}"),
            None => format!("; set {variable}"),
        });
        let mut tries = 0;
        loop {
            tries += 1;
            let request = self.client.get(url.clone()).header(ACCEPT, accept);
            // The client drops it at a redirect to another host.
            let request = self.token().into_iter().fold(request, |request, token| request.bearer_auth(token));
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            let (status, backoff) = (response.status(), Duration::from_millis(50 << tries));
            let pause = match (status, limited_for(response.headers())) {
                _ if status.is_success() => return read(response).await.map(Some),
                (StatusCode::NOT_FOUND, _) => return Ok(None),
                (StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS, Some(pause)) => {
                    let seconds = pause.as_secs();
                    ensure!(pause <= LONGEST_PAUSE && tries < TRIES, "the rate limit ends only in {seconds} s{advice}");
                    self.log
                        .step(format!("wait {seconds} s for the rate limit of {}", url.host_str().unwrap_or_default()));
                    pause.max(backoff)
                }
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => bail!("{status}{advice}"),
                _ if tries < TRIES && (status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS) => backoff,
                _ => bail!(status),
            };
            tokio::time::sleep(pause).await;
        }
    }
}

fn limited_for(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let until_reset = || {
        let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0))?;
        Some(reset.saturating_sub(jiff::Timestamp::now().as_second().unsigned_abs()))
    };
    number("retry-after").or_else(until_reset).map(Duration::from_secs)
}

async fn read(mut response: Response) -> Result<Page> {
    let links = response.headers().get("link").and_then(|links| links.to_str().ok());
    let (has_next, mut body) = (links.is_some_and(|links| links.contains(r#"rel="next""#)), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MOST_BYTES, "it is larger than {} MiB", MOST_BYTES >> 20);
    }
    Ok(Page { text: decode(&body[..])?, has_next })
}
