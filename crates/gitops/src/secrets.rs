//! Each cluster's age key, and Secrets on their way into and out of the repository.

use std::path::Path;

use age::secrecy::ExposeSecret;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use skeg_spec::{is_dns_label, is_dns_subdomain};
use skeg_state::encryption::Identity;

use crate::flux::{KEY_SECRET, SYSTEM};
use crate::git::Checkout;
use crate::layout::{Paths, read_input};
use crate::{bad_input, refuse, sops};

const KEY_FILE: &str = "flux/sops-age.yaml";
const KEY_NAME: &str = "age.agekey";
/// It tells `sops` which key each folder takes.
const RULES: &str = ".sops.yaml";

/// Makes the cluster's key. Only its encrypted form leaves this function.
#[expect(deprecated, reason = "every release of Flux reads classic keys")]
pub fn make_key(checkout: &Checkout, paths: Paths, management: &[String]) -> Result<()> {
    let key = age::x25519::Identity::generate();
    let data = json!({KEY_NAME: BASE64_STANDARD.encode(key.to_string().expose_secret())});
    let metadata = json!({"name": KEY_SECRET, "namespace": SYSTEM});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
    checkout.write(&paths.at(KEY_FILE), &sops::encrypt(&secret, management)?)?;
    let rules = json!({"creation_rules": [
        {"path_regex": "^(flux|infrastructure)/", "encrypted_regex": sops::SEALED_FIELDS, "age": management.join(",")},
        {"encrypted_regex": sops::SEALED_FIELDS, "age": key.to_public().to_string()},
    ]});
    checkout.write(&paths.at(RULES), &serde_saphyr::to_string(&rules)?)
}

/// The public keys for the cluster's profiles.
pub fn recipients(checkout: &Checkout, paths: Paths) -> Result<Vec<String>> {
    let rules = skeg_addons::parse(&checkout.read(&paths.at(RULES))?.unwrap_or_default())?.pop().unwrap_or_default();
    let keys = rules["creation_rules"].as_array().and_then(|rules| rules.last()?["age"].as_str());
    let keys = keys.with_context(|| format!("the last rule of {} names no age key", paths.at(RULES)))?;
    Ok(keys.split(',').map(|key| key.trim().into()).collect())
}

/// The documents of a file. The management cluster's key opens each cluster's key, and so every file.
pub fn reveal(checkout: &Checkout, path: &str, identity: &Identity) -> Result<Vec<Value>> {
    let Some(text) = checkout.read(path)? else { refuse!("the repository has no file {path}") };
    let through_cluster = || {
        let key_file = Paths(path.strip_prefix("clusters/")?.split('/').next()?).at(KEY_FILE);
        let secret = sops::decrypt(&checkout.read(&key_file).ok()??, identity).ok()?.pop()?;
        let key = BASE64_STANDARD.decode(secret["data"][KEY_NAME].as_str()?).ok()?;
        identity.derived(&key).ok()
    };
    let opened = match through_cluster().filter(|own| own.recipients().iter().any(|key| text.contains(key))) {
        Some(own) => sops::decrypt(&text, &own),
        None => sops::decrypt(&text, identity),
    };
    opened.with_context(|| format!("cannot decrypt {path}"))
}

/// With a key to read the old file, a Secret that has not changed is left as it is.
pub fn write(checkout: &Checkout, path: &str, secret: &Value, to: &[String], key: Option<&Identity>) -> Result<()> {
    let old = key.and_then(|key| reveal(checkout, path, key).ok());
    if old.is_some_and(|old| old == std::slice::from_ref(secret)) {
        return Ok(());
    }
    checkout.write(path, &sops::encrypt(secret, to)?)
}

/// The Secrets of a file of the user's, with all their values in `data`.
pub fn read(file: &Path) -> Result<Vec<Value>> {
    let name = file.display();
    let mut secrets = skeg_addons::objects(&read_input(file)?).context(name.to_string()).map_err(bad_input)?;
    if secrets.is_empty() || secrets.iter().any(|secret| secret["apiVersion"] != "v1" || secret["kind"] != "Secret") {
        refuse!("{name} must hold Secrets, and nothing else");
    }
    for secret in &mut secrets {
        if secret.get("sops").is_some() {
            refuse!("{name} is encrypted already; commit it as it is, or pass it through `sops --decrypt`");
        }
        // Only `data` is encrypted, so values under a mistyped key would be committed as they are.
        let known = ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"];
        if let Some(key) = secret.as_object().and_then(|it| it.keys().find(|key| !known.contains(&key.as_str()))) {
            refuse!("{name}: a Secret has no field {key:?}");
        }
        skeg_addons::normalize(secret).context(name.to_string()).map_err(bad_input)?;
        let metadata = secret["metadata"].as_object_mut().context("a Secret has no metadata")?;
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
        // kubectl and kapp keep a plain copy of the whole object there.
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.retain(|key, _| !key.ends_with("/last-applied-configuration") && !key.ends_with("/original"));
        }
        let text = |field: &str| metadata.get(field).and_then(Value::as_str);
        if !text("name").is_some_and(is_dns_subdomain) || !text("namespace").is_none_or(is_dns_label) {
            refuse!("{name}: a Secret's name or namespace is not valid");
        }
    }
    Ok(secrets)
}
