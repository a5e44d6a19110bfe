//! Downloads and uploads: verified, retried, and through the mirror where there is one.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{ACCEPT, HeaderMap};
use reqwest::{ClientBuilder, Method, NoProxy, RequestBuilder, Response, StatusCode, Url};
use skeg_spec::Proxy;
use tokio::io::{AsyncWriteExt, BufWriter};

use crate::digest::{BUFFER, Hashing};
use crate::registry::Login;
use crate::{Progress, Reporter, Unreachable};

const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
const SILENCE_DEADLINE: Duration = Duration::from_secs(30);
const FILE_DEADLINE: Duration = Duration::from_secs(3600);
/// The waits before each further try, in milliseconds.
const RETRIES: [u64; 3] = [100, 1000, 4000];
/// For checksum lists and manifests, which are read into memory.
pub const DOCUMENT_LIMIT: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("there is no such file")]
pub struct NotFound;

pub struct Client {
    http: reqwest::Client,
    mirror: Option<String>,
    login: Option<Login>,
    progress: Reporter,
    has_connected: AtomicBool,
}

/// Trusts the system's store. Without a `proxy`, the usual variables apply.
pub fn for_uploads(proxy: &Proxy) -> Result<ClientBuilder> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("skeg/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(FILE_DEADLINE);
    let proxies = [proxy.http.as_ref().map(reqwest::Proxy::http), proxy.https.as_ref().map(reqwest::Proxy::https)];
    for chosen in proxies.into_iter().flatten() {
        let chosen = chosen.map_err(reqwest::Error::without_url).context("bad proxy")?;
        builder = builder.proxy(chosen.no_proxy(NoProxy::from_string(&proxy.no_proxy.join(","))));
    }
    Ok(builder)
}

/// Only here is silence a fault: a server says nothing while it receives.
pub fn for_downloads(proxy: &Proxy) -> Result<ClientBuilder> {
    Ok(for_uploads(proxy)?.read_timeout(SILENCE_DEADLINE))
}

pub async fn send(request: RequestBuilder) -> Result<Response> {
    // A redirect's address can hold a signature.
    Ok(request.send().await.map_err(reqwest::Error::without_url)?)
}

pub async fn read_document(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= DOCUMENT_LIMIT, "it is larger than {} MiB", DOCUMENT_LIMIT >> 20);
    }
    Ok(body)
}

impl Client {
    pub fn new(mirror: Option<String>, proxy: &Proxy, progress: Reporter) -> Result<Self> {
        Ok(Self { mirror, ..Self::plain(for_downloads(proxy)?, progress)? })
    }

    pub fn logging_in(http: ClientBuilder, login: Login, progress: Reporter) -> Result<Self> {
        Ok(Self { login: Some(login), ..Self::plain(http, progress)? })
    }

    fn plain(http: ClientBuilder, progress: Reporter) -> Result<Self> {
        let http = http.build().context("cannot set up HTTP")?;
        Ok(Self { http, mirror: None, login: None, progress, has_connected: AtomicBool::new(false) })
    }

    /// Where `HOST/PATH` is.
    pub fn site_url(&self, file: &str) -> Result<Url> {
        let url = format!("{}/{file}", self.mirror.as_ref().map_or("https:/", |mirror| mirror.trim_end_matches('/')));
        url.parse().context("`artifacts.mirror` is not a URL")
    }

    pub async fn text(&self, file: &str) -> Result<String> {
        let (_, body) = self.document(&self.site_url(file)?, "*/*").await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    pub async fn document(&self, url: &Url, accept: &str) -> Result<(HeaderMap, Vec<u8>)> {
        let read = |response: Response| async move { Ok((response.headers().clone(), read_document(response).await?)) };
        self.request(Method::GET, url, |request| request.header(ACCEPT, accept), read).await
    }

    /// Saves a file at `path`, and fails unless it has this SHA-256.
    pub async fn download(&self, url: &Url, digest: &str, label: &str, path: &Path) -> Result<()> {
        self.save(url, Some(digest), u64::MAX, label, path).await
    }

    pub async fn save(&self, url: &Url, digest: Option<&str>, most_bytes: u64, label: &str, path: &Path) -> Result<()> {
        let save = |mut response: Response| async move {
            let mut state = Progress { item: label.into(), done: 0, total: response.content_length(), finished: false };
            let mut file = BufWriter::with_capacity(BUFFER, tokio::fs::File::create(path).await?);
            let mut hasher = Hashing::new(io::sink());
            while let Some(chunk) = response.chunk().await? {
                hasher.write_all(&chunk)?;
                file.write_all(&chunk).await.with_context(|| format!("cannot write {}", path.display()))?;
                state.done += chunk.len() as u64;
                ensure!(state.done <= most_bytes, "it is larger than {} MiB", most_bytes >> 20);
                (self.progress)(state.clone());
            }
            file.flush().await.with_context(|| format!("cannot write {}", path.display()))?;
            let (found, _) = hasher.finish();
            let digest = digest.unwrap_or(&found);
            ensure!(found == digest, "its checksum is {found}, but the published one is {digest}");
            (self.progress)(Progress { finished: true, ..state });
            Ok(())
        };
        self.request(Method::GET, url, |bare| bare, save).await
    }

    pub async fn request<T, F>(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = || async {
            let request = || fill(self.http.request(method.clone(), url.clone()));
            let response = match &self.login {
                Some(login) => login.send(&self.http, url, request).await?,
                None => send(request()).await?,
            };
            self.has_connected.store(true, Ordering::Relaxed);
            ensure!(response.status() != StatusCode::NOT_FOUND, NotFound);
            read(response.error_for_status().map_err(reqwest::Error::without_url)?).await
        };
        let mut result = attempt().await;
        for wait in RETRIES {
            if !result.as_ref().is_err_and(|error| self.may_pass(error)) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(wait)).await;
            result = attempt().await;
        }
        let site = url.origin().ascii_serialization();
        result.map_err(|error| match error.downcast_ref().is_some_and(reqwest::Error::is_connect) {
            true => error.context(Unreachable { site }),
            false => error.context(format!("cannot {} {site}{}", method.as_str().to_lowercase(), url.path())),
        })
    }

    /// Where nothing has ever answered there is likely no way out, and the caller should hear so at once.
    fn may_pass(&self, error: &anyhow::Error) -> bool {
        error.downcast_ref::<reqwest::Error>().is_some_and(|error| match error.status() {
            Some(status) => status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
            None => !error.is_connect() || self.has_connected.load(Ordering::Relaxed),
        })
    }
}
