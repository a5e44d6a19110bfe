//! `/etc/protocols`, without which kube-proxy misreads its own rules after a restart and deletes them.

use std::path::Path;

use anyhow::Result;
use skeg_protocol::{Service, paths};

use crate::disk::{self, Entry};

const PROTOCOLS: &str = "/etc/protocols";
const HEADING: &str = "# Put here by skeg, for nft.\n";

/// Gives a host that lacks the file the one that came with the `nft` that this service links.
pub fn provide(service: &Service) -> Result<()> {
    let Some(nft) = service.links.get(&format!("{}/nft", paths::BIN)).filter(|_| !disk::exists(PROTOCOLS)) else {
        return Ok(());
    };
    let program = disk::folder_of(disk::folder_of(Path::new(nft)));
    match disk::read(program.join("share/protocols"))? {
        Some(protocols) => disk::put(&[(PROTOCOLS.into(), Entry::public(format!("{HEADING}{protocols}")))]),
        None => Ok(()),
    }
}

/// Removes the file, unless a package has since replaced it.
pub fn withdraw() -> Result<()> {
    if disk::peek(PROTOCOLS).starts_with(HEADING) { disk::remove(PROTOCOLS) } else { Ok(()) }
}
