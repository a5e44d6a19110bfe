//! Answers a registry's demand for a password or a token.

use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use skeg_pki::Secret;

use crate::http::{read_document, send};

/// Its password goes to one registry and to the token service that this names, and only once it has been asked for.
pub struct Login {
    api: Url,
    credentials: Option<(String, Secret)>,
    answer: Mutex<Answer>,
}

#[derive(Clone)]
enum Answer {
    Nothing,
    Password,
    Token(Secret),
}

impl Login {
    pub fn new(api: Url, credentials: Option<(String, Secret)>) -> Self {
        Self { api, credentials, answer: Answer::Nothing.into() }
    }

    /// `request` makes one for `url`, each time that it is called.
    pub async fn send(&self, http: &Client, url: &Url, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let is_refusal =
            |response: &Response| response.status() == StatusCode::UNAUTHORIZED && self.is_home(response.url());
        let response = send(self.signed(url, request())).await?;
        if !is_refusal(&response) {
            return Ok(response);
        }
        let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        let answer = match challenge.and_then(|challenge| challenge.split_once(' ')) {
            Some((scheme, parameters)) if scheme.eq_ignore_ascii_case("bearer") => self.token(http, parameters).await?,
            _ => Answer::Password,
        };
        *self.answer.lock().expect("no holder panics") = answer;
        let response = send(self.signed(url, request())).await?;
        if is_refusal(&response) { self.refused() } else { Ok(response) }
    }

    fn is_home(&self, url: &Url) -> bool {
        url.origin() == self.api.origin()
    }

    fn refused<T>(&self) -> Result<T> {
        match &self.credentials {
            Some((user, _)) => {
                bail!("the registry refuses the password of `{user}`, or does not let that user do this")
            }
            None => bail!("the registry wants a login; give its host a `username` and `passwordFile` in `registries`"),
        }
    }

    fn with_password(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.credentials {
            Some((user, password)) => request.basic_auth(user, Some(password.expose())),
            None => request,
        }
    }

    fn signed(&self, url: &Url, request: RequestBuilder) -> RequestBuilder {
        match &*self.answer.lock().expect("no holder panics") {
            Answer::Password if self.is_home(url) => self.with_password(request),
            Answer::Token(token) if self.is_home(url) => request.bearer_auth(token.expose()),
            _ => request,
        }
    }

    async fn token(&self, http: &Client, challenge: &str) -> Result<Answer> {
        let realm = parameter(challenge, "realm").and_then(|realm| realm.parse::<Url>().ok());
        let realm = realm.context("the registry asks for a token, and does not say where to get one")?;
        ensure!(realm.scheme() == "https" || self.api.scheme() == "http", "the registry's token service has no TLS");
        let scopes = parameter(challenge, "scope").into_iter().flat_map(str::split_whitespace);
        let service = parameter(challenge, "service").map(|service| ("service", service));
        let query: Vec<_> = service.into_iter().chain(scopes.map(|scope| ("scope", scope))).collect();
        let response = send(self.with_password(http.get(realm).query(&query))).await?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return self.refused();
        }
        let grant = read_document(response.error_for_status().map_err(reqwest::Error::without_url)?).await?;
        let grant: Value = serde_json::from_slice(&grant).unwrap_or_default();
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        Ok(Answer::Token(token.context("the registry's token service gave no token")?.into()))
    }
}

/// Reads one of `realm="https://a/token",scope="repository:b:pull,push"`.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let mut parts = challenge.split('"');
    let mut pairs = std::iter::from_fn(|| parts.next().zip(parts.next()));
    pairs.find(|(key, _)| key.trim_matches([',', ' ', '=']).eq_ignore_ascii_case(name)).map(|(_, value)| value)
}
