//! The one folder of programs that all nodes of a cluster see, so that they share its pages in memory.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skeg_protocol::{ProgramName, paths};
use skeg_providers::local::calls::Stage;

use crate::cluster::Cluster;
use crate::files::{self, Access, Lock};

pub struct Programs {
    /// Holds only complete programs.
    pub folder: PathBuf,
    /// Holds locks, and programs on their way in or out.
    workshop: PathBuf,
}

impl Programs {
    pub fn new(cluster_folder: &Path) -> Self {
        Self { folder: cluster_folder.join("programs"), workshop: cluster_folder.join("staging") }
    }

    /// Returns the program's folder.
    pub fn stage(&self, Stage { program, source }: &Stage) -> Result<PathBuf> {
        let name = program.folder();
        let target = self.folder.join(&name);
        let stage = || -> Result<()> {
            let (_lock, draft) = self.bench(&name)?;
            if !target.exists() {
                link_or_copy(&source.canonicalize()?, &draft)?;
                fs::rename(&draft, &target)?;
            }
            Ok(())
        };
        if !target.exists() {
            stage().with_context(|| format!("cannot install {name} from {}", source.display()))?;
        }
        Ok(target)
    }

    /// Locks a program's name, and gives a free path to work at.
    fn bench(&self, name: &str) -> Result<(Lock, PathBuf)> {
        [&self.folder, &self.workshop].into_iter().try_for_each(files::make_folder)?;
        let lock = Lock::take(&self.workshop.join(format!("{name}.lock")), Access::Exclusive)?;
        let draft = self.workshop.join(name);
        files::remove_tree(&draft)?;
        Ok((lock, draft))
    }

    /// The staged `nft` executable, if there is one.
    pub fn nft(&self) -> Result<Option<PathBuf>> {
        let prefix = format!("{}-", ProgramName::Nft);
        let folder = files::entries(&self.folder)?.into_iter().find(|folder| files::name(folder).starts_with(&prefix));
        Ok(folder.map(|folder| folder.join("bin/nft")))
    }

    /// Spares what any node has installed, stopped ones too, and what any of the cluster's processes runs.
    pub fn prune(&self, cluster: &Cluster, keep: &[String]) -> Result<()> {
        let mut mentions = String::new();
        for machine in cluster.machines()? {
            for service in files::entries(machine.root().join(paths::SERVICES.trim_start_matches('/')))? {
                mentions.extend(files::optional(fs::read_to_string(service))?);
            }
        }
        for pid in cluster.cgroup()?.processes()? {
            mentions.extend(fs::read_link(format!("/proc/{pid}/exe")).map(|path| path.display().to_string()));
        }
        for folder in files::entries(&self.folder)? {
            let name = files::name(&folder);
            if !keep.contains(&name) && !mentions.contains(&name) {
                let (_lock, doomed) = self.bench(&name)?;
                files::optional(fs::rename(&folder, &doomed))?;
                files::remove_tree(&doomed)?;
            }
        }
        Ok(())
    }
}

/// Another user's files are copied, since their owner could change what root runs.
fn link_or_copy(source: &Path, target: &Path) -> Result<()> {
    let metadata = source.symlink_metadata()?;
    if metadata.is_dir() {
        fs::create_dir(target)?;
        files::entries(source)?.iter().try_for_each(|entry| link_or_copy(entry, &target.join(files::name(entry))))?;
    } else if metadata.is_symlink() {
        symlink(source.read_link()?, target)?;
    } else if metadata.uid() != 0 || fs::hard_link(source, target).is_err() {
        let mut copy = File::create_new(target)?;
        std::io::copy(&mut File::open(source)?, &mut copy)?;
        copy.set_permissions(PermissionsExt::from_mode(metadata.mode() & 0o755))?;
        copy.sync_all()?;
    }
    Ok(())
}
