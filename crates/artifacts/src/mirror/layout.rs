//! Writing programs and images as upstream publishes them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use skeg_protocol::ProgramName;
use skeg_spec::{Arch, Version};

use crate::job::Item;
use crate::upstream::catalogue::{self, Contents, Published};
use crate::{digest, folder};

/// What a mirror holds for one Kubernetes version.
pub struct Layout {
    pub kubernetes: Version,
    pub arch: Arch,
    /// For each program, the folder with its executables.
    pub executables: BTreeMap<ProgramName, PathBuf>,
    /// An archive made by [`crate::pack_image`].
    pub sandbox: PathBuf,
    pub coredns: PathBuf,
}

impl Layout {
    /// Adds the version to the mirror in `root`, as the newest of its minor.
    pub fn write(&self, root: &Path) -> Result<()> {
        for (item, version) in catalogue::wants(self.kubernetes) {
            let (repository, tag) = catalogue::image(item, version);
            let repository = root.join("v2").join(repository);
            match item {
                Item::Program(name) => self.write_program(root, name, version)?,
                Item::Sandbox => self.write_image(&repository, &tag, &self.sandbox)?,
                Item::Coredns => self.write_image(&repository, &tag, &self.coredns)?,
            }
        }
        for minor in [None, Some(self.kubernetes.minor)] {
            fs::write(root.join(catalogue::stable_file(minor)), format!("v{}", self.kubernetes))?;
        }
        Ok(())
    }

    fn write_program(&self, root: &Path, name: ProgramName, version: Version) -> Result<()> {
        let source = self.executables.get(&name).with_context(|| format!("the layout has no {name}"))?;
        let Published { file, checksums, contents } = catalogue::published(name, version, self.arch)?;
        let path = root.join(file);
        fs::create_dir_all(folder::parent_of(&path)?)?;
        match contents {
            Contents::Executable(_) => _ = fs::copy(source.join(name.to_string()), &path)?,
            Contents::Archive { inside, executables } => {
                let mut tar = tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::fast()));
                for name in executables {
                    folder::append(&mut tar, &Path::new(&inside).join(name), &source.join(name), folder::EXECUTABLE)?;
                }
                tar.into_inner()?.finish()?;
            }
        }
        let line = format!("{}  {}\n", digest::of_file(&path)?, path.file_name().unwrap_or_default().display());
        Ok(fs::write(root.join(checksums), line)?)
    }

    fn write_image(&self, repository: &Path, tag: &str, archive: &Path) -> Result<()> {
        let (blobs, manifests) = (repository.join("blobs"), repository.join("manifests"));
        [&blobs, &manifests].into_iter().try_for_each(fs::create_dir_all)?;
        let mut index = String::new();
        for entry in tar::Archive::new(File::open(archive)?).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.display().to_string();
            if let Some(digest) = path.strip_prefix("blobs/sha256/") {
                entry.unpack(blobs.join(format!("sha256:{digest}")))?;
            } else if path == "index.json" {
                entry.read_to_string(&mut index)?;
            }
        }
        let mut index: Value = serde_json::from_str(&index)?;
        let manifest = &mut index["manifests"][0];
        manifest["platform"] = json!({"architecture": self.arch, "os": "linux"});
        let digest = manifest["digest"].as_str().context("the image has no manifest")?;
        fs::rename(blobs.join(digest), manifests.join(digest))?;
        Ok(fs::write(manifests.join(tag), index.to_string())?)
    }
}
