//! What the node remembers of each service.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_pki::KeyPair;
use skeg_protocol::{Installed, NODE_FORMAT, Service, paths};
use skeg_spec::Component;

use crate::{disk, layout};

/// A service with everything that it takes to install it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Form {
    #[serde(flatten)]
    pub installed: Installed,
    /// By stem.
    pub key_pairs: BTreeMap<String, KeyPair>,
}

impl Form {
    /// An installed service, with the key pairs that are on disk now. Going back to an expired one would mend nothing.
    pub fn capture(installed: Installed) -> Self {
        let pair = |stem: &String| {
            let [certificate, key] = pair_paths(stem).map(|path| disk::read(path).ok().flatten());
            let pair = KeyPair { certificate: certificate?, key: key?.into() };
            let is_valid = skeg_pki::inspect(&pair.certificate).ok()?.not_after > jiff::Timestamp::now().as_second();
            is_valid.then(|| (stem.clone(), pair))
        };
        Self { key_pairs: installed.service.certificates.keys().filter_map(pair).collect(), installed }
    }
}

/// The certificate's path, then the key's.
pub fn pair_paths(stem: &str) -> [PathBuf; 2] {
    [format!("{stem}.crt").into(), format!("{stem}.key").into()]
}

fn path(component: Component) -> String {
    format!("{}/{component}.json", paths::SERVICES)
}

pub fn is_installed(component: Component) -> bool {
    disk::exists(path(component))
}

pub fn installed_components() -> Vec<Component> {
    Component::ALL.into_iter().filter(|component| is_installed(*component)).collect()
}

pub fn read(component: Component) -> Result<Option<Installed>> {
    disk::read_versioned(path(component), NODE_FORMAT)
}

pub fn require(component: Component) -> Result<Installed> {
    read(component)?.with_context(|| format!("{component} is not installed on this node"))
}

pub fn write(installed: &Installed) -> Result<()> {
    disk::write_json(path(installed.service.component), installed)
}

pub fn remove(component: Component) -> Result<()> {
    disk::remove(layout::fallback(component))?;
    disk::remove(path(component))
}

pub fn fallback(component: Component) -> Result<Option<Form>> {
    disk::read_versioned(layout::fallback(component), NODE_FORMAT)
}

/// The installed form of a service, and the one it would fall back to.
pub fn forms(component: Component) -> Result<Vec<Service>> {
    let installed = read(component)?.into_iter().chain(fallback(component)?.map(|form| form.installed));
    Ok(installed.map(|installed| installed.service).collect())
}

pub fn all_forms() -> Result<Vec<Service>> {
    Ok(Component::ALL.into_iter().map(forms).collect::<Result<Vec<_>>>()?.concat())
}
