//! The few requests that renewal makes, through the node's own balancer.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde_json::Value;
use skeg_protocol::ports;

use crate::clients::{Peer, client};

const DEADLINE: Duration = Duration::from_secs(10);

/// `None` if the object is absent, or if somebody else wrote first.
pub async fn call(peer: Peer, method: Method, path: &str, body: Option<Value>) -> Result<Option<Value>> {
    let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let exchange = async {
        let request = client(peer)?.request(method.clone(), format!("https://127.0.0.1:{}{path}", ports::API));
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let response = request.header(CONTENT_TYPE, media).body(body).timeout(DEADLINE).send().await?;
        let (status, answer) = (response.status(), response.json::<Value>().await?);
        match status {
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => Ok(None),
            _ if status.is_success() => Ok(Some(answer)),
            _ => bail!("{status}: {}", answer["message"].as_str().unwrap_or_default()),
        }
    };
    exchange.await.with_context(|| format!("cannot {method} {path}"))
}
