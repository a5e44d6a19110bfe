//! Hetzner Cloud's REST interface: retries, pages and actions.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures::future::try_join_all;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::account::Account;
use crate::cloud::{Http, Poll, Refusal, unless};
use crate::retry::{Failure, until, with_backoff};

const LARGEST_PAGE: &str = "50";
const ACTIONS_AT_ONCE: usize = 25;
/// An exhausted limit grows by one request a second. The header `RateLimit-Reset` tells when it is full again.
const REFILL: Duration = Duration::from_secs(1);

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn refusal(error: &Value) -> Error {
    let details = items(&error["details"]["fields"]).iter().flat_map(|field| items(&field["messages"]));
    let message = [&error["message"]].into_iter().chain(details).map(text).collect::<Vec<_>>().join(": ");
    Refusal { code: text(&error["code"]).into(), message }.into()
}

pub struct Api {
    account: Account,
    http: Http,
    timeout: Duration,
    awaited: Mutex<BTreeSet<u64>>,
    actions: Poll<Vec<Value>>,
}

impl Api {
    pub fn new(account: Account, timeout: Duration) -> Result<Self> {
        Ok(Self { account, http: Http::new(Vec::new())?, timeout, awaited: Mutex::default(), actions: Poll::default() })
    }

    /// Any call may be repeated, since the names of all that skeg makes are unique in a project.
    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)], body: Option<&Value>) -> Result<Value> {
        let url = format!("{}/{path}", self.account.endpoint.as_str().trim_end_matches('/'));
        let attempt = || async {
            let request = self.http.client.request(method.clone(), &url).query(query);
            let request = body.into_iter().fold(request, |request, body| request.json(body));
            let (status, reply) = self.http.exchange(request.bearer_auth(self.account.token.expose())).await?;
            let reply = serde_json::from_str(&reply).unwrap_or(Value::Null);
            if status == StatusCode::NO_CONTENT || (status.is_success() && reply.is_object()) {
                return Ok(reply);
            }
            let error = &reply["error"];
            let cause = if error.is_object() { refusal(error) } else { anyhow!("an unreadable reply, with {status}") };
            Err(match text(&error["code"]) {
                _ if status == StatusCode::TOO_MANY_REQUESTS => Failure::Passing { cause, after: Some(REFILL) },
                "locked" | "conflict" => Failure::passing(cause),
                code if status.is_server_error() && code != "resource_unavailable" => Failure::passing(cause),
                _ => Failure::Final(cause),
            })
        };
        with_backoff(self.timeout, attempt).await.with_context(|| format!("Hetzner Cloud, {method} /{path}"))
    }

    /// `None` if there is no such thing.
    pub async fn get(&self, collection: &str, id: &Value) -> Result<Option<Value>> {
        let reply = unless(&["not_found"], self.call(Method::GET, &format!("{collection}/{id}"), &[], None).await)?;
        Ok(reply.map(|mut reply| reply[collection.trim_end_matches('s')].take()))
    }

    /// Pages go by number, so a deletion between two of them could hide something else.
    pub async fn list(&self, collection: &str, filter: &[(&str, &str)]) -> Result<Vec<Value>> {
        let read = || async {
            let (mut all, mut page, mut total) = (Vec::new(), "1".to_owned(), None);
            loop {
                let query = [filter, &[("page", &page), ("per_page", LARGEST_PAGE)]].concat();
                let reply = self.call(Method::GET, collection, &query, None).await?;
                let pages = &reply["meta"]["pagination"];
                if pages["total_entries"].as_u64() < std::mem::replace(&mut total, pages["total_entries"].as_u64()) {
                    return Ok(None);
                }
                all.extend_from_slice(reply[collection].as_array().context("the reply has no list")?);
                let Some(next) = pages["next_page"].as_u64() else { return Ok(Some(all)) };
                page = next.to_string();
            }
        };
        until(&format!("a whole list of {collection}"), self.timeout, read).await
    }

    /// Returns once the actions that it began have ended.
    pub async fn change(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let reply = self.call(method, path, &[], body).await?;
        let begun = [std::slice::from_ref(&reply["action"]), items(&reply["actions"]), items(&reply["next_actions"])];
        for action in begun.concat() {
            self.awaited.lock().unwrap().extend(action["id"].as_u64().filter(|_| action["status"] == "running"));
        }
        for action in begun.into_iter().flatten().filter(|action| action.is_object()) {
            self.await_action(action).await?;
        }
        Ok(reply)
    }

    pub async fn act(&self, collection: &str, thing: &Value, action: &str, body: Option<Value>) -> Result<()> {
        let path = format!("{collection}/{}/actions/{action}", thing["id"]);
        self.change(Method::POST, &path, body.as_ref()).await.map(drop)
    }

    async fn await_action(&self, action: &Value) -> Result<()> {
        let what = format!("Hetzner Cloud's action {} {}", text(&action["command"]), action["id"]);
        let ended = || async {
            if action["status"] != "running" {
                return Ok(Some(action.clone()));
            }
            let all = self.actions.fresh(self.read_actions()).await?;
            Ok(all.iter().find(|now| now["id"] == action["id"] && now["status"] != "running").cloned())
        };
        let ended = until(&what, self.timeout, ended).await;
        self.awaited.lock().unwrap().retain(|id| action["id"] != *id);
        let ended = ended?;
        if ended["status"] == "success" { Ok(()) } else { Err(refusal(&ended["error"]).context(what)) }
    }

    async fn read_actions(&self) -> Result<Vec<Value>> {
        let ids: Vec<_> = self.awaited.lock().unwrap().iter().map(u64::to_string).collect();
        let query: Vec<_> = ids.iter().map(|id| ("id", id.as_str())).collect();
        let replies = query.chunks(ACTIONS_AT_ONCE).map(|query| self.call(Method::GET, "actions", query, None));
        Ok(try_join_all(replies).await?.iter().flat_map(|reply| items(&reply["actions"])).cloned().collect())
    }
}
