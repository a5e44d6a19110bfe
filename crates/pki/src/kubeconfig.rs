//! Kubeconfigs with one cluster, user and context, all of one name.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::KeyPair;

/// A kubeconfig that carries its certificates.
pub fn embedded_kubeconfig(name: &str, server: &str, trust: &str, pair: &KeyPair) -> Value {
    let encode = |text: &str| BASE64_STANDARD.encode(text);
    let cluster = json!({"server": server, "certificate-authority-data": encode(trust)});
    let user =
        json!({"client-certificate-data": encode(&pair.certificate), "client-key-data": encode(pair.key.expose())});
    kubeconfig(name, cluster, user)
}

/// A kubeconfig that names its certificates' files, so that renewal need not touch it.
pub fn linked_kubeconfig(name: &str, server: &str, trust: &str, certificate: &str, key: &str) -> Value {
    let cluster = json!({"server": server, "certificate-authority": trust});
    kubeconfig(name, cluster, json!({"client-certificate": certificate, "client-key": key}))
}

/// One context, with its cluster and its user, all of one name.
pub fn kubeconfig(name: &str, cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    })
}
