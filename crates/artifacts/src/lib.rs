//! Finds, fetches, verifies and caches programs and images.

pub mod bundle;
mod controller;
mod digest;
mod disks;
mod draft;
mod executable;
mod files;
mod folder;
mod hosted;
mod http;
mod image;
mod job;
pub mod mirror;
mod own;
mod packages;
mod portable;
mod registry;
mod release;
mod store;
mod tool;
mod upstream;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use skeg_protocol::Program;
use skeg_spec::Source;

pub use digest::{Hashing, of_stream as digest_of};
pub use disks::RemoteDisk;
pub use draft::Draft;
pub use files::CachedFile;
pub use folder::{adopt, unpack};
pub use hosted::hosted_reference;
pub use image::{ImageContents, PackedImage, pack_image};
pub use registry::{Reference, Registries, decompressed};
pub use tool::Tool;
pub use upstream::download_program;

/// The cache, and the way to fill it. Any number of tasks and processes may share one.
#[derive(Clone)]
pub struct Artifacts {
    store: store::Store,
    progress: Reporter,
    /// What the source gave in place of a pinned digest, so that thirty nodes do not ask it thirty times.
    substitutes: Arc<Mutex<HashMap<String, Unobtainable>>>,
}

type Reporter = Arc<dyn Fn(Progress) + Send + Sync>;

/// How far one download has come, in bytes. A package client's download only starts and finishes.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub item: String,
    pub done: u64,
    pub total: Option<u64>,
    pub finished: bool,
}

/// Where programs come from.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub source: Source,
    /// Stands in for the upstream sites and registry.
    pub mirror: Option<String>,
    pub registries: Registries,
    /// With one, nothing else is asked.
    pub bundle: Option<Arc<bundle::Bundle>>,
    /// What an adopted cluster came with. Where upstream has the choice, no release goes back to an older line.
    pub floors: std::collections::BTreeMap<skeg_protocol::ProgramName, skeg_spec::Version>,
}

impl From<Source> for Origin {
    fn from(source: Source) -> Self {
        Self { source, mirror: None, registries: Registries::default(), bundle: None, floors: Default::default() }
    }
}

/// A program in the cache.
#[derive(Clone, Debug)]
pub struct Cached {
    pub program: Program,
    /// Its files. They are never changed in place, so they may be hard-linked.
    pub folder: PathBuf,
    /// The same files as a tar archive in zstd.
    pub archive: PathBuf,
    pub archive_digest: String,
}

/// No connection could be made to an upstream site.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {site}")]
pub struct Unreachable {
    pub site: String,
}

/// The source no longer has the content that a cluster recorded.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the cluster runs {item} with digest {pinned:.16}, which is not in the cache, and {found}")]
pub struct Unobtainable {
    pub item: String,
    pub pinned: String,
    /// What became of it at the source.
    pub found: String,
}

impl Unobtainable {
    fn replaced(item: String, pinned: String, digest: &str) -> Self {
        Self { item, pinned, found: format!("its source now gives {digest:.16}") }
    }
}

impl Artifacts {
    pub fn new(cache: PathBuf, progress: Arc<dyn Fn(Progress) + Send + Sync>) -> Self {
        Self { store: store::Store::new(cache), progress, substitutes: Arc::default() }
    }

    /// Reports the start and the end of work that has no measure.
    async fn shown<T>(&self, item: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let report = |finished| (self.progress)(Progress { item: item.into(), done: 0, total: None, finished });
        report(false);
        work.await.inspect(|_| report(true))
    }

    /// The SHA-256 of a user's file, which is read again only when it has changed.
    pub async fn file_digest(&self, file: &Path) -> Result<String> {
        let (store, file) = (self.store.clone(), file.to_owned());
        blocking(move || {
            let memo = store.memo("sha256", &file)?;
            memo.recall().map_or_else(|| memo.note(digest::of_file(&file)?), Ok)
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
