//! A cluster file as a resource, with a Secret that holds the files it names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_engine::BadInput;
use skeg_spec::{API_VERSION, Cluster, KIND};

use crate::admission::{admit, refuse_system_namespace};
use crate::files::{Entries, secret};
use crate::references::{to_paths, to_references};
use crate::refuse;
use crate::resource::{Key, PREFIX};

/// A Secret's limit, less room for the host keys in the controller's copy.
const MOST_BYTES: usize = 900 << 10;
/// Marks the Secret that a move made.
pub const MADE_BY_MOVE: &str = "skeg.dev/moved";

pub struct Declaration {
    pub secret: Value,
    pub resource: Value,
    /// Its `spec` as a file has it, with a key of the Secret in place of each path.
    pub as_file: Value,
}

pub fn secret_name(key: &Key) -> String {
    format!("{}-files", key.name)
}

/// It is refused here for whatever the controller would refuse without asking a host.
pub fn declare(key: &Key, cluster: &Cluster) -> Result<Declaration> {
    refuse_system_namespace(key)?;
    let (mut spec, mut entries, mut room) = (json!(cluster.spec), Entries::new(), MOST_BYTES);
    to_references(&mut spec, &mut |path, usage| {
        let (path, mut content) = (path.as_str().unwrap_or_default(), Vec::new());
        if Path::new(path).is_dir() {
            refuse!("`{}`: a Secret cannot hold the folder {path}; name its files, or a chart's archive", usage.place);
        }
        let read = File::open(path).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut content));
        read.with_context(|| BadInput(format!("`{}`: cannot read {path}", usage.place)))?;
        if content.len() > room {
            refuse!("`{}`: the cluster's files do not fit into a Secret with {path}; apply without it", usage.place);
        }
        let content = usage.harmless(content)?;
        let known = entries.iter().find(|(_, other)| **other == content).map(|(entry, _)| entry.clone());
        let entry = known.unwrap_or_else(|| {
            room = room.saturating_sub(content.len());
            format!("{}-{}", usage.place.rsplit('.').next().unwrap_or_default(), entries.len() + 1)
        });
        entries.insert(entry.clone(), content);
        Ok(json!({"name": secret_name(key), "key": entry}))
    })?;
    let mut as_file = spec.clone();
    to_paths(&mut as_file, &mut |reference, _| Ok(reference["key"].clone()))?;
    admit(key, as_file.clone(), Some(cluster))?;
    let lacks_key = |host: &skeg_spec::Host| host.identity_file.is_none();
    if cluster.spec.provider.ssh.as_ref().is_some_and(|ssh| ssh.identity_file.is_none())
        && hosts(cluster).any(lacks_key)
    {
        refuse!("the controller has no agent or ~/.ssh: name an `identityFile`");
    }
    let secret = secret(&key.namespace, &secret_name(key), &entries);
    let annotations: BTreeMap<_, _> =
        cluster.metadata.annotations.iter().filter(|(it, _)| it.starts_with(PREFIX)).collect();
    let metadata = json!({"namespace": key.namespace, "name": key.name, "labels": cluster.metadata.labels, "annotations": annotations});
    let resource = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec});
    Ok(Declaration { secret, resource, as_file })
}

/// For a cluster that runs already, whose hosts must not be met as strangers.
pub fn declare_moved(key: &Key, cluster: &Cluster) -> Result<Declaration> {
    let lacks = |ssh: &skeg_spec::Ssh| {
        hosts(cluster)
            .any(|host| ssh.known_hosts_file.is_none() || (ssh.identity_file.is_none() && host.identity_file.is_none()))
    };
    if cluster.spec.provider.ssh.as_ref().is_some_and(lacks) {
        refuse!("the controller has no agent or ~/.ssh: name an `identityFile` and a `knownHostsFile`, and apply");
    }
    let mut declaration = declare(key, cluster)?;
    declaration.secret["metadata"]["annotations"] = json!({MADE_BY_MOVE: "true"});
    Ok(declaration)
}

fn hosts(cluster: &Cluster) -> impl Iterator<Item = &skeg_spec::Host> {
    cluster.spec.pools().flat_map(|pool| pool.hosts)
}
