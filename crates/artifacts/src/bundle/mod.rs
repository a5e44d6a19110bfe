//! Bundles: one file with all that a cluster needs.
//!
//! It is a tar archive in zstd. The first entry, `bundle.json`, lists every other with its size and SHA-256. No
//! entry's path is ever a path on disk: the cache names what it keeps by digest.

mod create;
mod file;
mod push;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use skeg_protocol::{ProgramName, Release};
use skeg_spec::{Arch, Source, Version, VersionRequest};

pub use create::{Wanted, binaries_for};
pub use push::Pushes;
pub(crate) use source::unpack;

use crate::digest::is_sha256;
use crate::release::parts;
use crate::store::Part;

const FORMAT: u32 = 1;

/// A bundle that cannot be used, or not for this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadBundle(String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub path: PathBuf,
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    format: u32,
    /// The version of the skeg that made it.
    pub skeg: String,
    pub cluster: String,
    pub source: Source,
    pub releases: Vec<Release>,
    /// Those that go on every node.
    pub images: Vec<ImageArchive>,
    /// The digests of what add-ons are rendered from, by name.
    pub files: BTreeMap<String, String>,
    /// By path in the archive.
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageArchive {
    pub digest: String,
    /// Its file's name, if it is one of `artifacts.images`.
    pub file: Option<String>,
    /// The images in it, and what each is built for.
    pub names: BTreeMap<String, BTreeSet<Arch>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub size: u64,
    pub digest: String,
}

fn part_entry(part: &Part) -> String {
    match part {
        Part::Program(program) => format!("programs/{}.tar.zst", program.folder()),
        Part::Image(image) => image_entry(&image.digest),
    }
}

fn image_entry(digest: &str) -> String {
    format!("images/{digest}.tar")
}

fn file_entry(digest: &str) -> String {
    format!("files/{digest}")
}

fn binary_entry(arch: Arch) -> String {
    format!("bin/skeg-{arch}")
}

fn listed<T: ToString>(items: BTreeSet<T>) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl ImageArchive {
    pub fn suits(&self, arch: Arch) -> bool {
        self.names.values().any(|arches| arches.contains(&arch))
    }
}

impl Contents {
    pub fn arches(&self) -> BTreeSet<Arch> {
        self.releases.iter().map(|release| release.arch).collect()
    }

    pub fn versions(&self) -> BTreeSet<Version> {
        self.releases.iter().map(|release| release.kubernetes).collect()
    }

    pub fn has_nft(&self) -> bool {
        self.releases.iter().all(|release| release.programs.contains_key(&ProgramName::Nft))
    }

    /// Those that go on every node.
    pub fn image_names(&self) -> impl Iterator<Item = &String> {
        self.images.iter().flat_map(|archive| archive.names.keys())
    }

    fn entry(&self, path: &str) -> Result<&Entry> {
        self.entries.get(path).with_context(|| format!("it does not list {path:?}"))
    }

    /// Digests become the names of files, in the cache and on nodes.
    fn check(&self) -> Result<()> {
        let parts: Vec<_> = self.releases.iter().flat_map(|release| parts(release).into_values()).collect();
        let digests = parts.iter().map(Part::digest).chain(self.entries.values().map(|entry| &*entry.digest));
        for digest in digests {
            ensure!(is_sha256(digest), "{digest:?} is not a SHA-256");
        }
        self.entries.keys().try_for_each(|path| file::check_path(path))?;
        parts.iter().try_for_each(|part| self.entry(&part_entry(part)).map(drop))?;
        let own = self.releases.iter().flat_map(|release| [&release.sandbox.digest, &release.coredns.digest]);
        let images = self.images.iter().map(|archive| &archive.digest).chain(own);
        let files = self.files.values().map(|digest| (file_entry(digest), digest));
        for (path, digest) in images.map(|digest| (image_entry(digest), digest)).chain(files) {
            ensure!(self.entry(&path)?.digest == *digest, "it lists {path:?} with another digest");
        }
        Ok(())
    }
}

impl Bundle {
    fn refusal(&self, why: impl std::fmt::Display) -> anyhow::Error {
        BadBundle(format!("the bundle {} {why}", self.path.display())).into()
    }

    pub fn check_arch(&self, arch: Arch) -> Result<()> {
        let arches = self.contents.arches();
        match arches.contains(&arch) {
            true => Ok(()),
            false => Err(self.refusal(format!("is for {}, not {arch}; make one with `--arch {arch}`", listed(arches)))),
        }
    }

    /// Its newest Kubernetes that will do.
    pub fn resolve(&self, request: VersionRequest) -> Result<Version> {
        let versions = self.contents.versions();
        versions.iter().copied().rfind(|&version| request.admits(version)).ok_or_else(|| {
            let advice = "make one from this cluster file, and for an upgrade pass `--from` with the running version";
            self.refusal(format!("has Kubernetes {}, but not {request}; {advice}", listed(versions)))
        })
    }

    pub fn release(&self, version: Version, arch: Arch) -> Result<&Release> {
        self.check_arch(arch)?;
        self.resolve(version.into())?;
        let found = self.contents.releases.iter().find(|release| (release.kubernetes, release.arch) == (version, arch));
        found.ok_or_else(|| self.refusal(format!("has no Kubernetes {version} for {arch}")))
    }

    /// The digest of one of its files for add-ons.
    pub fn file(&self, name: &str) -> Result<&str> {
        let digest = self.contents.files.get(name).map(String::as_str);
        digest.ok_or_else(|| self.refusal(format!("does not have {name}; make a new one from this cluster file")))
    }
}
