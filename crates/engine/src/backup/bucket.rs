//! Backups in S3, a part at a time. All of this blocks.

use std::io::{self, Cursor, Read, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, WriteMultipart};
use skeg_state::s3::{Bucket, explain};
use tokio::runtime::Handle;

use super::place::{MAGIC, compare};

/// S3 takes no part under 5 MiB.
const PART: usize = 6 << 20;
const PARTS_IN_FLIGHT: usize = 2;

fn wait<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    Handle::current().block_on(request).map_err(explain)
}

/// Each part is a request of its own, so that no request's deadline depends on the size of the whole.
pub(super) struct Download {
    object: Bucket,
    meta: ObjectMeta,
    fetched: u64,
    part: Cursor<Vec<u8>>,
}

impl Download {
    pub fn open(object: &Bucket) -> Result<Self> {
        let meta = wait(object.client.head(&object.prefix))?;
        Ok(Self { object: object.clone(), meta, fetched: 0, part: Cursor::default() })
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.part.position() == self.part.get_ref().len() as u64 && self.fetched < self.meta.size {
            let range = self.fetched..self.meta.size.min(self.fetched + PART as u64);
            let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(self.meta.e_tag.clone());
            let Bucket { client, prefix } = &self.object;
            let part = wait(async { client.get_opts(prefix, options).await?.bytes().await });
            (self.part, self.fetched) = (Cursor::new(part.map_err(io::Error::other)?.into()), range.end);
        }
        self.part.read(buffer)
    }
}

struct Upload(WriteMultipart);

impl Write for Upload {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        wait(self.0.wait_for_capacity(PARTS_IN_FLIGHT)).map_err(io::Error::other)?;
        self.0.write(buffer);
        Ok(buffer.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn is_encrypted(Bucket { client, prefix }: &Bucket) -> Result<Option<bool>> {
    wait(async {
        let length = MAGIC.len() as u64;
        match client.head(prefix).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            meta => Ok(Some(meta?.size >= length && client.get_range(prefix, 0..length).await? == MAGIC)),
        }
    })
}

pub(super) fn store(object: &Bucket, fill: impl FnOnce(&mut dyn Write) -> Result<String>) -> Result<String> {
    let (client, folder) = (&object.client, object.prefix.parent().context("it names no object")?);
    let prefix = folder.join(format!(".skeg-backup-{}", skeg_pki::random_hex::<8>()?));
    let draft = Bucket { client: client.clone(), prefix };
    let mut upload = Upload(WriteMultipart::new_with_chunk_size(wait(client.put_multipart(&draft.prefix))?, PART));
    let digest = match fill(&mut upload) {
        Ok(digest) => wait(upload.0.finish()).map(|_| digest)?,
        Err(error) => return Err(error).inspect_err(|_| _ = wait(upload.0.abort())),
    };
    let checked = Download::open(&draft).and_then(|stored| compare(skeg_artifacts::digest_of(stored), &digest));
    let placed = checked.and_then(|()| wait(client.copy(&draft.prefix, &object.prefix)));
    let removed = remove(&draft).context("cannot remove its draft");
    placed.and(removed).map(|()| digest)
}

pub(super) fn remove(object: &Bucket) -> Result<()> {
    wait(object.client.delete(&object.prefix))
}

pub(super) fn entries(Bucket { client, prefix }: &Bucket) -> Result<Vec<(String, u64, Timestamp)>> {
    let entry = |meta: ObjectMeta| {
        let name = meta.location.filename().unwrap_or_default().to_owned();
        Ok((name, meta.size, Timestamp::from_second(meta.last_modified.timestamp())?))
    };
    wait(client.list_with_delimiter(Some(prefix)))?.objects.into_iter().map(entry).collect()
}
