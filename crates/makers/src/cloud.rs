//! What the clients of clouds' HTTP interfaces share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use reqwest::{Certificate, RequestBuilder, StatusCode, Url};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};

use crate::retry::Failure;

/// Its value is the machine's name, which a thing keeps even if somebody renames it.
pub const MACHINE_LABEL: &str = "skeg.dev/machine";
/// Its value is the token of the order that a machine was made for.
pub const ORDER_LABEL: &str = "skeg.dev/order";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

const CALL_DEADLINE: Duration = Duration::from_secs(60);
/// For callers that start together to share one request.
const GATHERING: Duration = Duration::from_millis(10);

/// An error in the service's own words.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

/// The service's code for the error, if it has one.
pub fn code(error: &Error) -> &str {
    error.downcast_ref::<Refusal>().map_or("", |refusal| &refusal.code)
}

/// `None` for an error whose code ends with one of `codes`.
pub fn unless<T>(codes: &[&str], outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if codes.iter().any(|ending| code(&error).ends_with(ending)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Fails with all the errors.
pub fn all_of(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    if errors.is_empty() { Ok(()) } else { bail!(errors.join("\n")) }
}

/// A machine of another order has another host key, so waiting for it would be in vain.
pub fn of_another_order(name: &str) -> Error {
    anyhow!("the machine `{name}` has this cluster's label, but this state did not order it; delete it, and try again")
}

pub fn endpoint(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.with_context(|| format!("the endpoint {text:?} is not an http:// or https:// address"))
}

pub struct Http {
    pub client: reqwest::Client,
    has_connected: AtomicBool,
}

impl Http {
    pub fn new(authorities: Vec<Certificate>) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("skeg/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CALL_DEADLINE / 4)
            .timeout(CALL_DEADLINE);
        Ok(Self { client: builder.tls_certs_merge(authorities).build()?, has_connected: false.into() })
    }

    /// An address that has never answered is more likely wrong than down, and is not waited for.
    pub async fn exchange(&self, request: RequestBuilder) -> Result<(StatusCode, String), Failure> {
        let reply = async {
            let reply = request.send().await?;
            self.has_connected.store(true, Ordering::Relaxed);
            Ok((reply.status(), reply.text().await?))
        };
        reply.await.map_err(|error: reqwest::Error| {
            let is_wrong = error.is_builder() || (error.is_connect() && !self.has_connected.load(Ordering::Relaxed));
            if is_wrong { error.into() } else { Failure::passing(error) }
        })
    }
}

type Answer<T> = Result<Arc<T>, String>;

/// One request for all who wait on the same thing, so that polling costs no more for many machines than for one.
pub struct Poll<T>(Mutex<Option<(Instant, Answer<T>)>>);

impl<T> Default for Poll<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Poll<T> {
    /// The answer to a request that began after this call did.
    pub async fn fresh(&self, request: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        let (_, answer) = match &mut *last {
            Some(known) if known.0 > asked => known,
            last => {
                sleep(GATHERING).await;
                last.insert((Instant::now(), request.await.map(Arc::new).map_err(|error| format!("{error:#}"))))
            }
        };
        answer.clone().map_err(Error::msg)
    }
}

/// Answers that hold for a whole run, each asked for once.
pub struct Memo<T>(std::sync::Mutex<HashMap<String, Arc<OnceCell<Answer<T>>>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> Memo<T> {
    pub async fn get(&self, key: String, request: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let cell = self.0.lock().unwrap().entry(key).or_default().clone();
        let answer = cell.get_or_init(|| async { request.await.map(Arc::new).map_err(|error| format!("{error:#}")) });
        answer.await.clone().map_err(Error::msg)
    }
}
