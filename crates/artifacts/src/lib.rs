//! Finds, fetches, verifies and caches programs and images.

use std::path::PathBuf;

use skeg_protocol::Program;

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
