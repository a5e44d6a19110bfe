//! A stand-in for the upstream sites, for tests: their layout in a folder, and a server for it.

mod layout;
mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use skeg_protocol::ProgramName;
use skeg_spec::{Arch, Source, Version};

use crate::draft::Draft;
use crate::{Artifacts, Origin, blocking, folder, packages, upstream};

pub use layout::Layout;
pub use server::{Fault, Server};

/// A folder in the cache with the real programs of `packages`, under the names and versions that upstream's have.
///
/// Only the first call needs the network.
pub async fn from_packages(artifacts: &Artifacts, kubernetes: Version) -> Result<PathBuf> {
    let (origin, arch) = (Origin::from(Source::Packages), Arch::NATIVE);
    let versions = skeg_protocol::sha256(format!("{:?}", upstream::wants(kubernetes)));
    let destination = artifacts.store.path(format!("mirrors/{kubernetes}-{versions:.8}"));
    if destination.exists() {
        return Ok(destination);
    }
    let release = artifacts.release(&origin, kubernetes, arch).await?;
    let draft = Draft::inside(&folder::parent_of(&destination)?)?;
    let mut executables = BTreeMap::new();
    for &name in release.programs.keys() {
        executables.insert(name, artifacts.program(&origin, &release, name).await?.folder.join("bin"));
    }
    // Upstream's runc is one file, and conda-forge's does not run without a second.
    executables.insert(ProgramName::Runc, packages::lone_runc(draft.path(), arch).await?);
    let sandbox = artifacts.image(&origin, &release, &release.sandbox).await?;
    let coredns = artifacts.image(&origin, &release, &release.coredns).await?;
    blocking(move || {
        let files = draft.path().join("files");
        Layout { kubernetes, arch, executables, sandbox, coredns }.write(&files)?;
        folder::publish(&files, &destination)?;
        Ok(destination)
    })
    .await
}
