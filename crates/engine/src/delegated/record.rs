//! What is kept of a delegated cluster. Its keys are its controller's, so there is no secret in it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_kube::Id;
use skeg_spec::{Cluster, DEFAULT_VERSION, VersionRequest};
use skeg_state::Lock;

use crate::{Engine, Listing, refuse};

const FORMAT: u32 = 1;
/// The one key of the stored document.
const KEY: &str = "delegated";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Delegation {
    format: u32,
    /// Also on each object that skeg made for the cluster.
    pub id: String,
    /// The file as last applied.
    pub cluster: Cluster,
    /// The file's version, resolved unless a cloud chooses the patch.
    pub version: VersionRequest,
    pub pins: BTreeMap<String, String>,
    pub root: Option<Id>,
    /// All that is the cluster's own. An object is listed before it is made, and until it is gone.
    pub objects: Vec<Id>,
    /// Whether the root has existed. If it is missing then, it has been moved or lost, and is not made again.
    pub founded: bool,
    pub deleting: bool,
    /// Whether Flux applies its objects from a repository, and skeg only looks at them.
    pub in_git: bool,
    pub endpoint: Option<String>,
    /// The certificates that its context in the user's kubeconfig trusts.
    pub trust: String,
}

pub(super) fn is_one(document: &Value) -> bool {
    document.get(KEY).is_some()
}

pub(super) fn is_in_git(document: &Value) -> bool {
    document[KEY]["inGit"] == true
}

/// For the commands that need machines or keys of skeg's own.
pub(crate) fn refuse_delegated(document: &Value) -> Result<()> {
    if let Some(name) = document[KEY]["cluster"]["metadata"]["name"].as_str() {
        refuse!(
            "another controller runs `{name}`, so its `provider` cannot change, and it takes only plan, apply, status, \
             kubeconfig, history and delete"
        );
    }
    Ok(())
}

impl Delegation {
    pub async fn read(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let Some(document) = engine.store.read::<Value>(name).await? else { return Ok(None) };
        crate::fleet::refuse_moving(&document)?;
        crate::registered::refuse_registered(&document)?;
        if !is_one(&document) {
            refuse!("`provider` cannot change in an existing cluster: skeg itself runs the machines of `{name}`");
        }
        Self::of(&document).map(Some)
    }

    fn of(document: &Value) -> Result<Self> {
        crate::stored::open("the cluster's record", &document[KEY], FORMAT)
    }

    /// Takes a file into the record that is stored, or into a new one.
    pub fn intend(stored: Option<Self>, cluster: &Cluster) -> Result<Self> {
        let founded = stored.as_ref().filter(|stored| stored.founded);
        if let Some(why) = founded.and_then(|stored| skeg_render::managed::refused_change(&stored.cluster, cluster)) {
            refuse!("{why}");
        }
        let known = stored.iter().filter_map(|stored| stored.version.exact()).chain([DEFAULT_VERSION]);
        let asked = cluster.spec.version;
        let fitting = known.into_iter().find(|known| asked.is_none_or(|asked| asked.admits(*known)));
        let as_asked = asked.filter(|asked| asked.patch.is_some() || cluster.spec.provider.cloud().is_some());
        let Some(version) = as_asked.or(fitting.map(Into::into)) else {
            refuse!("`version` needs its patch too: which ones there are is up to the provider's images");
        };
        Ok(match stored {
            Some(stored) => Self { cluster: cluster.clone(), version, ..stored },
            None => Self {
                format: FORMAT,
                id: skeg_pki::random_hex::<16>()?,
                cluster: cluster.clone(),
                version,
                pins: BTreeMap::new(),
                root: None,
                objects: Vec::new(),
                founded: false,
                deleting: false,
                in_git: false,
                endpoint: None,
                trust: String::new(),
            },
        })
    }

    pub fn refuse_in_git(&self) -> Result<()> {
        if self.in_git {
            refuse!("`{}` is kept in Git; `skeg fleet update` and `skeg fleet remove` change it", self.name());
        }
        Ok(())
    }

    pub async fn save(&self, lock: &Lock) -> Result<()> {
        lock.write(&json!({KEY: self})).await
    }

    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    pub fn listing(&self) -> Listing {
        let spec = &self.cluster.spec;
        let mut sizes = spec.pools().map(|pool| pool.size as usize);
        Listing {
            name: self.name().into(),
            provider: spec.provider.name(),
            version: self.version,
            control_planes: sizes.next().unwrap_or_default(),
            workers: sizes.sum(),
            endpoint: self.endpoint.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_delegation_opens_whole_and_a_newer_one_is_refused() {
        crate::stored::assert_is_versioned("delegated-1", "/delegated", |it| Ok(json!({KEY: Delegation::of(&it)?})));
    }
}
