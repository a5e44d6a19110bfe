//! The disk images of virtual machines, which are large, and often change behind one URL.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use ring::digest::{Context as Hasher, SHA512};
use serde::{Deserialize, Serialize};
use skeg_protocol::sha256;
use skeg_spec::Proxy;

use crate::http::Client;
use crate::{Artifacts, CachedFile, blocking, digest, files, store};

const LARGEST_DISK: u64 = 32 << 30;

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteDisk {
    pub url: String,
    /// The URL of a list that has its checksum.
    pub checksums: Option<String>,
    /// In lower case. It takes the place of the list.
    pub sha256: Option<String>,
    pub mirror: Option<String>,
}

/// What a URL last gave.
#[derive(Serialize, Deserialize)]
struct Last {
    digest: String,
    checksum: Option<String>,
}

impl RemoteDisk {
    /// Without a query, which can hold a signature.
    pub fn file_name(&self) -> &str {
        self.url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    /// Where it is downloaded from.
    pub fn location(&self) -> Result<Url> {
        self.through_mirror(&self.url)
    }

    fn through_mirror(&self, url: &str) -> Result<Url> {
        let mirrored = self.mirror.as_ref().zip(url.strip_prefix("https://"));
        let url = mirrored.map_or(url.into(), |(mirror, file)| format!("{}/{file}", mirror.trim_end_matches('/')));
        url.parse().with_context(|| format!("the address of {} is not a URL", self.file_name()))
    }
}

impl Artifacts {
    /// What the image must hash to now, as `sha256:DIGITS` or `sha512:DIGITS`.
    pub async fn disk_checksum(&self, disk: &RemoteDisk) -> Result<Option<String>> {
        let (None, Some(url)) = (&disk.sha256, &disk.checksums) else {
            return Ok(disk.sha256.as_ref().map(|digits| format!("sha256:{digits}")));
        };
        let (_, list) = self.disk_client()?.document(&disk.through_mirror(url)?, "*/*").await?;
        let (list, name) = (String::from_utf8_lossy(&list), disk.file_name());
        let of_size = |bits: usize| Some(format!("sha{bits}:{}", digest::listed(&list, name, bits / 4)?));
        of_size(256).or_else(|| of_size(512)).with_context(|| format!("{url} has no checksum for {name}")).map(Some)
    }

    /// The image as it was first downloaded. With `refresh`, a newer build takes its place.
    pub async fn disk(&self, disk: &RemoteDisk, refresh: bool) -> Result<CachedFile> {
        self.obtain_disk(disk, refresh).await.with_context(|| format!("cannot get the image {}", disk.file_name()))
    }

    async fn obtain_disk(&self, disk: &RemoteDisk, refresh: bool) -> Result<CachedFile> {
        let key = format!("disk-{:.32}", sha256(format!("{} {:?}", disk.url, disk.sha256)));
        let _lock = self.store.lock(&key).await?;
        let index = self.store.path(format!("index/{key}.json"));
        let last = store::read::<Last>(&index);
        let cached = match disk.sha256.as_ref().or(last.as_ref().map(|last| &last.digest)) {
            Some(digest) => self.file(digest).await,
            None => None,
        };
        if let Some(file) = cached.clone().filter(|_| !refresh || disk.sha256.is_some()) {
            return Ok(file);
        }
        let checksum = self.disk_checksum(disk).await?;
        let is_current = checksum.is_some() && last.is_some_and(|last| last.checksum == checksum);
        if let Some(file) = cached.clone().filter(|_| is_current) {
            return Ok(file);
        }
        let (store, draft) = (self.store.clone(), self.draft()?);
        let (path, wanted) = (draft.path().join("disk"), checksum.clone().unwrap_or_default());
        let (client, url) = (self.disk_client()?, disk.location()?);
        client.save(&url, wanted.strip_prefix("sha256:"), LARGEST_DISK, disk.file_name(), &path).await?;
        let keeping = blocking(move || {
            if let Some(published) = wanted.strip_prefix("sha512:") {
                let found = sha512(&path)?;
                ensure!(found == published, "its checksum is {found}, but the published one is {published}");
            }
            let known = wanted.strip_prefix("sha256:").map(String::from);
            files::adopt(&store, &path, known.map_or_else(|| digest::of_file(&path), Ok)?)
        });
        let file = keeping.await?;
        store::write(&index, &Last { digest: file.digest.clone(), checksum })?;
        if let Some(old) = cached.filter(|old| old.digest != file.digest) {
            fs::remove_file(&old.path).with_context(|| format!("cannot remove {}", old.path.display()))?;
        }
        Ok(file)
    }

    fn disk_client(&self) -> Result<Client> {
        Client::new(None, &Proxy::default(), self.progress.clone())
    }
}

fn sha512(path: &Path) -> Result<String> {
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Hasher::new(&SHA512), vec![0; digest::BUFFER]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(hasher.finish())),
            count => hasher.update(&chunk[..count]),
        }
    }
}
