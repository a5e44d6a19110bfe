//! Folders that run a dynamic executable whatever C library the host has.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::executable::Executable;
use crate::folder;

const LOADER: &str = "lib/ld.so";

/// Adds `bin/NAME`: a launcher that runs `executable` with its own loader and libraries, taken from `libraries`.
///
/// To the executable, `/proc/self/exe` is the loader. The launcher's own path is in `SKEG_PROGRAM`.
pub fn add(folder: &Path, name: &str, executable: &Path, libraries: &Path) -> Result<()> {
    let launcher = format!(
        "#!/bin/sh\n\
         SKEG_PROGRAM=$(command -p readlink -f -- \"$0\") || exit\n\
         export SKEG_PROGRAM\n\
         root=${{SKEG_PROGRAM%/bin/*}}\n\
         exec \"$root/{LOADER}\" --inhibit-cache --library-path \"$root/lib\" \"$root/libexec/{name}\" \"$@\"\n"
    );
    folder::add(folder, format!("bin/{name}"), launcher.as_bytes())?;
    folder::add_copy(folder, format!("libexec/{name}"), executable)?;

    let mut executable = Executable::open(executable)?;
    let loader = executable.loader()?.with_context(|| format!("{name} has no loader"))?;
    let loader = Path::new(loader.file_name().context("the loader has no name")?);
    folder::add_copy(folder, LOADER, &libraries.join(loader))?;

    let mut needed = executable.libraries()?;
    while let Some(library) = needed.pop() {
        let copy = Path::new("lib").join(&library);
        if library != loader.as_os_str().to_string_lossy() && !folder.join(&copy).exists() {
            folder::add_copy(folder, &copy, &libraries.join(&library))?;
            needed.extend(Executable::open(&folder.join(copy))?.libraries()?);
        }
    }
    Ok(())
}

/// The executable that a process runs, given its `/proc/self/exe`.
pub fn behind_loader(process: PathBuf, name: &str) -> PathBuf {
    match process.ancestors().nth(2) {
        Some(folder) if process.ends_with(LOADER) => folder.join("libexec").join(name),
        _ => process,
    }
}
