//! A bundle as the cache's only source.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use skeg_spec::Arch;

use super::file::Receiver;
use super::{Bundle, Entry, binary_entry, part_entry};
use crate::store::{Part, Store};
use crate::{Artifacts, CachedFile, Draft, Unobtainable, blocking, files, folder};

/// Puts entries among the cache's files.
struct Keeper {
    store: Store,
    draft: Draft,
    missing: BTreeSet<String>,
}

impl Receiver for Keeper {
    fn begin(&mut self, entry: &Entry) -> Result<Option<File>> {
        let create = || File::create(self.draft.path().join(&entry.digest));
        Ok(self.missing.remove(&entry.digest).then(create).transpose()?)
    }

    fn finish(&mut self, entry: &Entry, _: File) -> Result<()> {
        files::adopt(&self.store, &self.draft.path().join(&entry.digest), entry.digest.clone()).map(drop)
    }
}

impl Artifacts {
    /// Checks all of a bundle while it copies what the cache lacks. One that has not changed is not read again.
    pub async fn open_bundle(&self, path: &Path) -> Result<Bundle> {
        let listed = Bundle::list(path)?;
        let (_lock, memo) = (self.store.lock("bundle").await?, self.store.memo("bundle", path)?);
        let mut missing = BTreeSet::new();
        for Entry { digest, .. } in listed.contents.entries.values() {
            missing.extend(self.file(digest).await.is_none().then(|| digest.clone()));
        }
        if missing.is_empty() && memo.recall::<bool>().is_some() {
            return Ok(listed);
        }
        let mut keeper = Keeper { store: self.store.clone(), draft: self.draft()?, missing };
        let (item, path) = (format!("the bundle {}", path.display()), path.to_owned());
        let bundle = self.shown(&item, blocking(move || Bundle::read(&path, &mut keeper))).await?;
        ensure!(bundle == listed, "{item} changed while it was being read");
        memo.note(true).map(|_| bundle)
    }

    /// One of a bundle's entries, by its digest.
    pub async fn bundled(&self, bundle: &Bundle, digest: &str) -> Result<CachedFile> {
        if let Some(file) = self.file(digest).await {
            return Ok(file);
        }
        self.open_bundle(&bundle.path).await?;
        self.file(digest).await.ok_or_else(|| bundle.refusal("is no longer the one that was applied; apply again"))
    }

    /// The skeg binary that hosts of this architecture get, or `None` for the running one.
    pub async fn node_binary(&self, bundle: &Bundle, arch: Arch, given: Option<&Path>) -> Result<Option<PathBuf>> {
        bundle.check_arch(arch)?;
        match given.filter(|given| given.exists()) {
            Some(given) => Ok(Some(given.into())),
            None if crate::own::runs_on(arch) => Ok(None),
            None => Ok(Some(self.bundled(bundle, &bundle.contents.entry(&binary_entry(arch))?.digest).await?.path)),
        }
    }

    /// Stores those of `parts` that the bundle has, and answers the others. The caller holds the lock.
    pub(crate) async fn unpack_parts(
        &self,
        bundle: &Bundle,
        parts: Vec<(String, Part)>,
        lock: File,
    ) -> Result<Vec<Unobtainable>> {
        let (lock, mut unpacking, mut lacking) = (Arc::new(lock), Vec::new(), Vec::new());
        for (item, part) in parts {
            let Ok(Entry { digest, .. }) = bundle.contents.entry(&part_entry(&part)) else {
                let found = format!("not in the bundle {}", bundle.path.display());
                lacking.push(Unobtainable { item, pinned: part.digest().into(), found });
                continue;
            };
            let (store, lock) = (self.store.clone(), lock.clone());
            unpacking.push(async move {
                let archive = self.bundled(bundle, digest).await?;
                let unpacked = blocking(move || unpack(&store, &part, &archive, &lock)).await;
                unpacked.map_err(|error| match error.is::<std::io::Error>() {
                    true => error.context(format!("cannot unpack {item}")),
                    false => bundle.refusal(format!("has a damaged {item}: {error:#}")),
                })
            });
        }
        try_join_all(unpacking).await.map(|_| lacking)
    }
}

pub(crate) fn unpack(store: &Store, part: &Part, source: &CachedFile, _lock: &File) -> Result<()> {
    let draft = store.draft()?;
    let (archive, files) = (draft.path().join("archive"), draft.path().join("files"));
    std::io::copy(&mut File::open(&source.path)?, &mut File::create(&archive)?)?;
    if let Part::Program(program) = part {
        fs::create_dir(&files)?;
        folder::extract(File::open(&archive)?, &files)?;
        ensure!(folder::digest(&files)? == program.digest, "its files do not have the listed digest");
    }
    store.keep(part, files.exists().then_some(&files), &archive, source.digest.clone()).context("cannot store it")
}
