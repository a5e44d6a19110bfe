//! State in a local folder.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skeg_protocol::files::{self, PRIVATE};

use crate::disk::{Flock, blocking, found, make_folder};
use crate::format::{Envelope, FORMAT, parse_versioned};
use crate::store::{Backend, Held};
use crate::{Holder, Locked, history};

const DOCUMENT: &str = "state.json";
/// Never removed: two runs could then lock two different files.
const LOCK: &str = "lock";
/// A process that was just killed keeps its lock until the kernel has torn it down.
const TIME_TO_DIE: Duration = Duration::from_secs(1);

pub struct FolderStore(PathBuf);

#[derive(Serialize, Deserialize)]
struct Signature {
    format: u32,
    holder: Holder,
}

impl FolderStore {
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path).context("cannot resolve the state folder")?))
    }

    async fn file(&self, name: &str, file: &str) -> Result<Option<Vec<u8>>> {
        let path = self.0.join(name).join(file);
        found(tokio::fs::read(&path).await, &path)
    }
}

#[async_trait]
impl Backend for FolderStore {
    async fn names(&self) -> Result<Vec<String>> {
        let root = self.0.clone();
        blocking(move || {
            let mut names = Vec::new();
            for entry in found(fs::read_dir(&root), &root)?.into_iter().flatten() {
                let entry = entry?;
                let document = entry.path().join(DOCUMENT);
                if entry.path().is_dir() && found(document.symlink_metadata(), &document)?.is_some() {
                    names.extend(entry.file_name().into_string());
                }
            }
            Ok(names)
        })
        .await
    }

    async fn read(&self, name: &str) -> Result<Option<Envelope>> {
        self.file(name, DOCUMENT).await?.map(|json| parse_versioned(&json)).transpose()
    }

    async fn history(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.file(name, history::FILE).await?.unwrap_or_default())
    }

    async fn lock(&self, name: &str, holder: Holder) -> Result<Box<dyn Held>> {
        let folder = self.0.join(name);
        Ok(Box::new(blocking(move || FolderLock::take(folder, holder)).await?))
    }
}

struct FolderLock {
    folder: PathBuf,
    flock: Arc<Flock>,
}

impl FolderLock {
    fn take(folder: PathBuf, holder: Holder) -> Result<Self> {
        make_folder(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let path = folder.join(LOCK);
        let Some(flock) = Flock::take(open_to_append(&path)?, TIME_TO_DIE)? else {
            let signature = parse_versioned(&fs::read(&path)?).ok();
            let Signature { holder, .. } =
                signature.context("it is locked by a run that has not yet given its name")?;
            bail!(Locked { holder });
        };
        flock.0.set_len(0)?;
        (&flock.0).write_all(&serde_json::to_vec(&Signature { format: FORMAT, holder })?)?;
        // The draft of a killed writer holds keys, and would outlive the cluster.
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(files::DRAFT_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { folder, flock: Arc::new(flock) })
    }

    /// Keeps the lock until `work` ends, even if the caller has stopped waiting.
    async fn change(&self, work: impl FnOnce(&Path) -> Result<()> + Send + 'static) -> Result<()> {
        let (folder, flock) = (self.folder.clone(), self.flock.clone());
        blocking(move || {
            let _flock = flock;
            work(&folder)
        })
        .await
    }
}

#[async_trait]
impl Held for FolderLock {
    async fn write(&self, document: Box<RawValue>) -> Result<()> {
        let json = serde_json::to_vec(&Envelope::new(document, Vec::new()))?;
        self.change(|folder| files::replace(folder.join(DOCUMENT), json, PRIVATE)).await
    }

    async fn remove(&self) -> Result<()> {
        self.change(|folder| {
            let path = folder.join(DOCUMENT);
            found(fs::remove_file(&path), &path)?;
            Ok(File::open(folder)?.sync_all()?)
        })
        .await
    }

    async fn log(&self, line: String) -> Result<()> {
        self.change(move |folder| {
            let mut file = open_to_append(&folder.join(history::FILE))?;
            file.write_all(line.as_bytes())?;
            Ok(file.sync_data()?)
        })
        .await
    }

    async fn drop_recipient(&self, _: &str) -> Result<()> {
        bail!("state in a folder is not encrypted")
    }

    async fn lost(&self) {
        std::future::pending().await
    }

    async fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

fn open_to_append(path: &Path) -> Result<File> {
    let file = OpenOptions::new().append(true).create(true).mode(PRIVATE).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}
