//! The store and its lock, whatever keeps them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use skeg_protocol::format;

use crate::bucket::BucketStore;
use crate::folder::FolderStore;
use crate::format::Envelope;
use crate::{Entry, Holder, Shelf, history};

#[derive(Clone, Debug)]
pub enum Location {
    /// Each cluster gets a folder inside this one.
    Folder(PathBuf),
    S3 {
        /// `s3://bucket/prefix`.
        url: String,
        /// An age key file.
        identity: PathBuf,
        /// Further age recipients.
        recipients: Vec<String>,
    },
    Management(Shelf),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { url, .. } => url.fmt(f),
            Self::Management(shelf) => write!(f, "{shelf:?}"),
        }
    }
}

/// Is given only names that were checked.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    async fn names(&self) -> Result<Vec<String>>;
    async fn read(&self, name: &str) -> Result<Option<Envelope>>;
    async fn history(&self, name: &str) -> Result<Vec<u8>>;
    async fn lock(&self, name: &str, holder: Holder) -> Result<Box<dyn Held>>;
}

#[async_trait]
pub(crate) trait Held: Send + Sync {
    async fn write(&self, document: Box<RawValue>) -> Result<()>;
    async fn remove(&self) -> Result<()>;
    async fn log(&self, line: String) -> Result<()>;
    async fn drop_recipient(&self, recipient: &str) -> Result<()>;
    async fn lost(&self);
    async fn release(self: Box<Self>) -> Result<()>;
}

/// One document and one history for each cluster. Reading needs no lock.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    location: Location,
}

impl Store {
    /// Creates nothing, and makes no request.
    pub async fn open(location: &Location) -> Result<Self> {
        let backend: Arc<dyn Backend> = match location {
            Location::Folder(path) => Arc::new(FolderStore::new(path)?),
            Location::S3 { url, identity, recipients } => Arc::new(BucketStore::new(url, identity, recipients)?),
            Location::Management(shelf) => Arc::new(shelf.clone()),
        };
        Ok(Self { backend, location: location.clone() })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The clusters that have a document, sorted.
    pub async fn names(&self) -> Result<Vec<String>> {
        let mut names = self.backend.names().await.with_context(|| format!("cannot list {}", self.location))?;
        names.retain(|name| is_name(name));
        names.sort();
        Ok(names)
    }

    /// `None` only where there is no document: one that cannot be read is an error.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let subject = self.subject(name)?;
        let envelope = self.backend.read(name).await;
        let parse = |envelope: Envelope| format::parse(envelope.document.get().as_bytes());
        envelope.and_then(|found| found.map(parse).transpose()).with_context(|| format!("cannot read {subject}"))
    }

    /// Whom the document is encrypted to: nobody, in a folder.
    pub async fn recipients(&self, name: &str) -> Result<Vec<String>> {
        let subject = self.subject(name)?;
        let envelope = self.backend.read(name).await.with_context(|| format!("cannot read {subject}"))?;
        Ok(envelope.map(|envelope| envelope.recipients).unwrap_or_default())
    }

    /// One entry a run, oldest first, with the time of its start.
    pub async fn history(&self, name: &str) -> Result<Vec<Entry>> {
        let subject = self.subject(name)?;
        let entries = self.backend.history(name).await.and_then(|lines| history::fold(&lines));
        entries.with_context(|| format!("cannot read the history of {subject}"))
    }

    /// Fails with [`Locked`](crate::Locked) while another run lives. Read the document after this, not before.
    pub async fn lock(&self, name: &str, holder: Holder) -> Result<Lock> {
        let (subject, run) = (self.subject(name)?, skeg_pki::random_hex::<8>()?);
        let held = self.backend.lock(name, holder).await.with_context(|| format!("cannot lock {subject}"))?;
        Ok(Lock { held, subject, run })
    }

    /// Checks `name`, and says how errors speak of it.
    fn subject(&self, name: &str) -> Result<String> {
        ensure!(is_name(name), "{name:?} is not a cluster's name: use up to 63 lower-case letters, digits and hyphens");
        Ok(format!("the state of `{name}` in {}", self.location))
    }
}

/// Whether a cluster could be stored under `name`.
pub fn is_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// The right to change one cluster. Dropped without `release`, a bucket's lock stays until its lease runs out.
pub struct Lock {
    held: Box<dyn Held>,
    subject: String,
    run: String,
}

impl Lock {
    /// Replaces the document, atomically and durably. Fails once the lock is lost.
    pub async fn write<T: Serialize>(&self, document: &T) -> Result<()> {
        let document = RawValue::from_string(serde_json::to_string_pretty(document)?)?;
        self.held.write(document).await.with_context(|| format!("cannot write {}", self.subject))
    }

    /// Removes the document, if there is one. The history stays.
    pub async fn remove(&self) -> Result<()> {
        self.held.remove().await.with_context(|| format!("cannot remove {}", self.subject))
    }

    /// Works after the lock is lost too, so that a run can say how it ended.
    pub async fn log(&self, entry: &Entry) -> Result<()> {
        let line = history::line(&self.run, entry)?;
        self.held.log(line).await.with_context(|| format!("cannot add to the history of {}", self.subject))
    }

    /// Encrypts the document anew without `recipient`.
    pub async fn drop_recipient(&self, recipient: &str) -> Result<()> {
        let dropped = self.held.drop_recipient(recipient).await;
        dropped.with_context(|| format!("cannot drop a recipient of {}", self.subject))
    }

    /// Resolves when another run has, or may soon have, the lock.
    pub async fn lost(&self) {
        self.held.lost().await;
    }

    pub async fn release(self) -> Result<()> {
        self.held.release().await.with_context(|| format!("cannot unlock {}", self.subject))
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the lock on {}", self.subject)
    }
}
