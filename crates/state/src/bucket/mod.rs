//! State in an S3 bucket.
//!
//! A write reads the document's tag, confirms the lease, and then swaps on that tag. Whoever takes a lease over
//! changes the tag first of all. So a former holder's write lands before its successor reads, or not at all.

mod object;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::ObjectStore;
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use crate::encryption::{Identity, encryptor};
use crate::format::{Envelope, parse_versioned};
use crate::lease::{Lease, Slot, Version};
use crate::s3::Bucket;
use crate::store::{Backend, Held};
use crate::{Holder, history};
use object::Object;
pub use object::explain;

const DOCUMENT: &str = "state.json.age";
const LOCK: &str = "lock.json";
/// Stands, with a nonce, for a removed document: unlike an absent object, it has a tag. No age file is as short.
const TOMBSTONE: &str = "skeg keeps no cluster here ";
const NONCE_BYTES: usize = 8;
const TOMBSTONE_SIZE: usize = TOMBSTONE.len() + 2 * NONCE_BYTES;
const MOST_RACES: usize = 5;

#[derive(Clone)]
pub struct BucketStore {
    bucket: Bucket,
    identity: Arc<Identity>,
    /// The identity's own, and the further ones that were configured.
    recipients: Vec<String>,
}

impl BucketStore {
    pub fn new(url: &str, identity: &std::path::Path, further: &[String]) -> Result<Self> {
        let identity = Arc::new(Identity::read(identity)?);
        let recipients = [identity.recipients(), further].concat();
        encryptor(&recipients)?;
        Ok(Self { bucket: Bucket::open(url)?, identity, recipients })
    }

    fn object(&self, name: &str, file: &str) -> Object {
        Object { client: self.bucket.client.clone(), path: self.bucket.prefix.clone().join(name).join(file) }
    }

    fn open(&self, stored: Option<&Version>) -> Result<Option<Envelope>> {
        let is_tombstone =
            |content: &[u8]| content.len() == TOMBSTONE_SIZE && content.starts_with(TOMBSTONE.as_bytes());
        let Some(stored) = stored.filter(|stored| !is_tombstone(&stored.content)) else { return Ok(None) };
        let mut json = Vec::new();
        self.identity.decrypt(&stored.content[..])?.read_to_end(&mut json).context("it is damaged")?;
        parse_versioned(&json).map(Some)
    }

    /// Encrypts to the envelope's recipients and to the configured ones.
    fn seal(&self, envelope: Option<Envelope>) -> Result<Vec<u8>> {
        let Some(mut envelope) = envelope else {
            return Ok(format!("{TOMBSTONE}{}", skeg_pki::random_hex::<NONCE_BYTES>()?).into());
        };
        let everyone: BTreeSet<_> = envelope.recipients.iter().chain(&self.recipients).cloned().collect();
        envelope.recipients = everyone.into_iter().collect();
        let mut output = encryptor(&envelope.recipients)?.wrap_output(Vec::new())?;
        output.write_all(&serde_json::to_vec(&envelope)?)?;
        Ok(output.finish()?)
    }
}

#[async_trait]
impl Backend for BucketStore {
    async fn names(&self) -> Result<Vec<String>> {
        let Bucket { client, prefix } = &self.bucket;
        let (mut objects, mut names) = (client.list(Some(prefix)), Vec::new());
        while let Some(object) = objects.try_next().await.map_err(explain)? {
            let parts: Vec<_> = object.location.prefix_match(prefix).into_iter().flatten().collect();
            if let [name, file] = &parts[..]
                && file.as_ref() == DOCUMENT
                && object.size != TOMBSTONE_SIZE as u64
            {
                names.push(name.as_ref().into());
            }
        }
        Ok(names)
    }

    async fn read(&self, name: &str) -> Result<Option<Envelope>> {
        self.open(self.object(name, DOCUMENT).get().await?.as_ref())
    }

    async fn history(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.object(name, history::FILE).get().await?.map(|stored| stored.content).unwrap_or_default())
    }

    async fn lock(&self, name: &str, holder: Holder) -> Result<Box<dyn Held>> {
        // Somebody whose key does not fit must not get in the others' way.
        let envelope = self.read(name).await?;
        let newcomer = envelope.is_some_and(|old| self.recipients.iter().any(|new| !old.recipients.contains(new)));
        let lock = BucketLock {
            lease: Lease::acquire(self.object(name, LOCK), holder).await?,
            document: self.object(name, DOCUMENT).into(),
            history: self.object(name, history::FILE).into(),
            store: self.clone(),
        };
        if lock.lease.taken_over || newcomer {
            lock.change(Ok).await?;
        }
        Ok(Box::new(lock))
    }
}

struct BucketLock {
    store: BucketStore,
    lease: Lease,
    document: Mutex<Object>,
    history: Mutex<Object>,
}

impl BucketLock {
    async fn change(&self, change: impl Fn(Option<Envelope>) -> Result<Option<Envelope>>) -> Result<()> {
        let document = self.document.lock().await;
        for _ in 0..MOST_RACES {
            let stored = document.get().await?;
            self.lease.confirm().await?;
            let content = self.store.seal(change(self.store.open(stored.as_ref())?)?)?;
            if document.swap(stored.as_ref().map(|stored| &*stored.tag), content).await?.is_some() {
                return Ok(());
            }
        }
        bail!("something that does not hold the lock keeps changing it")
    }
}

#[async_trait]
impl Held for BucketLock {
    async fn write(&self, document: Box<RawValue>) -> Result<()> {
        let recipients = |old: Option<Envelope>| old.map(|old| old.recipients).unwrap_or_default();
        self.change(|old| Ok(Some(Envelope::new(document.clone(), recipients(old))))).await
    }

    async fn remove(&self) -> Result<()> {
        self.change(|_| Ok(None)).await
    }

    async fn log(&self, line: String) -> Result<()> {
        let history = self.history.lock().await;
        for _ in 0..MOST_RACES {
            let (tag, lines) = history.get().await?.map(|stored| (stored.tag, stored.content)).unzip();
            if history.swap(tag.as_deref(), [&lines.unwrap_or_default(), line.as_bytes()].concat()).await?.is_some() {
                return Ok(());
            }
        }
        bail!("other runs keep changing it")
    }

    async fn drop_recipient(&self, recipient: &str) -> Result<()> {
        // Before any message repeats it, in case it is a secret key.
        encryptor(&[recipient.into()])?;
        let configured = self.store.recipients.iter().any(|own| own == recipient);
        ensure!(!configured, "{recipient} is this run's own key or one of its configured recipients");
        self.change(|envelope| {
            let mut envelope = envelope.context("there is no such cluster")?;
            let position = envelope.recipients.iter().position(|known| known == recipient);
            envelope.recipients.remove(position.with_context(|| format!("{recipient} is not one of its recipients"))?);
            Ok(Some(envelope))
        })
        .await
    }

    async fn lost(&self) {
        self.lease.lost().await;
    }

    async fn release(self: Box<Self>) -> Result<()> {
        self.lease.release().await
    }
}
