//! What a rotation changes in the API. None of it depends on where the control plane runs.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use skeg_kube::{Api, in_parallel, unless};
use skeg_pki::{Issuer, Keys};

use crate::node_object::Metadata;

const EXTENSION_TRUST: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    #[serde(default)]
    immutable: bool,
}

/// An API server writes back even an unchanged Secret if another key than its first has encrypted it.
pub(crate) async fn rewrite_secrets(api: &Api) -> Result<()> {
    patch_secrets(api, api.list("/api/v1/secrets", None).await?, &json!({})).await
}

/// The controller manager fills a token Secret in again, with the key that signs now.
pub(crate) async fn reissue_stored_tokens(api: &Api) -> Result<()> {
    let mut secrets: Vec<Secret> =
        api.list("/api/v1/secrets", Some("type=kubernetes.io/service-account-token")).await?;
    secrets.retain(|secret| !secret.immutable);
    patch_secrets(api, secrets, &json!({"data": {"token": null}})).await
}

async fn patch_secrets(api: &Api, secrets: Vec<Secret>, patch: &Value) -> Result<()> {
    let write = async |Secret { metadata: Metadata { namespace, name, .. }, .. }| {
        let written = api.merge(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"), patch).await;
        unless(404, written.map(drop)).with_context(|| format!("cannot write Secret `{namespace}/{name}`"))
    };
    in_parallel(secrets.into_iter().map(write)).await.map(drop)
}

/// API servers add their authorities to what aggregated servers trust, but take one out only when it expires.
pub(crate) async fn forget_retired_authorities(api: &Api, keys: &Keys) -> Result<()> {
    let (clients, proxies) = (keys.trust(Issuer::Cluster), keys.trust(Issuer::FrontProxy));
    let patch = json!({"data": {"client-ca-file": clients, "requestheader-client-ca-file": proxies}});
    unless(404, api.merge(EXTENSION_TRUST, &patch).await).map(drop)
}
