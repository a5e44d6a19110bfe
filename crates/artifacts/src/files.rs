//! Single files in the cache, by their SHA-256: charts, manifests, and the programs that render them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skeg_protocol::sha256;

use crate::{Artifacts, Draft, blocking, digest, folder, store, upstream};

/// Some are programs, and a manifest may hold Secrets.
const MODE: u32 = 0o700;

#[derive(Clone, Debug)]
pub struct CachedFile {
    pub digest: String,
    pub path: PathBuf,
}

impl Artifacts {
    /// A private folder in which to make a file for the cache.
    pub fn draft(&self) -> Result<Draft> {
        let draft = self.store.draft()?;
        fs::set_permissions(draft.path(), Permissions::from_mode(MODE))?;
        Ok(draft)
    }

    /// `None` if it is missing or damaged.
    pub async fn file(&self, digest: &str) -> Option<CachedFile> {
        let path = self.store.path(format!("files/{digest}"));
        (self.file_digest(&path).await.ok()? == digest).then(|| CachedFile { digest: digest.into(), path })
    }

    /// Copies a file into the cache.
    pub async fn keep_file(&self, source: &Path) -> Result<CachedFile> {
        let (store, draft, from) = (self.store.clone(), self.draft()?, source.to_owned());
        let keeping = blocking(move || {
            let copy = draft.path().join("copy");
            fs::copy(from, &copy)?;
            adopt(&store, &copy, digest::of_file(&copy)?)
        });
        keeping.await.with_context(|| format!("cannot put {} into the cache", source.display()))
    }

    /// What was last kept under this name.
    pub async fn named_file(&self, name: &str) -> Option<CachedFile> {
        self.file(&store::read::<String>(&self.name_path(name))?).await
    }

    pub async fn keep_named_file(&self, name: &str, source: &Path) -> Result<CachedFile> {
        let file = self.keep_file(source).await?;
        store::write(&self.name_path(name), &file.digest)?;
        Ok(file)
    }

    fn name_path(&self, name: &str) -> PathBuf {
        self.store.path(format!("index/files/{:.32}.json", sha256(name)))
    }

    /// What is at `url`, as it was first downloaded unless `refresh` is set. With a `pin`, only that content will do.
    pub async fn download(
        &self,
        url: &str,
        pin: Option<&str>,
        mirror: Option<&str>,
        refresh: bool,
    ) -> Result<CachedFile> {
        let known = match pin {
            Some(digest) => self.file(digest).await,
            None => self.named_file(url).await.filter(|_| !refresh),
        };
        if let Some(file) = known {
            return Ok(file);
        }
        let draft = self.draft()?;
        let path = draft.path().join("download");
        upstream::download_file(url, pin, mirror, self.progress.clone(), &path).await?;
        self.keep_named_file(url, &path).await
    }
}

/// Moves a draft's file, which has this digest, among the cache's.
pub fn adopt(store: &store::Store, file: &Path, digest: String) -> Result<CachedFile> {
    fs::set_permissions(file, Permissions::from_mode(MODE))?;
    File::open(file)?.sync_all()?;
    let path = store.path(format!("files/{digest}"));
    fs::create_dir_all(folder::parent_of(&path)?)?;
    fs::rename(file, &path)?;
    Ok(CachedFile { digest: store.memo("sha256", &path)?.note(digest)?, path })
}
