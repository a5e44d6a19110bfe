//! The programs that are installed side by side.

use std::path::Path;

use anyhow::{Context, Result};
use skeg_protocol::paths::PROGRAMS;
use skeg_protocol::{Body, Program, calls};
use skeg_spec::Arch;
use tokio_util::io::SyncIoBridge;

use crate::host::selinux;
use crate::process::Process;
use crate::service::store;
use crate::{blocking, disk, erase};

/// Starts the name of a program that is being removed.
const DOOMED: &str = ".doomed-";

/// The folders of complete programs.
pub fn installed() -> impl Iterator<Item = String> {
    disk::names(PROGRAMS).into_iter().filter(|name| !name.starts_with('.'))
}

fn place(program: &Program) -> Result<String> {
    disk::check_name(&program.folder())?;
    Ok(format!("{PROGRAMS}/{}", program.folder()))
}

pub async fn stage(call: calls::Stage, body: Body) -> Result<()> {
    let folder = place(&call.program)?;
    let (body, destination) = (SyncIoBridge::new(body), folder.clone());
    blocking(move || skeg_artifacts::unpack(body, &call.archive_digest, destination.as_ref())).await?;
    selinux::label(&folder).await
}

/// On a blank host, skeg runs from a copy that came with the login.
pub async fn stage_self(program: Program) -> Result<bool> {
    let folder = place(&program)?;
    // That is `bin/skeg`, or the loader in `lib`.
    let own = std::env::current_exe()?.ancestors().nth(2).context("skeg is in no folder")?.to_owned();
    let destination = folder.clone();
    let copied = blocking(move || skeg_artifacts::adopt(&own, &program.digest, destination.as_ref())).await?;
    if copied {
        selinux::label(&folder).await?;
    }
    Ok(copied)
}

pub async fn download(call: calls::Download) -> Result<()> {
    let folder = place(&call.program)?;
    skeg_artifacts::download_program(&call.program, Arch::NATIVE, call.mirror, &call.proxy, folder.as_ref()).await?;
    selinux::label(&folder).await
}

pub fn prune(keep: &[String]) -> Result<()> {
    // A service can name a program anywhere: in its command, a link or a file.
    let mut mentions = serde_json::to_string(&store::all_forms()?)?;
    let running = Process::all().into_iter().filter_map(|process| process.link("exe"));
    mentions.extend(running.map(|executable| executable.to_string_lossy().into_owned()));
    remove(installed().filter(|name| !keep.contains(name) && !mentions.contains(name)))
}

pub fn remove(folders: impl Iterator<Item = String>) -> Result<()> {
    let programs = Path::new(PROGRAMS);
    for name in folders {
        let doomed = programs.join(format!("{DOOMED}{name}"));
        erase::remove(&doomed)?;
        // A half-removed program must not pass for a complete one.
        std::fs::rename(programs.join(&name), doomed).with_context(|| format!("cannot remove the program {name}"))?;
    }
    let doomed = disk::names(programs).into_iter().filter(|name| name.starts_with(DOOMED));
    doomed.map(|name| programs.join(name)).try_for_each(|folder| erase::remove(&folder))
}
