//! The files that a resource's references stand for, and the host keys that `ssh` has recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use skeg_kube::Api;
use skeg_protocol::files::{PRIVATE, replace};
use skeg_spec::Cluster;
use skeg_state::SYSTEM_NAMESPACE;

use crate::admission::{admit, refuse_system_namespace};
use crate::references::{Usage, to_paths};
use crate::refuse;
use crate::resource::{Key, Resource};

/// No reference gives these two names, since theirs have a `_`.
const KNOWN_HOSTS: &str = "known-hosts";
const FORMAT_KEY: &str = "format";
const FORMAT: &[u8] = b"1";

pub type Entries = BTreeMap<String, Vec<u8>>;

pub struct Files {
    api: Api,
    key: Key,
    folder: PathBuf,
    /// What the references gave.
    given: Entries,
    /// The lines of `known-hosts` that came from a reference.
    given_hosts: String,
    /// What the copy in the management cluster has.
    kept: Entries,
}

/// The Secret with the recorded host keys and a copy of the files, which a deletion may need after theirs are gone.
pub fn copy_path(key: &Key) -> String {
    format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/secrets/{}", copy_name(key))
}

fn copy_name(key: &Key) -> String {
    format!("files.{}.{}", key.namespace, key.name)
}

pub fn secret(namespace: &str, name: &str, entries: &Entries) -> Value {
    let data: Value = entries.iter().map(|(key, content)| (key.clone(), BASE64_STANDARD.encode(content))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

async fn entries(api: &Api, path: &str) -> Result<Entries> {
    let secret: Value = api.get(path).await?.unwrap_or_default();
    let decode = |(key, text): (&String, &Value)| -> Result<_> {
        Ok((key.clone(), BASE64_STANDARD.decode(text.as_str().unwrap_or_default())?))
    };
    secret["data"].as_object().into_iter().flatten().map(decode).collect()
}

/// The Secret and the key. Both become parts of a URL and of a path.
fn parts<'a>(reference: &'a Value, usage: &Usage) -> Result<(&'a str, &'a str)> {
    let (name, key) = (reference["name"].as_str().unwrap_or_default(), reference["key"].as_str().unwrap_or_default());
    let is_key = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if !skeg_spec::is_dns_subdomain(name) || !is_key || name.len() + key.len() > 200 {
        refuse!("`{}` needs the `name` of a Secret in the resource's own namespace, and a `key`", usage.place);
    }
    Ok((name, key))
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let folder = path.parent().context("a file has no folder")?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    replace(path, content, PRIVATE)
}

impl Files {
    /// Writes the resource's files into `folder`, and gives the cluster that names them.
    pub async fn resolve(
        api: &Api,
        resource: &Resource,
        before: Option<&Cluster>,
        folder: PathBuf,
    ) -> Result<(Self, Cluster)> {
        let (key, mut names) = (resource.key(), BTreeSet::new());
        refuse_system_namespace(&key)?;
        to_paths(&mut resource.spec.clone(), &mut |reference, usage| {
            names.insert(parts(reference, usage)?.0.to_owned());
            Ok(Value::Null)
        })?;
        let mut secrets = BTreeMap::new();
        for name in names {
            let found = entries(api, &format!("/api/v1/namespaces/{}/secrets/{name}", key.namespace)).await?;
            secrets.insert(name, found);
        }
        let (kept, mut given, mut spec) =
            (entries(api, &copy_path(&key)).await?, Entries::new(), resource.spec.clone());
        let is_readable = kept.get(FORMAT_KEY).is_none_or(|format| format == FORMAT);
        ensure!(is_readable, "the Secret `{}` has a format that needs a newer skeg", copy_name(&key));
        to_paths(&mut spec, &mut |reference, usage| {
            let (name, entry) = parts(reference, usage)?;
            let file = usage.content.file_name(name, entry);
            let copy = kept.get(&file).filter(|_| resource.is_deleted());
            let Some(content) = secrets[name].get(entry).or(copy).cloned() else {
                refuse!("`{}`: namespace `{}` has no Secret `{name}` with a key `{entry}`", usage.place, key.namespace);
            };
            given.insert(file.clone(), usage.harmless(content)?);
            Ok(json!(folder.join(file)))
        })?;
        let mut cluster = admit(&key, spec, before)?;
        given.iter().try_for_each(|(file, content)| write(&folder.join(file), content))?;
        let mut given_hosts = String::new();
        if let Some(ssh) = &mut cluster.spec.provider.ssh {
            let path = folder.join(KNOWN_HOSTS);
            if let Some(referenced) = ssh.known_hosts_file.replace(path.clone()) {
                given_hosts = skeg_spec::read_text(fs::File::open(referenced)?)? + "\n";
            }
            write(&path, &[given_hosts.as_bytes(), kept.get(KNOWN_HOSTS).map_or(&[], Vec::as_slice)].concat())?;
        }
        Ok((Self { api: api.clone(), key, folder, given, given_hosts, kept }, cluster))
    }

    /// Brings the copy in the management cluster up to date.
    pub async fn keep(&mut self) -> Result<()> {
        let known = fs::read(self.folder.join(KNOWN_HOSTS)).unwrap_or_default();
        let recorded = known.strip_prefix(self.given_hosts.as_bytes()).filter(|lines| !lines.is_empty());
        let mut wanted = self.given.clone();
        wanted.extend(recorded.map(|lines| (KNOWN_HOSTS.into(), lines.into())));
        if !wanted.is_empty() {
            wanted.insert(FORMAT_KEY.into(), FORMAT.into());
        }
        if wanted != self.kept {
            self.api.apply(&secret(SYSTEM_NAMESPACE, &copy_name(&self.key), &wanted)).await?;
            self.kept = wanted;
        }
        Ok(())
    }
}
