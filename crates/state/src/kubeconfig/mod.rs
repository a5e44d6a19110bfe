//! skeg's entries in the user's kubeconfig: a cluster, a user and a context of one name.

mod file;
mod lock;
mod yaml;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::disk::blocking;
use file::{CLUSTER, CONTEXT, File, KINDS, USER, edit, read_all};

const AUTHORITY: &str = "certificate-authority-data";
/// kubectl refuses these beside embedded certificates.
const CONFLICTING: [&str; 4] =
    ["certificate-authority", "insecure-skip-tls-verify", "client-certificate", "client-key"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Merged {
    /// The file that holds the context.
    pub path: PathBuf,
    pub changed: bool,
}

/// Adds or updates the entries of `generated`, and makes its context current if none is.
pub async fn merge(generated: &Value) -> Result<Merged> {
    let generated = generated.clone();
    let (path, changed) = blocking(move || edit(|files| merge_into(files, &generated))).await?;
    Ok(Merged { path, changed })
}

/// Removes the entries called `name`, but only of a cluster that trusts one of the certificates in `trust_pem`.
pub async fn remove(name: &str, trust_pem: &str) -> Result<()> {
    let (name, trust) = (name.to_owned(), certificates(trust_pem));
    let change = move |files: &mut [File]| {
        remove_from(files, &name, &trust);
        Ok(())
    };
    blocking(move || edit(change)).await.map(drop)
}

/// The entries called `name` as a kubeconfig of their own, if all three are there.
pub async fn current(name: &str) -> Result<Option<Value>> {
    let files = blocking(read_all).await?;
    let mut config = json!({"apiVersion": "v1", "kind": "Config", "current-context": name});
    for kind in KINDS {
        let Some(fields) = files.iter().find_map(|file| file.entry(kind, name)) else { return Ok(None) };
        config[kind.list] = json!([{"name": name, kind.body: fields}]);
    }
    Ok(Some(config))
}

fn merge_into(files: &mut [File], generated: &Value) -> Result<PathBuf> {
    let name = generated[CONTEXT.list][0]["name"].as_str().context("the generated kubeconfig has no context")?;
    // As in kubectl: an entry changes where it is first defined; a new one goes to the first file that
    // exists, or else to the last.
    let default = files.iter().position(File::exists).unwrap_or(files.len() - 1);
    let home = |files: &[File], kind| files.iter().position(|file| file.entry(kind, name).is_some()).unwrap_or(default);
    for kind in KINDS {
        let fields = generated[kind.list][0][kind.body].as_object();
        let fields = fields.with_context(|| format!("the generated kubeconfig has no {}", kind.body))?;
        files[home(files, kind)].set_entry(kind, name, fields, &CONFLICTING);
    }
    if files.iter().all(|file| file.current_context().is_none()) {
        files[default].set_current_context(name);
    }
    Ok(files[home(files, CONTEXT)].path.clone())
}

fn remove_from(files: &mut [File], name: &str, trust: &BTreeSet<String>) {
    let is_ours = |file: &File| {
        let cluster = file.entry(CLUSTER, name)?;
        let pem = BASE64_STANDARD.decode(cluster[AUTHORITY].as_str().unwrap_or_default()).unwrap_or_default();
        Some(!certificates(&String::from_utf8_lossy(&pem)).is_disjoint(trust))
    };
    let in_effect = files.iter().find_map(is_ours).unwrap_or(false);
    // A file without the cluster refers to the one in effect.
    for file in files.iter_mut().filter(|file| is_ours(file).unwrap_or(in_effect)) {
        file.remove_entry(CLUSTER, name);
        file.remove_entry(USER, name);
        if file.entry(CONTEXT, name).is_none_or(|context| context[CLUSTER.body] == name) {
            file.remove_entry(CONTEXT, name);
            if file.current_context().as_deref() == Some(name) {
                file.set_current_context("");
            }
        }
    }
}

/// The base64 of each certificate, however its lines were broken.
fn certificates(pem: &str) -> BTreeSet<String> {
    let body = |block: &str| Some(block.split_once("-----END")?.0.split_whitespace().collect());
    pem.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(body).collect()
}
