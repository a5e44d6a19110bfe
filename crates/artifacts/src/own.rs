//! skeg itself, as a program for nodes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use skeg_protocol::ProgramName;
use skeg_spec::{Arch, Version};

use crate::executable::Executable;
use crate::store::Store;
use crate::{Artifacts, Cached, blocking, folder, portable};

/// Beyond this many builds, the old ones go.
const BUILDS_KEPT: usize = 8;
/// A build younger than this may belong to a run that is still going.
const OLD: Duration = Duration::from_secs(3600);

impl Artifacts {
    /// The skeg binary for hosts of this architecture: `given`, or else the running one.
    ///
    /// If it needs a newer C library than `host_glibc`, it brings that along and `bin/skeg` is a launcher.
    pub async fn skeg(&self, arch: Arch, given: Option<&Path>, host_glibc: Option<Version>) -> Result<Cached> {
        let binary = choose(arch, given)?;
        let libraries = libraries_to_carry(&binary, arch, host_glibc)?;
        let memo = self.store.memo(if libraries.is_some() { "skeg-portable" } else { "skeg" }, &binary)?;
        if let Some(cached) = memo.recall().and_then(|program| self.store.program(&program)) {
            return Ok(cached);
        }
        let (lock, store) = (self.store.lock("skeg").await?, self.store.clone());
        blocking(move || {
            let _lock = lock;
            if let Some(cached) = memo.recall().and_then(|program| store.program(&program)) {
                return Ok(cached);
            }
            let version = env!("CARGO_PKG_VERSION").parse().map_err(anyhow::Error::msg)?;
            let program = store.keep_program(ProgramName::Skeg, version, |files| match libraries {
                Some(libraries) => portable::add(files, "skeg", &binary, &libraries),
                None => folder::add_copy(files, "bin/skeg", &binary),
            })?;
            remove_old_builds(&store, &program.digest)?;
            store.program(&memo.note(program)?).context("skeg changed in the cache while it was being stored")
        })
        .await
    }
}

/// Whether the running binary suits such hosts.
pub fn runs_on(arch: Arch) -> bool {
    cfg!(target_os = "linux") && arch == Arch::NATIVE
}

pub fn choose(arch: Arch, given: Option<&Path>) -> Result<PathBuf> {
    if let Some(given) = given {
        let fits =
            Executable::open(given).context(format!("bad `artifacts.nodeBinaries.{arch}`"))?.arch() == Some(arch);
        ensure!(fits, "`artifacts.nodeBinaries.{arch}` names {}, which is not built for {arch}", given.display());
        return Ok(given.to_owned());
    }
    ensure!(
        runs_on(arch),
        "this skeg binary does not run on Linux {arch} hosts: name one that does in `artifacts.nodeBinaries.{arch}`"
    );
    Ok(portable::behind_loader(std::env::current_exe().context("cannot find the running binary")?, "skeg"))
}

/// Where this machine keeps the libraries of `binary`, if the host's are too old for it.
fn libraries_to_carry(binary: &Path, arch: Arch, host_glibc: Option<Version>) -> Result<Option<PathBuf>> {
    let Some(host) = host_glibc else { return Ok(None) };
    let mut executable = Executable::open(binary)?;
    let (Some(loader), Some(needed)) = (executable.loader()?, executable.glibc()?.filter(|&needed| needed > host))
    else {
        return Ok(None);
    };
    let here = || {
        let folder = fs::canonicalize(&loader).ok()?.parent()?.to_owned();
        let glibc = Executable::open(&folder.join("libc.so.6")).ok()?.glibc().ok()??;
        (glibc >= needed).then_some(folder)
    };
    here().map(Some).ok_or_else(|| {
        let [needed, host] = [needed, host].map(|version| format!("{}.{}", version.major, version.minor));
        anyhow!(
            "{} needs glibc {needed} and the host has {host}: name a static build in `artifacts.nodeBinaries.{arch}`",
            binary.display()
        )
    })
}

fn remove_old_builds(store: &Store, in_use: &str) -> Result<()> {
    let mut builds = store.builds(ProgramName::Skeg)?;
    builds.sort_by_key(|(age, _)| *age);
    let mut old = builds.iter().skip(BUILDS_KEPT).filter(|(age, build)| *age > OLD && build.digest() != in_use);
    old.try_for_each(|(_, build)| store.remove(build))
}
