//! Answers workers' signing requests, on a control plane. A node can edit its own Node, so only the record counts.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use skeg_kube::{Api, unless};
use skeg_pki::{Profile, SigningRequest};
use skeg_protocol::calls::Server;
use skeg_protocol::certificates::{AGENT_USER, REQUESTS, SIGNER};
use skeg_protocol::{Connection, Facts, Program, ProgramName};
use skeg_render::{Member, Target};
use skeg_spec::Role;

use crate::gather;
use crate::machines::observe;
use crate::record::Record;

/// `node` is the connection of the control plane that this runs on. Returns what was decided, for the log.
pub async fn sign_requests(node: Connection) -> Result<Vec<String>> {
    let record = Record::copy_on(&node).await?;
    let api = own_api(&record, node).await?;
    let requests: Vec<Value> = api.list(REQUESTS, Some(&format!("spec.signerName={SIGNER}"))).await?;
    let mut decisions = Vec::new();
    for request in requests.iter().filter(|request| is_open(request)) {
        // A conflict means that another control plane has answered.
        decisions.push(unless(409, answer(&api, &record, request).await));
    }
    Ok(gather(decisions)?.into_iter().flatten().collect())
}

async fn own_api(record: &Record, node: Connection) -> Result<Api> {
    if record.spec().is_hosted() {
        let url = format!("https://127.0.0.1:{}", skeg_protocol::ports::API);
        return Ok(crate::hosted::Direct::open(record, &url, false).await?.api);
    }
    let identity = observe(&node).await?.identity.context("this host is not a node")?;
    let server = Server::Api(record.member(&identity.node)?.address());
    Ok(skeg_kube::relay(move |call| {
        let node = node.clone();
        async move { node.download(call(server)).await }
    }))
}

fn conditions(request: &Value) -> impl Iterator<Item = &Value> {
    request["status"]["conditions"].as_array().into_iter().flatten().map(|condition| &condition["type"])
}

fn is_open(request: &Value) -> bool {
    request["status"]["certificate"].is_null() && conditions(request).all(|kind| kind == "Approved")
}

async fn answer(api: &Api, record: &Record, request: &Value) -> Result<String> {
    let text = |pointer| request.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (name, user) = (text("/metadata/name"), text("/spec/username"));
    let write = async |over: &Value, part: &str, status: Value| {
        let patch = json!({"metadata": {"resourceVersion": over["metadata"]["resourceVersion"]}, "status": status});
        api.merge(&format!("{REQUESTS}/{name}/{part}"), &patch).await
    };
    let adding = |kind: &str, message: &str| {
        let mut all = request["status"]["conditions"].as_array().cloned().unwrap_or_default();
        all.push(json!({"type": kind, "status": "True", "reason": "SkegRecord", "message": message}));
        json!({"conditions": all})
    };
    // Somebody else's approval counts for nothing, and cannot be turned into a denial.
    let is_approved = conditions(request).next().is_some();
    match judge(record, user, text("/spec/request")) {
        Ok(certificate) => {
            let approved = match is_approved {
                true => request.clone(),
                false => write(request, "approval", adding("Approved", "it matches the node's record")).await?,
            };
            write(&approved, "status", json!({"certificate": BASE64_STANDARD.encode(certificate)})).await?;
            Ok(format!("signed `{name}` for {user:?}"))
        }
        Err(why) => {
            let (part, kind) = if is_approved { ("status", "Failed") } else { ("approval", "Denied") };
            write(request, part, adding(kind, &format!("{why:#}"))).await?;
            Ok(format!("refused `{name}` from {user:?}: {why:#}"))
        }
    }
}

/// The certificate, if `user` is a worker's agent and asks for just what that worker is rendered with.
fn judge(record: &Record, user: &str, encoded: &str) -> Result<String> {
    let is_requester =
        |member: &&Member| member.role == Role::Worker && user.strip_prefix(AGENT_USER) == Some(&member.name);
    let member = record.members.iter().find(is_requester).context("it is not from the agent of a worker")?;
    let request = SigningRequest::read(str::from_utf8(&BASE64_STANDARD.decode(encoded)?)?)?;
    let profile = profiles(record, member)?.into_iter().find(|profile| request.asks_for(profile));
    let profile = profile.with_context(|| format!("its subject and names are not those of `{}`", member.name))?;
    request.sign(&record.keys, &profile)
}

/// No profile depends on the host's facts or on its programs.
fn profiles(record: &Record, member: &Member) -> Result<Vec<Profile>> {
    let release = record.releases.last().context("the record has no release")?;
    let skeg = Program { name: ProgramName::Skeg, version: Default::default(), digest: "0".repeat(64) };
    let target = Target { member, facts: &Facts::default(), release, skeg: &skeg, emulates: None };
    let services = skeg_render::components(record.spec(), member.role).map(|it| record.renderer().service(target, it));
    Ok(gather(services)?.into_iter().flat_map(|service| service.certificates.into_values()).collect())
}
