//! conda-forge, through `micromamba`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_spec::{Arch, Version};
use tokio::process::Command;

use super::client::run;
use crate::folder;

pub const KUBERNETES_SERVER: &str = "kubernetes-server";

/// The user's settings for proxies and mirrors apply. All state stays in `work`.
fn micromamba(work: &Path, arch: Arch, verb: &str) -> Result<Command> {
    let platform = match arch {
        Arch::Amd64 => "linux-64",
        Arch::Arm64 => "linux-aarch64",
    };
    fs::create_dir_all(work)?;
    let mut command = Command::new("micromamba");
    command.args([verb, "--override-channels", "--channel", "conda-forge", "--platform", platform]);
    command.current_dir(work).env("MAMBA_ROOT_PREFIX", work).env("CONDA_PKGS_DIRS", "pkgs");
    // Packages are chosen for the nodes, whatever this machine has.
    command.env("CONDA_OVERRIDE_GLIBC", "2.34");
    Ok(command)
}

pub async fn kubernetes_versions(work: &Path, arch: Arch) -> Result<Vec<Version>> {
    let printed = run(micromamba(work, arch, "search")?.args(["--json", KUBERNETES_SERVER])).await;
    let answer: Value = serde_json::from_str(&printed.context("cannot search conda-forge")?)?;
    let builds = answer["result"]["pkgs"].as_array().filter(|builds| !builds.is_empty());
    let builds = builds.with_context(|| format!("conda-forge lists no Kubernetes for {arch}"))?;
    Ok(builds.iter().filter_map(|build| build["version"].as_str()?.parse().ok()).collect())
}

/// Answers a folder with links to the files of all these packages.
///
/// They are downloaded but not installed, which would write the folder's own path into programs.
pub async fn download(work: &Path, arch: Arch, packages: &BTreeSet<(&str, Version)>) -> Result<PathBuf> {
    // `create` would list the environment in the user's home folder.
    let environment = work.join("unused");
    fs::create_dir_all(environment.join("conda-meta"))?;
    let mut command = micromamba(work, arch, "install")?;
    command.args(["--yes", "--download-only", "--no-deps", "--prefix"]).arg(environment);
    command.args(packages.iter().map(|(name, version)| format!("{name}=={version}")));
    run(&mut command).await.context("cannot download from conda-forge")?;

    let (unpacked, root) = (work.join("pkgs"), work.join("root"));
    let files = folder::files(&unpacked)?;
    let folders =
        files.iter().filter(|file| file.ends_with("info/index.json")).filter_map(|file| file.ancestors().nth(2));
    for package in folders {
        for file in files.iter().filter_map(|file| file.strip_prefix(package).ok()) {
            let link = root.join(file);
            if !link.is_symlink() {
                fs::create_dir_all(folder::parent_of(&link)?)?;
                std::os::unix::fs::symlink(unpacked.join(package).join(file), link)?;
            }
        }
    }
    Ok(root)
}
