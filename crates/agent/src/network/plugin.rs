//! Clears the way for the cluster's network plug-in, whichever it is.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use skeg_spec::Plugin;

/// The runtime reads no file with this ending.
const ASIDE: &str = ".set-aside-by-skeg";

fn files(folder: &Path) -> impl Iterator<Item = (PathBuf, String)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_name().into_string().ok()?)))
}

/// The runtime takes the first file by name. Until an add-on has written its own, that is any file at all.
fn would_win(name: &str, plugin: Plugin) -> bool {
    let is_config = [".conf", ".conflist", ".json"].iter().any(|ending| name.ends_with(ending));
    // Multus goes first, and hands over to the file after its own.
    let is_rival = match plugin.addon() {
        Some(addon) => !name.contains(addon),
        None => plugin == Plugin::Builtin && name < super::cni::FILE,
    };
    is_config && is_rival && !name.contains("multus")
}

pub fn set_rivals_aside(folder: &Path, plugin: Plugin) -> Result<()> {
    for (path, name) in files(folder).filter(|(_, name)| would_win(name, plugin)) {
        fs::rename(&path, folder.join(name + ASIDE)).with_context(|| format!("cannot set {} aside", path.display()))?;
        eprintln!("set {} aside, because it would win over the cluster's network plug-in", path.display());
    }
    Ok(())
}

pub fn restore_rivals(folder: &Path) -> Result<()> {
    for (path, name) in files(folder) {
        if let Some(former) = name.strip_suffix(ASIDE).map(|name| folder.join(name)).filter(|former| !former.exists()) {
            fs::rename(&path, former).with_context(|| format!("cannot put {} back", path.display()))?;
        }
    }
    Ok(())
}

/// Flannel joins pods with a bridge, whose traffic kube-proxy sees only through this module.
pub async fn load_modules(plugin: Plugin) -> Result<()> {
    if plugin == Plugin::Flannel && !Path::new("/proc/sys/net/bridge").exists() {
        let loading = tokio::process::Command::new("modprobe").arg("br_netfilter").status();
        ensure!(loading.await.is_ok_and(|status| status.success()), "flannel needs the kernel module `br_netfilter`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_would_win_are_set_aside_and_they_come_back() {
        let all = ["00-multus.conf", "05-cilium.conflist", "10-flannel.conflist", "87-podman.conflist", "README"];
        for (plugin, left) in [
            (Plugin::Builtin, &[all[0], all[3], all[4]][..]),
            (Plugin::Flannel, &[all[0], all[2], all[4]]),
            (Plugin::None, &all),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let present = || all.into_iter().filter(|name| folder.path().join(name).exists()).collect::<Vec<_>>();
            all.iter().for_each(|name| fs::write(folder.path().join(name), "{}").unwrap());
            set_rivals_aside(folder.path(), plugin).unwrap();
            assert_eq!(present(), left);
            restore_rivals(folder.path()).unwrap();
            assert_eq!(present(), all);
        }
    }
}
